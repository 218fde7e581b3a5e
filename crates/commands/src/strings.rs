//! Strings and counters.

use sealkv_budget::Buffer;
use sealkv_engine::{Kind, Text, UnixMillis};

use super::expiry::{Unit, set_deadline};
use super::long_double::LongDouble;
use super::prelude::*;
use super::set_options::{Expiry, Options, takes};

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &Command::all_in(Category::String, [
    Command::new("get", 2, READ | FAST | OBLIVIOUS, &[Keys::At(1, Read)], get, "key"),
    Command::new("set", -3, WRITE | GROWS | OBLIVIOUS, &[Keys::WriteOr(&["get", "ifeq"], 3)], set, "key value [NX|XX|IFEQ old] [GET] [EX s|PX ms|EXAT s|PXAT ms|KEEPTTL]"),
    Command::new("setnx", 3, WRITE | GROWS | FAST | OBLIVIOUS, &[Keys::At(1, Write)], setnx, "key value"),
    Command::new("setex", 4, WRITE | GROWS | OBLIVIOUS, &[Keys::At(1, Write)], |call| set_for(call, Unit::Seconds, "setex"), "key seconds value"),
    Command::new("psetex", 4, WRITE | GROWS | OBLIVIOUS, &[Keys::At(1, Write)], |call| set_for(call, Unit::Millis, "psetex"), "key milliseconds value"),
    Command::new("getset", 3, WRITE | GROWS | FAST | OBLIVIOUS, &[Keys::At(1, Both)], getset, "key value"),
    Command::new("getdel", 2, WRITE | FAST | OBLIVIOUS, &[Keys::At(1, Both)], getdel, "key"),
    Command::new("delifeq", 3, WRITE | FAST, &[Keys::At(1, Both)], delifeq, "key value"),
    Command::new("getex", -2, WRITE | FAST | OBLIVIOUS, &[Keys::At(1, Both)], getex, "key [EX s|PX ms|EXAT s|PXAT ms|PERSIST]"),
    Command::new("mget", -2, READ | FAST | OBLIVIOUS, &[Keys::From(1, 1, Read)], mget, "key..."),
    Command::new("mset", -3, WRITE | GROWS | OBLIVIOUS | TWO_PASSES, &[Keys::From(1, 2, Write)], mset, "key value [key value]..."),
    Command::new("msetnx", -3, WRITE | GROWS, &[Keys::From(1, 2, Write)], msetnx, "key value [key value]..."),
    Command::new("msetex", -4, WRITE | GROWS | SEVERAL_CHANGES, &[Keys::CountedPairs], msetex, "numkeys key value [key value]... [NX|XX] [EX s|PX ms|EXAT s|PXAT ms|KEEPTTL]"),
    Command::new("strlen", 2, READ | FAST | OBLIVIOUS, &[Keys::At(1, Any)], strlen, "key"),
    Command::new("append", 3, WRITE | GROWS | FAST, &[Keys::At(1, Write)], append, "key value"),
    Command::new("getrange", 4, READ, &[Keys::At(1, Read)], getrange, "key start end"),
    Command::new("substr", 4, READ, &[Keys::At(1, Read)], getrange, "key start end"),
    Command::new("setrange", 4, WRITE | GROWS, &[Keys::At(1, Write)], setrange, "key offset value"),
    Command::new("incr", 2, WRITE | GROWS | FAST | OBLIVIOUS, &[Keys::At(1, Both)], |call| add(call, 1), "key"),
    Command::new("decr", 2, WRITE | GROWS | FAST | OBLIVIOUS, &[Keys::At(1, Both)], |call| add(call, -1), "key"),
    Command::new("incrby", 3, WRITE | GROWS | FAST | OBLIVIOUS, &[Keys::At(1, Both)], |call| add(call, call.integer(2)?), "key increment"),
    Command::new("decrby", 3, WRITE | GROWS | FAST | OBLIVIOUS, &[Keys::At(1, Both)], decrby, "key decrement"),
    Command::new("incrbyfloat", 3, WRITE | GROWS | FAST, &[Keys::At(1, Both)], incrbyfloat, "key increment"),
]);

