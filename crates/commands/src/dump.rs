//! `DUMP` and `RESTORE`.

use sealkv_budget::Buffer;
use sealkv_engine::{Batch, Collection, Key, Kind, Score, UnixMillis};
use sealkv_rdb::{Error::Damaged, Form, Part, Payload, Writer};
use sealkv_resp::MAX_VALUE_LEN;

use super::expiry::invalid_time;
use super::prelude::*;
use super::streams::{StreamBuilder, dump_stream};

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &Command::all_in(Category::Keyspace, [
    Command::new("dump", 2, READ, &[Keys::At(1, Read)], dump, "key"),
    Command::new("restore", -4, WRITE | GROWS | RISKY | SEVERAL_CHANGES, &[Keys::At(1, Write)], restore, "key milliseconds payload [REPLACE] [ABSTTL] [IDLETIME seconds|FREQ count]"),
]);

/// A value that is no key's until all its parts have come.
#[derive(Default)]
struct Built<'k> {
    string: Option<Buffer>,
    rows: Option<Collection<'k>>,
    stream: Option<StreamBuilder<'k>>,
}

fn dump(call: &mut Call<'_, '_>) -> Outcome {
    let budget = call.budget();
    let mut entry = call.lookup(1)?.0;
    let writer = match entry.kind() {
        None => None,
        Some(Kind::String) => {
            let mut writer = Writer::new(budget, Some(Form::String));
            if let Some(mut text) = entry.string()? {
                writer.number(text.len() as u64);
                text.read(0..text.len(), |piece| writer.raw(piece))?;
            }
            Some(writer)
        }
        Some(Kind::Stream) => dump_stream(call)?,
        Some(kind) => dump_rows(call, kind)?,
    };
    call.out.optional_bulk(writer.map(Writer::finish).transpose()?.as_deref());
    Ok(())
}

fn dump_rows(call: &mut Call<'_, '_>, kind: Kind) -> Outcome<Option<Writer>> {
    let rows = call.open(1, kind)?;
    let form = match kind {
        Kind::List => Form::List,
        Kind::Set => Form::Set,
        Kind::SortedSet => Form::SortedSet,
        _ if rows.is_timed() => Form::TimedHash,
        _ => Form::Hash,
    };
    let (mut writer, mut ranks, mut batch) =
        (Writer::new(call.budget(), Some(form)), 0..rows.len(), Batch::new(call.budget()));
    writer.number(rows.len() as u64);
    while rows.next_batch(call.keyspace, &mut ranks, &mut batch)? {
        for (member, value) in batch.pairs() {
            writer.part(match kind {
                Kind::SortedSet => Part::Scored(member, Score::of(value).get()),
                Kind::Hash => {
                    Part::Field(member, value, rows.field_deadline(call.keyspace, member)?)
                }
                _ => Part::Member(member),
            });
        }
        writer.check()?;
    }
    Ok((!rows.is_empty()).then_some(writer))
}

fn restore(call: &mut Call<'_, '_>) -> Outcome {
    let (replaces, base) = options(call)?;
    let (key, exists) = (call.key(1), call.entry(1)?.0.exists());
    refuse_if(exists && !replaces, Failure::Fixed("BUSYKEY Target key name already exists."))?;
    let millis = call.integer(2)?;
    refuse_if(millis < 0, Failure::Fixed("ERR Invalid TTL value, must be >= 0"))?;
    let deadline = (millis > 0)
        .then(|| base.checked_add(millis).ok_or_else(|| invalid_time("restore")))
        .transpose()?;
    let (payload, mut built) =
        (Payload::open(call.args.at(3), call.budget()).ok_or(BAD_CHECKSUM)?, Built::default());
    payload.read_value(|part| built.add(call, key, part))?;
    call.out.ok();
    match built {
        Built { string: None, rows: None, stream: None } => return Err(Damaged.into()),
        _ if deadline.is_some_and(|deadline| deadline < call.now()) => {
            call.entry(1)?.0.remove()?.then(|| call.notify(Class::GENERIC, "del", 1));
            return Ok(());
        }
        Built { string: Some(bytes), .. } => call.entry(1)?.0.set_string(&bytes, None)?,
        Built { rows: Some(rows), .. } => rows.save(call.keyspace)?,
        Built { stream: Some(stream), .. } => stream.save(call)?,
    }
    if let Some(deadline) = deadline {
        call.entry(1)?.0.set_deadline(Some(deadline as UnixMillis))?;
    }
    call.notify(Class::GENERIC, "restore", 1);
    Ok(())
}

/// Whether it may replace a key, and what its time counts from. How a key was used is not kept.
fn options(call: &Call<'_, '_>) -> Outcome<(bool, i64)> {
    let (mut replaces, mut base, mut is_idle_time, mut args) =
        (false, call.now(), None, call.args.from(4));
    while let Some(option) = args.next() {
        let (range, error) = match Word::of(option).get() {
            b"replace" => {
                replaces = true;
                continue;
            }
            b"absttl" => {
                base = 0;
                continue;
            }
            b"idletime" if *is_idle_time.get_or_insert(true) => {
                (0..=i64::MAX, "ERR Invalid IDLETIME value, must be >= 0")
            }
            b"freq" if !*is_idle_time.get_or_insert(false) => {
                (0..=255, "ERR Invalid FREQ value, must be >= 0 and <= 255")
            }
            _ => return Err(SYNTAX),
        };
        refuse_if(!range.contains(&integer(args.next().ok_or(SYNTAX)?)?), Failure::Fixed(error))?;
    }
    Ok((replaces, base))
}

impl<'k> Built<'k> {
    fn add(&mut self, call: &mut Call<'_, '_>, key: Key<'k>, part: Part<'_>) -> Outcome {
        let (kind, member, value) = match part {
            Part::String(bytes) => {
                return Ok(self.string.insert(Buffer::new(call.budget())).extend(bytes)?);
            }
            Part::Element(element) => (Kind::List, element, &[][..]),
            Part::Member(member) => (Kind::Set, member, &[][..]),
            Part::Scored(member, score) => {
                (Kind::SortedSet, member, &Score::new(score).ok_or(Damaged)?.to_bytes()[..])
            }
            Part::Field(field, value, _) => (Kind::Hash, field, value),
            Part::Module => return Err(Damaged.into()),
            _ => {
                let stream =
                    self.stream.take().map_or_else(|| StreamBuilder::new(call, key), Ok)?;
                return self.stream.insert(stream).add(call, part);
            }
        };
        if member.len().max(value.len()) > MAX_VALUE_LEN {
            return Err(VALUE_TOO_LONG.into_limit());
        }
        let rows = self.rows.get_or_insert_with(|| Collection::new(key, kind));
        refuse_if(
            kind != Kind::List && rows.value_len(call.keyspace, member)?.is_some(),
            Damaged.into(),
        )?;
        rows.add(call.keyspace, member, value)?;
        if let Part::Field(.., deadline @ Some(_)) = part {
            rows.set_field_deadline(call.keyspace, member, deadline)?;
        }
        Ok(())
    }
}
