//! An RDB file: a header, records, and a checksum.

use crc::Digest;
use sealkv_budget::{Budget, Buffer};

use crate::input::{Input, Source};
use crate::{CHECKSUM, Error, LIBRARY, Part, require, value};

/// One that is being read.
pub struct File<R> {
    input: Input<Summed<R>>,
    db: u64,
    /// The type of the last key.
    kind: u8,
}

/// What a file holds.
pub enum Record {
    /// The source of some functions.
    Library(Buffer),
    /// Its value must be read next.
    Key {
        /// Its database.
        db: u64,
        /// The key itself.
        name: Buffer,
        /// When it expires, in Unix milliseconds.
        deadline: Option<u64>,
    },
}

struct Summed<R>(R, Digest<'static, u64>);

impl<R: Source> File<R> {
    /// There is none if it does not begin as such a file does.
    pub fn open(reader: R, budget: &Budget) -> Result<Option<Self>, Error> {
        let reader = Summed(reader, CHECKSUM.digest());
        let mut input = Input { reader, budget: budget.clone(), version: 0, allowance: u64::MAX };
        let header = input.array::<9>()?;
        let digits = header.strip_prefix(b"REDIS").or(header.strip_prefix(b"VALKEY"));
        let version = digits.and_then(|it| str::from_utf8(it).ok()?.parse().ok());
        Ok(version.map(|version| Self { input: Input { version, ..input }, db: 0, kind: 0 }))
    }

    /// The next record. There is none at the end, once the checksum has passed.
    pub fn next_record(&mut self) -> Result<Option<Record>, Error> {
        let (input, mut deadline) = (&mut self.input, None);
        loop {
            match input.byte()? {
                LIBRARY => return Ok(Some(Record::Library(input.string()?))),
                // The sizes of a slot, and of a database.
                244 => input.skip_numbers(3)?,
                251 => input.skip_numbers(2)?,
                247 => input.skip_module()?,
                // How long a key has been idle, and how often it is used.
                248 => input.skip_numbers(1)?,
                249 => _ = input.byte()?,
                // A fact about the server.
                250 => _ = (input.string()?, input.string()?),
                252 => deadline = Some(input.time()?.unwrap_or(0)),
                253 => deadline = Some(u64::from(u32::from_le_bytes(input.array()?)) * 1000),
                254 => self.db = input.number()?,
                255 => {
                    let sum = input.reader.1.clone().finalize();
                    // A server can be told to leave it at zero.
                    return require([0, sum].contains(&u64::from_le_bytes(input.array()?)))
                        .map(|()| None);
                }
                kind @ 128.. => return Err(Error::Unknown(kind)),
                kind => {
                    self.kind = kind;
                    return Ok(Some(Record::Key { db: self.db, name: input.string()?, deadline }));
                }
            }
        }
    }

    /// Passes the parts of the last key's value to `take`.
    pub fn read_value(&mut self, mut take: impl FnMut(Part<'_>)) -> Result<(), Error> {
        value::read(&mut self.input, self.kind, &mut |part| {
            take(part);
            Ok(())
        })
    }
}

impl<R: Source> Source for Summed<R> {
    fn fill(&mut self, bytes: &mut [u8]) -> Result<(), Error> {
        self.0.fill(bytes).inspect(|()| self.1.update(bytes))
    }
}