fn get(call: &mut Call<'_, '_>) -> Outcome {
    call.read_value(1, |mut value, out| out.string(value.string()?))
}

fn set(call: &mut Call<'_, '_>) -> Outcome {
    let known = takes::KEY_CONDITION | takes::OLD_VALUE | takes::KEEP;
    store(call, call.args.at(2), &Options::parse(call.args.from(3), known)?, "set")
}

fn set_for(call: &mut Call<'_, '_>, unit: Unit, name: &str) -> Outcome {
    let options =
        Options { expiry: Some(Expiry::In(unit)), time: call.args.at(2), ..Options::default() };
    store(call, call.args.at(3), &options, name)
}

fn getset(call: &mut Call<'_, '_>) -> Outcome {
    store(call, call.args.at(2), &Options { get: true, ..Options::default() }, "getset")
}

fn store(call: &mut Call<'_, '_>, new: &[u8], options: &Options<'_>, name: &str) -> Outcome {
    store_at(call, 1, new, options, options.deadline(call.now(), 1, name)?)
}

/// Writes the reply of `SET`.
#[inline(always)]
fn store_at(
    call: &mut Call<'_, '_>,
    position: usize,
    new: &[u8],
    options: &Options<'_>,
    deadline: Option<UnixMillis>,
) -> Outcome {
    let now = call.keyspace.now();
    let is_stored = call.with_value(
        position,
        #[inline(always)]
        |mut value, out| {
            let allowed = match options.equals {
                Some(old) => equals(value.string()?, old)?,
                None => options.exists.is_none_or(|exists| exists == value.exists()),
            };
            match options.get {
                true => out.string(value.string()?)?,
                false if allowed => out.ok(),
                false => out.null(),
            }
            out.check()?;
            match if options.expiry == Some(Expiry::Keep) { value.deadline() } else { deadline } {
                _ if !allowed => {}
                Some(deadline) if deadline < now => _ = value.remove()?,
                deadline => value.set_string(new, deadline)?,
            }
            Ok(allowed)
        },
    )?;
    if !is_stored {
        return Ok(());
    }
    call.notify(Class::STRING, "set", position);
    if let Some(deadline) = deadline {
        call.notify(Class::GENERIC, "expire", position);
        if deadline < now {
            call.notify(Class::EXPIRED, "expired", position);
        }
    }
    Ok(())
}

/// It looks at every byte, since either may be a token.
fn equals(text: Option<Text<'_>>, mut other: &[u8]) -> Outcome<bool> {
    let Some(mut text) = text.filter(|text| text.len() == other.len()) else { return Ok(false) };
    let mut difference = 0;
    text.read(0..text.len(), |piece| {
        let pairs = piece.iter().zip(other.split_off(..piece.len()).unwrap_or_default());
        difference |= pairs.fold(0, |bits, (a, b)| bits | (a ^ b));
    })?;
    Ok(difference == 0)
}

fn delifeq(call: &mut Call<'_, '_>) -> Outcome {
    let old = call.args.at(2);
    let is_removed =
        call.with_value(1, |mut value, _| Ok(equals(value.string()?, old)? && value.remove()?))?;
    if is_removed {
        call.notify(Class::GENERIC, "del", 1);
    }
    call.out.integer(is_removed.into());
    Ok(())
}

