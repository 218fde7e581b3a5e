//! An allocator that compares what a thread holds with what a budget has been charged.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::{Cell, RefCell};

use sealkv_budget::Budget;

/// What the enclave's allocator adds to each allocation, at most.
const OVERHEAD: isize = 24;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

thread_local! {
    static WATCHED: RefCell<Option<Budget>> = const { RefCell::new(None) };
    static HELD: Cell<isize> = const { Cell::new(0) };
    static USAGE: Cell<Usage> = const { Cell::new(Usage { peak: 0, uncharged: 0 }) };
}

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// The most that was held at once.
    pub peak: usize,
    /// The most by which that was ever more than the charge.
    pub uncharged: usize,
}

/// Watches `work`, which is all that `budget` is charged for.
pub fn watch<T>(budget: &Budget, work: impl FnOnce() -> T) -> (T, Usage) {
    HELD.set(0);
    USAGE.set(Usage { peak: 0, uncharged: 0 });
    WATCHED.set(Some(budget.clone()));
    let outcome = work();
    WATCHED.take();
    (outcome, USAGE.get())
}

struct Counting;

// SAFETY: every call goes to `System` unchanged. To grow is to allocate, copy and free.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HELD.set(HELD.get() + layout.size() as isize + OVERHEAD);
        let charged =
            WATCHED.try_with(|budget| budget.try_borrow().ok()?.as_ref().map(Budget::used));
        if let Ok(Some(charged)) = charged {
            let (held, Usage { peak, uncharged }) = (HELD.get().max(0) as usize, USAGE.get());
            USAGE.set(Usage {
                peak: peak.max(held),
                uncharged: uncharged.max(held.saturating_sub(charged)),
            });
        }
        // SAFETY: the caller's guarantees are the ones that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD.set(HELD.get() - layout.size() as isize - OVERHEAD);
        // SAFETY: as in `alloc`.
        unsafe { System.dealloc(pointer, layout) }
    }
}
