//! Listing the keys of a database.

use std::ops::{Bound, ControlFlow};

use sealkv_engine::{Batch, Direction, Found, Kind, Walk, lock};
use sealkv_resp::{Args, Header};

use super::collections::at_least;
use super::prelude::*;
use super::scan::{Pattern, Scan, page};
use super::sorted_sets::lex_bounds;
use crate::limits::OUTPUT_IN_ENCLAVE;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &Command::all_in(Category::Keyspace, [
    Command::new("randomkey", 1, READ | ALL_SHARDS, &[], randomkey, ""),
    Command::new("keys", 2, READ | RISKY | ALL_SHARDS, &[], keys, "pattern"),
    Command::new("scan", -2, READ | ALL_SHARDS, &[], scan, "cursor [MATCH pattern] [COUNT count] [TYPE type]"),
    Command::new("range", -3, READ | ALL_SHARDS, &[], range, "min max [REV] [LIMIT count] [WITHVALUES]"),
]);

fn randomkey(call: &mut Call<'_, '_>) -> Outcome {
    match call.keyspace.random_key(call.state.db, |key| call.state.may(key, Any))? {
        Some(key) => call.out.bulk(&key),
        None => call.out.null(),
    }
    Ok(())
}

/// The least string that is greater than all that start with `prefix`, if there is one.
fn successor(prefix: &[u8]) -> Option<Vec<u8>> {
    let last = prefix.iter().rposition(|&byte| byte < u8::MAX)?;
    Some([&prefix[..last], &[prefix[last] + 1]].concat())
}

fn forward<'a>(from: &'a [u8], before: Option<&'a [u8]>, values: bool) -> Walk<'a> {
    Walk {
        min: Bound::Included(from),
        max: before.map_or(Bound::Unbounded, Bound::Excluded),
        direction: Direction::Forward,
        values,
    }
}

fn keys(call: &mut Call<'_, '_>) -> Outcome {
    let (mut pattern, db, mut count) = (Pattern::new(call.args.at(1)), call.state.db, 0);
    let prefix = pattern.prefix();
    call.out.leave_gap();
    let mut visit = |key: &[u8]| {
        if call.state.may(key, Any) && pattern.matches(key)? {
            call.out.bulk(key);
            count += 1;
        }
        Ok::<_, Failure>(call.out.check()?)
    };
    if call.keyspace.is_ordered(db) {
        call.keyspace.walk(
            db,
            forward(&prefix, successor(&prefix).as_deref(), false),
            |found| visit(found.key).map(ControlFlow::Continue),
        )?;
    } else {
        let mut cursor = Some(0);
        while let Some(from) = cursor {
            cursor =
                Some(call.keyspace.scan(db, from, |key, _| visit(key))?).filter(|&next| next != 0);
        }
    }
    call.out.fill_gap(Header::array(count));
    Ok(())
}

fn scan(call: &mut Call<'_, '_>) -> Outcome {
    let Scan { mut cursor, count, mut pattern, kind: wanted } = Scan::parse(call, 1)?;
    let (db, prefix, mut shown, mut visited) =
        (call.state.db, pattern.prefix(), Batch::new(call.budget()), 0);
    // Says whether the step has done enough.
    let mut visit = |key: &[u8], kind: Option<Kind>| {
        let suits = wanted
            .zip(kind)
            .is_none_or(|(wanted, kind)| wanted.eq_ignore_ascii_case(kind.name().as_bytes()));
        if suits && call.state.may(key, Any) && pattern.matches(key)? {
            shown.push(key)?;
        }
        visited += 1;
        Ok::<_, Failure>(visited >= count || shown.size() >= OUTPUT_IN_ENCLAVE)
    };
    let mut enough = false;
    if call.keyspace.is_ordered(db) {
        let from = lock(&call.server.bookmarks)
            .find(cursor, db)
            .filter(|&place| *place > *prefix)
            .unwrap_or(&prefix)
            .to_vec();
        let (before, mut last) = (successor(&prefix), Vec::new());
        cursor = 0;
        call.keyspace.walk(
            db,
            forward(&from, before.as_deref(), wanted.is_some()),
            |Found { key, kind, .. }| {
                if enough {
                    // As little of the next key as lies beyond the last.
                    let shared = key.iter().zip(&last).take_while(|(a, b)| a == b).count();
                    cursor = lock(&call.server.bookmarks).add(db, &key[..=shared]);
                    return Ok(ControlFlow::Break(()));
                }
                enough = visit(key, kind)?;
                last.extend_from_slice(if enough { key } else { &[] });
                Ok::<_, Failure>(ControlFlow::Continue(()))
            },
        )?;
    } else {
        // Some buckets are empty, but a sparse table must not make one step long.
        for _ in 0..count * 10 {
            cursor = call
                .keyspace
                .scan(db, cursor, |key, kind| visit(key, Some(kind)).map(|done| enough = done))?;
            if cursor == 0 || enough {
                break;
            }
        }
    }
    page(call.out, cursor, &shown)
}

/// The direction of a `RANGE`, its limit, and whether it gives values.
pub(super) fn range_options(args: Args<'_>) -> Outcome<(Direction, usize, bool)> {
    let (mut direction, mut most, mut values, mut args) =
        (Direction::Forward, usize::MAX, false, args.from(3));
    while let Some(option) = args.next() {
        match Word::of(option).get() {
            b"rev" => direction = Direction::Backward,
            b"withvalues" => values = true,
            b"limit" => {
                most = at_least(
                    args.next().ok_or(SYNTAX)?,
                    0,
                    "ERR LIMIT must be an integer that is not negative",
                )?
            }
            _ => return Err(SYNTAX),
        }
    }
    Ok((direction, most, values))
}

fn range(call: &mut Call<'_, '_>) -> Outcome {
    let (direction, most, values) = range_options(call.args)?;
    let (bounds, db, mut count) = (lex_bounds(call.args.at(1), call.args.at(2))?, call.state.db, 0);
    if !call.keyspace.is_ordered(db) {
        return Err(format!("ERR RANGE needs an ordered database; while database {db} is empty, set index = \"ordered\" under [databases.{db}] in the policy").into());
    }
    call.out.leave_gap();
    if let Some((min, max)) = bounds.filter(|_| most > 0) {
        call.keyspace.walk(db, Walk { min, max, direction, values }, |found| {
            if call.state.may(found.key, if values { Read } else { Any }) {
                call.out.bulk(found.key);
                if values {
                    call.out.string(found.text)?;
                }
                count += 1;
            }
            call.out.check()?;
            Ok::<_, Failure>(if count < most {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            })
        })?;
    }
    call.out.fill_gap(Header::array(if values { 2 * count } else { count }));
    Ok(())
}
