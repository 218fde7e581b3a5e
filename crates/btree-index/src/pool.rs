//! The buffer pool: plaintext nodes in the enclave.
//!
//! It is set-associative: a node's name picks a set of eight frames. A miss evicts the set's least
//! frequently used node, which keeps a scan from flushing the pool.
//! Nothing is ever pinned: an operation holds one node at a time, and finds it again by name.

use std::ops::Range;

use sealkv_boundary::prefetch::prefetch;
use sealkv_secure_cache::{Error, LargeBlock, SecureCache};

use crate::Config;
use crate::node::{Node, NodeMut};

const WAYS: usize = 8;
const CACHE_LINE: usize = 64;
/// A node's heat counts its recent uses.
const MAX_HEAT: u8 = 15;
/// An inner node is on the way to many leaves, so it starts ahead of them.
const INNER_HEAT: u8 = 2;
/// A set cools by one after this many misses, so that it follows a changing workload.
const MISSES_TO_COOL: u8 = 16;
/// How much of a cached node to fetch at once: enough for its columns.
const PREFETCHED: usize = 512;

pub(crate) struct Pool {
    sets: Box<[Set]>,
    /// The frames in each set: [`WAYS`], unless the pool is tiny.
    ways: usize,
    node_len: usize,
    bytes: Box<[u8]>,
    /// The offset of the first frame, which starts a cache line.
    start: usize,
    stats: Stats,
}

#[derive(Clone, Default)]
#[repr(align(64))]
struct Set {
    /// Zero for an empty frame.
    names: [u32; WAYS],
    heat: [u8; WAYS],
    dirty: [bool; WAYS],
    misses: u8,
}

/// Where a node is, until the pool is next asked for another.
#[derive(Clone, Copy, Default)]
pub(crate) struct Frame(u32);

impl Frame {
    fn new(set: usize, way: usize) -> Self {
        Self((set * WAYS + way) as u32)
    }

    fn set(self) -> usize {
        self.0 as usize / WAYS
    }

    fn way(self) -> usize {
        self.0 as usize % WAYS
    }
}

/// Figures about a forest's cache of nodes. None depends on a key or a value.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stats {
    /// Nodes that a descent found in the cache.
    pub hits: u64,
    /// Nodes copied in and unsealed.
    pub misses: u64,
    /// Nodes sealed and written out.
    pub written: u64,
    /// Enclave bytes that cached nodes take.
    pub cached_bytes: usize,
}

impl Pool {
    pub fn new(Config { cache_bytes, node_len }: Config) -> Self {
        let usable = cache_bytes.saturating_sub(CACHE_LINE);
        let sets = (usable / (WAYS * node_len + size_of::<Set>())).max(1);
        let ways = (usable.saturating_sub(size_of::<Set>()) / node_len).clamp(1, WAYS);
        let bytes: Box<[u8]> = vec![0; sets * ways * node_len + CACHE_LINE].into();
        let start = bytes.as_ptr().addr().wrapping_neg() % CACHE_LINE;
        let sets = vec![Set::default(); sets].into();
        Self { sets, ways, node_len, bytes, start, stats: Stats::default() }
    }

    pub fn stats(&self) -> Stats {
        self.stats
    }

    /// Fetches a node on the way down a tree, which counts as a use.
    #[inline]
    pub fn visit(
        &mut self,
        cache: &mut SecureCache,
        name: LargeBlock,
    ) -> Result<(Frame, Node<'_>), Error> {
        let Some(frame) = self.find(name) else {
            return self.load(cache, name).map(|frame| (frame, self.node(frame)));
        };
        let span = self.span(frame);
        prefetch(&self.bytes[span.clone()][..PREFETCHED]);
        let heat = &mut self.sets[frame.set()].heat[frame.way()];
        *heat = MAX_HEAT.min(*heat + 1);
        self.stats.hits += 1;
        Ok((frame, Node::new(&self.bytes[span])))
    }

