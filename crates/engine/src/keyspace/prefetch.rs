//! Overlapping the cache misses of a batch of keys.

use sealkv_secure_cache::PREFETCH_BATCH;

use super::Keyspace;
use crate::key::Database;
use crate::shards::{Bits, Shards, shard_number};

impl Keyspace<'_> {
    /// Starts fetching what the keys with these databases and hashes will need. It changes no data,
    /// and a failed check will fail the command that follows. Unless their shards are held, it
    /// changes which are.
    pub fn prefetch(&mut self, keys: &[(Database, u64)]) {
        let count = self.shard_count;
        let table_of = |&(db, hash): &(Database, u64)| (db, shard_number(hash, count));
        for keys in keys.chunks(PREFETCH_BATCH) {
            let (mut left, mut hashes) = (u64::MAX >> (64 - keys.len()), [0; PREFETCH_BATCH]);
            while let Some(first) = keys.get(left.trailing_zeros() as usize) {
                let (table @ (db, number), mut len) = (table_of(first), 0);
                // With no branch, since the shard of each key is random.
                for at in Bits(left) {
                    let is_alike = table_of(&keys[at]) == table;
                    hashes[len] = keys[at].1 as u32;
                    (len, left) = (len + usize::from(is_alike), left ^ u64::from(is_alike) << at);
                }
                if !self.held.contains(number) {
                    self.hold(Shards::only(number));
                }
                self.shard_at(number).prefetch(db, &hashes[..len]);
            }
        }
    }
}
