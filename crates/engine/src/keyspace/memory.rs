//! Reserving untrusted memory, and freeing some when a command runs out.

use sealkv_btree_index::Tree;
use sealkv_secure_cache::Need;

use super::Keyspace;
use crate::error::{Error, Result};
use crate::key::Key;
use crate::shard::Shard;
use crate::shard::string;
use crate::storage::Storage;

/// Steps of freeing between two tries of a command: some megabytes.
const RETRY_STEPS: usize = 64;

impl Keyspace<'_> {
    /// Sets aside memory, so that setting each of these keys, all in one database, to its string
    /// cannot fail while the shards are held.
    pub fn reserve_strings<'a>(
        &mut self,
        strings: impl Iterator<Item = (Key<'a>, usize)> + Clone,
    ) -> Result<()> {
        let partition = self.partition;
        for number in self.held.numbers() {
            let own = strings.clone().filter(|(key, _)| partition.number_of(key.hash) == number);
            let Some((Key { db, .. }, _)) = own.clone().next() else { continue };
            let (Shard { storage, tables, .. }, mut need) =
                (self.shard_at(number), Need::default());
            own.clone().for_each(|(_, len)| string::need_for_extents(&mut need, len));
            tables[db].index.need_for_puts(
                storage,
                &mut need,
                own.map(|(key, len)| (key.bytes.len(), string::payload_len(len))),
            )?;
            storage.cache.reserve(&need)?;
        }
        Ok(())
    }

    /// Runs a rollback or a replay step, which must not be refused. Out of memory, it frees removed
    /// data and tries again, and as a last resort exceeds the host's memory limit.
    pub(crate) fn retry_past_limit<T, E: From<Error> + PartialEq>(
        &mut self,
        mut work: impl FnMut(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        loop {
            match work(self) {
                Err(error) if error == Error::OutOfMemory.into() => {}
                result => return result,
            }
            if !self.reclaim_for_retry()? {
                return self.partition.memory.ignoring_limit(|| work(self));
            }
        }
    }

    /// Frees some of the memory of removed data at once. Returns false if there was none.
    pub fn reclaim(&mut self) -> Result<bool> {
        self.shards().iter_mut().try_fold(false, |any, shard| Ok(shard.reclaim()? | any))
    }

    /// Frees memory after a command that ran out of memory. Returns true if that freed more than
    /// what the command had built, so that another try could succeed.
    pub fn reclaim_for_retry(&mut self) -> Result<bool> {
        let mut freed = false;
        for _ in 0..RETRY_STEPS {
            freed |= self.reclaim()?;
        }
        while let Some((number, tree)) = self.unsaved_trees.pop_if(|_| freed) {
            let Storage { cache, forest, .. } = &mut self.shard_at(number).storage;
            while forest.destroy_step(cache, tree, |_| Ok::<_, Error>(()))? {}
        }
        Ok(freed)
    }

    /// A new tree in the shard of `key`. It is freed when the command ends, unless
    /// [`Self::mark_tree_saved`] is called.
    pub(crate) fn create_tree(&mut self, key: Key<'_>) -> Result<Tree> {
        let Storage { cache, forest, .. } = &mut self.shard(key).storage;
        let tree = forest.create(cache)?;
        self.unsaved_trees.push((self.partition.number_of(key.hash), tree));
        Ok(tree)
    }

    pub(crate) fn mark_tree_saved(&mut self, key: Key<'_>, tree: Tree) {
        let saved = (self.partition.number_of(key.hash), tree);
        self.unsaved_trees.retain(|&unsaved| unsaved != saved);
    }
}
