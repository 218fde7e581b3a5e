//! The figures that `INFO` reports.

use sealkv_policy::DATABASES;

/// Figures summed over all shards.
#[derive(Clone, Debug, Default)]
pub struct Stats {
    /// Each database's counts.
    pub databases: [DatabaseStats; DATABASES],
    /// Keys removed because their time had passed.
    pub expired_keys: u64,
    /// The same for fields of hashes.
    pub expired_fields: u64,
    /// Keys that some client watches.
    pub watched_keys: usize,
    /// Keys removed to stay within the limit.
    pub evicted_keys: u64,
    /// Untrusted bytes taken from the host.
    pub mapped_bytes: usize,
    /// Untrusted bytes in use.
    pub used_bytes: usize,
    /// Enclave bytes that cached nodes take.
    pub cached_bytes: usize,
    /// Look-ups of a version that found it in the enclave.
    pub cache_hits: u64,
    /// Look-ups of a version that missed the cache.
    pub cache_misses: u64,
    /// Nodes that left the cache.
    pub cache_evictions: u64,
    /// B+-tree nodes that were found in the enclave.
    pub node_hits: u64,
    /// B+-tree nodes that had to be unsealed.
    pub node_misses: u64,
    /// The height of the tallest counter tree.
    pub tree_levels: u32,
    /// Shards whose cache has stopped swapping.
    pub frozen_shards: usize,
}

/// The counts of one database.
#[derive(Clone, Copy, Debug, Default)]
pub struct DatabaseStats {
    /// Keys, with those that have expired but are not yet removed.
    pub keys: u64,
    /// Keys with a deadline.
    pub volatile: u64,
    /// Hashes in which some field has, or has had, a deadline.
    pub timed: u64,
}
