//! Getting a worker to take a turn, from another thread.

use std::sync::atomic::{AtomicU8, Ordering};

use mio::Waker;

/// One for each worker.
pub type Bells = std::sync::Arc<[Bell]>;

/// Why a worker is woken.
#[derive(Clone, Copy)]
pub enum Cause {
    /// Another worker asked.
    Turn = 1,
    /// The disk has news.
    Disk = 2,
    /// The store should stop.
    Shutdown = 4,
}

/// One worker's bell.
#[derive(Debug)]
pub struct Bell {
    waker: Waker,
    causes: AtomicU8,
}

impl Bell {
    pub fn new(waker: Waker) -> Self {
        Self { waker, causes: 0.into() }
    }

    /// A worker that misses its wake looks at its next tick.
    pub fn ring(&self, cause: Cause) {
        if self.causes.fetch_or(cause as u8, Ordering::AcqRel) == 0 {
            let _ = self.waker.wake();
        }
    }

    /// Whether it has been rung for this cause since the last call.
    pub fn take(&self, cause: Cause) -> bool {
        let bit = cause as u8;
        self.causes.load(Ordering::Acquire) & bit != 0
            && self.causes.fetch_and(!bit, Ordering::AcqRel) & bit != 0
    }

    pub fn is_rung(&self) -> bool {
        self.causes.load(Ordering::Acquire) != 0
    }
}
