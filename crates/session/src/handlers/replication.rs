//! This host's role, and waiting for disks and replicas.

use sealkv_authority::Uptime;
use sealkv_commands::arguments::timeout_millis;
use sealkv_engine::Ticket;
use sealkv_policy::Durability;

use super::prelude::*;
use crate::state::Goal;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    Command::new("role", 1, RISKY | FAST | NO_SCRIPT, &[], role, "").within(&[Category::Admin]),
    Command::new("wait", 3, BLOCKING, &[], wait, "numreplicas timeout").within(&[Category::Connection]),
    Command::new("waitaof", 4, BLOCKING, &[], waitaof, "numlocal numreplicas timeout").within(&[Category::Connection]),
];

fn role(cx: &mut Context<'_, '_>) -> Outcome {
    let (roster, offset) = (cx.shared.authority.role.roster(), cx.shared.committer.recorded());
    if cx.admitted.may_write() {
        let replicas = roster.iter().flat_map(|it| it.replicas()).filter(|host| host.is_up);
        cx.out.array(3);
        cx.out.bulk(b"master");
        cx.out.integer(offset as i64);
        cx.out.array(replicas.clone().count());
        for host in replicas {
            let (name, port) = host.name_and_port();
            cx.out.array(3);
            cx.out.bulks([name, port, &host.held.min(offset).to_string()]);
        }
    } else {
        let primary = roster.as_ref().and_then(|roster| roster.hosts.get(roster.primary));
        let (name, port) = primary.map_or(("?", "0"), |host| host.name_and_port());
        cx.out.array(5);
        cx.out.bulks(["slave", name]);
        cx.out.integer(port.parse().unwrap_or(0));
        cx.out.bulks([if primary.is_some_and(|it| it.is_up) { "connected" } else { "connect" }]);
        cx.out.integer(offset as i64);
    }
    Ok(())
}

fn wait(cx: &mut Context<'_, '_>) -> Outcome {
    refuse_if(
        !cx.admitted.may_write(),
        Failure::Fixed("ERR WAIT cannot be used with replica instances."),
    )?;
    let wanted = integer(cx.args.at(1))?;
    let (until, goal) = begin_or_resume(cx, 2, false)?;
    let replicas = count_replicas(cx, goal);
    if replicas >= wanted || !cx.state.poll(until, goal) {
        cx.out.integer(replicas);
    }
    Ok(())
}

fn waitaof(cx: &mut Context<'_, '_>) -> Outcome {
    let local = integer(cx.args.at(1))?;
    if !(0..=1).contains(&local) {
        return Err(Failure::Fixed("ERR value is out of range, value must between 0 and 1"));
    }
    let wanted = integer(cx.args.at(2)).ok().filter(|&replicas| replicas >= 0);
    let wanted = wanted.ok_or(Failure::Fixed("ERR value is out of range, must be positive"))?;
    let (until, goal) = begin_or_resume(cx, 3, local == 1)?;
    let is_stored = cx.shared.authority.durability() != Durability::None;
    if !cx.admitted.may_write() {
        return Err(Failure::Fixed("ERR WAITAOF cannot be used with replica instances."));
    } else if local == 1 && !is_stored {
        return Err(Failure::Fixed(
            "ERR WAITAOF cannot be used when numlocal is set but appendonly is disabled.",
        ));
    }
    let (reached, replicas) =
        (i64::from(is_stored && is_committed(cx, goal.number)), count_replicas(cx, goal));
    if (reached >= local && replicas >= wanted) || !cx.state.poll(until, goal) {
        cx.out.array(2);
        cx.out.integer(reached);
        cx.out.integer(replicas);
    }
    Ok(())
}

/// How many replicas hold all up to the goal. None counts before that is recorded.
fn count_replicas(cx: &Context<'_, '_>, goal: Goal) -> i64 {
    let Some(roster) = cx.shared.authority.role.roster().filter(|_| is_committed(cx, goal.number))
    else {
        return 0;
    };
    // The roster lags by a moment, but nothing is recorded without its count of copies.
    let listed = roster.replicas().filter(|host| host.is_up && host.held >= goal.sequence).count();
    let certain = if roster.lacks_replicas { 0 } else { roster.copies.saturating_sub(1) };
    listed.max(certain) as i64
}

fn is_committed(cx: &Context<'_, '_>, ticket: Ticket) -> bool {
    let committer = &cx.shared.committer;
    committer.committed().ticket() >= committer.expedite(ticket)
}

/// The wait that this command began on its first run, with a timeout in milliseconds at `position`.
///
/// A write that changed nothing has no ticket, and is as good as a commit that begins after it. So
/// `needs_commit` asks for one in any case.
fn begin_or_resume(
    cx: &mut Context<'_, '_>,
    position: usize,
    needs_commit: bool,
) -> Outcome<(Option<Uptime>, Goal)> {
    if let Some(begun) = cx.state.stop_polling() {
        return Ok(begun);
    }
    let until = cx.state.deadline(timeout_millis(cx.args.at(position), cx.now())?);
    let (committer, seen) =
        (&cx.shared.committer, cx.state.seen.max(cx.keyspace.seen().unwrap_or(0)));
    let is_open = seen > committer.committed().ticket() || (needs_commit && !cx.state.is_atomic());
    let end = is_open.then(|| cx.keyspace.journal_end()).flatten();
    let (sequence, number) = end.unwrap_or((committer.recorded(), seen));
    Ok((until, Goal { number, sequence }))
}
