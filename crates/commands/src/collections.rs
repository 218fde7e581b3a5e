//! What the commands on hashes, lists, sets and sorted sets have in common.

use std::ops::Range;

use sealkv_budget::Buffer;
use sealkv_engine::{Batch, Collection, Direction, Kind, Score};
use sealkv_resp::Protocol;

use super::prelude::*;
use super::scan::{Scan, page};
use crate::arguments::at_least;
use crate::output::Output;

/// The most random picks in one reply when they may repeat. Nothing else bounds that reply.
const MAX_PICKS: u64 = 1 << 24;

/// The names of a list's front and back.
pub(super) const LIST_ENDS: [&[u8]; 2] = [b"left", b"right"];

/// What a reply shows of each row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Show {
    Members,
    Values,
    /// Both, one after the other.
    Flat,
    /// Both, and in RESP3, each row as an array of its own.
    Pairs,
    /// The same in RESP2 too.
    Nested,
}

impl Show {
    pub fn pairs_if(both: bool) -> Self {
        if both { Self::Pairs } else { Self::Members }
    }

    /// Opens an array of `rows` rows.
    pub fn begin(self, out: &mut Output, rows: usize) {
        let flat = self == Self::Flat || (self == Self::Pairs && out.protocol == Protocol::Resp2);
        out.array(if flat { 2 * rows } else { rows });
    }

    /// Writes one row of a collection of this kind.
    #[inline]
    pub fn write(self, out: &mut Output, kind: Kind, member: &[u8], value: &[u8]) -> Outcome {
        if self == Self::Nested || (self == Self::Pairs && out.protocol == Protocol::Resp3) {
            out.array(2);
        }
        if self != Self::Values {
            out.bulk(member);
        }
        match self {
            Self::Members => {}
            _ if kind == Kind::SortedSet => out.score(Score::of(value)),
            _ => out.bulk(value),
        }
        Ok(out.check()?)
    }
}

impl Call<'_, '_> {
    /// Saves the first key's collection, and replies with a count. Unless that is zero, it raises
    /// `event`.
    pub(super) fn save(
        &mut self,
        collection: Collection<'_>,
        count: usize,
        event: &str,
    ) -> Outcome {
        self.commit(collection, 1, (count > 0).then_some(event))?;
        self.out.count(count);
        Ok(())
    }

    /// Writes the rows at these ranks, with no header.
    pub(super) fn rows(
        &mut self,
        collection: &Collection<'_>,
        ranks: Range<usize>,
        direction: Direction,
        show: Show,
    ) -> Outcome {
        collection.visit(self.keyspace, ranks, direction, |member, value| {
            show.write(self.out, collection.kind(), member, value)
        })
    }

    /// Writes the member at a rank.
    pub(super) fn member(&mut self, collection: &Collection<'_>, rank: usize) -> Outcome {
        self.rows(collection, rank..rank + 1, Direction::Forward, Show::Members)
    }

    /// The count that a pop may have as its last argument.
    pub(super) fn pop_count(&self) -> Outcome<Option<usize>> {
        self.args
            .get(2)
            .map(|count| at_least(count, 0, "ERR value is out of range, must be positive"))
            .transpose()
    }

    /// `count` different ranks below `len`, in order.
    pub(super) fn distinct_ranks(&mut self, count: usize, len: usize) -> Outcome<Buffer<usize>> {
        let mut ranks = Buffer::new(self.budget());
        ranks.reserve(count)?;
        if count > len / 4 {
            for rank in 0..len {
                if self.keyspace.random_below((len - rank) as u64) < (count - ranks.len()) as u64 {
                    ranks.push(rank)?;
                }
            }
        }
        while ranks.len() < count {
            for _ in ranks.len()..count {
                ranks.push(self.keyspace.random_below(len as u64) as usize)?;
            }
            ranks.sort_unstable();
            let mut kept = 1;
            for index in 1..count {
                ranks[kept] = ranks[index];
                kept += usize::from(ranks[kept] != ranks[kept - 1]);
            }
            ranks.truncate(kept);
        }
        Ok(ranks)
    }
}

