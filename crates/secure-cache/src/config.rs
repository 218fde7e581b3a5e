//! A cache's settings, and what it costs in enclave memory.

/// The most enclave memory that a cache spends on tracking one chunk of untrusted memory, beyond
/// its [`Config`]. Charging this to a budget for each chunk bounds the cache's enclave memory.
///
/// A chunk has sixteen pages. Each takes up to 30 bytes, in vectors that may be half empty.
pub const BOOKKEEPING_PER_CHUNK: usize = 1024;

/// The most keys that are worth prefetching together.
pub const PREFETCH_BATCH: usize = 32;

/// The CPU drops most of a batch's prefetches, though it keeps the addresses that it has translated.
/// So each is repeated, this many keys ahead of its use.
pub const PREFETCH_DISTANCE: usize = 4;

/// The shape and budget of a [`SecureCache`](crate::SecureCache).
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// Enclave memory for cached tree nodes, bookkeeping included.
    pub tree_bytes: usize,
    /// Enclave memory for recently used blocks, as plaintext.
    pub block_bytes: usize,
    /// Children of an inner tree node: a power of two from 2 to 64. A leaf holds twice as many
    /// versions.
    pub arity: usize,
}

impl Config {
    /// The default arity, with half of `bytes` for tree nodes and half for blocks.
    pub fn with_budget(bytes: usize) -> Self {
        Self { tree_bytes: bytes / 2, block_bytes: bytes / 2, arity: 8 }
    }
}
