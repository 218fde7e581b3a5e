//! A node's plaintext.
//!
//! ```text
//! header    level (1), prefix length (1), rows (2), weight (2), length of the cells (2),
//!           and in a root, the number of nodes in the tree (4)
//! prefix    bytes that every key here starts with
//! heads     for each row, the next four bytes of its key as a number, padded with zeros
//! slots     for each row, the end of its cell (2), its key's length (1) and flags (1)
//! children  in an inner node, for each row, the child
//! counts    in an inner node, for each row, the number of entries below the child
//! cells     for each row, the tail of its key, the key's blob if any, and the value or its blob
//! ```
//!
//! Numbers are little-endian. Each column is an array of words, so that a search compares all heads
//! at once, with vector instructions.
//!
//! An inner row's key separates its child from those before it: the child's keys are no smaller,
//! and theirs are smaller. The first row has none. A long key has only its start in the node.
//!
//! A row's **weight** is its size in a node with no prefix.

mod draft;
mod edit;
mod search;

use sealkv_secure_cache::{LARGE_BLOCK_LENS, LargeBlock};

pub(crate) use draft::Draft;
pub(crate) use edit::NodeMut;
pub(crate) use search::Probe;

use crate::MAX_ENTRIES;
use crate::blob::{BLOB_LEN, Blob};

const HEADER_LEN: usize = 12;
const WORD: usize = 4;
// The columns, in order.
const HEADS: usize = 0;
const SLOTS: usize = 1;
const CHILDREN: usize = 2;
const COUNTS: usize = 3;

/// The longest value that lies in a node. Longer ones would crowd out the keys.
pub(crate) const MAX_INLINE_VALUE: usize = 64;

pub(crate) mod flag {
    /// The caller's marks.
    pub const MARKS: u8 = 7;
    /// The whole key is in a blob.
    pub const LONG_KEY: u8 = 1 << 3;
    /// The value is in a blob.
    pub const LONG_VALUE: u8 = 1 << 4;
    /// The separator's blob belongs to the first entry below it. So a split copies no long key.
    pub const BORROWED: u8 = 1 << 5;
}

/// The limits that follow from the size of a node.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub node_len: usize,
    /// Bytes for the prefix, the columns and the cells.
    pub room: usize,
    /// The greatest weight of a row.
    pub max_row: usize,
    /// The greatest weight of a node. With one more row, each half still fits a node even if it
    /// shares no prefix.
    pub max_weight: usize,
    /// How much of a key lies in a node.
    pub max_inline_key: usize,
    /// Only a tree of this height or more can reach [`MAX_ENTRIES`].
    pub full_height: u8,
}

impl Shape {
    pub fn new(node_len: usize) -> Self {
        assert!(LARGE_BLOCK_LENS.contains(&node_len));
        let room = node_len - LargeBlock::TAG_LEN - HEADER_LEN;
        let max_row = room / 6;
        let max_inline_key = (max_row - WORD - 2 * BLOB_LEN).min(u8::MAX.into());
        let max_weight = 2 * (room - max_row);
        let [leaf, inner] = [0, 1].map(|level| (room / row_len(level, 0, 0, 0)) as u64);
        let full_height = (MAX_ENTRIES / leaf).ilog(inner) as u8;
        Self { node_len, room, max_row, max_weight, max_inline_key, full_height }
    }

    /// The weight of a leaf's row with a key of `key_len`, and `stored` bytes for the value.
    pub fn leaf_weight(&self, key_len: usize, stored: usize) -> usize {
        let blob = if key_len > self.max_inline_key { BLOB_LEN } else { 0 };
        row_len(0, 0, key_len.min(self.max_inline_key), blob + stored)
    }

    /// Whether such a value belongs in the node.
    pub fn inlines(&self, key_len: usize, value_len: usize) -> bool {
        value_len <= MAX_INLINE_VALUE && self.leaf_weight(key_len, value_len) <= self.max_row
    }

    /// The most rows in an inner node.
    pub fn max_children(&self) -> usize {
        self.room / row_len(1, 0, 0, 0)
    }
}

/// A row outside a node.
#[derive(Clone, Copy, Default)]
pub(crate) struct Row<'a> {
    /// The key, or the start of a long one.
    pub key: &'a [u8],
    pub flags: u8,
    /// The key's blob, then the value or its blob.
    pub rest: &'a [u8],
    pub child: u32,
    pub count: u32,
}

/// A row's cell, and what its slot says.
#[derive(Clone, Copy)]
pub(crate) struct Cell<'a> {
    pub flags: u8,
    /// The length of as much of the key as lies in the node.
    pub key_len: usize,
    pub tail: &'a [u8],
    pub rest: &'a [u8],
}

impl<'a> Cell<'a> {
    pub fn key_blob(&self) -> Option<Blob> {
        (self.flags & flag::LONG_KEY != 0).then(|| Blob::from_bytes(self.rest))
    }

    /// The key's blob, unless it is borrowed.
    pub fn own_key_blob(&self) -> Option<Blob> {
        self.key_blob().filter(|_| self.flags & flag::BORROWED == 0)
    }

    pub fn value_blob(&self) -> Option<Blob> {
        (self.flags & flag::LONG_VALUE != 0).then(|| Blob::from_bytes(self.stored_value()))
    }

    /// The value or its blob.
    pub fn stored_value(&self) -> &'a [u8] {
        &self.rest[if self.flags & flag::LONG_KEY != 0 { BLOB_LEN } else { 0 }..]
    }

    /// The length of the whole key.
    pub fn whole_key_len(&self) -> usize {
        self.key_blob().map_or(self.key_len, Blob::len)
    }

    /// What the key adds to an inner row's weight.
    pub fn separator_weight(&self) -> usize {
        self.key_len.saturating_sub(WORD) + self.rest.len()
    }
}

