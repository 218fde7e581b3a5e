//! Large blocks: versioned like blocks, but allocated and freed one at a time like sealed values.
//!
//! They lie in heap pages of their own, and each such page has a run of counters. So a large
//! block's name stays the same however often it is written.

use std::num::NonZeroU32;

use sealkv_boundary::prefetch::Prefetches;

use super::SecureCache;
use crate::Error;
use crate::heap::{LARGE_BLOCK_LENS, Slot};
use crate::seal::{Place, TAG_LEN};

/// Names count in halves of the smallest large block.
const UNIT: usize = LARGE_BLOCK_LENS[0] / 2;

/// The name of a large block: the offset of its middle. A block is aligned to its size, so the
/// trailing zeros of that offset give the size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LargeBlock(NonZeroU32);

impl LargeBlock {
    /// This many bytes at the end of a large block hold its tag.
    pub const TAG_LEN: usize = TAG_LEN;

    /// The name as a number, which is never zero.
    pub fn to_bits(self) -> u32 {
        self.0.get()
    }

    /// The reverse of [`Self::to_bits`], for bits from verified storage.
    pub fn from_bits(bits: u32) -> Self {
        Self(NonZeroU32::new(bits).expect("a large block's name is not zero"))
    }

    fn len(self) -> usize {
        (2 * UNIT) << self.0.trailing_zeros()
    }

    fn offset(self) -> usize {
        self.0.get() as usize * UNIT - self.len() / 2
    }
}

impl SecureCache {
    /// Finds room for a large block of one of the [`LARGE_BLOCK_LENS`]. Write it before reading it.
    pub fn allocate_large(&mut self, len: usize) -> Result<LargeBlock, Error> {
        let slot = self.guard(|cache| cache.heap.allocate_large(&mut cache.store, len))?;
        Ok(LargeBlock::from_bits(((slot.offset() + len / 2) / UNIT) as u32))
    }

    /// Gives a large block back. This needs no memory.
    pub fn free_large(&mut self, block: LargeBlock) -> Result<(), Error> {
        self.free(Slot::of_large_block(block.offset(), block.len()))
    }

    /// Whether moving it helps to empty its page. If so, allocating another needs no memory.
    pub fn should_move_large(&self, block: LargeBlock) -> bool {
        self.heap.should_move(Slot::of_large_block(block.offset(), block.len()))
    }

    /// Unseals the latest contents of `block` into `buffer`, which must have the block's size.
    #[inline]
    pub fn read_large(&mut self, block: LargeBlock, buffer: &mut [u8]) -> Result<(), Error> {
        assert_eq!(buffer.len(), block.len());
        self.count_access(block.len());
        self.guard(|Self { store, heap, .. }| {
            let counter = heap.counter_of(block.offset(), block.len());
            let version = store.tree.get(counter)?;
            let sealed = store.pages.region.read(block.offset(), buffer);
            store.sealer.open(Place::LargeBlock(counter), version, sealed)?;
            Ok(())
        })
    }

    /// Seals `buffer` in place, under a new version, as the contents of `block`. This needs no
    /// memory.
    #[inline]
    pub fn write_large(&mut self, block: LargeBlock, buffer: &mut [u8]) -> Result<(), Error> {
        assert_eq!(buffer.len(), block.len());
        self.count_access(block.len());
        self.guard(|Self { store, heap, .. }| {
            let counter = heap.counter_of(block.offset(), block.len());
            let version = store.sealer.seal(Place::LargeBlock(counter), buffer)?;
            store.tree.set(counter, version)?;
            store.pages.region.write(block.offset(), buffer);
            Ok(())
        })
    }

    /// Prefetches a large block and its version.
    pub fn prefetch_large(&self, block: LargeBlock) {
        let ahead = &mut Prefetches::<4>::default();
        self.store.pages.region.prefetch(ahead, block.offset(), block.len());
        self.store.tree.prefetch(ahead, self.heap.counter_of(block.offset(), block.len()));
    }
}
