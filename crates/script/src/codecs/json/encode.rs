//! `cjson.encode`.

use rilua::vm::meter::Scratch;
use rilua::vm::number::{FORMAT_STEPS, format_general};
use rilua::vm::value::Val;
use rilua::{LuaError, LuaResult};

use super::{Choice, NULL, Settings};
use crate::frame::{Frame, Returns};
use crate::heap::{Heap, TableRef};

pub(super) fn encode(frame: &mut Frame) -> Returns {
    frame.require(frame.count == 1, 1, "expected 1 argument")?;
    let mut encoder = Encoder { frame, settings: frame.run.json.get(), out: frame.scratch() };
    encoder.value(frame.arg(1), 0)?;
    let Encoder { out, .. } = encoder;
    frame.give_string(&out)
}

struct Encoder<'a, 'heap, 'run> {
    frame: &'a Frame<'a, 'heap, 'run>,
    settings: Settings,
    out: Scratch,
}

impl Encoder<'_, '_, '_> {
    fn value(&mut self, value: Val, depth: i64) -> LuaResult<()> {
        match value {
            Val::Table(table) => self.table(table, depth + 1),
            simple => self.simple(simple),
        }
    }

    fn table(&mut self, table: TableRef, depth: i64) -> LuaResult<()> {
        let gc = &*self.frame.lua.gc;
        if depth > self.settings.encode_depth || gc.meter.stack_is_low() {
            return Err(self.too_deep(depth));
        }
        if let Some(len) = self.array_len(table)? {
            for at in 1..=len {
                self.out.push(if at == 1 { b'[' } else { b',' })?;
                self.value(gc.get_at(table, at), depth)?;
            }
            return self.out.push(b']');
        }
        self.out.push(b'{')?;
        let mut last = Val::Nil;
        while let Some((key, value)) = gc.next(table, last)? {
            self.key(key, last.is_nil())?;
            self.value(value, depth)?;
            last = key;
        }
        self.out.push(b'}')
    }

    /// The last index, if all keys are positive integers and not too sparse.
    #[inline(never)]
    fn array_len(&self, table: TableRef) -> LuaResult<Option<i64>> {
        let (mut last, mut count) = (0, 0);
        for entry in self.frame.lua.gc.entries(table) {
            match entry?.0 {
                Val::Num(key) if key >= 1.0 && key.floor() == key => last = last.max(key as i64),
                _ => return Ok(None),
            }
            count += 1;
        }
        let Settings { sparse_ratio: ratio, sparse_safe: safe, .. } = self.settings;
        match (ratio > 0 && last > count * ratio && last > safe, self.settings.sparse_as_object) {
            (true, Choice::Off) => Err(self.refuse("table", "excessively sparse array")),
            (is_sparse, _) => Ok(Some(last).filter(|_| count > 0 && !is_sparse)),
        }
    }

    #[inline(never)]
    fn key(&mut self, key: Val, is_first: bool) -> LuaResult<()> {
        self.out.extend(if is_first { b"" } else { b"," })?;
        match key {
            Val::Str(_) => self.simple(key)?,
            Val::Num(number) => {
                self.out.push(b'"')?;
                self.number(number)?;
                self.out.push(b'"')?;
            }
            _ => return Err(self.refuse(key.type_name(), "table key must be a number or string")),
        }
        self.out.push(b':')
    }

    #[inline(never)]
    fn simple(&mut self, value: Val) -> LuaResult<()> {
        match (value, self.frame.lua.gc.bytes(value)) {
            (_, Some(text)) => self.string(&text),
            (Val::Num(number), _) => self.number(number),
            (Val::Bool(truth), _) => self.out.extend(if truth { b"true" } else { b"false" }),
            _ if value.is_nil() || value == NULL => self.out.extend(b"null"),
            _ => Err(self.refuse(value.type_name(), "type not supported")),
        }
    }

    fn number(&mut self, number: f64) -> LuaResult<()> {
        self.frame.spend(FORMAT_STEPS)?;
        match (number.is_finite(), self.settings.encode_invalid) {
            (false, Choice::Off) => Err(self.refuse("number", "must not be NaN or Inf")),
            (false, Choice::Null) => self.out.extend(b"null"),
            _ if number.is_nan() => self.out.extend(b"nan"),
            _ => {
                let text = format_general(number, self.settings.precision as usize, false);
                self.out.extend(text.as_bytes())
            }
        }
    }

    fn string(&mut self, mut text: &[u8]) -> LuaResult<()> {
        self.frame.spend(text.len() / 4)?;
        self.out.push(b'"')?;
        let is_escaped = |byte: &u8| matches!(byte, ..b' ' | b'"' | b'\\' | b'/' | 0x7f);
        while let Some(at) = text.iter().position(is_escaped) {
            self.out.extend(&text[..at])?;
            let hex = |nibble: u8| b"0123456789abcdef"[usize::from(nibble & 15)];
            match super::ESCAPES.iter().find(|(byte, _)| *byte == text[at]) {
                Some(&(_, letter)) => self.out.extend(&[b'\\', letter])?,
                None => self.out.extend(&[
                    b'\\',
                    b'u',
                    b'0',
                    b'0',
                    hex(text[at] >> 4),
                    hex(text[at]),
                ])?,
            }
            text = &text[at + 1..];
        }
        self.out.extend(text)?;
        self.out.push(b'"')
    }

    #[cold]
    fn too_deep(&self, depth: i64) -> LuaError {
        self.frame.error(format!("Cannot serialise, excessive nesting ({depth})"))
    }

    fn refuse(&self, kind: &str, why: &str) -> LuaError {
        self.frame.error(format!("Cannot serialise {kind}: {why}"))
    }
}
