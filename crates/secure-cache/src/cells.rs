//! Sealed cells of one size, whose versions their user keeps.

use std::sync::Arc;

use sealkv_boundary::memory::{CHUNK_LEN, ChunkSource, Refused, Region};

use crate::keys::Purpose;
use crate::seal::{Place, Sealer, TAG_LEN};
use crate::{Fault, RootKey};

/// An array of cells in untrusted memory. A cell is as fresh as the version that it is read with.
pub struct Cells {
    region: Region,
    sealer: Sealer,
    len: usize,
    per_chunk: usize,
}

impl Cells {
    /// This many bytes at the end of a cell are not the caller's.
    pub const TAG_LEN: usize = TAG_LEN;

    /// Takes all the memory for `count` cells of `len` bytes, a multiple of eight. `number` must
    /// differ between all the arrays and caches that share `key`.
    pub fn new(
        key: &RootKey,
        number: u32,
        memory: Arc<dyn ChunkSource>,
        (count, len): (usize, usize),
    ) -> Result<Self, Refused> {
        let (mut region, per_chunk) = (Region::new(memory), CHUNK_LEN / len);
        region.grow_to(count.div_ceil(per_chunk) * CHUNK_LEN)?;
        Ok(Self { region, sealer: Sealer::new(key.derive(Purpose::Seal, number)), len, per_chunk })
    }

    /// Unseals a cell into `buffer`, which has a cell's size.
    #[inline]
    pub fn read(&self, index: usize, version: u64, buffer: &mut [u8]) -> Result<(), Fault> {
        let sealed = self.region.read(self.offset(index), buffer);
        self.sealer.open(Place::Cell(index as u64), version, sealed).map(drop)
    }

    /// Seals `buffer` in place as the contents of a cell. Returns its version, which is never zero.
    #[inline]
    pub fn write(&mut self, index: usize, buffer: &mut [u8]) -> Result<u64, Fault> {
        let version = self.sealer.seal(Place::Cell(index as u64), buffer)?;
        self.region.write(self.offset(index), buffer);
        Ok(version)
    }

    /// Starts fetching a cell into the CPU's cache.
    #[inline]
    pub fn prefetch(&self, index: usize) {
        self.region.prefetch(self.offset(index), self.len);
    }

    #[inline]
    fn offset(&self, index: usize) -> usize {
        index / self.per_chunk * CHUNK_LEN + index % self.per_chunk * self.len
    }
}
