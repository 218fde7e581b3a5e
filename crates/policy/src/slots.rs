//! Redis Cluster's slots, and which partition owns each.

use std::fmt;

use crc::{CRC_16_XMODEM, Crc};
use serde::{Deserialize, Serialize};

/// How many slots there are.
pub const SLOTS: u16 = 16_384;
/// The most partitions of one store.
pub const PARTITIONS: u8 = 64;
/// The checksum that gives a key its slot. It is public, and protects nothing.
pub static CHECKSUM: Crc<u16> = Crc::<u16>::new(&CRC_16_XMODEM);

/// A number below [`SLOTS`].
pub type Slot = u16;
/// A number below [`PARTITIONS`]. A store that is no cluster has only 0.
pub type PartitionId = u8;

/// Some slots, as rising ranges with both ends included.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slots(Vec<[Slot; 2]>);

/// Gives every slot exactly one owner. It lists the last slot of each run, with the run's owner.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SlotMap(Vec<(Slot, PartitionId)>);

/// Slots that go from one partition to another, all at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    /// Their owner.
    pub from: PartitionId,
    /// Their next.
    pub to: PartitionId,
    /// The slots.
    pub slots: Slots,
}

/// What one enclave is told of the slots in the keeper's record.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    /// The enclave's own.
    pub partition: PartitionId,
    /// The partition's lineage. Versions count only within one, since a restore can take them back.
    pub lineage: u64,
    /// Rises as each move begins, and as it ends. It names the move under way.
    pub version: u64,
    /// The partition's journal has the data of all its slots by this sequence number.
    pub sequence: u64,
    /// There is none unless the store is a cluster.
    pub map: Option<SlotMap>,
    /// The move under way.
    pub moving: Option<Move>,
}

/// A key's slot. If it has a tag in braces, only that counts.
pub fn slot_of(key: &[u8]) -> Slot {
    let rest = key.iter().position(|&byte| byte == b'{').map(|at| &key[at + 1..]);
    let tag = rest.and_then(|rest| rest.get(..rest.iter().position(|&byte| byte == b'}')?));
    CHECKSUM.checksum(tag.filter(|tag| !tag.is_empty()).unwrap_or(key)) % SLOTS
}

impl Slots {
    /// Those for which `is_in` holds.
    pub fn from_fn(mut is_in: impl FnMut(Slot) -> bool) -> Self {
        let mut ranges = Vec::<[Slot; 2]>::new();
        for slot in (0..SLOTS).filter(|&slot| is_in(slot)) {
            match ranges.last_mut() {
                Some([_, last]) if *last + 1 == slot => *last = slot,
                _ => ranges.push([slot; 2]),
            }
        }
        Self(ranges)
    }

    /// Each range's first and last.
    pub fn ranges(&self) -> &[[Slot; 2]] {
        &self.0
    }

    /// In rising order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Slot> {
        self.0.iter().flat_map(|&[first, last]| first..=last)
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.0.iter().map(|&[first, last]| (first..=last).len()).sum()
    }

    /// Whether this is one.
    pub fn contains(&self, slot: Slot) -> bool {
        let range = self.0.get(self.0.partition_point(|&[_, last]| last < slot));
        range.is_some_and(|&[first, _]| first <= slot)
    }

    /// The reverse of its `Display`.
    pub fn parse(text: &str) -> Option<Self> {
        let range = |text: &str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            Some([first.parse().ok()?, last.parse().ok()?])
        };
        text.split_whitespace().map(range).collect::<Option<_>>().map(Self)
    }
}

/// As in `CLUSTER NODES`, such as `0-99 200`.
impl fmt::Display for Slots {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let range = |&[first, last]: &[Slot; 2]| {
            if first == last { first.to_string() } else { format!("{first}-{last}") }
        };
        out.write_str(&Vec::from_iter(self.0.iter().map(range)).join(" "))
    }
}

impl SlotMap {
    /// With these owners.
    pub fn from_fn(mut owner: impl FnMut(Slot) -> PartitionId) -> Self {
        let mut runs = Vec::new();
        for (slot, owner) in (0..SLOTS).map(|slot| (slot, owner(slot))) {
            runs.pop_if(|(_, last_owner)| *last_owner == owner);
            runs.push((slot, owner));
        }
        Self(runs)
    }

    /// Who owns a slot.
    pub fn owner(&self, slot: Slot) -> PartitionId {
        self.0.get(self.0.partition_point(|&(last, _)| last < slot)).map_or(0, |&(_, owner)| owner)
    }

    /// Each run's first and last slot, and its owner.
    pub fn runs(&self) -> impl Iterator<Item = ([Slot; 2], PartitionId)> + Clone {
        let firsts = [0].into_iter().chain(self.0.iter().map(|(last, _)| last + 1));
        firsts.zip(&self.0).map(|(first, &(last, owner))| ([first, last], owner))
    }

    /// What a partition owns.
    pub fn slots_of(&self, partition: PartitionId) -> Slots {
        Slots(self.runs().filter(|(_, owner)| *owner == partition).map(|(run, _)| run).collect())
    }

    /// The map once a move has ended.
    pub fn after(&self, Move { to, slots, .. }: &Move) -> Self {
        Self::from_fn(|slot| if slots.contains(slot) { *to } else { self.owner(slot) })
    }
}

/// Partition 0 has every slot.
impl Default for SlotMap {
    fn default() -> Self {
        Self(vec![(SLOTS - 1, 0)])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_tag_counts_and_not_if_it_is_empty() {
        // The checksum's own check value.
        assert_eq!(slot_of(b"123456789"), 0x31c3);
        assert_eq!(slot_of(b"a{123456789}b{c}"), 0x31c3);
        assert_eq!(slot_of(b"{{x}}"), slot_of(b"{x"));
        assert_ne!(slot_of(b"{}{123456789}"), 0x31c3);
    }

    #[test]
    fn a_move_changes_the_owner_of_its_slots_alone() {
        let slots = Slots::parse("0 5-9 16383").unwrap();
        let map = SlotMap::default().after(&Move { from: 0, to: 3, slots: slots.clone() });
        assert_eq!((map.slots_of(3), slots.count()), (slots, 7));
        assert_eq!(map.slots_of(0).to_string(), "1-4 10-16382");
        assert_eq!([0, 1, 9, 10].map(|slot| map.owner(slot)), [3, 0, 3, 0]);
    }
}
