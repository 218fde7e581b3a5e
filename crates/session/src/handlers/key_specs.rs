//! Where a command's keys are, in the form that `COMMAND` gives to cluster clients.

use sealkv_authority::Access;
use sealkv_commands::Output;

use super::prelude::*;
use crate::table::Row;

/// They say what rights a key takes, and no more.
pub(super) fn flags_of(access: Access) -> &'static [&'static str] {
    match access {
        Any => &["RO"],
        Read => &["RO", "access"],
        Write => &["RW", "update"],
        Both => &["RW", "access", "update"],
    }
}

pub(super) fn key_flags(out: &mut Output, flags: &[&str]) {
    out.set(flags.len());
    flags.iter().for_each(|flag| out.status(flag));
}

/// How a client finds the first of some keys, and then the rest.
#[derive(Clone, Copy)]
enum Search {
    Index(usize),
    Keyword(&'static str, usize),
    /// The last key, the step, and what part of the arguments are keys.
    Range(i64, usize, i64),
    /// A count, and then keys with this step.
    Counted(usize),
    Unknown,
}

pub(super) fn key_specs(out: &mut Output, Row { command, .. }: &Row) {
    use Search::*;
    let one = Range(0, 1, 0);
    let specs = command.key_specs.iter().flat_map(|&spec| match spec {
        Keys::At(at, access) => vec![(flags_of(access), Index(at), one)],
        Keys::From(at, step, access) => vec![(flags_of(access), Index(at), Range(-1, step, 0))],
        Keys::AllButLast(access) => vec![(flags_of(access), Index(1), Range(-2, 1, 0))],
        Keys::Streams(from, access) => {
            vec![(flags_of(access), Keyword("STREAMS", from), Range(-1, 1, 2))]
        }
        Keys::Counted(at, access) => vec![(flags_of(access), Index(at), Counted(1))],
        Keys::CountedPairs => vec![(flags_of(Write), Index(1), Counted(2))],
        Keys::WriteOr(..) => {
            vec![(&["RW", "access", "update", "variable_flags"][..], Index(1), one)]
        }
        Keys::GeoStored(from) => {
            ["STORE", "STOREDIST"].map(|it| (flags_of(Write), Keyword(it, from), one)).into()
        }
        Keys::Stored => vec![(flags_of(Write), Unknown, Unknown)],
        Keys::Patterns => vec![(flags_of(Read), Unknown, Unknown)],
    });
    let channels =
        (&["not_key"][..], Index(1), if command.has(PUSHES) { Range(-1, 1, 0) } else { one });
    let specs = Vec::from_iter(specs.chain(command.has(SHARD_CHANNELS).then_some(channels)));
    out.set(specs.len());
    for (flags, first, rest) in specs {
        out.map(3);
        out.bulk(b"flags");
        key_flags(out, flags);
        for (name, search) in [("begin_search", first), ("find_keys", rest)] {
            let (kind, keyword, numbers): (_, _, &[(&str, i64)]) = match search {
                Index(at) => ("index", None, &[("index", at as i64)]),
                Keyword(word, from) => ("keyword", Some(word), &[("startfrom", from as i64)]),
                Range(last, step, limit) => (
                    "range",
                    None,
                    &[("lastkey", last), ("keystep", step as i64), ("limit", limit)],
                ),
                Counted(step) => {
                    ("keynum", None, &[("keynumidx", 0), ("firstkey", 1), ("keystep", step as i64)])
                }
                Unknown => ("unknown", None, &[]),
            };
            out.bulk(name.as_bytes());
            out.map(2);
            out.bulks(["type", kind, "spec"]);
            out.map(numbers.len() + usize::from(keyword.is_some()));
            keyword.inspect(|word| out.bulks(["keyword", word]));
            for &(name, number) in numbers {
                out.bulk(name.as_bytes());
                out.integer(number);
            }
        }
    }
}
