//! Whether the store is loading, serving or stopping, and what clients and the host are told of that.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use sealkv_boundary::exchange::Notice;
use sealkv_policy::Durability;
use sealkv_protocol::CoreOnly;
use sealkv_secure_cache::Fault;

use crate::Committer;

/// Stands for a percentage once there is nothing left to load.
pub(crate) const LOADED: u8 = u8::MAX;

/// Why the store will never serve again.
pub(crate) struct Halt {
    notice: Notice,
    reason: String,
}

/// Why a client gets no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outage {
    /// Recovery has read this many percent of the journal.
    Loading(u8),
    /// The keeper has not vouched for the request.
    AwaitingKeeper,
    /// The store is stopping in good order. The request has not run.
    Stopping,
    /// The store stopped before the request's changes were committed.
    Stopped,
    /// A newer enclave has taken over.
    Fenced,
    /// The host's files could not be read, or are not for this store. An honest host can cause that.
    FilesUnusable,
    /// The host's files failed a check.
    FilesRefused,
    /// The data in memory can no longer be used.
    Fault(Fault),
}

/// Why the primary takes no write for now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteRefusal {
    /// The host's disk has no room.
    DiskFull,
    /// Too few hosts could hold it.
    TooFewReplicas,
}

impl Committer {
    /// Begins to stop in good order: no more is served, and what was served is committed.
    pub fn stop(&self) {
        self.authority.lease.surrender();
        self.is_stopping.store(true, SeqCst);
    }

    /// Whether that has begun.
    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(SeqCst)
    }

    /// Stops for good, since the keeper's record names a newer enclave.
    pub fn note_fenced(&self, _: CoreOnly) {
        self.halt(Notice::Fenced, "");
    }

    /// Whether nothing more will be committed. The last commit is made before this turns true, so
    /// read it before [`Self::committed`].
    pub fn has_ended(&self) -> bool {
        self.halt.get().is_some() || self.fault().is_some()
    }

    /// How many percent of the journal recovery has read, until it ends.
    pub fn loading(&self) -> Option<u8> {
        Some(self.loaded_percent.load(SeqCst)).filter(|&percent| percent != LOADED)
    }

    /// Why recovery has failed, if it has.
    pub fn recovery_error(&self) -> Option<&str> {
        self.halt.get().map(|halt| &*halt.reason).filter(|reason| !reason.is_empty())
    }

    /// Whether writes must be refused for want of room on the disk.
    pub fn is_disk_full(&self) -> bool {
        self.free_bytes.load(Relaxed) == 0 && self.authority.durability() != Durability::None
    }

    /// Why a write could not be committed now, if it could not.
    pub fn write_refusal(&self) -> Option<WriteRefusal> {
        let lacks_replicas = self.authority.role.lacks_replicas();
        (self.is_disk_full().then_some(WriteRefusal::DiskFull))
            .or(lacks_replicas.then_some(WriteRefusal::TooFewReplicas))
    }

    /// Why a request was refused before it ran.
    pub fn why_refused(&self) -> Outage {
        let has_failed = self.halt.get().is_some_and(|halt| halt.notice != Notice::Stopped);
        match self.loading() {
            _ if self.fault().is_some() || has_failed => self.why_ended(),
            _ if self.is_stopping() => Outage::Stopping,
            Some(percent) => Outage::Loading(percent),
            None => Outage::AwaitingKeeper,
        }
    }

    /// Why the replies that are still held will never leave, once [`Self::has_ended`].
    pub fn why_ended(&self) -> Outage {
        match (self.fault(), self.halt.get().map(|halt| halt.notice)) {
            (Some(fault), _) => Outage::Fault(fault),
            (_, Some(Notice::Fenced)) if self.term().is_none() => Outage::Stopping,
            (_, Some(Notice::Fenced)) => Outage::Fenced,
            _ if self.is_stopping() => Outage::Stopped,
            (_, Some(Notice::Unreadable | Notice::Unsuited)) => Outage::FilesUnusable,
            _ => Outage::FilesRefused,
        }
    }

    /// What the host should know of the store's state.
    pub fn notice(&self) -> Option<(Notice, &str)> {
        match (self.fault(), self.halt.get()) {
            (Some(fault), _) => Some((notice_of(fault), "")),
            (None, Some(halt)) if self.rejoins_after(halt.notice) => Some((Notice::Rejoin, "")),
            (None, Some(halt)) => Some((halt.notice, &halt.reason)),
            _ if self.is_stopping() => None,
            _ if self.authority.is_ready() => Some((Notice::Serving, "")),
            _ => self.authority.lease.has_begun().then_some((Notice::LeaseExpired, "")),
        }
    }

    /// Stops for good.
    pub(crate) fn halt(&self, notice: Notice, reason: impl ToString) {
        self.authority.lease.surrender();
        self.halt.get_or_init(|| Halt { notice, reason: reason.to_string() });
    }

    /// Whether the host has a place among the replicas, once this enclave has ended in this way.
    fn rejoins_after(&self, notice: Notice) -> bool {
        let role = &self.authority.role;
        match notice {
            Notice::Fenced => role.has_roster() || role.is_replica(),
            Notice::Stopped => role.handover().is_some(),
            _ => false,
        }
    }

    fn fault(&self) -> Option<Fault> {
        self.data()?.fault()
    }
}

pub(crate) fn notice_of(fault: Fault) -> Notice {
    match fault {
        Fault::Tampered => Notice::Tampered,
        Fault::NoncesSpent => Notice::NoncesSpent,
        Fault::Overflow => Notice::Overflowed,
        Fault::UndoRefused => Notice::UndoRefused,
    }
}
