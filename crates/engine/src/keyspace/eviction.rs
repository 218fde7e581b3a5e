//! Keeping the data within the owner's limit.
//!
//! Keys are evicted only at that limit, never because the host refused memory.

use std::sync::atomic::Ordering::Relaxed;

use super::Keyspace;
use crate::error::{Error, Result};
use crate::key::Key;
use crate::limit::MemoryLimit;
use crate::shard::eviction::Usage;
use crate::shards::Shards;

/// After the limit is lowered, one command evicts about this many keys, and the next goes on.
const EVICTIONS_PER_COMMAND: usize = 4096;

impl Keyspace<'_> {
    /// Sets or lifts the limit. All shards must be held.
    pub fn set_limit(&mut self, limit: Option<MemoryLimit>) {
        let partition = self.partition();
        let victims = limit.and_then(|limit| limit.victims);
        let old = std::mem::replace(&mut *sealkv_sync::lock(&partition.victims), victims);
        for number in 0..partition.shard_count() {
            let shard = self.shard_at(number);
            if old.map(|old| old.order) != victims.map(|new| new.order) {
                shard.usage = None;
                shard.usage =
                    victims.and_then(|victims| Usage::new(victims.order, partition.usage_bytes));
            }
            shard.publish(&partition.gauges[number]);
        }
        partition.limit.store(limit.map_or(usize::MAX, |limit| limit.bytes), Relaxed);
        partition.settled_at.store(usize::MAX, Relaxed);
    }

    /// About how often a key was used lately, if the policy evicts by that.
    pub fn frequency(&mut self, key: Key<'_>) -> Option<u32> {
        self.shard(key).usage.as_ref()?.frequency(key.hash)
    }

    /// For how long at least it has not been used, if the policy evicts by that.
    pub fn idle_millis(&mut self, key: Key<'_>) -> Option<u64> {
        let now = self.now();
        Some(now.saturating_sub(self.shard(key).usage.as_ref()?.idle_since(key.hash, now)?))
    }

    /// Brings the data within the limit, before a command that may add to it. It changes which
    /// shards are held. Past the host's limit it evicts nothing, and fails as if out of memory.
    pub fn make_room(&mut self) -> Result<()> {
        if self.partition().has_limit() { self.evict() } else { Ok(()) }
    }

    fn evict(&mut self) -> Result<()> {
        let partition = self.partition();
        // The shards that had nothing to evict.
        let mut exhausted = 0u64;
        for step in 0.. {
            let (used, owner_limit) = (partition.used_bytes(), partition.limit.load(Relaxed));
            let limit = owner_limit.min(partition.memory.exceeded_limit().unwrap_or(usize::MAX));
            if used <= limit
                || (step >= EVICTIONS_PER_COMMAND && used < partition.settled_at.load(Relaxed))
            {
                partition.settled_at.fetch_min(used.max(limit), Relaxed);
                break;
            }
            // What is already removed is freed first. Otherwise the fullest shard gives up a key.
            let gauges = partition
                .gauges
                .iter()
                .enumerate()
                .filter(|(number, _)| exhausted >> number & 1 == 0);
            let (number, gauge) = gauges
                .max_by_key(|(_, gauge)| {
                    (gauge.has_lazy_free.load(Relaxed), gauge.used.load(Relaxed))
                })
                .ok_or(if used > owner_limit { Error::OverLimit } else { Error::OutOfMemory })?;
            self.hold(Shards::only(number));
            let (victims, now) =
                (sealkv_sync::lock(&partition.victims).filter(|_| used > owner_limit), self.now());
            let (shard, journal) = self.shard_and_journal(number);
            if shard.state.following.is_some() {
                break;
            }
            let freed = shard.reclaim()?
                || victims.map_or(Ok(false), |victims| shard.evict(victims, now, journal))?;
            shard.publish(gauge);
            exhausted |= u64::from(!freed) << number;
        }
        Ok(())
    }
}
