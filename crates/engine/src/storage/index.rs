//! One interface to the hash index and the ordered index.

use sealkv_btree_index::{OpenEntry, Tree};
use sealkv_hash_index::{HashIndex, Marks};
use sealkv_secure_cache::{Need, SecureCache};

use super::Storage;
use crate::error::Result;
use crate::key::Key;

pub(crate) enum Index {
    Hash(HashIndex),
    /// No tree until the first key, so that an unused table costs nothing.
    Ordered(Option<Tree>),
}

/// The verified result of a look-up in either index.
pub(crate) enum Lookup<'a> {
    Hash(sealkv_hash_index::Entry<'a>),
    /// Boxed, so that the commoner kind is quick to move.
    Ordered(Box<OpenEntry<'a>>),
    /// In an ordered table that has no tree yet.
    NoTree(&'a mut Option<Tree>, &'a mut Storage, &'a [u8]),
}

impl Default for Index {
    fn default() -> Self {
        Self::Hash(HashIndex::default())
    }
}

impl Index {
    #[inline(always)]
    pub fn find<'a>(&'a mut self, storage: &'a mut Storage, key: Key<'a>) -> Result<Lookup<'a>> {
        Ok(match self {
            Self::Hash(index) => {
                Lookup::Hash(index.entry(&mut storage.cache, &mut storage.scratch, key.into())?)
            }
            Self::Ordered(Some(tree)) => {
                let entry = storage.forest.entry(&mut storage.cache, *tree, key.bytes)?;
                Lookup::Ordered(entry.open()?.into())
            }
            Self::Ordered(root) => {
                storage.cache.check()?;
                Lookup::NoTree(root, storage, key.bytes)
            }
        })
    }

    /// Adds to `need` the most that storing keys and payloads of these lengths can allocate.
    pub fn need_for_puts(
        &self,
        storage: &mut Storage,
        need: &mut Need,
        lens: impl Iterator<Item = (usize, usize)>,
    ) -> Result<()> {
        match self {
            Self::Hash(index) => {
                index.need_for_table(need);
                lens.for_each(|(key_len, payload_len)| {
                    HashIndex::need_for_item(need, key_len, payload_len)
                });
            }
            Self::Ordered(root) => {
                storage.forest.need_for_puts(&mut storage.cache, need, *root, lens)?
            }
        }
        Ok(())
    }
}

impl Lookup<'_> {
    pub fn payload(&self) -> Option<&[u8]> {
        match self {
            Self::Hash(entry) => entry.payload(),
            Self::Ordered(entry) => entry.payload(),
            Self::NoTree(..) => None,
        }
    }

    /// The payload, and the cache for sealed values that it refers to.
    pub fn parts(&mut self) -> (Option<&[u8]>, &mut SecureCache) {
        match self {
            Self::Hash(entry) => entry.parts(),
            Self::Ordered(entry) => entry.parts(),
            Self::NoTree(_, storage, _) => (None, &mut storage.cache),
        }
    }

    pub fn need_for_put(&mut self, need: &mut Need, payload_len: usize) -> Result<()> {
        match self {
            Self::Hash(entry) => entry.need_for_put(need, payload_len),
            Self::Ordered(entry) => entry.need_for_put(need, payload_len),
            Self::NoTree(_, storage, key) => storage.forest.need_for_puts(
                &mut storage.cache,
                need,
                None,
                [(key.len(), payload_len)],
            )?,
        }
        Ok(())
    }

    /// Out of memory, it changes nothing. A payload no longer than the old one needs no memory.
    #[inline(always)]
    pub fn put(self, marks: Marks, payload: [&[u8]; 2]) -> Result<()> {
        match self {
            Self::Hash(entry) => entry.put(marks, payload)?,
            Self::Ordered(entry) => _ = entry.into_entry().put(marks, payload)?,
            Self::NoTree(root, Storage { cache, forest, .. }, key) => {
                let tree = *root.insert(forest.create(cache)?);
                forest.entry(cache, tree, key)?.put(marks, payload)?;
            }
        }
        Ok(())
    }

    pub fn remove(self) -> Result<()> {
        match self {
            Self::Hash(entry) => entry.remove()?,
            Self::Ordered(entry) => _ = entry.into_entry().remove()?,
            Self::NoTree(..) => {}
        }
        Ok(())
    }

    /// Removes the key, and stays ready for [`Self::put`].
    pub fn vacate(self) -> Result<Self> {
        Ok(match self {
            Self::Hash(entry) => Self::Hash(entry.vacate()?),
            Self::Ordered(entry) => Self::Ordered(entry.vacate()?.into()),
            Self::NoTree(..) => self,
        })
    }
}
