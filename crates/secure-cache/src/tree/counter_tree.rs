//! Reading, verifying and updating the tree.

use std::ops::Range;
use std::sync::Arc;

use cmac::{KeyInit, Mac};
use sealkv_boundary::memory::{ChunkSource, Refused, Region};
use sealkv_boundary::prefetch::Prefetches;
use subtle::ConstantTimeEq;

use super::layout::{ENTRY_LEN, Layout, NodeId};
use super::node_cache::{Frame, NodeCache};
use super::swap::SwapControl;
use crate::keys::Cmac128;
use crate::{Config, Fault};

const VERSION_LEN: usize = 8;

type NodeMac = [u8; ENTRY_LEN];

/// Trusted counters in untrusted memory. After a fault it must not be used again.
pub struct CounterTree {
    pub(super) layout: Layout,
    region: Region,
    mac: Cmac128,
    root: Box<[u8]>,
    /// At least one, so the root is never a leaf.
    root_level: u32,
    last_leaf: NodeId,
    /// Nodes at this level and above are never evicted.
    pub(super) pinned_level: u32,
    pub(super) cache: NodeCache,
    swap: SwapControl,
    /// One node for each level: those between a verified node and its first cached ancestor.
    path: Box<[u8]>,
    /// The leaf whose path is in `path` and still current, so that a write need not repeat the
    /// verification of the read before it.
    held: Option<(NodeId, Anchor)>,
    stats: TreeStats,
}

/// The first ancestor that is in the enclave: a cached node, or with no frame, the root.
#[derive(Clone, Copy)]
struct Anchor {
    level: u32,
    frame: Option<Frame>,
}

/// Where a verified leaf is.
enum Leaf {
    Cached(Frame),
    /// At the start of `path`, because swapping is stopped.
    Held(Anchor),
}

/// Figures about a counter tree and its cache.
#[derive(Clone, Copy, Debug, Default)]
pub struct TreeStats {
    /// Look-ups that found their leaf in the cache.
    pub hits: u64,
    /// Look-ups that did not.
    pub misses: u64,
    /// Nodes copied in and verified.
    pub verified: u64,
    /// Nodes written out.
    pub written: u64,
    /// Nodes that left the cache.
    pub evicted: u64,
    /// Levels, the root's included.
    pub levels: u32,
    /// How many of the top levels are pinned, the root's included.
    pub pinned_levels: u32,
    /// False while swapping is stopped.
    pub swapping: bool,
    /// Enclave bytes that cached nodes take.
    pub cached_bytes: usize,
    /// Untrusted bytes taken from the host.
    pub mapped_bytes: usize,
}

impl CounterTree {
    /// A tree with no counters, whose MACs are under `key`.
    pub fn new(key: [u8; 16], memory: Arc<dyn ChunkSource>, config: Config) -> Self {
        let layout = Layout::new(config.arity);
        let capacity = (config.tree_bytes / cost_of_node(layout)).max(1);
        Self {
            layout,
            region: Region::new(memory),
            mac: Cmac128::new(&key.into()),
            root: vec![0; layout.node_len()].into(),
            root_level: 1,
            last_leaf: NodeId { level: 0, index: 0 },
            pinned_level: 1,
            cache: NodeCache::new(capacity, layout.node_len()),
            swap: SwapControl::new(capacity),
            path: vec![0; layout.max_level() as usize * layout.node_len()].into(),
            held: None,
            stats: TreeStats::default(),
        }
    }

    /// Makes room for `counters` counters. New ones are zero.
    pub fn grow_to(&mut self, counters: u64) -> Result<(), Refused> {
        let (last_leaf, _) = self.layout.leaf_of(counters - 1);
        self.region.grow_to(self.layout.offset(last_leaf) + self.layout.node_len())?;
        self.last_leaf.index = self.last_leaf.index.max(last_leaf.index);
        while self.layout.ancestor(self.last_leaf, self.root_level).index > 0 {
            self.add_level();
        }
        self.choose_pinned_level();
        Ok(())
    }

    /// The value that a counter was last set to.
    #[inline]
    pub fn get(&mut self, counter: u64) -> Result<u64, Fault> {
        let (leaf, position) = self.layout.leaf_of(counter);
        let found = self.cache.find(leaf);
        self.count_lookup(leaf, found.is_some());
        let frame = match self.fetch(leaf, found)? {
            Leaf::Cached(frame) => frame,
            Leaf::Held(_) => return Ok(u64::from_le_bytes(self.path.as_chunks().0[position])),
        };
        Ok(u64::from_le_bytes(self.cache.bytes(frame).as_chunks::<VERSION_LEN>().0[position]))
    }

