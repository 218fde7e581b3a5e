//! Writing one shard's keys and values to the journal, for a checkpoint.

use std::ops::{Bound, ControlFlow};

use sealkv_btree_index::{Direction, Tree};
use sealkv_commit::Writer;
use sealkv_hash_index::Item;

use super::Shard;
use super::backlog::{Cursor, Progress};
use crate::effect::{Effect, Op, encode_deadline, header};
use crate::error::{Error, Result};
use crate::key::{Database, Key};
use crate::payload::{BY_FIELD, Head, Kind, Layout};
use crate::storage::Storage;
use crate::storage::extents::{EXTENT_LEN, Extents};
use crate::storage::index::Index;
use crate::storage::packed::Packed;
use crate::storage::rows::{self, Form};

/// The most large values that wait in one table. Beyond that, each is restated at once.
const MAX_WAITING: usize = 32;
/// Unsealing a value or a bucket takes about as long as journaling this many bytes.
const UNSEAL_COST: u64 = 256;

impl Shard {
    pub fn restate(&mut self, db: Database, writer: &mut Writer, bytes: u64) -> Result<()> {
        let mut limit = writer.sequence() + bytes;
        while writer.sequence() < limit && !self.tables[db].backlog.is_empty() {
            let mut backlog = std::mem::take(&mut self.tables[db].backlog);
            let (mut large, mut unseals) = (Vec::new(), 1);
            if let Some(key) = backlog.large.first() {
                if self.restate_value(db, key, &mut backlog.progress, writer, limit)? {
                    backlog.large.remove(0);
                    backlog.progress = Progress::default();
                }
            } else if let Some(cursor) = backlog.keys {
                backlog.keys = self.visit_keys(db, cursor, |key, payload| {
                    unseals += 1;
                    if !write_small(writer, Key { db, bytes: key, hash: 0 }, payload) {
                        large.push(key.to_vec());
                    }
                })?;
            }
            self.tables[db].backlog = backlog;
            large.iter().try_for_each(|key| self.restate_soon(db, key, writer))?;
            limit = limit.saturating_sub(unseals * UNSEAL_COST);
        }
        Ok(())
    }

    /// Queues a value if it is large and there is room, and otherwise restates it now.
    pub fn restate_soon(&mut self, db: Database, key: &[u8], writer: &mut Writer) -> Result<()> {
        let (large, mut copy) = (&mut self.tables[db].backlog.large, self.tree_key.empty());
        if large.len() < MAX_WAITING && copy.extend(key).is_ok() {
            large.push(copy);
            return Ok(());
        }
        self.restate_value(db, key, &mut Progress::default(), writer, u64::MAX).map(drop)
    }

    /// Visits a bucket or about a leaf, expired keys too. Returns where to go on.
    fn visit_keys(
        &mut self,
        db: Database,
        cursor: Cursor,
        mut visit: impl FnMut(&[u8], &[u8]),
    ) -> Result<Option<Cursor>> {
        const KEYS: u64 = 16;
        let Storage { cache, forest, scratch } = &mut self.storage;
        Ok(match (&self.tables[db].index, cursor) {
            (Index::Hash(index), Cursor::Hash(from)) => {
                let next = index.scan(cache, scratch, from, |cache, buffer, link| {
                    Item::open(cache, buffer, link).map(|item| visit(item.key, item.payload))
                })?;
                next.map(Cursor::Hash)
            }
            (&Index::Ordered(Some(tree)), Cursor::Ordered(least)) => {
                let from =
                    forest.ranks(cache, tree, Bound::Included(&least), Bound::Unbounded)?.start;
                let (mut left, mut next) = (KEYS, None);
                forest.scan(cache, tree, from..from + KEYS + 1, Direction::Forward, |item| {
                    let (key, payload, _) = item.parts()?;
                    match left.checked_sub(1) {
                        Some(fewer) => (left, ()) = (fewer, visit(key, payload)),
                        None => next = Some(Cursor::Ordered(key.to_vec())),
                    }
                    Ok::<_, Error>(ControlFlow::Continue(()))
                })?;
                next
            }
            _ => None,
        })
    }

