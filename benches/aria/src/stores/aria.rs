//! Aria's hash table as published: chained entries, each with a counter of its own.
//!
//! An entry's MAC covers its counter, and the address of the pointer that leads to it. The enclave
//! counts each bucket's entries. The counters lie in the same tree, behind the same cache, as
//! sealkv's versions, since that part of sealkv is the paper's.

use std::sync::Arc;

use sealkv_bench_cache::{CounterTree, Error};
use sealkv_boundary::memory::{ChunkSource, WORD_LEN};
use sealkv_boundary::prefetch::{Prefetches, prefetch};

use super::arena::Arena;
use super::chain::{self, HEAD_LEN, Head, MAC_LEN, Sealer, check_mac};
use super::{Key, Store, TAMPERED};

/// The paper's counters take 16 bytes, which is two of the tree's.
const STRIDE: u64 = 2;

pub struct Aria {
    arena: Arena,
    sealer: Sealer,
    tree: CounterTree,
    /// How many entries each bucket has.
    lens: Vec<u8>,
    counters: u32,
}

/// An entry, and all else that its MAC covers.
#[derive(Clone, Copy)]
struct Entry {
    head: Head,
    bucket: usize,
    /// The offset of the pointer to it.
    link: usize,
    counter: u64,
}

impl Entry {
    fn nonce(self) -> u128 {
        u128::from(self.head.ticket) << 64 | u128::from(self.counter)
    }

    fn prefix(self) -> [u64; 4] {
        let place = self.head.ticket | (self.bucket as u64) << 32;
        [self.counter, self.link as u64, self.head.shape, place]
    }

    fn mac_offset(self) -> usize {
        self.head.offset + HEAD_LEN + self.head.body_len()
    }

    fn len(self) -> usize {
        HEAD_LEN + self.head.body_len() + MAC_LEN
    }
}

impl Aria {
    pub fn new(
        memory: Arc<dyn ChunkSource>,
        tree: CounterTree,
        buckets: usize,
    ) -> Result<Self, Error> {
        let arena = Arena::new(memory, buckets * WORD_LEN)?;
        Ok(Self { arena, sealer: Sealer::new(), tree, lens: vec![0; buckets], counters: 0 })
    }

    /// The host can change a hint or cut a chain, so a key is absent only once as many entries have
    /// been verified as its bucket has.
    #[inline]
    fn find(&mut self, key: Key<'_>, wants_value: bool) -> Result<Option<Entry>, Error> {
        let bucket = chain::bucket_of(key, self.lens.len());
        for trusts_hints in [true, false] {
            let mut link = bucket * WORD_LEN;
            let [mut next] = self.arena.read_words(link)?;
            for _ in 0..self.lens[bucket] {
                let head = Head::read(&self.arena, next)?;
                if head.hints_at(key) || !trusts_hints {
                    let entry = self.verify(head, bucket, link)?;
                    if self.sealer.open(head, entry.nonce(), key, wants_value) {
                        return Ok(Some(entry));
                    }
                }
                (link, next) = (head.offset, head.next);
            }
        }
        Ok(None)
    }

    /// Copies in an entry, and checks it against its counter.
    #[inline]
    fn verify(&mut self, head: Head, bucket: usize, link: usize) -> Result<Entry, Error> {
        if head.ticket >= self.counters.into() {
            return Err(TAMPERED);
        }
        self.sealer.fetch(&self.arena, head)?;
        let entry = Entry { head, bucket, link, counter: self.tree.get(head.ticket * STRIDE)? };
        let mut stored = [0; MAC_LEN];
        self.arena.read(entry.mac_offset(), &mut stored)?;
        check_mac(self.sealer.entry_mac(entry.prefix(), head), stored).map(|()| entry)
    }

    #[inline]
    fn store(&mut self, entry: Entry, key: Key<'_>, value: &[u8]) -> Result<(), Error> {
        self.tree.set(entry.head.ticket * STRIDE, entry.counter)?;
        self.sealer.store(&mut self.arena, entry.head, entry.nonce(), [key.bytes, value])?;
        self.write_mac(entry)
    }

    #[inline]
    fn write_mac(&mut self, entry: Entry) -> Result<(), Error> {
        self.arena.write(entry.mac_offset(), &self.sealer.entry_mac(entry.prefix(), entry.head))
    }

    /// Allocates for an entry, and points its link there.
    fn place(&mut self, entry: &mut Entry) -> Result<(), Error> {
        entry.head.offset = self.arena.allocate(entry.len())?;
        self.arena.write_words(entry.link, [entry.head.offset as u64])
    }
}

impl Store for Aria {
    fn get<T>(&mut self, key: Key<'_>, read: impl FnOnce(Option<&[u8]>) -> T) -> Result<T, Error> {
        Ok(read(self.find(key, true)?.map(|entry| self.sealer.value(entry.head))))
    }

    fn put(&mut self, key: Key<'_>, value: &[u8]) -> Result<(), Error> {
        let Some(old) = self.find(key, false)? else { return self.add(key, value) };
        let Head { offset, next, ticket, .. } = old.head;
        let head = Head { offset, ..Head::new(key, value, next, ticket) };
        let mut entry = Entry { head, counter: old.counter + 1, ..old };
        if entry.len() != old.len() {
            self.place(&mut entry)?;
            self.arena.free(offset, old.len());
            // The pointer to the next entry has moved, so that one needs a new MAC.
            if next != 0 {
                let after = self.verify(Head::read(&self.arena, next)?, old.bucket, offset)?;
                self.write_mac(Entry { link: entry.head.offset, ..after })?;
            }
        }
        self.store(entry, key, value)
    }

    /// At the end of the chain, where no other entry's MAC has to change.
    fn add(&mut self, key: Key<'_>, value: &[u8]) -> Result<(), Error> {
        let bucket = chain::bucket_of(key, self.lens.len());
        let mut link = bucket * WORD_LEN;
        for _ in 0..self.lens[bucket] {
            link = self.arena.read_words::<1>(link)?[0] as usize;
        }
        let head = Head::new(key, value, 0, self.counters.into());
        self.lens[bucket] = self.lens[bucket].checked_add(1).ok_or(Error::OutOfMemory)?;
        self.counters = self.counters.checked_add(1).ok_or(Error::OutOfMemory)?;
        self.tree.grow_to(u64::from(self.counters) * STRIDE)?;
        let mut entry = Entry { head, bucket, link, counter: 1 };
        self.place(&mut entry)?;
        self.store(entry, key, value)
    }

    fn prefetch(&mut self, keys: &[Key<'_>]) -> Result<(), Error> {
        let Self { arena, tree, lens, counters, .. } = self;
        for bucket in keys.iter().map(|&key| chain::bucket_of(key, lens.len())) {
            arena.prefetch(bucket * WORD_LEN, WORD_LEN);
            prefetch(&lens[bucket..=bucket]);
        }
        let first = |key: Key<'_>| {
            arena.read_words(chain::bucket_of(key, lens.len()) * WORD_LEN).map(|[first]| first)
        };
        chain::walk_ahead(arena, keys, MAC_LEN, first, |head| {
            if head.ticket < u64::from(*counters) {
                tree.prefetch(&mut Prefetches::<4>::default(), head.ticket * STRIDE);
            }
        })
    }
}
