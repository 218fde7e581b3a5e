//! The allocator of untrusted memory: slots for sealed values and large blocks, in
//! pages of one size class each.
//!
//! A freed slot is reused by its class, and an emptied page by any class. The enclave keeps a few
//! bytes for each page, and nothing for each slot.

mod class;
mod free_map;
mod need;

use std::collections::BTreeSet;

pub use class::{LARGE_BLOCK_LENS, MAX_SEALED_LEN, Slot};
pub use need::Need;

use crate::blocks::{BlockArray, BlockStore, counter_in_run};
use crate::pages::{PAGE_LEN, PAGES_PER_CHUNK, PageNumber};
use crate::{Error, Fault};
use class::{CLASSES, Class};
use free_map::{FreeMap, SealedMaps};

/// A page is worth emptying if one slot in this many is free.
const SPARSE: usize = 8;

pub(crate) struct Heap {
    classes: Box<[ClassPages]>,
    /// The number of free slots in each page that belongs to a class.
    free_slots: Vec<u16>,
    /// The run of counters of each page that holds large blocks.
    runs: Vec<u32>,
    maps: SealedMaps,
    /// What was reserved and is not yet allocated. It is kept as slots, not pages, because a page
    /// that empties leaves its class, and then the class needs another.
    reserved: Need,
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

/// A number of free pages, and of free runs of counters.
#[derive(Clone, Copy)]
struct Room {
    pages: usize,
    runs: usize,
}

impl Heap {
    pub fn new() -> Self {
        Self {
            classes: (0..CLASSES).map(|_| ClassPages::default()).collect(),
            free_slots: Vec::new(),
            runs: Vec::new(),
            maps: SealedMaps::default(),
            reserved: Need::default(),
            used_bytes: 0,
        }
    }

    pub fn used_bytes(&self) -> usize {
        self.used_bytes
    }

    /// The free slots of each class beyond a page's worth, which no other class can use.
    pub fn fragmented_bytes(&self) -> usize {
        let beyond_a_page = |(class, pages): (Class, &ClassPages)| {
            pages.free_slots.saturating_sub(class.slots_per_page()) * class.slot_len()
        };
        Class::all().zip(&self.classes).map(beyond_a_page).sum()
    }

    /// Whether to move a value out of its page: the page is sparse, and the other pages of its class
    /// have room for all that it holds.
    pub fn should_move(&self, slot: Slot) -> bool {
        let (class, (page, _)) = (slot.class(), slot.position());
        let (pages, free): (_, usize) =
            (&self.classes[class.index()], self.free_slots[page as usize].into());
        SPARSE * free >= class.slots_per_page()
            && pages.free_slots >= class.slots_per_page() + self.reserved.count(class)
            && pages.open.as_ref().is_none_or(|(open, _)| *open != page)
    }

    pub fn reserve(&mut self, store: &mut BlockStore, need: &Need) -> Result<(), Error> {
        self.make_room(store, self.room_for(&need.slots, need.block_pages))?;
        for &(class, count) in &need.slots {
            self.reserved.add(class, count.saturating_sub(self.reserved.count(class)));
        }
        self.reserved.block_pages = self.reserved.block_pages.max(need.block_pages);
        Ok(())
    }

    pub fn release(&mut self) {
        if !self.reserved.slots.is_empty() || self.reserved.block_pages > 0 {
            self.reserved.clear();
        }
    }

    /// Grows `array` whole or not at all. With `spare`, it leaves reserved memory alone.
    pub fn grow_blocks(
        &mut self,
        store: &mut BlockStore,
        array: &mut BlockArray,
        len: usize,
        spare: bool,
    ) -> Result<(), Error> {
        let pages = BlockArray::pages_for(len.saturating_sub(array.capacity()));
        if pages == 0 {
            return Ok(());
        }
        if spare {
            let block_pages = self.reserved.block_pages + pages;
            self.make_room(store, self.room_for(&self.reserved.slots, block_pages))?;
        } else {
            self.make_room(store, Room { pages, runs: pages })?;
            self.reserved.block_pages = self.reserved.block_pages.saturating_sub(pages);
        }
        store.grow(array, len);
        Ok(())
    }

