//! `ACL`, which only shows. Users come from the policy.

use std::fmt::Write;

use sealkv_authority::{User, check_rules};
use sealkv_engine::DATABASES;
use sealkv_resp::Args;
use sealkv_sync::lock;

use super::prelude::*;
use crate::TABLE;
use crate::denials::{REASONS, Reason};
use crate::table::Request;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    Command::parent("acl"),
    Command::new("acl|whoami", 2, NO_SCRIPT, &[], whoami, ""),
    Command::new("acl|users", 2, ADMIN | NO_SCRIPT, &[], |cx| each_user(cx, |user| user.policy().name.clone()), ""),
    Command::new("acl|list", 2, ADMIN | NO_SCRIPT, &[], |cx| each_user(cx, describe), ""),
    Command::new("acl|cat", -2, NO_SCRIPT, &[], cat, "[category]"),
    Command::new("acl|getuser", 3, ADMIN | NO_SCRIPT, &[], getuser, "user"),
    Command::new("acl|dryrun", -4, ADMIN | NO_SCRIPT, &[], dryrun, "user command [argument...]"),
    Command::new("acl|log", -2, ADMIN | NO_SCRIPT, &[], log, "[count|RESET]"),
    Command::new("acl|genpass", -2, NO_SCRIPT, &[], genpass, "[bits]"),
    Command::help("acl|help"),
];

fn whoami(cx: &mut Context<'_, '_>) -> Outcome {
    cx.out.bulk(cx.state.login.as_ref().map_or(&[], |login| login.user().policy().name.as_bytes()));
    Ok(())
}

fn each_user(cx: &mut Context<'_, '_>, text: fn(&User) -> String) -> Outcome {
    let settings = cx.shared.authority.settings().ok_or(NO_KEY)?;
    cx.out.array(settings.users.all().len());
    settings.users.all().for_each(|user| cx.out.bulk(text(user).as_bytes()));
    Ok(())
}

/// Unlike Redis's, it leaves out the hashes of passwords.
fn describe(user: &User) -> String {
    let mut text = format!(
        "user {} on{}",
        user.policy().name,
        if user.policy().no_password { " nopass" } else { "" }
    );
    for rule in &user.policy().rules {
        _ = write!(text, " {rule}");
    }
    databases(user).inspect(|list| _ = write!(text, " {list}"));
    text
}

/// There is no list if it may use all.
fn databases(user: &User) -> Option<String> {
    let numbers =
        Vec::from_iter((0..DATABASES).filter(|&db| user.may_use(db)).map(|db| db.to_string()));
    (numbers.len() < DATABASES).then(|| format!("db={}", numbers.join(",")))
}

fn getuser(cx: &mut Context<'_, '_>) -> Outcome {
    let settings = cx.shared.authority.settings().ok_or(NO_KEY)?;
    let Some(user) = settings.users.all().find(|it| it.policy().name.as_bytes() == cx.args.at(2))
    else {
        cx.out.null();
        return Ok(());
    };
    let rules = |marks: [char; 2]| {
        Vec::from_iter(
            user.policy().rules.iter().map(ToString::to_string).filter(|it| it.starts_with(marks)),
        )
        .join(" ")
    };
    let flags = &["on", "nopass"][..=user.policy().no_password.into()];
    let commands = rules(['+', '-']);
    let commands =
        if commands.get(1..5) == Some("@all") { commands } else { format!("-@all {commands}") };
    cx.out.map(7);
    cx.out.bulk(b"flags");
    cx.out.set(flags.len());
    cx.out.bulks(flags);
    cx.out.bulk(b"passwords");
    cx.out.array(0);
    cx.out.bulks([
        "commands",
        commands.trim_end(),
        "keys",
        &rules(['~', '%']),
        "channels",
        &rules(['&'; 2]),
    ]);
    cx.out.bulks(["databases", databases(user).as_deref().unwrap_or("alldbs"), "selectors"]);
    cx.out.array(0);
    Ok(())
}

