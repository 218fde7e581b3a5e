//! The functions of `string` that take a pattern.

use std::ops::Range;

use rilua::vm::execute::val_to_string_bytes;
use rilua::vm::meter::{BYTES_PER_STEP, Scratch};
use rilua::vm::value::Val;
use rilua::{LuaError, LuaResult};

use super::pattern::{Capture, Matcher, Stop};
use super::string::from_start;
use crate::environment::NEXT_MATCH;
use crate::frame::{Frame, Returns};
use crate::heap::{Heap, before_nul};

pub(super) fn find(frame: &mut Frame) -> Returns {
    let (subject, pattern) = (frame.text(1)?, frame.text(2)?);
    let start = start_argument(frame, &subject)?;
    frame.spend(pattern.len())?;
    let is_special = |byte| b"^$*+?.([%-".contains(byte);
    if frame.arg(4).is_truthy() || !before_nul(&pattern).iter().any(is_special) {
        return match find_plain(frame, &subject, &pattern, start)? {
            Some(at) => give_range(frame, at..at + pattern.len()),
            None => frame.give(&[Val::Nil]),
        };
    }
    let (is_anchored, mut matcher) = matcher(frame, &subject, &pattern)?;
    match search(frame, &mut matcher, start, is_anchored)? {
        Some(whole) if matcher.captures.is_empty() => give_range(frame, whole),
        Some(whole) => {
            Ok(give_range(frame, whole.clone())? + give_captures(frame, &matcher, whole)?)
        }
        None => frame.give(&[Val::Nil]),
    }
}

pub(super) fn first_match(frame: &mut Frame) -> Returns {
    let (subject, pattern) = (frame.text(1)?, frame.text(2)?);
    let start = start_argument(frame, &subject)?;
    let (is_anchored, mut matcher) = matcher(frame, &subject, &pattern)?;
    match search(frame, &mut matcher, start, is_anchored)? {
        Some(whole) => give_captures(frame, &matcher, whole),
        None => frame.give(&[Val::Nil]),
    }
}

pub(super) fn gmatch(frame: &mut Frame) -> Returns {
    let (subject, pattern) = (frame.text(1).map(|_| frame.arg(1))?, frame.text(2)?);
    let state = [subject, frame.lua.gc.string(before_nul(&pattern))?, Val::Num(0.0)];
    let iterator = frame.lua.gc.native_function(NEXT_MATCH, &state)?;
    frame.give(&[iterator])
}

/// The function that `gmatch` returns.
pub(crate) fn next_match(frame: &mut Frame) -> Returns {
    let &mut [subject, pattern, Val::Num(start)] = frame.upvalues() else { return Ok(0) };
    let [Some(subject), Some(pattern)] = [subject, pattern].map(|text| frame.lua.gc.text(text))
    else {
        return Ok(0);
    };
    let mut matcher = Matcher::new(&subject, &pattern, frame.meter());
    let Some(whole) = search(frame, &mut matcher, start as usize, false)? else { return Ok(0) };
    frame.upvalues()[2] = Val::Num((whole.end + usize::from(whole.is_empty())) as f64);
    give_captures(frame, &matcher, whole)
}

pub(super) fn gsub(frame: &mut Frame) -> Returns {
    let (subject, pattern) = (frame.text(1)?, frame.text(2)?);
    let most = frame.int_or(4, subject.len() as i64 + 1)?;
    let template = frame.lua.gc.text(frame.arg(3));
    let is_valid = template.is_some() || matches!(frame.arg(3), Val::Table(_) | Val::Function(_));
    frame.require(is_valid, 3, "string/function/table expected")?;

    let (is_anchored, mut matcher) = matcher(frame, &subject, &pattern)?;
    let (mut out, mut count, mut copied, mut start) = (frame.scratch(), 0, 0, 0);
    while count < most
        && let Some(whole) = search(frame, &mut matcher, start, is_anchored)?
    {
        out.extend(&subject[copied..whole.start])?;
        (count, copied, start) = (count + 1, whole.end, whole.end + usize::from(whole.is_empty()));
        match &template {
            Some(template) => expand(frame, &matcher, whole, template, &mut out)?,
            None => look_up(frame, &matcher, whole, &mut out)?,
        }
        if is_anchored {
            break;
        }
    }
    out.extend(&subject[copied..])?;
    Ok(frame.give_string(&out)? + frame.give_number(count as f64)?)
}

