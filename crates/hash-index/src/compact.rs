//! Moving records out of pages that are mostly empty.

use sealkv_secure_cache::{Error, SecureCache};

use crate::{HashIndex, Link, Scratch};

impl HashIndex {
    /// Moves the records of one bucket that the cache would rather have elsewhere. Returns how many
    /// it moved, or `None` if there is no such bucket. This needs no memory.
    pub fn compact(
        &mut self,
        cache: &mut SecureCache,
        scratch: &mut Scratch,
        number: usize,
    ) -> Result<Option<usize>, Error> {
        if number >= self.buckets {
            return Ok(None);
        }
        let (Scratch { bucket, record, .. }, mut moved) = (scratch, 0);
        bucket.load(cache, &self.blocks, number)?;
        for link in &mut bucket.links {
            if let Some(new) = cache.relocate(link.record(), record)? {
                (*link, moved) = (Link::new(link.hash(), link.marks(), new), moved + 1);
            }
        }
        if moved > 0 {
            bucket.store(cache, &self.blocks, number)?;
        }
        Ok(Some(moved))
    }
}
