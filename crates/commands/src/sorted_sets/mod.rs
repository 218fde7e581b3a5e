//! Sorted sets: their table, and the commands on single members and on either end.

mod combine;
mod range;

use sealkv_budget::Buffer;
use sealkv_engine::Direction::{self, Backward, Forward};
use sealkv_engine::Kind::SortedSet;
use sealkv_engine::Score;

pub(super) use range::{Edge, lex_bounds};

use super::algebra::Operation::{Difference, Intersection, Union};
use super::collections::{Show, first_ranks, len, pop_now, random, remove, remove_popped, scan};
use super::double;
use super::prelude::*;
use combine::{combine, store, zintercard};
use range::{By, count, range, remove_range, zrangestore};

const STORING: &[Keys] = &[Keys::At(1, Write), Keys::Counted(2, Read)];

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &Command::all_in(Category::SortedSet, [
    Command::new("zadd", -4, WRITE | GROWS | FAST, &[Keys::WriteOr(&["incr"], 2)], zadd, "key [NX|XX] [GT|LT] [CH] [INCR] score member [score member]..."),
    Command::new("zincrby", 4, WRITE | GROWS | FAST, &[Keys::At(1, Both)], zincrby, "key increment member"),
    Command::new("zrem", -3, WRITE | FAST, &[Keys::At(1, Write)], |call| remove(call, SortedSet, "zrem"), "key member..."),
    Command::new("zcard", 2, READ | FAST, &[Keys::At(1, Any)], |call| len(call, SortedSet), "key"),
    Command::new("zscore", 3, READ | FAST, &[Keys::At(1, Read)], |call| scores(call, false), "key member"),
    Command::new("zmscore", -3, READ | FAST, &[Keys::At(1, Read)], |call| scores(call, true), "key member..."),
    Command::new("zrank", -3, READ | FAST, &[Keys::At(1, Read)], |call| rank(call, Forward, "zrank"), "key member [WITHSCORE]"),
    Command::new("zrevrank", -3, READ | FAST, &[Keys::At(1, Read)], |call| rank(call, Backward, "zrevrank"), "key member [WITHSCORE]"),
    Command::new("zpopmin", -2, WRITE | FAST, &[Keys::At(1, Both)], |call| pop(call, Forward), "key [count]"),
    Command::new("zpopmax", -2, WRITE | FAST, &[Keys::At(1, Both)], |call| pop(call, Backward), "key [count]"),
    Command::new("zmpop", -4, WRITE, &[Keys::Counted(1, Both)], |call| pop_now(call, SortedSet), "numkeys key... MIN|MAX [COUNT count]"),
    Command::new("zrandmember", -2, READ, &[Keys::At(1, Read)], |call| random(call, SortedSet, Some(b"withscores")), "key [count [WITHSCORES]]"),
    Command::new("zscan", -3, READ, &[Keys::At(1, Read)], |call| scan(call, SortedSet), "key cursor [MATCH pattern] [COUNT count] [NOSCORES]"),
    Command::new("zcount", 4, READ | FAST, &[Keys::At(1, Read)], |call| count(call, By::Score), "key min max"),
    Command::new("zlexcount", 4, READ | FAST, &[Keys::At(1, Read)], |call| count(call, By::Member), "key min max"),
    Command::new("zrange", -4, READ, &[Keys::At(1, Read)], |call| range(call, None), "key start stop [BYSCORE|BYLEX] [REV] [LIMIT offset count] [WITHSCORES]"),
    Command::new("zrevrange", -4, READ, &[Keys::At(1, Read)], |call| range(call, Some((By::Rank, Backward))), "key start stop [WITHSCORES]"),
    Command::new("zrangebyscore", -4, READ, &[Keys::At(1, Read)], |call| range(call, Some((By::Score, Forward))), "key min max [WITHSCORES] [LIMIT offset count]"),
    Command::new("zrevrangebyscore", -4, READ, &[Keys::At(1, Read)], |call| range(call, Some((By::Score, Backward))), "key max min [WITHSCORES] [LIMIT offset count]"),
    Command::new("zrangebylex", -4, READ, &[Keys::At(1, Read)], |call| range(call, Some((By::Member, Forward))), "key min max [LIMIT offset count]"),
    Command::new("zrevrangebylex", -4, READ, &[Keys::At(1, Read)], |call| range(call, Some((By::Member, Backward))), "key max min [LIMIT offset count]"),
    Command::new("zrangestore", -5, WRITE | GROWS, &[Keys::At(1, Write), Keys::At(2, Read)], zrangestore, "destination key start stop [BYSCORE|BYLEX] [REV] [LIMIT offset count]"),
    Command::new("zremrangebyrank", 4, WRITE, &[Keys::At(1, Write)], |call| remove_range(call, By::Rank), "key start stop"),
    Command::new("zremrangebyscore", 4, WRITE, &[Keys::At(1, Write)], |call| remove_range(call, By::Score), "key min max"),
    Command::new("zremrangebylex", 4, WRITE, &[Keys::At(1, Write)], |call| remove_range(call, By::Member), "key min max"),
    Command::new("zunion", -3, READ, &[Keys::Counted(1, Read)], |call| combine(call, Union, "zunion"), "numkeys key... [WEIGHTS weight...] [AGGREGATE SUM|MIN|MAX] [WITHSCORES]"),
    Command::new("zinter", -3, READ, &[Keys::Counted(1, Read)], |call| combine(call, Intersection, "zinter"), "numkeys key... [WEIGHTS weight...] [AGGREGATE SUM|MIN|MAX] [WITHSCORES]"),
    Command::new("zdiff", -3, READ, &[Keys::Counted(1, Read)], |call| combine(call, Difference, "zdiff"), "numkeys key... [WITHSCORES]"),
    Command::new("zunionstore", -4, WRITE | GROWS, STORING, |call| store(call, Union, "zunionstore"), "destination numkeys key... [WEIGHTS weight...] [AGGREGATE SUM|MIN|MAX]"),
    Command::new("zinterstore", -4, WRITE | GROWS, STORING, |call| store(call, Intersection, "zinterstore"), "destination numkeys key... [WEIGHTS weight...] [AGGREGATE SUM|MIN|MAX]"),
    Command::new("zdiffstore", -4, WRITE | GROWS, STORING, |call| store(call, Difference, "zdiffstore"), "destination numkeys key..."),
    Command::new("zintercard", -3, READ, &[Keys::Counted(1, Read)], zintercard, "numkeys key... [LIMIT limit]"),
]);

