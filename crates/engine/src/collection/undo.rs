//! Noting how to undo changes to rows. Only those made in place need it: a copy replaces its key's
//! whole payload, which the log then saves.

use std::ops::Range;

use sealkv_btree_index::Direction;

use super::Collection;
use crate::error::{Error, Result};
use crate::keyspace::Keyspace;
use crate::payload::Kind;
use crate::shard::undo_log::UndoLog;
use crate::undo::Undo;

impl Collection<'_> {
    /// Saves the row of `member`, or its absence. Undoing that does no harm if it stays as it is.
    pub(super) fn save_member(&self, keyspace: &mut Keyspace<'_>, member: &[u8]) -> Result<()> {
        self.with_log(keyspace, |keyspace, log| {
            let mut save = |undo, value: &[u8]| log.save_row(self.key, undo, member, value);
            let saved = self.get(keyspace, member, |value| save(Undo::Row, value))?;
            saved.unwrap_or_else(|| save(Undo::NoRow, &[]))
        })
    }

    /// Saves a field's deadline. Undoing that does no harm if it stays as it is.
    pub(super) fn save_timer(
        &self,
        keyspace: &mut Keyspace<'_>,
        field: &[u8],
        deadline: Option<u64>,
    ) -> Result<()> {
        self.with_log(keyspace, |_, log| {
            log.save_row(self.key, Undo::Timer { deadline }, field, &[])
        })
    }

    /// Saves the element of a list that is about to be replaced. Undoing that does no harm if it
    /// stays as it is.
    pub(super) fn save_element(&self, keyspace: &mut Keyspace<'_>, rank: usize) -> Result<()> {
        self.with_log(keyspace, |keyspace, log| {
            self.visit(keyspace, rank..rank + 1, Direction::Forward, |element, _| {
                log.save_row(self.key, Undo::Replaced { rank }, element, &[])
            })
        })
    }

    /// Saves the rows at `ranks`, or none of them. Their removal must follow, and must not fail.
    pub(super) fn save_ranks(
        &self,
        keyspace: &mut Keyspace<'_>,
        ranks: Range<usize>,
    ) -> Result<()> {
        let undo =
            if self.kind == Kind::List { Undo::Removed { rank: ranks.start } } else { Undo::Row };
        self.with_log(keyspace, |keyspace, log| {
            let (mut count, mut longest) = (0, 0);
            let saved = self.visit(keyspace, ranks, Direction::Forward, |member, value| {
                log.save_row(self.key, undo, member, value)?;
                (count, longest) = (count + 1, longest.max(member.len()));
                Ok(())
            });
            // Putting a member back takes as much of the enclave as removing it by name.
            let named = (self.kind != Kind::List).then_some(longest);
            let saved = saved.and_then(|()| self.reserve_for_removal(keyspace, named.into_iter()));
            saved.or_else(|error| log.retract(count).and(Err(error)))
        })
    }

    /// Has `insert` add an element to a list at `rank`, and notes that if it does.
    pub(super) fn note_insertion(
        &self,
        keyspace: &mut Keyspace<'_>,
        rank: usize,
        insert: impl FnOnce(&mut Keyspace<'_>) -> Result<()>,
    ) -> Result<()> {
        self.with_log(keyspace, |_, log| {
            log.save_row(self.key, Undo::Inserted { rank }, &[], &[])
        })?;
        insert(keyspace)
            .or_else(|error| self.with_log(keyspace, |_, log| log.retract(1)).and(Err(error)))
    }

    #[inline]
    fn with_log(
        &self,
        keyspace: &mut Keyspace<'_>,
        save: impl FnOnce(&mut Keyspace<'_>, &mut UndoLog) -> Result<()>,
    ) -> Result<()> {
        let Some(mut log) = keyspace.shard(self.key).state.undo.take_if(|_| self.in_place()) else {
            return Ok(());
        };
        let result = save(keyspace, &mut log);
        keyspace.shard(self.key).state.undo = Some(log);
        // `OutOfMemory` promises that nothing changed, so the command would be retried. But other
        // rows may have changed already, and what is lacking is enclave memory for a long row.
        result.map_err(|error| if error == Error::OutOfMemory { Error::OverBudget } else { error })
    }
}
