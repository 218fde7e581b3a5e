//! Reading and making Lua values. Nothing here runs a metamethod or the collector.

use rilua::LuaResult;
use rilua::error::runtime_error;
use rilua::vm::closure::{Closure, LuaClosure, RustClosure, RustFn};
use rilua::vm::gc::arena::GcRef;
use rilua::vm::number::FORMAT_STEPS;
use rilua::vm::proto::ProtoRef;
use rilua::vm::state::Gc;
use rilua::vm::string::Bytes;
use rilua::vm::table::Table;
use rilua::vm::value::Val;

pub(crate) type TableRef = GcRef<Table>;

/// The interpreter's heap, as the libraries use it.
pub(crate) trait Heap {
    fn string(&mut self, bytes: &[u8]) -> LuaResult<Val>;

    /// The content of a string.
    fn bytes(&self, value: Val) -> Option<Bytes>;

    /// The content of a string, or a number as Lua prints it.
    fn text(&self, value: Val) -> Option<Bytes>;

    fn get(&self, table: TableRef, key: Val) -> Val;

    fn get_at(&self, table: TableRef, index: i64) -> Val {
        self.get(table, Val::Num(index as f64))
    }

    fn set(&mut self, table: TableRef, key: Val, value: Val) -> LuaResult<()>;

    fn set_at(&mut self, table: TableRef, index: i64, value: Val) -> LuaResult<()> {
        self.set(table, Val::Num(index as f64), value)
    }

    /// As the `#` operator.
    fn len(&self, table: TableRef) -> i64;

    /// The entry after `key`, or the first after nil.
    fn next(&self, table: TableRef, key: Val) -> LuaResult<Option<(Val, Val)>>;

    /// Every entry. The table must not change meanwhile.
    fn entries(&self, table: TableRef) -> impl Iterator<Item = LuaResult<(Val, Val)>> {
        let mut last = Some(Val::Nil);
        std::iter::from_fn(move || {
            let entry = self.next(table, last.take()?).transpose()?;
            last = entry.as_ref().ok().map(|&(key, _)| key);
            Some(entry)
        })
    }

    fn metatable(&self, value: Val) -> Option<TableRef>;

    /// Does not ask whether the table is read-only.
    fn set_metatable(&mut self, table: TableRef, metatable: Option<TableRef>);

    /// A new table with one entry.
    fn single(&mut self, key: Val, value: Val) -> LuaResult<Val>;

    /// A function for code that has none yet.
    fn lua_function(&mut self, code: &mut ProtoRef, globals: TableRef) -> LuaResult<Val>;

    fn native_function(&mut self, func: RustFn, upvalues: &[Val]) -> LuaResult<Val>;
}

impl Heap for Gc {
    fn string(&mut self, bytes: &[u8]) -> LuaResult<Val> {
        self.intern_string(bytes).map(Val::Str)
    }

    fn bytes(&self, value: Val) -> Option<Bytes> {
        let Val::Str(string) = value else { return None };
        Some(self.string_arena.get(string)?.bytes())
    }

    fn text(&self, value: Val) -> Option<Bytes> {
        let Val::Num(_) = value else { return self.bytes(value) };
        self.meter.work(FORMAT_STEPS);
        Some(Bytes::Short(value.to_string().as_bytes().into()))
    }

    fn get(&self, table: TableRef, key: Val) -> Val {
        self.meter.work(1);
        self.tables.get(table).map_or(Val::Nil, |table| table.get(key, &self.string_arena))
    }

    fn set(&mut self, table: TableRef, key: Val, value: Val) -> LuaResult<()> {
        self.meter.spend(1)?;
        let table = self.tables.get_mut(table).ok_or_else(|| runtime_error("invalid table"))?;
        table.raw_set(key, value, &self.string_arena)
    }

    fn len(&self, table: TableRef) -> i64 {
        self.tables.get(table).map_or(0, |table| table.len(&self.string_arena) as i64)
    }

    fn next(&self, table: TableRef, key: Val) -> LuaResult<Option<(Val, Val)>> {
        self.meter.spend(1)?;
        self.tables.get(table).map_or(Ok(None), |table| table.next(key, &self.string_arena))
    }

    fn metatable(&self, value: Val) -> Option<TableRef> {
        match value {
            Val::Table(table) => self.tables.get(table)?.metatable(),
            other => self.type_metatables[rilua::vm::metatable::type_tag(other)],
        }
    }

    fn set_metatable(&mut self, table: TableRef, metatable: Option<TableRef>) {
        if let Some(table) = self.tables.get_mut(table) {
            table.set_metatable(metatable);
        }
    }

    fn single(&mut self, key: Val, value: Val) -> LuaResult<Val> {
        let table = self.alloc_table(0, 1)?;
        self.set(table, key, value)?;
        Ok(Val::Table(table))
    }

    fn lua_function(&mut self, code: &mut ProtoRef, globals: TableRef) -> LuaResult<Val> {
        self.bind(code)?;
        let closure = LuaClosure::new(ProtoRef::clone(code), globals);
        self.alloc_closure(Closure::Lua(closure)).map(Val::Function)
    }

    fn native_function(&mut self, func: RustFn, upvalues: &[Val]) -> LuaResult<Val> {
        let closure = RustClosure { func, upvalues: upvalues.to_vec() };
        self.alloc_closure(Closure::Rust(closure)).map(Val::Function)
    }
}

/// What C sees of a string.
pub(crate) fn before_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// A cast as x86 makes it in Redis: what is out of range becomes the least integer.
pub(crate) fn to_integer(number: f64) -> i64 {
    if number < i64::MAX as f64 { number as i64 } else { i64::MIN }
}

/// The same for an unsigned integer, to which negative numbers wrap around.
pub(crate) fn to_unsigned(number: f64) -> u64 {
    let half = i64::MAX as f64;
    if number >= half {
        to_integer(number - half) as u64 ^ 1 << 63
    } else {
        to_integer(number) as u64
    }
}
