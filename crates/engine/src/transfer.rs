//! Copying and moving a value to another key.

use sealkv_btree_index::Tree;
use sealkv_secure_cache::Need;

use crate::effect::{Effect, Op, Sink};
use crate::error::Result;
use crate::key::Key;
use crate::keyspace::Keyspace;
use crate::keyspace::copies::Pause;
use crate::payload::Layout;
use crate::shard::entry::{New, Old};
use crate::storage::extents::{self, EXTENT_LEN, Extents};
use crate::undo::Undo;

/// Whether the source keeps its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transfer {
    /// The source stays.
    Copy,
    /// It is removed.
    Move,
}

impl Keyspace<'_> {
    /// Gives `to`, which must be another key, the value and deadline of `from`. Returns false if
    /// `from` has no value.
    ///
    /// Storage belongs to one shard, so a large value that moves to another is copied. With a place
    /// to `pause`, it may return none. Then nothing has changed, and it must be called again.
    pub fn transfer(
        &mut self,
        from: Key<'_>,
        to: Key<'_>,
        how: Transfer,
        pause: Pause<'_>,
    ) -> Result<Option<bool>> {
        let source = self.entry(from)?;
        let Some(head) = source.head else { return Ok(Some(false)) };
        let body = source.body().to_vec();
        let takes_over = head.layout.is_owner()
            && how == Transfer::Move
            && self.partition().shard_of(from.hash) == self.partition().shard_of(to.hash);
        match head.layout {
            Layout::LongString if !takes_over => {
                let mut copy = Vec::new();
                let copied = self.copy_extents(from, to, Extents::new(&body), &mut copy);
                if let Err(error) = copied.and_then(|()| self.entry(to)?.put(head, &copy, New::Own))
                {
                    return Extents::new(&copy)
                        .free(&mut self.shard(to).storage.cache)
                        .and(Err(error));
                }
            }
            Layout::Trees(_) if !takes_over => {
                let trees =
                    Vec::from_iter(body.as_chunks().0.iter().map(|&it| Tree::from_bytes(it)));
                let Some(copies) = self.copy_trees(&trees, [from, to], pause)? else {
                    return Ok(None);
                };
                let body = Vec::from_iter(copies.iter().flat_map(|tree| tree.to_bytes()));
                self.entry(to)?.put(head, &body, New::Own)?;
                copies.into_iter().for_each(|tree| self.mark_tree_saved(to, tree));
            }
            _ => {
                self.entry(to)?.put(head, &body, if takes_over { New::Taken } else { New::Own })?
            }
        }
        if let Some(log) = self.shard(from).state.undo.as_mut().filter(|_| takes_over) {
            log.stack.push(Undo::Moved { db: from.db, to: to.db }, from.bytes, to.bytes)?;
        }
        if how == Transfer::Move {
            self.entry(from)?.unlink(if takes_over { Old::Keep } else { Old::Free })?;
        }
        if let Some(journal) = &mut self.journal {
            let op = if how == Transfer::Move { Op::Move } else { Op::Copy };
            journal.change(from, Effect::on(op, from, to.db as u64, to.bytes));
            journal.note_change(Some(to.hash));
        }
        self.restate_transferred(to).map(|()| Some(true))
    }

    /// After an error, `copy` refers to all that was copied so far.
    fn copy_extents(
        &mut self,
        from: Key<'_>,
        to: Key<'_>,
        extents: Extents<'_>,
        copy: &mut Vec<u8>,
    ) -> Result<()> {
        let mut need = Need::default();
        Extents::new(&[]).need_for_write(&mut need, 0..extents.len());
        self.shard(to).storage.cache.reserve(&need)?;
        let mut piece = Vec::with_capacity(EXTENT_LEN);
        for start in (0..extents.len()).step_by(EXTENT_LEN) {
            let (source, range) = (self.shard(from), start..extents.len().min(start + EXTENT_LEN));
            piece.clear();
            extents.read(
                &mut source.storage.cache,
                &mut source.state.extent_buffer,
                range,
                |bytes| piece.extend_from_slice(bytes),
            )?;
            let target = self.shard(to);
            extents::write(
                copy,
                &mut target.storage.cache,
                &mut target.state.extent_buffer,
                start,
                &piece,
            )?;
        }
        Ok(())
    }
}
