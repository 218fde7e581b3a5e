//! Verified tree nodes in the enclave, replaced first in, first out.
//!
//! A hit changes no bookkeeping, which is why Aria prefers FIFO to LRU.

use sealkv_boundary::prefetch::Prefetches;

use super::layout::NodeId;

const NONE: u32 = u32::MAX;

/// A place in the cache.
#[derive(Clone, Copy)]
pub(super) struct Frame(pub usize);

pub(super) struct NodeCache {
    node_len: usize,
    capacity: usize,
    /// Allocated whole at the start, and touched only as it fills.
    nodes: Vec<u8>,
    frames: Vec<FrameInfo>,
    /// The first frame of each hash chain.
    chains: Box<[u32]>,
    /// The oldest frame, once the cache is full.
    hand: usize,
}

struct FrameInfo {
    key: u64,
    next: u32,
    dirty: bool,
}

impl NodeCache {
    /// Bookkeeping for one node: its frame and at most one chain head.
    pub const OVERHEAD: usize = size_of::<FrameInfo>() + size_of::<u32>();

    pub fn new(capacity: usize, node_len: usize) -> Self {
        Self {
            node_len,
            capacity,
            nodes: Vec::with_capacity(capacity * node_len),
            frames: Vec::with_capacity(capacity),
            chains: vec![NONE; 1 << capacity.ilog2()].into(),
            hand: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.frames.len()
    }

    pub fn is_full(&self) -> bool {
        self.frames.len() == self.capacity
    }

    #[inline]
    pub fn find(&self, node: NodeId) -> Option<Frame> {
        let mut frame = self.chains[self.chain(node)] as usize;
        while let Some(info) = self.frames.get(frame) {
            if info.key == node.key() {
                return Some(Frame(frame));
            }
            frame = info.next as usize;
        }
        None
    }

    /// Prefetches byte `at` of the first frame in a node's hash chain, which is usually its own.
    pub fn prefetch<const N: usize>(&self, ahead: &mut Prefetches<N>, node: NodeId, at: usize) {
        let frame = self.chains[self.chain(node)] as usize;
        if let Some(info) = self.frames.get(frame) {
            ahead.add(info);
            ahead.add(&self.nodes[frame * self.node_len + at]);
        }
    }

    pub fn bytes(&self, Frame(frame): Frame) -> &[u8] {
        &self.nodes[frame * self.node_len..][..self.node_len]
    }

    /// Marks the node dirty.
    pub fn bytes_mut(&mut self, Frame(frame): Frame) -> &mut [u8] {
        self.frames[frame].dirty = true;
        &mut self.nodes[frame * self.node_len..][..self.node_len]
    }

    /// The node in a frame, and whether it is dirty.
    pub fn occupant(&self, Frame(frame): Frame) -> (NodeId, bool) {
        let info = &self.frames[frame];
        (NodeId::from_key(info.key), info.dirty)
    }

    /// The oldest node below `pinned_level`, if the cache is full. The caller writes it back if it
    /// is dirty, then passes the frame to [`Self::insert`].
    pub fn victim(&mut self, pinned_level: u32) -> Option<Frame> {
        if !self.is_full() {
            return None;
        }
        // Pinned levels never fill the cache, so one lap finds a victim.
        for _ in 0..self.capacity {
            let frame = Frame(self.hand);
            self.hand = if self.hand + 1 == self.capacity { 0 } else { self.hand + 1 };
            if self.occupant(frame).0.level < pinned_level {
                return Some(frame);
            }
        }
        Some(Frame(self.hand))
    }

    /// Adds a clean node, in place of `victim` if there is one.
    pub fn insert(&mut self, victim: Option<Frame>, node: NodeId, bytes: &[u8]) -> Frame {
        if let Some(victim) = victim {
            self.unlink(victim);
        }
        let chain = self.chain(node);
        let info = FrameInfo { key: node.key(), next: self.chains[chain], dirty: false };
        let frame = match victim {
            Some(Frame(frame)) => {
                self.frames[frame] = info;
                self.nodes[frame * self.node_len..][..self.node_len].copy_from_slice(bytes);
                frame
            }
            None => {
                self.frames.push(info);
                self.nodes.extend_from_slice(bytes);
                self.frames.len() - 1
            }
        };
        self.chains[chain] = frame as u32;
        Frame(frame)
    }

    fn unlink(&mut self, Frame(frame): Frame) {
        let FrameInfo { key, next, .. } = self.frames[frame];
        let chain = self.chain(NodeId::from_key(key));
        let mut link = self.chains[chain] as usize;
        if link == frame {
            self.chains[chain] = next;
            return;
        }
        while self.frames[link].next as usize != frame {
            link = self.frames[link].next as usize;
        }
        self.frames[link].next = next;
    }

    fn chain(&self, node: NodeId) -> usize {
        node.spread() & (self.chains.len() - 1)
    }
}
