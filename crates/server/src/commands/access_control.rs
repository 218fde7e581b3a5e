//! `ACL`, which only shows. Users come from the policy.

use std::fmt::Write;

use sealkv_engine::DATABASES;

use super::introspection::help;
use super::prelude::*;
use crate::acl::User;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    Command::new("acl", -2, 0, &[], help, ""),
    Command::new("acl|whoami", 2, NO_SCRIPT, &[], whoami, ""),
    Command::new("acl|users", 2, ADMIN | NO_SCRIPT, &[], |call| each_user(call, |user| user.policy.name.clone()), ""),
    Command::new("acl|list", 2, ADMIN | NO_SCRIPT, &[], |call| each_user(call, describe), ""),
    Command::new("acl|cat", -2, NO_SCRIPT, &[], cat, "[category]"),
    Command::new("acl|help", 2, 0, &[], help, ""),
];

fn whoami(call: &mut Call<'_, '_>) -> Outcome {
    call.out.bulk(call.state.login.as_ref().map_or(&[], |login| login.user.policy.name.as_bytes()));
    Ok(())
}

fn each_user(call: &mut Call<'_, '_>, text: fn(&User) -> String) -> Outcome {
    let settings = call.server.provisioned.settings().ok_or(NO_KEY)?;
    call.out.array(settings.users.all().len());
    settings.users.all().for_each(|user| call.out.bulk(text(user).as_bytes()));
    Ok(())
}

/// Unlike Redis's, it leaves out the hashes of passwords.
fn describe(user: &User) -> String {
    let mut text = format!(
        "user {} on{}",
        user.policy.name,
        if user.policy.no_password { " nopass" } else { "" }
    );
    for rule in &user.policy.rules {
        _ = write!(text, " {rule}");
    }
    if user.policy.databases != u16::MAX {
        let numbers: Vec<_> =
            (0..DATABASES).filter(|&db| user.may_use(db)).map(|db| db.to_string()).collect();
        _ = write!(text, " db={}", numbers.join(","));
    }
    text
}

fn cat(call: &mut Call<'_, '_>) -> Outcome {
    let names: Vec<_> = match call.args.len() {
        2 => Category::ALL.iter().map(|category| category.name()).collect(),
        3 => {
            let category = Category::named(call.args.at(2))
                .ok_or_else(|| quoting("ERR Unknown category '", call.args.at(2), "'"))?;
            super::all()
                .iter()
                .filter(|listed| listed.command.is_in(category))
                .map(|listed| listed.command.name)
                .collect()
        }
        _ => return Err(bad_subcommand(call.args)),
    };
    call.out.array(names.len());
    names.iter().for_each(|name| call.out.bulk(name.as_bytes()));
    Ok(())
}