/// The options of `ZADD`.
#[derive(Clone, Copy, Default)]
pub(super) struct Options {
    pub nx: bool,
    pub xx: bool,
    gt: bool,
    lt: bool,
    pub ch: bool,
    incr: bool,
}

fn zadd(call: &mut Call<'_, '_>) -> Outcome {
    add(call, Options::default())
}

fn zincrby(call: &mut Call<'_, '_>) -> Outcome {
    add(call, Options { incr: true, ..Options::default() })
}

fn add(call: &mut Call<'_, '_>, options: Options) -> Outcome {
    let (options, first) = parse_options(call, options)?;
    let pairs = call.args.pairs(first);
    // All are read before anything changes. The usual lone score needs no buffer.
    let (head, mut rest) = (double::parse(call.args.at(first)).ok_or(NOT_FLOAT)?, None);
    for (score, _) in pairs.clone().skip(1) {
        rest.get_or_insert_with(|| Buffer::new(call.budget()))
            .push(double::parse(score).ok_or(NOT_FLOAT)?)?;
    }

    let scores = std::iter::once(&head).chain(rest.as_deref().unwrap_or_default());
    add_all(call, options, pairs.map(|(_, member)| member), scores)
}

#[inline]
pub(super) fn add_all<'m>(
    call: &mut Call<'_, '_>,
    Options { nx, xx, gt, lt, ch, incr }: Options,
    members: impl ExactSizeIterator<Item = &'m [u8]> + Clone,
    scores: impl Iterator<Item = &'m f64>,
) -> Outcome {
    let (mut set, mut counted, mut last) = (call.open(1, SortedSet)?, 0, None);
    let mut event = None;
    set.reserve(call.keyspace, members.clone().map(|member| (member.len(), Score::LEN)))?;
    for (member, &number) in members.zip(scores) {
        let old = set.score(call.keyspace, member)?;
        if if old.is_some() { nx } else { xx } {
            continue;
        }
        let new = Score::new(old.filter(|_| incr).map_or(number, |old| old.get() + number));
        let new = new.ok_or(Failure::Fixed("ERR resulting score is not a number (NaN)"))?;
        if old.is_none_or(|old| (!gt || new > old) && (!lt || new < old)) {
            set.set_score(call.keyspace, member, old, new)?;
            counted += usize::from(old.is_none() || (ch && old != Some(new)));
            last = Some(new);
            event = event.or((old != Some(new)).then_some(if incr { "zincr" } else { "zadd" }));
        }
    }
    call.commit(set, 1, event)?;
    if incr {
        call.out.optional_score(last);
    } else {
        call.out.count(counted);
    }
    Ok(())
}

