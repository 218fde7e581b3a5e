//! `XREAD` and `XREADGROUP`.

use std::ops::Range;

use sealkv_budget::Buffer;
use sealkv_engine::stream::{Claims, Group, Id, Pending, Stream};
use sealkv_engine::{Direction, Error};
use sealkv_resp::{Header, Protocol};

use super::{count, first, ids};
use crate::arguments::timeout_millis;
use crate::call::Awaited;
use crate::prelude::*;

/// How often `XREADGROUP` may name one stream. Each time reserves memory for all its new entries.
const STREAM_REPEATS: usize = 8;

/// What `>` stands for. No entry follows this id, so as in Redis it has no other use.
const NEW: Id = Id::MAX;
const ID_LEN: usize = size_of::<u128>();

struct Request<'a> {
    /// The positions of the keys. Their ids follow.
    keys: Range<usize>,
    /// The most entries from each stream.
    most: usize,
    timeout: Option<u64>,
    group: &'a [u8],
    consumer: &'a [u8],
    /// Whether what is delivered becomes pending.
    awaits_ack: bool,
}

pub(super) fn xread(call: &mut Call<'_, '_>) -> Outcome {
    let request = Request::parse(call, false)?;
    // A wait must keep what `$` meant when it began.
    let mut after = Buffer::new(call.budget());
    after.extend(call.resumed().unwrap_or_default())?;
    for position in request.keys.clone().skip(after.len() / ID_LEN) {
        let stream = call.read_stream(position)?;
        let id = match request.id_of(call, position) {
            b"$" => stream.map_or(Id::MIN, |stream| stream.history().last_id),
            b"+" => {
                let last = stream
                    .filter(|stream| !stream.is_empty())
                    .map(|stream| stream.history().last_id);
                last.and_then(Id::previous).unwrap_or(Id::MIN)
            }
            b">" => {
                return Err(Failure::Fixed(
                    "ERR The > ID can be specified only when calling XREADGROUP using the GROUP <group> <consumer> option.",
                ));
            }
            text => ids::exact(text)?,
        };
        after.extend(&id.to_bits().to_le_bytes())?;
    }
    let mut served = 0;
    for (position, &id) in request.keys.clone().zip(after.as_chunks().0) {
        if let Some(stream) = call.read_stream(position)? {
            let ranks = request.after(call, &stream, Id::from_bits(u128::from_le_bytes(id)))?;
            write_new(call, position, &stream, ranks, &mut served)?;
        }
    }
    request.conclude(call, served, Awaited::Stream, &after)
}

pub(super) fn xreadgroup(call: &mut Call<'_, '_>) -> Outcome {
    let request = Request::parse(call, true)?;
    let mut claims = Buffer::new(call.budget());
    for position in request.keys.clone() {
        let (stream, group) =
            call.open_group(position, request.group, " in XREADGROUP with GROUP option")?;
        let delivers = request.start_of(call, position)? == NEW && request.awaits_ack;
        let entries = if delivers { request.after(call, &stream, group.last_id)?.len() } else { 0 };
        claims.push(call.claims(&stream, &group, request.consumer, entries)?)?;
    }
    let repeats = Claims::most_repeats(&mut claims);
    if repeats > STREAM_REPEATS {
        return Err(Failure::made_limit(format!(
            "ERR a stream cannot be named more than {STREAM_REPEATS} times"
        )));
    }
    call.keyspace.reserve_claims(&mut claims)?;

    // The whole reply is written before anything changes, unless a key comes twice: its second
    // part then depends on what the first did.
    let step = if repeats > 1 { 1 } else { request.keys.len() };
    let mut served = 0;
    for start in request.keys.clone().step_by(step) {
        let mut keys = start..start + step;
        let mut written =
            keys.clone().try_for_each(|position| request.write(call, position, &mut served));
        if written.is_ok() && keys.end == request.keys.end {
            written = request.conclude(call, served, Awaited::Group, &[]);
        }
        match written.and_then(|()| Ok(call.out.check()?)) {
            // An error would deny what is done. With its reply lost, the connection is closed.
            Err(Failure::Engine(Error::OverBudget)) if start > request.keys.start => {
                call.out.lose();
                break;
            }
            written => written?,
        }
        keys.try_for_each(|position| request.deliver(call, position))?;
    }
    Ok(())
}

impl<'a> Request<'a> {
    /// It must find the keys that [`Keys::Streams`] does.
    fn parse(call: &Call<'a, '_>, grouped: bool) -> Outcome<Self> {
        let mut request = Self {
            keys: 0..0,
            most: usize::MAX,
            timeout: None,
            group: &[],
            consumer: &[],
            awaits_ack: true,
        };
        let (mut args, mut has_group) = (call.args.from(1), false);
        let misplaced = |option| {
            format!(
                "ERR The {option} option is only supported by XREADGROUP. You called XREAD instead."
            )
            .into()
        };
        loop {
            let (option, left) = (Word::of(args.next().ok_or(SYNTAX)?), args.len());
            let mut value = || args.next().ok_or(SYNTAX);
            match option.get() {
                b"block" => request.timeout = Some(timeout_millis(value()?, call.now())?),
                b"count" => {
                    request.most =
                        Some(count(value()?)?).filter(|&most| most > 0).unwrap_or(usize::MAX)
                }
                b"group" if grouped => {
                    (request.group, request.consumer, has_group) = (value()?, value()?, true)
                }
                b"group" if left >= 2 => return Err(misplaced("GROUP")),
                b"noack" if grouped => request.awaits_ack = false,
                b"noack" => return Err(misplaced("NOACK")),
                b"streams" if left > 0 => break,
                _ => return Err(SYNTAX),
            }
        }
        if args.len() % 2 == 1 {
            let (name, sign) = if grouped { ("xreadgroup", '>') } else { ("xread", '$') };
            return Err(format!("ERR Unbalanced '{name}' list of streams: for each stream key an ID or '{sign}' must be specified.").into());
        } else if grouped && !has_group {
            return Err(Failure::Fixed("ERR Missing GROUP option for XREADGROUP"));
        }
        request.keys = call.args.len() - args.len()..call.args.len() - args.len() / 2;
        Ok(request)
    }

