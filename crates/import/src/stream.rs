//! Reads a stream in chunks: its counters and groups, then its pending entries, then its entries.
//!
//! An entry can be pending after it was deleted, but XCLAIM makes one pending only while it exists.
//! So such an entry is added with no content, claimed, and deleted again.

use std::collections::BTreeSet;

use crate::command::{KeyCommand, decimal};
use crate::digest::Digest;
use crate::outcome::{KeyResult, Reason};
use crate::reply::Reply;

#[derive(Default)]
pub struct StreamCursor {
    stage: Stage,
    last_id: Id,
    first_entry: Option<Id>,
    entries_read: usize,
    groups: Vec<Vec<u8>>,
    /// Pending, and not yet found among the entries.
    unseen_pending: BTreeSet<Id>,
    /// Pending, and not among the entries.
    deleted: Vec<Id>,
    /// Recreate the groups, consumers and pending entries, once all entries are added.
    group_commands: Vec<KeyCommand>,
    /// The arguments of the XSETID that comes last, when the stream has its true length.
    set_id: Vec<Vec<u8>>,
    /// Redis 6 has no counters, so they have a digest of their own.
    counters: Option<Digest>,
}

#[derive(Clone, Copy, Default)]
enum Stage {
    /// XINFO STREAM FULL, which gives all of a small stream.
    #[default]
    Info,
    Pending {
        group: usize,
        from: Id,
    },
    Entries {
        from: Id,
    },
    Done,
}

/// The milliseconds in the upper half, and the sequence number in the lower.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(pub u128);

impl StreamCursor {
    pub fn next_read(&self, rows: usize) -> KeyCommand {
        let (rows, last) = (decimal(rows), self.last_id.text());
        match self.stage {
            Stage::Pending { group, from } => {
                KeyCommand::new("XPENDING", &[&self.groups[group], &from.text(), b"+", &rows])
            }
            Stage::Entries { from } => {
                KeyCommand::new("XRANGE", &[&from.text(), &last, b"COUNT", &rows])
            }
            _ => KeyCommand::new("XINFO STREAM", &[b"FULL", b"COUNT", &rows]),
        }
    }

    pub fn advance(
        &mut self,
        reply: Reply,
        len: usize,
        digest: &mut Digest,
    ) -> KeyResult<Vec<KeyCommand>> {
        match self.stage {
            Stage::Pending { group, .. } => {
                let mut last = None;
                for row in reply.items()? {
                    last = Some(self.add_pending(group, row, "IDLE", digest)?);
                }
                self.stage = match last.and_then(Id::next) {
                    Some(from) => Stage::Pending { group, from },
                    None if group + 1 < self.groups.len() => {
                        Stage::Pending { group: group + 1, from: Id(0) }
                    }
                    None => Stage::Entries { from: Id(0) },
                };
                Ok(Vec::new())
            }
            Stage::Entries { .. } => self.add_entries(reply, len, digest),
            _ => self.add_info(reply.checked()?, len, digest),
        }
    }

    pub fn is_done(&self) -> bool {
        matches!(self.stage, Stage::Done)
    }

    pub fn counters(&self) -> Option<Digest> {
        self.counters
    }

    fn add_info(
        &mut self,
        mut info: Reply,
        len: usize,
        digest: &mut Digest,
    ) -> KeyResult<Vec<KeyCommand>> {
        self.last_id = Id::read(info.take_field("last-generated-id"))?;
        digest.add(("last", self.last_id));
        let mut set_id = vec![self.last_id.text()];
        if let Some(added) = info.take_field("entries-added").as_integer() {
            let deleted = info.take_field("max-deleted-entry-id").bytes()?;
            self.counters.get_or_insert_default().add((added, &deleted));
            set_id.extend([
                b"ENTRIESADDED".into(),
                decimal(added),
                b"MAXDELETEDID".into(),
                deleted,
            ]);
        }
        self.set_id = set_id;

        let (mut pending, mut has_all_pending) = (Vec::new(), true);
        for mut group in info.take_field("groups").items()? {
            self.add_group(&mut group, digest)?;
            let rows = group.take_field("pending").items()?;
            has_all_pending &= rows.len() as i64 == group.take_field("pel-count").integer()?;
            pending.push(rows);
        }
        if !has_all_pending {
            self.stage = Stage::Pending { group: 0, from: Id(0) };
            return Ok(Vec::new());
        }
        for (group, rows) in pending.into_iter().enumerate() {
            rows.into_iter()
                .try_for_each(|row| self.add_pending(group, row, "TIME", digest).map(drop))?;
        }
        self.add_entries(info.take_field("entries"), len, digest)
    }

