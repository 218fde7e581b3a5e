//! How one worker gets another to take a turn. The host does the waking, and may fail to.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use crate::MAX_WORKERS;

/// Each set has a bit for each worker.
#[derive(Default)]
pub(crate) struct Bells {
    rung: AtomicU64,
    /// Those that hold replies for a commit.
    sleepers: AtomicU64,
}

impl Bells {
    /// The worker is woken at the end of the caller's turn.
    pub fn ring(&self, worker: usize) {
        self.rung.fetch_or(1 << worker, SeqCst);
    }

    /// Has the next [`Self::ring_sleepers`] ring for this worker.
    pub fn sleep(&self, worker: usize) {
        self.sleepers.fetch_or(1 << worker, SeqCst);
    }

    pub fn ring_sleepers(&self) {
        self.rung.fetch_or(self.sleepers.swap(0, SeqCst), SeqCst);
    }

    pub fn take_rung(&self) -> impl Iterator<Item = usize> + use<> {
        let rung = if self.rung.load(SeqCst) == 0 { 0 } else { self.rung.swap(0, SeqCst) };
        (0..MAX_WORKERS - rung.leading_zeros() as usize)
            .filter(move |worker| rung >> worker & 1 == 1)
    }
}
