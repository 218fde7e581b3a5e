//! Removing expired keys in the background.
//!
//! The enclave cannot afford to remember each deadline. It cuts a table's scan order into groups,
//! and remembers only the earliest deadline in each. A sweep visits the groups that are due, and
//! opens only the records that are marked volatile.

use sealkv_hash_index::{Item, Position};

use crate::entry::Entry;
use crate::payload::{Head, VOLATILE};
use crate::shard::Shard;
use crate::{Database, Error, Key, Result, UnixMillis};

const GROUP_BITS: u32 = 10;
const GROUPS: usize = 1 << GROUP_BITS;
/// Buckets and records opened in one step of a sweep: under a millisecond.
const STEP: usize = 512;
/// A sweep goes straight on while it finds at least one expired key in this many openings.
/// Otherwise it waits for the next tick, which bounds the work spent on keys that stay.
const WORTHWHILE: usize = 16;
const NEVER: UnixMillis = UnixMillis::MAX;

/// What the enclave knows of one table's deadlines.
#[derive(Default)]
pub(crate) struct Deadlines {
    count: u64,
    /// No key in a group expires before its entry. Empty until a key has a deadline.
    earliest: Vec<UnixMillis>,
    /// The group that was swept last.
    group: usize,
    /// Where its sweep goes on, if it is unfinished.
    resume: Option<Position>,
}

impl Deadlines {
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Notes that a key's deadline changed.
    #[inline]
    pub fn replace(&mut self, hash: u64, old: Option<UnixMillis>, new: Option<UnixMillis>) {
        self.count = self.count + u64::from(new.is_some()) - u64::from(old.is_some());
        if let Some(deadline) = new {
            self.lower(group_of((hash as u32).reverse_bits()), deadline);
        }
    }

    fn lower(&mut self, group: usize, deadline: UnixMillis) {
        if self.earliest.is_empty() {
            self.earliest = vec![NEVER; GROUPS];
        }
        self.earliest[group] = self.earliest[group].min(deadline);
    }

    /// Where to sweep next. A group's entry is raised as its sweep begins, and lowered again by
    /// each key that the sweep leaves.
    fn next_due(&mut self, now: UnixMillis) -> Option<Position> {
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

fn group_of(position: Position) -> usize {
    (position >> (Position::BITS - GROUP_BITS)) as usize
}

impl Shard {
    /// Does one step of a sweep. Returns true if the next should follow at once.
    pub fn sweep(&mut self, db: Database, now: UnixMillis) -> Result<bool> {
        let (mut opened, mut removed, mut expired) = (0, 0, Vec::new());
        while opened < STEP {
            let table = &mut self.tables[db];
            let Some(from) = table.deadlines.next_due(now) else { return Ok(false) };
            let group = group_of(from);
            let next = table.index.scan(
                &mut self.cache,
                &mut self.scratch,
                from,
                |cache, buffer, link| {
                    if link.marks() & VOLATILE != 0 && group_of(link.position()) == group {
                        let item = Item::open(cache, buffer, link)?;
                        opened += 1;
                        match Head::decode(item.payload).0 {
                            head if head.has_expired(now) => {
                                expired.push((item.key.to_vec(), link.hash()))
                            }
                            head => table.deadlines.lower(group, head.deadline.unwrap_or(NEVER)),
                        }
                    }
                    Ok::<_, Error>(())
                },
            )?;
            table.deadlines.resume = next.filter(|&next| group_of(next) == group);
            (opened, removed) = (opened + 1, removed + expired.len());
            for (bytes, hash) in expired.drain(..) {
                // Looking it up removes it. That uses only the half of the hash that the link has.
                let _: Entry<'_> = self.entry(Key { db, bytes: &bytes, hash: hash.into() }, now)?;
            }
        }
        Ok(removed * WORTHWHILE >= opened)
    }
}
