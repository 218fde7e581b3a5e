//! Lists: rows that are known only by their rank.

use std::ops::Range;

use sealkv_btree_index::{Direction, Item, PIECE_LEN};

use super::{Collection, Rows};
use crate::effect::{Effect, Op};
use crate::error::{Error, Result};
use crate::keyspace::Keyspace;
use crate::storage::{Storage, stop_if};

impl Collection<'_> {
    /// Inserts an element, which gets `rank`. That is at most the length.
    #[inline]
    pub fn insert(
        &mut self,
        keyspace: &mut Keyspace<'_>,
        rank: usize,
        element: &[u8],
    ) -> Result<()> {
        self.unpack_for(keyspace, |_| true, element, &[])?;
        match &mut self.rows {
            Rows::Packed(packed) => packed.write(packed.span_of(rank..rank), element, &[]),
            &mut Rows::Trees(trees) => self.note_insertion(keyspace, rank, |keyspace| {
                let Storage { cache, forest, .. } = &mut keyspace.shard(self.key).storage;
                let rank = if rank == self.len { u64::MAX } else { rank as u64 };
                Ok(forest.insert_at(cache, trees.main, rank, 0, [element, &[]])?)
            })?,
        }
        self.note_change(1, 0);
        self.journal_splice(keyspace, Effect::at(Op::InsertAt, rank, element), rank..rank, 1);
        Ok(())
    }

    /// Replaces the element at `rank`, which must exist.
    pub fn replace(
        &mut self,
        keyspace: &mut Keyspace<'_>,
        rank: usize,
        element: &[u8],
    ) -> Result<()> {
        self.unpack_for(keyspace, |_| false, element, &[])?;
        self.save_element(keyspace, rank)?;
        match &mut self.rows {
            Rows::Packed(packed) => packed.write(packed.span_of(rank..rank + 1), element, &[]),
            Rows::Trees(trees) => {
                let Storage { cache, forest, .. } = &mut keyspace.shard(self.key).storage;
                forest
                    .entry_at(cache, trees.main, rank as u64)?
                    .map(|entry| entry.put(0, [element, &[]]))
                    .transpose()?;
            }
        }
        self.note_change(0, 0);
        self.journal_change(keyspace, Effect::at(Op::SetAt, rank, element));
        Ok(())
    }

    /// The first rank, going in `direction` through `ranks`, that holds `element`. It takes no
    /// memory.
    pub fn position(
        &self,
        keyspace: &mut Keyspace<'_>,
        element: &[u8],
        ranks: Range<usize>,
        direction: Direction,
    ) -> Result<Option<usize>> {
        let forward = direction == Direction::Forward;
        match &self.rows {
            Rows::Packed(packed) => {
                let mut found = packed
                    .rows()
                    .enumerate()
                    .filter(|(rank, row)| ranks.contains(rank) && row.member == element);
                Ok(if forward { found.next() } else { found.last() }.map(|(rank, _)| rank))
            }
            Rows::Trees(trees) => {
                let (storage, mut found) = (&mut keyspace.shard(self.key).storage, false);
                let left = storage.scan((trees.main, ranks, direction), |item| {
                    found = holds(item, element)?;
                    Ok::<_, Error>(stop_if(found))
                })?;
                Ok(found.then(|| if forward { left.start - 1 } else { left.end } as usize))
            }
        }
    }
}

fn holds(item: &mut Item<'_>, element: &[u8]) -> Result<bool> {
    if item.value_len() != element.len() {
        return Ok(false);
    }
    for (number, piece) in element.chunks(PIECE_LEN).enumerate() {
        if item.value_piece(number)? != piece {
            return Ok(false);
        }
    }
    Ok(true)
}
