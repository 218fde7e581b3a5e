//! Which slots this enclave may serve, in a cluster.
//!
//! They change only while no request runs. So a request that checks its slot with a shard held has
//! that slot until it lets go.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::sync::{Arc, Mutex};

use sealkv_policy::slots::{Assignment, PartitionId, SLOTS, Slot, slot_of};
use sealkv_protocol::CoreOnly;
use sealkv_sync::lock;

/// What a slot is to this enclave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holding {
    /// Another partition's. Any key of it here is left over.
    Foreign,
    /// Its own.
    Own,
    /// Its own, unless the keeper has just given it away. Requests must wait for the news.
    Frozen,
    /// Another's, and on its way here. Only the move may touch its keys.
    Arriving,
}

/// The keeper's newest word on the slots.
pub struct Holdings {
    /// There is none until the keeper has spoken.
    assignment: Mutex<Option<Arc<Assignment>>>,
    revision: AtomicU64,
    /// Copies of what every request asks.
    is_cluster: AtomicBool,
    is_frozen: AtomicBool,
    partition: AtomicU8,
    complete_from: AtomicU64,
    slots: Box<[AtomicU8]>,
}

impl Default for Holdings {
    fn default() -> Self {
        let (assignment, revision, is_cluster, is_frozen, partition, complete_from) =
            Default::default();
        let slots = (0..SLOTS).map(|_| (Holding::Foreign as u8).into()).collect();
        Self { assignment, revision, is_cluster, is_frozen, partition, complete_from, slots }
    }
}

impl Holdings {
    /// Whether keys have slots at all.
    #[inline]
    pub fn is_cluster(&self) -> bool {
        self.is_cluster.load(Relaxed)
    }

    /// Whether any slot is frozen.
    pub fn is_frozen(&self) -> bool {
        self.is_frozen.load(Relaxed)
    }

    /// This enclave's partition.
    pub fn partition(&self) -> PartitionId {
        self.partition.load(Relaxed)
    }

    /// What that slot is to it, in a cluster.
    pub fn of(&self, slot: Slot) -> Holding {
        let all = [Holding::Foreign, Holding::Own, Holding::Frozen, Holding::Arriving];
        all[usize::from(self.slots[usize::from(slot)].load(Relaxed)) % all.len()]
    }

    /// The same for a key, in any store.
    pub fn of_key(&self, key: &[u8]) -> Holding {
        if self.is_cluster() { self.of(slot_of(key)) } else { Holding::Own }
    }

    /// A replica has the data of its slots only once it has applied the journal up to here.
    pub fn complete_from(&self) -> u64 {
        self.complete_from.load(Relaxed)
    }

    /// All that the keeper has said.
    pub fn assignment(&self) -> Arc<Assignment> {
        lock(&self.assignment).clone().unwrap_or_default()
    }

    /// A number that changes whenever that does.
    pub fn revision(&self) -> u64 {
        self.revision.load(Acquire)
    }

    /// Whether `new` should be installed. There is no answer if it is for another partition or lineage.
    pub fn is_news(&self, new: &Assignment) -> Option<bool> {
        let Some(old) = lock(&self.assignment).clone() else { return Some(true) };
        // With a standby there are two keepers, and the host picks the order of their connections.
        let is_newer = new.version > old.version
            || (new.version == old.version && new.map.is_some() != old.map.is_some());
        ((new.partition, new.lineage) == (old.partition, old.lineage)).then_some(is_newer)
    }

    /// Puts news in force. No request may be running.
    pub fn install(&self, new: Assignment, _: CoreOnly) {
        let arriving = new.moving.as_ref().filter(|it| it.to == new.partition);
        for (slot, holding) in (0..SLOTS).zip(&self.slots) {
            let now = match &new.map {
                Some(map) if map.owner(slot) == new.partition => Holding::Own,
                _ if arriving.is_some_and(|it| it.slots.contains(slot)) => Holding::Arriving,
                _ => Holding::Foreign,
            };
            holding.store(now as u8, Relaxed);
        }
        self.is_cluster.store(new.map.is_some(), Relaxed);
        self.is_frozen.store(false, Relaxed);
        self.partition.store(new.partition, Relaxed);
        self.complete_from.store(new.sequence, Relaxed);
        *lock(&self.assignment) = Some(Arc::new(new));
        self.revision.fetch_add(1, Release);
    }

    /// Freezes the slots that are moving away, until the next version. No request may be running.
    pub fn freeze(&self, _: CoreOnly) {
        let assignment = self.assignment();
        let leaving = assignment.moving.iter().filter(|it| it.from == assignment.partition);
        for slot in leaving.flat_map(|it| it.slots.iter()).filter(|&slot| slot < SLOTS) {
            self.slots[usize::from(slot)].store(Holding::Frozen as u8, Relaxed);
        }
        self.is_frozen.store(true, Relaxed);
    }
}

impl Holding {
    /// Whether its keys count as this partition's.
    pub fn is_held(self) -> bool {
        matches!(self, Self::Own | Self::Frozen)
    }
}
