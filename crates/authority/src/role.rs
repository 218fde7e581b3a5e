//! Whether this enclave is the primary or a replica, and what it knows of the other hosts.
//!
//! A replica can become the primary. A primary never becomes a replica: it ends, since its data may
//! have changes that were never recorded.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex, OnceLock};

use sealkv_policy::roster::{Nodes, Roster};
use sealkv_protocol::CoreOnly;
use sealkv_sync::lock;

use crate::lease::Uptime;

/// This enclave's place among the hosts.
#[derive(Default)]
pub struct Role {
    is_replica: AtomicBool,
    roster: Mutex<Option<Arc<Roster>>>,
    /// Copies of what every write asks of the roster.
    has_roster: AtomicBool,
    lacks_replicas: AtomicBool,
    handover: OnceLock<Uptime>,
    nodes: Mutex<Arc<Nodes>>,
}

impl Role {
    /// Whether it may not write. That holds until the keeper first vouches for it as the primary.
    pub fn is_replica(&self) -> bool {
        self.is_replica.load(SeqCst)
    }

    /// Makes a replica of an enclave that has no term.
    pub fn become_replica(&self, _: CoreOnly) {
        self.is_replica.store(true, SeqCst);
    }

    pub(crate) fn become_primary(&self) {
        self.is_replica.store(false, SeqCst);
    }

    /// The hosts, if the policy lists any.
    pub fn roster(&self) -> Option<Arc<Roster>> {
        lock(&self.roster).clone()
    }

    /// Whether it does.
    pub fn has_roster(&self) -> bool {
        self.has_roster.load(Relaxed)
    }

    /// Takes the keeper's word on the hosts, and returns its last.
    pub fn set_roster(&self, roster: Option<Roster>, _: CoreOnly) -> Option<Arc<Roster>> {
        self.has_roster.store(roster.is_some(), Relaxed);
        self.lacks_replicas.store(roster.as_ref().is_some_and(|it| it.lacks_replicas), Relaxed);
        std::mem::replace(&mut lock(&self.roster), roster.map(Arc::new))
    }

    /// The hosts of every partition, in a cluster.
    pub fn nodes(&self) -> Arc<Nodes> {
        lock(&self.nodes).clone()
    }

    /// Takes the keeper's word on those.
    pub fn set_nodes(&self, nodes: Nodes, _: CoreOnly) {
        *lock(&self.nodes) = Arc::new(nodes);
    }

    /// Whether a write could not be recorded now, for want of hosts to hold it.
    pub fn lacks_replicas(&self) -> bool {
        self.lacks_replicas.load(Relaxed)
    }

    /// When this primary was told to hand over to another host.
    pub fn handover(&self) -> Option<Uptime> {
        self.handover.get().copied()
    }

    /// Notes that. It cannot be taken back.
    pub fn begin_handover(&self, now: Uptime, _: CoreOnly) {
        self.handover.get_or_init(|| now);
    }
}
