//! Size classes, and the slots that they define.

use sealkv_boundary::memory::WORD_LEN;

use crate::pages::{PAGE_LEN, PageNumber};
use crate::seal::TAG_LEN;

/// The longest sealed value, which fills a page.
pub const MAX_SEALED_LEN: usize = PAGE_LEN - TAG_LEN;

/// The sizes of large blocks, tag included.
pub const LARGE_BLOCK_LENS: [usize; 4] = [512, 1024, 2048, 4096];

const VALUE_CLASSES: usize = 84;
pub(super) const CLASSES: usize = VALUE_CLASSES + LARGE_BLOCK_LENS.len();
pub(super) const MIN_SLOT_LEN: usize = 32;
/// Up to here there is a class for every word.
const FINE_LIMIT: usize = 256;
const CLASS_BITS: u32 = 7;

/// Slot sizes, tag included: every word up to 256 bytes, then eight sizes for each doubling up to
/// 16 KiB, then a seventh, a sixth and so on of a page. The sizes of large blocks follow.
const SLOT_LENS: [u32; CLASSES] = {
    let mut lens = [0; CLASSES];
    let (mut class, mut len) = (0, MIN_SLOT_LEN);
    while class < VALUE_CLASSES {
        lens[class] = len as u32;
        class += 1;
        len = if len < FINE_LIMIT {
            len + WORD_LEN
        } else if len < PAGE_LEN / 8 {
            len + (1 << len.ilog2()) / 8
        } else if class < VALUE_CLASSES {
            PAGE_LEN / (VALUE_CLASSES - class) / WORD_LEN * WORD_LEN
        } else {
            len
        };
    }
    while class < CLASSES {
        lens[class] = LARGE_BLOCK_LENS[class - VALUE_CLASSES] as u32;
        class += 1;
    }
    lens
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Class(u8);

impl Class {
    /// The smallest class that holds a value of `len` bytes.
    pub fn of(len: usize) -> Self {
        assert!(len <= MAX_SEALED_LEN);
        let sealed = len + TAG_LEN;
        Self(if sealed <= FINE_LIMIT {
            sealed.saturating_sub(MIN_SLOT_LEN).div_ceil(WORD_LEN)
        } else {
            SLOT_LENS[..VALUE_CLASSES].partition_point(|&slot| (slot as usize) < sealed)
        } as u8)
    }

    /// All of them, in the order of their indexes.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..CLASSES as u8).map(Self)
    }

    pub fn of_large_block(len: usize) -> Self {
        let number = LARGE_BLOCK_LENS.iter().position(|&listed| listed == len);
        Self((VALUE_CLASSES + number.expect("a size of large block")) as u8)
    }

    /// Whether its slots are large blocks.
    pub fn has_counters(self) -> bool {
        self.index() >= VALUE_CLASSES
    }

    pub fn index(self) -> usize {
        self.0.into()
    }

    pub fn slot_len(self) -> usize {
        SLOT_LENS[self.index()] as usize
    }

    pub fn slots_per_page(self) -> usize {
        PAGE_LEN / self.slot_len()
    }
}

/// Room for one value in untrusted memory: its offset in words, then its class.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Slot(u64);

impl Slot {
    /// The longest value that it holds.
    pub fn capacity(self) -> usize {
        self.sealed_len() - TAG_LEN
    }

    /// Whether it is the size that a value of `len` bytes would be given.
    pub fn suits(self, len: usize) -> bool {
        self.class() == Class::of(len)
    }

    pub(super) fn new(page: PageNumber, class: Class, number: usize) -> Self {
        let offset = page as usize * PAGE_LEN + number * class.slot_len();
        Self(((offset / WORD_LEN) as u64) << CLASS_BITS | u64::from(class.0))
    }

    pub(crate) fn of_large_block(offset: usize, len: usize) -> Self {
        let page = (offset / PAGE_LEN) as PageNumber;
        Self::new(page, Class::of_large_block(len), offset % PAGE_LEN / len)
    }

    pub(super) fn class(self) -> Class {
        Class(self.0 as u8 & ((1 << CLASS_BITS) - 1))
    }

    /// Its page, and its number within the page.
    pub(super) fn position(self) -> (PageNumber, usize) {
        ((self.offset() / PAGE_LEN) as PageNumber, self.offset() % PAGE_LEN / self.sealed_len())
    }

    pub(crate) fn offset(self) -> usize {
        (self.0 >> CLASS_BITS) as usize * WORD_LEN
    }

    pub(crate) fn sealed_len(self) -> usize {
        self.class().slot_len()
    }

    pub(crate) fn to_bits(self) -> u64 {
        self.0
    }

    pub(crate) fn from_bits(bits: u64) -> Self {
        Self(bits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_gets_the_smallest_class_that_holds_it() {
        assert!(SLOT_LENS[..VALUE_CLASSES].is_sorted_by(|a, b| a < b));
        for len in 0..=MAX_SEALED_LEN {
            let class = Class::of(len);
            assert!(class.slot_len() >= len + TAG_LEN && class.slot_len().is_multiple_of(WORD_LEN));
            assert!(class.0 == 0 || Class(class.0 - 1).slot_len() < len + TAG_LEN);
        }
    }
}
