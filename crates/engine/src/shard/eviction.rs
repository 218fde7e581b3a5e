//! Choosing a key to evict.
//!
//! As in Redis, the victim is the best of a small sample. LRU and LFU figures are kept in the
//! enclave, in a table of fixed size, so a read reseals nothing. Keys share its cells, so the
//! ranking gets less exact once there are more keys than cells.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use sealkv_authority::{Holding, UnixMillis};
use sealkv_commit::JournalAccess;
use sealkv_policy::{DATABASES, Notifications};

use super::Shard;
use super::state::holding;
use crate::error::Result;
use crate::key::{Database, Key};
use crate::limit::{EvictionOrder, Victims};
use crate::payload::{Head, VOLATILE};

/// Keys compared for each eviction.
const SAMPLE: usize = 8;
const MOST_TIMES: usize = 1024;

/// A shard's memory use, readable without its lock. With no memory limit, only background
/// maintenance updates it.
#[derive(Default)]
pub(crate) struct Gauge {
    pub used: AtomicUsize,
    pub has_lazy_free: AtomicBool,
}

/// How recently or how often keys were used. A key has two cells, and the lower one counts.
pub(crate) struct Usage {
    cells: Box<[u32]>,
    counts: bool,
    /// Counts accesses. For LRU it is the time, and is halved with all cells before it can
    /// overflow. For LFU it says when to halve all cells, so that old counts decay.
    clock: u32,
    /// For LRU, what the clock read at some times, oldest first. The older, the sparser.
    times: Vec<(u32, UnixMillis)>,
}

impl Usage {
    pub fn new(order: EvictionOrder, bytes: usize) -> Option<Self> {
        let cells = || vec![0; 1 << (bytes / size_of::<u32>()).max(2).ilog2()].into();
        matches!(order, EvictionOrder::LeastRecent | EvictionOrder::LeastFrequent).then(|| Self {
            cells: cells(),
            counts: order == EvictionOrder::LeastFrequent,
            clock: 0,
            times: Vec::new(),
        })
    }

    #[inline]
    pub fn touch(&mut self, hash: u64) {
        self.clock += 1;
        let new = if self.counts { self.of(hash) + 1 } else { self.clock };
        for cell in self.cells_of(hash) {
            self.cells[cell] = self.cells[cell].max(new);
        }
        if self.clock == u32::MAX || (self.counts && self.clock as usize >= 8 * self.cells.len()) {
            self.cells.iter_mut().for_each(|cell| *cell /= 2);
            self.times.iter_mut().for_each(|(clock, _)| *clock /= 2);
            self.clock = if self.counts { 0 } else { self.clock / 2 };
        }
    }

    pub fn note_time(&mut self, now: UnixMillis) {
        if !self.counts
            && self
                .times
                .last()
                .is_none_or(|&(clock, time)| clock < self.clock && time + 1000 <= now)
        {
            self.times.push((self.clock, now));
        }
        if self.times.len() == MOST_TIMES {
            let mut places = 0..;
            self.times
                .retain(|_| places.next().is_some_and(|at| at % 2 == 1 || at > MOST_TIMES / 2));
        }
    }

    /// For LFU, about how often a key was used lately.
    pub fn frequency(&self, hash: u64) -> Option<u32> {
        self.counts.then(|| self.of(hash))
    }

    /// For LRU, a time since which a key has not been used.
    pub fn idle_since(&self, hash: u64, now: UnixMillis) -> Option<UnixMillis> {
        let later = self.times.get(self.times.partition_point(|&(clock, _)| clock < self.of(hash)));
        (!self.counts).then(|| later.map_or(now, |&(_, time)| time))
    }

    fn of(&self, hash: u64) -> u32 {
        let [a, b] = self.cells_of(hash);
        self.cells[a].min(self.cells[b])
    }

    /// Bits 32 to 37 choose the shard, so they are the same for all its keys.
    fn cells_of(&self, hash: u64) -> [usize; 2] {
        [hash, hash >> 38].map(|bits| bits as usize & (self.cells.len() - 1))
    }
}

impl Shard {
    pub fn publish(&self, gauge: &Gauge) {
        gauge.used.store(self.storage.cache.stats().used_bytes - self.uncounted_bytes, Relaxed);
        gauge.has_lazy_free.store(!self.state.lazy_free.is_empty(), Relaxed);
    }

    /// Returns false if no key may be evicted.
    pub fn evict(
        &mut self,
        victims: Victims,
        now: UnixMillis,
        mut journal: Option<&mut JournalAccess<'_>>,
    ) -> Result<bool> {
        let counts: [u64; DATABASES] = std::array::from_fn(|db| match &self.tables[db] {
            table if victims.volatile_only => table.deadlines.count(),
            table => table.len,
        });
        let total = counts.iter().sum();
        if total == 0 {
            return Ok(false);
        }
        // Every database that has candidates is sampled in proportion to them.
        let mut shares = [0; DATABASES];
        for _ in 0..if victims.order == EvictionOrder::Random { 1 } else { SAMPLE } {
            let mut pick = self.hashes.below(total);
            shares[counts
                .iter()
                .position(|&count| pick.checked_sub(count).map(|rest| pick = rest).is_none())
                .unwrap_or(0)] += 1;
        }
        let (usage, hasher) = (self.usage.take(), self.hashes.keys.clone());
        let holdings = self.state.holdings.clone();
        let mut best: Option<(u64, Database, Vec<u8>, u64)> = None;
        let sampled = shares.into_iter().enumerate().try_for_each(|(db, share)| {
            self.sample(
                db,
                if victims.volatile_only { VOLATILE } else { 0 },
                share,
                |key, head: Head| {
                    let is_spared = victims.volatile_only && head.deadline.is_none();
                    if is_spared || holding(&holdings, key) == Holding::Arriving {
                        return false;
                    }
                    let hash = hasher.hash(key);
                    let worth = match &usage {
                        _ if head.has_expired(now) => 0,
                        Some(usage) => usage.of(hash).into(),
                        None if victims.order == EvictionOrder::Soonest => {
                            head.deadline.unwrap_or(UnixMillis::MAX)
                        }
                        None => 1,
                    };
                    if best.as_ref().is_none_or(|(least, ..)| worth < *least) {
                        best = Some((worth, db, key.to_vec(), hash));
                    }
                    true
                },
            )
        });
        self.usage = usage;
        let Some((_, db, bytes, hash)) = sampled.map(|()| best)? else { return Ok(false) };
        let key = Key { db, bytes: &bytes, hash };
        if self.entry(key, now, journal.as_deref_mut())?.remove()? {
            self.evicted_keys += 1;
            let journal = journal.map(|journal| journal as _);
            self.state.notify(Notifications::EVICTED, "evicted", key, journal);
        }
        Ok(true)
    }
}