/// Also returns the position of the first score.
fn parse_options(call: &Call<'_, '_>, mut options: Options) -> Outcome<(Options, usize)> {
    let mut first = 2;
    while let Some(arg) =
        call.args.get(first).filter(|arg| arg.first().is_some_and(u8::is_ascii_alphabetic))
    {
        *match Word::of(arg).get() {
            b"nx" => &mut options.nx,
            b"xx" => &mut options.xx,
            b"gt" => &mut options.gt,
            b"lt" => &mut options.lt,
            b"ch" => &mut options.ch,
            b"incr" => &mut options.incr,
            _ => break,
        } = true;
        first += 1;
    }
    let (Options { nx, xx, gt, lt, incr, .. }, left) = (options, call.args.len() - first);
    Err(if left == 0 || left % 2 == 1 {
        SYNTAX
    } else if nx && xx {
        Failure::Fixed("ERR XX and NX options at the same time are not compatible")
    } else if (gt && lt) || (nx && (gt || lt)) {
        Failure::Fixed("ERR GT, LT, and/or NX options at the same time are not compatible")
    } else if incr && left > 2 {
        Failure::Fixed("ERR INCR option supports a single increment-element pair")
    } else {
        return Ok((options, first));
    })
}

fn scores(call: &mut Call<'_, '_>, as_array: bool) -> Outcome {
    let set = call.read(1, SortedSet)?;
    if as_array {
        call.out.array(call.args.len() - 2);
    }
    for member in call.args.from(2) {
        call.out.optional_score(set.score(call.keyspace, member)?);
    }
    Ok(())
}

fn rank(call: &mut Call<'_, '_>, direction: Direction, name: &str) -> Outcome {
    let with_score = match call.args.len() {
        3 => false,
        4 if Word::of(call.args.at(3)).get() == b"withscore" => true,
        4 => return Err(SYNTAX),
        _ => return Err(wrong_arity(name)),
    };
    let (set, member) = (call.read(1, SortedSet)?, call.args.at(2));
    match set.score(call.keyspace, member)? {
        None if with_score => call.out.null_array(),
        None => call.out.null(),
        Some(score) => {
            let rank = set.rank(call.keyspace, member, score)?;
            if with_score {
                call.out.array(2);
            }
            call.out.count(if direction == Forward { rank } else { set.len() - 1 - rank });
            if with_score {
                call.out.score(score);
            }
        }
    }
    Ok(())
}

fn pop(call: &mut Call<'_, '_>, end: Direction) -> Outcome {
    refuse_if(call.args.len() > 3, SYNTAX)?;
    let count = call.pop_count()?;
    let (set, show) =
        (call.open(1, SortedSet)?, if count.is_some() { Show::Pairs } else { Show::Flat });
    let ranks = first_ranks(set.len(), count.unwrap_or(1), end);
    show.begin(call.out, ranks.len());
    call.rows(&set, ranks.clone(), end, show)?;
    remove_popped(call, set, 1, ranks, end)
}