    pub fn node(&self, frame: Frame) -> Node<'_> {
        Node::new(&self.bytes[self.span(frame)])
    }

    pub fn fetch(&mut self, cache: &mut SecureCache, name: LargeBlock) -> Result<Frame, Error> {
        self.find(name).map_or_else(|| self.load(cache, name), Ok)
    }

    pub fn read(&mut self, cache: &mut SecureCache, name: LargeBlock) -> Result<Node<'_>, Error> {
        self.fetch(cache, name).map(|frame| self.node(frame))
    }

    pub fn edit(
        &mut self,
        cache: &mut SecureCache,
        name: LargeBlock,
    ) -> Result<NodeMut<'_>, Error> {
        self.fetch(cache, name).map(|frame| self.node_mut(frame))
    }

    /// As [`Self::edit`], for a node that was last seen in `frame`.
    pub fn edit_again(
        &mut self,
        cache: &mut SecureCache,
        name: LargeBlock,
        frame: Frame,
    ) -> Result<NodeMut<'_>, Error> {
        if self.sets[frame.set()].names[frame.way()] == name.to_bits() {
            return Ok(self.node_mut(frame));
        }
        self.edit(cache, name)
    }

    /// Marks the node dirty.
    pub fn node_mut(&mut self, frame: Frame) -> NodeMut<'_> {
        self.sets[frame.set()].dirty[frame.way()] = true;
        NodeMut(self.bytes_mut(frame))
    }

    /// As [`Self::edit`], for a node whose old contents, if it has any, do not matter.
    pub fn overwrite(
        &mut self,
        cache: &mut SecureCache,
        name: LargeBlock,
    ) -> Result<NodeMut<'_>, Error> {
        let frame = match self.find(name) {
            Some(frame) => frame,
            None => {
                let frame = self.evict(cache, self.set_of(name))?;
                self.occupy(frame, name, 1);
                frame
            }
        };
        Ok(self.node_mut(frame))
    }

    /// Frees a node. It is not written out, and a later node of its name will not find it here.
    pub fn free(&mut self, cache: &mut SecureCache, name: LargeBlock) -> Result<(), Error> {
        if let Some(frame) = self.find(name) {
            self.forget(frame);
        }
        cache.free_large(name)
    }

    fn set_of(&self, name: LargeBlock) -> usize {
        (name.to_bits().wrapping_mul(0x9e37_79b1) as usize * self.sets.len()) >> 32
    }

    fn find(&self, name: LargeBlock) -> Option<Frame> {
        let set = self.set_of(name);
        // All ways are compared at once, since a loop would exit at an unpredictable point.
        let matches = self.sets[set].names.map(|other| u32::from(other == name.to_bits()));
        let matches = (0..WAYS).fold(0, |all, way| all | matches[way] << way);
        (matches != 0).then(|| Frame::new(set, matches.trailing_zeros() as usize))
    }

    fn span(&self, Frame(number): Frame) -> Range<usize> {
        let start = self.start + number as usize * self.node_len;
        start..start + self.node_len
    }

    fn bytes_mut(&mut self, frame: Frame) -> &mut [u8] {
        let span = self.span(frame);
        &mut self.bytes[span]
    }

    /// Unseals a node that is not here. Its frame gets its name only once it is verified.
    fn load(&mut self, cache: &mut SecureCache, name: LargeBlock) -> Result<Frame, Error> {
        cache.prefetch_large(name);
        let frame = self.evict(cache, self.set_of(name))?;
        let bytes = self.bytes_mut(frame);
        cache.read_large(name, bytes)?;
        let heat = if Node::new(bytes).level() > 0 { INNER_HEAT } else { 0 };
        self.occupy(frame, name, heat);
        self.stats.misses += 1;
        Ok(frame)
    }

    /// Empties a frame of a set, writing its node back if it is dirty.
    #[inline]
    fn evict(&mut self, cache: &mut SecureCache, number: usize) -> Result<Frame, Error> {
        let set = &mut self.sets[number];
        set.misses = set.misses.wrapping_add(1);
        if set.misses.is_multiple_of(MISSES_TO_COOL) {
            set.heat = set.heat.map(|heat| heat.saturating_sub(1));
        }
        // Empty frames go first, then the coldest. Equals take turns.
        let rank = |&way: &usize| {
            (set.names[way] != 0, set.heat[way], (way + usize::from(set.misses)) % WAYS)
        };
        let way = (0..self.ways).min_by_key(rank).expect("a set has a frame");
        let (frame, name, dirty) = (Frame::new(number, way), set.names[way], set.dirty[way]);
        self.forget(frame);
        if dirty {
            self.stats.written += 1;
            cache.write_large(LargeBlock::from_bits(name), self.bytes_mut(frame))?;
        }
        Ok(frame)
    }

    fn occupy(&mut self, frame: Frame, name: LargeBlock, heat: u8) {
        let (set, way) = (&mut self.sets[frame.set()], frame.way());
        (set.names[way], set.heat[way]) = (name.to_bits(), heat);
        self.stats.cached_bytes += self.node_len;
    }

    fn forget(&mut self, frame: Frame) {
        let (set, way) = (&mut self.sets[frame.set()], frame.way());
        if set.names[way] != 0 {
            self.stats.cached_bytes -= self.node_len;
        }
        (set.names[way], set.heat[way], set.dirty[way]) = (0, 0, false);
    }
}
