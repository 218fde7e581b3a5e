//! `COMMAND` and the `HELP` subcommands: the command table, for clients.

use sealkv_authority::glob;
use sealkv_commands::Output;

use super::key_specs::{flags_of, key_flags, key_specs};
use super::prelude::*;
use crate::TABLE;
use crate::table::Row;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &Command::all_in(Category::Connection, [
    Command::new("command", -1, 0, &[], info, ""),
    Command::new("command|count", 2, 0, &[], count, ""),
    Command::new("command|list", -2, 0, &[], list, "[FILTERBY ACLCAT category|PATTERN pattern|MODULE name]"),
    Command::new("command|info", -2, 0, &[], info, "[name...]"),
    Command::new("command|docs", -2, 0, &[], docs, "[name...]"),
    Command::new("command|getkeys", -3, 0, &[], |cx| getkeys(cx, false), "command [argument...]"),
    Command::new("command|getkeysandflags", -3, 0, &[], |cx| getkeys(cx, true), "command [argument...]"),
    Command::help("command|help"),
]);

const FLAG_NAMES: [(Flags, &str); 9] = [
    (WRITE, "write"),
    (READ, "readonly"),
    (GROWS, "denyoom"),
    (ADMIN, "admin"),
    (NO_SCRIPT, "noscript"),
    (BLOCKING, "blocking"),
    (FAST, "fast"),
    (NO_AUTH, "no_auth"),
    (NO_MULTI, "no_multi"),
];

/// Lists the subcommands of the command that was called.
pub(crate) fn help(cx: &mut Context<'_, '_>) -> Outcome {
    let subcommands = TABLE.top_level(cx.args.at(0)).map_or(&[][..], Row::subcommands);
    cx.out.array(subcommands.len());
    subcommands.iter().for_each(|row| cx.out.status(&row.usage()));
    Ok(())
}

fn top_level() -> impl Iterator<Item = &'static Row> {
    TABLE.rows().iter().filter(|row| row.is_top_level())
}

fn count(cx: &mut Context<'_, '_>) -> Outcome {
    cx.out.count(top_level().count());
    Ok(())
}

fn list(cx: &mut Context<'_, '_>) -> Outcome {
    let filter = match cx.args.len() {
        2 => None,
        5 if Word::of(cx.args.at(2)).get() == b"filterby" => {
            Some((Word::of(cx.args.at(3)), cx.args.at(4)))
        }
        _ => return Err(SYNTAX),
    };
    let mut names = Vec::new();
    for Row { command, .. } in TABLE.rows() {
        let wanted = match filter.as_ref().map(|(kind, value)| (kind.get(), *value)) {
            None => true,
            Some((b"aclcat", name)) => {
                Category::named(name).is_some_and(|category| command.is_in(category))
            }
            Some((b"pattern", pattern)) if pattern.len() > crate::limits::LABEL_LEN => false,
            Some((b"pattern", pattern)) => {
                glob::matches(&pattern.to_ascii_lowercase(), command.name.as_bytes())?
            }
            Some((b"module", _)) => false,
            Some(_) => return Err(SYNTAX),
        };
        names.extend(wanted.then_some(command.name));
    }
    cx.out.array(names.len());
    names.iter().for_each(|name| cx.out.bulk(name.as_bytes()));
    Ok(())
}

fn info(cx: &mut Context<'_, '_>) -> Outcome {
    if cx.args.len() <= 2 {
        cx.out.array(top_level().count());
        top_level().for_each(|row| describe(cx.out, row));
        return Ok(());
    }
    cx.out.array(cx.args.len() - 2);
    for name in cx.args.from(2) {
        match TABLE.named(name) {
            Some(row) => describe(cx.out, row),
            None => cx.out.null(),
        }
    }
    Ok(())
}

fn describe(out: &mut Output, row: &Row) {
    let command = &row.command;
    let movable = command.key_specs.iter().any(|spec| {
        !matches!(spec, Keys::At(..) | Keys::From(..) | Keys::WriteOr(..) | Keys::AllButLast(_))
    });
    let flags = FLAG_NAMES
        .iter()
        .filter(|(flag, _)| command.has(*flag))
        .map(|(_, name)| *name)
        .chain(movable.then_some("movablekeys"));
    let categories = Category::ALL.iter().filter(|&&category| command.is_in(category));
    // The first key, the last, and the step between them.
    let range = command.key_specs.iter().fold([0; 3], |[first, last, step], spec| match *spec {
        Keys::At(position, _) => {
            [if first == 0 { position as i64 } else { first }, position as i64, 1]
        }
        Keys::From(from, step, _) => {
            [if first == 0 { from as i64 } else { first }, -1, step as i64]
        }
        Keys::WriteOr(..) => [1, 1, 1],
        Keys::AllButLast(_) => [1, -2, 1],
        _ => [first, last, step],
    });
    let channels = [1, if command.has(PUSHES) { -1 } else { 1 }, 1];
    let range = if command.has(SHARD_CHANNELS) { channels } else { range };

    out.array(10);
    out.bulk(command.name.as_bytes());
    out.integer(command.arity.into());
    out.set(flags.clone().count());
    flags.for_each(|flag| out.status(flag));
    range.into_iter().for_each(|number| out.integer(number));
    out.set(categories.clone().count());
    categories.for_each(|category| out.status(&format!("@{}", category.name())));
    // It gives no tips.
    out.set(0);
    key_specs(out, row);
    out.array(row.subcommands().len());
    row.subcommands().iter().for_each(|child| describe(out, child));
}

fn docs(cx: &mut Context<'_, '_>) -> Outcome {
    let named = |row: &&Row| match cx.args.len() {
        2 => row.is_top_level(),
        _ => cx.args.from(2).any(|name| name.eq_ignore_ascii_case(row.command.name.as_bytes())),
    };
    document(cx.out, &TABLE.rows().iter().filter(named).collect::<Vec<_>>());
    Ok(())
}

fn document(out: &mut Output, commands: &[&Row]) {
    out.map(commands.len());
    for row in commands {
        out.bulk(row.command.name.as_bytes());
        out.map(2 + usize::from(!row.subcommands().is_empty()));
        out.bulks(["summary", &row.usage(), "group", row.group]);
        if !row.subcommands().is_empty() {
            out.bulk(b"subcommands");
            document(out, &row.subcommands().iter().collect::<Vec<_>>());
        }
    }
}

fn getkeys(cx: &mut Context<'_, '_>, with_flags: bool) -> Outcome {
    let (request, spans) = cx.args.parts();
    let args = sealkv_resp::Args::from_parts(request, &spans[2..]);
    let command = &TABLE.find(args).ok_or(Failure::Fixed("ERR Invalid command specified"))?.command;
    if command.key_specs.is_empty() {
        return Err(Failure::Fixed("ERR The command has no key arguments"));
    } else if !command.accepts(args.len()) {
        return Err(Failure::Fixed("ERR Invalid number of arguments specified for command"));
    }
    cx.out.array(command.keys(args).count());
    for (key, access) in command.keys(args) {
        with_flags.then(|| cx.out.array(2));
        cx.out.bulk(key);
        with_flags.then(|| key_flags(cx.out, flags_of(access)));
    }
    Ok(())
}
