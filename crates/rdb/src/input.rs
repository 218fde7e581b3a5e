//! Lengths, numbers and strings.

use sealkv_budget::{Budget, Buffer};

use crate::{Error, require};

/// Redis's longest string.
const MAX_STRING_LEN: u64 = 512 << 20;
/// Three bytes of LZF stand for 264 at most.
const MOST_EXPANSION: u64 = 88;

/// Where the bytes come from.
pub trait Source {
    /// Fills `bytes` with the next ones, or fails.
    fn fill(&mut self, bytes: &mut [u8]) -> Result<(), Error>;
}

impl Source for &[u8] {
    fn fill(&mut self, bytes: &mut [u8]) -> Result<(), Error> {
        bytes.copy_from_slice(self.split_off(..bytes.len()).ok_or(Error::Short)?);
        Ok(())
    }
}

pub(crate) struct Input<R> {
    pub reader: R,
    pub budget: Budget,
    pub version: u16,
    /// How many more bytes the strings may come to.
    pub allowance: u64,
}

enum Prefix {
    Length(u64),
    /// A string follows in the encoding of this number.
    Encoded(u8),
}

impl<R: Source> Input<R> {
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        let mut bytes = [0; N];
        self.reader.fill(&mut bytes)?;
        Ok(bytes)
    }

    pub fn byte(&mut self) -> Result<u8, Error> {
        self.array().map(|[byte]| byte)
    }

    /// There is none if it is negative.
    pub fn time(&mut self) -> Result<Option<u64>, Error> {
        self.array().map(|bytes| i64::from_le_bytes(bytes).try_into().ok())
    }

    pub fn number(&mut self) -> Result<u64, Error> {
        if let Prefix::Length(len) = self.prefix()? { Ok(len) } else { Err(Error::Damaged) }
    }

    pub fn skip_numbers(&mut self, count: usize) -> Result<(), Error> {
        (0..count).try_for_each(|_| self.number().map(drop))
    }

    pub fn string(&mut self) -> Result<Buffer, Error> {
        let number: i32 = match self.prefix()? {
            Prefix::Length(len) => return self.bytes(len),
            Prefix::Encoded(0) => i8::from_le_bytes(self.array()?).into(),
            Prefix::Encoded(1) => i16::from_le_bytes(self.array()?).into(),
            Prefix::Encoded(2) => i32::from_le_bytes(self.array()?),
            Prefix::Encoded(3) => return self.compressed(),
            Prefix::Encoded(_) => return Err(Error::Damaged),
        };
        let mut text = Buffer::new(&self.budget);
        text.extend(number.to_string().as_bytes())?;
        Ok(text)
    }

    pub fn bytes(&mut self, len: u64) -> Result<Buffer, Error> {
        let mut bytes = Buffer::new(&self.budget);
        while (bytes.len() as u64) < len {
            let start = bytes.len();
            let more = (len - start as u64).min(start.max(4 << 10) as u64);
            self.spend(more, start as u64 + more)?;
            bytes.resize(start + more as usize, 0)?;
            self.reader.fill(&mut bytes[start..])?;
        }
        Ok(bytes)
    }

    /// Takes bytes off the allowance, for something that then has `len`.
    pub fn spend(&mut self, bytes: u64, len: u64) -> Result<(), Error> {
        let left = self.allowance.checked_sub(bytes).filter(|_| len <= MAX_STRING_LEN);
        self.allowance = left.ok_or(Error::TooLarge)?;
        Ok(())
    }

    /// A module's data, which says of each piece what it is.
    pub fn skip_module(&mut self) -> Result<(), Error> {
        self.number()?;
        loop {
            match self.number()? {
                0 => return Ok(()),
                1 | 2 => self.skip_numbers(1)?,
                3 => _ = self.array::<4>()?,
                4 => _ = self.array::<8>()?,
                5 => _ = self.string()?,
                _ => return Err(Error::Damaged),
            }
        }
    }

    fn prefix(&mut self) -> Result<Prefix, Error> {
        Ok(Prefix::Length(match self.byte()? {
            first @ ..0x40 => first.into(),
            first @ 0x40..0x80 => u16::from_be_bytes([first & 0x3f, self.byte()?]).into(),
            0x80 => u32::from_be_bytes(self.array()?).into(),
            0x81 => u64::from_be_bytes(self.array()?),
            first @ 0xc0.. => return Ok(Prefix::Encoded(first & 0x3f)),
            _ => return Err(Error::Damaged),
        }))
    }

    fn compressed(&mut self) -> Result<Buffer, Error> {
        let (packed_len, len) = (self.number()?, self.number()?);
        let (packed, mut text) = (self.bytes(packed_len)?, Buffer::new(&self.budget));
        require(len <= packed_len * MOST_EXPANSION)?;
        self.spend(len, len)?;
        text.resize(len as usize, 0)?;
        expand(&packed, &mut text).ok_or(Error::Damaged)?;
        Ok(text)
    }
}

/// LZF: runs of literal bytes, and copies of earlier output. It must fill `text` exactly.
fn expand(mut packed: &[u8], text: &mut [u8]) -> Option<()> {
    let mut end = 0;
    while let Some(&control) = packed.split_off_first() {
        let (kind, low) = (usize::from(control >> 5), usize::from(control & 0x1f));
        if kind == 0 {
            text.get_mut(end..=end + low)?.copy_from_slice(packed.split_off(..=low)?);
            end += low + 1;
            continue;
        }
        let len = 2 + kind + if kind == 7 { usize::from(*packed.split_off_first()?) } else { 0 };
        let distance = 1 + (low << 8 | usize::from(*packed.split_off_first()?));
        for _ in 0..len {
            *text.get_mut(end)? = *text.get(end.checked_sub(distance)?)?;
            end += 1;
        }
    }
    (end == text.len()).then_some(())
}
