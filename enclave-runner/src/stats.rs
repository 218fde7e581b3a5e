//! The host's statistics. None of them comes from the enclave.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// A server's statistics at one moment.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// Open sockets, the keeper's included.
    pub connections: u64,
    /// Sockets accepted so far.
    pub accepted: u64,
    /// Crossings into the enclave so far.
    pub turns: u64,
    /// Bytes read from sockets so far.
    pub received_bytes: u64,
    /// Bytes that the enclave has given for sockets so far.
    pub sent_bytes: u64,
    /// How long ago the slowest worker began a turn. An idle one begins twenty a second.
    pub longest_since_turn: Duration,
    /// Untrusted memory supplied for data.
    pub memory_bytes: u64,
    /// Bytes appended to the journal so far.
    pub journal_bytes: u64,
    /// Bytes queued for the journal.
    pub queued_bytes: u64,
    /// Syncs of the journal so far.
    pub syncs: u64,
    /// The time that they took.
    pub sync_time: Duration,
    /// Room on the disk for the journal, less its reserve.
    pub disk_room: u64,
}

/// A number that any thread may read.
#[derive(Debug, Default)]
pub struct Gauge(AtomicU64);

impl Gauge {
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }
}

/// One worker's counters, aligned so that workers share no cache line.
#[derive(Debug)]
#[repr(align(64))]
pub struct WorkerStats {
    pub connections: Gauge,
    pub accepted: Gauge,
    pub turns: Gauge,
    pub received_bytes: Gauge,
    pub sent_bytes: Gauge,
    /// In milliseconds from `epoch`.
    pub last_turn: Gauge,
    epoch: Instant,
}

impl WorkerStats {
    pub fn new(epoch: Instant) -> Self {
        let [connections, accepted, turns, received_bytes, sent_bytes, last_turn] =
            Default::default();
        Self { connections, accepted, turns, received_bytes, sent_bytes, last_turn, epoch }
    }

    pub fn add_to(&self, stats: &mut Stats) {
        stats.connections += self.connections.get();
        stats.accepted += self.accepted.get();
        stats.turns += self.turns.get();
        stats.received_bytes += self.received_bytes.get();
        stats.sent_bytes += self.sent_bytes.get();
        let since_turn =
            self.epoch.elapsed().saturating_sub(Duration::from_millis(self.last_turn.get()));
        stats.longest_since_turn = stats.longest_since_turn.max(since_turn);
    }
}

/// The counters of the journal's writer.
#[derive(Debug, Default)]
pub struct JournalStats {
    pub bytes: Gauge,
    pub syncs: Gauge,
    pub sync_micros: Gauge,
}
