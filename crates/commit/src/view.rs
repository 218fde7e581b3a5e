//! Keeps a replica's requests from seeing its data between two recorded heads.
//!
//! A replica applies the journal in steps, and a step may end in the middle of a transaction. So it
//! changes nothing while a batch of requests runs, and no batch runs until it has reached a head.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use sealkv_authority::Uptime;

/// How long the next change waits for the requests that the last one held up.
const PAUSE_MILLIS: u64 = 2;

#[derive(Default)]
pub(crate) struct View {
    readers: AtomicUsize,
    is_changing: AtomicBool,
    /// Whether a request was held up, and none has run since.
    is_awaited: AtomicBool,
    changed: AtomicU64,
}

/// While this is held, the data stays at one recorded head. On the primary it holds nothing.
pub struct Reading(pub(crate) Option<Arc<View>>);

impl View {
    pub fn read(self: &Arc<Self>) -> Option<Reading> {
        self.readers.fetch_add(1, SeqCst);
        let (reading, is_changing) = (Reading(Some(self.clone())), self.is_changing.load(SeqCst));
        self.is_awaited.store(is_changing, SeqCst);
        (!is_changing).then_some(reading)
    }

    /// Returns whether the data may be changed now. If not, ask again soon.
    pub fn begin_change(&self, now: Uptime) -> bool {
        let is_recent = now.saturating_sub(self.changed.load(SeqCst)) < PAUSE_MILLIS;
        if !self.is_changing.load(SeqCst) && is_recent && self.is_awaited.load(SeqCst) {
            return false;
        }
        self.is_changing.store(true, SeqCst);
        self.readers.load(SeqCst) == 0
    }

    /// Notes that the data is at a recorded head.
    pub fn end_change(&self, now: Uptime) {
        self.changed.store(now, SeqCst);
        self.is_changing.store(false, SeqCst);
    }
}

impl Drop for Reading {
    fn drop(&mut self) {
        self.0.iter().for_each(|view| _ = view.readers.fetch_sub(1, SeqCst));
    }
}
