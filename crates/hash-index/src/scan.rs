//! Walking the table in an order that growing and shrinking do not disturb.
//!
//! A bucket holds the hashes that end in its number. With their bits reversed, those hashes form
//! one interval, which a split halves and a merge joins again. A scan moves through reversed
//! hashes, so it meets every key that is present throughout, exactly once.

use sealkv_secure_cache::{Error, SecureCache, UnsealBuffer};

use crate::{HashIndex, Link, Scratch};

/// A point in the scan order: a hash with its bits reversed. Scans start at zero.
pub type Position = u32;

impl Link {
    /// Where the key comes in a scan.
    pub fn position(self) -> Position {
        self.hash().reverse_bits()
    }
}

impl HashIndex {
    /// Visits the keys from `from` to the end of its bucket. Returns where to go on, or `None` at
    /// the end of the table. `visit` opens those it wants with [`crate::Item::open`].
    pub fn scan<E: From<Error>>(
        &self,
        cache: &mut SecureCache,
        scratch: &mut Scratch,
        from: Position,
        mut visit: impl FnMut(&mut SecureCache, &mut UnsealBuffer, Link) -> Result<(), E>,
    ) -> Result<Option<Position>, E> {
        if self.buckets == 0 {
            cache.check()?;
            return Ok(None);
        }
        let number = self.bucket_of(from.reverse_bits());
        let span = self.buckets.next_power_of_two();
        let awaits_split = number < span / 2 && number + span / 2 >= self.buckets;
        let bits = span.ilog2() - u32::from(awaits_split);
        let next = (from | u32::MAX >> bits).checked_add(1);
        scratch.bucket.load(cache, &self.blocks, number)?;
        cache.prefetch_blocks::<4>(
            &self.blocks,
            next.map(|next| self.bucket_of(next.reverse_bits())),
        );
        cache.prefetch_values(scratch.bucket.links.iter().map(|link| link.handle()));
        for &link in scratch.bucket.links.iter().filter(|link| link.position() >= from) {
            visit(cache, &mut scratch.item, link)?;
        }
        Ok(next)
    }
}
