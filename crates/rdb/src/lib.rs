//! Redis's format for stored values, as `DUMP` and RDB files have it.
//!
//! It reads what Redis 6 to 8 and Valkey write, as a series of [`Part`]s. No length is believed before
//! its bytes have come, and all memory is charged to a budget. It writes only the plainest forms.

#![forbid(unsafe_code)]

#[cfg(not(target_env = "sgx"))]
mod file;
mod input;
mod packed;
mod payload;
mod stream;
mod value;
mod writer;

use crc::{CRC_64_REDIS, Crc};
use sealkv_budget::OverBudget;

#[cfg(not(target_env = "sgx"))]
pub use file::{File, Record};
pub use input::Source;
pub use packed::Item;
pub use payload::Payload;
pub use writer::{Form, Writer};

/// It finds accidents, and no more.
static CHECKSUM: Crc<u64> = Crc::<u64>::new(&CRC_64_REDIS);
/// What comes before a library of functions.
const LIBRARY: u8 = 245;
/// Valkey's own versions begin here, and give some types other meanings.
const VALKEY_VERSION: u16 = 80;

/// Why some bytes were not read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// They break the format.
    #[error("it is damaged")]
    Damaged,
    /// They end too soon.
    #[error("it is cut short")]
    Short,
    /// They have a type or an operation of this number.
    #[error("it has data of type {0}, which sealkv does not know")]
    Unknown(u8),
    /// They stand for more than is allowed.
    #[error("it has a value that is too large")]
    TooLarge,
    /// The budget has no room.
    #[error("there is no memory for one of its strings")]
    OverBudget(#[from] OverBudget),
    /// The file could not be read.
    #[error("{0}")]
    Unreadable(String),
}

/// A piece of a value. An id has its milliseconds in the upper half, and times are Unix milliseconds.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the fields are those of Redis's types")]
pub enum Part<'a> {
    /// All of a string.
    String(&'a [u8]),
    /// The next of a list.
    Element(&'a [u8]),
    /// One of a set.
    Member(&'a [u8]),
    /// One of a sorted set. Its score is a number.
    Scored(&'a [u8], f64),
    /// A hash's field, its value, and its deadline, which is below 2⁶³.
    Field(&'a [u8], &'a [u8], Option<u64>),
    /// A stream's next entry, with its fields and values. Ids rise.
    Entry(u128, &'a [Item<'a>]),
    /// It follows a stream's entries, even if there are none. From Redis 7 on, it has the greatest id
    /// that was deleted, and how many were ever added.
    History { last: u128, counters: Option<(u128, i64)> },
    /// A stream's group.
    Group { name: &'a [u8], last: u128, read: Option<i64> },
    /// A consumer in the last group.
    Consumer { name: &'a [u8], seen: u64, active: Option<u64> },
    /// An entry that the last consumer has yet to acknowledge.
    Pending { id: u128, time: u64, deliveries: i64 },
    /// A module's value, which was passed over.
    Module,
}

fn require(holds: bool) -> Result<(), Error> {
    holds.then_some(()).ok_or(Error::Damaged)
}
