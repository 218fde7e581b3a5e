//! Untrusted memory, cut into pages. A page holds blocks, or the slots of one size class.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

pub(crate) use sealkv_boundary::memory::PAGE_LEN;
use sealkv_boundary::memory::{CHUNK_LEN, ChunkSource, PageSet, Refused, Region};

pub(crate) const PAGES_PER_CHUNK: usize = CHUNK_LEN / PAGE_LEN;
/// A slot's offset, in words, must fit the 37 bits that a handle has for it.
const MAX_SIZE: usize = 1 << 40;
/// Free pages go back to the host once nothing has needed them for this long.
const IDLE_MILLIS: u64 = 1_000;
/// The most chunks that one step tells the host about.
const CHUNKS_PER_STEP: usize = 4;

pub(crate) type PageNumber = u32;

pub(crate) struct Pages {
    pub region: Region,
    /// The lowest are used first, so that whole chunks come free at the end.
    free: BTreeSet<PageNumber>,
    /// More free pages, whose memory went back to the host. Using one again cannot be refused.
    returned: BTreeSet<PageNumber>,
    /// When this period began, and the fewest pages that were in `free` since.
    period: (u64, usize),
    /// How many were not needed in the last period, and are yet to be returned.
    surplus: usize,
}

impl Pages {
    pub fn new(memory: Arc<dyn ChunkSource>) -> Self {
        let [free, returned] = Default::default();
        Self { region: Region::new(memory), free, returned, period: (0, 0), surplus: 0 }
    }

    pub fn size(&self) -> usize {
        self.region.size()
    }

    pub fn held_bytes(&self) -> usize {
        self.size() - self.returned.len() * PAGE_LEN
    }

    pub fn count(&self) -> usize {
        self.size() / PAGE_LEN
    }

    pub fn free_count(&self) -> usize {
        self.free.len() + self.returned.len()
    }

    /// Adds one chunk's pages.
    pub fn grow(&mut self) -> Result<(), Refused> {
        let first = self.count();
        if self.size() >= MAX_SIZE {
            return Err(Refused);
        }
        self.region.grow_to(self.size() + CHUNK_LEN)?;
        self.free.extend((first..self.count()).map(|page| page as PageNumber));
        Ok(())
    }

    pub fn take(&mut self) -> PageNumber {
        if self.free.is_empty() {
            let chunk = *self.returned.first().expect("the heap made room first") as usize
                / PAGES_PER_CHUNK;
            self.free.extend(self.returned.extract_if(pages_of(chunk), |_| true));
            self.region.set_unused(chunk, 0);
        }
        self.period.1 = self.period.1.min(self.free.len() - 1);
        self.free.pop_first().expect("there is one now")
    }

    pub fn give_back(&mut self, page: PageNumber) {
        self.free.insert(page);
    }

    /// Returns some of the highest free pages to the host, but keeps a chunk's worth. Says whether
    /// more are due.
    pub fn return_some(&mut self, now_millis: u64) -> bool {
        if now_millis.saturating_sub(self.period.0) >= IDLE_MILLIS {
            (self.surplus, self.period) = (self.period.1, (now_millis, self.free.len()));
        }
        for _ in 0..CHUNKS_PER_STEP {
            let is_due = self.surplus.min(self.free.len()) > PAGES_PER_CHUNK;
            let Some(&last) = self.free.last().filter(|_| is_due) else { return false };
            let (chunk, before) = (last as usize / PAGES_PER_CHUNK, self.free.len());
            self.returned.extend(self.free.extract_if(pages_of(chunk), |_| true));
            self.surplus -= before - self.free.len();
            self.period.1 = self.period.1.saturating_sub(before - self.free.len());
            let bit = |&page: &PageNumber| 1 << (page as usize % PAGES_PER_CHUNK);
            let unused: PageSet = self.returned.range(pages_of(chunk)).map(bit).sum();
            self.region.set_unused(chunk, unused);
        }
        true
    }
}

fn pages_of(chunk: usize) -> Range<PageNumber> {
    let first = (chunk * PAGES_PER_CHUNK) as PageNumber;
    first..first + PAGES_PER_CHUNK as PageNumber
}
