//! One shard's part of one database.

use sealkv_hash_index::HashIndex;
use sealkv_secure_cache::Need;

use crate::expiry::Deadlines;

#[derive(Default)]
pub(crate) struct Table {
    pub index: HashIndex,
    pub deadlines: Deadlines,
}

impl Table {
    pub fn len(&self) -> u64 {
        self.index.len()
    }

    pub fn need_for_first_key(&self, need: &mut Need) {
        self.index.need_for_table(need);
    }
}
