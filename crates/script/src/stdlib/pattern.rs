//! Matching Lua's patterns, by backtracking. Each try costs a step.

use std::rc::Rc;

use rilua::LuaError;
use rilua::vm::meter::{BYTES_PER_STEP, Meter, Scratch};

/// As in Lua.
const MAX_CAPTURES: usize = 32;

/// What a pair of parentheses matched.
#[derive(Clone, Copy)]
pub(super) enum Capture {
    /// Its start and its end.
    Text(usize, usize),
    /// An empty pair stands for its place.
    Position(usize),
    Unfinished(usize),
}

/// Why matching ended early.
pub(super) enum Stop {
    Malformed(&'static str),
    OutOfSteps,
    OutOfMemory,
}

impl From<LuaError> for Stop {
    fn from(error: LuaError) -> Self {
        if matches!(error, LuaError::Memory) { Self::OutOfMemory } else { Self::OutOfSteps }
    }
}

/// Where a match ends, if there is one.
type Matched = Result<Option<usize>, Stop>;

pub(super) struct Matcher<'a> {
    pub subject: &'a [u8],
    pub captures: Scratch<Capture>,
    pattern: &'a [u8],
    meter: Rc<Meter>,
}

impl<'a> Matcher<'a> {
    pub fn new(subject: &'a [u8], pattern: &'a [u8], meter: Rc<Meter>) -> Self {
        Self { subject, pattern, captures: Scratch::new(&meter), meter }
    }

    /// Matches the whole pattern from `start` exactly.
    pub fn match_at(&mut self, start: usize) -> Matched {
        self.captures.clear();
        self.rest(start, self.pattern)
    }

    fn rest(&mut self, mut at: usize, mut pattern: &[u8]) -> Matched {
        if self.meter.stack_is_low() {
            return Err(Stop::Malformed("pattern too complex"));
        }
        loop {
            self.meter.spend(1)?;
            let (next, rest) = match pattern {
                [] => return Ok(Some(at)),
                [b'$'] => return Ok(Some(at).filter(|&at| at == self.subject.len())),
                [b'(', b')', rest @ ..] => return self.open(Capture::Position(at), at, rest),
                [b'(', rest @ ..] => return self.open(Capture::Unfinished(at), at, rest),
                [b')', rest @ ..] => return self.close(at, rest),
                [b'%', b'b', open, close, rest @ ..] => (self.balanced(at, *open, *close), rest),
                [b'%', b'b', ..] => return Err(Stop::Malformed("unbalanced pattern")),
                [b'%', b'f', rest @ ..] => self.frontier(at, rest)?,
                [b'%', digit @ b'0'..=b'9', rest @ ..] => (self.repeated(at, *digit)?, rest),
                _ => match self.split_class(pattern)? {
                    (class, [b'?', rest @ ..]) => {
                        if self.accepts(class, at)
                            && let Some(end) = self.rest(at + 1, rest)?
                        {
                            return Ok(Some(end));
                        }
                        (Some(at), rest)
                    }
                    (class, [b'*', rest @ ..]) => return self.longest(class, at, 0, rest),
                    (class, [b'+', rest @ ..]) => return self.longest(class, at, 1, rest),
                    (class, [b'-', rest @ ..]) => return self.shortest(class, at, rest),
                    (class, rest) => (self.accepts(class, at).then_some(at + 1), rest),
                },
            };
            let Some(next) = next else { return Ok(None) };
            (at, pattern) = (next, rest);
        }
    }

    fn longest(&mut self, class: &[u8], start: usize, least: usize, rest: &[u8]) -> Matched {
        let mut end = start;
        while self.accepts(class, end) {
            self.meter.spend(1)?;
            end += 1;
        }
        for at in (start + least..=end).rev() {
            if let Some(end) = self.rest(at, rest)? {
                return Ok(Some(end));
            }
        }
        Ok(None)
    }

    fn shortest(&mut self, class: &[u8], mut at: usize, rest: &[u8]) -> Matched {
        loop {
            match self.rest(at, rest)? {
                None if self.accepts(class, at) => at += 1,
                outcome => return Ok(outcome),
            }
        }
    }

    fn open(&mut self, capture: Capture, at: usize, rest: &[u8]) -> Matched {
        if self.captures.len() == MAX_CAPTURES {
            return Err(Stop::Malformed("too many captures"));
        }
        self.captures.push(capture)?;
        let end = self.rest(at, rest)?;
        if end.is_none() {
            self.captures.pop();
        }
        Ok(end)
    }

