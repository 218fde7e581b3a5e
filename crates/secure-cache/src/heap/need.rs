//! Lists of what is about to be allocated.

use super::class::Class;
use crate::blocks::BlockArray;

/// What an operation is about to allocate.
#[derive(Clone, Debug, Default)]
pub struct Need {
    pub(super) slots: Vec<(Class, usize)>,
    pub(super) block_pages: usize,
}

impl Need {
    /// Adds `count` sealed values of `len` bytes.
    pub fn sealed_values(&mut self, len: usize, count: usize) {
        self.add(Class::of(len), count);
    }

    /// Adds `count` large blocks of `len` bytes.
    pub fn large_blocks(&mut self, len: usize, count: usize) {
        self.add(Class::of_large_block(len), count);
    }

    /// Adds a new array of `len` blocks.
    pub fn block_array(&mut self, len: usize) {
        self.block_pages += BlockArray::pages_for(len);
    }

    /// Empties the list, so that it can be used again without allocating.
    pub fn clear(&mut self) {
        self.slots.clear();
        self.block_pages = 0;
    }

    /// The untrusted bytes that all of it would fill.
    pub fn bytes(&self) -> usize {
        let slots = self.slots.iter().map(|&(class, count)| class.slot_len() * count);
        slots.sum::<usize>() + self.block_pages * crate::pages::PAGE_LEN
    }

    pub(super) fn count(&self, class: Class) -> usize {
        self.slots.iter().find(|(listed, _)| *listed == class).map_or(0, |&(_, count)| count)
    }

    pub(super) fn add(&mut self, class: Class, count: usize) {
        match self.total(class) {
            Some(total) => *total += count,
            None => self.slots.push((class, count)),
        }
    }

    /// The reverse of [`Self::consume`].
    pub(super) fn restore(&mut self, class: Class) {
        self.total(class).into_iter().for_each(|total| *total += 1);
    }

    /// Removes one slot from the list, if it is listed.
    pub(super) fn consume(&mut self, class: Class) {
        self.total(class).into_iter().for_each(|total| *total = total.saturating_sub(1));
    }

    fn total(&mut self, class: Class) -> Option<&mut usize> {
        self.slots.iter_mut().find(|(listed, _)| *listed == class).map(|(_, total)| total)
    }
}
