//! Circuit ORAM (Wang, Chan and Shi, CCS 2015), without its position map.
//!
//! Each block has a secret random leaf, and lies on the path to it or in the stash. Taking a block
//! reads that path. It is put back in the stash with a new leaf, and two evictions follow, on paths
//! in a fixed order. An eviction carries one block at a time down its path.
//!
//! A *slot* is a [`Label`] and a block.

mod buckets;

pub use buckets::Buckets;

use crate::secret::{Choice, WORD, any, equal, join, less, split, word};
use crate::{Error, Fault, Supply};

/// The slots of a bucket.
const SLOTS: usize = 3;
const EVICTIONS: usize = 2;
/// The stash, and the levels of a tree with as many leaves as a label can name.
const MOST_LEVELS: usize = 34;
/// No level, or no slot.
const NONE: u64 = u64::MAX;

/// A block's number and leaf, as one word. Zero marks an empty slot.
#[derive(Clone, Copy)]
pub struct Label(pub u64);

impl Label {
    /// The label of block `id`.
    #[inline(always)]
    pub fn new(id: u64, leaf: u64) -> Self {
        Self(join(id.wrapping_add(1), leaf))
    }

    /// Whether it is that of block `id`.
    #[inline(always)]
    pub fn names(self, id: u64) -> Choice {
        equal(split(self.0).0, id.wrapping_add(1))
    }

    /// How far down the path to `leaf` its block may lie: a low bit for each level, or none for an
    /// empty slot.
    #[inline(always)]
    pub fn reach(self, leaf: u64, leaves: u64) -> u64 {
        let parting = (self.0 ^ leaf) | leaves;
        any(self.0).keep(parting ^ parting.wrapping_sub(1))
    }
}

/// A tree and its stash.
pub struct Circuit {
    buckets: Buckets,
    stash: Box<[u8]>,
    /// The slot that is being carried.
    hand: Box<[u8]>,
    evictions: u64,
}

/// What an eviction knows of one level.
#[derive(Clone, Copy)]
struct Survey {
    /// The slot whose block can go deepest.
    deepest: u64,
    empty: u64,
    /// The level above whose block can go deepest, if that can come this far.
    source: u64,
}

impl Circuit {
    /// An empty tree for `count` blocks of `len` bytes. They fill a third of it at most.
    pub fn new(supply: &mut Supply, count: usize, len: usize) -> Result<Self, Error> {
        let slot_len = WORD + len;
        Ok(Self {
            buckets: Buckets::new(supply, count.div_ceil(2).next_power_of_two(), SLOTS * slot_len)?,
            stash: supply.zeros(supply.tuning.stash_len * slot_len)?,
            hand: supply.zeros(slot_len)?,
            evictions: 0,
        })
    }

    /// How many leaves it has: a power of two.
    #[inline]
    pub fn leaves(&self) -> u64 {
        self.buckets.leaves()
    }

    /// Takes block `id` out of the stash or the path to `leaf`, which is public. A block that was
    /// never put is zeros.
    pub fn take(&mut self, id: u64, leaf: u64, block: &mut [u8]) -> Result<(), Fault> {
        block.fill(0);
        let mut take_from = |slots: &mut [u8]| {
            for slot in slots.chunks_exact_mut(WORD + block.len()) {
                let is_wanted = Label(word(slot, 0)).names(id);
                is_wanted.set_word(slot, 0, 0);
                is_wanted.copy(block, &slot[WORD..]);
            }
        };
        self.buckets.prefetch(leaf);
        take_from(&mut self.stash);
        self.buckets.load(leaf)?;
        self.buckets.prefetch(self.evictions);
        self.buckets.path().for_each(take_from);
        self.buckets.store(leaf)
    }

    /// Puts back a block that was taken.
    pub fn put(&mut self, label: Label, block: &[u8]) -> Result<(), Fault> {
        let mut is_placed = Choice::NO;
        for slot in self.stash.chunks_exact_mut(WORD + block.len()) {
            let here = !(is_placed | any(word(slot, 0)));
            here.set_word(slot, 0, label.0);
            here.copy(&mut slot[WORD..], block);
            is_placed = is_placed | here;
        }
        // The store stops, which the host sees anyway.
        if !is_placed.reveal() {
            return Err(Fault::Overflow);
        }
        for left in (0..EVICTIONS).rev() {
            // Paths part at their low bits, so counting spreads them as evenly as can be.
            let leaf = self.evictions & (self.leaves() - 1);
            self.evictions += 1;
            self.buckets.load(leaf)?;
            if left > 0 {
                self.buckets.prefetch(self.evictions);
            }
            self.evict(leaf);
            self.buckets.store(leaf)?;
        }
        Ok(())
    }

    /// How many blocks are in the stash.
    pub fn vartime_stash_len(&self) -> usize {
        self.stash.chunks_exact(self.hand.len()).filter(|slot| word(slot, 0) != 0).count()
    }

    /// Level 0 is the stash, and the root is level 1.
    fn evict(&mut self, leaf: u64) {
        let (leaves, hand) = (self.leaves(), &mut self.hand[..]);
        let mut surveys = [Survey { deepest: NONE, empty: NONE, source: NONE }; MOST_LEVELS];
        let surveys = &mut surveys[..leaves.ilog2() as usize + 2];

        // Downwards: which block could be brought to each level.
        let (mut goal, mut source) = (0, NONE);
        let mut survey_level = |level: u64, slots: &[u8], survey: &mut Survey| {
            survey.source = less(goal, (1 << level) - 1).select(NONE, source);
            let mut best = 0;
            for (number, slot) in (0..).zip(slots.chunks_exact(hand.len())) {
                let label = Label(word(slot, 0));
                let reach = label.reach(leaf, leaves);
                let is_deeper = less(best, reach);
                best = is_deeper.select(reach, best);
                survey.deepest = is_deeper.select(number, survey.deepest);
                survey.empty = any(label.0).select(survey.empty, number);
            }
            let is_deeper = less(goal, best);
            (goal, source) = (is_deeper.select(best, goal), is_deeper.select(level, source));
        };
        survey_level(0, &self.stash, &mut surveys[0]);
        for ((level, slots), survey) in (1..).zip(self.buckets.path()).zip(&mut surveys[1..]) {
            survey_level(level, slots, survey);
        }

        // Upwards: the slot of each level that trades places with the hand.
        let (mut traded, mut awaited) = ([NONE; MOST_LEVELS], NONE);
        for (level, (survey, traded)) in surveys.iter().zip(&mut traded).enumerate().rev() {
            let gives = equal(awaited, level as u64);
            let has_room = equal(awaited, NONE) & !equal(survey.empty, NONE);
            let receives = (gives | has_room) & !equal(survey.source, NONE);
            *traded = gives.select(survey.deepest, receives.select(survey.empty, NONE));
            awaited = receives.select(survey.source, gives.select(NONE, awaited));
        }

        // Downwards again, with the blocks. The hand begins and ends empty.
        let mut trade = |slots: &mut [u8], traded: u64| {
            for (number, slot) in (0..).zip(slots.chunks_exact_mut(hand.len())) {
                equal(number, traded).swap(slot, hand);
            }
        };
        trade(&mut self.stash, traded[0]);
        self.buckets.path().zip(&traded[1..]).for_each(|(slots, &traded)| trade(slots, traded));
    }
}
