//! Turns off one of the cache's techniques, so that a benchmark can tell what it is worth.
//!
//! They only choose which nodes stay in the enclave, so no check depends on them. Without the
//! feature `experiments` all of this compiles to nothing.

use super::node_cache::{Frame, NodeCache};

const IS_BUILT: bool = cfg!(feature = "experiments");

/// A way in which the cache saves work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Technique {
    /// The upper levels are never evicted.
    Pinning,
    /// The oldest node leaves first. Without this, the least recently used does.
    Fifo,
    /// Leaves are not cached while few look-ups hit.
    StopSwap,
}

#[derive(Default)]
pub(super) struct Ablation {
    pub off: Option<Technique>,
    /// A ring through the frames, in order of use. Link zero is its end, and a frame's link is one
    /// past its number.
    ring: Vec<Link>,
}

#[derive(Clone, Copy)]
struct Link {
    older: u32,
    newer: u32,
}

impl Ablation {
    #[inline]
    pub fn is_off(&self, technique: Technique) -> bool {
        IS_BUILT && self.off == Some(technique)
    }

    #[inline]
    pub fn note_use(&mut self, frame: Frame) {
        if self.is_off(Technique::Fifo) {
            self.make_newest(frame.0 + 1);
        }
    }

    /// As [`NodeCache::victim`], by the policy in force.
    #[inline]
    pub fn victim(&mut self, cache: &mut NodeCache, pinned_level: u32) -> Option<Frame> {
        if !self.is_off(Technique::Fifo) || !cache.is_full() {
            return cache.victim(pinned_level);
        }
        // Pinned levels never fill the cache, so this ends.
        loop {
            let oldest = Frame(self.ring[0].newer as usize - 1);
            if cache.occupant(oldest).0.level < pinned_level {
                return Some(oldest);
            }
            self.note_use(oldest);
        }
    }

    fn make_newest(&mut self, link: usize) {
        let ring = &mut self.ring;
        ring.extend((ring.len() as u32..=link as u32).map(|own| Link { older: own, newer: own }));
        let Link { older, newer } = ring[link];
        ring[older as usize].newer = newer;
        ring[newer as usize].older = older;
        let newest = std::mem::replace(&mut ring[0].older, link as u32);
        ring[newest as usize].newer = link as u32;
        ring[link] = Link { older: newest, newer: 0 };
    }
}
