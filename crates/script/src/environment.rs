//! The globals and the libraries. They are made once, and no script can change them.

use rilua::LuaResult;
use rilua::error::excerpt;
use rilua::vm::closure::RustFn;
use rilua::vm::metatable::type_tag;
use rilua::vm::state::Gc;
use rilua::vm::value::Val;

use crate::codecs::{bit, json, msgpack, structs};
use crate::frame::{Frame, Native, Returns};
use crate::heap::{Heap, TableRef};
use crate::redis;
use crate::stdlib::{base, coroutine, math, string, table};

/// A library's functions.
pub(crate) type Functions = &'static [(&'static str, Native)];

/// The functions that a run makes closures of, by their place in [`Environment::natives`].
pub(crate) const NEXT_MATCH: RustFn = 0;
pub(crate) const RESUME_WRAPPED: RustFn = 1;

pub(crate) struct Environment {
    /// Every library function. A Lua value holds an index into this.
    pub natives: Vec<Native>,
    pub globals: TableRef,
    /// An empty table that stands for a library's globals. One of the next two is its metatable.
    pub library_globals: TableRef,
    /// Shows only what a library may use at its top level.
    pub while_loading: TableRef,
    /// Shows all the globals.
    pub once_loaded: TableRef,
    /// What `pairs` and `ipairs` return.
    pub next: Val,
    pub next_index: Val,
    pub names: Names,
}

/// Strings that the libraries look up.
pub(crate) struct Names {
    pub keys: Val,
    pub argv: Val,
    pub ok: Val,
    pub err: Val,
    pub double: Val,
    pub big_number: Val,
    pub verbatim_string: Val,
    pub format: Val,
    pub string: Val,
    pub map: Val,
    pub set: Val,
    pub metatable: Val,
    pub tostring: Val,
}

/// Valkey's second name for the table `redis`, which its tools use.
const VALKEY_NAME: &str = "server";

impl Environment {
    pub fn new(gc: &mut Gc) -> LuaResult<Self> {
        let mut builder =
            Builder { gc, natives: vec![string::next_match, coroutine::resume_wrapped] };
        let names = Names::new(builder.gc)?;
        let globals = builder.globals(&names)?;

        let guard = builder.table(&[("__index", missing_global)])?;
        let loader = builder.table(redis::AT_LOAD)?;
        builder.numbers(loader, redis::LOG_LEVELS)?;
        builder.version(loader)?;
        let at_load = builder.wrap("redis", loader)?;
        builder.put(at_load, VALKEY_NAME, Val::Table(loader))?;
        for table in [globals, loader, at_load] {
            builder.gc.set_metatable(table, Some(guard));
        }
        let environment = Self {
            globals,
            library_globals: builder.table(&[])?,
            while_loading: builder.wrap("__index", at_load)?,
            once_loaded: builder.wrap("__index", globals)?,
            next: builder.function(base::next)?,
            next_index: builder.function(base::next_index)?,
            names,
            natives: builder.natives,
        };
        gc.meter.take(rilua::vm::meter::heap_size(&environment.natives))?;
        // This covers every table, so that none can be forgotten.
        for at in 0..gc.tables.capacity() {
            if let Some((table, _)) = gc.tables.at(at) {
                set_readonly(gc, table, true);
            }
        }
        Ok(environment)
    }

    /// Sets `KEYS` and `ARGV`. Their entries exist from the start, so the globals never grow.
    pub fn set_arguments(&self, gc: &mut Gc, keys: Val, args: Val) -> LuaResult<()> {
        gc.pin(keys)?;
        gc.pin(args)?;
        set_readonly(gc, self.globals, false);
        let keys = gc.set(self.globals, self.names.keys, keys);
        let args = gc.set(self.globals, self.names.argv, args);
        set_readonly(gc, self.globals, true);
        keys.and(args)
    }
}

impl Names {
    fn new(gc: &mut Gc) -> LuaResult<Self> {
        Ok(Self {
            keys: gc.string(b"KEYS")?,
            argv: gc.string(b"ARGV")?,
            ok: gc.string(b"ok")?,
            err: gc.string(b"err")?,
            double: gc.string(b"double")?,
            big_number: gc.string(b"big_number")?,
            verbatim_string: gc.string(b"verbatim_string")?,
            format: gc.string(b"format")?,
            string: gc.string(b"string")?,
            map: gc.string(b"map")?,
            set: gc.string(b"set")?,
            metatable: gc.string(b"__metatable")?,
            tostring: gc.string(b"__tostring")?,
        })
    }
}

