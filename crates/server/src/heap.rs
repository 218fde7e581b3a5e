//! How the enclave's heap is divided.

use sealkv_budget::Budget;
use sealkv_commands::BOOKMARK_BYTES;
use sealkv_session::Budgets;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// The most workers.
pub const MAX_WORKERS: usize = 64;
/// The smallest heap, for one worker.
pub const MIN_HEAP_SIZE: usize = 128 * MIB;
/// Connections beyond the policy's limit that may shake hands, in case one is the keeper. Each
/// worker has an equal share.
pub(crate) const RESERVED_CONNECTIONS: usize = MAX_WORKERS;

/// Two turns' frames, and the transient copies that one command makes.
const WORKER_COST: usize = 5 * MIB;
/// Buffers for the largest sealed values, and the earliest deadlines of each database.
const SHARD_COST: usize = 3 * MIB / 2;
/// The costliest handshake in each reserved place.
const RESERVE_BYTES: usize = RESERVED_CONNECTIONS * 128 * KIB;
/// Its messages, the policy that they decode to, and the one before.
const KEEPER_BYTES: usize = 4 * MIB;
/// A batch being written and each key's last ticket, or on a replica, the two windows being read.
const JOURNAL_BYTES: usize = 3 * MIB / 2;
const LEAST_CLIENT_BYTES: usize = 46 * MIB;

/// How the heap is divided.
pub(crate) struct Shares {
    /// The most that the policy may give the cache.
    pub cache: usize,
    /// How many chunks of untrusted memory there is room to track.
    pub chunks: usize,
    pub budgets: Budgets,
}

impl Shares {
    /// A quarter for the cache, a sixteenth for tracking untrusted memory, and an eighth left for
    /// fragmentation. Clients get what fixed costs leave of the rest.
    pub fn of(heap: usize, workers: usize) -> Option<Self> {
        let (cache, tracking, slack) = (heap / 4, heap / 16, heap / 8);
        let fixed = workers * WORKER_COST
            + sealkv_engine::Config::shards_for(workers) * SHARD_COST
            + RESERVE_BYTES
            + 2 * KEEPER_BYTES
            + JOURNAL_BYTES
            + BOOKMARK_BYTES;
        let clients = (heap - cache - tracking - slack)
            .checked_sub(fixed)
            .filter(|&left| left >= LEAST_CLIENT_BYTES)?;
        let [clients, reserve, keeper] = [clients, RESERVE_BYTES, KEEPER_BYTES].map(Budget::new);
        let chunks = tracking / sealkv_engine::BOOKKEEPING_PER_CHUNK;
        Some(Self { cache, chunks, budgets: Budgets { heap, clients, reserve, keeper } })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_smallest_heap_serves_one_worker_and_no_more() {
        assert!(Shares::of(MIN_HEAP_SIZE, 1).is_some());
        assert!(Shares::of(MIN_HEAP_SIZE, 2).is_none());
    }
}
