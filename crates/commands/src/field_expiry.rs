//! The commands on a hash that end with `FIELDS`, most of which are about the fields' own deadlines.

use sealkv_engine::Kind::Hash;
use sealkv_engine::{Collection, Error, UnixMillis};

use super::expiry::Unit::{self, Millis, Seconds};
use super::expiry::{condition, invalid_time};
use super::prelude::*;
use super::set_options::{Expiry, Options, takes};

const CHANGING: Flags = WRITE | FAST | SEVERAL_CHANGES;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &Command::all_in(Category::Hash, [
    Command::new("hexpire", -6, CHANGING, &[Keys::At(1, Write)], |call| expire(call, Seconds, call.now(), "hexpire"), "key seconds [NX|XX|GT|LT] FIELDS count field..."),
    Command::new("hpexpire", -6, CHANGING, &[Keys::At(1, Write)], |call| expire(call, Millis, call.now(), "hpexpire"), "key milliseconds [NX|XX|GT|LT] FIELDS count field..."),
    Command::new("hexpireat", -6, CHANGING, &[Keys::At(1, Write)], |call| expire(call, Seconds, 0, "hexpireat"), "key unix-seconds [NX|XX|GT|LT] FIELDS count field..."),
    Command::new("hpexpireat", -6, CHANGING, &[Keys::At(1, Write)], |call| expire(call, Millis, 0, "hpexpireat"), "key unix-milliseconds [NX|XX|GT|LT] FIELDS count field..."),
    Command::new("hpersist", -5, CHANGING, &[Keys::At(1, Write)], hpersist, "key FIELDS count field..."),
    Command::new("httl", -5, READ | FAST, &[Keys::At(1, Read)], |call| time_left(call, Seconds, call.now()), "key FIELDS count field..."),
    Command::new("hpttl", -5, READ | FAST, &[Keys::At(1, Read)], |call| time_left(call, Millis, call.now()), "key FIELDS count field..."),
    Command::new("hexpiretime", -5, READ | FAST, &[Keys::At(1, Read)], |call| time_left(call, Seconds, 0), "key FIELDS count field..."),
    Command::new("hpexpiretime", -5, READ | FAST, &[Keys::At(1, Read)], |call| time_left(call, Millis, 0), "key FIELDS count field..."),
    Command::new("hgetex", -5, CHANGING, &[Keys::At(1, Both)], hgetex, "key [EX s|PX ms|EXAT s|PXAT ms|PERSIST] FIELDS count field..."),
    Command::new("hsetex", -6, CHANGING | GROWS, &[Keys::At(1, Write)], hsetex, "key [NX|XX] [FNX|FXX] [EX s|PX ms|EXAT s|PXAT ms|KEEPTTL] FIELDS count field value [field value]..."),
    Command::new("hgetdel", -5, CHANGING, &[Keys::At(1, Both)], hgetdel, "key FIELDS count field..."),
]);

const BAD_COUNT: Failure = Failure::Fixed(
    "ERR numfields should be greater than 0 and match the provided number of fields",
);

/// The options from `first` up to `FIELDS`, and the position of that word.
fn options<'a>(
    call: &Call<'a, '_>,
    first: usize,
) -> Outcome<(impl Iterator<Item = &'a [u8]> + use<'a>, usize)> {
    let end = (first..call.args.len() - 1)
        .find(|&at| Word::of(call.args.at(at)).get() == b"fields")
        .ok_or(BAD_COUNT)?;
    Ok((call.args.from(first).take(end - first), end))
}

/// What follows the count after `keyword`, with `width` arguments for each field.
fn fields<'a>(
    call: &Call<'a, '_>,
    keyword: usize,
    width: i64,
) -> Outcome<impl ExactSizeIterator<Item = &'a [u8]> + use<'a>> {
    let (count, fields) = (call.integer(keyword + 1)?, call.args.from(keyword + 2));
    refuse_if(count < 1 || count.checked_mul(width) != Some(fields.len() as i64), BAD_COUNT)
        .map(|()| fields)
}

/// There is none for a missing field.
fn deadline_of(
    call: &mut Call<'_, '_>,
    hash: &Collection<'_>,
    field: &[u8],
) -> Outcome<Option<Option<UnixMillis>>> {
    let exists = hash.value_len(call.keyspace, field)?.is_some();
    Ok(exists.then(|| hash.field_deadline(call.keyspace, field)).transpose()?)
}

/// Goes before a command that cannot pause, since this can. That command meets any other failure again.
pub fn remove_expired_fields(call: &mut Call<'_, '_>) -> Outcome {
    match call.open(1, Hash) {
        Err(failure @ Failure::Engine(Error::Unfinished)) => Err(failure),
        _ => Ok(()),
    }
}

/// Sets or clears a field's deadline, or removes the field if that has passed.
fn set_deadline(
    call: &mut Call<'_, '_>,
    hash: &mut Collection<'_>,
    field: &[u8],
    new: Option<UnixMillis>,
) -> Outcome {
    if has_passed(call, new) {
        return Ok(hash.remove(call.keyspace, field).map(drop)?);
    }
    Ok(hash.set_field_deadline(call.keyspace, field, new)?)
}

