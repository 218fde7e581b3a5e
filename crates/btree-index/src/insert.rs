//! Inserting and replacing entries, and splitting the nodes that they overfill.
//!
//! A split allocates on its way up the tree and writes on its way back down. So if memory is
//! refused, no node has changed.

use sealkv_secure_cache::{Error, LargeBlock, SecureCache};

use crate::blob::{BLOB_LEN, Blob, PIECE_LEN};
use crate::node::{Draft, MAX_INLINE_VALUE, Row, flag};
use crate::pool::Frame;
use crate::{Forest, MAX_ENTRIES, MAX_LEN, Marks, Tree};

/// The change that may overfill a node.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Change {
    Replace,
    Insert,
    /// At either end of the tree, more are likely to follow. The old rows then stay together, so
    /// that loading in order fills every node.
    Prepend,
    Append,
}

/// The end of a leaf's cell: the key's blob if any, then the value or its blob.
struct Rest {
    bytes: [u8; BLOB_LEN + MAX_INLINE_VALUE],
    len: usize,
}

impl Rest {
    fn of<const N: usize>(parts: [&[u8]; N]) -> Self {
        let mut rest = Self { bytes: [0; _], len: 0 };
        for part in parts {
            rest.bytes[rest.len..][..part.len()].copy_from_slice(part);
            rest.len += part.len();
        }
        rest
    }

    fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

impl Forest {
    /// Inserts the two parts of `value`, joined, into a list: a tree whose keys are all empty. It
    /// gets `rank`, or goes last if the list is shorter. Out of memory, this changes nothing.
    pub fn insert_at(
        &mut self,
        cache: &mut SecureCache,
        list: Tree,
        rank: u64,
        marks: Marks,
        value: [&[u8]; 2],
    ) -> Result<(), Error> {
        self.find_rank(cache, list, rank)?;
        self.insert_at_path(cache, &[], marks, value)
    }

    pub(crate) fn insert_at_path(
        &mut self,
        cache: &mut SecureCache,
        key: &[u8],
        marks: Marks,
        value: [&[u8]; 2],
    ) -> Result<(), Error> {
        self.note_change();
        assert!(key.len().max(value[0].len() + value[1].len()) <= MAX_LEN);
        if self.path.height >= self.shape.full_height
            && self.len(cache, Tree(self.path.root()))? == MAX_ENTRIES
        {
            return Err(Error::OutOfMemory);
        }
        let mut blobs = [None; 2];
        self.try_insert(cache, key, marks, value, &mut blobs).or_else(|error| {
            blobs.into_iter().try_for_each(|blob| self.values.free(cache, blob)).and(Err(error))
        })
    }

    pub(crate) fn replace_at_path(
        &mut self,
        cache: &mut SecureCache,
        leaf: Frame,
        marks: Marks,
        value: [&[u8]; 2],
    ) -> Result<(), Error> {
        let len = value[0].len() + value[1].len();
        assert!(len <= MAX_LEN);
        self.note_change();
        let (step, cell) = (self.path[0], self.pool.node(leaf).cell(self.path[0].index()));
        let (old, flags) = (cell.value_blob(), cell.flags & flag::LONG_KEY | marks & flag::MARKS);
        let inlines = self.shape.inlines(cell.whole_key_len(), len);
        let old_slot =
            old.filter(|old| !old.has_pieces() && len <= PIECE_LEN).map(|old| old.handle().slot());

        if inlines {
            let stored = Rest::of(value);
            if old_slot.is_none_or(|slot| slot.capacity() < len) {
                self.set_value(cache, flags, stored.bytes())?;
                return self.values.free(cache, old);
            }
            // The value also fits the old blob's slot, so it moves inline only if no split is needed.
            if self.pool.edit(cache, step.node)?.set_value(
                &self.shape,
                step.index(),
                flags,
                stored.bytes(),
            ) {
                return self.values.free(cache, old);
            }
        }
        let new = match old_slot {
            Some(old_slot) => {
                let slot = cache.reallocate(old_slot, len)?;
                Blob::write_in(cache, slot, value)?
            }
            None => Blob::write(cache, value)?,
        };
        match self.set_value(cache, flags | flag::LONG_VALUE, &new.to_bytes()) {
            Ok(()) if old_slot == Some(new.handle().slot()) => Ok(()),
            Ok(()) => self.values.free(cache, old),
            // One blob always fits in place of another, so `new` is not in the old slot.
            Err(error) => self.values.free(cache, Some(new)).and(Err(error)),
        }
    }