/// Replaces a match with a string, in which `%1` stands for a capture.
fn expand(
    frame: &mut Frame,
    matcher: &Matcher<'_>,
    whole: Range<usize>,
    template: &[u8],
    out: &mut Scratch,
) -> LuaResult<()> {
    let mut bytes = template.iter().copied();
    while let Some(byte) = bytes.next() {
        match if byte == b'%' { Err(bytes.next().unwrap_or(0)) } else { Ok(byte) } {
            Err(b'0') => out.extend(&matcher.subject[whole.clone()])?,
            Err(digit @ b'1'..=b'9') => {
                let value = capture(frame, matcher, &whole, usize::from(digit - b'1'))?;
                val_to_string_bytes(value, frame.lua.gc, out)?;
            }
            Ok(byte) | Err(byte) => out.push(byte)?,
        }
    }
    Ok(())
}

/// Replaces a match with what a table or a function has for it.
fn look_up(
    frame: &mut Frame,
    matcher: &Matcher<'_>,
    whole: Range<usize>,
    out: &mut Scratch,
) -> LuaResult<()> {
    let (replacer, at) = (frame.arg(3), frame.lua.top);
    let value = if let Val::Table(_) = replacer {
        let key = capture(frame, matcher, &whole, 0)?;
        frame.lua.gettable(replacer, key)?
    } else {
        frame.push(replacer)?;
        give_captures(frame, matcher, whole.clone())?;
        frame.lua.call_function(at, 1)?;
        frame.lua.pop()
    };
    match value {
        Val::Nil | Val::Bool(false) => out.extend(&matcher.subject[whole]),
        Val::Str(_) | Val::Num(_) => val_to_string_bytes(value, frame.lua.gc, out),
        _ => Err(frame.error(format!("invalid replacement value (a {})", value.type_name()))),
    }
}

fn start_argument(frame: &Frame, subject: &[u8]) -> LuaResult<usize> {
    let position = from_start(frame.integer_or(3, 1)?, subject.len());
    Ok((position as usize).saturating_sub(1).min(subject.len()))
}

fn find_plain(
    frame: &Frame,
    subject: &[u8],
    text: &[u8],
    start: usize,
) -> LuaResult<Option<usize>> {
    let Some(first) = text.first() else { return Ok(Some(start)) };
    for (offset, window) in subject[start..].windows(text.len()).enumerate() {
        if window[0] == *first {
            frame.spend(1 + text.len() / BYTES_PER_STEP)?;
            if window == text {
                return Ok(Some(start + offset));
            }
        } else if offset % 8 == 0 {
            frame.spend(1)?;
        }
    }
    Ok(None)
}

/// Says too whether the pattern is anchored at the start.
fn matcher<'a>(
    frame: &Frame,
    subject: &'a [u8],
    pattern: &'a [u8],
) -> LuaResult<(bool, Matcher<'a>)> {
    frame.spend(pattern.len() / 4)?;
    let pattern = before_nul(pattern);
    let anchored = pattern.strip_prefix(b"^");
    Ok((anchored.is_some(), Matcher::new(subject, anchored.unwrap_or(pattern), frame.meter())))
}

/// The first match from `start` on.
fn search(
    frame: &Frame,
    matcher: &mut Matcher<'_>,
    start: usize,
    is_anchored: bool,
) -> LuaResult<Option<Range<usize>>> {
    for at in start..=if is_anchored { start } else { matcher.subject.len() } {
        match matcher.match_at(at) {
            Ok(None) => {}
            Ok(Some(end)) => return Ok(Some(at..end)),
            Err(Stop::Malformed(why)) => return Err(frame.error(why)),
            Err(Stop::OutOfSteps) => return Err(LuaError::Steps),
            Err(Stop::OutOfMemory) => return Err(LuaError::Memory),
        }
    }
    Ok(None)
}

fn give_range(frame: &mut Frame, range: Range<usize>) -> Returns {
    frame.give(&[range.start + 1, range.end].map(|at| Val::Num(at as f64)))
}

fn give_captures(frame: &mut Frame, matcher: &Matcher<'_>, whole: Range<usize>) -> Returns {
    let count = matcher.captures.len().max(1);
    for index in 0..count {
        let value = capture(frame, matcher, &whole, index)?;
        frame.push(value)?;
    }
    Ok(count)
}

/// A pattern with no parentheses captures its whole match.
fn capture(
    frame: &mut Frame,
    matcher: &Matcher<'_>,
    whole: &Range<usize>,
    index: usize,
) -> LuaResult<Val> {
    match matcher.captures.get(index) {
        Some(&Capture::Text(start, end)) => frame.lua.gc.string(&matcher.subject[start..end]),
        Some(Capture::Position(at)) => Ok(Val::Num((at + 1) as f64)),
        Some(Capture::Unfinished(_)) => Err(frame.error("unfinished capture")),
        None if index == 0 => frame.lua.gc.string(&matcher.subject[whole.clone()]),
        None => Err(frame.error("invalid capture index")),
    }
}