fn msetex(call: &mut Call<'_, '_>) -> Outcome {
    let count = call.integer(1).ok().filter(|count| (1..=i32::MAX.into()).contains(count));
    let end =
        2 + 2 * count.ok_or(Failure::Fixed("ERR invalid numkeys value or out of range"))? as usize;
    refuse_if(end > call.args.len(), SYNTAX)?;
    let mut options = Options::parse(call.args.from(end), takes::KEY_CONDITION | takes::KEEP)?;
    let (deadline, start) = (options.deadline(call.now(), 1, "msetex")?, call.out.len());
    let (condition, mut holds) = (options.exists.take(), true);
    for position in (2..end).step_by(2).filter(|_| condition.is_some()) {
        holds &= condition == Some(call.entry(position)?.0.exists());
    }
    for position in (2..end).step_by(2).filter(|_| holds) {
        store_at(call, position, call.args.at(position + 1), &options, deadline)?;
        call.out.roll_back(start);
    }
    call.out.integer(holds.into());
    Ok(())
}

fn setnx(call: &mut Call<'_, '_>) -> Outcome {
    let new = call.args.at(2);
    let is_stored = call.with_value(1, |value, out| {
        out.integer((!value.exists()).into());
        if value.exists() { Ok(false) } else { value.set_string(new, None).map(|()| true) }
    })?;
    if is_stored {
        call.notify(Class::STRING, "set", 1);
    }
    Ok(())
}

fn getdel(call: &mut Call<'_, '_>) -> Outcome {
    let is_removed = call.read_value(1, |mut value, out| {
        out.string(value.string()?)?;
        out.check()?;
        value.remove()
    })?;
    if is_removed {
        call.notify(Class::GENERIC, "del", 1);
    }
    Ok(())
}

fn getex(call: &mut Call<'_, '_>) -> Outcome {
    let (options, now) = (Options::parse(call.args.from(2), takes::PERSIST)?, call.now());
    let new = options.deadline(now, 1, "getex")?.map(|new| new as i64);
    let event = call.read_value(1, |mut value, out| {
        out.string(value.string()?)?;
        out.check()?;
        if !value.exists() || options.expiry.is_none() {
            return Ok(None);
        }
        let changes = new.is_some() || value.deadline().is_some();
        changes.then(|| set_deadline(value, new, now)).transpose()
    })?;
    event.into_iter().for_each(|(class, event)| call.notify(class, event, 1));
    Ok(())
}

fn mget(call: &mut Call<'_, '_>) -> Outcome {
    call.out.array(call.args.len() - 1);
    call.for_each_key(1..call.args.len(), |call, position| {
        call.read_value(position, |mut value, out| {
            let is_string = value.kind() == Some(Kind::String);
            out.string(if is_string { value.string()? } else { None })
        })
    })
}

fn mset(call: &mut Call<'_, '_>) -> Outcome {
    set_all(call, key_positions(call, "mset")?)?;
    call.out.ok();
    Ok(())
}

fn msetnx(call: &mut Call<'_, '_>) -> Outcome {
    let positions = key_positions(call, "msetnx")?;
    for position in positions.clone() {
        if call.entry(position)?.0.exists() {
            call.out.integer(0);
            return Ok(());
        }
    }
    set_all(call, positions)?;
    call.out.integer(1);
    Ok(())
}

type Positions = std::iter::StepBy<std::ops::Range<usize>>;

fn key_positions(call: &Call<'_, '_>, name: &str) -> Outcome<Positions> {
    if call.args.len() % 2 == 1 {
        Ok((1..call.args.len()).step_by(2))
    } else {
        Err(wrong_arity(name))
    }
}

/// Sets all the keys, or none.
fn set_all(call: &mut Call<'_, '_>, positions: Positions) -> Outcome {
    if let Some(padded) = call.oblivious {
        call.reserve_entries(padded.shape)?;
    } else {
        let mut lens = Buffer::new(call.budget());
        for position in positions.clone() {
            lens.push((call.key(position), call.args.at(position + 1).len()))?;
        }
        call.keyspace.reserve_strings(lens.iter().copied())?;
    }
    call.for_each_key(positions, |call, position| {
        let new = call.args.at(position + 1);
        call.with_value(position, |value, _| value.set_string(new, None))?;
        call.notify(Class::STRING, "set", position);
        Ok(())
    })
}

