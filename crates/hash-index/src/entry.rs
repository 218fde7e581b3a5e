//! One key's place in the table.

use sealkv_secure_cache::{Error, SecureCache};

use crate::{HashIndex, Item, Key, Link, Marks, Scratch, item};

/// The proven result of a look-up. It holds the table, so it cannot go stale.
pub struct Entry<'a> {
    index: &'a mut HashIndex,
    cache: &'a mut SecureCache,
    scratch: &'a mut Scratch,
    key: Key<'a>,
    /// The key's place in `scratch.bucket`. Its record is then in `scratch.record`.
    found: Option<usize>,
}

impl<'a> Entry<'a> {
    #[inline]
    pub(crate) fn find(
        index: &'a mut HashIndex,
        cache: &'a mut SecureCache,
        scratch: &'a mut Scratch,
        key: Key<'a>,
    ) -> Result<Self, Error> {
        let mut found = None;
        if index.buckets == 0 {
            cache.check()?;
            scratch.bucket.clear();
        } else {
            scratch.bucket.load(cache, &index.blocks, index.bucket_of(key.hash))?;
        }
        for (place, &link) in scratch.bucket.links.iter().enumerate() {
            if link.hash() == key.hash
                && Item::open(cache, &mut scratch.record, link)?.key == key.bytes
            {
                found = Some(place);
                break;
            }
        }
        Ok(Self { index, cache, scratch, key, found })
    }

    /// The payload, if the key is present.
    #[inline]
    pub fn payload(&self) -> Option<&[u8]> {
        self.found.map(|_| Item::decode(self.scratch.record.contents()).payload)
    }

    /// The payload, and the cache for records that it refers to.
    #[inline]
    pub fn parts(&mut self) -> (Option<&[u8]>, &mut SecureCache) {
        (self.found.map(|_| Item::decode(self.scratch.record.contents()).payload), self.cache)
    }

    /// Adds to `need` the most that [`Self::put`] can allocate.
    pub fn need_for_put(&self, need: &mut sealkv_secure_cache::Need, payload_len: usize) {
        let len = item::encoded_len(self.key.bytes.len(), payload_len);
        match self.found {
            Some(place) if self.scratch.bucket.links[place].record().slot().suits(len) => {}
            Some(_) => need.records(len, 1),
            None => {
                HashIndex::need_for_item(need, self.key.bytes.len(), payload_len);
                self.index.need_for_table(need);
            }
        }
    }

    /// Stores the two parts of `payload`, joined, under the key. Out of memory, it changes nothing.
    /// A payload no longer than the one that it replaces needs no memory.
    #[inline]
    pub fn put(self, marks: Marks, payload: [&[u8]; 2]) -> Result<(), Error> {
        let Self { index, cache, scratch, key, found } = self;
        let len = item::encoded_len(key.bytes.len(), payload[0].len() + payload[1].len());
        let bucket = &mut scratch.bucket;

        if let Some(place) = found {
            let old = bucket.links[place].record().slot();
            let slot = cache.reallocate(old, len)?;
            bucket.links[place] =
                Link::new(key.hash, marks, item::write(cache, slot, key.bytes, payload)?);
            bucket.store(cache, &index.blocks, index.bucket_of(key.hash))?;
            return if slot == old { Ok(()) } else { cache.free(old) };
        }

        if index.buckets == 0 {
            cache.grow_blocks(&mut index.blocks, 1)?;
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
        let Self { index, cache, scratch, key, found } = self;
        let Some(place) = found else { return Ok(()) };
        let link = scratch.bucket.links.swap_remove(place);
        scratch.bucket.store(cache, &index.blocks, index.bucket_of(key.hash))?;
        cache.free(link.record().slot())?;
        index.len -= 1;
        index.shrink(cache, scratch)
    }

    /// Removes the key as [`Self::remove`] does, and leaves the entry ready for [`Self::put`].
    pub fn vacate(self) -> Result<Self, Error> {
        let Self { index, cache, scratch, key, found } = self;
        Entry { index: &mut *index, cache: &mut *cache, scratch: &mut *scratch, key, found }
            .remove()?;
        Self::find(index, cache, scratch, key)
    }
}
