//! `cjson.decode`. It accepts what Redis accepts, which is more than JSON.

use rilua::vm::meter::Scratch;
use rilua::vm::number::str_to_number;
use rilua::vm::value::Val;
use rilua::{LuaError, LuaResult};

use super::{Choice, ESCAPES, NULL};
use crate::frame::{Frame, Returns};
use crate::heap::Heap;

pub(super) fn decode(frame: &mut Frame) -> Returns {
    frame.require(frame.count == 1, 1, "expected 1 argument")?;
    let text = frame.text(1)?;
    if let [0, _, ..] | [_, 0, ..] = *text {
        return Err(frame.error("JSON parser does not support UTF-16 or UTF-32"));
    }
    frame.spend(text.len() / 2)?;
    let buffer = frame.scratch();
    let mut decoder =
        Decoder { frame, text: &text, at: 0, start: 0, token: Token::Mark(0), buffer };
    decoder.advance()?;
    let value = decoder.value(0)?;
    if decoder.advance()? != Token::Mark(0) {
        return Err(decoder.expected("the end"));
    }
    frame.give(&[value])
}

#[derive(Clone, Copy, PartialEq)]
enum Token {
    /// Punctuation, or zero for the end.
    Mark(u8),
    Value(Val),
    Invalid(&'static str),
}

struct Decoder<'a, 'frame, 'heap, 'run> {
    frame: &'a mut Frame<'frame, 'heap, 'run>,
    text: &'a [u8],
    at: usize,
    /// The last that was read, and where it starts.
    token: Token,
    start: usize,
    buffer: Scratch,
}

impl Decoder<'_, '_, '_, '_> {
    /// The value that starts with the last token.
    fn value(&mut self, depth: i64) -> LuaResult<Val> {
        let (close, expected) = match self.token {
            Token::Value(value) => return Ok(value),
            Token::Mark(b'[') => (b']', "comma or array end"),
            Token::Mark(b'{') => (b'}', "comma or object end"),
            _ => return Err(self.expected("value")),
        };
        let meter = &self.frame.lua.gc.meter;
        if depth >= self.frame.run.json.get().decode_depth || meter.stack_is_low() {
            return Err(self.too_deep(depth + 1));
        }
        let table = self.frame.lua.gc.alloc_table(0, 0)?;
        if self.advance()? == Token::Mark(close) {
            return Ok(Val::Table(table));
        }
        for index in 1u32.. {
            let key = if close == b'}' { self.key()? } else { Val::Num(index.into()) };
            let value = self.value(depth + 1)?;
            self.frame.lua.gc.set(table, key, value)?;
            match self.advance()? {
                Token::Mark(b',') => self.advance()?,
                Token::Mark(mark) if mark == close => break,
                _ => return Err(self.expected(expected)),
            };
        }
        Ok(Val::Table(table))
    }

    #[inline(never)]
    fn key(&mut self) -> LuaResult<Val> {
        let Token::Value(key @ Val::Str(_)) = self.token else {
            return Err(self.expected("object key string"));
        };
        if self.advance()? != Token::Mark(b':') {
            return Err(self.expected("colon"));
        }
        self.advance().map(|_| key)
    }

    #[inline(never)]
    fn advance(&mut self) -> LuaResult<Token> {
        self.frame.spend(2)?;
        while matches!(self.peek(), b' ' | b'\t' | b'\n' | b'\r') {
            self.at += 1;
        }
        self.start = self.at;
        let rest = &self.text[self.at..];
        let (token, len) = match self.peek() {
            0 => (Token::Mark(0), 0),
            mark @ (b'[' | b']' | b'{' | b'}' | b':' | b',') => (Token::Mark(mark), 1),
            b'"' => (self.string()?, 0),
            _ if rest.starts_with(b"true") => (Token::Value(Val::Bool(true)), 4),
            _ if rest.starts_with(b"false") => (Token::Value(Val::Bool(false)), 5),
            _ if rest.starts_with(b"null") => (Token::Value(NULL), 4),
            _ => number(rest, self.frame.run.json.get().decode_invalid == Choice::On),
        };
        (self.token, self.at) = (token, self.at + len);
        Ok(token)
    }

