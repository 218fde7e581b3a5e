//! Asks the CPU to load memory into its cache ahead of use.

use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
use std::ptr;

const CACHE_LINE: usize = 64;

/// Prefetches that are issued together, once there are `COUNT` or this is dropped.
///
/// A prefetch waits for its address to be translated. The CPU overlaps those waits only if few
/// instructions lie between them.
pub struct Prefetches<const COUNT: usize> {
    /// The address and the length of each.
    spans: [(usize, usize); COUNT],
    len: usize,
}

impl<const COUNT: usize> Default for Prefetches<COUNT> {
    fn default() -> Self {
        Self { spans: [(0, 0); _], len: 0 }
    }
}

impl<const COUNT: usize> Prefetches<COUNT> {
    /// Adds every cache line of `item`.
    pub fn add<T: ?Sized>(&mut self, item: &T) {
        if self.len == COUNT {
            *self = Self::default();
        }
        self.spans[self.len] = (ptr::from_ref(item).addr(), size_of_val(item));
        self.len += 1;
    }
}

impl<const COUNT: usize> Drop for Prefetches<COUNT> {
    fn drop(&mut self) {
        let spans = &self.spans[..self.len];
        spans.iter().for_each(|&(start, _)| prefetch_line(start));
        for &(start, len) in spans {
            let mut line = (start | (CACHE_LINE - 1)) + 1;
            while line < start + len {
                prefetch_line(line);
                line += CACHE_LINE;
            }
        }
    }
}

/// Prefetches every cache line of `item` now.
pub fn prefetch<T: ?Sized>(item: &T) {
    Prefetches::<1>::default().add(item);
}

fn prefetch_line(address: usize) {
    // SAFETY: a prefetch cannot fault or change anything, whatever its address.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(ptr::without_provenance(address)) };
}
