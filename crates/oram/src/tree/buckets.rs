//! A binary tree of buckets, read and written a path at a time. All that it is told is public.
//!
//! A bucket's *cell* holds the versions of its two children, then the bucket, then room for a tag.
//! The upper cells stay in the enclave and the rest are sealed, so each vouches for those below it.

use sealkv_secure_cache::Cells;

use crate::secret::{WORD, conceal, reveal, set_word, word};
use crate::{Error, Fault, Supply};

const VERSIONS_LEN: usize = 2 * WORD;
/// The version of a cell that was never written. Its bucket is zeros.
const UNWRITTEN: u64 = 0;

/// The tree, and the one path of it that is open.
pub struct Buckets {
    leaves: u64,
    cell_len: usize,
    top_levels: usize,
    top: Box<[u8]>,
    sealed: Cells,
    path: Box<[u8]>,
}

impl Buckets {
    /// A tree with a power of two of `leaves`, whose buckets are `len` zeros.
    pub fn new(supply: &mut Supply, leaves: usize, len: usize) -> Result<Self, Error> {
        let (levels, cell_len) = (leaves.ilog2() as usize + 1, VERSIONS_LEN + len + Cells::TAG_LEN);
        let fitting = (supply.tuning.top_bytes / cell_len + 1).ilog2() as usize;
        let top_levels = fitting.clamp(1, levels);
        Ok(Self {
            leaves: leaves as u64,
            cell_len,
            top_levels,
            top: supply.zeros(((1 << top_levels) - 1) * cell_len)?,
            sealed: supply.cells(2 * leaves - (1 << top_levels), cell_len)?,
            path: supply.zeros(levels * cell_len)?,
        })
    }

    /// How many leaves it has.
    #[inline]
    pub fn leaves(&self) -> u64 {
        self.leaves
    }

    /// The buckets of the open path, from the root down.
    #[inline(always)]
    pub fn path(&mut self) -> impl Iterator<Item = &mut [u8]> {
        let bucket = VERSIONS_LEN..self.cell_len - Cells::TAG_LEN;
        self.path.chunks_exact_mut(self.cell_len).map(move |cell| &mut cell[bucket.clone()])
    }

    /// Starts fetching the path to `leaf` into the CPU's cache.
    pub fn prefetch(&self, leaf: u64) {
        for level in self.top_levels..=self.leaves.ilog2() as usize {
            self.sealed.prefetch(place(leaf, level) - (1 << self.top_levels));
        }
    }

    /// Opens the path to `leaf`.
    pub fn load(&mut self, leaf: u64) -> Result<(), Fault> {
        let (len, top_levels, mut version) = (self.cell_len, self.top_levels, UNWRITTEN);
        for (level, cell) in self.path.chunks_exact_mut(len).enumerate() {
            if level < top_levels {
                cell.copy_from_slice(&self.top[(place(leaf, level) - 1) * len..][..len]);
            } else if version == UNWRITTEN {
                cell.fill(0);
            } else {
                self.sealed.read(place(leaf, level) - (1 << top_levels), version, cell)?;
                conceal(cell);
            }
            // The host can count the seals.
            version = reveal(word(cell, side(leaf, level)));
        }
        Ok(())
    }

    /// Writes the open path, which leads to `leaf`, back.
    pub fn store(&mut self, leaf: u64) -> Result<(), Fault> {
        let (len, top_levels, mut version) = (self.cell_len, self.top_levels, UNWRITTEN);
        for (level, cell) in self.path.chunks_exact_mut(len).enumerate().rev() {
            set_word(cell, side(leaf, level), version);
            if level < top_levels {
                self.top[(place(leaf, level) - 1) * len..][..len].copy_from_slice(cell);
            } else {
                version = self.sealed.write(place(leaf, level) - (1 << top_levels), cell)?;
            }
        }
        Ok(())
    }
}

/// The number of the path's cell on `level`. The root's is one.
#[inline(always)]
fn place(leaf: u64, level: usize) -> usize {
    (1 << level) | (leaf as usize & ((1 << level) - 1))
}

/// Which child of that cell the path goes on to.
#[inline(always)]
fn side(leaf: u64, level: usize) -> usize {
    (leaf >> level) as usize & 1
}
