//! Plaintext nodes in the enclave.
//!
//! A node's name picks a set of eight frames, so finding it takes one cache line and no chain. The
//! least used node of the set makes way for a new one, which keeps a scan from flushing the pool.
//! Nothing is ever pinned: an operation holds one node at a time, and finds it again by name.

use sealkv_boundary::memory::prefetch;
use sealkv_secure_cache::{Error, LargeBlock, SecureCache};

use crate::Config;
use crate::node::{Node, NodeMut};

const WAYS: usize = 8;
const CACHE_LINE: usize = 64;
const MAX_HEAT: u8 = 15;
/// An inner node is on the way to many leaves, so it starts ahead of them.
const INNER_HEAT: u8 = 2;
/// A set cools by one after this many misses, so that it follows a changing workload.
const MISSES_TO_COOL: u8 = 16;
/// How much of a cached node to fetch at once: about its columns.
const PREFETCHED: usize = 512;

pub(crate) struct Pool {
    sets: Box<[Set]>,
    /// Fewer than [`WAYS`] only in a tiny pool.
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
#[derive(Clone, Copy)]
pub(crate) struct Frame(usize);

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
    #[inline(always)]
    pub fn visit(&mut self, cache: &mut SecureCache, name: LargeBlock) -> Result<Frame, Error> {
        let (set, Some(way)) = self.find(name) else {
            return self.load(cache, name).map(|(_, frame)| frame);
        };
        let frame = self.frame(set, way);
        prefetch(&self.bytes[frame.0..][..PREFETCHED]);
        let heat = &mut self.sets[set].heat[way];
        *heat = (*heat + 1).min(MAX_HEAT);
        self.stats.hits += 1;
        Ok(frame)
    }

    #[inline(always)]
    pub fn node(&self, Frame(offset): Frame) -> Node<'_> {
        Node::new(&self.bytes[offset..][..self.node_len])
    }

    #[inline]
    pub fn fetch(&mut self, cache: &mut SecureCache, name: LargeBlock) -> Result<Frame, Error> {
        match self.find(name) {
            (set, Some(way)) => Ok(self.frame(set, way)),
            _ => self.load(cache, name).map(|(_, frame)| frame),
        }
    }

    #[inline]
    pub fn read(&mut self, cache: &mut SecureCache, name: LargeBlock) -> Result<Node<'_>, Error> {
        self.fetch(cache, name).map(|frame| self.node(frame))
    }

    #[inline]
    pub fn edit(
        &mut self,
        cache: &mut SecureCache,
        name: LargeBlock,
    ) -> Result<NodeMut<'_>, Error> {
        let (set, way) = match self.find(name) {
            (set, Some(way)) => (set, way),
            (set, None) => (set, self.load(cache, name)?.0),
        };
        Ok(self.soil(set, way))
    }

    /// As [`Self::edit`], for a node whose old contents, if it has any, do not matter.
    pub fn overwrite(
        &mut self,
        cache: &mut SecureCache,
        name: LargeBlock,
    ) -> Result<NodeMut<'_>, Error> {
        let (set, way) = match self.find(name) {
            (set, Some(way)) => (set, way),
            (set, None) => {
                let way = self.vacate(cache, set)?;
                self.occupy(set, way, name, 1);
                (set, way)
            }
        };
        Ok(self.soil(set, way))
    }

    /// Frees a node. It is not written out, and a later node of its name will not find it here.
    pub fn free(&mut self, cache: &mut SecureCache, name: LargeBlock) -> Result<(), Error> {
        if let (set, Some(way)) = self.find(name) {
            self.forget(set, way);
        }
        cache.free_large(name)
    }

    #[inline(always)]
    fn find(&self, name: LargeBlock) -> (usize, Option<usize>) {
        let name = name.to_bits();
        let set = (name.wrapping_mul(0x9e37_79b1) as usize * self.sets.len()) >> 32;
        let names = &self.sets[set].names;
        let found = (0..WAYS)
            .fold(0, |found, way| found | (u32::from(names[way] == name) * (way + WAYS) as u32));
        (set, (found != 0).then_some(found as usize % WAYS))
    }

    #[inline(always)]
    fn frame(&self, set: usize, way: usize) -> Frame {
        Frame(self.start + (set * self.ways + way) * self.node_len)
    }

    #[inline]
    fn bytes_mut(&mut self, Frame(offset): Frame) -> &mut [u8] {
        &mut self.bytes[offset..][..self.node_len]
    }

    #[inline]
    fn soil(&mut self, set: usize, way: usize) -> NodeMut<'_> {
        self.sets[set].dirty[way] = true;
        NodeMut(self.bytes_mut(self.frame(set, way)))
    }

    /// Unseals a node that is not here. Its frame gets its name only once it is verified.
    #[inline(never)]
    fn load(&mut self, cache: &mut SecureCache, name: LargeBlock) -> Result<(usize, Frame), Error> {
        cache.prefetch_large(name);
        let (set, _) = self.find(name);
        let way = self.vacate(cache, set)?;
        let frame = self.frame(set, way);
        cache.read_large(name, self.bytes_mut(frame))?;
        self.stats.misses += 1;
        self.occupy(set, way, name, if self.node(frame).level() > 0 { INNER_HEAT } else { 0 });
        Ok((way, frame))
    }

    /// Empties a frame of a set, and returns its way.
    fn vacate(&mut self, cache: &mut SecureCache, number: usize) -> Result<usize, Error> {
        let set = &mut self.sets[number];
        set.misses = set.misses.wrapping_add(1);
        if set.misses.is_multiple_of(MISSES_TO_COOL) {
            set.heat = set.heat.map(|heat| heat.saturating_sub(1));
        }
        // Empty frames go first, then the coldest. Equals take turns.
        let turn = usize::from(set.misses);
        let order = |way: usize| {
            (usize::from(set.heat[way]) + usize::from(set.names[way] != 0)) * WAYS
                + (way + turn) % WAYS
        };
        let way =
            (0..self.ways).map(order).min().expect("a set has a way").wrapping_sub(turn) % WAYS;
        let (name, dirty) = (set.names[way], set.dirty[way]);
        if name != 0 {
            self.forget(number, way);
        }
        if dirty {
            self.stats.written += 1;
            cache.write_large(
                LargeBlock::from_bits(name),
                self.bytes_mut(self.frame(number, way)),
            )?;
        }
        Ok(way)
    }

    fn occupy(&mut self, set: usize, way: usize, name: LargeBlock, heat: u8) {
        (self.sets[set].names[way], self.sets[set].heat[way]) = (name.to_bits(), heat);
        self.stats.cached_bytes += self.node_len;
    }

    fn forget(&mut self, set: usize, way: usize) {
        let set = &mut self.sets[set];
        (set.names[way], set.heat[way], set.dirty[way]) = (0, 0, false);
        self.stats.cached_bytes -= self.node_len;
    }
}
