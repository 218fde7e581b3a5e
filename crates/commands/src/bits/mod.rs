//! Strings as arrays of bits. Bit zero is the top bit of the first byte.

mod bitfield;

use std::ops::Range;

use sealkv_budget::Buffer;
use sealkv_engine::{MAX_STRING_LEN, Text};

use super::prelude::*;
use super::strings::clamp;
use bitfield::bitfield;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &Command::all_in(Category::Bitmap, [
    Command::new("getbit", 3, READ | FAST, &[Keys::At(1, Read)], getbit, "key offset"),
    Command::new("setbit", 4, WRITE | GROWS, &[Keys::At(1, Both)], setbit, "key offset 0|1"),
    Command::new("bitcount", -2, READ, &[Keys::At(1, Read)], bitcount, "key [start [end [BYTE|BIT]]]"),
    Command::new("bitpos", -3, READ, &[Keys::At(1, Read)], bitpos, "key 0|1 [start [end [BYTE|BIT]]]"),
    Command::new("bitop", -4, WRITE | GROWS, &[Keys::At(2, Write), Keys::From(3, 1, Read)], bitop, "AND|OR|XOR|NOT destination key..."),
    Command::new("bitfield", -2, WRITE | GROWS | SEVERAL_CHANGES, &[Keys::At(1, Both)], |call| bitfield(call, true), "key [GET type offset|SET type offset value|INCRBY type offset increment|OVERFLOW WRAP|SAT|FAIL]..."),
    Command::new("bitfield_ro", -2, READ | FAST, &[Keys::At(1, Read)], |call| bitfield(call, false), "key [GET type offset]..."),
]);

/// A search reads this many bytes before it looks whether to go on.
const SEARCH_STEP: usize = 64 << 10;

/// The offset of a bit: `text` times `unit`.
fn bit_offset(text: &[u8], unit: usize) -> Outcome<usize> {
    let offset =
        integer(text).ok().and_then(|offset| usize::try_from(offset).ok()?.checked_mul(unit));
    const OUT_OF_RANGE: &str = "ERR bit offset is not an integer or out of range";
    match offset {
        Some(offset) if offset / 8 < MAX_STRING_LEN => Ok(offset),
        // Redis takes these.
        Some(..=0xffff_ffff) => {
            Err(Failure::made_limit(format!("{OUT_OF_RANGE}; a string takes up to 64 MiB")))
        }
        _ => Err(Failure::Fixed(OUT_OF_RANGE)),
    }
}

/// Fills `bytes`, which are zero, with those that the string has from `start` on.
fn read_bytes(text: Option<Text<'_>>, start: usize, mut bytes: &mut [u8]) -> Outcome {
    let Some(mut text) = text else { return Ok(()) };
    let range = start.min(text.len())..(start + bytes.len()).min(text.len());
    Ok(text.read(range, |piece| {
        bytes.split_off_mut(..piece.len()).unwrap_or_default().copy_from_slice(piece)
    })?)
}

fn getbit(call: &mut Call<'_, '_>) -> Outcome {
    let (offset, mut byte) = (bit_offset(call.args.at(2), 1)?, [0]);
    read_bytes(call.lookup(1)?.0.string()?, offset / 8, &mut byte)?;
    call.out.integer((byte[0] << (offset % 8) >> 7).into());
    Ok(())
}

fn setbit(call: &mut Call<'_, '_>) -> Outcome {
    let (offset, mut byte) = (bit_offset(call.args.at(2), 1)?, [0]);
    let mask = 0x80 >> (offset % 8);
    let set = match call.args.at(3) {
        b"0" => 0,
        b"1" => mask,
        _ => return Err(Failure::Fixed("ERR bit is not an integer or out of range")),
    };
    let (mut entry, out) = call.entry(1)?;
    let within = entry.string()?.is_some_and(|text| offset / 8 < text.len());
    read_bytes(entry.string()?, offset / 8, &mut byte)?;
    out.integer((byte[0] & mask != 0).into());
    if !within || byte[0] & mask != set {
        entry.write_string(offset / 8, &[byte[0] & !mask | set])?;
        call.notify(Class::STRING, "setbit", 1);
    }
    Ok(())
}

/// How many bits an index counts.
fn unit(word: Option<&[u8]>) -> Outcome<usize> {
    match word.map(Word::of).as_ref().map(Word::get) {
        None | Some(b"byte") => Ok(8),
        Some(b"bit") => Ok(1),
        Some(_) => Err(SYNTAX),
    }
}

/// Passes the bytes that `bits` touches to `visit`, each piece with its offset and with its first
/// and last bytes' masks of the bits that are in range.
fn visit_bits(
    text: &mut Text<'_>,
    bits: Range<usize>,
    mut visit: impl FnMut(usize, &[u8], u8),
) -> Outcome {
    let (first, last) = (bits.start / 8, bits.end.saturating_sub(1) / 8);
    let (head, tail) = (0xff >> (bits.start % 8), 0xff << (7 - bits.end.saturating_sub(1) % 8));
    let parts = match last.checked_sub(first).filter(|_| !bits.is_empty()) {
        None => return Ok(()),
        Some(0) => [(first..first + 1, head & tail), (0..0, 0), (0..0, 0)],
        Some(_) => [(first..first + 1, head), (first + 1..last, 0xff), (last..last + 1, tail)],
    };
    for (bytes, mask) in parts {
        let mut offset = bytes.start;
        text.read(bytes, |piece| {
            visit(offset, piece, mask);
            offset += piece.len();
        })?;
    }
    Ok(())
}

