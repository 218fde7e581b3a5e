//! The `struct` table, which lays values out as a C compiler for x86-64 would.

use rilua::LuaResult;
use rilua::vm::execute::coerce_to_number;
use rilua::vm::value::Val;

use crate::environment::Functions;
use crate::frame::{Frame, Returns};
use crate::heap::{Heap, before_nul, to_unsigned};

pub(crate) const FUNCTIONS: Functions = &[("pack", pack), ("size", size), ("unpack", unpack)];

const MAX_INTEGER_LEN: usize = 32;
/// What `!` alone asks for.
const NATURAL_ALIGNMENT: usize = 8;

fn pack(frame: &mut Frame) -> Returns {
    let text = frame.text(1)?;
    let (mut format, mut out, mut at) = (Format::new(frame, &text)?, frame.scratch(), 1);
    while let Some(Field { kind, len, padding }) = format.next(frame, out.len())? {
        out.repeat(0, padding)?;
        at += usize::from(kind != b'x');
        let bits = match kind {
            b'x' => 0,
            b'f' => (frame.number(at)? as f32).to_bits().into(),
            b'd' => frame.number(at)?.to_bits(),
            b'c' | b's' => {
                let text = frame.text(at)?;
                frame.require(text.len() >= len, at + 1, "string too short")?;
                out.extend(if len == 0 { &text } else { &text[..len] })?;
                out.repeat(0, usize::from(kind == b's'))?;
                continue;
            }
            _ => to_unsigned(frame.number(at)?),
        };
        let start = out.len();
        out.extend(&bits.to_le_bytes()[..len.min(8)])?;
        out.repeat(0, len.saturating_sub(8))?;
        if format.is_big_endian {
            out[start..].reverse();
        }
    }
    frame.give_string(&out)
}

fn unpack(frame: &mut Frame) -> Returns {
    let (text, data, first) = (frame.text(1)?, frame.text(2)?, frame.lua.top);
    let start = frame.integer_or(3, 1)?;
    frame.require(start != 0, 3, "offset must be 1 or greater")?;
    let (mut format, mut at) = (Format::new(frame, &text)?, (start as usize) - 1);
    while let Some(Field { kind, mut len, padding }) = format.next(frame, at)? {
        if !frame.has_room(2) {
            return Err(frame.error("stack overflow (too many results)"));
        }
        if kind == b'c' && len == 0 {
            let last = (frame.lua.top > first).then(|| frame.lua.pop());
            let last = last.and_then(|last| coerce_to_number(last, frame.lua.gc));
            let last = last.ok_or_else(|| frame.error("format 'c0' needs a previous size"))?;
            len = to_unsigned(last) as usize;
        }
        at = at.saturating_add(padding);
        let rest = data.get(at..).filter(|rest| len <= rest.len());
        let rest = rest.ok_or_else(|| frame.bad_argument(2, "data string too short"))?;
        at += len;
        let value = match kind {
            b'x' => continue,
            b'c' => frame.lua.gc.string(&rest[..len])?,
            b's' => {
                let text = before_nul(rest);
                if text.len() == rest.len() {
                    frame.spend(rest.len() / 4)?;
                    return Err(frame.error("unfinished string in data"));
                }
                at += text.len() + 1;
                frame.lua.gc.string(text)?
            }
            _ => Val::Num(number(kind, &rest[..len], format.is_big_endian)),
        };
        frame.push(value)?;
    }
    frame.push(Val::Num(at as f64 + 1.0))?;
    Ok(frame.lua.top - first)
}

fn number(kind: u8, bytes: &[u8], is_big_endian: bool) -> f64 {
    let append = |bits: u64, byte: &u8| bits << 8 | u64::from(*byte);
    let bits =
        if is_big_endian { bytes.iter().fold(0, append) } else { bytes.iter().rfold(0, append) };
    let unused = 64 - 8 * bytes.len().clamp(1, 8);
    match kind {
        b'f' => f32::from_bits(bits as u32).into(),
        b'd' => f64::from_bits(bits),
        _ if kind.is_ascii_lowercase() => ((bits << unused) as i64 >> unused) as f64,
        _ => bits as f64,
    }
}

fn size(frame: &mut Frame) -> Returns {
    let text = frame.text(1)?;
    let (mut format, mut size) = (Format::new(frame, &text)?, 0);
    while let Some(Field { kind, len, padding }) = format.next(frame, size)? {
        frame.require(kind != b's', 1, "option 's' has no fixed size")?;
        frame.require(kind != b'c' || len > 0, 1, "option 'c0' has no fixed size")?;
        size += padding + len;
    }
    frame.give_number(size as f64)
}

struct Format<'a> {
    rest: &'a [u8],
    is_big_endian: bool,
    alignment: usize,
}

struct Field {
    kind: u8,
    /// Zero for a string whose length is not fixed.
    len: usize,
    padding: usize,
}

impl<'a> Format<'a> {
    fn new(frame: &Frame, text: &'a [u8]) -> LuaResult<Self> {
        frame.spend(text.len())?;
        Ok(Self { rest: before_nul(text), is_big_endian: false, alignment: 1 })
    }

    /// The next field, if `offset` bytes come before it.
    fn next(&mut self, frame: &Frame, offset: usize) -> LuaResult<Option<Field>> {
        while let Some(&kind) = self.rest.split_off_first() {
            let len = match kind {
                b'b' | b'B' | b'x' => 1,
                b'h' | b'H' => 2,
                b'f' => 4,
                b'l' | b'L' | b'T' | b'd' => 8,
                b's' => 0,
                b'c' => self.count(frame, 1)?,
                b'i' | b'I' => match self.count(frame, 4)? {
                    len @ ..=MAX_INTEGER_LEN => len,
                    len => {
                        let text = format!(
                            "integral size {len} is larger than limit of {MAX_INTEGER_LEN}"
                        );
                        return Err(frame.error(text));
                    }
                },
                control => {
                    self.control(frame, control)?;
                    continue;
                }
            };
            let mask = if kind == b'c' { 0 } else { len.min(self.alignment).saturating_sub(1) };
            return Ok(Some(Field { kind, len, padding: (mask + 1 - (offset & mask)) & mask }));
        }
        Ok(None)
    }

    fn control(&mut self, frame: &Frame, option: u8) -> LuaResult<()> {
        match option {
            b' ' => {}
            b'<' | b'>' => self.is_big_endian = option == b'>',
            b'!' => match self.count(frame, NATURAL_ALIGNMENT)? {
                alignment if alignment.is_power_of_two() => self.alignment = alignment,
                other => return Err(frame.error(format!("alignment {other} is not a power of 2"))),
            },
            _ => {
                let option = char::from(option);
                return Err(frame.bad_argument(1, format!("invalid format option '{option}'")));
            }
        }
        Ok(())
    }

    fn count(&mut self, frame: &Frame, default: usize) -> LuaResult<usize> {
        let digits;
        (digits, self.rest) =
            self.rest.split_at(self.rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
        let count = digits.iter().try_fold(0i32, |count, digit| {
            count.checked_mul(10)?.checked_add((digit - b'0').into())
        });
        let count = count.ok_or_else(|| frame.error("integral size overflow"))?;
        Ok(if digits.is_empty() { default } else { count as usize })
    }
}
