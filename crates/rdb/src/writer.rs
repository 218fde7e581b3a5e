//! Writing a payload, in forms that Valkey and Redis 7.2 read. Only Valkey reads a hash with deadlines.

use sealkv_budget::{Budget, Buffer, OverBudget};

use crate::packed::{END, Item};
use crate::{CHECKSUM, LIBRARY, Part, VALKEY_VERSION};

/// That of Redis 7.2.
const VERSION: u16 = 11;

/// A value's type, by its number.
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "they are Redis's types")]
pub enum Form {
    String = 0,
    List = 1,
    Set = 2,
    Hash = 4,
    SortedSet = 5,
    Stream = 21,
    TimedHash = 22,
}

/// A payload so far. Every list in it begins with its [length](Self::number).
pub struct Writer {
    bytes: Buffer,
    form: Option<Form>,
    outcome: Result<(), OverBudget>,
}

impl Writer {
    /// For a value, or with no form, for libraries.
    pub fn new(budget: &Budget, form: Option<Form>) -> Self {
        let mut writer = Self { bytes: Buffer::new(budget), form, outcome: Ok(()) };
        writer.raw(form.map(|form| form as u8).as_slice());
        writer
    }

    /// Appends bytes as they are.
    pub fn raw(&mut self, bytes: &[u8]) {
        self.outcome = self.outcome.and_then(|()| self.bytes.extend(bytes));
    }

    /// Whether all so far has had room.
    pub fn check(&self) -> Result<(), OverBudget> {
        self.outcome
    }

    /// A length or a count.
    pub fn number(&mut self, number: u64) {
        let bytes = number.to_be_bytes();
        match number {
            ..0x40 => self.raw(&bytes[7..]),
            0x40..0x4000 => self.raw(&[bytes[6] | 0x40, bytes[7]]),
            0x4000..0x1_0000_0000 => [&[0x80], &bytes[4..]].iter().for_each(|it| self.raw(it)),
            _ => [&[0x81], &bytes[..]].iter().for_each(|it| self.raw(it)),
        }
    }

    /// A library's source.
    pub fn library(&mut self, source: &[u8]) {
        self.raw(&[LIBRARY]);
        self.string(source);
    }

    /// A piece of the value. A group's pending entries come before its consumers, and each consumer
    /// is followed by the [ids](Self::owned) of its own.
    pub fn part(&mut self, part: Part<'_>) {
        let time = |time: Option<u64>| time.unwrap_or(u64::MAX).to_le_bytes();
        match part {
            Part::String(bytes) | Part::Element(bytes) | Part::Member(bytes) => self.string(bytes),
            Part::Scored(member, score) => {
                self.string(member);
                self.raw(&score.to_le_bytes());
            }
            Part::Field(name, value, deadline) => {
                [name, value].iter().for_each(|it| self.string(it));
                (self.form == Some(Form::TimedHash)).then(|| self.raw(&time(deadline)));
            }
            Part::Entry(id, strings) => self.entry(id, strings),
            Part::Group { name, last, read } => {
                self.string(name);
                self.id(last);
                self.number(read.unwrap_or(-1) as u64);
            }
            Part::Consumer { name, seen, active } => {
                self.string(name);
                self.raw([time(Some(seen)), time(active)].as_flattened());
            }
            Part::Pending { id, time, deliveries } => {
                self.owned(id);
                self.raw(&time.to_le_bytes());
                self.number(deliveries as u64);
            }
            Part::History { .. } | Part::Module => unreachable!("these are only read"),
        }
    }

    /// What follows a stream's entries: their count, its last id, its first, the greatest that was
    /// deleted, and how many were ever added.
    pub fn history(&mut self, len: usize, ids: [u128; 3], added: i64) {
        self.number(len as u64);
        ids.into_iter().for_each(|id| self.id(id));
        self.number(added as u64);
    }

    /// The id of an entry that is pending for the last consumer.
    pub fn owned(&mut self, id: u128) {
        self.raw(&id.to_be_bytes());
    }

    /// The whole payload.
    pub fn finish(mut self) -> Result<Buffer, OverBudget> {
        let version = if self.form == Some(Form::TimedHash) { VALKEY_VERSION } else { VERSION };
        self.raw(&version.to_le_bytes());
        self.raw(&CHECKSUM.checksum(&self.bytes).to_le_bytes());
        self.outcome.map(|()| self.bytes)
    }

    fn string(&mut self, bytes: &[u8]) {
        self.number(bytes.len() as u64);
        self.raw(bytes);
    }

    fn id(&mut self, id: u128) {
        [id >> 64, id].into_iter().for_each(|half| self.number(half as u64));
    }

    /// Each entry has a node of its own, which shares no fields.
    fn entry(&mut self, id: u128, strings: &[Item<'_>]) {
        let (mut node, count) =
            (Self { bytes: self.bytes.empty(), form: None, outcome: Ok(()) }, strings.len() as i64);
        let (before, after) =
            ([1, 0, 0, 0, 0, 0, 0, count / 2].map(Item::Integer), [Item::Integer(count + 4)]);
        before.iter().chain(strings).chain(&after).for_each(|&item| node.item(item));
        node.raw(&[END]);
        self.outcome = self.outcome.and(node.outcome);
        self.string(&id.to_be_bytes());
        let len = node.bytes.len() + 6;
        self.number(len as u64);
        self.raw(&(len as u32).to_le_bytes());
        self.raw(&u16::try_from(count + 9).unwrap_or(u16::MAX).to_le_bytes());
        self.raw(&node.bytes);
    }

    fn item(&mut self, item: Item<'_>) {
        let start = self.bytes.len();
        let parts: [&[u8]; 3] = match item {
            Item::Integer(number @ 0..0x80) => [&[number as u8], &[], &[]],
            Item::Integer(number) => [&[0xf4], &number.to_le_bytes(), &[]],
            Item::Bytes(bytes) if bytes.len() < 0x40 => [&[0x80 | bytes.len() as u8], &[], bytes],
            Item::Bytes(bytes) => [&[0xf0], &(bytes.len() as u32).to_le_bytes(), bytes],
        };
        parts.iter().for_each(|part| self.raw(part));
        // Its length follows, seven bits at a time.
        let len = self.bytes.len() - start;
        let groups = len.max(1).ilog2() / 7 + 1;
        for group in (0..groups).rev() {
            self.raw(&[(len >> (7 * group)) as u8 & 0x7f | u8::from(group + 1 < groups) << 7]);
        }
    }
}
