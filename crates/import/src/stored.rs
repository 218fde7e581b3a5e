//! Turns a value from a file into the replies that a server would give, so that it is compared and
//! written as any other is.

use redis::Value::{self, Array, Int, Nil};
use sealkv_rdb::Part;

use crate::cursor::{CHUNK_LEN, KeyType, ValueCursor};
use crate::endpoint::Side;
use crate::outcome::{KeyError, KeyResult, Reason};
use crate::read::{KeyInfo, Metadata, WholeValue, now};
use crate::reply::Reply;

/// A value so far.
#[derive(Default)]
pub struct Stored {
    key_type: Option<KeyType>,
    is_modules: bool,
    /// Its bytes or elements, and about how many bytes it takes.
    len: usize,
    size: usize,
    /// A string's chunks, a collection's words, or a stream's entries.
    items: Vec<Value>,
    /// One for each field.
    deadlines: Vec<Option<i64>>,
    /// Names and values, as `XINFO STREAM FULL` has them.
    history: Vec<(&'static str, Value)>,
    groups: Vec<Group>,
}

struct Group {
    fields: Vec<(&'static str, Value)>,
    consumers: Vec<Vec<u8>>,
    pending: Vec<Value>,
}

impl Stored {
    pub fn add(&mut self, part: Part<'_>) {
        match part {
            Part::String(bytes) => {
                (self.key_type, self.len, self.size) =
                    (Some(KeyType::String), bytes.len(), bytes.len());
                self.items.extend(
                    bytes.chunks(CHUNK_LEN).chain(bytes.is_empty().then_some(bytes)).map(bulk),
                );
            }
            Part::Element(element) => self.add_row(KeyType::List, &[element]),
            Part::Member(member) => self.add_row(KeyType::Set, &[member]),
            Part::Scored(member, score) => {
                self.add_row(KeyType::SortedSet, &[member, score.to_string().as_bytes()])
            }
            Part::Field(.., Some(deadline)) if deadline as i64 <= now() => {}
            Part::Field(field, value, deadline) => {
                self.deadlines.push(deadline.map(|it| it as i64));
                self.add_row(KeyType::Hash, &[field, value]);
            }
            Part::Entry(number, strings) => {
                (self.len, self.size) = (
                    self.len + 1,
                    self.size + strings.iter().map(|it| it.text().len() + 8).sum::<usize>(),
                );
                self.items.push(Array(vec![
                    id(number),
                    Array(strings.iter().map(|it| bulk(&it.text())).collect()),
                ]));
            }
            Part::History { last, counters } => {
                self.key_type = Some(KeyType::Stream);
                self.history.push(("last-generated-id", id(last)));
                self.history.extend(counters.iter().flat_map(|&(deleted, added)| {
                    [("max-deleted-entry-id", id(deleted)), ("entries-added", Int(added))]
                }));
            }
            Part::Group { name, last, read } => {
                let fields = vec![
                    ("name", bulk(name)),
                    ("last-delivered-id", id(last)),
                    ("entries-read", read.map_or(Nil, Int)),
                ];
                self.groups.push(Group { fields, consumers: Vec::new(), pending: Vec::new() });
            }
            Part::Consumer { name, .. } => {
                self.groups.last_mut().into_iter().for_each(|it| it.consumers.push(name.into()))
            }
            Part::Pending { id: number, time, deliveries } => {
                if let Some(Group { consumers, pending, .. }) = self.groups.last_mut() {
                    pending.push(Array(vec![
                        id(number),
                        consumers.last().map_or(Nil, |it| bulk(it)),
                        Int(time as i64),
                        Int(deliveries),
                    ]));
                }
            }
            Part::Module => self.is_modules = true,
        }
    }

    pub fn finish(self, name: &[u8], deadline: Option<u64>) -> KeyResult<(KeyInfo, WholeValue)> {
        let key_type = match self.key_type {
            _ if name.len() > sealkv_engine::MAX_KEY_LEN => return Err(Reason::LongKey.into()),
            _ if self.is_modules => return Err(Reason::ModuleType(b"modules".into()).into()),
            key_type => key_type.ok_or(KeyError::Absent)?,
        };
        let replies = match key_type {
            KeyType::String => self.items,
            KeyType::List | KeyType::SortedSet => vec![Array(self.items)],
            KeyType::Set | KeyType::Hash => vec![Array(vec![bulk(b"0"), Array(self.items)])],
            KeyType::Stream => {
                let lists = [
                    ("entries", Array(self.items)),
                    ("groups", Array(self.groups.into_iter().map(Group::reply).collect())),
                ];
                vec![named(self.history.into_iter().chain(lists))]
            }
        };
        let (mut cursor, mut commands) = (ValueCursor::new(key_type), Vec::new());
        for reply in replies {
            commands.extend(cursor.advance(Reply::new(Side::Source, reply), self.len)?);
        }
        cursor.add_field_deadlines(&mut commands, self.deadlines);
        let key = KeyInfo { name: name.into(), key_type, size: self.size.max(1) };
        Ok((
            key,
            WholeValue::new(
                Metadata::exact(self.len, deadline.map(|it| it as i64)),
                &cursor,
                commands,
            ),
        ))
    }

    fn add_row(&mut self, key_type: KeyType, words: &[&[u8]]) {
        (self.key_type, self.len) = (Some(key_type), self.len + 1);
        self.size += words.iter().map(|word| word.len() + 8).sum::<usize>();
        self.items.extend(words.iter().copied().map(bulk));
    }
}

impl Group {
    fn reply(self) -> Value {
        let consumers = self.consumers.iter().map(|name| named([("name", bulk(name))])).collect();
        let lists = [
            ("consumers", Array(consumers)),
            ("pel-count", Int(self.pending.len() as i64)),
            ("pending", Array(self.pending)),
        ];
        named(self.fields.into_iter().chain(lists))
    }
}

fn bulk(bytes: &[u8]) -> Value {
    Value::BulkString(bytes.into())
}

fn id(number: u128) -> Value {
    bulk(&crate::stream::Id(number).text())
}

fn named(fields: impl IntoIterator<Item = (&'static str, Value)>) -> Value {
    Array(fields.into_iter().flat_map(|(name, value)| [bulk(name.as_bytes()), value]).collect())
}
