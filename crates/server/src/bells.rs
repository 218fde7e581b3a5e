//! How one worker gets another to take a turn. The host does the waking, and may fail to.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use sealkv_boundary::exchange::ConnectionId;
use sealkv_engine::lock;

use crate::MAX_WORKERS;

/// Each set has a bit for each worker.
pub(crate) struct Bells {
    rung: AtomicU64,
    /// Those that hold replies for a commit.
    sleepers: AtomicU64,
    /// For each worker, the connections that have news in their inboxes.
    calls: Box<[Mutex<BTreeSet<ConnectionId>>]>,
}

impl Bells {
    pub fn new(workers: usize) -> Self {
        let calls = (0..workers).map(|_| Mutex::default()).collect();
        Self { rung: 0.into(), sleepers: 0.into(), calls }
    }

    /// Has a worker serve one of its connections.
    pub fn call(&self, worker: usize, connection: ConnectionId) {
        lock(&self.calls[worker]).insert(connection);
        self.ring(worker);
    }

    /// For the worker itself, before it looks at all else that it could be rung for.
    pub fn take_calls(&self, worker: usize) -> BTreeSet<ConnectionId> {
        let calls = &mut *lock(&self.calls[worker]);
        if !calls.is_empty() {
            self.rung.fetch_and(!(1 << worker), SeqCst);
        }
        std::mem::take(calls)
    }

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
