//! Checkpoints on request, and stopping.

use sealkv_policy::Durability;

use super::prelude::*;
use crate::state::Goal;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    Command::new("save", 1, ADMIN | NO_SCRIPT | NO_MULTI, &[], save, ""),
    Command::new("bgsave", -1, ADMIN | NO_SCRIPT, &[], bgsave, "[SCHEDULE]"),
    Command::new("bgrewriteaof", 1, ADMIN | NO_SCRIPT, &[], bgrewriteaof, ""),
    Command::new("lastsave", 1, RISKY | FAST, &[], lastsave, "").within(&[Category::Admin]),
    Command::new("shutdown", -1, ADMIN | NO_SCRIPT | NO_MULTI | INTERRUPTS, &[], shutdown, "[NOSAVE | SAVE] [NOW] [FORCE] [ABORT]"),
];

fn save(cx: &mut Context<'_, '_>) -> Outcome {
    let goal = match cx.state.stop_polling() {
        Some((_, goal)) => goal.number,
        None => request(cx)?,
    };
    if cx.shared.committer.saves().done >= goal {
        cx.out.ok();
    } else if let Some(refusal) = cx.shared.committer.write_refusal() {
        return Err(crate::errors::write_refused(refusal));
    } else {
        cx.state.poll(None, Goal { number: goal, sequence: 0 });
    }
    Ok(())
}

fn bgsave(cx: &mut Context<'_, '_>) -> Outcome {
    let is_option = |arg: &[u8]| arg.eq_ignore_ascii_case(b"schedule");
    refuse_if(cx.args.len() > 2 || !cx.args.from(1).all(is_option), SYNTAX)?;
    request(cx).map(|_| cx.out.status("Background saving started"))
}

fn bgrewriteaof(cx: &mut Context<'_, '_>) -> Outcome {
    request(cx).map(|_| cx.out.status("Background append only file rewriting started"))
}

fn request(cx: &Context<'_, '_>) -> Outcome<u64> {
    if cx.shared.authority.durability() == Durability::None {
        Err(Failure::Fixed("ERR nothing is stored, since the policy's durability is none"))
    } else if !cx.admitted.may_write() {
        Err(Failure::Fixed("READONLY a replica keeps the primary's checkpoints; ask the primary"))
    } else if !cx.shared.committer.has_room_to_save() {
        Err(Failure::Fixed("MISCONF the host's disk has no room for a checkpoint"))
    } else {
        let goal = cx.shared.committer.request_save();
        cx.shared.wakeups.wake(cx.shared.committer.link_worker());
        Ok(goal)
    }
}

fn lastsave(cx: &mut Context<'_, '_>) -> Outcome {
    cx.out.integer((cx.shared.committer.last_save() / 1000) as i64);
    Ok(())
}

/// Whatever was acknowledged is stored anyway, so the options change nothing.
fn shutdown(cx: &mut Context<'_, '_>) -> Outcome {
    let has = |name: &str| cx.args.from(1).any(|arg| arg.eq_ignore_ascii_case(name.as_bytes()));
    let is_known = |arg| matches!(Word::of(arg).get(), b"nosave" | b"save" | b"now" | b"force");
    if has("abort") && cx.args.len() == 2 {
        return Err(Failure::Fixed("ERR No shutdown in progress."));
    } else if !cx.args.from(1).all(is_known) || (has("save") && has("nosave")) {
        return Err(SYNTAX);
    } else if has("save") && !has("force") && cx.shared.authority.durability() == Durability::None {
        return Err(Failure::Fixed("ERR cannot SAVE, since the policy's durability is none"));
    }
    (cx.state.closing, cx.state.stops_store) = (true, true);
    Ok(())
}
