//! B+-trees over large sealed blocks, after Enclage.
//!
//! A node is sealed whole, so a search decrypts at most once for each node, and not for each key.
//! Hot nodes stay in the enclave as plaintext, and are resealed only when they leave it changed.
//! One [`Forest`] holds that cache for all the trees of a shard, and keeps nothing for each tree.
//!
//! Every node has a trusted version, and a parent lists all its children with the number of entries
//! below each. Scans follow those lists, and there are no links between siblings. So absence,
//! order, rank and completeness are proven as strongly as presence.
//!
//! Keys and values are byte strings of up to [`MAX_LEN`]. Keys are ordered bytewise and compared in
//! full. A tree whose keys are all empty is a list, addressed by rank alone.
//!
//! Out of memory, an operation changes nothing. Reading and removing need no untrusted memory.
//!
//! ```
//! # use std::ops::{Bound, ControlFlow};
//! # use sealkv_btree_index::{Config, Direction, Forest};
//! # use sealkv_secure_cache::{Error, RootKey, SecureCache};
//! # let memory = sealkv_boundary::testing::TestMemory::new();
//! # let config = sealkv_secure_cache::Config::with_budget(1 << 16);
//! # let cache = &mut SecureCache::new(&RootKey::new([0; 16]), 0, memory, config);
//! # let budget = sealkv_budget::Budget::new(1 << 20);
//! let mut forest = Forest::new(Config::with_budget(1 << 20), &budget);
//! let tree = forest.create(cache)?;
//! for key in ["fig", "apple", "pear"] {
//!     forest.entry(cache, tree, key.as_bytes())?.put(0, [b"ripe ", key.as_bytes()])?;
//! }
//! let ranks = forest.ranks(cache, tree, Bound::Included(b"b"), Bound::Unbounded)?;
//! let mut values = Vec::new();
//! forest.scan(cache, tree, ranks, Direction::Backward, |item| {
//!     values.push(item.value()?.to_vec());
//!     Ok::<_, Error>(ControlFlow::Continue(()))
//! })?;
//! assert_eq!(values, [&b"ripe pear"[..], b"ripe fig"]);
//! # Ok::<_, Error>(())
//! ```
#![forbid(unsafe_code)]

mod blob;
mod compact;
mod copy;
mod entry;
mod find;
mod insert;
mod item;
mod need;
mod node;
mod pool;
mod remove;
mod scan;

use sealkv_budget::Budget;
use sealkv_secure_cache::{Error, LargeBlock, SecureCache};

pub use blob::PIECE_LEN;
pub use copy::{Copier, Copies};
pub use entry::{Entry, OpenEntry};
pub use item::Item;
pub use pool::Stats;
pub use scan::Direction;

use blob::Reader;
use copy::Guard;
use find::Path;
use node::{Draft, Shape};
use pool::Pool;

/// The longest key, and the longest value: 32 MiB, and room for what a caller puts before it.
/// Callers refuse longer ones: storing one panics.
pub const MAX_LEN: usize = 33 << 20;
/// The most entries in one tree. An insertion beyond that is out of memory.
pub const MAX_ENTRIES: u64 = u32::MAX as u64;

/// Three bits that the caller keeps with an entry, and can see without opening its value.
pub type Marks = u8;

/// One shard's trees. Pass the same [`SecureCache`] to all of its methods.
///
/// Beyond [`Config::cache_bytes`], it takes up to 300 KiB of enclave memory for buffers.
pub struct Forest {
    shape: Shape,
    pool: Pool,
    /// The path to the entry last looked up.
    path: Path,
    /// Buffers for the blobs of keys, and of values.
    keys: Reader,
    values: Reader,
    /// The key last read, joined from its prefix, head and tail.
    key: Vec<u8>,
    /// Spare drafts, so that a split need not allocate.
    drafts: Vec<Draft>,
    budget: Budget,
    /// How many rows scans have visited, for [`Forest::work`].
    scanned: usize,
    guard: Option<Guard>,
}

