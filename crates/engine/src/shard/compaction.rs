//! Active defragmentation: freeing pages that only a few long-lived keys still use.
//!
//! A page holds sealed values of one size class. After removals, or when the sizes in use change, a few
//! values could keep their pages for ever. So a pass over all the data moves them into fewer pages.

use std::ops::ControlFlow;

use sealkv_btree_index::{Direction, Tree};
use sealkv_budget::Buffer;

use super::Shard;
use crate::error::{Error, Result};
use crate::key::{Database, Key, TABLES};
use crate::payload::{Head, Layout, OWNER};
use crate::storage::index::Index;
use crate::storage::{Storage, extents};

/// A pass begins when fragmentation has grown by the memory in use divided by this.
const WASTE_DIVISOR: usize = 16;
/// Less fragmentation than this is not worth a pass.
const MIN_WASTE: usize = 1 << 20;
/// The work of one step: about half a millisecond.
const STEP: usize = 1 << 16;

#[derive(Default)]
pub(crate) struct Compaction {
    pass: Option<Pass>,
    /// The least waste since the last pass. Another pass could not free that much of it.
    floor: usize,
}

/// Data changes between steps, so a pass may miss some of it or meet some twice. Neither does harm.
#[derive(Default)]
struct Pass {
    db: Database,
    /// The next bucket of a hash table, or the next rank of an ordered one.
    next: u64,
    /// Keys whose values have storage of their own. The last is in progress.
    owners: Vec<Buffer>,
    /// Which of that value's trees is in progress, and the next rank in it.
    within: (usize, u64),
}

impl Shard {
    /// Does one step of a pass, if one is due. Returns true if more is waiting.
    pub fn compact(&mut self) -> Result<bool> {
        // Moving a node would undo a paused copy.
        if self.storage.forest.has_guard() {
            return Ok(false);
        }
        let (cache, progress) = (&self.storage.cache, &mut self.compaction);
        let waste = cache.fragmented_bytes();
        progress.floor = progress.floor.min(waste);
        let is_due =
            waste - progress.floor > MIN_WASTE.max(cache.stats().used_bytes / WASTE_DIVISOR);
        let Some(mut pass) = progress.pass.take().or_else(|| is_due.then(Pass::default)) else {
            return Ok(false);
        };
        let limit = self.storage.work() + STEP;
        while pass.db < TABLES {
            if self.storage.work() >= limit {
                self.compaction.pass = Some(pass);
                return Ok(true);
            } else if let Some(key) = pass.owners.last() {
                let within = self.compact_value(pass.db, key, pass.within, limit)?;
                pass.owners.pop_if(|_| within.is_none());
                pass.within = within.unwrap_or_default();
            } else {
                let next = self.compact_keys(pass.db, pass.next, &mut pass.owners)?;
                (pass.db, pass.next) = next.map_or((pass.db + 1, 0), |next| (pass.db, next));
            }
        }
        self.compaction.floor = self.storage.cache.fragmented_bytes();
        Ok(false)
    }

    /// Compacts a bucket or a leaf of a table. Returns the next, unless the table has ended.
    fn compact_keys(
        &mut self,
        db: Database,
        at: u64,
        owners: &mut Vec<Buffer>,
    ) -> Result<Option<u64>> {
        let Storage { cache, forest, scratch } = &mut self.storage;
        // With no memory for a key, its value is left for a later pass.
        let mut note_owner = |key: &[u8]| {
            let mut copy = self.tree_key.empty();
            owners.extend(copy.extend(key).map(|()| copy));
        };
        Ok(match &mut self.tables[db].index {
            Index::Hash(index) => {
                index.compact(cache, scratch, at as usize, OWNER, note_owner)?.then_some(at + 1)
            }
            Index::Ordered(None) => None,
            Index::Ordered(Some(tree)) => {
                let next = forest.compact(cache, tree, at)?;
                forest.scan(cache, *tree, at..next.unwrap_or(at), Direction::Forward, |item| {
                    if item.marks() & OWNER != 0 {
                        note_owner(item.key()?);
                    }
                    Ok::<_, Error>(ControlFlow::Continue(()))
                })?;
                next
            }
        })
    }

    /// Compacts whatever `bytes` holds now, until the work has reached `limit`. Returns where to go
    /// on, unless the value has ended.
    fn compact_value(
        &mut self,
        db: Database,
        bytes: &[u8],
        (mut number, mut rank): (usize, u64),
        limit: usize,
    ) -> Result<Option<(usize, u64)>> {
        let key = Key { db, bytes, hash: self.hashes.keys.hash(bytes) };
        let (index, storage) = (&mut self.tables[db].index, &mut self.storage);
        let Some(old) = index.find(storage, key)?.payload().map(<[u8]>::to_vec) else {
            return Ok(None);
        };
        let (head, body) = Head::decode(&old);
        let (mut new, mut left) = (body.to_vec(), None);
        if head.layout == Layout::LongString {
            extents::relocate(&mut new, &mut storage.cache, &mut self.state.extent_buffer)?;
        } else if let Layout::Trees(_) = head.layout {
            while let Some(root) = new.as_chunks_mut().0.get_mut(number) {
                if storage.work() >= limit {
                    left = Some((number, rank));
                    break;
                }
                let mut tree = Tree::from_bytes(*root);
                let next = storage.forest.compact(&mut storage.cache, &mut tree, rank)?;
                *root = tree.to_bytes();
                (number, rank) = next.map_or((number + 1, 0), |next| (number, next));
            }
        }
        if new != body {
            // It is as long as it was, so this needs no memory.
            index.find(storage, key)?.put(head.marks(), [&old[..head.len()], &new])?;
        }
        Ok(left)
    }
}
