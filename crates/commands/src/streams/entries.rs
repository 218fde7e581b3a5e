//! Adding, listing and removing entries.

use sealkv_budget::Buffer;
use sealkv_engine::stream::{History, Id, MAX_FIELDS_LEN, Stream};
use sealkv_engine::{Direction, Keyspace};
use sealkv_resp::{Args, Header, Protocol};

use super::{count, first, ids};
use crate::prelude::*;

/// The most entries that trimming with `~` removes, unless `LIMIT` says otherwise. It is Redis's.
const TRIM_LIMIT: usize = 10_000;

/// The options of `XADD` and `XTRIM`.
#[derive(Default)]
struct Options {
    keep: Option<Keep>,
    /// The most entries to remove.
    limit: usize,
    must_exist: bool,
    /// The id's time, and its sequence number, as far as they are given.
    id: Option<(u64, Option<u64>)>,
    /// Where the fields start.
    fields: usize,
}

#[derive(Clone, Copy)]
enum Keep {
    Newest(usize),
    From(Id),
}

impl Options {
    fn parse(args: Args<'_>, adds: bool) -> Outcome<Self> {
        let (mut options, mut rest) = (Self::default(), args.from(2).peekable());
        let (mut roughly, mut limit) = (false, None);
        while let Some(arg) = rest.next() {
            match (Word::of(arg).get(), rest.len()) {
                (b"*", _) if adds => break,
                (strategy @ (b"maxlen" | b"minid"), more @ 1..) => {
                    if options.keep.is_some() {
                        return Err(Failure::Fixed(
                            "ERR syntax error, MAXLEN and MINID options at the same time are not compatible",
                        ));
                    }
                    roughly =
                        rest.next_if(|&sign| more > 1 && matches!(sign, b"~" | b"=")) == Some(b"~");
                    let threshold = rest.next().ok_or(SYNTAX)?;
                    options.keep = Some(match strategy {
                        b"maxlen" => Keep::Newest(natural(
                            threshold,
                            "ERR The MAXLEN argument must be >= 0.",
                        )?),
                        _ => Keep::From(ids::exact(threshold)?),
                    });
                }
                (b"limit", 1..) => {
                    limit = Some(natural(
                        rest.next().ok_or(SYNTAX)?,
                        "ERR The LIMIT argument must be >= 0.",
                    )?)
                }
                (b"nomkstream", _) if adds => options.must_exist = true,
                _ if adds => {
                    options.id = Some(ids::new(arg)?);
                    break;
                }
                _ => return Err(SYNTAX),
            }
        }
        options.fields = args.len() - rest.len();
        options.limit = match (options.keep, limit, roughly) {
            (None, Some(1..), _) => {
                Err("ERR syntax error, LIMIT cannot be used without specifying a trimming strategy")
            }
            (None, ..) if !adds => {
                Err("ERR syntax error, XTRIM must be called with a trimming strategy")
            }
            (_, Some(_), false) => {
                Err("ERR syntax error, LIMIT cannot be used without the special ~ option")
            }
            (_, Some(0), true) | (_, None, false) => Ok(usize::MAX),
            (_, limit, true) => Ok(limit.unwrap_or(TRIM_LIMIT)),
        }
        .map_err(Failure::Fixed)?;
        Ok(options)
    }

    /// The id that follows `last`.
    fn id_after(&self, last: Id, now: u64) -> Outcome<Id> {
        let next = last.next().ok_or(Failure::Fixed(
            "ERR The stream has exhausted the last possible ID, unable to add more items",
        ))?;
        let id = match self.id {
            None => next.max(Id::new(now, 0)),
            Some((millis, None)) if millis == next.millis => next,
            Some((millis, sequence)) => Id::new(millis, sequence.unwrap_or(0)),
        };
        Some(id).filter(|&id| id > last).ok_or(Failure::Fixed(
            "ERR The ID specified in XADD is equal or smaller than the target stream top item",
        ))
    }

