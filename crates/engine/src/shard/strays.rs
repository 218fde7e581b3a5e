//! Removing the keys of slots that are not the partition's, in the background.

use std::ops::{Bound, ControlFlow};

use sealkv_btree_index::Direction;
use sealkv_commit::JournalAccess;
use sealkv_hash_index::Position;
use sealkv_policy::DATABASES;

use super::Shard;
use crate::error::{Error, Result};
use crate::key::{Database, Key};
use crate::storage::Storage;
use crate::storage::index::Index;

/// The keys that one step looks at, and their bytes.
const STEP: usize = 256;
const STEP_BYTES: usize = 128 << 10;

/// How far a shard's pass over all its keys has come.
#[derive(Clone, Default)]
pub(crate) struct Purge {
    db: Database,
    /// The next bucket of a hash index, or the last key of an ordered one.
    position: Position,
    last: Option<Vec<u8>>,
}

impl Shard {
    /// Does a step of any purge. Returns true once, when that has ended.
    pub fn purge(&mut self, mut journal: Option<&mut JournalAccess<'_>>) -> Result<bool> {
        let Some(purge) = self.purge.clone() else { return Ok(false) };
        let (db, mut keys) = (purge.db, Vec::new());
        let next = self.list(purge, &mut keys)?;
        keys.retain(|key| !self.state.holding(key).is_held());
        for bytes in &keys {
            // With no time, none counts as expired, and nobody is told of it.
            let key = Key { db, bytes, hash: self.hashes.keys.hash(bytes) };
            self.entry(key, 0, journal.as_deref_mut())?.remove()?;
        }
        self.purge =
            next.or((db + 1 < DATABASES).then(|| Purge { db: db + 1, ..Purge::default() }));
        Ok(self.purge.is_none())
    }

    /// Lists the next keys of a database, and returns where it goes on.
    fn list(&mut self, mut purge: Purge, keys: &mut Vec<Vec<u8>>) -> Result<Option<Purge>> {
        let mut bytes = 0;
        if let Index::Ordered(Some(tree)) = self.tables[purge.db].index {
            let Storage { cache, forest, .. } = &mut self.storage;
            let after = purge.last.as_deref().map_or(Bound::Unbounded, Bound::Excluded);
            let ranks = forest.ranks(cache, tree, after, Bound::Unbounded)?;
            forest.scan(cache, tree, ranks, Direction::Forward, |item| {
                let key = item.key()?;
                bytes += key.len();
                keys.push(key.to_vec());
                Ok::<_, Error>(if keys.len() < STEP && bytes < STEP_BYTES {
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(())
                })
            })?;
            return Ok(keys.last().map(|last| Purge { last: Some(last.clone()), ..purge }));
        }
        for _ in 0..STEP / 4 {
            let next = self.scan_bucket(purge.db, purge.position, |key, _| {
                bytes += key.len();
                keys.push(key.to_vec());
                Ok::<_, Error>(())
            })?;
            let Some(next) = next else { return Ok(None) };
            purge.position = next;
            if bytes >= STEP_BYTES {
                break;
            }
        }
        Ok(Some(purge))
    }
}