/// The header's fields that change with the rows.
#[derive(Clone, Copy)]
struct Header(u64);

impl Header {
    fn new(level: u8, prefix_len: usize, rows: usize, weight: usize, cells_len: usize) -> Self {
        Self(
            (usize::from(level) | prefix_len << 8 | rows << 16 | weight << 32 | cells_len << 48)
                as u64,
        )
    }

    fn of(bytes: &[u8]) -> Self {
        Self(u64::from_le_bytes(*bytes.first_chunk().expect("a node has a header")))
    }

    fn level(self) -> u8 {
        self.0 as u8
    }

    fn prefix_len(self) -> usize {
        usize::from((self.0 >> 8) as u8)
    }

    fn rows(self) -> usize {
        usize::from((self.0 >> 16) as u16)
    }

    fn weight(self) -> usize {
        usize::from((self.0 >> 32) as u16)
    }

    fn cells_len(self) -> usize {
        (self.0 >> 48) as usize
    }

    /// The offset of a row's word in a column.
    fn offset(self, column: usize, index: usize) -> usize {
        HEADER_LEN + self.prefix_len() + (column * self.rows() + index) * WORD
    }

    fn cells(self) -> usize {
        self.offset(columns(self.level()), 0)
    }

    fn end(self) -> usize {
        self.cells() + self.cells_len()
    }
}

/// A node to read. Its bytes are verified, so they are ones that [`NodeMut`] made.
#[derive(Clone, Copy)]
pub(crate) struct Node<'a> {
    bytes: &'a [u8],
    header: Header,
}

impl<'a> Node<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, header: Header::of(bytes) }
    }

    pub fn bytes(self) -> &'a [u8] {
        self.bytes
    }

    /// Zero for a leaf.
    pub fn level(self) -> u8 {
        self.header.level()
    }

    pub fn rows(self) -> usize {
        self.header.rows()
    }

    pub fn weight(self) -> usize {
        self.header.weight()
    }

    pub fn tree_nodes(self) -> u32 {
        self.word_at(HEADER_LEN - WORD)
    }

    /// The number of entries in this subtree.
    pub fn entries(self) -> u32 {
        self.entries_before(self.rows())
    }

    /// The number of entries in or below the rows before `index`.
    pub fn entries_before(self, index: usize) -> u32 {
        if self.level() == 0 {
            return index as u32;
        }
        self.column(COUNTS)[..index]
            .iter()
            .fold(0, |sum, &count| sum.wrapping_add(u32::from_le_bytes(count)))
    }

    pub fn child(self, index: usize) -> LargeBlock {
        LargeBlock::from_bits(self.word(CHILDREN, index))
    }

    pub fn count(self, index: usize) -> u32 {
        self.word(COUNTS, index)
    }

    pub fn flags(self, index: usize) -> u8 {
        (self.word(SLOTS, index) >> 24) as u8
    }

    pub fn cell(self, index: usize) -> Cell<'a> {
        let (slot, start) = (self.word(SLOTS, index), self.cell_start(index));
        let key_len = usize::from((slot >> 16) as u8);
        let cell = &self.bytes[self.header.cells()..][start..usize::from(slot as u16)];
        let (tail, rest) = cell.split_at(tail_len(self.header.prefix_len(), key_len));
        Cell { flags: (slot >> 24) as u8, key_len, tail, rest }
    }

    /// Appends as much of a row's key as lies in the node.
    #[inline]
    pub fn append_key(self, index: usize, into: &mut Vec<u8>) {
        let (cell, start) = (self.cell(index), into.len());
        into.extend_from_slice(self.prefix());
        into.extend_from_slice(&self.word(HEADS, index).to_be_bytes());
        if cell.tail.is_empty() {
            into.truncate(start + cell.key_len);
        } else {
            into.extend_from_slice(cell.tail);
        }
    }

    fn prefix(self) -> &'a [u8] {
        &self.bytes[HEADER_LEN..][..self.header.prefix_len()]
    }

    /// Where a cell starts among the cells. `index` may be the number of rows.
    fn cell_start(self, index: usize) -> usize {
        if index == 0 { 0 } else { usize::from(self.word(SLOTS, index - 1) as u16) }
    }

    fn column(self, column: usize) -> &'a [[u8; WORD]] {
        &self.bytes[self.header.offset(column, 0)..].as_chunks().0[..self.rows()]
    }

    fn word(self, column: usize, index: usize) -> u32 {
        debug_assert!(index < self.rows());
        self.word_at(self.header.offset(column, index))
    }

    fn word_at(self, offset: usize) -> u32 {
        u32::from_le_bytes(self.bytes[offset..offset + WORD].try_into().expect("a word"))
    }
}

fn columns(level: u8) -> usize {
    if level == 0 { 2 } else { 4 }
}

/// The first row that has a key.
fn first_keyed(level: u8) -> usize {
    usize::from(level > 0)
}

/// The bytes of a key that are in neither the prefix nor its head.
fn tail_len(prefix_len: usize, key_len: usize) -> usize {
    key_len.saturating_sub(prefix_len + WORD)
}

/// The bytes that a row takes.
fn row_len(level: u8, prefix_len: usize, key_len: usize, rest_len: usize) -> usize {
    columns(level) * WORD + tail_len(prefix_len, key_len) + rest_len
}

/// The four bytes after the prefix as a big-endian number, so heads compare as their keys do.
fn head_of(key: &[u8], prefix_len: usize) -> u32 {
    let suffix = key.get(prefix_len..).unwrap_or_default();
    match suffix.first_chunk() {
        Some(&head) => u32::from_be_bytes(head),
        None => suffix.iter().zip([24, 16, 8]).map(|(&byte, shift)| u32::from(byte) << shift).sum(),
    }
}
