//! Fixed-size sealed blocks, each with a version in the counter tree.
//!
//! Counters are allocated in *runs*, each with enough for one page of blocks.

mod frames;

use std::sync::Arc;

use sealkv_boundary::memory::ChunkSource;
use sealkv_boundary::prefetch::Prefetches;

use crate::keys::Purpose;
use crate::pages::{PAGE_LEN, PageNumber, Pages};
use crate::seal::{Place, Sealer, TAG_LEN};
use crate::tree::CounterTree;
use crate::{Config, Error, Fault, RootKey};
use frames::{Frame, Frames, State};

/// The size of a block's plaintext.
pub const BLOCK_LEN: usize = 128;
/// A block's plaintext.
pub type Block = [u8; BLOCK_LEN];

const SEALED_LEN: usize = BLOCK_LEN + TAG_LEN;
/// As many as fit a page, rounded down to fill whole leaves of the tree at any arity.
const BLOCKS_PER_PAGE: usize = PAGE_LEN / SEALED_LEN / 128 * 128;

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

    fn locate(&self, index: usize) -> Location {
        let Segment { page, run } = self.segments[index / BLOCKS_PER_PAGE];
        Location { counter: counter_in_run(run, index % BLOCKS_PER_PAGE), page }
    }
}

/// Where a block and its version lie.
#[derive(Clone, Copy)]
#[repr(Rust, packed(4))] // Every frame holds one, and this saves it four bytes of padding.
struct Location {
    counter: u64,
    page: PageNumber,
}

impl Location {
    const NOWHERE: Self = Self { counter: u64::MAX, page: 0 };

    fn offset(self) -> usize {
        self.page as usize * PAGE_LEN + self.counter as usize % BLOCKS_PER_PAGE * SEALED_LEN
    }
}

pub(crate) fn counter_in_run(run: u32, within: usize) -> u64 {
    (run as usize * BLOCKS_PER_PAGE + within) as u64
}

/// The blocks of all arrays, with the pages, cipher and tree that they share with the heap.
pub(crate) struct BlockStore {
    pub pages: Pages,
    pub sealer: Sealer,
    pub tree: CounterTree,
    /// Pages that belong to arrays.
    array_pages: usize,
    runs: usize,
    free_runs: Vec<u32>,
    frames: Frames,
}

impl BlockStore {
    pub fn new(key: &RootKey, shard: u32, memory: Arc<dyn ChunkSource>, config: Config) -> Self {
        Self {
            pages: Pages::new(memory.clone()),
            sealer: Sealer::new(key.derive(Purpose::Seal, shard)),
            tree: CounterTree::new(key.derive(Purpose::Tree, shard), memory, config),
            array_pages: 0,
            runs: 0,
            free_runs: Vec::new(),
            frames: Frames::new(config.block_bytes),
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
    pub fn ensure_runs(&mut self, count: usize) -> Result<(), Error> {
        while self.free_runs.len() < count {
            self.tree.grow_to(((self.runs + 1) * BLOCKS_PER_PAGE) as u64)?;
            self.free_runs.push(self.runs as u32);
            self.runs += 1;
            self.frames.cover(self.runs * BLOCKS_PER_PAGE);
        }
        Ok(())
    }

    pub fn shrink(&mut self, array: &mut BlockArray, len: usize) {
        let keep = BlockArray::pages_for(len).min(array.segments.len());
        for Segment { page, run } in array.segments.drain(keep..) {
            // Otherwise a dirty block would later be written over whatever the page holds next.
            (0..BLOCKS_PER_PAGE).for_each(|within| self.frames.forget(counter_in_run(run, within)));
            self.pages.give_back(page);
            self.free_runs.push(run);
            self.array_pages -= 1;
        }
        if array.segments.capacity() > 4 * keep {
            array.segments.shrink_to(2 * keep);
        }
    }

    pub fn read(&mut self, array: &BlockArray, index: usize) -> Result<&Block, Fault> {
        self.fetch(array.locate(index)).map(|number| &self.frames.get(number).block)
    }

    pub fn write(&mut self, array: &BlockArray, index: usize, block: &Block) -> Result<(), Fault> {
        let location = array.locate(index);
        let number = self.frames.number_of(location.counter);
        if self.frames.get(number).location.counter != location.counter {
            self.evict(number)?;
            self.frames.get_mut(number).location = location;
        }
        self.change(number, |old| *old = *block)
    }

    pub fn edit(
        &mut self,
        array: &BlockArray,
        index: usize,
        edit: impl FnOnce(&mut Block),
    ) -> Result<(), Fault> {
        self.fetch(array.locate(index)).and_then(|number| self.change(number, edit))
    }

    /// The frame that holds a block, once it is loaded.
    fn fetch(&mut self, location: Location) -> Result<usize, Fault> {
        let number = self.frames.number_of(location.counter);
        if self.frames.get(number).location.counter != location.counter {
            self.load(number, location)?;
        }
        Ok(number)
    }

    pub fn has_all_blocks(&self) -> bool {
        !self.frames.are_shared()
    }

    /// Prefetches all that reading these blocks may touch.
    pub fn prefetch<const N: usize>(
        &self,
        array: &BlockArray,
        indexes: impl Iterator<Item = usize>,
    ) {
        let ahead = &mut Prefetches::<N>::default();
        for location in indexes.map(|index| array.locate(index)) {
            ahead.add(self.frames.get(self.frames.number_of(location.counter)));
            if self.frames.are_shared() {
                self.pages.region.prefetch(ahead, location.offset(), SEALED_LEN);
                self.tree.prefetch(ahead, location.counter);
            }
        }
    }

    /// Reads a block from untrusted memory, verifies it, and only then puts it in its frame.
    #[cold]
    fn load(&mut self, number: usize, location: Location) -> Result<(), Fault> {
        self.evict(number)?;
        let (version, mut sealed) = (self.tree.get(location.counter)?, [0; SEALED_LEN]);
        let sealed = self.pages.region.read(location.offset(), &mut sealed);
        let block = self.sealer.open(Place::Block(location.counter), version, sealed)?;
        let block = *block.first_chunk().expect("a whole block was read");
        *self.frames.get_mut(number) = Frame { location, state: State::Unchanged, block };
        Ok(())
    }

    /// Empties a frame, writing its block back if it is dirty.
    fn evict(&mut self, number: usize) -> Result<(), Fault> {
        if self.frames.get(number).state == State::Dirty {
            self.seal(number)?;
        }
        self.frames.get_mut(number).empty();
        Ok(())
    }

    fn change(&mut self, number: usize, edit: impl FnOnce(&mut Block)) -> Result<(), Fault> {
        let frame = self.frames.get_mut(number);
        edit(&mut frame.block);
        if frame.state == State::Unchanged {
            return self.seal(number);
        }
        frame.state = State::Dirty;
        Ok(())
    }

    fn seal(&mut self, number: usize) -> Result<(), Fault> {
        let (frame, mut sealed) = (self.frames.get_mut(number), [0; SEALED_LEN]);
        sealed[..BLOCK_LEN].copy_from_slice(&frame.block);
        frame.state = State::Sealed;
        let location = frame.location;
        let version = self.sealer.seal(Place::Block(location.counter), &mut sealed)?;
        self.tree.set(location.counter, version)?;
        self.pages.region.write(location.offset(), &sealed);
        Ok(())
    }

    pub fn plaintext_bytes(&self) -> usize {
        self.frames.size()
    }

    pub fn used_bytes(&self) -> usize {
        self.array_pages * PAGE_LEN
    }
}
