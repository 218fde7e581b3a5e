//! The arguments and the reply that all scans share.

use sealkv_budget::Buffer;

use super::prelude::*;
use crate::glob;

/// The most that one step visits, whatever `COUNT` says. Redis, too, takes it as a hint.
const MAX_COUNT: usize = 100_000;

pub(super) struct Scan<'a> {
    pub cursor: u64,
    pub count: usize,
    pub pattern: Pattern<'a>,
    /// For `SCAN` alone.
    pub kind: Option<&'a [u8]>,
}

/// What to match names against.
#[derive(Clone, Copy)]
pub(super) struct Pattern<'a>(pub &'a [u8]);

impl Pattern<'_> {
    /// As in Redis, only a lone `*` matches the empty name.
    pub fn matches(self, name: &[u8]) -> Outcome<bool> {
        Ok(self.0 == b"*"
            || ((!name.is_empty() || self.0.is_empty()) && glob::matches(self.0, name)?))
    }
}

impl<'a> Scan<'a> {
    /// As C's `strtoul` reads it: a negative one wraps, and an empty one is zero.
    pub fn cursor(text: &[u8]) -> Outcome<u64> {
        let number = |digits: &[u8]| str::from_utf8(digits).ok()?.parse::<u64>().ok();
        match text {
            [] => Some(0),
            [b'-', b'0'..=b'9', ..] => number(&text[1..]).map(u64::wrapping_neg),
            _ => number(text),
        }
        .ok_or(Failure::Fixed("ERR invalid cursor"))
    }

    /// Reads the cursor at `position`, and the options after it.
    pub fn parse(call: &Call<'a, '_>, position: usize) -> Outcome<Self> {
        let mut scan = Self {
            cursor: Self::cursor(call.args.at(position))?,
            count: 10,
            pattern: Pattern(b"*"),
            kind: None,
        };
        let mut args = call.args.from(position + 1);
        while let Some(option) = args.next() {
            let value = args.next().ok_or(SYNTAX)?;
            match Word::of(option).get() {
                b"count" => {
                    scan.count = usize::try_from(integer(value)?)
                        .ok()
                        .filter(|&count| count > 0)
                        .ok_or(SYNTAX)?
                        .min(MAX_COUNT)
                }
                b"match" => scan.pattern = Pattern(value),
                b"type" if position == 1 => scan.kind = Some(value),
                _ => return Err(SYNTAX),
            }
        }
        Ok(scan)
    }
}

/// The strings of one step. They wait here because the cursor comes first in the reply.
pub(super) struct Page {
    bytes: Buffer,
    lens: Buffer<usize>,
}

impl Page {
    pub fn new(call: &Call<'_, '_>) -> Self {
        Self { bytes: Buffer::new(call.budget()), lens: Buffer::new(call.budget()) }
    }

    pub fn push(&mut self, string: &[u8]) -> Outcome {
        self.bytes.extend(string)?;
        Ok(self.lens.push(string.len())?)
    }

    /// Whether the step should end here, whatever its count.
    pub fn is_full(&self) -> bool {
        self.bytes.len() >= crate::limits::OUTPUT_IN_ENCLAVE
    }

    pub fn reply(&self, out: &mut impl Reply, cursor: u64) {
        out.array(2);
        out.bulk_integer(cursor);
        out.array(self.lens.len());
        let mut rest = &self.bytes[..];
        self.lens.iter().for_each(|&len| out.bulk(rest.split_off(..len).unwrap_or_default()));
    }
}