    /// Continues to restate whatever `key` holds now, until the journal has reached `limit`.
    /// Returns true at its end. If the value was replaced meanwhile, the new one is already whole
    /// in the journal, or queued.
    fn restate_value(
        &mut self,
        db: Database,
        bytes: &[u8],
        progress: &mut Progress,
        writer: &mut Writer,
        limit: u64,
    ) -> Result<bool> {
        let key = Key { db, bytes, hash: self.hashes.keys.hash(bytes) };
        let lookup = self.tables[db].index.find(&mut self.storage, key)?;
        let Some(payload) = lookup.payload().filter(|payload| !write_small(writer, key, payload))
        else {
            return Ok(true);
        };
        let (Head { layout, deadline, is_timed }, body) = Head::decode(payload);
        let body = body.to_vec();
        if layout == Layout::LongString {
            let finished =
                self.restate_string(key, Extents::new(&body), progress, writer, limit)?;
            Effect::on(Op::Deadline, key, encode_deadline(deadline), &[]).write_to(writer);
            return Ok(finished);
        }

        let (kind, is_at_timers) = (layout.kind(), progress.is_at_timers);
        if is_at_timers && !is_timed {
            return Ok(true);
        }
        let tree = Tree::from_bytes(body.as_chunks().0[usize::from(is_at_timers)]);
        let Storage { cache, forest, .. } = &mut self.storage;
        let from = match kind {
            Kind::List => progress.done,
            _ => {
                forest.ranks(cache, tree, Bound::Included(&progress.next), Bound::Unbounded)?.start
            }
        };
        Effect::open(key, kind, deadline).write_to(writer);
        let form = if is_at_timers { Form::TIMERS } else { Form::of(kind) };
        let next = rows::write_tree(&mut self.storage, writer, (form, tree), from, limit)?;
        if next.is_none() && is_timed && !is_at_timers {
            *progress = Progress { done: 0, next: BY_FIELD.into(), is_at_timers: true };
            return self.restate_value(db, bytes, progress, writer, limit);
        }
        Ok(next.map(|(done, next)| *progress = Progress { done, next, is_at_timers }).is_none())
    }

    fn restate_string(
        &mut self,
        key: Key<'_>,
        extents: Extents<'_>,
        progress: &mut Progress,
        writer: &mut Writer,
        limit: u64,
    ) -> Result<bool> {
        loop {
            let start = (progress.done as usize).min(extents.len());
            let range = start..extents.len().min(start + EXTENT_LEN);
            let is_last = range.end == extents.len();
            progress.done = range.end as u64;
            // A replay fills a gap with zeros, and learns the length from the last piece.
            if is_last || !extents.is_hole(range.clone()) {
                let numbers = [key.db as u64, start as u64];
                writer.append(header(
                    Op::Patch,
                    numbers,
                    [key.bytes.len(), range.len()],
                    &mut [0; _],
                ));
                writer.append(key.bytes);
                let (cache, buffer) = (&mut self.storage.cache, &mut self.state.extent_buffer);
                extents.read(cache, buffer, range, |bytes| writer.append(bytes))?;
            }
            if is_last || writer.sequence() >= limit {
                return Ok(is_last);
            }
        }
    }
}

/// Restates a value that lies in its key's payload. Returns false for any other.
fn write_small(writer: &mut Writer, key: Key<'_>, payload: &[u8]) -> bool {
    match Head::decode(payload) {
        (Head { layout: Layout::ShortString, deadline, .. }, body) => {
            Effect::on(Op::String, key, encode_deadline(deadline), body).write_to(writer);
        }
        (Head { layout: Layout::Packed(kind), deadline, .. }, body) => {
            // Rows that a replay already has may be out of order.
            Effect::on(Op::Remove, key, 0, &[]).write_to(writer);
            Effect::open(key, kind, deadline).write_to(writer);
            rows::write_packed(writer, kind, &Packed::from_body(body));
        }
        _ => return false,
    }
    true
}
