//! Copying and moving a value to another key.

use sealkv_secure_cache::Need;

use crate::entry::Old;
use crate::extents::{self, EXTENT_LEN, Extents};
use crate::payload::Layout;
use crate::{Key, Keyspace, Result};

/// Whether the source keeps its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transfer {
    /// It does.
    Copy,
    /// It is removed.
    Move,
}

impl Keyspace<'_> {
    /// Gives `to`, which must be another key, the value and deadline of `from`. Returns false if
    /// `from` has no value.
    ///
    /// Storage belongs to one shard, so a large value that moves to another is copied.
    pub fn transfer(&mut self, from: Key<'_>, to: Key<'_>, how: Transfer) -> Result<bool> {
        let source = self.entry(from)?;
        let Some(head) = source.head else { return Ok(false) };
        let mut body = source.body().to_vec();
        let takes_over =
            how == Transfer::Move && self.store().shard_of(from) == self.store().shard_of(to);
        let copied = head.layout.is_owner() && !takes_over;
        if copied {
            let mut copy = Vec::new();
            let result = self.copy_storage(from, to, head.layout, &body, &mut copy);
            body = copy;
            result.inspect_err(|_| self.shard(to).common.graveyard.bury(head.layout, &body))?;
        }
        if let Err(error) = self.entry(to).and_then(|target| target.put(head, &body, Old::Free)) {
            if copied {
                self.shard(to).common.graveyard.bury(head.layout, &body);
            }
            return Err(error);
        }
        if how == Transfer::Move {
            self.entry(from)?.unlink(if takes_over { Old::Keep } else { Old::Free })?;
        }
        Ok(true)
    }

    /// After an error, `copy` refers to all that was copied so far.
    fn copy_storage(
        &mut self,
        from: Key<'_>,
        to: Key<'_>,
        layout: Layout,
        body: &[u8],
        copy: &mut Vec<u8>,
    ) -> Result<()> {
        match layout {
            Layout::ShortString => Ok(()),
            Layout::LongString => self.copy_extents(from, to, Extents::new(body), copy),
        }
    }

    fn copy_extents(
        &mut self,
        from: Key<'_>,
        to: Key<'_>,
        extents: Extents<'_>,
        copy: &mut Vec<u8>,
    ) -> Result<()> {
        let mut need = Need::default();
        Extents::new(&[]).need_for_write(&mut need, 0..extents.len());
        self.shard(to).cache.reserve(&need)?;
        let mut piece = Vec::with_capacity(EXTENT_LEN);
        for start in (0..extents.len()).step_by(EXTENT_LEN) {
            let (source, range) = (self.shard(from), start..extents.len().min(start + EXTENT_LEN));
            piece.clear();
            extents.read(&mut source.cache, &mut source.common.record, range, |bytes| {
                piece.extend_from_slice(bytes)
            })?;
            let target = self.shard(to);
            extents::write(copy, &mut target.cache, &mut target.common.record, start, &piece)?;
        }
        Ok(())
    }
}