    fn add_group(&mut self, group: &mut Reply, digest: &mut Digest) -> KeyResult {
        let name = group.take_field("name").bytes()?;
        let delivered = group.take_field("last-delivered-id").bytes()?;
        digest.add(("group", &name, &delivered));
        let mut create = KeyCommand::new("XGROUP CREATE", &[&name, &delivered]);
        if let (Some(read), Some(digest)) =
            (group.take_field("entries-read").as_integer(), &mut self.counters)
        {
            digest.add((&name, read));
            create.arguments.extend([b"ENTRIESREAD".into(), decimal(read)]);
        }
        self.group_commands.push(create);
        for mut consumer in group.take_field("consumers").items()? {
            let consumer = consumer.take_field("name").bytes()?;
            digest.add(("consumer", &name, &consumer));
            self.group_commands.push(KeyCommand::new("XGROUP CREATECONSUMER", &[&name, &consumer]));
        }
        self.groups.push(name);
        Ok(())
    }

    /// `time_option` is XCLAIM's option for the row's time of delivery: TIME or IDLE. That time is
    /// not compared, since XPENDING gives it as an age.
    fn add_pending(
        &mut self,
        group: usize,
        row: Reply,
        time_option: &str,
        digest: &mut Digest,
    ) -> KeyResult<Id> {
        let [id, consumer, time, deliveries] = row.tuple()?;
        let (id, consumer, group) = (Id::read(id)?, consumer.bytes()?, &self.groups[group]);
        let (time, deliveries) = (decimal(time.integer()?), decimal(deliveries.integer()?));
        digest.add(("pending", group, id, &consumer, &deliveries));
        let mut claim = KeyCommand::new("XCLAIM", &[group, &consumer, b"0", &id.text()]);
        claim.arguments.extend([time_option.into(), time, b"RETRYCOUNT".into(), deliveries]);
        claim.arguments.extend([b"FORCE".into(), b"JUSTID".into()]);
        self.group_commands.push(claim);
        self.unseen_pending.insert(id);
        Ok(id)
    }

    fn add_entries(
        &mut self,
        reply: Reply,
        len: usize,
        digest: &mut Digest,
    ) -> KeyResult<Vec<KeyCommand>> {
        let (mut commands, mut last) = (Vec::new(), None);
        for entry in reply.items()? {
            let [id, fields] = entry.tuple()?;
            let (id, mut arguments) = (Id::read(id)?, fields.strings()?);
            digest.add(("entry", id, &arguments));
            self.add_deleted(Some(id), &mut commands);
            arguments.insert(0, id.text());
            commands.push(KeyCommand { name: "XADD", arguments });
            self.first_entry.get_or_insert(id);
            self.entries_read += 1;
            last = Some(id);
        }
        match last.and_then(Id::next) {
            Some(from) if self.entries_read < len => self.stage = Stage::Entries { from },
            _ => self.finish(&mut commands),
        }
        Ok(commands)
    }

    /// Adds the pending entries that would have come before `entry`, or with none, all the rest.
    fn add_deleted(&mut self, entry: Option<Id>, commands: &mut Vec<KeyCommand>) {
        while let Some(&id) = self.unseen_pending.first()
            && entry.is_none_or(|entry| id <= entry)
        {
            self.unseen_pending.remove(&id);
            if Some(id) != entry {
                commands.push(KeyCommand::new("XADD", &[&id.text(), b"", b""]));
                self.deleted.push(id);
            }
        }
    }

    fn finish(&mut self, commands: &mut Vec<KeyCommand>) {
        self.add_deleted(None, commands);
        if self.entries_read == 0 && self.deleted.is_empty() {
            commands.push(KeyCommand::new("XADD", &[b"MAXLEN", b"0", b"0-1", b"", b""]));
        }
        commands.append(&mut self.group_commands);
        // Those before the first entry may have been trimmed, and XDEL would count them as deleted.
        let among = self.deleted.iter().filter(|&&id| self.first_entry.is_some_and(|it| it < id));
        commands.extend(among.map(|id| KeyCommand::new("XDEL", &[&id.text()])));
        if !self.deleted.is_empty() {
            commands.push(KeyCommand::new("XTRIM", &[b"MAXLEN", &decimal(self.entries_read)]));
        }
        commands.push(KeyCommand { name: "XSETID", arguments: std::mem::take(&mut self.set_id) });
        self.stage = Stage::Done;
    }
}

impl Id {
    fn read(reply: Reply) -> KeyResult<Self> {
        let half = |text: &str| text.parse::<u64>().ok().map(u128::from);
        let id = String::from_utf8_lossy(&reply.bytes()?)
            .split_once('-')
            .and_then(|(millis, sequence)| Some(Self(half(millis)? << 64 | half(sequence)?)));
        Ok(id.ok_or(Reason::Unreadable)?)
    }

    pub fn text(self) -> Vec<u8> {
        format!("{}-{}", self.0 >> 64, self.0 as u64).into()
    }

    fn next(self) -> Option<Self> {
        self.0.checked_add(1).map(Self)
    }
}
