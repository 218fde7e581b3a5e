//! Slots for records, in pages of one size class each.
//!
//! A freed slot is reused by its class, and an emptied page by any class. The enclave keeps a few
//! bytes for each page, and nothing for each slot.

mod class;
mod free_map;

use std::collections::BTreeSet;

pub use class::{MAX_RECORD_LEN, Slot};

use crate::blocks::{BlockArray, BlockStore};
use crate::pages::PageNumber;
use crate::{Error, Fault};
use class::{CLASSES, Class};
use free_map::{FreeMap, SealedMaps};

/// What an operation is about to allocate.
#[derive(Clone, Debug, Default)]
pub struct Need {
    slots: Vec<(Class, usize)>,
    block_pages: usize,
}

impl Need {
    /// Adds `count` records of `len` bytes.
    pub fn records(&mut self, len: usize, count: usize) {
        let class = Class::of(len);
        match self.slots.iter_mut().find(|(listed, _)| *listed == class) {
            Some((_, total)) => *total += count,
            None => self.slots.push((class, count)),
        }
    }

    /// Adds a new array of `len` blocks.
    pub fn block_array(&mut self, len: usize) {
        self.block_pages += BlockArray::pages_for(len);
    }
}

pub(crate) struct Heap {
    classes: Box<[ClassPages]>,
    /// The number of free slots in each page that belongs to a class.
    free_slots: Vec<u16>,
    maps: SealedMaps,
    reserved_pages: usize,
    used_bytes: usize,
}

#[derive(Default)]
struct ClassPages {
    /// The page being allocated from. It has a free slot.
    open: Option<(PageNumber, Box<FreeMap>)>,
    /// Other pages with a free slot. Filling the lowest first lets the rest drain.
    partial: BTreeSet<PageNumber>,
    free_slots: usize,
}

impl Heap {
    pub fn new() -> Self {
        Self {
            classes: (0..CLASSES).map(|_| ClassPages::default()).collect(),
            free_slots: Vec::new(),
            maps: SealedMaps::default(),
            reserved_pages: 0,
            used_bytes: 0,
        }
    }

    pub fn used_bytes(&self) -> usize {
        self.used_bytes
    }

    pub fn reserve(&mut self, store: &mut BlockStore, need: &Need) -> Result<(), Error> {
        let for_slots = need.slots.iter().map(|&(class, count)| {
            count
                .saturating_sub(self.classes[class.index()].free_slots)
                .div_ceil(class.slots_per_page())
        });
        let pages = for_slots.sum::<usize>() + need.block_pages;
        self.make_free(store, pages)?;
        store.reserve_counters(need.block_pages)?;
        self.reserved_pages = self.reserved_pages.max(pages);
        Ok(())
    }

    #[inline]
    pub fn release(&mut self) {
        self.reserved_pages = 0;
    }

    /// Makes sure of `pages` free pages beyond those reserved.
    pub fn make_spare(&mut self, store: &mut BlockStore, pages: usize) -> Result<(), Error> {
        self.make_free(store, self.reserved_pages + pages)
    }

    #[inline]
    pub fn allocate(&mut self, store: &mut BlockStore, len: usize) -> Result<Slot, Error> {
        let class = Class::of(len);
        if self.classes[class.index()].open.is_none() {
            self.open_page(store, class)?;
        }
        let pages = &mut self.classes[class.index()];
        let (page, map) = pages.open.as_mut().expect("a page was just opened");
        let slot = Slot::new(*page, class, map.take().expect("an open page has a free slot"));
        let free = &mut self.free_slots[*page as usize];
        *free -= 1;
        if *free == 0 {
            pages.open = None;
        }
        pages.free_slots -= 1;
        self.used_bytes += class.slot_len();
        Ok(slot)
    }

    pub fn free(&mut self, store: &mut BlockStore, slot: Slot) -> Result<(), Fault> {
        let (class, (page, number)) = (slot.class(), slot.position());
        let pages = &mut self.classes[class.index()];
        let free = &mut self.free_slots[page as usize];
        *free += 1;
        pages.free_slots += 1;
        self.used_bytes -= class.slot_len();

        if usize::from(*free) == class.slots_per_page() {
            pages.open.take_if(|(open, _)| *open == page);
            pages.partial.remove(&page);
            pages.free_slots -= class.slots_per_page();
            store.pages.give_back(page);
        } else if let Some((_, map)) = pages.open.as_mut().filter(|(open, _)| *open == page) {
            map.give_back(number);
        } else {
            let was_full = *free == 1;
            if was_full {
                pages.partial.insert(page);
            }
            self.maps.give_back(store, page, class, number, was_full)?;
        }
        Ok(())
    }

    #[cold]
    fn open_page(&mut self, store: &mut BlockStore, class: Class) -> Result<(), Error> {
        let (page, map) = match self.classes[class.index()].partial.pop_first() {
            Some(page) => (page, self.maps.load(store, page, class)?),
            None => {
                self.make_free(store, 1)?;
                let page = store.pages.take()?;
                self.free_slots[page as usize] = class.slots_per_page() as u16;
                self.classes[class.index()].free_slots += class.slots_per_page();
                (page, FreeMap::all_free(class))
            }
        };
        self.classes[class.index()].open = Some((page, Box::new(map)));
        Ok(())
    }

    /// Makes sure of `pages` free pages, any of which can be given to a class.
    fn make_free(&mut self, store: &mut BlockStore, pages: usize) -> Result<(), Error> {
        loop {
            while self.free_slots.len() < store.pages.count() {
                let count = store.pages.count();
                self.maps.cover(store, count)?;
                self.free_slots.resize(count, 0);
            }
            if store.pages.free_count() >= pages {
                return Ok(());
            }
            store.pages.grow()?;
        }
    }
}
