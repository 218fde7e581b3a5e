//! Fixed-size sealed blocks, each with a version in the counter tree.

use std::sync::Arc;

use sealkv_boundary::memory::ChunkSource;

use crate::keys::Purpose;
use crate::pages::{PAGE_LEN, PageNumber, Pages};
use crate::seal::{Place, Sealer, TAG_LEN};
use crate::tree::{CounterTree, TreeStats};
use crate::{Config, Error, Fault, RootKey};

/// The size of a block's plaintext.
pub const BLOCK_LEN: usize = 128;
/// A block's plaintext.
pub type Block = [u8; BLOCK_LEN];

const SEALED_LEN: usize = BLOCK_LEN + TAG_LEN;
/// As many as fit a page, rounded down to fill whole leaves of the tree at any arity.
const BLOCKS_PER_PAGE: usize = PAGE_LEN / SEALED_LEN / 128 * 128;
const NO_COUNTER: u64 = u64::MAX;

/// An array of blocks. It belongs to the cache that grew it.
#[derive(Default)]
pub struct BlockArray {
    segments: Vec<Segment>,
}

/// A page of blocks, and the run of counters that holds their versions.
#[derive(Clone, Copy)]
struct Segment {
    page: PageNumber,
    run: u32,
}

impl BlockArray {
    /// How many blocks it holds.
    pub fn capacity(&self) -> usize {
        self.segments.len() * BLOCKS_PER_PAGE
    }

    pub(crate) fn pages_for(blocks: usize) -> usize {
        blocks.div_ceil(BLOCKS_PER_PAGE)
    }

    /// A block's offset and counter.
    #[inline]
    fn locate(&self, index: usize) -> (usize, u64) {
        let Segment { page, run } = self.segments[index / BLOCKS_PER_PAGE];
        let within = index % BLOCKS_PER_PAGE;
        (page as usize * PAGE_LEN + within * SEALED_LEN, counter_in_run(run, within))
    }
}

#[inline]
pub(crate) fn counter_in_run(run: u32, within: usize) -> u64 {
    (run as usize * BLOCKS_PER_PAGE + within) as u64
}

pub(crate) struct BlockStore {
    pub pages: Pages,
    pub sealer: Sealer,
    pub tree: CounterTree,
    /// Pages that belong to arrays.
    array_pages: usize,
    runs: usize,
    free_runs: Vec<u32>,
    /// Recently used blocks, direct-mapped by counter and written through. A batch opens its
    /// buckets early, to prefetch their records, and finds them here again.
    open: Box<[OpenBlock]>,
}

#[derive(Clone)]
struct OpenBlock {
    counter: u64,
    bytes: [u8; SEALED_LEN],
}

impl OpenBlock {
    #[inline]
    fn block(&self) -> &Block {
        self.bytes.first_chunk().expect("a sealed block is longer than a block")
    }
}

impl BlockStore {
    pub fn new(key: &RootKey, shard: u32, memory: Arc<dyn ChunkSource>, config: Config) -> Self {
        assert!(config.open_blocks.is_power_of_two());
        Self {
            pages: Pages::new(memory.clone()),
            sealer: Sealer::new(key.derive(Purpose::Seal, shard)),
            tree: CounterTree::new(key.derive(Purpose::Tree, shard), memory, config),
            array_pages: 0,
            runs: 0,
            free_runs: Vec::new(),
            open: vec![
                OpenBlock { counter: NO_COUNTER, bytes: [0; SEALED_LEN] };
                config.open_blocks
            ]
            .into(),
        }
    }

    /// Takes free pages and runs, of which there must be enough.
    pub fn grow(&mut self, array: &mut BlockArray, len: usize) {
        while array.capacity() < len {
            array.segments.push(Segment { page: self.pages.take(), run: self.take_run() });
            self.array_pages += 1;
        }
    }

    pub fn take_run(&mut self) -> u32 {
        self.free_runs.pop().expect("the heap made room first")
    }

    pub fn give_back_run(&mut self, run: u32) {
        self.free_runs.push(run);
    }

    /// Makes sure of `count` free runs. Each has counters for one page.
    #[inline]
    pub fn ensure_runs(&mut self, count: usize) -> Result<(), Error> {
        while self.free_runs.len() < count {
            self.tree.grow_to(((self.runs + 1) * BLOCKS_PER_PAGE) as u64)?;
            self.free_runs.push(self.runs as u32);
            self.runs += 1;
        }
        Ok(())
    }

    pub fn shrink(&mut self, array: &mut BlockArray, len: usize) {
        let keep = BlockArray::pages_for(len).min(array.segments.len());
        for Segment { page, run } in array.segments.drain(keep..) {
            self.pages.give_back(page);
            self.free_runs.push(run);
            self.array_pages -= 1;
        }
        if array.segments.capacity() > 4 * keep {
            array.segments.shrink_to(2 * keep);
        }
    }

    #[inline(always)]
    pub fn read(&mut self, array: &BlockArray, index: usize) -> Result<&Block, Fault> {
        let (offset, counter) = array.locate(index);
        let open = &mut self.open[counter as usize & (self.open.len() - 1)];
        if open.counter != counter {
            open.counter = NO_COUNTER;
            let version = self.tree.get(counter)?;
            self.sealer.open(
                Place::Block(counter),
                version,
                self.pages.region.read(offset, &mut open.bytes),
            )?;
            open.counter = counter;
        }
        Ok(open.block())
    }

    #[inline]
    pub fn write(&mut self, array: &BlockArray, index: usize, block: &Block) -> Result<(), Fault> {
        let (offset, counter) = array.locate(index);
        let mut sealed = [0; SEALED_LEN];
        sealed[..BLOCK_LEN].copy_from_slice(block);
        self.open[counter as usize & (self.open.len() - 1)] = OpenBlock { counter, bytes: sealed };
        let version = self.sealer.seal(Place::Block(counter), &mut sealed)?;
        self.tree.set(counter, version)?;
        self.pages.region.write(offset, &sealed);
        Ok(())
    }

    #[inline]
    pub fn prefetch(&self, array: &BlockArray, index: usize) {
        let (offset, counter) = array.locate(index);
        self.pages.region.prefetch(offset, SEALED_LEN);
        self.tree.prefetch(counter);
    }

    pub fn used_bytes(&self) -> usize {
        self.array_pages * PAGE_LEN
    }

    pub fn tree_stats(&self) -> TreeStats {
        self.tree.stats()
    }
}
