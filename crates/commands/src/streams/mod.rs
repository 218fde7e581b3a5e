//! Streams.

mod claims;
mod dump;
mod entries;
mod groups;
mod ids;
mod info;
mod pending;
mod read;

use std::ops::Range;

use sealkv_engine::Direction;
use sealkv_engine::stream::{Group, Id, MAX_NAME_LEN, Stream};

use super::prelude::*;
pub(crate) use dump::{StreamBuilder, dump_stream};

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    row("xadd", -5, WRITE | GROWS | FAST, &[Keys::At(1, Write)], entries::xadd, "key [NOMKSTREAM] [MAXLEN|MINID [=|~] threshold [LIMIT count]] *|id field value [field value ...]"),
    row("xlen", 2, READ | FAST, &[Keys::At(1, Any)], entries::xlen, "key"),
    row("xrange", -4, READ, &[Keys::At(1, Read)], |call| entries::xrange(call, Direction::Forward), "key start end [COUNT count]"),
    row("xrevrange", -4, READ, &[Keys::At(1, Read)], |call| entries::xrange(call, Direction::Backward), "key end start [COUNT count]"),
    row("xdel", -3, WRITE | FAST, &[Keys::At(1, Write)], entries::xdel, "key id [id ...]"),
    row("xtrim", -4, WRITE, &[Keys::At(1, Write)], entries::xtrim, "key MAXLEN|MINID [=|~] threshold [LIMIT count]"),
    row("xsetid", -3, WRITE | GROWS | FAST, &[Keys::At(1, Write)], entries::xsetid, "key id [ENTRIESADDED count] [MAXDELETEDID id]"),
    row("xread", -4, READ | BLOCKING, &[Keys::Streams(1, Read)], read::xread, "[COUNT count] [BLOCK milliseconds] STREAMS key [key ...] id [id ...]"),
    row("xreadgroup", -7, WRITE | BLOCKING, &[Keys::Streams(1, Both)], read::xreadgroup, "GROUP group consumer [COUNT count] [BLOCK milliseconds] [NOACK] STREAMS key [key ...] id [id ...]"),
    row("xack", -4, WRITE | FAST, &[Keys::At(1, Write)], pending::xack, "key group id [id ...]"),
    row("xpending", -3, READ, &[Keys::At(1, Read)], pending::xpending, "key group [[IDLE milliseconds] start end count [consumer]]"),
    row("xclaim", -6, WRITE | FAST, &[Keys::At(1, Both)], claims::xclaim, "key group consumer min-idle id [id ...] [IDLE milliseconds] [TIME unix-milliseconds] [RETRYCOUNT count] [FORCE] [JUSTID] [LASTID id]"),
    row("xautoclaim", -6, WRITE | FAST, &[Keys::At(1, Both)], claims::xautoclaim, "key group consumer min-idle start [COUNT count] [JUSTID]"),
    Command::parent("xgroup"),
    row("xgroup|create", -5, WRITE | GROWS, &[Keys::At(2, Write)], groups::create, "key group id|$ [MKSTREAM] [ENTRIESREAD count]"),
    row("xgroup|setid", -5, WRITE, &[Keys::At(2, Write)], groups::setid, "key group id|$ [ENTRIESREAD count]"),
    row("xgroup|destroy", 4, WRITE, &[Keys::At(2, Write)], groups::destroy, "key group"),
    row("xgroup|createconsumer", 5, WRITE | GROWS, &[Keys::At(2, Write)], groups::createconsumer, "key group consumer"),
    row("xgroup|delconsumer", 5, WRITE, &[Keys::At(2, Write)], groups::delconsumer, "key group consumer"),
    Command::help("xgroup|help").within(&[Category::Stream]),
    Command::parent("xinfo"),
    row("xinfo|stream", -3, READ, &[Keys::At(2, Read)], info::stream, "key [FULL [COUNT count]]"),
    row("xinfo|groups", 3, READ, &[Keys::At(2, Read)], info::groups, "key"),
    row("xinfo|consumers", 4, READ, &[Keys::At(2, Read)], info::consumers, "key group"),
    Command::help("xinfo|help").within(&[Category::Stream]),
];