    fn string(&mut self) -> LuaResult<Token> {
        self.buffer.clear();
        self.at += 1;
        let problem = loop {
            let rest = &self.text[self.at..];
            let plain = rest.iter().take_while(|byte| !matches!(byte, b'"' | b'\\' | 0)).count();
            self.buffer.extend(&rest[..plain])?;
            self.at += plain;
            let (letter, len) = match &rest[plain..] {
                [b'"', ..] => {
                    self.at += 1;
                    return self.frame.lua.gc.string(&self.buffer).map(Token::Value);
                }
                escape @ [b'\\', b'u', ..] => match unicode_escape(escape) {
                    Some(found) => found,
                    None => break "invalid unicode escape code",
                },
                [b'\\', rest @ ..] => {
                    match ESCAPES.iter().find(|pair| rest.first() == Some(&pair.1)) {
                        Some(&(byte, _)) => (byte.into(), 2),
                        None => break "invalid escape code",
                    }
                }
                _ => break "unexpected end of string",
            };
            self.buffer.extend(letter.encode_utf8(&mut [0; 4]).as_bytes())?;
            self.at += len;
        };
        self.start = self.at;
        Ok(Token::Invalid(problem))
    }

    fn peek(&self) -> u8 {
        self.text.get(self.at).copied().unwrap_or(0)
    }

    #[cold]
    fn too_deep(&self, depth: i64) -> LuaError {
        let at = self.at;
        self.frame
            .error(format!("Found too many nested data structures ({depth}) at character {at}"))
    }

    #[cold]
    fn expected(&self, what: &str) -> LuaError {
        let found = match self.token {
            Token::Invalid(problem) => problem,
            Token::Mark(b'{') => "T_OBJ_BEGIN",
            Token::Mark(b'}') => "T_OBJ_END",
            Token::Mark(b'[') => "T_ARR_BEGIN",
            Token::Mark(b']') => "T_ARR_END",
            Token::Mark(b':') => "T_COLON",
            Token::Mark(b',') => "T_COMMA",
            Token::Mark(_) => "T_END",
            Token::Value(Val::Str(_)) => "T_STRING",
            Token::Value(Val::Num(_)) => "T_NUMBER",
            Token::Value(Val::Bool(_)) => "T_BOOLEAN",
            Token::Value(_) => "T_NULL",
        };
        self.frame
            .error(format!("Expected {what} but found {found} at character {}", self.start + 1))
    }
}

/// The character of one `\u` escape or of a surrogate pair, and the length of that.
fn unicode_escape(text: &[u8]) -> Option<(char, usize)> {
    let unit = |at: usize| {
        let digits = text.get(at..at + 6)?.strip_prefix(b"\\u")?;
        digits
            .iter()
            .try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
    };
    let letter = char::decode_utf16([unit(0)?].into_iter().chain(unit(6))).next()?.ok()?;
    Some((letter, letter.len_utf16() * 6))
}

/// The number that `text` starts with as `strtod` sees it, and its length.
fn number(text: &[u8], is_lenient: bool) -> (Token, usize) {
    let sign = usize::from(matches!(text[0], b'+' | b'-'));
    let has = |word: &str| {
        text[sign..]
            .get(..word.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()))
    };
    let word = ["infinity", "inf", "nan"].into_iter().find(|word| has(word));
    let is_json = text[0] != b'+'
        && word.is_none()
        && !matches!(text[sign..], [b'0', b'0'..=b'9' | b'x' | b'X', ..]);
    let has_json_start = matches!(text[0], b'-' | b'0'..=b'9');
    if !has_json_start && (is_json || !is_lenient) {
        return (Token::Invalid("invalid token"), 0);
    }
    let len = sign
        + word.map(str::len).unwrap_or_else(|| {
            let hex = has("0x").then(|| digits_len(&text[sign + 2..], 16, b'p'));
            hex.filter(|&len| len > 0)
                .map_or_else(|| digits_len(&text[sign..], 10, b'e'), |len| len + 2)
        });
    match str_to_number(&text[..len]).filter(|_| is_json || is_lenient) {
        Some(number) => (Token::Value(Val::Num(number)), len),
        None => (Token::Invalid("invalid number"), 0),
    }
}

/// The length of the digits, fraction and exponent that `text` starts with.
fn digits_len(text: &[u8], radix: u32, marker: u8) -> usize {
    let run = |from: usize, radix| {
        text.iter().skip(from).take_while(|&&byte| char::from(byte).is_digit(radix)).count()
    };
    let whole = run(0, radix);
    let end = whole + if text.get(whole) == Some(&b'.') { 1 + run(whole + 1, radix) } else { 0 };
    if text[..end].iter().all(|&byte| byte == b'.') {
        return 0;
    }
    let exponent = end + 1 + usize::from(matches!(text.get(end + 1), Some(b'+' | b'-')));
    match (text.get(end).map(u8::to_ascii_lowercase) == Some(marker)).then(|| run(exponent, 10)) {
        Some(digits @ 1..) => exponent + digits,
        _ => end,
    }
}
