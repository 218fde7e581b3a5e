//! Wakes a worker's event loop from another thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

/// Every worker's waker, by the worker's number.
pub type Wakers = Arc<[WorkerWaker]>;

/// Why a worker is woken.
#[derive(Clone, Copy)]
pub enum WakeReason {
    /// Another worker has left it something to do.
    Turn = 1,
    /// A sync has finished, or the free space has changed.
    Disk = 2,
    /// The store should stop.
    Shutdown = 4,
    /// The copying of the primary's files has moved on.
    Copied = 8,
}

/// One worker's waker, and the reasons that the worker has yet to handle.
#[derive(Debug)]
pub struct WorkerWaker {
    waker: mio::Waker,
    pending: AtomicU8,
}

impl WorkerWaker {
    pub fn new(waker: mio::Waker) -> Self {
        Self { waker, pending: 0.into() }
    }

    /// Makes a system call only if no reason is pending. Should that fail, the worker still finds
    /// the reason at its next tick.
    pub fn wake(&self, reason: WakeReason) {
        if self.pending.fetch_or(reason as u8, Ordering::AcqRel) == 0 {
            let _ = self.waker.wake();
        }
    }

    /// Clears `reason`, and returns whether it was pending.
    pub fn take(&self, reason: WakeReason) -> bool {
        let bit = reason as u8;
        self.pending.load(Ordering::Acquire) & bit != 0
            && self.pending.fetch_and(!bit, Ordering::AcqRel) & bit != 0
    }

    pub fn is_woken(&self) -> bool {
        self.pending.load(Ordering::Acquire) != 0
    }
}
