//! The baselines' untrusted memory: a table at its start, and a heap after that.
//!
//! Their pointers lie in this memory, so any offset may be the host's, and each is checked.

use std::sync::Arc;

use sealkv_bench_cache::Error;
use sealkv_boundary::memory::{CHUNK_LEN, ChunkSource, Region, WORD_LEN};
use sealkv_boundary::prefetch::Prefetches;

use super::TAMPERED;

/// As for sealkv's sealed values, the CPU's own prefetcher takes over after this.
const MOST_PREFETCHED: usize = 512;

pub struct Arena {
    region: Region,
    /// Where the space that was never allocated starts.
    end: usize,
    /// Freed offsets, by their length in words.
    free: Vec<Vec<usize>>,
}

impl Arena {
    /// Its first `table_len` bytes are zeros, and never allocated. So offset zero can mean none.
    pub fn new(memory: Arc<dyn ChunkSource>, table_len: usize) -> Result<Self, Error> {
        let mut region = Region::new(memory);
        region.grow_to(table_len)?;
        (0..table_len).step_by(WORD_LEN).for_each(|offset| region.write(offset, &[0; WORD_LEN]));
        Ok(Self { region, end: table_len, free: Vec::new() })
    }

    pub fn allocate(&mut self, len: usize) -> Result<usize, Error> {
        if let Some(offset) = self.free.get_mut(len / WORD_LEN).and_then(Vec::pop) {
            return Ok(offset);
        }
        let fits = self.end % CHUNK_LEN + len <= CHUNK_LEN;
        let offset = if fits { self.end } else { self.end.next_multiple_of(CHUNK_LEN) };
        self.region.grow_to(offset + len)?;
        self.end = offset + len;
        Ok(offset)
    }

    pub fn free(&mut self, offset: usize, len: usize) {
        let words = len / WORD_LEN;
        self.free.resize(self.free.len().max(words + 1), Vec::new());
        self.free[words].push(offset);
    }

    /// Copies bytes in, which the caller has yet to verify.
    #[inline]
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<(), Error> {
        self.check(offset, into.len())?;
        self.region.read(offset, into).verify(|_| true);
        Ok(())
    }

    #[inline]
    pub fn read_words<const COUNT: usize>(&self, offset: usize) -> Result<[u64; COUNT], Error> {
        let mut words = [[0; WORD_LEN]; COUNT];
        self.read(offset, words.as_flattened_mut())?;
        Ok(words.map(u64::from_le_bytes))
    }

    #[inline]
    pub fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        self.check(offset, bytes.len()).map(|()| self.region.write(offset, bytes))
    }

    #[inline]
    pub fn write_words<const COUNT: usize>(
        &mut self,
        offset: usize,
        words: [u64; COUNT],
    ) -> Result<(), Error> {
        self.write(offset, words.map(u64::to_le_bytes).as_flattened())
    }

    #[inline]
    pub fn prefetch(&self, offset: usize, len: usize) {
        if self.check(offset, len).is_ok() {
            self.region.prefetch(&mut Prefetches::<1>::default(), offset, len.min(MOST_PREFETCHED));
        }
    }

    #[inline]
    fn check(&self, offset: usize, len: usize) -> Result<(), Error> {
        let is_inside = offset < self.end && offset % CHUNK_LEN + len <= CHUNK_LEN;
        if is_inside && offset.is_multiple_of(WORD_LEN) { Ok(()) } else { Err(TAMPERED) }
    }
}
