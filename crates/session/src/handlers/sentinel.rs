//! The commands by which Sentinel's clients find the primary. Every host answers them, as if it were
//! also a Sentinel. The addresses are the policy's, and the keeper says who has which role.

use std::sync::Arc;

use sealkv_commands::Output;
use sealkv_policy::roster::{Host, Roster};

use super::prelude::*;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &Command::all_in(Category::Connection, [
    Command::parent("sentinel"),
    Command::new("sentinel|get-master-addr-by-name", 3, NO_SCRIPT, &[], address, "name"),
    Command::new("sentinel|get-primary-addr-by-name", 3, NO_SCRIPT, &[], address, "name"),
    Command::new("sentinel|master", 3, NO_SCRIPT, &[], primary, "name"),
    Command::new("sentinel|primary", 3, NO_SCRIPT, &[], primary, "name"),
    Command::new("sentinel|masters", 2, NO_SCRIPT, &[], primaries, ""),
    Command::new("sentinel|primaries", 2, NO_SCRIPT, &[], primaries, ""),
    Command::new("sentinel|replicas", 3, NO_SCRIPT, &[], replicas, "name"),
    Command::new("sentinel|slaves", 3, NO_SCRIPT, &[], replicas, "name"),
    Command::new("sentinel|sentinels", 3, NO_SCRIPT, &[], sentinels, "name"),
    Command::help("sentinel|help"),
]);

fn address(cx: &mut Context<'_, '_>) -> Outcome {
    match named(cx).ok().as_deref().and_then(Roster::announced).map(Host::name_and_port) {
        Some((name, port)) => {
            cx.out.array(2);
            cx.out.bulks([name, port]);
        }
        None => cx.out.null_array(),
    }
    Ok(())
}

fn primary(cx: &mut Context<'_, '_>) -> Outcome {
    named(cx).map(|roster| describe_primary(cx.out, &roster))
}

fn primaries(cx: &mut Context<'_, '_>) -> Outcome {
    let roster = cx.shared.authority.role.roster();
    cx.out.array(roster.iter().count());
    roster.inspect(|roster| describe_primary(cx.out, roster));
    Ok(())
}

fn replicas(cx: &mut Context<'_, '_>) -> Outcome {
    let roster = named(cx)?;
    let primary = roster.announced();
    let (name, port) = primary.map(Host::name_and_port).unwrap_or_default();
    // A primary that is handing over is about to close its connections.
    let replicas = roster.replicas().filter(|&host| Some(host) != primary);
    cx.out.array(replicas.clone().count());
    for host in replicas {
        let link = if primary.is_some_and(|it| it.is_up) && host.is_up { "ok" } else { "err" };
        let more = [
            ["role-reported", "slave"],
            ["master-link-status", link],
            ["master-host", name],
            ["master-port", port],
            ["slave-repl-offset", &host.held.to_string()],
        ];
        describe(cx.out, &host.address, host, "slave", &more);
    }
    Ok(())
}

fn sentinels(cx: &mut Context<'_, '_>) -> Outcome {
    let roster = named(cx)?;
    let others = roster.hosts.iter().enumerate().filter(|(place, _)| *place != roster.own);
    cx.out.array(others.clone().count());
    others.for_each(|(_, host)| describe(cx.out, &host.address, host, "sentinel", &[]));
    Ok(())
}

fn named(cx: &Context<'_, '_>) -> Outcome<Arc<Roster>> {
    let roster = cx.shared.authority.role.roster().filter(|it| it.name.as_bytes() == cx.args.at(2));
    roster.ok_or(Failure::Fixed("ERR No such master with that name"))
}

fn describe_primary(out: &mut Output, roster: &Roster) {
    let Some(host) = roster.announced() else { return out.null_array() };
    let (epoch, others) = (roster.epoch.to_string(), (roster.hosts.len() - 1).to_string());
    let more = [
        ["role-reported", "master"],
        ["config-epoch", &epoch],
        ["num-slaves", &others],
        ["num-other-sentinels", &others],
    ];
    describe(out, &roster.name, host, "master", &more);
}

fn describe(out: &mut Output, name: &str, host: &Host, role: &str, more: &[[&str; 2]]) {
    let flags = if host.is_up { role.into() } else { format!("s_down,{role},disconnected") };
    let (ip, port) = host.name_and_port();
    out.map(4 + more.len());
    out.bulks(["name", name, "ip", ip, "port", port, "flags", &flags]);
    more.iter().for_each(|&pair| out.bulks(pair));
}
