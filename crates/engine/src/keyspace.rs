//! Holding shards, and operations that span keys.

use std::ops::BitOr;
use std::sync::MutexGuard;

use sealkv_secure_cache::{MAX_RECORD_LEN, Need};

use crate::shard::Shard;
use crate::{Database, Entry, Error, Key, Kind, Result, Stats, Store, UnixMillis, lock};

/// A set of shards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shards(u64);

impl Shards {
    pub(crate) const MOST: usize = 64;

    #[inline]
    pub(crate) fn only(number: usize) -> Self {
        Self(1 << number)
    }

    #[inline]
    pub(crate) fn first(count: usize) -> Self {
        Self(u64::MAX >> (Self::MOST - count))
    }

    fn numbers(self) -> impl Iterator<Item = usize> {
        (0..Self::MOST - self.0.leading_zeros() as usize)
            .filter(move |number| self.0 >> number & 1 == 1)
    }
}

impl BitOr for Shards {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// One thread's hold on some shards. Time stands still while they are held.
///
/// Every method that takes a key needs its shard held, and those that take a database need all.
pub struct Keyspace<'s> {
    store: &'s Store,
    held: Shards,
    guards: Guards<'s>,
    now: UnixMillis,
}

enum Guards<'s> {
    One(MutexGuard<'s, Shard>),
    /// In the order of their numbers.
    Many(Vec<MutexGuard<'s, Shard>>),
}

impl<'s> Keyspace<'s> {
    #[inline]
    pub(crate) fn new(store: &'s Store) -> Self {
        Self { store, held: Shards::default(), guards: Guards::Many(Vec::new()), now: store.now() }
    }

    /// The store.
    #[inline]
    pub fn store(&self) -> &'s Store {
        self.store
    }

    /// The time when the shards were taken.
    #[inline]
    pub fn now(&self) -> UnixMillis {
        self.now
    }

    /// Holds exactly these shards. Those held before are let go first, and the rest are taken in
    /// the order of their numbers, so two threads cannot wait for each other.
    #[inline]
    pub fn hold(&mut self, shards: Shards) {
        if shards != self.held {
            self.change_hold(shards);
        }
    }

    /// Looks a key up.
    #[inline]
    pub fn entry<'a>(&'a mut self, key: Key<'a>) -> Result<Entry<'a>> {
        let now = self.now;
        self.shard(key).entry(key, now)
    }

    /// The first step of looking ahead to a key. It changes nothing.
    #[inline]
    pub fn prefetch_bucket(&mut self, key: Key<'_>) {
        self.shard(key).prefetch_bucket(key);
    }

    /// The second step. A failed check will fail the command that follows.
    #[inline]
    pub fn prefetch_record(&mut self, key: Key<'_>) {
        self.shard(key).prefetch_record(key);
    }

    /// Sets aside memory, so that setting each of these keys to a string of the given length cannot
    /// fail while the shards are held.
    pub fn reserve_strings<'a>(
        &mut self,
        strings: impl Iterator<Item = (Key<'a>, usize)>,
    ) -> Result<()> {
        let mut needs = vec![None; self.store.shard_count()];
        for (key, len) in strings {
            let need = needs[self.store.number_of(key.hash)].get_or_insert_with(|| {
                let mut need = Need::default();
                self.shard(key).table(key.db).need_for_first_key(&mut need);
                need
            });
            crate::string::need_for(need, key.bytes.len(), len);
        }
        for (number, need) in needs.iter().enumerate() {
            if let Some(need) = need {
                self.numbered(number).cache.reserve(need)?;
            }
        }
        Ok(())
    }

    /// Checks that each held shard has room for about `writes` writes that bring `bytes` in all.
    pub fn reserve_roughly(&mut self, writes: usize, bytes: usize) -> Result<()> {
        // Each write can start a page for its record, its bucket's overflow and its table.
        const PAGES_PER_WRITE: usize = 3;
        const MOST_STARTED_PAGES: usize = 128;
        const BYTES_PER_WRITE: usize = 256;
        let mut need = Need::default();
        let filled = (2 * bytes + writes * BYTES_PER_WRITE).div_ceil(MAX_RECORD_LEN);
        need.records(MAX_RECORD_LEN, filled + (writes * PAGES_PER_WRITE).min(MOST_STARTED_PAGES));
        self.shards().iter_mut().try_for_each(|shard| Ok(shard.cache.reserve(&need)?))
    }

    /// Frees some of the memory of removed data at once. Returns false if there was none.
    pub fn reclaim(&mut self) -> Result<bool> {
        self.shards().iter_mut().try_fold(false, |any, shard| Ok(shard.reclaim()? | any))
    }

    /// How many keys a database has.
    pub fn count(&mut self, db: Database) -> u64 {
        self.shards().iter_mut().map(|shard| shard.table(db).len()).sum()
    }

    /// Empties a database at once. Most of its memory is freed in the background.
    pub fn flush(&mut self, db: Database) -> Result<()> {
        self.shards().iter_mut().try_for_each(|shard| shard.flush(db))
    }

    /// Visits a few keys from `cursor` on. Returns the next cursor, or zero at the end. A walk from
    /// zero meets every key that is present throughout, once.
    pub fn scan<E: From<Error>>(
        &mut self,
        db: Database,
        cursor: u64,
        visit: impl FnMut(&[u8], Kind) -> Result<(), E>,
    ) -> Result<u64, E> {
        let (number, now) = ((cursor >> 32) as usize, self.now);
        let count = self.store.shard_count();
        let next = if number < count {
            self.numbered(number).scan(db, cursor as u32, now, visit)?
        } else {
            None
        };
        Ok(match next {
            Some(position) => (number as u64) << 32 | u64::from(position),
            None => {
                let mut later = number + 1..count;
                later
                    .find(|&later| self.numbered(later).table(db).len() > 0)
                    .map_or(0, |later| (later as u64) << 32)
            }
        })
    }

    /// A key that `random` picks among those that `suits` accepts, if there are any.
    pub fn random_key(
        &mut self,
        db: Database,
        random: u128,
        suits: impl Fn(&[u8]) -> bool,
    ) -> Result<Option<Vec<u8>>> {
        let (place, pick) = (random as u64, (random >> 64) as u64);
        let mut cursor = place % ((self.store.shard_count() as u64) << 32);
        let mut wrapped = false;
        loop {
            let (mut seen, mut chosen, mut pick) = (0, None, pick);
            cursor = self.scan(db, cursor, |key, _| {
                if suits(key) {
                    seen += 1;
                    if pick % seen == 0 {
                        chosen = Some(key.to_vec());
                    }
                    pick /= seen;
                }
                Ok::<_, Error>(())
            })?;
            if chosen.is_some() || (cursor == 0 && std::mem::replace(&mut wrapped, true)) {
                return Ok(chosen);
            }
        }
    }

    /// The figures of the held shards.
    pub fn stats(&mut self) -> Stats {
        let mut stats = Stats::default();
        self.shards().iter().for_each(|shard| shard.add_to(&mut stats));
        stats
    }

    #[inline]
    pub(crate) fn shard(&mut self, key: Key<'_>) -> &mut Shard {
        self.numbered(self.store.number_of(key.hash))
    }

    #[inline]
    pub(crate) fn numbered(&mut self, number: usize) -> &mut Shard {
        assert!(self.held.0 >> number & 1 == 1, "a command used a shard that it did not declare");
        match &mut self.guards {
            Guards::One(guard) => guard,
            Guards::Many(guards) => {
                &mut guards[(self.held.0 & ((1 << number) - 1)).count_ones() as usize]
            }
        }
    }

    fn shards(&mut self) -> &mut [MutexGuard<'s, Shard>] {
        match &mut self.guards {
            Guards::One(guard) => std::slice::from_mut(guard),
            Guards::Many(guards) => guards,
        }
    }

    fn change_hold(&mut self, shards: Shards) {
        self.release();
        let store = self.store;
        self.guards = if shards.0.is_power_of_two() {
            Guards::One(lock(&store.shards[shards.0.trailing_zeros() as usize]))
        } else {
            Guards::Many(shards.numbers().map(|number| lock(&store.shards[number])).collect())
        };
        // Read under the locks, so that nobody has seen these shards at a later time.
        (self.held, self.now) = (shards, store.now());
    }

    /// A fault in one shard stops them all, whether or not the caller noticed it.
    #[inline]
    fn release(&mut self) {
        let store = self.store;
        for shard in self.shards() {
            shard.cache.release();
            if let Some(fault) = shard.cache.fault() {
                store.stop(fault);
            }
        }
        self.guards = Guards::Many(Vec::new());
    }
}

impl Drop for Keyspace<'_> {
    fn drop(&mut self) {
        self.release();
    }
}