fn bitcount(call: &mut Call<'_, '_>) -> Outcome {
    let (args, mut count) = (call.args, 0);
    refuse_if(args.len() > 5, SYNTAX)?;
    let (start, end) = (args.get(2).map_or(Ok(0), integer)?, args.get(3).map_or(Ok(-1), integer)?);
    let unit = unit(args.get(4))?;
    let (mut entry, out) = call.lookup(1)?;
    if let Some(mut text) = entry.string()? {
        let range = clamp(start, end, text.len() * 8 / unit);
        visit_bits(&mut text, range.start * unit..range.end * unit, |_, piece, mask| {
            let (words, rest) = piece.as_chunks();
            count += words.iter().map(|&word| u64::from_ne_bytes(word).count_ones()).sum::<u32>();
            count += rest.iter().map(|byte| (byte & mask).count_ones()).sum::<u32>();
        })?;
    }
    out.integer(count.into());
    Ok(())
}

fn bitpos(call: &mut Call<'_, '_>) -> Outcome {
    let (args, mut found) = (call.args, None);
    let skipped = match call.integer(2)? {
        0 => 0xff,
        1 => 0,
        _ => return Err(Failure::Fixed("ERR The bit argument must be 1 or 0.")),
    };
    refuse_if(args.len() > 6, SYNTAX)?;
    let (start, unit, end) = (
        args.get(3).map_or(Ok(0), integer)?,
        unit(args.get(5))?,
        args.get(4).map_or(Ok(-1), integer)?,
    );
    let (mut entry, out) = call.lookup(1)?;
    let Some(mut text) = entry.string()? else {
        out.integer(if skipped == 0 { -1 } else { 0 });
        return Ok(());
    };
    let len = text.len() * 8 / unit;
    let from_front = |index: i64| if index < 0 { (index + len as i64).max(0) } else { index };
    let range = clamp(from_front(start), from_front(end), len);
    let bits = range.start * unit..range.end * unit;
    for from in bits.clone().step_by(8 * SEARCH_STEP) {
        visit_bits(
            &mut text,
            from..bits.end.min(from + 8 * SEARCH_STEP),
            |offset, piece, mask| {
                let mut hits = piece.iter().map(|byte| (byte ^ skipped) & mask).enumerate();
                found = found.or_else(|| {
                    hits.find(|(_, hit)| *hit != 0)
                        .map(|(index, hit)| (offset + index) * 8 + hit.leading_zeros() as usize)
                });
            },
        )?;
        if found.is_some() {
            break;
        }
    }
    // With no end given, the string counts as followed by zeros.
    let padding = (skipped != 0 && args.len() < 5 && !bits.is_empty()).then_some(bits.end);
    out.integer(found.or(padding).map_or(-1, |position| position as i64));
    Ok(())
}

type Combine = fn(&mut [u8], &[u8]);

fn bitop(call: &mut Call<'_, '_>) -> Outcome {
    // The byte that the result starts as, and how each operand's is worked in.
    let (start, combine): (u8, Combine) = match Word::of(call.args.at(1)).get() {
        b"and" => (0xff, |result, bytes| result.iter_mut().zip(bytes).for_each(|(a, b)| *a &= b)),
        b"or" => (0, |result, bytes| result.iter_mut().zip(bytes).for_each(|(a, b)| *a |= b)),
        b"not" if call.args.len() > 4 => {
            return Err(Failure::Fixed("ERR BITOP NOT must be called with a single source key."));
        }
        word @ (b"xor" | b"not") => (if word == b"not" { 0xff } else { 0 }, |result, bytes| {
            result.iter_mut().zip(bytes).for_each(|(a, b)| *a ^= b)
        }),
        _ => return Err(SYNTAX),
    };
    let (mut result, mut shortest) = (Buffer::new(call.budget()), usize::MAX);
    for position in 3..call.args.len() {
        let (mut entry, mut len) = (call.lookup(position)?.0, 0);
        if let Some(mut text) = entry.string()? {
            result.resize(result.len().max(text.len()), start)?;
            text.read(0..text.len(), |piece| {
                combine(&mut result[len..], piece);
                len += piece.len();
            })?;
        }
        shortest = shortest.min(len);
    }
    // A shorter operand counts as followed by zeros, which only AND notices.
    if start == 0xff {
        result[shortest..].fill(0);
    }
    let (entry, out) = call.entry(2)?;
    out.count(result.len());
    if !result.is_empty() {
        entry.set_string(&result, None)?;
        call.notify(Class::STRING, "set", 2);
    } else if entry.remove()? {
        call.notify(Class::GENERIC, "del", 2);
    }
    Ok(())
}