/// The shape and budget of a [`Forest`].
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// Enclave memory for plaintext nodes, bookkeeping included. It is allocated at the start.
    pub cache_bytes: usize,
    /// The size of a sealed node: one of [`sealkv_secure_cache::LARGE_BLOCK_LENS`].
    pub node_len: usize,
}

impl Config {
    /// The default node size, with `cache_bytes` for nodes.
    pub fn with_budget(cache_bytes: usize) -> Self {
        Self { cache_bytes, node_len: 1024 }
    }
}

/// Names a tree, by its root. Only [`Forest::compact`] changes it. It must not be used once the
/// tree is destroyed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tree(LargeBlock);

impl Tree {
    /// The length of [`Self::to_bytes`].
    pub const LEN: usize = 4;

    /// The handle, to be kept in sealed storage.
    pub fn to_bytes(self) -> [u8; Self::LEN] {
        self.0.to_bits().to_le_bytes()
    }

    /// The reverse of [`Self::to_bytes`], for bytes from verified storage.
    pub fn from_bytes(bytes: [u8; Self::LEN]) -> Self {
        Self(LargeBlock::from_bits(u32::from_le_bytes(bytes)))
    }
}

impl Forest {
    /// A forest with no trees. A key or value longer than [`PIECE_LEN`] is charged to `budget`
    /// while it is held whole.
    pub fn new(config: Config, budget: &Budget) -> Self {
        Self {
            shape: Shape::new(config.node_len),
            pool: Pool::new(config),
            path: Path::new(),
            keys: Reader::default(),
            values: Reader::default(),
            key: Vec::new(),
            drafts: Vec::new(),
            budget: budget.clone(),
            scanned: 0,
            guard: None,
        }
    }

    /// A new, empty tree. It takes one node until it is destroyed.
    pub fn create(&mut self, cache: &mut SecureCache) -> Result<Tree, Error> {
        let root = cache.allocate_large(self.shape.node_len)?;
        let mut node = self.pool.overwrite(cache, root)?;
        node.clear();
        node.set_tree_nodes(1);
        Ok(Tree(root))
    }

    /// The number of entries.
    pub fn len(&mut self, cache: &mut SecureCache, tree: Tree) -> Result<u64, Error> {
        cache.check()?;
        Ok(self.pool.read(cache, tree.0)?.entries().into())
    }

    /// The number of a tree's nodes.
    pub fn nodes(&mut self, cache: &mut SecureCache, tree: Tree) -> Result<u64, Error> {
        cache.check()?;
        Ok(self.pool.read(cache, tree.0)?.tree_nodes().into())
    }

    /// The untrusted bytes that they take, without the blobs of long keys and values.
    pub fn node_bytes(&mut self, cache: &mut SecureCache, tree: Tree) -> Result<u64, Error> {
        Ok(self.nodes(cache, tree)? * self.shape.node_len as u64)
    }

    /// The current figures.
    pub fn stats(&self) -> Stats {
        self.pool.stats()
    }

    /// Counts the work so far on plaintext nodes, in the steps of [`SecureCache::work`].
    pub fn work(&self) -> usize {
        const NODE_STEPS: usize = 8;
        const ROW_STEPS: usize = 4;
        let Stats { hits, misses, .. } = self.stats();
        (hits + misses) as usize * NODE_STEPS + self.scanned * ROW_STEPS
    }

    /// Adds `change` to the root's count of nodes.
    fn count_nodes(&mut self, cache: &mut SecureCache, change: i32) -> Result<(), Error> {
        let mut root = self.pool.edit(cache, self.path.root())?;
        root.set_tree_nodes(root.view().tree_nodes().wrapping_add_signed(change));
        Ok(())
    }

    /// Adds `change` to the counts along the path, from `level` up.
    fn count_entries(
        &mut self,
        cache: &mut SecureCache,
        level: u8,
        change: i32,
    ) -> Result<(), Error> {
        for level in level..self.path.height + 1 {
            let step = self.path[level];
            self.pool.edit_again(cache, step.node, step.frame)?.add_count(step.index(), change);
        }
        Ok(())
    }
}
