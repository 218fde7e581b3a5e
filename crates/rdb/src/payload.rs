//! What `DUMP` and `FUNCTION DUMP` give: a value or some libraries, a version, and a checksum.

use sealkv_budget::{Budget, Buffer};

use crate::input::Input;
use crate::{CHECKSUM, Error, LIBRARY, Part, require, value};

/// The most bytes that a payload may stand for, since it may be compressed twice over.
const ALLOWANCE: u64 = 512 << 20;
/// The most parts that it may have. A few megabytes could otherwise keep a shard busy for minutes.
const MOST_PARTS: usize = 10_000_000;

/// One whose checksum is right.
pub struct Payload<'a>(Input<&'a [u8]>);

impl<'a> Payload<'a> {
    /// There is none if the checksum is wrong.
    pub fn open(bytes: &'a [u8], budget: &Budget) -> Option<Self> {
        let (rest, sum) = bytes.split_last_chunk()?;
        let (reader, version) =
            rest.split_last_chunk().filter(|_| CHECKSUM.checksum(rest).to_le_bytes() == *sum)?;
        let version = u16::from_le_bytes(*version);
        Some(Self(Input { reader, budget: budget.clone(), version, allowance: ALLOWANCE }))
    }

    /// Passes the parts of its one value to `take`. It may fail after any of them.
    pub fn read_value<E: From<Error>>(
        mut self,
        mut take: impl FnMut(Part<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (kind, mut allowed) = (self.0.byte()?, 0..MOST_PARTS);
        value::read(&mut self.0, kind, &mut |part| {
            allowed.next().ok_or(Error::TooLarge)?;
            take(part)
        })?;
        Ok(require(self.is_empty())?)
    }

    /// Whether all has been read.
    pub fn is_empty(&self) -> bool {
        self.0.reader.is_empty()
    }

    /// The next library's source.
    pub fn read_library(&mut self) -> Result<Buffer, Error> {
        match self.0.byte()? {
            LIBRARY => self.0.string(),
            other => Err(Error::Unknown(other)),
        }
    }
}