/// A command in `@stream`, which parents are not.
const fn row(
    name: &'static str,
    arity: i8,
    flags: Flags,
    keys: &'static [Keys],
    handler: fn(&mut Call<'_, '_>) -> Outcome,
    syntax: &'static str,
) -> Command {
    Command::new(name, arity, flags, keys, handler, syntax).within(&[Category::Stream])
}

impl<'a> Call<'a, '_> {
    /// The stream at the key at `position`, to change it.
    fn open_stream(&mut self, position: usize) -> Outcome<Option<Stream<'a>>> {
        let key = self.key(position);
        Ok(self.keyspace.stream(key)?)
    }

    /// The same to read it, which counts as a hit or a miss.
    fn read_stream(&mut self, position: usize) -> Outcome<Option<Stream<'a>>> {
        let stream = self.open_stream(position);
        self.count_read(position, !matches!(stream, Ok(None)));
        stream
    }

    /// The stream at the key at `position`, and its group of this name. If either is missing, the
    /// error ends with `hint`.
    fn open_group(
        &mut self,
        position: usize,
        name: &[u8],
        hint: &str,
    ) -> Outcome<(Stream<'a>, Group)> {
        if let Some(stream) = self.read_stream(position)?
            && let Some(group) = stream.group(self.keyspace, name)?
        {
            return Ok((stream, group));
        }
        Err(naming(
            ["NOGROUP No such key", " or consumer group", hint],
            [self.args.at(position), name],
        ))
    }

    /// The group that a subcommand names after its key.
    fn named_group(&mut self, stream: &Stream<'_>) -> Outcome<Group> {
        let (key, name) = (self.args.at(2), self.args.at(3));
        let missing =
            || naming(["NOGROUP No such consumer group", " for key name", ""], [name, key]);
        stream.group(self.keyspace, name)?.ok_or_else(missing)
    }

    /// Writes the entries at these ranks, with no header.
    fn entries(
        &mut self,
        stream: &Stream<'_>,
        ranks: Range<usize>,
        direction: Direction,
    ) -> Outcome {
        let out = &mut *self.out;
        stream.visit(self.keyspace, ranks, direction, |id, fields| {
            out.array(2);
            out.id(id);
            fields.read(|bytes| out.raw(bytes))?;
            Ok(out.check()?)
        })
    }

    /// Writes the entry that has this id. Returns false if there is none.
    fn entry_with_id(&mut self, stream: &Stream<'_>, id: Id) -> Outcome<bool> {
        let ranks = stream.ranks(self.keyspace, id..=id)?;
        self.entries(stream, ranks.clone(), Direction::Forward).map(|()| !ranks.is_empty())
    }
}

/// The name for a new group or consumer.
fn new_name(name: &[u8]) -> Outcome<&[u8]> {
    if name.len() > MAX_NAME_LEN {
        Err(Failure::limit("ERR name is longer than 64 KiB"))
    } else {
        Ok(name)
    }
}

/// A `COUNT` argument, where less than zero is zero.
fn count(text: &[u8]) -> Outcome<usize> {
    Ok(integer(text)?.max(0) as usize)
}

/// The first `count` of `ranks`, going in `direction`.
fn first(ranks: Range<usize>, count: usize, direction: Direction) -> Range<usize> {
    let taken = super::collections::first_ranks(ranks.len(), count, direction);
    ranks.start + taken.start..ranks.start + taken.end
}

/// An error that has two names between its words. Redis cuts neither short.
fn naming([before, between, after]: [&str; 3], names: [&[u8]; 2]) -> Failure {
    let [one, other] = names.map(|name| clip(name, MAX_NAME_LEN));
    let [before, between, after] = [before, between, after].map(str::as_bytes);
    Failure::Made([before, b" '", one, b"'", between, b" '", other, b"'", after].concat().into())
}
