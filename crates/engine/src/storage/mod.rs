//! How keys and values lie in sealed memory. Nothing here knows of shards, locks or transactions.

pub mod extents;
pub mod index;
pub mod lazy_free;
pub mod packed;
pub mod rows;

use std::ops::{ControlFlow, Range};

use sealkv_btree_index::{Direction, Forest, Item, Tree};
use sealkv_hash_index::Scratch;
use sealkv_secure_cache::{Error, SecureCache};

/// What the indexes are built on.
pub(crate) struct Storage {
    pub cache: SecureCache,
    pub forest: Forest,
    pub scratch: Scratch,
}

impl Storage {
    /// The work done so far, in steps of some nanoseconds each.
    pub fn work(&self) -> usize {
        self.cache.work() + self.forest.work()
    }

    /// Visits a tree's items at these ranks, until `visit` breaks. Returns the ranks that are left.
    pub fn scan<E: From<Error>>(
        &mut self,
        (tree, ranks, direction): (Tree, Range<usize>, Direction),
        visit: impl FnMut(&mut Item<'_>) -> Result<ControlFlow<()>, E>,
    ) -> Result<Range<u64>, E> {
        let ranks = ranks.start as u64..ranks.end as u64;
        self.forest.scan(&mut self.cache, tree, ranks, direction, visit)
    }
}

/// What a visitor returns: a break if `is_done`.
pub fn stop_if(is_done: bool) -> ControlFlow<()> {
    if is_done { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}
