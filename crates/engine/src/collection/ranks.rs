//! Rows by their rank, in a collection of any kind.

use std::ops::{ControlFlow, Range};

use sealkv_btree_index::Direction;
use sealkv_budget::Buffer;

use super::{Changes, Collection, PACKED_ITEM_LEN, PREFIX_LEN, Rows, Trees};
use crate::batch::Batch;
use crate::error::{Error, Result, VisitError};
use crate::keyspace::Keyspace;
use crate::payload::Kind;
use crate::score::Score;
use crate::shard::Shard;
use crate::storage::packed::Packed;
use crate::storage::{Storage, stop_if};

/// The size at which a batch of rows is full.
pub(super) const BATCH_LEN: usize = 256 << 10;
const BATCH_ROWS: usize = 512;
/// Rows that an estimate of memory looks at.
const SAMPLED_ROWS: u64 = 64;

impl Collection<'_> {
    /// Passes the member and the value of the rows at these ranks to `visit`. A list's elements are
    /// members, and a sorted set's values are for [`Score::of`].
    pub fn visit<E: From<Error>>(
        &self,
        keyspace: &mut Keyspace<'_>,
        ranks: Range<usize>,
        direction: Direction,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        self.visit_until(keyspace, ranks, direction, |member, value| {
            visit(member, value).map(ControlFlow::Continue)
        })
    }

    /// Refills `batch` with the first few rows of `ranks`, each as its member and then its value,
    /// and takes them off `ranks`. Returns false if there were none.
    pub fn next_batch(
        &self,
        keyspace: &mut Keyspace<'_>,
        ranks: &mut Range<usize>,
        batch: &mut Batch,
    ) -> Result<bool> {
        batch.clear();
        let first = ranks.start..ranks.end.min(ranks.start + BATCH_ROWS);
        self.visit_until(keyspace, first, Direction::Forward, |member, value| {
            batch.push(member)?;
            batch.push(value)?;
            Ok::<_, Error>(stop_if(batch.size() >= BATCH_LEN))
        })?;
        ranks.start += batch.len() / 2;
        Ok(!batch.is_empty())
    }

    /// Removes the rows at these ranks, which must exist.
    pub fn remove_ranks(&mut self, keyspace: &mut Keyspace<'_>, ranks: Range<usize>) -> Result<()> {
        if ranks.is_empty() {
            return Ok(());
        } else if ranks.len() == self.len {
            // Saving removes the key, which frees its trees in the background.
            (self.rows, self.changes) = (Rows::Packed(Packed::EMPTY), Changes::Whole);
            self.note_change(0, ranks.len());
            return Ok(());
        }
        self.cut_ranks(keyspace, ranks)
    }

    /// Removes those rows in place, even if they are all that there are.
    pub(crate) fn cut_ranks(
        &mut self,
        keyspace: &mut Keyspace<'_>,
        ranks: Range<usize>,
    ) -> Result<()> {
        let (mut members, mut keys_len) = (Buffer::new(&keyspace.partition().budget), 0);
        if let Rows::Trees(Trees { by_score: Some(by_score), .. }) = self.rows {
            keys_len = keyspace.shard(self.key).reserve_for_members(
                by_score,
                ranks.clone(),
                &mut members,
            )?;
        }
        self.save_ranks(keyspace, ranks.clone())?;
        self.journal_removal(keyspace, ranks.clone())?;
        match &mut self.rows {
            Rows::Packed(packed) => packed.remove(packed.span_of(ranks.clone()), ranks.len()),
            Rows::Trees(trees) => {
                let shard = keyspace.shard(self.key);
                if let Some(by_score) = trees.by_score {
                    shard.remove_members(
                        trees.main,
                        by_score,
                        ranks.clone(),
                        (&mut members, keys_len),
                    )?;
                }
                let Shard { storage: Storage { cache, forest, .. }, state, .. } = shard;
                let ranks = ranks.start as u64..ranks.end as u64;
                forest.remove_ranks(cache, trees.ranked(), ranks, |it| {
                    state.lazy_free.push_tree(it)
                })?;
            }
        }
        self.note_change(0, ranks.len());
        Ok(())
    }

    /// The untrusted memory that its trees take. That of long rows is estimated from the last
    /// few, which in a stream are entries.
    pub fn tree_bytes(&self, keyspace: &mut Keyspace<'_>) -> Result<u64> {
        let Rows::Trees(trees) = &self.rows else { return Ok(0) };
        let (Storage { cache, forest, .. }, len) =
            (&mut keyspace.shard(self.key).storage, self.len as u64);
        trees.all().try_fold(0, |total, tree| {
            let (sampled, mut outside) = (len.clamp(1, SAMPLED_ROWS), 0);
            forest.scan(
                cache,
                tree,
                len.saturating_sub(sampled)..len,
                Direction::Forward,
                |item| {
                    let lens = [item.key_len(), item.value_len()].into_iter();
                    outside +=
                        lens.filter(|&len| len > PREFIX_LEN + PACKED_ITEM_LEN).sum::<usize>();
                    Ok::<_, Error>(ControlFlow::Continue(()))
                },
            )?;
            Ok(total + forest.node_bytes(cache, tree)? + outside as u64 / sampled * len)
        })
    }

    #[inline]
    fn visit_until<E: From<Error>>(
        &self,
        keyspace: &mut Keyspace<'_>,
        ranks: Range<usize>,
        direction: Direction,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>, E>,
    ) -> Result<(), E> {
        self.note_search(keyspace);
        let trees = match &self.rows {
            Rows::Trees(trees) => trees,
            Rows::Packed(packed) => {
                let mut rows = packed.rows().take(ranks.end).skip(ranks.start);
                let mut reversed: Vec<_> = if direction == Direction::Backward && ranks.len() > 1 {
                    rows.by_ref().collect()
                } else {
                    Vec::new()
                };
                while let Some(row) = rows.next().or_else(|| reversed.pop())
                    && visit(row.member, row.value)?.is_continue()
                {}
                return Ok(());
            }
        };
        let storage = &mut keyspace.shard(self.key).storage;
        let scanned = storage.scan((trees.ranked(), ranks, direction), |item| {
            let (key, value, _) = item.parts()?;
            let (member, value) = match self.kind {
                Kind::List => (value, key),
                Kind::SortedSet => (&key[Score::LEN..], &key[..Score::LEN]),
                kind => (&key[kind.hash_len()..], value),
            };
            visit(member, value).map_err(VisitError)
        });
        scanned.map(drop).map_err(|VisitError(error)| error)
    }
}
