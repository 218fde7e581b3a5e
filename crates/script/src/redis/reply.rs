//! Writing what a script returned as a reply.

use rilua::error::runtime_error;
use rilua::vm::meter::BYTES_PER_STEP;
use rilua::vm::number::FORMAT_STEPS;
use rilua::vm::state::Gc;
use rilua::vm::value::Val;
use rilua::{LuaError, LuaResult};
use sealkv_resp::{Protocol, Reply, format_double};

use super::trim_line_ends;
use crate::Limits;
use crate::heap::{Heap, TableRef, before_nul, to_integer};
use crate::limits::REPLY_DEPTH;
use crate::run::Run;

/// Writes all of `value`, or fails and writes nothing.
///
/// Tables can hold themselves, or one another many times over. So the reply is first only measured.
pub(crate) fn write(
    gc: &Gc,
    run: &Run,
    value: Val,
    limits: Limits,
    out: &mut impl Reply,
) -> LuaResult<()> {
    let protocol = out.protocol();
    let pass = |sink: &mut dyn FnMut(&[u8])| {
        Writer { gc, run, protocol, sink, len: 0, limit: limits.bytes }.value(value, 0)
    };
    pass(&mut |_| {})?;
    // The second pass does what the first did, so nothing stops it.
    gc.meter.start(u64::MAX, 0);
    pass(&mut |bytes| out.raw(bytes))
}

struct Writer<'a, 'run> {
    gc: &'a Gc,
    run: &'a Run<'run>,
    protocol: Protocol,
    sink: &'a mut dyn FnMut(&[u8]),
    len: usize,
    limit: usize,
}

impl Reply for Writer<'_, '_> {
    fn raw(&mut self, bytes: &[u8]) {
        self.len += bytes.len();
        self.gc.meter.work(1 + bytes.len() / BYTES_PER_STEP);
        (self.sink)(bytes);
    }

    fn protocol(&self) -> Protocol {
        self.protocol
    }
}

impl Writer<'_, '_> {
    fn value(&mut self, value: Val, depth: usize) -> LuaResult<()> {
        let booleans = (self.run.protocol.get(), self.protocol);
        match (value, booleans) {
            (Val::Str(_), _) => self.bulk(self.gc.bytes(value).as_deref().unwrap_or_default()),
            (Val::Num(number), _) => self.integer(to_integer(number)),
            (Val::Bool(false), (Protocol::Resp2, _)) => self.null(),
            (Val::Bool(true), (Protocol::Resp3, Protocol::Resp3)) => self.raw(b"#t\r\n"),
            (Val::Bool(false), (Protocol::Resp3, Protocol::Resp3)) => self.raw(b"#f\r\n"),
            (Val::Bool(truth), _) => self.integer(truth.into()),
            (Val::Table(_), _) if depth == REPLY_DEPTH => {
                return Err(runtime_error("reached lua stack limit"));
            }
            (Val::Table(table), _) if self.special(table).is_some() => {}
            (Val::Table(table), _) => self.collection(table, depth + 1)?,
            _ => self.null(),
        }
        if self.len > self.limit { Err(LuaError::Memory) } else { self.gc.meter.spend(1) }
    }

    /// Writes a table that stands for one simple reply, if it does.
    #[inline(never)]
    fn special(&mut self, table: TableRef) -> Option<()> {
        let (gc, names) = (self.gc, &self.run.environment.names);
        let string = |table, name| {
            gc.bytes(gc.get(table, name)).inspect(|text| gc.meter.work(text.len() / 4))
        };
        if let Some(text) = string(table, names.err) {
            let text = before_nul(&text);
            let leading = text.iter().take_while(|byte| is_line_end(byte)).count();
            self.line(b"-", &text[..leading + trim_line_ends(text).len()]);
        } else if let Some(text) = string(table, names.ok) {
            self.line(b"+", before_nul(&text));
        } else if let Val::Num(number) = gc.get(table, names.double) {
            gc.meter.work(FORMAT_STEPS);
            let text = if number.is_nan() { "nan".into() } else { format_double(number) };
            let text = if number == 0.0 && number.is_sign_negative() { "-0" } else { &text };
            self.line_or_bulk(b",", text.as_bytes());
        } else if let Some(text) = string(table, names.big_number) {
            self.line_or_bulk(b"(", &text);
        } else {
            let Val::Table(inner) = gc.get(table, names.verbatim_string) else { return None };
            let (format, text) = (string(inner, names.format)?, string(inner, names.string)?);
            if self.protocol == Protocol::Resp2 {
                self.bulk(&text);
                return Some(());
            }
            let format = before_nul(&format);
            self.raw(format!("={}\r\n", text.len() + 4).as_bytes());
            self.raw(&[0, 1, 2].map(|at| format.get(at).copied().unwrap_or(b' ')));
            [b":", &text[..], b"\r\n"].iter().for_each(|part| self.raw(part));
        }
        Some(())
    }

    fn collection(&mut self, table: TableRef, depth: usize) -> LuaResult<()> {
        let (gc, names) = (self.gc, &self.run.environment.names);
        let (entries, is_map) = match (gc.get(table, names.map), gc.get(table, names.set)) {
            (Val::Table(map), _) => (map, true),
            (_, Val::Table(set)) => (set, false),
            _ => {
                let mut len = 0;
                while !gc.get_at(table, len + 1).is_nil() {
                    gc.meter.spend(1)?;
                    len += 1;
                }
                self.array(len as usize);
                return (1..=len).try_for_each(|at| self.value(gc.get_at(table, at), depth));
            }
        };
        let len = gc.entries(entries).try_fold(0, |len, entry| entry.map(|_| len + 1))?;
        if is_map {
            self.map(len)
        } else {
            self.set(len)
        }
        for entry in gc.entries(entries) {
            let (key, value) = entry?;
            self.value(key, depth)?;
            if is_map {
                self.value(value, depth)?;
            }
        }
        Ok(())
    }

    /// A type that RESP2 has no line for.
    fn line_or_bulk(&mut self, marker: &[u8], text: &[u8]) {
        match self.protocol {
            Protocol::Resp2 => self.line(format!("${}\r\n", text.len()).as_bytes(), text),
            Protocol::Resp3 => self.line(marker, text),
        }
    }

    /// Line ends in `text` become spaces, so that it cannot end its frame.
    fn line(&mut self, start: &[u8], text: &[u8]) {
        self.raw(start);
        for (number, piece) in text.split(is_line_end).enumerate() {
            self.raw(if number > 0 { b" " } else { b"" });
            self.raw(piece);
        }
        self.raw(b"\r\n");
    }
}

fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}
