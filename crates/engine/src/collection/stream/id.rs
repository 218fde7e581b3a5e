//! An entry's id.

use std::fmt;

/// Orders a stream's entries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id {
    /// Usually the time when the entry was added.
    pub millis: u64,
    /// Tells apart the entries of one millisecond.
    pub sequence: u64,
}

impl Id {
    /// The least id. No entry has it.
    pub const MIN: Self = Self::new(0, 0);
    /// The greatest.
    pub const MAX: Self = Self::new(u64::MAX, u64::MAX);

    /// The id with these parts.
    pub const fn new(millis: u64, sequence: u64) -> Self {
        Self { millis, sequence }
    }

    /// The next greater id, if there is one.
    pub fn next(self) -> Option<Self> {
        self.to_bits().checked_add(1).map(Self::from_bits)
    }

    /// The next smaller id, if there is one.
    pub fn previous(self) -> Option<Self> {
        self.to_bits().checked_sub(1).map(Self::from_bits)
    }

    /// A number that sorts as it does.
    pub fn to_bits(self) -> u128 {
        u128::from(self.millis) << 64 | u128::from(self.sequence)
    }

    /// The reverse of [`Self::to_bits`].
    pub fn from_bits(bits: u128) -> Self {
        Self::new((bits >> 64) as u64, bits as u64)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}-{}", self.millis, self.sequence)
    }
}
