//! The `string` table.

use std::ops::Range;

use rilua::vm::value::Val;

pub(crate) use super::search::next_match;
use super::{format, search};
use crate::environment::Functions;
use crate::frame::{Frame, Returns};

pub(crate) const FUNCTIONS: Functions = &[
    ("byte", byte),
    ("char", char),
    ("dump", |frame| frame.function(1).and(Err(frame.error("unable to dump given function")))),
    ("find", search::find),
    ("format", format::format),
    ("gfind", search::gmatch),
    ("gmatch", search::gmatch),
    ("gsub", search::gsub),
    ("len", |frame| frame.give_number(frame.text(1)?.len() as f64)),
    ("lower", |frame| transform(frame, <[u8]>::make_ascii_lowercase)),
    ("match", search::first_match),
    ("rep", rep),
    ("reverse", |frame| transform(frame, <[u8]>::reverse)),
    ("sub", sub),
    ("upper", |frame| transform(frame, <[u8]>::make_ascii_uppercase)),
];

fn byte(frame: &mut Frame) -> Returns {
    let text = frame.text(1)?;
    let first = from_start(frame.integer_or(2, 1)?, text.len());
    let bytes = &text[range(first, frame.integer_or(3, first)?, text.len())];
    if !frame.has_room(bytes.len()) {
        return Err(frame.error("stack overflow (string slice too long)"));
    }
    bytes.iter().try_for_each(|&byte| frame.push(Val::Num(byte.into())))?;
    Ok(bytes.len())
}

fn char(frame: &mut Frame) -> Returns {
    let mut text = frame.scratch();
    for at in 1..=frame.count {
        let byte = u8::try_from(frame.int(at)?);
        text.push(byte.map_err(|_| frame.bad_argument(at, "invalid value"))?)?;
    }
    frame.give_string(&text)
}

fn sub(frame: &mut Frame) -> Returns {
    let text = frame.text(1)?;
    frame.give_string(&text[range(frame.integer(2)?, frame.integer_or(3, -1)?, text.len())])
}

fn rep(frame: &mut Frame) -> Returns {
    let (text, mut repeated) = (frame.text(1)?, frame.scratch());
    let times = usize::try_from(frame.int(2)?).unwrap_or(0);
    repeated.repeat(0, text.len().saturating_mul(times))?;
    let mut done = text.len().min(repeated.len());
    repeated[..done].copy_from_slice(&text[..done]);
    while done < repeated.len() {
        let more = done.min(repeated.len() - done);
        repeated.copy_within(..more, done);
        done += more;
    }
    frame.give_string(&repeated)
}

fn transform(frame: &mut Frame, change: fn(&mut [u8])) -> Returns {
    let mut text = frame.scratch();
    text.extend(&frame.text(1)?)?;
    change(&mut text);
    frame.give_string(&text)
}

/// A position that counts from 1, given one that counts from the end if it is negative.
pub(super) fn from_start(position: i64, len: usize) -> i64 {
    if position < 0 { (position + len as i64 + 1).max(0) } else { position }
}

fn range(first: i64, last: i64, len: usize) -> Range<usize> {
    let end = (from_start(last, len) as usize).min(len);
    (from_start(first, len) as usize).saturating_sub(1).min(end)..end
}
