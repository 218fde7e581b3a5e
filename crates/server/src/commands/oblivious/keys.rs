//! Strings, counters, deadlines, and keys of either kind.

use sealkv_engine::oram::{Entry, Kind, Refusal};

use super::{Handler, Visit, has, text};
use crate::commands::expiry::Unit::{self, Millis, Seconds};
use crate::commands::expiry::parse_expire;
use crate::commands::prelude::*;
use crate::commands::strings::{Expiry, Options, negated};

pub(super) fn handler(name: &str) -> Option<Handler> {
    Some(match name {
        "get" => |it| get(it, |_| Ok(())),
        "getdel" => |it| {
            get(it, |entry| {
                entry.remove();
                Ok(())
            })
        },
        "getex" => getex,
        "mget" => mget,
        "strlen" => |it| {
            it.access(1, |entry, reply| {
                string(entry).map(|it| reply.count(it.map_or(0, <[u8]>::len)))
            })
        },
        "set" => |it| store(it, 2, &Options::parse(it.args, 3, true)?, "set"),
        "setex" => |it| set_for(it, Seconds, "setex"),
        "psetex" => |it| set_for(it, Millis, "psetex"),
        "getset" => |it| store(it, 2, &Options { get: true, ..Options::default() }, "getset"),
        "setnx" => setnx,
        "mset" => mset,
        "incr" => |it| add(it, 1),
        "decr" => |it| add(it, -1),
        "incrby" => |it| add(it, it.call.integer(2)?),
        "decrby" => |it| add(it, negated(it.call.integer(2)?)?),
        "del" | "unlink" => |it| count(it, |entry| entry.remove()),
        "exists" | "touch" => |it| count(it, |_| ()),
        "type" => kind,
        "expire" => |it| expire(it, (Seconds, it.call.now()), "expire"),
        "pexpire" => |it| expire(it, (Millis, it.call.now()), "pexpire"),
        "expireat" => |it| expire(it, (Seconds, 0), "expireat"),
        "pexpireat" => |it| expire(it, (Millis, 0), "pexpireat"),
        "persist" => persist,
        "ttl" => |it| time_left(it, Seconds, it.call.now()),
        "pttl" => |it| time_left(it, Millis, it.call.now()),
        "expiretime" => |it| time_left(it, Seconds, 0),
        "pexpiretime" => |it| time_left(it, Millis, 0),
        "dbsize" => dbsize,
        _ => return None,
    })
}

fn string<'e>(entry: &'e Entry<'_>) -> Outcome<Option<&'e [u8]>> {
    has(entry, Kind::String).map(|_| text(entry))
}

/// Replies with the string, and if there is one, goes on with `then`.
fn get(visit: &mut Visit<'_, '_, '_>, then: impl FnOnce(&mut Entry<'_>) -> Outcome) -> Outcome {
    visit.access(1, |entry, reply| {
        reply.string(string(entry)?);
        entry.kind().map_or(Ok(()), |_| then(entry))
    })
}

fn getex(visit: &mut Visit<'_, '_, '_>) -> Outcome {
    let (options, now) = (Options::parse(visit.args, 2, false)?, visit.call.now());
    get(visit, |entry| {
        if options.expiry.is_some() {
            set_deadline(entry, options.deadline(now, "getex")?.map(|it| it as i64), now);
        }
        Ok(())
    })
}

fn mget(visit: &mut Visit<'_, '_, '_>) -> Outcome {
    visit.reply.array(visit.args.len() - 1);
    (1..visit.args.len()).try_for_each(|at| {
        visit.access(at, |entry, reply| {
            reply.string(text(entry));
            Ok(())
        })
    })
}

fn set_for(visit: &mut Visit<'_, '_, '_>, unit: Unit, name: &str) -> Outcome {
    let (expiry, time) = (Some(Expiry::In(unit)), visit.args.at(2));
    store(visit, 3, &Options { expiry, time, ..Options::default() }, name)
}

/// Sets the key to the argument at `position`.
fn store(
    visit: &mut Visit<'_, '_, '_>,
    position: usize,
    options: &Options<'_>,
    name: &str,
) -> Outcome {
    let (value, now) = (visit.args.at(position), visit.call.now());
    let deadline = options.deadline(now, name)?;
    visit.access(1, |entry, reply| {
        let allowed = options.exists.is_none_or(|exists| exists == entry.kind().is_some());
        match options.get {
            true => reply.string(string(entry)?),
            false if allowed => reply.ok(),
            false => reply.null(),
        }
        match if options.expiry == Some(Expiry::Keep) { entry.deadline() } else { deadline } {
            _ if !allowed => {}
            Some(deadline) if deadline < now as u64 => entry.remove(),
            deadline => entry.set_string(value).map(|()| entry.set_deadline(deadline))?,
        }
        Ok(())
    })
}