/// An integer whose negation is one too.
pub(super) fn symmetric(text: &[u8]) -> Outcome<i64> {
    const OUT_OF_RANGE: &str = "ERR value is out of range, value must between -9223372036854775807 and 9223372036854775807";
    Some(integer(text)?).filter(|&number| number != i64::MIN).ok_or(Failure::Fixed(OUT_OF_RANGE))
}

/// The ranks from `start` to `stop` inclusive, which count from the back if negative.
pub(super) fn span(start: i64, stop: i64, len: usize) -> Range<usize> {
    let from_front = |index: i64| if index < 0 { index + len as i64 } else { index };
    let end = from_front(stop).saturating_add(1).clamp(0, len as i64) as usize;
    (from_front(start).max(0) as usize).min(end)..end
}

/// The ranks of up to `count` rows at the end that `direction` starts from.
pub(super) fn first_ranks(len: usize, count: usize, direction: Direction) -> Range<usize> {
    if direction == Direction::Forward { 0..count.min(len) } else { len.saturating_sub(count)..len }
}

/// `HLEN`, `LLEN`, `SCARD` and `ZCARD`.
pub(super) fn len(call: &mut Call<'_, '_>, kind: Kind) -> Outcome {
    call.read_rows(kind, |rows, out| {
        out.count(rows.len());
        Ok(())
    })
}

/// `HEXISTS` and `SISMEMBER`.
pub(super) fn contains(call: &mut Call<'_, '_>, kind: Kind) -> Outcome {
    let member = call.args.at(2);
    call.read_rows(kind, |mut rows, out| rows.contains(member).map(|it| out.integer(it.into())))
}

/// `HDEL`, `SREM` and `ZREM`.
pub(super) fn remove(call: &mut Call<'_, '_>, kind: Kind, event: &str) -> Outcome {
    let members = call.args.from(2);
    call.check_field_count(members.len())?;
    let removed = call.change_rows(kind, event, |rows| rows.remove_all(members))?;
    call.out.count(removed);
    Ok(())
}

/// `HSCAN`, `SSCAN` and `ZSCAN`.
pub(super) fn scan(call: &mut Call<'_, '_>, kind: Kind) -> Outcome {
    Scan::cursor(call.args.at(2))?;
    let (collection, mut rows, mut shown) =
        (call.read(1, kind)?, Batch::new(call.budget()), Batch::new(call.budget()));
    if collection.is_empty() {
        return page(call.out, 0, &shown);
    }
    let mut scan = Scan::parse(call, Some(kind))?;
    let next = collection.scan(call.keyspace, scan.position, scan.count, &mut rows)?;
    for (member, value) in rows.pairs() {
        if scan.pattern.matches(member)? {
            shown.push(member)?;
            match kind {
                _ if scan.is_bare => {}
                Kind::Hash => shown.push(value)?,
                Kind::SortedSet => {
                    shown.push(super::double::format(Score::of(value).get()).as_bytes())?
                }
                _ => {}
            }
        }
    }
    page(call.out, scan.scanner.cursor(next), &shown)
}

/// `HRANDFIELD`, `SRANDMEMBER` and `ZRANDMEMBER`. `both` is the option that adds values.
pub(super) fn random(call: &mut Call<'_, '_>, kind: Kind, both: Option<&[u8]>) -> Outcome {
    refuse_if(both.is_none() && call.args.len() > 3, SYNTAX)?;
    let count = call.args.get(2).map(symmetric).transpose()?;
    if call.args.len() > 4
        || call.args.get(3).is_some_and(|option| Some(Word::of(option).get()) != both)
    {
        return Err(SYNTAX);
    }
    let show = Show::pairs_if(call.args.len() == 4);
    if count.is_some_and(|count| show == Show::Pairs && count > i64::MAX / 2) {
        return Err(Failure::Fixed("ERR value is out of range"));
    } else if count.is_some_and(|count| count < -(MAX_PICKS as i64)) {
        return Err(Failure::limit("ERR value is out of range"));
    }
    let collection = call.read(1, kind)?;
    let len = collection.len();
    let picks = match count {
        None if len == 0 => {
            call.out.null();
            return Ok(());
        }
        None => 1,
        Some(count) if count < 0 && len > 0 => count.unsigned_abs() as usize,
        Some(count) if count.unsigned_abs() >= len as u64 => {
            show.begin(call.out, len);
            return call.rows(&collection, 0..len, Direction::Forward, show);
        }
        Some(count) => {
            show.begin(call.out, count as usize);
            let ranks = call.distinct_ranks(count as usize, len)?;
            return ranks.iter().try_for_each(|&rank| {
                call.rows(&collection, rank..rank + 1, Direction::Forward, show)
            });
        }
    };
    if count.is_some() {
        show.begin(call.out, picks);
    }
    (0..picks).try_for_each(|_| {
        let rank = call.keyspace.random_below(len as u64) as usize;
        call.rows(&collection, rank..rank + 1, Direction::Forward, show)
    })
}