    pub fn allocate(&mut self, store: &mut BlockStore, len: usize) -> Result<Slot, Error> {
        self.take_slot(store, Class::of(len))
    }

    pub fn allocate_spare(&mut self, store: &mut BlockStore, len: usize) -> Result<Slot, Error> {
        let class = Class::of(len);
        self.reserved.add(class, 1);
        let room = self.room_for(&self.reserved.slots, self.reserved.block_pages);
        self.make_room(store, room).inspect_err(|_| self.reserved.consume(class))?;
        self.take_slot(store, class)
    }

    pub fn allocate_large(&mut self, store: &mut BlockStore, len: usize) -> Result<Slot, Error> {
        self.take_slot(store, Class::of_large_block(len))
    }

    /// The counter of the large block of `len` bytes at `offset`.
    pub fn counter_of(&self, offset: usize, len: usize) -> u64 {
        counter_in_run(self.runs[offset / PAGE_LEN], (offset % PAGE_LEN) >> len.trailing_zeros())
    }

    #[inline]
    fn take_slot(&mut self, store: &mut BlockStore, class: Class) -> Result<Slot, Error> {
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
        self.reserved.consume(class);
        Ok(slot)
    }

    pub fn free(&mut self, store: &mut BlockStore, slot: Slot) -> Result<(), Fault> {
        let (class, (page, number)) = (slot.class(), slot.position());
        let pages = &mut self.classes[class.index()];
        let free = &mut self.free_slots[page as usize];
        *free += 1;
        pages.free_slots += 1;
        self.used_bytes -= class.slot_len();
        // A reservation counts the most large blocks in use at once, so a freed one returns to it.
        if class.has_counters() {
            self.reserved.restore(class);
        }

        if usize::from(*free) == class.slots_per_page() {
            pages.open.take_if(|(open, _)| *open == page);
            pages.partial.remove(&page);
            pages.free_slots -= class.slots_per_page();
            store.pages.give_back(page);
            if class.has_counters() {
                store.give_back_run(self.runs[page as usize]);
            }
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
                self.make_room(store, Room { pages: 1, runs: class.has_counters().into() })?;
                let page = store.pages.take();
                if class.has_counters() {
                    self.runs[page as usize] = store.take_run();
                }
                self.free_slots[page as usize] = class.slots_per_page() as u16;
                self.classes[class.index()].free_slots += class.slots_per_page();
                (page, FreeMap::all_free(class))
            }
        };
        self.classes[class.index()].open = Some((page, Box::new(map)));
        Ok(())
    }

    /// What `slots` take beyond their classes' free slots, with `block_pages` pages of blocks.
    fn room_for(&self, slots: &[(Class, usize)], block_pages: usize) -> Room {
        let mut room = Room { pages: block_pages, runs: block_pages };
        for &(class, count) in slots {
            let free = self.classes[class.index()].free_slots;
            if count > free {
                let pages = (count - free).div_ceil(class.slots_per_page());
                room.pages += pages;
                room.runs += if class.has_counters() { pages } else { 0 };
            }
        }
        room
    }

    /// Takes chunks from the host until `room` is free. A refusal leaves reservations intact.
    fn make_room(&mut self, store: &mut BlockStore, room: Room) -> Result<(), Error> {
        while store.pages.free_count() < room.pages {
            // Counters for the new pages' maps come first: a page must never lack its map.
            let count = store.pages.count() + PAGES_PER_CHUNK;
            let reserved = self.room_for(&self.reserved.slots, self.reserved.block_pages).runs;
            store.ensure_runs(reserved + self.maps.pages_lacking(count))?;
            store.pages.grow()?;
            self.maps.cover(store, count);
            self.free_slots.resize(count, 0);
            self.runs.resize(count, 0);
        }
        store.ensure_runs(room.runs)
    }
}
