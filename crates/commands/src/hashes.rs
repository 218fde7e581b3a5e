//! Hashes.

use sealkv_engine::Kind::Hash;

use super::collections::{Show, contains, len, random, remove, scan};
use super::long_double::LongDouble;
use super::prelude::*;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &Command::all_in(Category::Hash, [
    Command::new("hset", -4, WRITE | GROWS | FAST | OBLIVIOUS, &[Keys::At(1, Write)], hset, "key field value [field value]..."),
    Command::new("hmset", -4, WRITE | GROWS | FAST | OBLIVIOUS, &[Keys::At(1, Write)], hmset, "key field value [field value]..."),
    Command::new("hsetnx", 4, WRITE | GROWS | FAST, &[Keys::At(1, Write)], hsetnx, "key field value"),
    Command::new("hget", 3, READ | FAST | OBLIVIOUS, &[Keys::At(1, Read)], |call| get(call, false), "key field"),
    Command::new("hmget", -3, READ | FAST | OBLIVIOUS, &[Keys::At(1, Read)], |call| get(call, true), "key field..."),
    Command::new("hdel", -3, WRITE | FAST | OBLIVIOUS, &[Keys::At(1, Write)], |call| remove(call, Hash, "hdel"), "key field..."),
    Command::new("hexists", 3, READ | FAST | OBLIVIOUS, &[Keys::At(1, Any)], |call| contains(call, Hash), "key field"),
    Command::new("hlen", 2, READ | FAST | OBLIVIOUS, &[Keys::At(1, Any)], |call| len(call, Hash), "key"),
    Command::new("hstrlen", 3, READ | FAST, &[Keys::At(1, Any)], hstrlen, "key field"),
    Command::new("hkeys", 2, READ, &[Keys::At(1, Read)], |call| all(call, Show::Members), "key"),
    Command::new("hvals", 2, READ, &[Keys::At(1, Read)], |call| all(call, Show::Values), "key"),
    Command::new("hgetall", 2, READ | OBLIVIOUS, &[Keys::At(1, Read)], |call| all(call, Show::Flat), "key"),
    Command::new("hincrby", 4, WRITE | GROWS | FAST, &[Keys::At(1, Both)], hincrby, "key field increment"),
    Command::new("hincrbyfloat", 4, WRITE | GROWS | FAST, &[Keys::At(1, Both)], hincrbyfloat, "key field increment"),
    Command::new("hrandfield", -2, READ, &[Keys::At(1, Read)], |call| random(call, Hash, Some(b"withvalues")), "key [count [WITHVALUES]]"),
    Command::new("hscan", -3, READ, &[Keys::At(1, Read)], |call| scan(call, Hash), "key cursor [MATCH pattern] [COUNT count] [NOVALUES]"),
]);

fn hset(call: &mut Call<'_, '_>) -> Outcome {
    let added = set_all(call, "hset")?;
    call.out.count(added);
    Ok(())
}

fn hmset(call: &mut Call<'_, '_>) -> Outcome {
    set_all(call, "hmset")?;
    call.out.ok();
    Ok(())
}

fn set_all(call: &mut Call<'_, '_>, name: &str) -> Outcome<usize> {
    if call.args.len() % 2 == 1 {
        return Err(wrong_arity(name));
    }
    let pairs = call.args.pairs(2);
    call.check_field_count(pairs.len())?;
    call.change_rows(Hash, "hset", |rows| rows.put_all(pairs))
}

fn hsetnx(call: &mut Call<'_, '_>) -> Outcome {
    let (mut hash, field) = (call.open(1, Hash)?, call.args.at(2));
    let added = hash.value_len(call.keyspace, field)?.is_none()
        && hash.put(call.keyspace, field, call.args.at(3))?;
    call.save(hash, added.into(), "hset")
}

fn get(call: &mut Call<'_, '_>, as_array: bool) -> Outcome {
    let fields = call.args.from(2);
    if as_array {
        call.check_field_count(fields.len())?;
        call.pad_for(fields.len())?;
        call.out.array(fields.len());
    }
    call.read_rows(Hash, |mut rows, out| {
        for field in fields {
            if rows.get(field, |value| out.bulk(value))?.is_none() {
                out.null();
            }
            out.check()?;
        }
        Ok(())
    })
}

fn hstrlen(call: &mut Call<'_, '_>) -> Outcome {
    let len = call.read(1, Hash)?.value_len(call.keyspace, call.args.at(2))?;
    call.out.count(len.unwrap_or(0));
    Ok(())
}

fn all(call: &mut Call<'_, '_>, show: Show) -> Outcome {
    call.read_rows(Hash, |rows, out| {
        match show {
            Show::Flat => out.map(rows.len()),
            _ => out.array(rows.len()),
        }
        rows.each(|field, value| show.write(out, Hash, field, value))
    })
}

fn hincrby(call: &mut Call<'_, '_>) -> Outcome {
    let (increment, field) = (call.integer(3)?, call.args.at(2));
    let mut hash = call.open(1, Hash)?;
    let old = hash.get(call.keyspace, field, sealkv_resp::parse_integer)?.unwrap_or(Some(0));
    let new = old
        .ok_or(Failure::Fixed("ERR hash value is not an integer"))?
        .checked_add(increment)
        .ok_or(OVERFLOW)?;
    hash.put(call.keyspace, field, itoa::Buffer::new().format(new).as_bytes())?;
    call.commit(hash, 1, Some("hincrby"))?;
    call.out.integer(new);
    Ok(())
}

fn hincrbyfloat(call: &mut Call<'_, '_>) -> Outcome {
    let (increment, field) =
        (LongDouble::parse(call.args.at(3)).ok_or(NOT_FLOAT)?, call.args.at(2));
    refuse_if(!increment.is_finite(), Failure::Fixed("ERR value is NaN or Infinity"))?;
    let mut hash = call.open(1, Hash)?;
    let old = hash.get(call.keyspace, field, LongDouble::parse)?.unwrap_or(Some(LongDouble::ZERO));
    let new = old.ok_or(Failure::Fixed("ERR hash value is not a float"))?.sum_as_text(increment)?;
    call.out.bulk(new.as_bytes());
    call.out.check()?;
    hash.put(call.keyspace, field, new.as_bytes())?;
    call.commit(hash, 1, Some("hincrbyfloat"))
}
