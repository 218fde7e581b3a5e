//! Journaling a collection's changes. Those made in place are journaled as they are made, and those
//! to a copy only once it is saved.

use std::ops::Range;

use sealkv_commit::JournalAccess;

use super::{Collection, Rows};
use crate::effect::{Effect, Op, Sink};
use crate::error::Result;
use crate::keyspace::Keyspace;
use crate::payload::Kind;
use crate::storage::rows::{self, Form};

/// With more bytes of effects than this pending, journaling all the rows costs no more.
const PENDING_LEN: usize = 8 << 10;

pub(super) enum Changes {
    /// The effects so far, on a copy of the key's packed rows.
    Pending(Vec<u8>),
    /// The rows will replace the key's value.
    Whole,
    /// The rows are the key's own. While the journal is still at this point, its last `Open` is
    /// this collection's.
    InPlace(Option<u64>),
}

impl Collection<'_> {
    /// Journals a change that was just made, or keeps it until the collection is saved.
    #[inline]
    pub(super) fn journal_change(&mut self, keyspace: &mut Keyspace<'_>, effect: Effect<'_>) {
        let Some(journal) = &mut keyspace.journal else { return };
        match &mut self.changes {
            Changes::Pending(bytes) if bytes.len() < PENDING_LEN => {
                effect.encode(|piece| bytes.extend_from_slice(piece))
            }
            Changes::Pending(_) | Changes::Whole => self.changes = Changes::Whole,
            Changes::InPlace(_) => {
                self.reopen(journal);
                journal.change(self.key, effect);
                self.changes = Changes::InPlace(Some(journal.writer().sequence()));
            }
        }
    }

    /// Journals a change to a list, whose elements at `ranks` were replaced by `added` others.
    pub(super) fn journal_splice(
        &mut self,
        keyspace: &mut Keyspace<'_>,
        effect: Effect<'_>,
        ranks: Range<usize>,
        added: usize,
    ) {
        self.journal_change(keyspace, effect);
        if self.in_place() {
            keyspace.shard(self.key).tables[self.key.db]
                .backlog
                .note_splice(self.key, ranks, added);
        }
    }

    /// Journals the removal of the rows at `ranks`. The removal must follow, and must not fail.
    pub(super) fn journal_removal(
        &mut self,
        keyspace: &mut Keyspace<'_>,
        ranks: Range<usize>,
    ) -> Result<()> {
        if self.kind == Kind::List {
            let effect = Effect::bare(Op::CutAt, ranks.start, ranks.end);
            self.journal_splice(keyspace, effect, ranks, 0);
            return Ok(());
        }
        let (shard, Some(journal)) =
            keyspace.shard_and_journal(keyspace.partition().number_of(self.key.hash))
        else {
            return Ok(());
        };
        match (&self.rows, &mut self.changes) {
            (Rows::Packed(packed), Changes::Pending(bytes)) => {
                for row in packed.rows().take(ranks.end).skip(ranks.start) {
                    Effect::row(Op::DropRow, row.member, &[]).encode(|piece| bytes.extend(piece));
                }
            }
            (Rows::Trees(trees), Changes::InPlace(_)) => {
                self.reopen(journal);
                let tree = (self.kind, trees.ranked());
                rows::write_removals(&mut shard.storage, journal.writer(), tree, ranks)?;
                journal.note_change(Some(self.key.hash));
            }
            _ => {}
        }
        Ok(())
    }

    /// Journals a copy that has just become the key's value.
    #[inline]
    pub(super) fn journal_saved(&self, keyspace: &mut Keyspace<'_>) -> Result<()> {
        let (shard, Some(journal)) =
            keyspace.shard_and_journal(keyspace.partition().number_of(self.key.hash))
        else {
            return Ok(());
        };
        if !matches!(self.changes, Changes::Pending(_)) {
            journal.write(Effect::on(Op::Remove, self.key, 0, &[]));
        }
        self.reopen(journal);
        let writer = journal.writer();
        match (&self.changes, &self.rows) {
            (Changes::Pending(bytes), _) => writer.append(bytes),
            (_, Rows::Packed(packed)) => rows::write_packed(writer, self.kind, packed),
            (_, Rows::Trees(trees)) => {
                let storage = &mut shard.storage;
                rows::write_tree(storage, writer, (Form::of(self.kind), trees.main), 0, u64::MAX)?;
                if let Some(timers) = trees.timers {
                    let half = storage.forest.len(&mut storage.cache, timers)? / 2;
                    rows::write_tree(storage, writer, (Form::TIMERS, timers), half, u64::MAX)?;
                }
            }
        }
        journal.note_change(Some(self.key.hash));
        Ok(())
    }

    pub(super) fn in_place(&self) -> bool {
        matches!(self.changes, Changes::InPlace(_))
    }

    fn reopen(&self, journal: &mut JournalAccess<'_>) {
        if !matches!(self.changes, Changes::InPlace(Some(at)) if at == journal.writer().sequence())
        {
            journal.write(Effect::open(self.key, self.kind, self.deadline));
        }
    }
}