struct Builder<'a> {
    gc: &'a mut Gc,
    natives: Vec<Native>,
}

impl Builder<'_> {
    fn globals(&mut self, names: &Names) -> LuaResult<TableRef> {
        let globals = self.table(base::FUNCTIONS)?;
        self.put(globals, "_G", Val::Table(globals))?;
        self.strings(globals, &[("_VERSION", "Lua 5.1")])?;
        self.gc.set(globals, names.keys, Val::Bool(false))?;
        self.gc.set(globals, names.argv, Val::Bool(false))?;

        self.library(globals, "bit", bit::FUNCTIONS)?;
        self.library(globals, "coroutine", coroutine::FUNCTIONS)?;
        self.library(globals, "struct", structs::FUNCTIONS)?;
        self.library(globals, "table", table::FUNCTIONS)?;
        let cjson = self.library(globals, "cjson", json::FUNCTIONS)?;
        self.strings(cjson, &[("_NAME", "cjson"), ("_VERSION", "2.1.0")])?;
        self.put(cjson, "null", json::NULL)?;
        let cmsgpack = self.library(globals, "cmsgpack", msgpack::FUNCTIONS)?;
        self.strings(cmsgpack, &[("_NAME", "cmsgpack"), ("_VERSION", "lua-cmsgpack 0.4.0")])?;
        let math = self.library(globals, "math", math::FUNCTIONS)?;
        self.numbers(math, math::CONSTANTS)?;
        let redis = self.library(globals, "redis", redis::FUNCTIONS)?;
        self.numbers(redis, redis::LOG_LEVELS)?;
        self.numbers(redis, redis::REPLICATION)?;
        self.version(redis)?;
        self.put(globals, VALKEY_NAME, Val::Table(redis))?;
        let string = self.library(globals, "string", string::FUNCTIONS)?;
        self.gc.type_metatables[type_tag(names.string)] = Some(self.wrap("__index", string)?);
        Ok(globals)
    }

    fn version(&mut self, table: TableRef) -> LuaResult<()> {
        let (text, number) = redis::VERSION;
        self.strings(table, &[("REDIS_VERSION", text)])?;
        self.numbers(table, &[("REDIS_VERSION_NUM", number.into())])
    }

    fn library(&mut self, into: TableRef, name: &str, functions: Functions) -> LuaResult<TableRef> {
        let library = self.table(functions)?;
        self.put(into, name, Val::Table(library)).map(|()| library)
    }

    fn table(&mut self, functions: Functions) -> LuaResult<TableRef> {
        let table = self.gc.alloc_table(0, 0)?;
        for &(name, native) in functions {
            let function = self.function(native)?;
            self.put(table, name, function)?;
        }
        Ok(table)
    }

    /// A table that holds only `inner`.
    fn wrap(&mut self, name: &str, inner: TableRef) -> LuaResult<TableRef> {
        let table = self.table(&[])?;
        self.put(table, name, Val::Table(inner)).map(|()| table)
    }

    fn function(&mut self, native: Native) -> LuaResult<Val> {
        self.natives.push(native);
        self.gc.native_function(self.natives.len() - 1, &[])
    }

    fn numbers(&mut self, table: TableRef, entries: &[(&str, f64)]) -> LuaResult<()> {
        entries.iter().try_for_each(|&(name, number)| self.put(table, name, Val::Num(number)))
    }

    fn strings(&mut self, table: TableRef, entries: &[(&str, &str)]) -> LuaResult<()> {
        entries.iter().try_for_each(|(name, text)| {
            let text = self.gc.string(text.as_bytes())?;
            self.put(table, name, text)
        })
    }

    fn put(&mut self, table: TableRef, name: &str, value: Val) -> LuaResult<()> {
        let name = self.gc.string(name.as_bytes())?;
        self.gc.set(table, name, value)
    }
}

fn set_readonly(gc: &mut Gc, table: TableRef, readonly: bool) {
    if let Some(table) = gc.tables.get_mut(table) {
        table.readonly = readonly;
    }
}

fn missing_global(frame: &mut Frame) -> Returns {
    Err(match frame.lua.gc.text(frame.arg(2)) {
        Some(name) => frame.error(format!(
            "Script attempted to access nonexistent global variable '{}'",
            excerpt(&name)
        )),
        None => frame.error("Second argument to luaProtectedTableError must be a string or number"),
    })
}