    /// Returns how many entries it removed. Redis takes `~` as leave to remove fewer, which saves
    /// nothing here.
    fn trim(&self, keyspace: &mut Keyspace<'_>, stream: &mut Stream<'_>) -> Outcome<usize> {
        let excess = match self.keep {
            None => 0,
            Some(Keep::Newest(len)) => stream.len().saturating_sub(len),
            Some(Keep::From(id)) => stream.ranks(keyspace, id..=Id::MAX)?.start,
        };
        stream.trim(keyspace, excess.min(self.limit))?;
        Ok(excess.min(self.limit))
    }
}

pub(super) fn xadd(call: &mut Call<'_, '_>) -> Outcome {
    let options = Options::parse(call.args, true)?;
    let strings = call.args.from(options.fields);
    if strings.len() == 0 || strings.len() % 2 == 1 {
        return Err(wrong_arity("xadd"));
    } else if options.id == Some((0, Some(0))) {
        return Err(Failure::Fixed("ERR The ID specified in XADD must be greater than 0-0"));
    }
    let existing = call.open_stream(1)?;
    if existing.is_none() && options.must_exist {
        call.out.null();
        return Ok(());
    }
    let last = existing.as_ref().map_or(Id::MIN, |stream| stream.history().last_id);
    let (id, key) = (options.id_after(last, call.keyspace.now())?, call.key(1));
    let fields = Encoded::of(strings, Buffer::new(call.budget()))?;
    let mut stream = existing.map_or_else(|| Stream::new(call.keyspace, key), Ok)?;
    stream.add(call.keyspace, id, &fields.0)?;
    let trimmed = options.trim(call.keyspace, &mut stream)?;
    stream.save(call.keyspace)?;
    call.notify(Class::STREAM, "xadd", 1);
    if trimmed > 0 {
        call.notify(Class::STREAM, "xtrim", 1);
    }
    call.out.id(id);
    Ok(())
}

pub(super) fn xtrim(call: &mut Call<'_, '_>) -> Outcome {
    let options = Options::parse(call.args, false)?;
    remove(call, "xtrim", |call, stream| options.trim(call.keyspace, stream))
}

pub(super) fn xdel(call: &mut Call<'_, '_>) -> Outcome {
    remove(call, "xdel", |call, stream| {
        let mut ids = call.args.from(2).map(ids::exact);
        ids.clone().try_for_each(|id| id.map(drop))?;
        ids.try_fold(0, |count, id| Ok(count + usize::from(stream.delete(call.keyspace, id?)?)))
    })
}

pub(super) fn xlen(call: &mut Call<'_, '_>) -> Outcome {
    let len = call.read_stream(1)?.map_or(0, |stream| stream.len());
    call.out.count(len);
    Ok(())
}

pub(super) fn xrange(call: &mut Call<'_, '_>, direction: Direction) -> Outcome {
    let [start, end] = if direction == Direction::Forward { [2, 3] } else { [3, 2] };
    let ids = ids::start(call.args.at(start))?..=ids::end(call.args.at(end))?;
    let (mut most, mut args) = (usize::MAX, call.args.from(4));
    while let Some(option) = args.next() {
        most = count(args.next().filter(|_| Word::of(option).get() == b"count").ok_or(SYNTAX)?)?;
    }
    match call.read_stream(1)? {
        None => call.out.array(0),
        Some(_) if most == 0 => call.out.null_array(),
        Some(stream) => {
            let ranks = first(stream.ranks(call.keyspace, ids)?, most, direction);
            call.out.array(ranks.len());
            call.entries(&stream, ranks, direction)?;
        }
    }
    Ok(())
}

