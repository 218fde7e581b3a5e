//! A checkpoint's progress through one table.

use std::ops::Range;

use sealkv_budget::Buffer;
use sealkv_hash_index::Position;

use crate::key::Key;

/// What a checkpoint has yet to restate of one table. It moves with the table.
#[derive(Default)]
pub(crate) struct Backlog {
    pub keys: Option<Cursor>,
    /// The keys of values that go in pieces. The first is in progress.
    pub large: Vec<Buffer>,
    pub progress: Progress,
}

pub(crate) enum Cursor {
    Hash(Position),
    /// The least key that is left.
    Ordered(Vec<u8>),
}

/// How much of a large value is restated.
#[derive(Default)]
pub(crate) struct Progress {
    /// The bytes of a string, or the elements of a list.
    pub done: u64,
    /// No row that is left has a lesser key.
    pub next: Vec<u8>,
    /// Whether those rows are a hash's timers, which follow its fields.
    pub is_at_timers: bool,
}

impl Backlog {
    /// Corrects the progress through the list at `key`, whose `ranks` were replaced by `added`
    /// elements.
    pub fn note_splice(&mut self, key: Key<'_>, ranks: Range<usize>, added: usize) {
        let done = self.progress.done as usize;
        if ranks.start < done && self.large.first().is_some_and(|first| **first == *key.bytes) {
            self.progress.done = (done + added - (ranks.end.min(done) - ranks.start)) as u64;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_none() && self.large.is_empty()
    }
}
