//! Looking up, storing and removing one key.

use std::ops::Range;

use sealkv_secure_cache::{Error, SecureCache};

use crate::bucket::relink;
use crate::{HashIndex, Key, Link, Marks, Scratch, item};

/// The proven result of a look-up. It holds the table, so it cannot go stale.
pub struct Entry<'a> {
    index: &'a mut HashIndex,
    cache: &'a mut SecureCache,
    scratch: &'a mut Scratch,
    key: Key<'a>,
}

/// What the last look-up found. It lies in the scratch, since copying a large entry stalls the CPU.
#[derive(Default)]
pub(crate) struct Lookup {
    link: Option<Link>,
    /// Where the payload lies in the scratch's item.
    payload: Range<usize>,
    /// Whether the scratch's bucket is the key's. Most look-ups need only its block.
    has_bucket: bool,
}

impl Scratch {
    /// Opens the item behind `link`, and takes it if it has this very key.
    #[inline(always)]
    fn try_link(&mut self, cache: &mut SecureCache, link: Link, key: &[u8]) -> Result<bool, Error> {
        let (item, lookup) = (cache.read_sealed(link.handle(), &mut self.item)?, &mut self.lookup);
        let (stored_key, payload) = item::spans(item);
        (lookup.link, lookup.payload) = ((item[stored_key] == *key).then_some(link), payload);
        Ok(lookup.link.is_some())
    }

    fn payload(&self) -> Option<&[u8]> {
        self.lookup.link.map(|_| &self.item.contents()[self.lookup.payload.clone()])
    }
}

impl HashIndex {
    /// Looks a key up, to read, write or remove it.
    #[inline(always)]
    pub fn entry<'a>(
        &'a mut self,
        cache: &'a mut SecureCache,
        scratch: &'a mut Scratch,
        key: Key<'a>,
    ) -> Result<Entry<'a>, Error> {
        self.find(cache, scratch, key)?;
        Ok(Entry { index: self, cache, scratch, key })
    }

    fn find(
        &self,
        cache: &mut SecureCache,
        scratch: &mut Scratch,
        key: Key<'_>,
    ) -> Result<(), Error> {
        (scratch.lookup.link, scratch.lookup.has_bucket) = (None, false);
        let Some(link) = self.candidate(cache, key.hash)? else { return Ok(()) };
        if !link.is_overflow() && scratch.try_link(cache, link, key.bytes)? {
            return Ok(());
        }
        // The key may be in the overflow chain, or share its hash with another.
        scratch.bucket.load(cache, &self.blocks, self.bucket_of(key.hash))?;
        scratch.lookup.has_bucket = true;
        for at in (0..scratch.bucket.links.len()).rev() {
            let link = scratch.bucket.links[at];
            if link.hash() == key.hash && scratch.try_link(cache, link, key.bytes)? {
                break;
            }
        }
        Ok(())
    }
}

impl Entry<'_> {
    /// The payload, if the key is present.
    pub fn payload(&self) -> Option<&[u8]> {
        self.scratch.payload()
    }

    /// The payload, and the cache for sealed values that it refers to.
    pub fn parts(&mut self) -> (Option<&[u8]>, &mut SecureCache) {
        (self.scratch.payload(), self.cache)
    }

    /// Adds to `need` the most that [`Self::put`] can allocate.
    pub fn need_for_put(&self, need: &mut sealkv_secure_cache::Need, payload_len: usize) {
        let len = item::encoded_len(self.key.bytes.len(), payload_len);
        match self.scratch.lookup.link {
            Some(link) if link.handle().slot().suits(len) => {}
            Some(_) => need.sealed_values(len, 1),
            None => {
                HashIndex::need_for_item(need, self.key.bytes.len(), payload_len);
                self.index.need_for_table(need);
            }
        }
    }

    /// Stores the two parts of `payload`, joined, under the key. Out of memory, it changes nothing.
    /// A payload no longer than the one that it replaces needs no memory.
    #[inline(always)]
    pub fn put(self, marks: Marks, payload: [&[u8]; 2]) -> Result<(), Error> {
        let len = item::encoded_len(self.key.bytes.len(), payload[0].len() + payload[1].len());
        let Lookup { link, has_bucket, .. } = self.scratch.lookup;
        match link {
            // The item keeps its slot, and only one link of the block changes.
            Some(link) if !has_bucket && link.handle().slot().suits(len) => {
                let item = item::write(self.cache, link.handle().slot(), self.key.bytes, payload)?;
                let relink = |block: &mut _| relink(block, Link::new(self.key.hash, marks, item));
                self.cache.edit_block(&self.index.blocks, self.index.bucket_of(link.hash()), relink)
            }
            _ => self.put_in_chain(marks, payload, len),
        }
    }

    /// As [`Self::put`], rewriting the whole bucket.
    fn put_in_chain(self, marks: Marks, payload: [&[u8]; 2], len: usize) -> Result<(), Error> {
        let Self { index, cache, scratch, key } = self;
        let bucket = &mut scratch.bucket;
        if !scratch.lookup.has_bucket && index.buckets > 0 {
            bucket.load(cache, &index.blocks, index.bucket_of(key.hash))?;
        }
        if let Some(link) = scratch.lookup.link {
            let old = link.handle().slot();
            let slot = cache.reallocate(old, len)?;
            let place = bucket.position_of(link);
            bucket.links[place] =
                Link::new(key.hash, marks, item::write(cache, slot, key.bytes, payload)?);
            bucket.store(cache, &index.blocks, index.bucket_of(key.hash))?;
            return if slot == old { Ok(()) } else { cache.free(old) };
        }

        if index.buckets == 0 {
            cache.grow_blocks(&mut index.blocks, 1)?;
            bucket.clear();
            bucket.store(cache, &index.blocks, 0)?;
            index.buckets = 1;
        }
        let slot = cache.allocate(len)?;
        if let Err(error) = bucket.make_room(cache) {
            cache.free(slot)?;
            return Err(error);
        }
        bucket.links.push(Link::new(
            key.hash,
            marks,
            item::write(cache, slot, key.bytes, payload)?,
        ));
        bucket.store(cache, &index.blocks, index.bucket_of(key.hash))?;
        index.len += 1;
        index.grow(cache, scratch)
    }

    /// Removes the key, if it is present. This needs no memory.
    pub fn remove(self) -> Result<(), Error> {
        let Self { index, cache, scratch, key } = self;
        let Some(link) = scratch.lookup.link else { return Ok(()) };
        if !scratch.lookup.has_bucket {
            scratch.bucket.load(cache, &index.blocks, index.bucket_of(key.hash))?;
        }
        scratch.bucket.links.swap_remove(scratch.bucket.position_of(link));
        scratch.bucket.store(cache, &index.blocks, index.bucket_of(key.hash))?;
        cache.free(link.handle().slot())?;
        index.len -= 1;
        index.shrink(cache, scratch)
    }

    /// Removes the key as [`Self::remove`] does, and leaves the entry ready for [`Self::put`].
    pub fn vacate(self) -> Result<Self, Error> {
        let Self { index, cache, scratch, key } = self;
        Entry { index, cache, scratch, key }.remove()?;
        index.entry(cache, scratch, key)
    }
}
