//! `COMMAND` and the `HELP` subcommands: the command table, for clients.

use super::prelude::*;
use super::table::{self, Listed};
use crate::glob;
use crate::output::Output;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &Command::all_in(Category::Connection, [
    Command::new("command", -1, 0, &[], info, ""),
    Command::new("command|count", 2, 0, &[], count, ""),
    Command::new("command|list", -2, 0, &[], list, "[FILTERBY ACLCAT category|PATTERN pattern|MODULE name]"),
    Command::new("command|info", -2, 0, &[], info, "[name...]"),
    Command::new("command|docs", -2, 0, &[], docs, "[name...]"),
    Command::new("command|getkeys", -3, 0, &[], getkeys, "command [argument...]"),
    Command::new("command|help", 2, 0, &[], help, ""),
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
pub(super) fn help(call: &mut Call<'_, '_>) -> Outcome {
    let subcommands = table::top_level(call.args.at(0)).map_or(&[][..], Listed::subcommands);
    call.out.array(subcommands.len());
    subcommands.iter().for_each(|listed| call.out.status(&listed.usage()));
    Ok(())
}

impl Listed {
    /// Its name as it is typed, and its arguments.
    pub fn usage(&self) -> String {
        format!("{} {}", self.command.name.replace('|', " ").to_uppercase(), self.command.syntax)
            .trim_end()
            .into()
    }
}

fn top_level() -> impl Iterator<Item = &'static Listed> {
    table::all().iter().filter(|listed| listed.is_top_level())
}

fn count(call: &mut Call<'_, '_>) -> Outcome {
    call.out.count(top_level().count());
    Ok(())
}

fn list(call: &mut Call<'_, '_>) -> Outcome {
    let filter = match call.args.len() {
        2 => None,
        5 if Word::of(call.args.at(2)).get() == b"filterby" => {
            Some((Word::of(call.args.at(3)), call.args.at(4)))
        }
        _ => return Err(SYNTAX),
    };
    let mut names = Vec::new();
    for Listed { command, .. } in table::all() {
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
    call.out.array(names.len());
    names.iter().for_each(|name| call.out.bulk(name.as_bytes()));
    Ok(())
}

fn info(call: &mut Call<'_, '_>) -> Outcome {
    if call.args.len() <= 2 {
        call.out.array(top_level().count());
        top_level().for_each(|listed| describe(call.out, listed));
        return Ok(());
    }
    call.out.array(call.args.len() - 2);
    for name in call.args.from(2) {
        match table::named(name) {
            Some(listed) => describe(call.out, listed),
            None => call.out.null(),
        }
    }
    Ok(())
}

fn describe(out: &mut Output, listed: &Listed) {
    let command = &listed.command;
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
    let range = super::pubsub::shard_arguments(command).unwrap_or(range);

    out.array(10);
    out.bulk(command.name.as_bytes());
    out.integer(command.arity.into());
    out.set(flags.clone().count());
    flags.for_each(|flag| out.status(flag));
    range.into_iter().for_each(|number| out.integer(number));
    out.set(categories.clone().count());
    categories.for_each(|category| out.status(&format!("@{}", category.name())));
    // Tips and key specifications, which serve cluster clients.
    out.set(0);
    out.set(0);
    out.array(listed.subcommands().len());
    listed.subcommands().iter().for_each(|child| describe(out, child));
}

fn docs(call: &mut Call<'_, '_>) -> Outcome {
    let named = |listed: &&Listed| match call.args.len() {
        2 => listed.is_top_level(),
        _ => {
            call.args.from(2).any(|name| name.eq_ignore_ascii_case(listed.command.name.as_bytes()))
        }
    };
    document(call.out, &table::all().iter().filter(named).collect::<Vec<_>>());
    Ok(())
}

fn document(out: &mut Output, commands: &[&Listed]) {
    out.map(commands.len());
    for listed in commands {
        out.bulk(listed.command.name.as_bytes());
        out.map(2 + usize::from(!listed.subcommands().is_empty()));
        ["summary", &listed.usage(), "group", listed.group]
            .iter()
            .for_each(|text| out.bulk(text.as_bytes()));
        if !listed.subcommands().is_empty() {
            out.bulk(b"subcommands");
            document(out, &listed.subcommands().iter().collect::<Vec<_>>());
        }
    }
}

fn getkeys(call: &mut Call<'_, '_>) -> Outcome {
    let (request, spans) = call.args.parts();
    let args = sealkv_resp::Args::from_parts(request, &spans[2..]);
    let command =
        &table::find(args).ok_or(Failure::Fixed("ERR Invalid command specified"))?.command;
    if command.key_specs.is_empty() {
        return Err(Failure::Fixed("ERR The command has no key arguments"));
    } else if !command.accepts(args.len()) {
        return Err(Failure::Fixed("ERR Invalid number of arguments specified for command"));
    }
    call.out.array(command.keys(args).count());
    command.keys(args).for_each(|(key, _)| call.out.bulk(key));
    Ok(())
}
