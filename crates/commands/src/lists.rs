//! Lists.

use sealkv_budget::Buffer;
use sealkv_engine::Direction::{self, Backward, Forward};
use sealkv_engine::Kind::List;
use sealkv_engine::{Collection, Keyspace};
use sealkv_resp::Header;

use super::collections::{
    LIST_ENDS, Show, end, first_ranks, len, pop_now, remove_popped, span, symmetric,
};
use super::prelude::*;
use crate::arguments::at_least;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &Command::all_in(Category::List, [
    Command::new("lpush", -3, WRITE | GROWS | FAST, &[Keys::At(1, Write)], |call| push(call, Forward, true), "key element..."),
    Command::new("rpush", -3, WRITE | GROWS | FAST, &[Keys::At(1, Write)], |call| push(call, Backward, true), "key element..."),
    Command::new("lpushx", -3, WRITE | GROWS | FAST, &[Keys::At(1, Write)], |call| push(call, Forward, false), "key element..."),
    Command::new("rpushx", -3, WRITE | GROWS | FAST, &[Keys::At(1, Write)], |call| push(call, Backward, false), "key element..."),
    Command::new("lpop", -2, WRITE | FAST, &[Keys::At(1, Both)], |call| pop(call, Forward, "lpop"), "key [count]"),
    Command::new("rpop", -2, WRITE | FAST, &[Keys::At(1, Both)], |call| pop(call, Backward, "rpop"), "key [count]"),
    Command::new("lmpop", -4, WRITE, &[Keys::Counted(1, Both)], |call| pop_now(call, List), "numkeys key... LEFT|RIGHT [COUNT count]"),
    Command::new("llen", 2, READ | FAST, &[Keys::At(1, Any)], |call| len(call, List), "key"),
    Command::new("lindex", 3, READ, &[Keys::At(1, Read)], lindex, "key index"),
    Command::new("lrange", 4, READ, &[Keys::At(1, Read)], lrange, "key start stop"),
    Command::new("lpos", -3, READ, &[Keys::At(1, Read)], lpos, "key element [RANK rank] [COUNT count] [MAXLEN len]"),
    Command::new("lset", 4, WRITE | GROWS, &[Keys::At(1, Write)], lset, "key index element"),
    Command::new("linsert", 5, WRITE | GROWS, &[Keys::At(1, Write)], linsert, "key BEFORE|AFTER pivot element"),
    Command::new("lrem", 4, WRITE, &[Keys::At(1, Write)], lrem, "key count element"),
    Command::new("ltrim", 4, WRITE, &[Keys::At(1, Write)], ltrim, "key start stop"),
    Command::new("lmove", 5, WRITE | GROWS, &[Keys::At(1, Both), Keys::At(2, Write)], lmove, "source destination LEFT|RIGHT LEFT|RIGHT"),
    Command::new("rpoplpush", 3, WRITE | GROWS, &[Keys::At(1, Both), Keys::At(2, Write)], |call| shift(call, Backward, Forward), "source destination"),
]);

fn push_one(
    list: &mut Collection<'_>,
    keyspace: &mut Keyspace<'_>,
    end: Direction,
    element: &[u8],
) -> Outcome {
    Ok(list.insert(keyspace, if end == Forward { 0 } else { list.len() }, element)?)
}

fn push(call: &mut Call<'_, '_>, end: Direction, create: bool) -> Outcome {
    let mut list = call.open(1, List)?;
    if create || !list.is_empty() {
        list.reserve(call.keyspace, call.args.from(2).map(|element| (element.len(), 0)))?;
        call.args
            .from(2)
            .try_for_each(|element| push_one(&mut list, call.keyspace, end, element))?;
    }
    let len = list.len();
    call.save(list, len, push_event(end))
}

fn push_event(end: Direction) -> &'static str {
    if end == Forward { "lpush" } else { "rpush" }
}

fn pop(call: &mut Call<'_, '_>, end: Direction, name: &str) -> Outcome {
    if call.args.len() > 3 {
        return Err(wrong_arity(name));
    }
    let count = call.pop_count()?;
    let list = call.open(1, List)?;
    let ranks = first_ranks(list.len(), count.unwrap_or(1), end);
    match (count, list.is_empty()) {
        (None, true) => call.out.null(),
        (Some(_), true) => call.out.null_array(),
        (Some(_), false) => call.out.array(ranks.len()),
        (None, false) => {}
    }
    call.rows(&list, ranks.clone(), end, Show::Members)?;
    remove_popped(call, list, 1, ranks, end)
}

/// The rank that the second argument names, if the list has it.
fn rank_in(call: &Call<'_, '_>, list: &Collection<'_>) -> Outcome<Option<usize>> {
    let index = call.integer(2)?;
    Ok(usize::try_from(if index < 0 { index + list.len() as i64 } else { index })
        .ok()
        .filter(|&rank| rank < list.len()))
}

fn lindex(call: &mut Call<'_, '_>) -> Outcome {
    let list = call.read(1, List)?;
    match if list.is_empty() { None } else { rank_in(call, &list)? } {
        Some(rank) => call.member(&list, rank)?,
        None => call.out.null(),
    }
    Ok(())
}

fn lrange(call: &mut Call<'_, '_>) -> Outcome {
    let (start, stop) = (call.integer(2)?, call.integer(3)?);
    let list = call.read(1, List)?;
    let ranks = span(start, stop, list.len());
    call.out.array(ranks.len());
    call.rows(&list, ranks, Forward, Show::Members)
}