    /// Changes a counter.
    #[inline]
    pub fn set(&mut self, counter: u64, version: u64) -> Result<(), Fault> {
        let (leaf, position) = self.layout.leaf_of(counter);
        let version = version.to_le_bytes();
        match self.fetch(leaf, self.cache.find(leaf))? {
            Leaf::Cached(frame) => {
                self.cache.bytes_mut(frame).as_chunks_mut().0[position] = version
            }
            Leaf::Held(anchor) => {
                self.path.as_chunks_mut().0[position] = version;
                self.write_path(leaf, anchor);
            }
        }
        Ok(())
    }

    /// Prefetches a counter's leaf: in the node cache and, once that is full, in untrusted memory.
    pub fn prefetch<const N: usize>(&self, ahead: &mut Prefetches<N>, counter: u64) {
        let (leaf, position) = self.layout.leaf_of(counter);
        self.cache.prefetch(ahead, leaf, position * VERSION_LEN);
        if self.cache.is_full() {
            self.region.prefetch(ahead, self.layout.offset(leaf), self.layout.node_len());
        }
    }

    /// The current figures.
    pub fn stats(&self) -> TreeStats {
        TreeStats {
            levels: self.root_level + 1,
            pinned_levels: self.root_level + 1 - self.pinned_level,
            swapping: self.swap.is_swapping(),
            cached_bytes: self.cache.len() * cost_of_node(self.layout),
            mapped_bytes: self.region.size(),
            ..self.stats
        }
    }

    fn count_lookup(&mut self, leaf: NodeId, hit: bool) {
        self.stats.hits += u64::from(hit);
        self.stats.misses += u64::from(!hit);
        if self.cache.is_full() && self.swap.observe(leaf, hit) {
            self.choose_pinned_level();
        }
    }

    fn fetch(&mut self, leaf: NodeId, found: Option<Frame>) -> Result<Leaf, Fault> {
        found.map_or_else(|| self.miss(leaf), |frame| Ok(Leaf::Cached(frame)))
    }

    /// Verifies a leaf that is not cached. It caches the leaf and its ancestors, or while swapping
    /// is stopped, only the pinned ones.
    fn miss(&mut self, leaf: NodeId) -> Result<Leaf, Fault> {
        let swapping = self.swap.is_swapping();
        if let Some((_, anchor)) = self.held.filter(|&(held, _)| held == leaf && !swapping) {
            return Ok(Leaf::Held(anchor));
        }
        let lowest_cached = if swapping { 1 } else { self.pinned_level };
        for level in (lowest_cached..self.anchor_of(leaf).level).rev() {
            self.admit(self.layout.ancestor(leaf, level))?;
        }
        if swapping {
            return self.admit(leaf).map(Leaf::Cached);
        }
        let anchor = self.read_path(leaf)?;
        self.held = Some((leaf, anchor));
        Ok(Leaf::Held(anchor))
    }

    /// Caches a node that is not cached, evicting another if need be.
    fn admit(&mut self, node: NodeId) -> Result<Frame, Fault> {
        let victim = self.cache.victim(self.pinned_level);
        if let Some(frame) = victim {
            self.stats.evicted += 1;
            if let (evicted, true) = self.cache.occupant(frame) {
                self.write_back(evicted, frame)?;
            }
        }
        self.read_path(node)?;
        let span = self.path_span(node.level);
        Ok(self.cache.insert(victim, node, &self.path[span]))
    }

    /// Writes a dirty node to untrusted memory, and updates the MACs above it.
    fn write_back(&mut self, node: NodeId, frame: Frame) -> Result<(), Fault> {
        let anchor = self.anchor_of(node);
        self.read_levels(node, node.level + 1, anchor)?;
        let span = self.path_span(node.level);
        self.path[span].copy_from_slice(self.cache.bytes(frame));
        self.write_path(node, anchor);
        Ok(())
    }