    fn close(&mut self, at: usize, rest: &[u8]) -> Matched {
        let open =
            self.captures.iter().enumerate().rev().find_map(|(index, capture)| match capture {
                Capture::Unfinished(start) => Some((index, *start)),
                _ => None,
            });
        let (index, start) = open.ok_or(Stop::Malformed("invalid pattern capture"))?;
        self.captures[index] = Capture::Text(start, at);
        let end = self.rest(at, rest)?;
        if end.is_none() {
            self.captures[index] = Capture::Unfinished(start);
        }
        Ok(end)
    }

    /// `%b`.
    fn balanced(&self, start: usize, open: u8, close: u8) -> Option<usize> {
        let mut depth = usize::from(self.subject.get(start) == Some(&open)).checked_sub(1)?;
        for (at, &byte) in self.subject.iter().enumerate().skip(start + 1) {
            self.meter.work(1);
            match depth {
                0 if byte == close => return Some(at + 1),
                _ if byte == close => depth -= 1,
                _ => depth += usize::from(byte == open),
            }
        }
        None
    }

    /// `%f`. Beyond either end of the subject is a zero byte.
    fn frontier<'p>(
        &self,
        at: usize,
        pattern: &'p [u8],
    ) -> Result<(Option<usize>, &'p [u8]), Stop> {
        if !pattern.starts_with(b"[") {
            return Err(Stop::Malformed("missing '[' after '%f' in pattern"));
        }
        let (class, rest) = self.split_class(pattern)?;
        let holds = |at| class_holds(class, self.subject.get(at).copied().unwrap_or(0));
        Ok(((!holds(at.wrapping_sub(1)) && holds(at)).then_some(at), rest))
    }

    /// `%1` to `%9`.
    fn repeated(&self, at: usize, digit: u8) -> Matched {
        match self.captures.get(usize::from(digit).wrapping_sub(b'1'.into())) {
            None | Some(Capture::Unfinished(_)) => Err(Stop::Malformed("invalid capture index")),
            Some(Capture::Position(_)) => Ok(None),
            Some(&Capture::Text(start, end)) => {
                let text = &self.subject[start..end];
                self.meter.work(text.len() / BYTES_PER_STEP);
                Ok(self.subject[at..].starts_with(text).then_some(at + text.len()))
            }
        }
    }

    /// Takes off what matches one byte: itself, an escape, or a set.
    fn split_class<'p>(&self, pattern: &'p [u8]) -> Result<(&'p [u8], &'p [u8]), Stop> {
        let mut end = match pattern {
            [b'%'] => return Err(Stop::Malformed("malformed pattern (ends with '%')")),
            [b'%', ..] => return Ok(pattern.split_at(2)),
            [b'[', b'^', ..] => 2,
            [b'[', ..] => 1,
            _ => return Ok(pattern.split_at(1)),
        };
        // A bracket that comes first is a member.
        loop {
            let byte =
                pattern.get(end).ok_or(Stop::Malformed("malformed pattern (missing ']')"))?;
            self.meter.work(1);
            end += 1 + usize::from(*byte == b'%');
            if pattern.get(end) == Some(&b']') {
                return Ok(pattern.split_at(end + 1));
            }
        }
    }

    fn accepts(&self, class: &[u8], at: usize) -> bool {
        self.meter.work(class.len() / 4);
        self.subject.get(at).is_some_and(|&byte| class_holds(class, byte))
    }
}

fn class_holds(class: &[u8], byte: u8) -> bool {
    match class {
        [b'.'] => true,
        [b'%', letter] => escape_holds(*letter, byte),
        [b'[', b'^', members @ .., b']'] => !set_holds(members, byte),
        [b'[', members @ .., b']'] => set_holds(members, byte),
        literal => literal == [byte],
    }
}

fn set_holds(mut members: &[u8], byte: u8) -> bool {
    loop {
        let (holds, rest) = match members {
            [] => return false,
            [b'%', letter, rest @ ..] => (escape_holds(*letter, byte), rest),
            [low, b'-', high, rest @ ..] => ((*low..=*high).contains(&byte), rest),
            [member, rest @ ..] => (*member == byte, rest),
        };
        if holds {
            return true;
        }
        members = rest;
    }
}

fn escape_holds(letter: u8, byte: u8) -> bool {
    let holds = match letter.to_ascii_lowercase() {
        b'a' => byte.is_ascii_alphabetic(),
        b'c' => byte.is_ascii_control(),
        b'd' => byte.is_ascii_digit(),
        b'l' => byte.is_ascii_lowercase(),
        b'p' => byte.is_ascii_punctuation(),
        b's' => matches!(byte, b' ' | b'\t'..=b'\r'),
        b'u' => byte.is_ascii_uppercase(),
        b'w' => byte.is_ascii_alphanumeric(),
        b'x' => byte.is_ascii_hexdigit(),
        b'z' => byte == 0,
        _ => return letter == byte,
    };
    holds != letter.is_ascii_uppercase()
}