fn lpos(call: &mut Call<'_, '_>) -> Outcome {
    let (mut nth, mut count, mut most, mut args) = (1, None, 0, call.args.from(3));
    while let Some(option) = args.next() {
        let value = args.next().ok_or(SYNTAX)?;
        match Word::of(option).get() {
            b"rank" => nth = symmetric(value)?,
            b"count" => count = Some(at_least(value, 0, "ERR COUNT can't be negative")?),
            b"maxlen" => most = at_least(value, 0, "ERR MAXLEN can't be negative")?,
            _ => return Err(SYNTAX),
        }
        if nth == 0 {
            return Err(Failure::Fixed(
                "ERR RANK can't be zero: use 1 to start from the first match, 2 from the second ... or use negative to start from the end of the list",
            ));
        }
    }
    let (list, direction) = (call.read(1, List)?, if nth > 0 { Forward } else { Backward });
    let mut ranks = first_ranks(list.len(), if most == 0 { usize::MAX } else { most }, direction);
    let (mut seen, mut shown) = (0, 0);
    call.out.leave_gap();
    while (count == Some(0) || shown < count.unwrap_or(1))
        && let Some(rank) =
            list.position(call.keyspace, call.args.at(2), ranks.clone(), direction)?
    {
        ranks = if direction == Forward { rank + 1..ranks.end } else { ranks.start..rank };
        seen += 1;
        if seen >= nth.unsigned_abs() {
            call.out.count(rank);
            shown += 1;
        }
    }
    match count {
        Some(_) => call.out.fill_gap(Header::array(shown)),
        None if shown == 0 => call.out.null(),
        None => {}
    }
    Ok(())
}

fn lset(call: &mut Call<'_, '_>) -> Outcome {
    let mut list = Some(call.open(1, List)?).filter(|list| !list.is_empty()).ok_or(NO_SUCH_KEY)?;
    let rank = rank_in(call, &list)?.ok_or(Failure::Fixed("ERR index out of range"))?;
    list.replace(call.keyspace, rank, call.args.at(3))?;
    call.commit(list, 1, Some("lset"))?;
    call.out.ok();
    Ok(())
}

fn linsert(call: &mut Call<'_, '_>) -> Outcome {
    let after = end(call.args.at(2), [b"before", b"after"])? == Backward;
    let mut list = call.open(1, List)?;
    let Some(pivot) = list.position(call.keyspace, call.args.at(3), 0..list.len(), Forward)? else {
        call.out.integer(if list.is_empty() { 0 } else { -1 });
        return Ok(());
    };
    list.insert(call.keyspace, pivot + usize::from(after), call.args.at(4))?;
    let len = list.len();
    call.save(list, len, "linsert")
}

fn lrem(call: &mut Call<'_, '_>) -> Outcome {
    let count = super::collections::symmetric(call.args.at(2))?;
    let (mut list, direction) = (call.open(1, List)?, if count < 0 { Backward } else { Forward });
    let (mut ranks, mut removed) = (0..list.len(), 0);
    while (count == 0 || (removed as u64) < count.unsigned_abs())
        && let Some(rank) =
            list.position(call.keyspace, call.args.at(3), ranks.clone(), direction)?
    {
        list.remove_ranks(call.keyspace, rank..rank + 1)?;
        (ranks, removed) =
            (if direction == Forward { rank..list.len() } else { 0..rank }, removed + 1);
    }
    call.save(list, removed, "lrem")
}

fn ltrim(call: &mut Call<'_, '_>) -> Outcome {
    let (start, stop) = (call.integer(2)?, call.integer(3)?);
    let mut list = call.open(1, List)?;
    let event = (!list.is_empty()).then_some("ltrim");
    let kept = Some(span(start, stop, list.len())).filter(|kept| !kept.is_empty()).unwrap_or(0..0);
    list.remove_ranks(call.keyspace, kept.end..list.len())?;
    list.remove_ranks(call.keyspace, 0..kept.start)?;
    call.commit(list, 1, event)?;
    call.out.ok();
    Ok(())
}

fn lmove(call: &mut Call<'_, '_>) -> Outcome {
    shift(call, end(call.args.at(3), LIST_ENDS)?, end(call.args.at(4), LIST_ENDS)?)
}

/// The push comes first, since only it can run out of memory.
pub(super) fn shift(call: &mut Call<'_, '_>, from: Direction, to: Direction) -> Outcome {
    let mut source = call.open(1, List)?;
    if source.is_empty() {
        call.out.null();
        return Ok(());
    }
    let (mut target, mut element) = (call.open(2, List)?, Buffer::new(call.budget()));
    source.visit(call.keyspace, first_ranks(source.len(), 1, from), from, |bytes, _| {
        Ok::<_, Failure>(element.extend(bytes)?)
    })?;
    call.out.bulk(&element);
    call.out.check()?;
    if call.args.at(1) == call.args.at(2) {
        push_one(&mut source, call.keyspace, to, &element)?;
    } else {
        push_one(&mut target, call.keyspace, to, &element)?;
        target.save(call.keyspace)?;
    }
    call.notify(Class::LIST, push_event(to), 2);
    let ranks = first_ranks(source.len(), 1, from);
    remove_popped(call, source, 1, ranks, from)
}
