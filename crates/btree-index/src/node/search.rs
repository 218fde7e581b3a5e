//! Finding a key or a rank within a node.

use std::cmp::Ordering;

use sealkv_secure_cache::Error;

use super::{COUNTS, HEADER_LEN, HEADS, Node, Shape, WORD, first_keyed, head_of};
use crate::blob::Blob;

/// Heads are compared in groups of this many, which the compiler turns into vector instructions.
/// The last group may run past the heads. It stays in bounds, since the slots and the tag follow.
const LANES: usize = 16;

/// A key that is being looked for.
pub(crate) struct Probe<'a> {
    /// As much of it as a node would hold.
    inline: &'a [u8],
    is_long: bool,
    /// Its first bytes, padded with zeros.
    start: u128,
}

impl<'a> Probe<'a> {
    pub fn new(shape: &Shape, key: &'a [u8]) -> Self {
        let inline = &key[..key.len().min(shape.max_inline_key)];
        Self { inline, is_long: inline.len() < key.len(), start: sealkv_bytes::padded(key) }
    }

    /// As [`head_of`], from `start` where that reaches far enough.
    fn head(&self, prefix_len: usize) -> u32 {
        if prefix_len + WORD > size_of::<u128>() {
            return head_of(self.inline, prefix_len);
        }
        ((self.start >> (8 * prefix_len)) as u32).swap_bytes()
    }
}

impl Node<'_> {
    /// The first row whose key is not less than the probe, and whether it is equal. `compare`
    /// orders a long key against the probe, if their starts are the same.
    #[inline]
    pub fn search(
        self,
        probe: &Probe<'_>,
        mut compare: impl FnMut(Blob) -> Result<Ordering, Error>,
    ) -> Result<(usize, bool), Error> {
        let (first, prefix_len) = (first_keyed(self.level()), self.header.prefix_len());
        let (below, not_above) = self.count_heads(probe.head(prefix_len));
        if self.common_start(probe) < prefix_len && !probe.inline.starts_with(self.prefix()) {
            return Ok((if probe.inline < self.prefix() { first } else { self.rows() }, false));
        }
        // Only rows whose head equals the probe's need their tails compared.
        let (mut low, mut high) = (below.max(first), not_above);
        while low < high {
            let middle = (low + high) / 2;
            let cell = self.cell(middle);
            let mut order = match cell.tail {
                [] => cell.key_len.cmp(&probe.inline.len()),
                tail => tail.cmp(probe.inline.get(prefix_len + WORD..).unwrap_or_default()),
            };
            if order.is_eq() {
                order = match (cell.key_blob(), probe.is_long) {
                    (Some(blob), true) => compare(blob)?,
                    (blob, is_long) => blob.is_some().cmp(&is_long),
                };
            }
            match order {
                Ordering::Less => low = middle + 1,
                Ordering::Equal => return Ok((middle, true)),
                Ordering::Greater => high = middle,
            }
        }
        Ok((low, false))
    }

    /// The child of an inner node that holds `rank`, and the rank within it. The rank after the
    /// last is in the last child.
    pub fn select(self, rank: u32) -> (usize, u32) {
        let (mut left, last) = (rank, self.rows() - 1);
        // Lists grow at their ends, so the rank after all is not searched for.
        let counts = if rank == u32::MAX { &[] } else { &self.column(COUNTS)[..last] };
        let holds =
            |&count| left.checked_sub(u32::from_le_bytes(count)).map(|it| left = it).is_none();
        (counts.iter().position(holds).unwrap_or(last), left)
    }

    /// How many leading bytes the probe shares with the node's prefix and what follows it, up to
    /// sixteen. That usually proves the prefix equal without a call to `memcmp`.
    fn common_start(self, probe: &Probe<'_>) -> usize {
        let start = *self.bytes[HEADER_LEN..].first_chunk().expect("a node is longer");
        let common = (u128::from_le_bytes(start) ^ probe.start).trailing_zeros() as usize / 8;
        common.min(probe.inline.len())
    }

    /// How many heads are less than `head`, and how many are not greater.
    #[inline]
    fn count_heads(self, head: u32) -> (usize, usize) {
        let words = self.bytes[self.header.offset(HEADS, 0)..].as_chunks::<WORD>().0;
        let groups = &words.as_chunks::<LANES>().0[..self.rows().div_ceil(LANES)];
        // Both counts share a lane: the first in its low half, the second in its high half.
        let (mut lanes, mut left) = ([0u32; LANES], self.rows() as i32);
        for group in groups {
            for lane in 0..LANES {
                let word = u32::from_le_bytes(group[lane]);
                let counts = u32::from(word < head) | u32::from(word <= head) << 16;
                // The mask leaves out lanes past the last row.
                lanes[lane] += counts & u32::from((lane as i32) < left).wrapping_neg();
            }
            left -= LANES as i32;
        }
        let counts: u32 = lanes.iter().sum();
        (usize::from(counts as u16), (counts >> 16) as usize)
    }
}