/// A pop from the first of several keys that has rows.
pub(super) struct PopRequest {
    /// Their positions.
    pub keys: Range<usize>,
    pub kind: Kind,
    pub end: Direction,
    pub count: usize,
}

impl PopRequest {
    /// Reads the arguments of `LMPOP` or `ZMPOP`, from the count of keys at `position`.
    pub fn parse(call: &Call<'_, '_>, kind: Kind, position: usize) -> Outcome<Self> {
        let count = at_least(call.args.at(position), 1, "ERR numkeys should be greater than 0")?;
        let keys = position + 1..count.saturating_add(position + 1);
        let ends = if kind == Kind::List { LIST_ENDS } else { [&b"min"[..], b"max"] };
        let end = end(call.args.get(keys.end).ok_or(SYNTAX)?, ends)?;
        let (mut count, mut args) = (None, call.args.from(keys.end + 1));
        while let Some(option) = args.next() {
            let text =
                args.next().filter(|_| count.is_none() && Word::of(option).get() == b"count");
            count = Some(at_least(text.ok_or(SYNTAX)?, 1, "ERR count should be greater than 0")?);
        }
        Ok(Self { keys, kind, end, count: count.unwrap_or(1) })
    }
}

/// `LMPOP` and `ZMPOP`.
pub(super) fn pop_now(call: &mut Call<'_, '_>, kind: Kind) -> Outcome {
    if !pop_rows(call, &PopRequest::parse(call, kind, 1)?)? {
        call.out.null_array();
    }
    Ok(())
}

/// Replies with a key and the rows that it pops there. Returns false if no key has any.
pub(super) fn pop_rows(call: &mut Call<'_, '_>, request: &PopRequest) -> Outcome<bool> {
    pop_first(call, request, |call, key, collection, ranks| {
        call.out.array(2);
        call.out.bulk(key);
        call.out.array(ranks.len());
        let show = if request.kind == Kind::List { Show::Members } else { Show::Nested };
        call.rows(collection, ranks, request.end, show)
    })
}

/// Returns false if no key has rows. `write` writes the reply, given the key and the rows' ranks.
pub(super) fn pop_first<'a>(
    call: &mut Call<'a, '_>,
    request: &PopRequest,
    write: impl FnOnce(&mut Call<'a, '_>, &[u8], &Collection<'_>, Range<usize>) -> Outcome,
) -> Outcome<bool> {
    for position in request.keys.clone() {
        let collection = call.open(position, request.kind)?;
        if !collection.is_empty() {
            let ranks = first_ranks(collection.len(), request.count, request.end);
            write(call, call.args.at(position), &collection, ranks.clone())?;
            return remove_popped(call, collection, position, ranks, request.end).map(|()| true);
        }
    }
    Ok(false)
}

/// Removes the rows that a pop from this end has replied with.
pub(super) fn remove_popped(
    call: &mut Call<'_, '_>,
    mut collection: Collection<'_>,
    position: usize,
    ranks: Range<usize>,
    end: Direction,
) -> Outcome {
    let events =
        if collection.kind() == Kind::List { ["lpop", "rpop"] } else { ["zpopmin", "zpopmax"] };
    let event = (!ranks.is_empty()).then_some(events[usize::from(end == Direction::Backward)]);
    collection.remove_ranks(call.keyspace, ranks)?;
    call.commit(collection, position, event)
}

/// The direction that starts from the end that `word` names.
pub(super) fn end(word: &[u8], [front, back]: [&[u8]; 2]) -> Outcome<Direction> {
    match Word::of(word).get() {
        word if word == front => Ok(Direction::Forward),
        word if word == back => Ok(Direction::Backward),
        _ => Err(SYNTAX),
    }
}
