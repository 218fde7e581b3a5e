//! Changing a node in place. A change that needs a new prefix or a split goes through a draft.

use std::ops::Range;

use sealkv_secure_cache::LargeBlock;

use super::{
    CHILDREN, COUNTS, HEADER_LEN, Header, Node, Row, SLOTS, Shape, WORD, columns, first_keyed,
    head_of, row_len, tail_len,
};
use crate::blob::{BLOB_LEN, Blob};

/// A node to change.
pub(crate) struct NodeMut<'a>(pub &'a mut [u8]);

impl NodeMut<'_> {
    pub fn view(&self) -> Node<'_> {
        Node::new(self.0)
    }

    /// Makes it an empty leaf.
    pub fn clear(&mut self) {
        self.set_header(Header(0));
    }

    pub fn set_tree_nodes(&mut self, nodes: u32) {
        self.set_word(HEADER_LEN - WORD, nodes);
    }

    pub fn add_count(&mut self, index: usize, change: i32) {
        self.set_count(index, self.view().count(index).wrapping_add_signed(change));
    }

    pub fn set_count(&mut self, index: usize, count: u32) {
        self.set_word(self.view().header.offset(COUNTS, index), count);
    }

    pub fn set_child(&mut self, index: usize, child: LargeBlock) {
        self.set_word(self.view().header.offset(CHILDREN, index), child.to_bits());
    }

    pub fn set_flags(&mut self, index: usize, flags: u8) {
        self.0[self.view().header.offset(SLOTS, index) + 3] = flags;
    }

    /// Names another blob for a row's long key.
    pub fn set_key_blob(&mut self, index: usize, blob: Blob) {
        let start = self.cell_end(index) - self.view().cell(index).rest.len();
        self.0[start..][..BLOB_LEN].copy_from_slice(&blob.to_bytes());
    }

    /// Names another blob for a row's long value.
    pub fn set_value_blob(&mut self, index: usize, blob: Blob) {
        let end = self.cell_end(index);
        self.0[end - BLOB_LEN..end].copy_from_slice(&blob.to_bytes());
    }

    fn cell_end(&self, index: usize) -> usize {
        self.view().header.cells() + self.view().cell_start(index + 1)
    }

    /// Inserts a row, or returns false if that needs a new prefix or a split.
    #[inline]
    pub fn insert(&mut self, shape: &Shape, index: usize, row: Row<'_>) -> bool {
        let node = self.view();
        let (old, level, prefix_len) = (node.header, node.level(), node.header.prefix_len());
        let cell_len = tail_len(prefix_len, row.key.len()) + row.rest.len();
        let weight = old.weight() + row_len(level, 0, row.key.len(), row.rest.len());
        let new =
            Header::new(level, prefix_len, old.rows() + 1, weight, old.cells_len() + cell_len);
        // The first key sets the prefix.
        let is_first = old.rows() == first_keyed(level) && row.key.len() > WORD;
        if !fits(shape, new) || is_first || !row.key.starts_with(node.prefix()) {
            return false;
        }
        let start = node.cell_start(index);
        let (mut from, mut end) = (old.cells() + start, old.end());
        self.0.copy_within(from..end, new.cells() + start + cell_len);
        for column in (0..columns(level)).rev() {
            (from, end) = (old.offset(column, index), from);
            self.0.copy_within(from..end, new.offset(column, index + 1));
        }
        self.set_header(new);
        self.write_row(new, index, start, row);
        self.move_ends(new, index + 1..new.rows(), cell_len as i32);
        true
    }

    /// Replaces a leaf row's flags and its stored value, unless that does not fit.
    #[inline]
    pub fn set_value(&mut self, shape: &Shape, index: usize, flags: u8, stored: &[u8]) -> bool {
        let node = self.view();
        let (old, old_len) = (node.header, node.cell(index).stored_value().len());
        let end = self.cell_end(index);
        let start = end - old_len;
        if stored.len() != old_len {
            let resized = |len: usize| len + stored.len() - old_len;
            let (weight, cells_len) = (resized(old.weight()), resized(old.cells_len()));
            let new = Header::new(0, old.prefix_len(), old.rows(), weight, cells_len);
            if !fits(shape, new) {
                return false;
            }
            self.0.copy_within(end..old.end(), start + stored.len());
            self.set_header(new);
            self.move_ends(new, index..new.rows(), stored.len() as i32 - old_len as i32);
        }
        self.0[start..][..stored.len()].copy_from_slice(stored);
        self.set_flags(index, flags);
        true
    }

    pub fn remove(&mut self, index: usize) {
        let node = self.view();
        let (old, level, cell) = (node.header, node.level(), node.cell(index));
        let (start, cell_len) = (node.cell_start(index), cell.tail.len() + cell.rest.len());
        let weight = old.weight() - row_len(level, 0, cell.key_len, cell.rest.len());
        let cells_len = old.cells_len() - cell_len;
        let new = Header::new(level, old.prefix_len(), old.rows() - 1, weight, cells_len);
        for column in 0..columns(level) {
            let last = column + 1 == columns(level);
            let end = if last { old.cells() + start } else { old.offset(column + 1, index) };
            self.0.copy_within(old.offset(column, index + 1)..end, new.offset(column, index));
        }
        self.0.copy_within(old.cells() + start + cell_len..old.end(), new.cells() + start);
        self.set_header(new);
        self.move_ends(new, index..new.rows(), -(cell_len as i32));
    }

    /// Writes a row's words and its cell, which begins at `start`. Returns where the cell ends.
    #[inline]
    pub(super) fn write_row(
        &mut self,
        header: Header,
        index: usize,
        start: usize,
        row: Row<'_>,
    ) -> usize {
        let tail = row.key.get(header.prefix_len() + WORD..).unwrap_or_default();
        let end = start + tail.len() + row.rest.len();
        let slot = end as u32 | (row.key.len() as u32) << 16 | u32::from(row.flags) << 24;
        let words = [head_of(row.key, header.prefix_len()), slot, row.child, row.count];
        for (column, &word) in words[..columns(header.level())].iter().enumerate() {
            self.set_word(header.offset(column, index), word);
        }
        let (for_tail, for_rest) = self.0[header.cells()..][start..end].split_at_mut(tail.len());
        for_tail.copy_from_slice(tail);
        for_rest[..row.rest.len()].copy_from_slice(row.rest);
        end
    }

    pub(super) fn set_header(&mut self, header: Header) {
        self.0[..size_of::<Header>()].copy_from_slice(&header.0.to_le_bytes());
    }

    /// Adds `change` to where the cells of `rows` end.
    fn move_ends(&mut self, header: Header, rows: Range<usize>, change: i32) {
        for slot in &mut self.0[header.offset(SLOTS, 0)..].as_chunks_mut().0[rows] {
            *slot = u32::from_le_bytes(*slot).wrapping_add_signed(change).to_le_bytes();
        }
    }

    fn set_word(&mut self, offset: usize, word: u32) {
        self.0[offset..offset + WORD].copy_from_slice(&word.to_le_bytes());
    }
}

pub(super) fn fits(shape: &Shape, header: Header) -> bool {
    header.end() - HEADER_LEN <= shape.room && header.weight() <= shape.max_weight
}
