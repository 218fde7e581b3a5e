//! Setting and reading a key's deadline.

use sealkv_engine::{Entry, UnixMillis};
use sealkv_resp::Args;

use super::prelude::*;
use Unit::{Millis, Seconds};

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &Command::all_in(Category::Keyspace, [
    Command::new("expire", -3, WRITE | FAST, &[Keys::At(1, Write)], |call| expire(call, Seconds, call.now(), "expire"), "key seconds [NX|XX|GT|LT]"),
    Command::new("pexpire", -3, WRITE | FAST, &[Keys::At(1, Write)], |call| expire(call, Millis, call.now(), "pexpire"), "key milliseconds [NX|XX|GT|LT]"),
    Command::new("expireat", -3, WRITE | FAST, &[Keys::At(1, Write)], |call| expire(call, Seconds, 0, "expireat"), "key unix-seconds [NX|XX|GT|LT]"),
    Command::new("pexpireat", -3, WRITE | FAST, &[Keys::At(1, Write)], |call| expire(call, Millis, 0, "pexpireat"), "key unix-milliseconds [NX|XX|GT|LT]"),
    Command::new("persist", 2, WRITE | FAST, &[Keys::At(1, Write)], persist, "key"),
    Command::new("ttl", 2, READ | FAST, &[Keys::At(1, Read)], |call| time_left(call, Seconds, call.now()), "key"),
    Command::new("pttl", 2, READ | FAST, &[Keys::At(1, Read)], |call| time_left(call, Millis, call.now()), "key"),
    Command::new("expiretime", 2, READ | FAST, &[Keys::At(1, Read)], |call| time_left(call, Seconds, 0), "key"),
    Command::new("pexpiretime", 2, READ | FAST, &[Keys::At(1, Read)], |call| time_left(call, Millis, 0), "key"),
]);

/// A unit of time, in milliseconds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Unit {
    Seconds = 1000,
    Millis = 1,
}

impl Unit {
    /// `count` of these after `base`, unless that overflows.
    pub fn after(self, base: i64, count: i64) -> Option<i64> {
        count.checked_mul(self as i64)?.checked_add(base)
    }

    /// What `TTL` says of a key that may exist and have a deadline: the time from `base` to that, to
    /// the nearest unit.
    pub fn left(self, base: i64, key: Option<Option<UnixMillis>>) -> i64 {
        match key {
            Some(Some(deadline)) => {
                ((deadline.saturating_sub(base as u64) + self as u64 / 2) / self as u64) as i64
            }
            Some(None) => -1,
            None => -2,
        }
    }
}

pub(super) fn invalid_time(command: &str) -> Failure {
    format!("ERR invalid expire time in '{command}' command").into()
}

/// The deadline that `EXPIRE` or one of its kin asks for, and whether that may replace an old one.
pub(super) fn parse_expire(
    args: Args<'_>,
    (unit, base): (Unit, i64),
    name: &str,
) -> Outcome<(i64, impl Fn(Option<UnixMillis>) -> bool + use<>)> {
    let (mut nx, mut xx, mut gt, mut lt) = (false, false, false, false);
    for option in args.from(3) {
        *match Word::of(option).get() {
            b"nx" => &mut nx,
            b"xx" => &mut xx,
            b"gt" => &mut gt,
            b"lt" => &mut lt,
            _ => return Err(quoting("ERR Unsupported option ", option, "")),
        } = true;
    }
    if nx && (xx || gt || lt) {
        return Err(Failure::Fixed(
            "ERR NX and XX, GT or LT options at the same time are not compatible",
        ));
    } else if gt && lt {
        return Err(Failure::Fixed("ERR GT and LT options at the same time are not compatible"));
    }
    let new = unit.after(base, integer(args.at(2))?).ok_or_else(|| invalid_time(name))?;
    Ok((new, move |old| match old {
        None => !xx && !gt,
        Some(old) => !nx && (!gt || new > old as i64) && (!lt || new < old as i64),
    }))
}

fn expire(call: &mut Call<'_, '_>, unit: Unit, base: i64, name: &str) -> Outcome {
    let ((new, may_replace), now) = (parse_expire(call.args, (unit, base), name)?, call.now());
    let (entry, out) = call.entry(1)?;
    let applies = entry.exists() && may_replace(entry.deadline());
    out.integer(applies.into());
    if applies {
        let event = set_deadline(entry, Some(new), now)?;
        call.notify(Class::GENERIC, event, 1);
    }
    Ok(())
}

/// Sets or clears a deadline, or removes the key if that has passed. Returns the event to raise.
pub(super) fn set_deadline(entry: Entry<'_>, new: Option<i64>, now: i64) -> Outcome<&'static str> {
    Ok(match new {
        Some(new) if new <= now => entry.remove().map(|_| "del"),
        Some(new) => entry.set_deadline(Some(new as UnixMillis)).map(|()| "expire"),
        None => entry.set_deadline(None).map(|()| "persist"),
    }?)
}

fn persist(call: &mut Call<'_, '_>) -> Outcome {
    let (entry, out) = call.entry(1)?;
    out.integer(entry.deadline().is_some().into());
    if entry.deadline().is_some() {
        entry.set_deadline(None)?;
        call.notify(Class::GENERIC, "persist", 1);
    }
    Ok(())
}

fn time_left(call: &mut Call<'_, '_>, unit: Unit, base: i64) -> Outcome {
    let (entry, out) = call.lookup(1)?;
    out.integer(unit.left(base, entry.exists().then(|| entry.deadline())));
    Ok(())
}