fn len_of(text: Option<Text<'_>>) -> usize {
    text.map_or(0, |text| text.len())
}

fn strlen(call: &mut Call<'_, '_>) -> Outcome {
    call.read_value(1, |mut value, out| Ok(value.string().map(|text| out.count(len_of(text)))?))
}

fn append(call: &mut Call<'_, '_>) -> Outcome {
    let value = call.args.at(2);
    let (mut entry, out) = call.entry(1)?;
    let end = len_of(entry.string()?);
    out.count(entry.write_string(end, value)?);
    call.notify(Class::STRING, "append", 1);
    Ok(())
}

fn getrange(call: &mut Call<'_, '_>) -> Outcome {
    let (start, end) = (call.integer(2)?, call.integer(3)?);
    let (mut entry, out) = call.lookup(1)?;
    match entry.string()? {
        Some(text) => out.substring(clamp(start, end, text.len()), text)?,
        None => out.bulk(b""),
    }
    Ok(())
}

/// The range from `start` to `end` inclusive, which count from the back if negative. As in Redis,
/// an `end` before the front counts as the front.
pub(super) fn clamp(start: i64, end: i64, len: usize) -> std::ops::Range<usize> {
    let from_front =
        |index: i64| if index < 0 { (index + len as i64).max(0) } else { index } as usize;
    let range = from_front(start)..from_front(end).saturating_add(1).min(len);
    if range.is_empty() || (start < 0 && end < 0 && start > end) { 0..0 } else { range }
}

fn setrange(call: &mut Call<'_, '_>) -> Outcome {
    let offset = usize::try_from(call.integer(2)?)
        .map_err(|_| Failure::Fixed("ERR offset is out of range"))?;
    let value = call.args.at(3);
    let (mut entry, out) = call.entry(1)?;
    if value.is_empty() {
        out.count(len_of(entry.string()?));
    } else if offset.saturating_add(value.len()) > 512 << 20 {
        // Redis refuses this too, so it is the command's own error.
        entry.string()?;
        return Err(Failure::Made(Failure::Engine(sealkv_engine::Error::TooLong).text().into()));
    } else {
        out.count(entry.write_string(offset, value)?);
        call.notify(Class::STRING, "setrange", 1);
    }
    Ok(())
}

fn decrby(call: &mut Call<'_, '_>) -> Outcome {
    let increment = call.integer(2)?.checked_neg();
    add(call, increment.ok_or(Failure::Fixed("ERR decrement would overflow"))?)
}

fn add(call: &mut Call<'_, '_>, increment: i64) -> Outcome {
    call.with_value(1, |mut value, out| {
        let old =
            value.string()?.map_or(Ok(0), |text| integer(text.short().ok_or(NOT_INTEGER)?))?;
        let (new, deadline) = (old.checked_add(increment).ok_or(OVERFLOW)?, value.deadline());
        out.integer(new);
        value.set_string(itoa::Buffer::new().format(new).as_bytes(), deadline)
    })?;
    call.notify(Class::STRING, "incrby", 1);
    Ok(())
}

fn incrbyfloat(call: &mut Call<'_, '_>) -> Outcome {
    let increment = call.args.at(2);
    let (mut entry, out) = call.entry(1)?;
    let old =
        entry.string()?.map_or(Some(LongDouble::ZERO), |text| LongDouble::parse(text.short()?));
    let new = old.ok_or(NOT_FLOAT)?.sum_as_text(LongDouble::parse(increment).ok_or(NOT_FLOAT)?)?;
    let deadline = entry.deadline();
    out.bulk(new.as_bytes());
    out.check()?;
    entry.set_string(new.as_bytes(), deadline)?;
    call.notify(Class::STRING, "incrbyfloat", 1);
    Ok(())
}
