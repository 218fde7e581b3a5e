//! Having the host copy the primary's files, and trying again when that fails.

use sealkv_authority::Uptime;
use sealkv_boundary::disk::{Copied, Fetch, File, Request};
use sealkv_journal::Mark;
use sealkv_protocol::message::Source;
use sealkv_protocol::record::{Position, Term};

use crate::Committer;

/// The pause between two tries doubles from the first of these to the second, until one gets anywhere.
const PAUSE_MILLIS: (u64, u64) = (50, 1_600);

#[derive(Default)]
pub(super) struct Fetcher {
    source: Option<Source>,
    /// The number of the last fetch, and whether it is still under way.
    number: u64,
    is_running: bool,
    /// What the host says of it.
    bytes: u64,
    mark: Option<Position>,
    /// Tries since there was last progress, and when the next is due.
    tries: u32,
    due: Uptime,
}

impl Fetcher {
    /// A fetch from another source, or from an earlier term, is no longer waited for.
    pub fn set_source(&mut self, source: Option<Source>, is_new_term: bool) {
        if is_new_term || source != self.source {
            *self = Self { source, number: self.number, ..Self::default() };
        }
    }

    pub fn is_due(&self, now: Uptime) -> bool {
        !self.is_running && now >= self.due
    }

    /// Has the files copied from this place on, if there is anywhere to copy them from.
    pub fn begin(&mut self, committer: &Committer, (file, offset): (File, u64), now: Uptime) {
        self.tries = self.tries.saturating_add(1);
        let Some(Source { address, pass }) = &self.source else { return self.pause(now) };
        (self.number, self.is_running, self.bytes, self.mark) = (self.number + 1, true, 0, None);
        let (number, worker) = (self.number, committer.link_worker() as u64);
        let fetch = Fetch { number, worker, file, offset, source: address, pass: *pass };
        committer.disk.submit(Request::Fetch(fetch));
    }

    /// Takes the host's word. A mark of another term than `term` may name what will never be recorded.
    pub fn note(&mut self, copied: Copied<'_>, term: Term, now: Uptime) {
        if self.is_running && copied.number == self.number {
            let mark = Mark::decode(copied.mark).filter(|mark| mark.term == term);
            (self.bytes, self.mark) = (copied.bytes, mark.and_then(|it| Some(it.head?.end)));
            if copied.has_ended {
                self.pause(now);
            }
        }
    }

    /// Has another fetch take the place of one whose bytes were refused.
    pub fn give_up(&mut self, now: Uptime) {
        self.mark = None;
        if self.is_running {
            self.pause(now);
        }
    }

    pub fn note_progress(&mut self) {
        self.tries = 0;
    }

    pub fn has_tried(&self) -> bool {
        self.tries > 0
    }

    /// Whether a fetch is under way, and has yet to bring the journal up to this sequence number.
    pub fn is_short_of(&self, sequence: u64) -> bool {
        self.is_running && self.mark.map_or(0, |mark| mark.sequence) < sequence
    }

    /// How far the host says that its disk holds the journal.
    pub fn mark(&self) -> Option<Position> {
        self.mark
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    fn pause(&mut self, now: Uptime) {
        let (least, most) = PAUSE_MILLIS;
        (self.is_running, self.due) = (false, now + (least << self.tries.min(8)).min(most));
    }
}
