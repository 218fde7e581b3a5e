//! When a checkpoint begins, and how fast it goes beside the writes.

use std::sync::atomic::Ordering::Relaxed;

use sealkv_authority::{TICK_MILLIS, UnixMillis, Uptime};
use sealkv_policy::Durability;
use sealkv_protocol::record::{Head, Segment};
use sealkv_sync::lock;

use crate::Committer;
use crate::data::Data;
use crate::tickets::{Journal, Ticket};

/// A step restates twice what clients wrote since the last, so that the checkpoint ends. These are the
/// least and the most.
const STEP_BYTES: (u64, u64) = (64 << 10, 512 << 10);
/// At most twice this is restated and not yet synced, so that no commit waits long behind it.
const SYNC_BYTES: u64 = 2 << 20;
/// Each start adds a segment. With this many more than the data needs, a checkpoint replaces them.
const MOST_SEGMENTS: usize = 64;
const SEGMENT_BYTES: u64 = 256 << 20;

/// Counts checkpoints, since the start.
#[derive(Clone, Copy, Default)]
pub struct Saves {
    wanted: u64,
    begun: u64,
    /// How many are committed.
    pub done: u64,
    /// When the last was committed, or with none yet, zero.
    last_millis: UnixMillis,
    /// The commit that will complete the last one begun.
    ending: Option<Ticket>,
}

pub(crate) struct Checkpointer {
    running: Option<Run>,
    /// Whether earlier starts have left too many segments.
    is_fragmented: bool,
    /// When it last checked whether a checkpoint is due.
    checked: Uptime,
}

struct Run {
    manifest: Segment,
    /// Where the journal ended after the last step.
    sequence: u64,
    /// What was restated since `syncing` was issued.
    restated: u64,
    syncing: Ticket,
    /// What was committed at the last step.
    committed: Ticket,
}

impl Saves {
    /// Whether one has been asked for or begun, and is not yet committed.
    pub fn is_pending(&self) -> bool {
        self.done < self.wanted.max(self.begun)
    }

    pub(crate) fn note_committed(&mut self, ticket: Ticket, now: UnixMillis) {
        if self.ending.take_if(|ending| *ending <= ticket).is_some() {
            (self.done, self.last_millis) = (self.begun, now);
        }
    }
}

impl Committer {
    /// The checkpoints so far.
    pub fn saves(&self) -> Saves {
        *lock(&self.saves)
    }

    /// When the last checkpoint was committed, or if there has been none, when the store started.
    pub fn last_save(&self) -> UnixMillis {
        self.saves().last_millis.max(self.authority.lease.first_time())
    }

    /// Whether the disk has room for another copy of the data.
    pub fn has_room_to_save(&self) -> bool {
        self.data().is_some_and(|data| self.free_bytes.load(Relaxed) > data.checkpoint_bytes())
    }

    /// Asks for a checkpoint that begins after now. It is done when [`Saves::done`] reaches the result.
    pub fn request_save(&self) -> u64 {
        let saves = &mut lock(&self.saves);
        saves.wanted = saves.begun + 1;
        saves.wanted
    }
}

impl Checkpointer {
    pub fn new(head: Option<Head>, segments: usize) -> Self {
        let needed = head.map_or(0, |head| head.bytes() / SEGMENT_BYTES) as usize;
        Self { running: None, is_fragmented: segments > needed + MOST_SEGMENTS, checked: 0 }
    }

    /// Returns whether the next step should follow at once.
    pub fn step(
        &mut self,
        committer: &Committer,
        data: &dyn Data,
        mut log: impl FnMut(&str),
    ) -> bool {
        let Some(journal) = data.journal().filter(|_| !committer.is_disk_full()) else {
            return false;
        };
        let Some(run) = &mut self.running else {
            if self.is_due(committer, data) {
                // Counted first, so that whoever asks from now on waits for the next one.
                lock(&committer.saves).begun += 1;
                self.running = data.begin_checkpoint().map(|manifest| Run {
                    manifest,
                    sequence: manifest.first,
                    restated: 0,
                    syncing: 0,
                    committed: 0,
                });
                self.is_fragmented = false;
            }
            return self.running.is_some();
        };
        if run.restated >= SYNC_BYTES {
            if lock(&committer.pipeline).commits.synced().ticket < run.syncing {
                return false;
            }
            (run.restated, run.syncing) = (0, committer.expedite(journal.issue()));
        }
        let before = journal.writer().sequence();
        let (owed, committed) = (2 * (before - run.sequence), committer.committed().ticket());
        // All that is restated while a client waits for a commit would lengthen its next one.
        let is_awaited = journal.issued() > committed.max(run.syncing)
            && committer.authority.durability() != Durability::EverySecond;
        if is_awaited && committed == run.committed && owed < STEP_BYTES.0 {
            return false;
        }
        run.committed = committed;
        let bytes = owed.clamp(STEP_BYTES.0, STEP_BYTES.1);
        let is_finished = data.continue_checkpoint(run.manifest, bytes);
        run.sequence = journal.writer().sequence();
        run.restated += run.sequence - before;
        let saves = &mut lock(&committer.saves);
        match is_finished {
            Some(false) => return true,
            Some(true) => {
                saves.ending = Some(committer.expedite(journal.issue()));
                log(&format!("wrote a checkpoint of {} bytes", run.sequence - run.manifest.first));
            }
            None => (saves.wanted, saves.begun) = (saves.wanted.max(saves.begun), saves.begun - 1),
        }
        self.running = None;
        false
    }

    fn is_due(&mut self, committer: &Committer, data: &dyn Data) -> bool {
        let (authority, saves) = (&committer.authority, committer.saves());
        let (is_wanted, now) = (saves.wanted > saves.begun, authority.lease.uptime());
        if saves.done < saves.begun || !is_wanted && now.saturating_sub(self.checked) < TICK_MILLIS
        {
            return false;
        }
        self.checked = now;
        let Some(settings) = authority.settings() else { return false };
        let head = committer.recorded_head();
        let is_outdated =
            head.is_some_and(|it| it.manifest.generation < committer.key_generation());
        let least = settings.checkpoint_after.min(committer.free_bytes.load(Relaxed) / 2);
        let abandoned = data.journal().and_then(Journal::try_writer).map_or(0, |it| it.abandoned());
        let len = head.map_or(0, |head| head.bytes()) + abandoned;
        let is_long = len > least.max(2 * data.checkpoint_bytes());
        let has_cause = is_outdated || is_long || self.is_fragmented;
        is_wanted || (has_cause && committer.has_room_to_save() && authority.lease.has_begun())
    }
}
