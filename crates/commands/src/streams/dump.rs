//! A stream in `DUMP` and `RESTORE`.

use sealkv_budget::Buffer;
use sealkv_engine::stream::{Consumer, Group, History, Id, Pending, PendingList, Stream};
use sealkv_engine::{Batch, Direction, Key};
use sealkv_rdb::Error::Damaged;
use sealkv_rdb::{Form, Item, Part, Writer};

use super::entries::Encoded;
use super::new_name;
use crate::prelude::*;

/// A new stream, with the group and the consumer that its last parts named.
pub(crate) struct StreamBuilder<'k> {
    stream: Stream<'k>,
    group: Option<Group>,
    consumer: Option<Consumer>,
}

pub(crate) fn dump_stream(call: &mut Call<'_, '_>) -> Outcome<Option<Writer>> {
    let (Some(stream), budget) = (call.open_stream(1)?, call.budget()) else { return Ok(None) };
    let mut writer = Writer::new(budget, Some(Form::Stream));
    writer.number(stream.len() as u64);
    stream.visit(call.keyspace, 0..stream.len(), Direction::Forward, |id, fields| -> Outcome {
        let (mut stored, mut outcome) = (Encoded(Buffer::new(budget)), Ok(()));
        fields.read(|piece| outcome = outcome.and_then(|()| stored.0.extend(piece)))?;
        let mut items = Buffer::new(budget);
        outcome.and_then(|()| {
            stored.strings().try_for_each(|string| items.push(Item::Bytes(string)))
        })?;
        writer.part(Part::Entry(id.to_bits(), &items));
        Ok(writer.check()?)
    })?;
    let (History { last_id, max_deleted, added }, first) =
        (stream.history(), stream.id_at(call.keyspace, 0)?);
    writer.history(
        stream.len(),
        [last_id, first.unwrap_or_default(), max_deleted].map(Id::to_bits),
        added,
    );
    let groups = stream.groups(call.keyspace)?;
    writer.number(groups.len() as u64);
    for place in groups {
        let group = stream.group_at(call.keyspace, place)?;
        writer.part(Part::Group {
            name: group.name(),
            last: group.last_id.to_bits(),
            read: group.read,
        });
        list(
            call,
            &stream,
            group.pending(),
            &mut writer,
            |writer, Pending { id, time, deliveries, .. }| {
                writer.part(Part::Pending { id: id.to_bits(), time, deliveries });
            },
        )?;
        let consumers = stream.consumers(call.keyspace, &group)?;
        writer.number(consumers.len() as u64);
        for place in consumers {
            let consumer = stream.consumer_at(call.keyspace, &group, place)?;
            writer.part(Part::Consumer {
                name: consumer.name(),
                seen: consumer.seen,
                active: consumer.active,
            });
            list(call, &stream, consumer.pending(), &mut writer, |writer, it| {
                writer.owned(it.id.to_bits())
            })?;
        }
    }
    Ok(Some(writer))
}

fn list(
    call: &mut Call<'_, '_>,
    stream: &Stream<'_>,
    list: PendingList,
    writer: &mut Writer,
    write: fn(&mut Writer, Pending),
) -> Outcome {
    writer.number(stream.count_pending(call.keyspace, list, Id::MIN..=Id::MAX)? as u64);
    let mut cursor = list.from(Id::MIN);
    while let Some(pending) = cursor.next(call.keyspace, stream)? {
        write(writer, pending);
        writer.check()?;
    }
    Ok(())
}

impl<'k> StreamBuilder<'k> {
    pub fn new(call: &mut Call<'_, '_>, key: Key<'k>) -> Outcome<Self> {
        Ok(Self { stream: Stream::new(call.keyspace, key)?, group: None, consumer: None })
    }

    pub fn add(&mut self, call: &mut Call<'_, '_>, part: Part<'_>) -> Outcome {
        let (budget, keyspace, stream) = (call.budget(), &mut *call.keyspace, &mut self.stream);
        match (part, &self.group, &self.consumer) {
            (Part::Entry(id, items), ..) => {
                let mut strings = Batch::new(budget);
                items.iter().try_for_each(|item| strings.push(&item.text()))?;
                stream.add(
                    keyspace,
                    Id::from_bits(id),
                    &Encoded::of(strings.iter(), Buffer::new(budget))?.0,
                )?;
            }
            (Part::History { last, counters }, ..) => {
                let (max_deleted, added) = counters.unwrap_or((0, stream.len() as i64));
                stream.set_history(History {
                    last_id: Id::from_bits(last),
                    max_deleted: Id::from_bits(max_deleted),
                    added,
                });
            }
            (Part::Group { name, last, read }, ..)
                if stream.group(keyspace, new_name(name)?)?.is_none() =>
            {
                stream.add_group(keyspace, name, Id::from_bits(last), read)?;
                self.group = stream.group(keyspace, name)?;
            }
            (Part::Consumer { name, seen, active }, Some(group), _) => {
                let known = stream.consumer(keyspace, group, new_name(name)?)?;
                let mut consumer =
                    known.map_or_else(|| stream.add_consumer(keyspace, group, name), Ok)?;
                (consumer.seen, consumer.active) = (seen, active);
                stream.put_consumer(keyspace, self.consumer.insert(consumer))?;
            }
            (Part::Pending { id, time, deliveries }, _, Some(consumer)) => {
                stream.claim(keyspace, consumer, Id::from_bits(id), time, deliveries)?;
            }
            _ => return Err(Damaged.into()),
        }
        Ok(())
    }

    /// Makes it the key's value.
    pub fn save(self, call: &mut Call<'_, '_>) -> Outcome {
        Ok(self.stream.save(call.keyspace)?)
    }
}