    fn anchor_of(&self, node: NodeId) -> Anchor {
        (node.level + 1..self.root_level)
            .find_map(|level| {
                Some(Anchor {
                    level,
                    frame: Some(self.cache.find(self.layout.ancestor(node, level))?),
                })
            })
            .unwrap_or(Anchor { level: self.root_level, frame: None })
    }

    /// Copies `node` and its uncached ancestors into `path`, and verifies them.
    fn read_path(&mut self, node: NodeId) -> Result<Anchor, Fault> {
        let anchor = self.anchor_of(node);
        self.read_levels(node, node.level, anchor)?;
        Ok(anchor)
    }

    /// Verifies the levels of `node`'s path from below `anchor` down to `lowest`.
    fn read_levels(&mut self, node: NodeId, lowest: u32, anchor: Anchor) -> Result<(), Fault> {
        self.held = None;
        for level in (lowest..anchor.level).rev() {
            let id = self.layout.ancestor(node, level);
            let parent = match anchor.frame {
                _ if level + 1 < anchor.level => &self.path[self.path_span(level + 1)],
                Some(frame) => self.cache.bytes(frame),
                None => &self.root,
            };
            let expected: NodeMac = parent.as_chunks().0[self.layout.position_in_parent(id)];
            let span = self.path_span(level);
            let bytes = &mut self.path[span];
            if expected == [0; ENTRY_LEN] {
                // The parent is verified, and says that this node was never written.
                bytes.fill(0);
                continue;
            }
            self.stats.verified += 1;
            self.region
                .read(self.layout.offset(id), bytes)
                .verify(|bytes| same_mac(node_mac(&mut self.mac, id, bytes), expected))
                .ok_or(Fault::Tampered)?;
        }
        Ok(())
    }

    /// Writes out the changed `node` in `path`, and carries the change up to `anchor`.
    fn write_path(&mut self, node: NodeId, anchor: Anchor) {
        for level in node.level..anchor.level {
            let id = self.layout.ancestor(node, level);
            let (span, parent_span) = (self.path_span(level), self.path_span(level + 1));
            let bytes = &self.path[span];
            let mac = node_mac(&mut self.mac, id, bytes);
            self.region.write(self.layout.offset(id), bytes);
            self.stats.written += 1;
            let parent = match anchor.frame {
                _ if level + 1 < anchor.level => &mut self.path[parent_span],
                Some(frame) => self.cache.bytes_mut(frame),
                None => &mut self.root,
            };
            parent.as_chunks_mut().0[self.layout.position_in_parent(id)] = mac;
        }
    }

    /// Makes the root the first child of a new root.
    fn add_level(&mut self) {
        let old_root = NodeId { level: self.root_level, index: 0 };
        let span = self.path_span(old_root.level);
        self.path[span].copy_from_slice(&self.root);
        self.root.fill(0);
        self.root_level += 1;
        self.held = None;
        self.write_path(old_root, Anchor { level: self.root_level, frame: None });
    }

    /// Pins as many whole levels above the leaves as fit in the share of the cache for pinned nodes.
    fn choose_pinned_level(&mut self) {
        let mut room = self.swap.pinnable_nodes() as u64;
        self.pinned_level = self.root_level;
        for level in (1..self.root_level).rev() {
            let nodes = self.layout.ancestor(self.last_leaf, level).index + 1;
            let Some(left) = room.checked_sub(nodes) else { break };
            (room, self.pinned_level) = (left, level);
        }
    }

    fn path_span(&self, level: u32) -> Range<usize> {
        let start = level as usize * self.layout.node_len();
        start..start + self.layout.node_len()
    }
}

/// The enclave memory that one cached node takes.
pub(super) fn cost_of_node(layout: Layout) -> usize {
    layout.node_len() + NodeCache::OVERHEAD + SwapControl::OVERHEAD
}

/// The MAC binds the node's level and index. Its key binds the shard.
pub(super) fn node_mac(mac: &mut Cmac128, id: NodeId, bytes: &[u8]) -> NodeMac {
    mac.update(bytes);
    mac.update(&id.key().to_le_bytes());
    mac.finalize_reset().into_bytes().into()
}

/// Compares in constant time. Folding the difference into one word spares `subtle` a loop over bytes.
fn same_mac(a: NodeMac, b: NodeMac) -> bool {
    let difference = u128::from_ne_bytes(a) ^ u128::from_ne_bytes(b);
    (difference as u64 | (difference >> 64) as u64).ct_eq(&0).into()
}
