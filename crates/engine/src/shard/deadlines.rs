//! A summary of one table's deadlines.
//!
//! The enclave has no room for each key's deadline. It splits the table's scan order into groups,
//! and keeps only the earliest deadline of each. An ordered table is one group.

use sealkv_authority::UnixMillis;
use sealkv_hash_index::Position;

use crate::payload::Head;

const GROUP_BITS: u32 = 10;
const GROUPS: usize = 1 << GROUP_BITS;
pub(super) const NEVER: UnixMillis = UnixMillis::MAX;

/// What the enclave knows of one table's deadlines.
#[derive(Default)]
pub(crate) struct Deadlines {
    count: u64,
    /// No key in a group expires before its entry. Empty until a key has a deadline.
    pub earliest: Vec<UnixMillis>,
    /// The group that was swept last.
    group: usize,
    /// Where its sweep goes on, if it is unfinished.
    pub resume: Option<Position>,
    /// Whether a key was written or removed since the last step of an ordered table's sweep.
    pub is_modified: bool,
}

impl Deadlines {
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Notes that a key's deadline changed.
    pub fn replace(&mut self, hash: u64, old: Option<UnixMillis>, new: Option<UnixMillis>) {
        // Most changes write nothing here, and so leave the cache line to all the workers.
        if old.is_some() != new.is_some() || !self.is_modified {
            self.count = self.count + u64::from(new.is_some()) - u64::from(old.is_some());
            self.is_modified = true;
        }
        if let Some(deadline) = new {
            self.lower(group_of((hash as u32).reverse_bits()), deadline);
        }
    }

    pub fn lower(&mut self, group: usize, deadline: UnixMillis) {
        if self.earliest.is_empty() {
            self.earliest = vec![NEVER; GROUPS];
        }
        self.earliest[group] = self.earliest[group].min(deadline);
    }

    /// Lists a key if it has expired, and otherwise notes its deadline.
    pub fn classify(
        &mut self,
        group: usize,
        key: &[u8],
        payload: &[u8],
        now: UnixMillis,
        expired: &mut Vec<Vec<u8>>,
    ) {
        match Head::decode(payload).0 {
            head if head.has_expired(now) => expired.push(key.to_vec()),
            head => self.lower(group, head.deadline.unwrap_or(NEVER)),
        }
    }

    /// Where to sweep next. A group's entry is raised as its sweep begins, and lowered again by
    /// each key that the sweep leaves.
    pub fn next_due(&mut self, now: UnixMillis) -> Option<Position> {
        if self.count == 0 {
            return None;
        }
        self.resume.or_else(|| {
            self.group = (1..=GROUPS)
                .map(|step| (self.group + step) % GROUPS)
                .find(|&group| self.earliest[group] < now)?;
            self.earliest[self.group] = NEVER;
            Some((self.group as Position) << (Position::BITS - GROUP_BITS))
        })
    }
}

pub(super) fn group_of(position: Position) -> usize {
    (position >> (Position::BITS - GROUP_BITS)) as usize
}
