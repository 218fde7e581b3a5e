//! Moving nodes and blobs out of pages that are mostly empty.

use sealkv_secure_cache::{Error, LargeBlock, SecureCache};

use crate::{Forest, Tree};

impl Forest {
    /// Moves what lies in sparse pages, of the leaf that holds `rank` and of the way to it. That
    /// may be the root, and then `tree` changes. Returns the rank after that leaf, unless there
    /// is no entry at `rank`. This needs no memory.
    pub fn compact(
        &mut self,
        cache: &mut SecureCache,
        tree: &mut Tree,
        rank: u64,
    ) -> Result<Option<u64>, Error> {
        self.find_rank(cache, *tree, rank)?;
        self.note_change();
        let (leaf, height) = (self.path[0], self.path.height);
        for index in leaf.index()..leaf.rows() {
            self.move_blobs(cache, 0, index)?;
        }
        for level in 1..height + 1 {
            self.move_blobs(cache, level, self.path[level].index())?;
        }
        // From the leaf up, so that each parent still has the name that the path knows.
        for level in 0..height + 1 {
            let Some(new) = self.move_node(cache, self.path[level].node)? else { continue };
            if level == height {
                tree.0 = new;
            } else {
                let parent = self.path[level + 1];
                self.pool.edit(cache, parent.node)?.set_child(parent.index(), new);
            }
        }
        let rows = leaf.rows() - leaf.index();
        self.scanned += rows;
        Ok((rows > 0).then_some(rank + rows as u64))
    }

    /// Moves the blobs of a row of the path's node at `level`.
    fn move_blobs(
        &mut self,
        cache: &mut SecureCache,
        level: u8,
        index: usize,
    ) -> Result<(), Error> {
        let name = self.path[level].node;
        let cell = self.pool.read(cache, name)?.cell(index);
        let (key, value) = (cell.own_key_blob(), cell.value_blob());
        if let Some(value) = value
            && let Some(new) = value.relocate(cache, &mut self.values)?
        {
            self.pool.edit(cache, name)?.set_value_blob(index, new);
        }
        if let Some(key) = key
            && let Some(new) = key.relocate(cache, &mut self.keys)?
        {
            self.pool.edit(cache, name)?.set_key_blob(index, new);
            if (level, index) == (0, 0)
                && let Some(borrower) = self.borrower(cache, 1)?
            {
                self.pool.edit(cache, borrower.node)?.set_key_blob(borrower.index(), new);
            }
        }
        Ok(())
    }

    fn move_node(
        &mut self,
        cache: &mut SecureCache,
        old: LargeBlock,
    ) -> Result<Option<LargeBlock>, Error> {
        if !cache.should_move_large(old) {
            return Ok(None);
        }
        let mut bytes = self.pool.read(cache, old)?.bytes().to_vec();
        let new = cache.allocate_large(bytes.len())?;
        cache.write_large(new, &mut bytes)?;
        self.pool.free(cache, old).map(|()| Some(new))
    }
}
