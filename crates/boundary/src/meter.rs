//! Measures the enclave's heap, as a check on the budgets that are meant to bound it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering};

static IN_USE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

/// The system allocator, with a count of the bytes in use.
pub struct MeteredAllocator;

/// Bytes allocated now. Zero unless [`MeteredAllocator`] is the global allocator.
pub fn in_use() -> usize {
    IN_USE.load(Ordering::Relaxed)
}

/// The most that [`in_use`] has been.
pub fn peak() -> usize {
    PEAK.load(Ordering::Relaxed)
}

#[inline]
fn count(pointer: *mut u8, old: usize, new: usize) -> *mut u8 {
    if !pointer.is_null() {
        let change = new.wrapping_sub(old);
        let now = IN_USE.fetch_add(change, Ordering::Relaxed).wrapping_add(change);
        if now > peak() {
            PEAK.fetch_max(now, Ordering::Relaxed);
        }
    }
    pointer
}

// SAFETY: every call goes to `System` unchanged.
unsafe impl GlobalAlloc for MeteredAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's guarantees are the ones that `System` needs.
        count(unsafe { System.alloc(layout) }, 0, layout.size())
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(pointer, layout.size(), 0);
        // SAFETY: as in `alloc`.
        unsafe { System.dealloc(pointer, layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as in `alloc`.
        count(unsafe { System.realloc(pointer, layout, size) }, layout.size(), size)
    }
}