    fn id_of(&self, call: &Call<'a, '_>, position: usize) -> &'a [u8] {
        call.args.at(position + self.keys.len())
    }

    /// The id after which a consumer reads its own pending entries, or [`NEW`].
    fn start_of(&self, call: &Call<'a, '_>, position: usize) -> Outcome<Id> {
        match self.id_of(call, position) {
            b">" => Ok(NEW),
            [sign @ (b'$' | b'+')] => Err(format!(
                "ERR The {0} ID is meaningless in the context of XREADGROUP: you want to read the history of this consumer by specifying a proper ID, or use the > ID to get new messages. The {0} ID would just return an empty result set.",
                char::from(*sign)
            )
            .into()),
text => ids::exact(text),
        }
    }

    /// The ranks of as many entries after `id` as are asked for.
    fn after(&self, call: &mut Call<'_, '_>, stream: &Stream<'_>, id: Id) -> Outcome<Range<usize>> {
        Ok(first(stream.ranks_after(call.keyspace, id)?, self.most, Direction::Forward))
    }

    /// A stream and its group, which are known to exist.
    fn reopen(&self, call: &mut Call<'a, '_>, position: usize) -> Outcome<(Stream<'a>, Group)> {
        let stream = call.open_stream(position)?.ok_or(NO_SUCH_KEY)?;
        let group = stream.group(call.keyspace, self.group)?.ok_or(NO_SUCH_KEY)?;
        Ok((stream, group))
    }

    /// Writes what the consumer gets from one stream.
    fn write(&self, call: &mut Call<'a, '_>, position: usize, served: &mut usize) -> Outcome {
        let (stream, group) = self.reopen(call, position)?;
        let Some(from) = self.start_of(call, position)?.next() else {
            let ranks = self.after(call, &stream, group.last_id)?;
            return write_new(call, position, &stream, ranks, served);
        };
        let Some(consumer) = stream.consumer(call.keyspace, &group, self.consumer)? else {
            begin_stream(call, position, 0, served);
            return Ok(());
        };
        let len =
            stream.count_pending(call.keyspace, consumer.pending(), from..=Id::MAX)?.min(self.most);
        let mut cursor = consumer.pending().from(from);
        begin_stream(call, position, len, served);
        for _ in 0..len {
            if let Some(Pending { id, .. }) = cursor.next(call.keyspace, &stream)?
                && !call.entry_with_id(&stream, id)?
            {
                call.out.array(2);
                call.out.id(id);
                call.out.null_array();
            }
        }
        Ok(())
    }

    /// Records that it got that.
    fn deliver(&self, call: &mut Call<'a, '_>, position: usize) -> Outcome {
        let (mut stream, mut group) = self.reopen(call, position)?;
        let history = self.start_of(call, position)?.next();
        let new = if history.is_none() { self.after(call, &stream, group.last_id)? } else { 0..0 };
        let is_active = self.awaits_ack && !new.is_empty();
        let consumer =
            call.visiting_consumer(position, &mut stream, &group, self.consumer, is_active)?;
        if let Some(from) = history {
            let (mut cursor, now) = (consumer.pending().from(from), call.keyspace.now());
            for _ in 0..self.most {
                let Some(Pending { id, deliveries, .. }) = cursor.next(call.keyspace, &stream)?
                else {
                    break;
                };
                if stream.contains(call.keyspace, id)? {
                    stream.claim(call.keyspace, &consumer, id, now, deliveries.wrapping_add(1))?;
                }
            }
        } else if !new.is_empty() {
            stream.deliver(call.keyspace, &mut group, new, self.awaits_ack.then_some(&consumer))?;
        }
        Ok(stream.save(call.keyspace)?)
    }

    /// Ends the reply, or if no stream had anything, waits if it may.
    fn conclude(
        &self,
        call: &mut Call<'_, '_>,
        served: usize,
        awaited: Awaited,
        memo: &[u8],
    ) -> Outcome {
        if served > 0 {
            call.out.fill_gap(match call.out.protocol {
                Protocol::Resp2 => Header::array(served),
                Protocol::Resp3 => Header::map(served, Protocol::Resp3),
            });
        } else if !self
            .timeout
            .map_or(Ok(false), |millis| call.wait(self.keys.clone(), awaited, millis, memo))?
        {
            call.out.null_array();
        }
        Ok(())
    }
}

/// Writes a stream's part of the reply, if it has entries.
fn write_new(
    call: &mut Call<'_, '_>,
    position: usize,
    stream: &Stream<'_>,
    ranks: Range<usize>,
    served: &mut usize,
) -> Outcome {
    if ranks.is_empty() {
        return Ok(());
    }
    begin_stream(call, position, ranks.len(), served);
    call.entries(stream, ranks, Direction::Forward)
}

/// Starts such a part, and counts it.
fn begin_stream(call: &mut Call<'_, '_>, position: usize, entries: usize, served: &mut usize) {
    if *served == 0 {
        call.out.leave_gap();
    }
    *served += 1;
    if call.out.protocol == Protocol::Resp2 {
        call.out.array(2);
    }
    call.out.bulk(call.args.at(position));
    call.out.array(entries);
}