fn setnx(visit: &mut Visit<'_, '_, '_>) -> Outcome {
    let value = visit.args.at(2);
    visit.access(1, |entry, reply| {
        reply.integer(entry.kind().is_none().into());
        Ok(entry.kind().map_or_else(|| entry.set_string(value), |_| Ok(()))?)
    })
}

/// It looks at every key before it sets any, so the host sees what an `MGET` of twice as many does.
fn mset(visit: &mut Visit<'_, '_, '_>) -> Outcome {
    let (args, db, shape) = (visit.args, visit.call.state.db, visit.shape);
    if args.len() % 2 == 0 {
        return Err(wrong_arity("mset"));
    }
    visit.pad_for(args.len() - 1)?;
    let (positions, mut new) = ((1..args.len()).step_by(2), std::collections::BTreeSet::new());
    for at in positions.clone() {
        new.extend(visit.access(at, |entry, _| Ok(entry.kind().is_none().then(|| args.at(at))))?);
    }
    let count = visit.call.keyspace.read_oblivious(db, |table| Ok(table.count()))?.unwrap_or(0);
    let mut outcome = if args.pairs(1).any(|(_, value)| value.len() > shape.value_len as usize) {
        Err(Refusal::TooLong)
    } else if count + new.len() as u64 > shape.capacity.into() {
        Err(Refusal::Full)
    } else {
        Ok(())
    };
    for at in positions {
        outcome = visit.access(at, |entry, _| {
            Ok(outcome
                .and_then(|()| entry.set_string(args.at(at + 1)))
                .map(|()| entry.set_deadline(None)))
        })?;
    }
    Ok(outcome.map(|()| visit.reply.ok())?)
}

fn add(visit: &mut Visit<'_, '_, '_>, increment: i64) -> Outcome {
    visit.access(1, |entry, reply| {
        let new = string(entry)?.map_or(Ok(0), integer)?.checked_add(increment).ok_or(OVERFLOW)?;
        reply.integer(new);
        Ok(entry.set_string(itoa::Buffer::new().format(new).as_bytes())?)
    })
}

/// Replies with how many of the keys exist, and does `then` to each.
fn count(visit: &mut Visit<'_, '_, '_>, then: fn(&mut Entry<'_>)) -> Outcome {
    let mut found = 0;
    for at in 1..visit.args.len() {
        found += visit.access(at, |entry, _| Ok(entry.kind().map(|_| then(entry)).iter().len()))?;
    }
    visit.reply.count(found);
    Ok(())
}

fn kind(visit: &mut Visit<'_, '_, '_>) -> Outcome {
    let name = match visit.access(1, |entry, _| Ok(entry.kind()))? {
        Some(Kind::String) => "string",
        Some(Kind::Hash) => "hash",
        None => "none",
    };
    visit.reply.status(name);
    Ok(())
}

fn expire(visit: &mut Visit<'_, '_, '_>, from: (Unit, i64), name: &str) -> Outcome {
    let ((new, may_replace), now) = (parse_expire(visit.args, from, name)?, visit.call.now());
    visit.access(1, |entry, reply| {
        let applies = entry.kind().is_some() && may_replace(entry.deadline());
        if applies {
            set_deadline(entry, Some(new), now);
        }
        reply.integer(applies.into());
        Ok(())
    })
}

fn set_deadline(entry: &mut Entry<'_>, new: Option<i64>, now: i64) {
    match new {
        Some(new) if new <= now => entry.remove(),
        new => entry.set_deadline(new.map(|new| new as u64)),
    }
}

fn persist(visit: &mut Visit<'_, '_, '_>) -> Outcome {
    visit.access(1, |entry, reply| {
        reply.integer(entry.deadline().is_some().into());
        entry.set_deadline(None);
        Ok(())
    })
}

fn time_left(visit: &mut Visit<'_, '_, '_>, unit: Unit, base: i64) -> Outcome {
    let key = visit.access(1, |entry, _| Ok(entry.kind().map(|_| entry.deadline())))?;
    visit.reply.integer(unit.left(base, key));
    Ok(())
}

fn dbsize(visit: &mut Visit<'_, '_, '_>) -> Outcome {
    let count =
        visit.call.keyspace.read_oblivious(visit.call.state.db, |table| Ok(table.count()))?;
    visit.reply.integer(count.unwrap_or(0) as i64);
    Ok(())
}
