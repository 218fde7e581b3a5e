//! The arguments and the reply that all scans share.

use sealkv_authority::glob;
use sealkv_engine::{Batch, Kind};

use super::prelude::*;
use crate::cursors::Scanner;
use crate::output::Output;

/// The most that one step visits, whatever `COUNT` says. Redis, too, takes it as a hint.
pub(super) const MAX_COUNT: usize = 100_000;

pub(super) struct Scan<'a> {
    pub scanner: Scanner,
    /// Where it goes on.
    pub position: u64,
    pub count: usize,
    pub pattern: Pattern<'a>,
    /// For `SCAN` alone.
    pub kind: Option<Kind>,
    /// Whether members come without their values or scores.
    pub is_bare: bool,
}

/// What one command matches names against.
pub(super) struct Pattern<'a> {
    text: &'a [u8],
    effort: glob::Effort,
}

impl<'a> Pattern<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { text, effort: glob::Effort::default() }
    }

    /// As in Redis, only a lone `*` matches the empty name.
    pub fn matches(&mut self, name: &[u8]) -> Outcome<bool> {
        Ok(self.text == b"*"
            || ((!name.is_empty() || self.text.is_empty())
                && self.effort.matches(self.text, name)?))
    }

    /// What every match starts with, and the rest of the pattern.
    pub fn split(&self) -> (Vec<u8>, &'a [u8]) {
        let (mut prefix, mut rest) = (Vec::new(), self.text);
        while let [b'\\', literal, after @ ..] | [literal, after @ ..] = rest
            && !matches!(rest[0], b'*' | b'?' | b'[')
            && prefix.len() < sealkv_engine::MAX_KEY_LEN
        {
            prefix.push(*literal);
            rest = after;
        }
        (prefix, rest)
    }
}

impl<'a> Scan<'a> {
    /// As C's `strtoull` reads it, unless it is a negative `i64`.
    pub fn cursor(text: &[u8]) -> Outcome<u64> {
        let number =
            str::from_utf8(text.trim_ascii_start()).ok().and_then(|text| text.parse::<i128>().ok());
        let fits = |&it: &i128| {
            u64::try_from(it.unsigned_abs()).is_ok() && !(i64::MIN.into()..0).contains(&it)
        };
        number.filter(fits).map(|it| it as u64).ok_or(Failure::Fixed("ERR invalid cursor"))
    }

    /// Reads the cursor, and the options after it. It is `SCAN` unless it is of one collection.
    pub fn parse(call: &Call<'a, '_>, of: Option<Kind>) -> Outcome<Self> {
        let position = 1 + usize::from(of.is_some());
        let scanner = call.scanner()?;
        let mut scan = Self {
            scanner,
            position: scanner.position(Self::cursor(call.args.at(position))?),
            count: 10,
            pattern: Pattern::new(b"*"),
            kind: None,
            is_bare: false,
        };
        let mut args = call.args.from(position + 1);
        while let Some(option) = args.next() {
            let mut value = || args.next().ok_or(SYNTAX);
            match (Word::of(option).get(), of) {
                (b"count", _) => {
                    let count = usize::try_from(integer(value()?)?).ok().filter(|&count| count > 0);
                    scan.count = count.ok_or(SYNTAX)?.min(MAX_COUNT)
                }
                (b"match", _) => scan.pattern = Pattern::new(value()?),
                (b"type", None) => {
                    let name = value()?;
                    scan.kind = Some(
                        Kind::named(Word::of(name).get())
                            .ok_or_else(|| quoting("ERR unknown type name '", name, "'"))?,
                    );
                }
                (b"novalues", Some(Kind::Hash)) | (b"noscores", Some(Kind::SortedSet)) => {
                    scan.is_bare = true
                }
                (b"novalues", _) => {
                    return Err(Failure::Fixed("ERR NOVALUES option can only be used in HSCAN"));
                }
                (b"noscores", _) => {
                    return Err(Failure::Fixed("ERR NOSCORES option can only be used in ZSCAN"));
                }
                _ => return Err(SYNTAX),
            }
        }
        Ok(scan)
    }
}

/// Replies with one step of a scan.
pub(super) fn page(out: &mut Output, cursor: u64, strings: &Batch) -> Outcome {
    out.array(2);
    out.bulk_integer(cursor);
    out.array(strings.len());
    strings.iter().for_each(|string| out.bulk(string));
    Ok(())
}
