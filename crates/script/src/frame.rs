//! A call of a library function: its arguments, its results and its errors.
//!
//! The collector runs only when a function is called. So a value that must outlive
//! [`Frame::call`] has to be an argument, or be pushed.

use std::fmt::Display;
use std::rc::Rc;

use rilua::error::runtime_error;
use rilua::vm::debug_info::getfuncname;
use rilua::vm::execute::{coerce_to_number, get_where};
use rilua::vm::meter::{Meter, Scratch};
use rilua::vm::state::LuaState;
use rilua::vm::string::Bytes;
use rilua::vm::value::Val;
use rilua::{LuaError, LuaResult};

use crate::heap::{Heap, TableRef, to_integer};
use crate::limits::FRAME_VALUES;
use crate::run::Run;

/// How many results a function has left on top of the stack.
pub(crate) type Returns = LuaResult<usize>;
/// A library function.
pub(crate) type Native = fn(&mut Frame) -> Returns;

pub(crate) struct Frame<'a, 'heap, 'run> {
    pub lua: &'a mut LuaState<'heap>,
    pub run: &'a Run<'run>,
    /// How many arguments there are. They count from 1.
    pub count: usize,
}

impl<'a, 'heap, 'run> Frame<'a, 'heap, 'run> {
    pub fn new(lua: &'a mut LuaState<'heap>, run: &'a Run<'run>) -> Self {
        Self { count: lua.top - lua.base, lua, run }
    }

    /// Nil if it is missing.
    pub fn arg(&self, at: usize) -> Val {
        if at <= self.count { self.lua.stack_get(self.lua.base + at - 1) } else { Val::Nil }
    }

    pub fn any(&self, at: usize) -> LuaResult<Val> {
        self.require(at <= self.count, at, "value expected").map(|()| self.arg(at))
    }

    pub fn number(&self, at: usize) -> LuaResult<f64> {
        coerce_to_number(self.arg(at), self.lua.gc).ok_or_else(|| self.wrong_type(at, "number"))
    }

    pub fn integer(&self, at: usize) -> LuaResult<i64> {
        self.number(at).map(to_integer)
    }

    pub fn integer_or(&self, at: usize, default: i64) -> LuaResult<i64> {
        if self.arg(at).is_nil() { Ok(default) } else { self.integer(at) }
    }

    /// An integer cut to 32 bits, where Lua takes a C `int`.
    pub fn int(&self, at: usize) -> LuaResult<i64> {
        self.integer(at).map(|integer| i64::from(integer as i32))
    }

    pub fn int_or(&self, at: usize, default: i64) -> LuaResult<i64> {
        if self.arg(at).is_nil() { Ok(default) } else { self.int(at) }
    }

    pub fn text(&self, at: usize) -> LuaResult<Bytes> {
        self.lua.gc.text(self.arg(at)).ok_or_else(|| self.wrong_type(at, "string"))
    }

    pub fn optional_text(&self, at: usize) -> LuaResult<Option<Bytes>> {
        if self.arg(at).is_nil() { Ok(None) } else { self.text(at).map(Some) }
    }

    /// Which of `names` an argument is.
    pub fn option(&self, at: usize, names: &[&str]) -> LuaResult<usize> {
        let given = self.text(at)?;
        names.iter().position(|name| name.as_bytes() == &*given).ok_or_else(|| {
            self.bad_argument(at, format!("invalid option '{}'", rilua::error::excerpt(&given)))
        })
    }

    pub fn table(&self, at: usize) -> LuaResult<TableRef> {
        match self.arg(at) {
            Val::Table(table) => Ok(table),
            _ => Err(self.wrong_type(at, "table")),
        }
    }

    pub fn function(&self, at: usize) -> LuaResult<Val> {
        match self.arg(at) {
            function @ Val::Function(_) => Ok(function),
            _ => Err(self.wrong_type(at, "function")),
        }
    }

    /// The values that the running function was made with.
    pub fn upvalues(&mut self) -> &mut [Val] {
        let Val::Function(own) = self.lua.stack_get(self.lua.base - 1) else { return &mut [] };
        let own = self.lua.gc.closures.get_mut(own).and_then(|closure| closure.as_rust_mut());
        own.map_or(&mut [], |own| &mut own.upvalues)
    }

    /// Whether `more` values may be pushed.
    pub fn has_room(&self, more: usize) -> bool {
        (self.lua.top - self.lua.base).saturating_add(more) <= FRAME_VALUES
    }

    pub fn push(&mut self, value: Val) -> LuaResult<()> {
        self.lua.ensure_stack(self.lua.top)?;
        self.lua.push(value);
        self.lua.gc.meter.spend(1)
    }

    pub fn give(&mut self, values: &[Val]) -> Returns {
        values.iter().try_for_each(|&value| self.push(value)).map(|()| values.len())
    }

    pub fn give_number(&mut self, number: f64) -> Returns {
        self.give(&[Val::Num(number)])
    }

    pub fn give_string(&mut self, bytes: &[u8]) -> Returns {
        let string = self.lua.gc.string(bytes)?;
        self.give(&[string])
    }

    /// Calls a function for its first result.
    pub fn call(&mut self, function: Val, arguments: &[Val]) -> LuaResult<Val> {
        let at = self.lua.top;
        self.push(function)?;
        self.give(arguments)?;
        self.lua.call_function(at, 1)?;
        Ok(self.lua.pop())
    }

    pub fn meter(&self) -> Rc<Meter> {
        Rc::clone(&self.lua.gc.meter)
    }

    pub fn spend(&self, steps: usize) -> LuaResult<()> {
        self.lua.gc.meter.spend(steps)
    }

    pub fn scratch(&self) -> Scratch {
        Scratch::new(&self.lua.gc.meter)
    }

    /// An error that names the caller's line.
    pub fn error(&self, text: impl Display) -> LuaError {
        runtime_error(format!("{}{text}", get_where(self.lua, 1)))
    }

    /// The same with a script's own bytes, which may be many.
    pub fn error_with(&mut self, text: &[u8]) -> LuaError {
        self.throw(&[get_where(self.lua, 1).as_bytes(), text])
    }

    /// An error that is these parts, joined.
    pub fn throw(&mut self, parts: &[&[u8]]) -> LuaError {
        let mut text = self.scratch();
        let joined = parts.iter().try_for_each(|part| text.extend(part));
        joined.and_then(|()| self.lua.gc.string(&text)).map_or_else(|error| error, LuaError::Thrown)
    }

    pub fn require(&self, holds: bool, at: usize, otherwise: &str) -> LuaResult<()> {
        if holds { Ok(()) } else { Err(self.bad_argument(at, otherwise)) }
    }

    pub fn bad_argument(&self, at: usize, why: impl Display) -> LuaError {
        let (kind, name) = getfuncname(self.lua, self.lua.ci, &self.lua.gc.string_arena).unzip();
        let name = name.as_deref().unwrap_or("?");
        // A method's first argument is not written among the others.
        match at as i64 - i64::from(kind == Some("method")) {
            0 if at == 1 => self.error(format!("calling '{name}' on bad self ({why})")),
            at => self.error(format!("bad argument #{at} to '{name}' ({why})")),
        }
    }

    pub fn wrong_type(&self, at: usize, expected: &str) -> LuaError {
        let given = if at <= self.count { self.arg(at).type_name() } else { "no value" };
        self.bad_argument(at, format!("{expected} expected, got {given}"))
    }
}
