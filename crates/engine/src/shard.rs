//! What one lock protects: a secure cache, and a part of each database.

use sealkv_hash_index::{Item, Position, Scratch};
use sealkv_secure_cache::{RecordBuffer, SecureCache};

use crate::entry::Context;
use crate::graveyard::Graveyard;
use crate::payload::Head;
use crate::table::Table;
use crate::watch::Watchers;
use crate::{DATABASES, Database, Entry, Error, Foreign, Key, Kind, Result, Stats, UnixMillis};

pub(crate) struct Shard {
    pub cache: SecureCache,
    pub tables: [Table; DATABASES],
    pub scratch: Scratch,
    pub common: Common,
}

/// The rest of what an [`Entry`] works with.
#[derive(Default)]
pub(crate) struct Common {
    pub watchers: Watchers,
    pub graveyard: Graveyard,
    pub expired_keys: u64,
    /// For a record that a body refers to.
    pub record: RecordBuffer,
    /// For a body that is being built.
    pub new_body: Vec<u8>,
}

impl Shard {
    pub fn new(cache: SecureCache) -> Self {
        Self {
            cache,
            tables: Default::default(),
            scratch: Scratch::default(),
            common: Common::default(),
        }
    }

    #[inline]
    pub fn table(&mut self, db: Database) -> &mut Table {
        &mut self.tables[db]
    }

    #[inline]
    pub fn entry<'a>(&'a mut self, key: Key<'a>, now: UnixMillis) -> Result<Entry<'a>> {
        self.common.graveyard.keep_up(&mut self.cache, &mut self.scratch)?;
        let Table { index, deadlines } = &mut self.tables[key.db];
        let hashed = sealkv_hash_index::Key { bytes: key.bytes, hash: key.hash as u32 };
        let place = index.entry(&mut self.cache, &mut self.scratch, hashed)?;
        Entry::new(
            place,
            Context { db: key.db, hash: key.hash, deadlines, common: &mut self.common },
            now,
        )
    }

    #[inline]
    pub fn prefetch_bucket(&self, key: Key<'_>) {
        self.tables[key.db].index.prefetch_bucket(&self.cache, key.hash as u32);
    }

    #[inline]
    pub fn prefetch_record(&mut self, key: Key<'_>) {
        // The cache remembers a fault, and fails whatever comes next.
        _ = self.tables[key.db].index.prefetch_record(&mut self.cache, key.hash as u32);
    }

    pub fn scan<E: From<Error>>(
        &mut self,
        db: Database,
        from: Position,
        now: UnixMillis,
        mut visit: impl FnMut(&[u8], Kind) -> Result<(), E>,
    ) -> Result<Option<Position>, E> {
        let scanned = self.tables[db].index.scan(
            &mut self.cache,
            &mut self.scratch,
            from,
            |cache, buffer, link| {
                let item = Item::open(cache, buffer, link)?;
                let (head, _) = Head::decode(item.payload);
                if head.has_expired(now) {
                    Ok(())
                } else {
                    visit(item.key, head.layout.kind()).map_err(Foreign)
                }
            },
        );
        scanned.map_err(|Foreign(error)| error)
    }

    pub fn flush(&mut self, db: Database) -> Result<()> {
        self.common.watchers.note_flush(db);
        self.common.graveyard.bury_table(std::mem::take(&mut self.tables[db]).index);
        self.common.graveyard.keep_up(&mut self.cache, &mut self.scratch)
    }

    /// Frees a little of what was removed. Returns false if there was nothing to free.
    pub fn reclaim(&mut self) -> Result<bool> {
        let any = !self.common.graveyard.is_empty();
        self.common.graveyard.step(&mut self.cache, &mut self.scratch)?;
        Ok(any)
    }

    /// Returns true if more work is waiting.
    pub fn maintain(&mut self, now: UnixMillis) -> Result<bool> {
        self.reclaim()?;
        let sweeping = (0..DATABASES)
            .try_fold(false, |more, db| Ok::<_, Error>(self.sweep(db, now)? | more))?;
        Ok(sweeping || !self.common.graveyard.is_empty())
    }

    pub fn add_to(&self, stats: &mut Stats) {
        for (total, table) in stats.databases.iter_mut().zip(&self.tables) {
            total.keys += table.len();
            total.volatile += table.deadlines.count();
        }
        let cache = self.cache.stats();
        stats.expired_keys += self.common.expired_keys;
        stats.mapped_bytes += cache.mapped_bytes;
        stats.used_bytes += cache.used_bytes;
        stats.cached_bytes += cache.tree.cached_bytes;
        stats.cache_hits += cache.tree.hits;
        stats.cache_misses += cache.tree.misses;
        stats.cache_evictions += cache.tree.evicted;
        stats.tree_levels = stats.tree_levels.max(cache.tree.levels);
        stats.frozen_shards += usize::from(!cache.tree.swapping);
    }
}
