//! Moving items out of pages that are mostly empty.

use sealkv_secure_cache::{Error, SecureCache};

use crate::{HashIndex, Item, Link, Marks, Scratch};

impl HashIndex {
    /// Moves the items of one bucket out of sparse pages, and passes the keys of those that have
    /// one of `marks` to `marked`. Returns false if there is no such bucket. This needs no memory.
    pub fn compact(
        &mut self,
        cache: &mut SecureCache,
        Scratch { bucket, item, .. }: &mut Scratch,
        number: usize,
        marks: Marks,
        mut marked: impl FnMut(&[u8]),
    ) -> Result<bool, Error> {
        if number >= self.buckets {
            return Ok(false);
        }
        bucket.load(cache, &self.blocks, number)?;
        let mut has_changed = bucket.move_overflow(cache)?;
        for link in &mut bucket.links {
            if link.marks() & marks != 0 {
                marked(Item::open(cache, item, *link)?.key);
            }
            if let Some(new) = cache.relocate(link.handle(), item)? {
                (*link, has_changed) = (Link::new(link.hash(), link.marks(), new), true);
            }
        }
        if has_changed {
            bucket.store(cache, &self.blocks, number)?;
        }
        Ok(true)
    }
}
