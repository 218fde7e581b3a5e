//! What one lock protects: a secure cache, and a part of each database.

pub mod backlog;
pub mod blocking;
mod checkpoint;
mod compaction;
mod deadlines;
pub mod entry;
pub mod eviction;
mod expiry;
pub mod reindex;
mod scan;
pub mod state;
pub mod strays;
pub mod string;
pub mod table;
pub mod undo_log;
pub mod watchers;

use std::sync::{Arc, Mutex};

use sealkv_authority::UnixMillis;
use sealkv_budget::{Budget, Buffer};
use sealkv_commit::JournalAccess;
use sealkv_policy::DATABASES;
use sealkv_secure_cache::{KeyedHash, Spool};

use crate::error::{Error, Result};
use crate::key::{Database, Key, TABLES};
use crate::stats::Stats;
use crate::storage::Storage;
use crate::storage::index::Index;
use crate::undo::Undo;
use compaction::Compaction;
use entry::{Context, Entry};
use eviction::Usage;
use state::ShardState;
use table::Table;
use undo_log::UndoLog;

/// The capacity that `tree_key` keeps between commands.
const KEPT_MEMBER_LEN: usize = 4 << 10;

/// Aligned, so that no two share a cache line.
#[repr(align(128))]
pub(crate) struct Shard {
    pub storage: Storage,
    pub tables: [Table; TABLES],
    pub state: ShardState,
    pub hashes: Hashes,
    /// A buffer for building a tree's key: a hash or a score, then a member.
    pub tree_key: Buffer,
    /// Kept only under a policy that evicts by use.
    pub usage: Option<Usage>,
    pub evicted_keys: u64,
    /// What paused copies take in this shard.
    pub uncounted_bytes: usize,
    pub compaction: Compaction,
    pub purge: Option<strays::Purge>,
    /// The undo log, between transactions.
    pub idle_undo: Option<Box<UndoLog>>,
}

/// A shard's keyed hashes. Each has its own secret, because a scan's cursor shows clients the
/// hashes of members, and that must tell them nothing of where keys lie.
pub(crate) struct Hashes {
    pub keys: KeyedHash,
    pub members: KeyedHash,
    /// Gives random numbers, as the hashes of a counter.
    pub random: KeyedHash,
    pub draws: u64,
}

impl Hashes {
    /// A random number below `bound`, which is not zero.
    pub fn below(&mut self, bound: u64) -> u64 {
        self.draws += 1;
        ((u128::from(self.random.hash(&self.draws.to_le_bytes())) * u128::from(bound)) >> 64) as u64
    }
}

impl Shard {
    pub fn new(
        storage: Storage,
        hashes: Hashes,
        spool: Arc<Mutex<Spool>>,
        budget: &Budget,
    ) -> Self {
        Self {
            storage,
            tables: Default::default(),
            state: ShardState::default(),
            hashes,
            tree_key: Buffer::new(budget),
            usage: None,
            evicted_keys: 0,
            uncounted_bytes: 0,
            compaction: Compaction::default(),
            purge: None,
            idle_undo: Some(Box::new(UndoLog::new(budget, spool))),
        }
    }

    /// An entry is large, and copying one stalls the CPU. So all that passes it up is inlined.
    #[inline(always)]
    pub fn entry<'a>(
        &'a mut self,
        key: Key<'a>,
        now: UnixMillis,
        journal: Option<&'a mut JournalAccess<'_>>,
    ) -> Result<Entry<'a>> {
        self.state.lazy_free.catch_up(&mut self.storage)?;
        let Table { index, deadlines, len, .. } = &mut self.tables[key.db];
        let journal = journal.map(|journal| journal as _);
        let context = Context { key, deadlines, len, state: &mut self.state, journal };
        Entry::new(index.find(&mut self.storage, key)?, context, now)
    }

    pub fn prefetch(&mut self, db: Database, hashes: &[u32]) {
        if let Index::Hash(index) = &self.tables[db].index {
            // The cache remembers a fault, and fails whatever comes next.
            _ = index.prefetch(&mut self.storage.cache, hashes);
        }
    }

    /// Releases the memory that commands have reserved.
    pub fn release_reserved(&mut self) {
        // A needless write would take the cache line away from the other workers.
        if self.tree_key.capacity() > KEPT_MEMBER_LEN {
            self.tree_key.reset(KEPT_MEMBER_LEN);
        }
        self.storage.cache.release();
    }

    /// Puts an empty table in place of a database's.
    pub fn replace_table(&mut self, db: Database, ordered: bool) -> Result<()> {
        let ShardState { undo, watchers, lazy_free, .. } = &mut self.state;
        undo.iter_mut().try_for_each(|log| log.save_databases(Undo::Flushed { db }))?;
        watchers.note_flush(db);
        let old = std::mem::replace(&mut self.tables[db], Table::new(ordered));
        match undo {
            Some(log) => log.tables.push(old),
            None => lazy_free.push_index(old.index),
        }
        self.state.lazy_free.catch_up(&mut self.storage)
    }

    /// Frees a little of what was removed. Returns false if there was nothing to free.
    pub fn reclaim(&mut self) -> Result<bool> {
        let any = !self.state.lazy_free.is_empty();
        self.state.lazy_free.step(&mut self.storage)?;
        Ok(any)
    }

    /// Returns true if more work is waiting.
    pub fn maintain(
        &mut self,
        now: UnixMillis,
        mut journal: Option<&mut JournalAccess<'_>>,
    ) -> Result<bool> {
        self.reclaim()?;
        self.usage.iter_mut().for_each(|usage| usage.note_time(now));
        let swept = if self.state.following.is_some() { 0 } else { DATABASES };
        let sweeping = (0..swept).try_fold(false, |more, db| {
            Ok::<_, Error>(self.sweep(db, now, journal.as_deref_mut())? | more)
        })?;
        let returning = self.storage.cache.return_free_pages(now);
        Ok(self.compact()? || sweeping || returning || !self.state.lazy_free.is_empty())
    }

    pub fn add_to(&self, stats: &mut Stats) {
        for (total, table) in stats.databases.iter_mut().zip(&self.tables) {
            total.keys += table.len;
            total.volatile += table.deadlines.count();
            total.timed += table.deadlines.timed();
        }
        let (cache, nodes) = (self.storage.cache.stats(), self.storage.forest.stats());
        stats.expired_keys += self.state.expired_keys;
        stats.expired_fields += self.state.expired_fields;
        stats.watched_keys += self.state.watchers.keys.len();
        stats.evicted_keys += self.evicted_keys;
        stats.mapped_bytes += cache.mapped_bytes;
        stats.used_bytes += cache.used_bytes;
        stats.cached_bytes += cache.tree.cached_bytes + cache.plaintext_bytes + nodes.cached_bytes;
        stats.cache_hits += cache.tree.hits;
        stats.cache_misses += cache.tree.misses;
        stats.cache_evictions += cache.tree.evicted;
        stats.node_hits += nodes.hits;
        stats.node_misses += nodes.misses;
        stats.tree_levels = stats.tree_levels.max(cache.tree.levels);
        stats.frozen_shards += usize::from(!cache.tree.swapping);
    }
}
