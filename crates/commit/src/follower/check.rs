//! Verifying the journal ahead of the record, so that the keeper may count this host as holding it.
//!
//! Without this, the primary's host could send rubbish, let it be counted, and destroy the only copy.

use sealkv_journal::{Reader, Refusal};
use sealkv_protocol::record::Position;

use crate::Committer;
use crate::replay::STEP_BYTES;

/// A host can make up a mark, and any number of headers before it. No two commits lie further apart.
const MOST_SEGMENTS: usize = 4096;

/// It applies nothing.
#[derive(Default)]
pub(super) struct Checker {
    reader: Option<Reader>,
    /// Where the reader is aimed, until it gets there.
    goal: Option<Position>,
    held: Option<Position>,
}

impl Checker {
    /// The last mark up to which all is verified.
    pub fn held(&self) -> Option<Position> {
        self.held
    }

    pub fn reader(&self) -> Option<&Reader> {
        self.reader.as_ref()
    }

    /// Reads on towards `mark`, from no further back than the replay has come. Returns whether there
    /// is more to read.
    pub fn step(
        &mut self,
        committer: &Committer,
        replayed: &Reader,
        mark: Option<Position>,
    ) -> Result<bool, Refusal> {
        if self.reader.take_if(|it| it.sequence() < replayed.sequence()).is_some() {
            self.goal = None;
        }
        let Some(goal) = self.goal.or(mark).filter(|&goal| Some(goal) != self.held) else {
            return Ok(false);
        };
        let reader = self.reader.get_or_insert_with(|| replayed.clone());
        if goal.sequence < reader.sequence() {
            return Ok(false);
        } else if self.goal.take().is_none() {
            reader.aim(goal, committer.keys(), MOST_SEGMENTS)?;
        }
        let limit = reader.sequence() + STEP_BYTES;
        while reader.sequence() < limit {
            if reader.next_batch()?.is_none() {
                self.held = Some(goal);
                return Ok(mark.is_some_and(|mark| mark != goal));
            }
        }
        self.goal = Some(goal);
        Ok(true)
    }
}
