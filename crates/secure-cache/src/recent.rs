//! Short values that were opened ahead of their use, as plaintext.
//!
//! A value is found by its version, which names one seal for good. So none can be stale.

use sealkv_boundary::memory::verify_all;

use crate::blocks::BlockStore;
use crate::seal::Place;
use crate::{Fault, Handle, PREFETCH_BATCH, PREFETCH_DISTANCE, sealed};

/// Enough for the batches of two workers.
const PLACES: usize = 2 * PREFETCH_BATCH;
/// The longest that is kept, with its tag.
const MAX_LEN: usize = 448;
/// The fewest that are opened together.
const MIN_BATCH: usize = 10;
/// So many that two values seldom share one.
const HINTS: usize = 1024;

pub(crate) struct Recent {
    /// Zero for an empty place.
    versions: [u64; PLACES],
    values: [[u8; MAX_LEN]; PLACES],
    /// Where to look for a version.
    hints: [u8; HINTS],
    oldest: usize,
}

impl Recent {
    pub fn new() -> Box<Self> {
        Box::new(Self { versions: [0; _], values: [[0; _]; _], hints: [0; _], oldest: 0 })
    }

    pub fn get(&self, Handle { slot, version }: Handle) -> Option<&[u8]> {
        let place = usize::from(self.hints[version as usize % HINTS]) % PLACES;
        (self.versions[place] == version).then(|| &self.values[place][..slot.capacity()])
    }

    /// Prefetches them, and opens those that are short. After a fault, none may be used.
    pub fn open(&mut self, store: &BlockStore, handles: &[Handle]) -> Result<(), Fault> {
        sealed::prefetch::<PREFETCH_BATCH>(store, handles.iter().copied());
        // With few, there is no work to do while their memory comes, but their requests have some.
        if handles.len() < MIN_BATCH {
            return Ok(());
        }
        let is_genuine = verify_all(handles.iter().enumerate().filter_map(|(at, &handle)| {
            sealed::prefetch::<1>(store, handles.get(at + PREFETCH_DISTANCE).copied());
            let Handle { slot, version } = handle;
            if slot.sealed_len() > MAX_LEN || self.get(handle).is_some() {
                return None;
            }
            let place = self.oldest;
            (self.versions[place], self.oldest) = (version, (place + 1) % PLACES);
            self.hints[version as usize % HINTS] = place as u8;
            let value = &mut self.values[place][..slot.sealed_len()];
            let sealed = store.pages.region.read(slot.offset(), value);
            Some(store.sealer.check(Place::Slot(slot.to_bits()), version, sealed))
        }));
        is_genuine.then_some(()).ok_or(Fault::Tampered)
    }
}