fn dryrun(cx: &mut Context<'_, '_>) -> Outcome {
    let (settings, (bytes, spans)) =
        (cx.shared.authority.settings().ok_or(NO_KEY)?, cx.args.parts());
    let user = settings.users.all().find(|it| it.policy().name.as_bytes() == cx.args.at(2));
    let (user, args) = (
        user.ok_or_else(|| quoting("ERR User '", cx.args.at(2), "' not found"))?,
        Args::from_parts(bytes, &spans[3..]),
    );
    let request = Request::new(
        TABLE.find(args).ok_or_else(|| quoting("ERR Command '", args.at(0), "' not found"))?,
        args,
    );
    refuse_if(!request.row.command.accepts(args.len()), wrong_arity(request.row.command.name))?;
    let denial =
        check_rules(&request, user, cx.state.db).err().filter(|_| request.row.profile.needs_login);
    match denial.and_then(|denial| request.culprit(denial, user, cx.state.db)) {
        Some((reason, object)) => {
            let verb = if reason == Reason::Command { "run" } else { "access" };
            let start = format!("User {} has no permissions to {verb} the '", user.policy().name);
            cx.out.bulk(
                &[start.as_bytes(), &object, b"' ", REASONS[reason as usize][0].as_bytes()]
                    .concat(),
            );
        }
        None => cx.out.ok(),
    }
    Ok(())
}

/// Entries name keys, so a user who may not read them all sees only its own.
fn log(cx: &mut Context<'_, '_>) -> Outcome {
    refuse_if(cx.args.len() > 3, bad_subcommand(cx.args))?;
    let (mut entries, user, now) =
        (lock(&cx.shared.denials.entries), cx.state.user()?, cx.keyspace.now());
    if cx.args.get(2).is_some_and(|it| it.eq_ignore_ascii_case(b"reset")) {
        entries.clear();
        cx.out.ok();
        return Ok(());
    }
    let shown =
        entries.iter().filter(|it| user.sees_all() || it.user == user.policy().name.as_bytes());
    let shown = shown.take(cx.args.get(2).map_or(Ok(10), integer)?.max(0) as usize);
    cx.out.array(shown.clone().count());
    for entry in shown {
        let age = sealkv_resp::format_double(now.saturating_sub(entry.times[1]) as f64 / 1000.0);
        cx.out.map(10);
        cx.out.bulk(b"count");
        cx.out.integer(entry.count as i64);
        cx.out.bulks(["reason", REASONS[entry.reason as usize][0], "context", entry.context]);
        cx.out.bulks([&b"object"[..], &entry.object, b"username", &entry.user, b"age-seconds"]);
        cx.out.double(&age);
        cx.out.bulks(["client-info", &entry.client]);
        for (name, number) in [
            ("entry-id", entry.id),
            ("timestamp-created", entry.times[0]),
            ("timestamp-last-updated", entry.times[1]),
        ] {
            cx.out.bulk(name.as_bytes());
            cx.out.integer(number as i64);
        }
    }
    Ok(())
}

fn genpass(cx: &mut Context<'_, '_>) -> Outcome {
    const BAD_BITS: &str = "ERR ACL GENPASS argument must be the number of bits for the output password, a positive number up to 4096";
    refuse_if(cx.args.len() > 3, bad_subcommand(cx.args))?;
    let bits = cx.args.get(2).map_or(Ok(256), integer)?;
    refuse_if(!(1..=4096).contains(&bits), Failure::Fixed(BAD_BITS))?;
    cx.out.bulk(crate::random_digits(&cx.shared.committer, (bits as usize).div_ceil(4)).as_bytes());
    Ok(())
}

fn cat(cx: &mut Context<'_, '_>) -> Outcome {
    let names: Vec<_> = match cx.args.len() {
        2 => Category::ALL.iter().map(|category| category.name()).collect(),
        3 => {
            let category = Category::named(cx.args.at(2))
                .ok_or_else(|| quoting("ERR Unknown category '", cx.args.at(2), "'"))?;
            let commands = TABLE.rows().iter().map(|row| &row.command);
            commands.filter(|it| it.is_in(category)).map(|it| it.name).collect()
        }
        _ => return Err(bad_subcommand(cx.args)),
    };
    cx.out.array(names.len());
    names.iter().for_each(|name| cx.out.bulk(name.as_bytes()));
    Ok(())
}