fn has_passed(call: &Call<'_, '_>, deadline: Option<UnixMillis>) -> bool {
    deadline.is_some_and(|deadline| deadline <= call.keyspace.now())
}

/// Saves a hash whose fields were given this deadline.
fn finish(call: &mut Call<'_, '_>, hash: Collection<'_>, new: Option<UnixMillis>) -> Outcome {
    let event = hash.is_changed().then_some(event(call, new));
    call.commit(hash, 1, event)
}

fn event(call: &Call<'_, '_>, new: Option<UnixMillis>) -> &'static str {
    match new {
        _ if has_passed(call, new) => "hexpired",
        Some(_) => "hexpire",
        None => "hpersist",
    }
}

/// `HEXPIRE` and its kin. The time counts from `base`.
fn expire(call: &mut Call<'_, '_>, unit: Unit, base: i64, name: &str) -> Outcome {
    let (options, keyword) = options(call, 3)?;
    let (may_replace, fields) = (condition(options)?, fields(call, keyword, 1)?);
    let new =
        Some(call.integer(2)?).filter(|&time| time >= 0).and_then(|time| unit.after(base, time));
    let (new, mut hash) = (new.ok_or_else(|| invalid_time(name))?, call.open(1, Hash)?);
    let deadline = Some(new as UnixMillis);
    call.out.array(fields.len());
    for field in fields {
        let reply = match deadline_of(call, &hash, field)? {
            None => -2,
            Some(old) if !may_replace(old, new) => 0,
            Some(_) => set_deadline(call, &mut hash, field, deadline)
                .map(|()| 1 + i64::from(has_passed(call, deadline)))?,
        };
        call.out.integer(reply);
    }
    finish(call, hash, deadline)
}

fn hpersist(call: &mut Call<'_, '_>) -> Outcome {
    let (fields, mut hash) = (fields(call, 2, 1)?, call.open(1, Hash)?);
    call.out.array(fields.len());
    for field in fields {
        let old = deadline_of(call, &hash, field)?;
        set_deadline(call, &mut hash, field, None)?;
        call.out.integer(old.map_or(-2, |old| old.map_or(-1, |_| 1)));
    }
    finish(call, hash, None)
}

fn time_left(call: &mut Call<'_, '_>, unit: Unit, base: i64) -> Outcome {
    call.integer(3)?;
    let (fields, hash) = (fields(call, 2, 1).map_err(|_| SYNTAX)?, call.read(1, Hash)?);
    call.out.array(fields.len());
    for field in fields {
        let deadline = deadline_of(call, &hash, field)?;
        call.out.integer(unit.until(base, deadline));
    }
    Ok(())
}

fn write_value(call: &mut Call<'_, '_>, hash: &Collection<'_>, field: &[u8]) -> Outcome {
    if hash.get(call.keyspace, field, |value| call.out.bulk(value))?.is_none() {
        call.out.null();
    }
    Ok(call.out.check()?)
}

fn hgetex(call: &mut Call<'_, '_>) -> Outcome {
    let (options, keyword) = options(call, 2)?;
    let (options, fields) = (Options::parse(options, takes::PERSIST)?, fields(call, keyword, 1)?);
    let (mut hash, new) = (call.read(1, Hash)?, options.deadline(call.now(), 0, "hgetex")?);
    call.out.array(fields.len());
    for field in fields {
        write_value(call, &hash, field)?;
        options.expiry.map(|_| set_deadline(call, &mut hash, field, new)).transpose()?;
    }
    finish(call, hash, new)
}

fn hgetdel(call: &mut Call<'_, '_>) -> Outcome {
    let (fields, mut hash) = (fields(call, 2, 1)?, call.open(1, Hash)?);
    call.out.array(fields.len());
    for field in fields {
        write_value(call, &hash, field)?;
        hash.remove(call.keyspace, field)?;
    }
    let event = hash.is_changed().then_some("hdel");
    call.commit(hash, 1, event)
}

fn hsetex(call: &mut Call<'_, '_>) -> Outcome {
    let (options, keyword) = options(call, 2)?;
    let options =
        Options::parse(options, takes::KEY_CONDITION | takes::FIELD_CONDITION | takes::KEEP)?;
    let (pairs, mut hash) =
        (fields(call, keyword, 2).map(|_| call.args.pairs(keyword + 2))?, call.open(1, Hash)?);
    let mut holds = options.exists.is_none_or(|exists| exists != hash.is_empty());
    let new = if holds { options.deadline(call.now(), 0, "hsetex")? } else { None };
    for (field, _) in pairs.clone().filter(|_| options.fields_exist.is_some()) {
        holds &= options.fields_exist == Some(hash.value_len(call.keyspace, field)?.is_some());
    }
    call.out.integer(holds.into());
    if !holds {
        return Ok(());
    }
    for (field, value) in pairs {
        hash.put(call.keyspace, field, value)?;
        (options.expiry != Some(Expiry::Keep))
            .then(|| set_deadline(call, &mut hash, field, new))
            .transpose()?;
    }
    let timed = new.map(|_| event(call, new));
    call.commit(hash, 1, ["hset"].into_iter().chain(timed))
}