    /// Notes the blobs that it writes in `blobs`, for the caller to free if it fails.
    #[inline]
    fn try_insert(
        &mut self,
        cache: &mut SecureCache,
        key: &[u8],
        marks: Marks,
        value: [&[u8]; 2],
        blobs: &mut [Option<Blob>; 2],
    ) -> Result<(), Error> {
        let (mut flags, mut key_handle, mut value) = (marks & flag::MARKS, &[][..], value);
        let (key_bytes, value_bytes);
        if !self.shape.inlines(key.len(), value[0].len() + value[1].len()) {
            value_bytes = blobs[0].insert(Blob::write(cache, value)?).to_bytes();
            (flags, value) = (flags | flag::LONG_VALUE, [&value_bytes[..], &[]]);
        }
        if key.len() > self.shape.max_inline_key {
            key_bytes = blobs[1].insert(Blob::write(cache, [key, &[]])?).to_bytes();
            (flags, key_handle) = (flags | flag::LONG_KEY, &key_bytes);
        }
        let key = &key[..key.len().min(self.shape.max_inline_key)];
        let rest = Rest::of([key_handle, value[0], value[1]]);
        let (step, row) =
            (self.path[0], Row { key, flags, rest: rest.bytes(), child: 0, count: 1 });
        if self.pool.edit_again(cache, step.node, step.frame)?.insert(
            &self.shape,
            step.index(),
            row,
        ) {
            return self.count_entries(cache, 1, 1);
        }
        let change = match (self.path.is_at_start(), self.path.is_at_end()) {
            (true, _) => Change::Prepend,
            (_, true) => Change::Append,
            _ => Change::Insert,
        };
        self.rewrite(cache, 0, change, |draft| draft.insert(step.index(), row))
    }

    #[inline]
    fn set_value(
        &mut self,
        cache: &mut SecureCache,
        flags: u8,
        stored: &[u8],
    ) -> Result<(), Error> {
        let step = self.path[0];
        let mut leaf = self.pool.edit_again(cache, step.node, step.frame)?;
        if leaf.set_value(&self.shape, step.index(), flags, stored) {
            return Ok(());
        }
        self.rewrite(cache, 0, Change::Replace, |draft| {
            draft.set_value(step.index(), flags, stored)
        })
    }

    /// Rebuilds the path's node at `level` with an edit, as one node or two.
    fn rewrite(
        &mut self,
        cache: &mut SecureCache,
        level: u8,
        change: Change,
        edit: impl FnOnce(&mut Draft),
    ) -> Result<(), Error> {
        let mut draft = self.drafts.pop().unwrap_or_default();
        draft.load(self.pool.read(cache, self.path[level].node)?);
        edit(&mut draft);
        let outcome = self.write_or_split(cache, level, change, &draft);
        self.drafts.push(draft);
        outcome
    }

    /// Writes `draft` as the path's node at `level`, splitting it if it does not fit.
    fn write_or_split(
        &mut self,
        cache: &mut SecureCache,
        level: u8,
        change: Change,
        draft: &Draft,
    ) -> Result<(), Error> {
        let (name, rows) = (self.path[level].node, draft.rows());
        if draft.fits(&self.shape) {
            draft.write(&self.shape, 0..rows, self.pool.edit(cache, name)?);
            return self.count_change(cache, level + 1, change);
        }
        let cut = match change {
            Change::Prepend => 1,
            Change::Append => rows - 1,
            Change::Insert | Change::Replace => draft.middle(&self.shape),
        };
        let right = cache.allocate_large(self.shape.node_len)?;
        let left_count = draft.entries(0..cut);
        let row =
            Row { child: right.to_bits(), count: draft.entries(cut..rows), ..draft.separator(cut) };
        let left = if level == self.path.height {
            self.raise_root(cache, left_count, row)
        } else {
            self.add_child(cache, level + 1, change, left_count, row).map(|()| name)
        };
        let left = left.or_else(|error| cache.free_large(right).and(Err(error)))?;
        draft.write(&self.shape, 0..cut, self.pool.overwrite(cache, left)?);
        draft.write(&self.shape, cut..rows, self.pool.overwrite(cache, right)?);
        self.count_nodes(cache, 1)
    }

    /// Gives the path's node at `level` the right half of the child that is being split.
    fn add_child(
        &mut self,
        cache: &mut SecureCache,
        level: u8,
        change: Change,
        left_count: u32,
        right: Row<'_>,
    ) -> Result<(), Error> {
        let (step, left) = (self.path[level], self.path[level - 1].node);
        let mut node = self.pool.edit(cache, step.node)?;
        if node.insert(&self.shape, step.index() + 1, right) {
            node.set_count(step.index(), left_count);
            return self.count_change(cache, level + 1, change);
        }
        self.rewrite(cache, level, change, |draft| {
            draft.set_child(step.index(), left.to_bits(), left_count);
            draft.insert(step.index() + 1, right);
        })
    }

    /// Makes the root the parent of its two halves, so that it keeps its name. Returns the left.
    fn raise_root(
        &mut self,
        cache: &mut SecureCache,
        left_count: u32,
        right: Row<'_>,
    ) -> Result<LargeBlock, Error> {
        let left = cache.allocate_large(self.shape.node_len)?;
        let mut draft = self.drafts.pop().unwrap_or_default();
        draft.reset(self.path.height + 1);
        draft.insert(0, Row { child: left.to_bits(), count: left_count, ..Row::default() });
        draft.insert(1, right);
        draft.write(&self.shape, 0..2, self.pool.edit(cache, self.path.root())?);
        self.drafts.push(draft);
        self.count_nodes(cache, 1)?;
        Ok(left)
    }

    fn count_change(
        &mut self,
        cache: &mut SecureCache,
        level: u8,
        change: Change,
    ) -> Result<(), Error> {
        if change == Change::Replace { Ok(()) } else { self.count_entries(cache, level, 1) }
    }
}