pub(super) fn xsetid(call: &mut Call<'_, '_>) -> Outcome {
    let refuse_if = |is_wrong, why| refuse_if(is_wrong, Failure::Fixed(why));
    let (last_id, mut args) = (ids::exact(call.args.at(2))?, call.args.from(3));
    let (mut added, mut max_deleted) = (None, Id::MIN);
    while let Some(option) = args.next() {
        match (Word::of(option).get(), args.next()) {
            (b"entriesadded", Some(text)) => {
                added = Some(natural(text, "ERR entries_added must be positive")?)
            }
            (b"maxdeletedid", Some(text)) => {
                max_deleted = ids::exact(text)?;
                refuse_if(
                    last_id < max_deleted,
                    "ERR The ID specified in XSETID is smaller than the provided max_deleted_entry_id",
                )?;
            }
            _ => return Err(SYNTAX),
        }
    }
    let mut stream = call.open_stream(1)?.ok_or(NO_SUCH_KEY)?;
    let (old, top) =
        (stream.history(), stream.id_at(call.keyspace, stream.len().saturating_sub(1))?);
    refuse_if(
        last_id < old.max_deleted,
        "ERR The ID specified in XSETID is smaller than current max_deleted_entry_id",
    )?;
    refuse_if(
        Some(last_id) < top,
        "ERR The ID specified in XSETID is smaller than the target stream top item",
    )?;
    refuse_if(
        added.is_some_and(|added| added < stream.len()),
        "ERR The entries_added specified in XSETID is smaller than the target stream length",
    )?;
    stream.set_history(History {
        last_id,
        max_deleted: if max_deleted == Id::MIN { old.max_deleted } else { max_deleted },
        added: added.map_or(old.added, |added| added as i64),
    });
    stream.save(call.keyspace)?;
    call.notify(Class::STREAM, "xsetid", 1);
    call.out.ok();
    Ok(())
}

/// Replies with how many entries `removal` says that it took from the stream, if there is one.
fn remove<'a>(
    call: &mut Call<'a, '_>,
    event: &'static str,
    removal: impl FnOnce(&mut Call<'a, '_>, &mut Stream<'a>) -> Outcome<usize>,
) -> Outcome {
    let mut removed = 0;
    if let Some(mut stream) = call.open_stream(1)? {
        removed = removal(call, &mut stream)?;
        stream.save(call.keyspace)?;
    }
    if removed > 0 {
        call.notify(Class::STREAM, event, 1);
    }
    call.out.count(removed);
    Ok(())
}

fn natural(text: &[u8], if_negative: &'static str) -> Outcome<usize> {
    integer(text)?.try_into().map_err(|_| Failure::Fixed(if_negative))
}

/// An entry's fields and values as they are stored: as the array that replies have, in either
/// protocol. So a read copies them a piece at a time, and needs no memory.
pub(super) struct Encoded(pub Buffer);

impl Encoded {
    /// The strings in what was stored.
    pub fn strings(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            rest = &rest[rest.iter().position(|&byte| byte == b'$')? + 1..];
            let (digits, after) = rest.split_at(rest.iter().position(|&byte| byte == b'\r')?);
            rest = after.get(2..)?;
            rest.split_off(..integer(digits).ok()? as usize)
        })
    }

    pub fn of<'a>(
        strings: impl ExactSizeIterator<Item = &'a [u8]> + Clone,
        buffer: Buffer,
    ) -> Outcome<Self> {
        let header_len = |count| Header::array(count).bytes().len();
        let lens =
            strings.clone().map(|string| header_len(string.len()) + string.len() + b"\r\n".len());
        let (len, mut encoded) = (header_len(strings.len()) + lens.sum::<usize>(), Self(buffer));
        if len > MAX_FIELDS_LEN {
            return Err(Failure::limit("ERR Elements are too large to be stored"));
        }
        encoded.0.reserve(len)?;
        encoded.array(strings.len());
        strings.for_each(|string| encoded.bulk(string));
        Ok(encoded)
    }
}

impl Reply for Encoded {
    fn raw(&mut self, bytes: &[u8]) {
        self.0.extend_within_capacity(bytes);
    }

    fn protocol(&self) -> Protocol {
        Protocol::Resp2
    }
}
