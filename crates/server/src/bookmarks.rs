//! Where scans of ordered databases go on.
//!
//! Such a scan must resume at a key, and a cursor is only a number. So the enclave keeps the most
//! recent places. A scan whose place was forgotten starts again, which `SCAN` allows: it may repeat
//! keys, and never misses one.

use std::collections::VecDeque;

use sealkv_engine::Database;

use crate::limits::BOOKMARK_BYTES;

/// Its slot in the queue, which may be half empty, and the allocator's share.
const OVERHEAD: usize = 64;

#[derive(Default)]
pub(crate) struct Bookmarks {
    places: VecDeque<(Database, Box<[u8]>)>,
    /// How many were forgotten. Cursors count from one.
    forgotten: u64,
    bytes: usize,
}

impl Bookmarks {
    /// Remembers a place, and returns its cursor.
    pub fn add(&mut self, db: Database, place: &[u8]) -> u64 {
        self.bytes += place.len() + OVERHEAD;
        while let Some((_, oldest)) = self.places.pop_front_if(|_| self.bytes > BOOKMARK_BYTES) {
            (self.bytes, self.forgotten) =
                (self.bytes - oldest.len() - OVERHEAD, self.forgotten + 1);
        }
        self.places.push_back((db, place.into()));
        self.forgotten + self.places.len() as u64
    }

    pub fn find(&self, cursor: u64, db: Database) -> Option<&[u8]> {
        let (owner, place) = self.places.get(cursor.checked_sub(self.forgotten + 1)? as usize)?;
        (*owner == db).then_some(place)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_places_are_forgotten_and_no_cursor_names_another() {
        let mut bookmarks = Bookmarks::default();
        let cursors: Vec<_> = (0..100).map(|byte| bookmarks.add(3, &[byte; 60_000])).collect();
        assert_eq!(
            [0, cursors[0], cursors[99] + 1].map(|cursor| bookmarks.find(cursor, 3)),
            [None; 3]
        );
        assert_eq!(bookmarks.find(cursors[98], 3), Some(&[98; 60_000][..]));
        assert_eq!(bookmarks.find(cursors[98], 4), None);
        assert!(bookmarks.bytes <= BOOKMARK_BYTES);
    }
}
