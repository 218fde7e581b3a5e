//! `CLIENT PAUSE`.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use sealkv_authority::Uptime;

/// Until when writes must wait, and until when all other requests must.
#[derive(Default)]
pub(crate) struct Pause {
    writes: AtomicU64,
    others: AtomicU64,
}

impl Pause {
    pub fn extend(&self, until: Uptime, is_for_all: bool) {
        self.writes.fetch_max(until, Relaxed);
        self.others.fetch_max(if is_for_all { until } else { 0 }, Relaxed);
    }

    pub fn end(&self) {
        [&self.writes, &self.others].iter().for_each(|until| until.store(0, Relaxed));
    }

    /// How many milliseconds a write must still wait, or any other request.
    pub fn left(&self, now: Uptime, is_write: bool) -> u64 {
        if is_write { &self.writes } else { &self.others }.load(Relaxed).saturating_sub(now)
    }
}
