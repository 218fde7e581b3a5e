//! Reading, storing and removing the entry that a look-up found.

use sealkv_secure_cache::{Error, Need, SecureCache};

use crate::need::Batch;
use crate::{Item, Marks, Tree};

/// The proven result of a look-up. It holds the forest, so it cannot go stale.
pub struct Entry<'a> {
    /// Where the key is or would be. The forest's path leads there.
    item: Item<'a>,
    found: bool,
    /// Empty after a look-up by rank.
    key: &'a [u8],
}

impl<'a> Entry<'a> {
    pub(crate) fn new(item: Item<'a>, found: bool, key: &'a [u8]) -> Self {
        Self { item, found, key }
    }

    /// Whether the key is present.
    pub fn is_present(&self) -> bool {
        self.found
    }

    /// The entry to read, if the key is present.
    pub fn item(&mut self) -> Option<&mut Item<'a>> {
        self.found.then_some(&mut self.item)
    }

    /// The whole value, if the key is present.
    pub fn value(&mut self) -> Result<Option<&[u8]>, Error> {
        self.item().map(Item::value).transpose()
    }

    /// The number of smaller keys, whether or not this one is present.
    pub fn rank(&mut self) -> Result<u64, Error> {
        let Item { forest, cache, leaf, .. } = &mut self.item;
        let rank = forest.rank_of_path(cache)?;
        // Reading other nodes may have evicted the leaf.
        *leaf = forest.pool.fetch(cache, forest.path[0].node)?;
        Ok(rank)
    }

    /// Adds to `need` the most that [`Self::put`] can allocate.
    pub fn need_for_put(&self, need: &mut Need, value_len: usize) {
        let (shape, mut batch) = (&self.item.forest.shape, Batch::default());
        if self.found {
            batch.add_value(shape, need, self.item.key_len(), value_len);
        } else {
            batch.add(shape, need, self.key.len(), value_len);
        }
        // Each level may split, and the root's halves both move.
        need.large_blocks(shape.node_len, usize::from(self.item.forest.path.height) + 2);
    }

    /// Stores the two parts of `value`, joined, under the key. Returns true if the key is new.
    ///
    /// Out of memory, it changes nothing. A value no longer than the one that it replaces needs no
    /// memory, unless that one is longer than [`crate::PIECE_LEN`].
    pub fn put(mut self, marks: Marks, value: [&[u8]; 2]) -> Result<bool, Error> {
        let Item { forest, cache, leaf, .. } = &mut self.item;
        cache.check()?;
        if self.found {
            forest.replace_at_path(cache, *leaf, marks, value).map(|()| false)
        } else {
            forest.insert_at_path(cache, self.key, marks, value).map(|()| true)
        }
    }

    /// Removes the key, and says whether it was present. This needs no memory.
    pub fn remove(self) -> Result<bool, Error> {
        if self.found {
            self.item.forest.remove_at_path(self.item.cache)?;
        }
        Ok(self.found)
    }

    /// Reads the value now, for a caller that always needs it.
    pub fn open(mut self) -> Result<OpenEntry<'a>, Error> {
        if self.found {
            self.item.open_value()?;
        }
        Ok(OpenEntry(self))
    }
}

/// An [`Entry`] whose value has been read.
pub struct OpenEntry<'a>(Entry<'a>);

impl<'a> OpenEntry<'a> {
    /// The entry, to change it.
    pub fn into_entry(self) -> Entry<'a> {
        self.0
    }

    /// As [`Entry::need_for_put`].
    pub fn need_for_put(&self, need: &mut Need, payload_len: usize) {
        self.0.need_for_put(need, payload_len);
    }

    /// The value, if the key is present.
    pub fn payload(&self) -> Option<&[u8]> {
        self.0.found.then(|| self.0.item.opened_value())
    }

    /// The value, and the cache for sealed values that it refers to.
    pub fn parts(&mut self) -> (Option<&[u8]>, &mut SecureCache) {
        if !self.0.found {
            return (None, self.0.item.cache);
        }
        let (value, cache) = self.0.item.opened_value_and_cache();
        (Some(value), cache)
    }

    /// Removes the key, and leaves the entry ready for [`Entry::put`]. It must have been looked up by
    /// key.
    pub fn vacate(self) -> Result<Self, Error> {
        let Entry { item: Item { forest, cache, .. }, found, key } = self.0;
        let tree = Tree(forest.path.root());
        if found {
            forest.remove_at_path(cache)?;
        }
        forest.entry(cache, tree, key)?.open()
    }
}
