//! Freeing storage in small steps, so that removing much of it stalls nobody.

use sealkv_hash_index::{HashIndex, Item, Scratch};
use sealkv_secure_cache::SecureCache;

use crate::Result;
use crate::extents::Extents;
use crate::payload::{Head, Layout, OWNER};

/// Pieces that are freed in one step: a fraction of a millisecond.
const STEP: usize = 128;
/// Graves are enclave memory. With more than this, whoever adds one waits.
const MOST_GRAVES: usize = 256;

/// Storage that no key leads to any more.
#[derive(Default)]
pub(crate) struct Graveyard {
    /// The newest is freed first, so a small grave never waits behind a large one.
    graves: Vec<Grave>,
    fresh: bool,
}

enum Grave {
    Table(HashIndex),
    Extents(Vec<u8>),
}

impl Graveyard {
    pub fn is_empty(&self) -> bool {
        self.graves.is_empty()
    }

    pub fn bury_table(&mut self, index: HashIndex) {
        self.add(Grave::Table(index));
    }

    /// Takes the storage that a body refers to.
    pub fn bury(&mut self, layout: Layout, body: &[u8]) {
        match layout {
            Layout::ShortString => {}
            Layout::LongString => self.add(Grave::Extents(body.to_vec())),
        }
    }

    /// Starts on what was added since the last call, and keeps the graveyard within its bound.
    #[inline]
    pub fn keep_up(&mut self, cache: &mut SecureCache, scratch: &mut Scratch) -> Result<()> {
        while std::mem::take(&mut self.fresh) || self.graves.len() > MOST_GRAVES {
            self.step(cache, scratch)?;
        }
        Ok(())
    }

    /// Frees a little.
    pub fn step(&mut self, cache: &mut SecureCache, scratch: &mut Scratch) -> Result<()> {
        let mut left = STEP;
        while let Some(grave) = self.graves.pop() {
            let place = self.graves.len();
            if let Some(rest) = self.free_piece(grave, cache, scratch, &mut left)? {
                self.graves.insert(place, rest);
            }
            if left == 0 {
                break;
            }
        }
        self.fresh = false;
        Ok(())
    }

    /// Returns what is left of the grave.
    fn free_piece(
        &mut self,
        grave: Grave,
        cache: &mut SecureCache,
        scratch: &mut Scratch,
        left: &mut usize,
    ) -> Result<Option<Grave>> {
        *left -= 1;
        Ok(match grave {
            Grave::Extents(body) => {
                let extents = Extents::new(&body);
                extents.free(cache)?;
                *left = left.saturating_sub(extents.count());
                None
            }
            Grave::Table(mut index) => {
                let more = index.dismantle(cache, scratch, |cache, buffer, link| {
                    if link.marks() & OWNER != 0 {
                        let (head, body) = Head::decode(Item::open(cache, buffer, link)?.payload);
                        self.bury(head.layout, body);
                    }
                    cache.free(link.record().slot())
                })?;
                more.then_some(Grave::Table(index))
            }
        })
    }

    fn add(&mut self, grave: Grave) {
        self.graves.push(grave);
        self.fresh = true;
    }
}
