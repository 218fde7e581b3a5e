//! The global functions.

use rilua::error::{excerpt, runtime_error};
use rilua::vm::callinfo::LUA_MULTRET;
use rilua::vm::execute::{coerce_to_number, get_where, val_to_string_bytes};
use rilua::vm::table::READONLY;
use rilua::vm::value::Val;
use rilua::{LuaError, LuaResult, compiler};

use crate::environment::Functions;
use crate::frame::{Frame, Returns};
use crate::heap::{Heap, before_nul};
use crate::limits::CATCH_STEPS;

pub(crate) const FUNCTIONS: Functions = &[
    ("assert", assert),
    ("collectgarbage", collectgarbage),
    ("error", error),
    ("gcinfo", |frame| frame.give_number((frame.lua.gc.meter.used() >> 10) as f64)),
    ("getmetatable", getmetatable),
    ("ipairs", |frame| iterate(frame, frame.run.environment.next_index, Val::Num(0.0))),
    ("load", load),
    ("loadstring", loadstring),
    ("next", next),
    ("pairs", |frame| iterate(frame, frame.run.environment.next, Val::Nil)),
    ("pcall", pcall),
    ("rawequal", |frame| frame.give(&[Val::Bool(frame.any(1)? == frame.any(2)?)])),
    ("rawget", |frame| frame.give(&[frame.lua.gc.get(frame.table(1)?, frame.any(2)?)])),
    ("rawset", rawset),
    ("select", select),
    ("setmetatable", setmetatable),
    ("tonumber", tonumber),
    ("tostring", tostring),
    ("type", |frame| frame.give_string(frame.any(1)?.type_name().as_bytes())),
    ("unpack", unpack),
    ("xpcall", xpcall),
];

fn assert(frame: &mut Frame) -> Returns {
    if frame.any(1)?.is_truthy() {
        return Ok(frame.count);
    }
    let text = frame.optional_text(2)?;
    let text = before_nul(text.as_deref().unwrap_or(b"assertion failed!"));
    Err(frame.error_with(text))
}

fn error(frame: &mut Frame) -> Returns {
    let level = frame.int_or(2, 1)?;
    let Some(text) = frame.lua.gc.text(frame.arg(1)).filter(|_| level > 0) else {
        return Err(LuaError::Thrown(frame.arg(1)));
    };
    Err(frame.throw(&[get_where(frame.lua, level as u32).as_bytes(), &text]))
}

fn pcall(frame: &mut Frame) -> Returns {
    frame.any(1)?;
    // The function is called above a slot for the outcome.
    let at = frame.lua.base;
    frame.push(Val::Nil)?;
    frame.lua.stack.copy_within(at..at + frame.count, at + 1);
    frame.lua.stack_set(at, Val::Bool(true));
    let Some(error) = protected(frame, at + 1)? else { return Ok(frame.lua.top - at) };
    // Scripts from before Redis 7 expect a command's error as a string.
    let text = match error {
        Val::Table(table) => frame.lua.gc.get(table, frame.run.environment.names.err),
        _ => Val::Nil,
    };
    let is_text = matches!(text, Val::Str(_) | Val::Num(_));
    frame.give(&[Val::Bool(false), if is_text { text } else { error }])
}

/// With no debug library a handler cannot see the frames that failed, so they go first.
fn xpcall(frame: &mut Frame) -> Returns {
    let (handler, at) = (frame.any(2)?, frame.lua.top);
    frame.give(&[Val::Bool(true), frame.arg(1)])?;
    let Some(error) = protected(frame, at + 1)? else { return Ok(frame.lua.top - at) };
    frame.lua.stack_set(at, Val::Bool(false));
    frame.give(&[handler, error])?;
    match protected(frame, at + 1)? {
        None => frame.push(Val::Nil)?,
        Some(_) => frame.give_string(b"error in error handling").map(drop)?,
    }
    frame.lua.top = at + 2;
    Ok(2)
}

/// Calls the function in slot `at`, and returns its error if it raises one.
fn protected(frame: &mut Frame, at: usize) -> LuaResult<Option<Val>> {
    let own = frame.lua.ci;
    match frame.lua.call_function(at, LUA_MULTRET) {
        Ok(()) => Ok(None),
        Err(error) => catch(frame, error, own, at).map(Some),
    }
}

/// Returns to the frame `own`, with `top` slots. A limit or the host's word cannot be caught.
pub(super) fn catch(frame: &mut Frame, error: LuaError, own: usize, top: usize) -> LuaResult<Val> {
    let value = match error {
        LuaError::Thrown(value) => value,
        LuaError::Runtime(error) => frame.lua.gc.string(error.message.as_bytes())?,
        fatal => return Err(fatal),
    };
    let lua = &mut *frame.lua;
    lua.close_upvalues(top);
    (lua.ci, lua.base, lua.top) = (own, lua.call_stack[own].base, top);
    frame.spend(CATCH_STEPS).map(|()| value)
}

fn iterate(frame: &mut Frame, iterator: Val, start: Val) -> Returns {
    frame.give(&[iterator, Val::Table(frame.table(1)?), start])
}

pub(crate) fn next(frame: &mut Frame) -> Returns {
    match frame.lua.gc.next(frame.table(1)?, frame.arg(2))? {
        Some((key, value)) => frame.give(&[key, value]),
        None => frame.give(&[Val::Nil]),
    }
}

pub(crate) fn next_index(frame: &mut Frame) -> Returns {
    let index = frame.int(2)? + 1;
    match frame.lua.gc.get_at(frame.table(1)?, index) {
        Val::Nil => Ok(0),
        value => frame.give(&[Val::Num(index as f64), value]),
    }
}

fn rawset(frame: &mut Frame) -> Returns {
    let (table, key, value) = (frame.table(1)?, frame.any(2)?, frame.any(3)?);
    frame.lua.gc.set(table, key, value)?;
    frame.give(&[Val::Table(table)])
}

fn getmetatable(frame: &mut Frame) -> Returns {
    let value = frame.any(1)?;
    match metafield(frame, value, frame.run.environment.names.metatable) {
        Val::Nil => frame.give(&[frame.lua.gc.metatable(value).map_or(Val::Nil, Val::Table)]),
        disguise => frame.give(&[disguise]),
    }
}

fn setmetatable(frame: &mut Frame) -> Returns {
    let table = frame.table(1)?;
    let metatable = match frame.arg(2) {
        Val::Table(metatable) => Some(metatable),
        Val::Nil if frame.count >= 2 => None,
        _ => return Err(frame.bad_argument(2, "nil or table expected")),
    };
    if !metafield(frame, frame.arg(1), frame.run.environment.names.metatable).is_nil() {
        return Err(frame.error("cannot change a protected metatable"));
    }
    if frame.lua.gc.tables.get(table).is_some_and(|table| table.readonly) {
        return Err(runtime_error(READONLY));
    }
    frame.lua.gc.set_metatable(table, metatable);
    frame.give(&[Val::Table(table)])
}

fn metafield(frame: &Frame, value: Val, name: Val) -> Val {
    frame.lua.gc.metatable(value).map_or(Val::Nil, |metatable| frame.lua.gc.get(metatable, name))
}

fn select(frame: &mut Frame) -> Returns {
    let count = frame.count as i64;
    if frame.lua.gc.bytes(frame.arg(1)).is_some_and(|text| text.starts_with(b"#")) {
        return frame.give_number((count - 1) as f64);
    }
    let first = frame.int(1)?;
    let first = if first < 0 { count + first } else { first.min(count) };
    frame.require(first >= 1, 1, "index out of range")?;
    Ok((count - first) as usize)
}

fn unpack(frame: &mut Frame) -> Returns {
    let table = frame.table(1)?;
    let (first, last) = (frame.int_or(2, 1)?, frame.int_or(3, frame.lua.gc.len(table))?);
    let count = usize::try_from(last - first + 1).unwrap_or(0);
    if !frame.has_room(count) {
        return Err(frame.error("too many results to unpack"));
    }
    (first..=last).try_for_each(|at| frame.push(frame.lua.gc.get_at(table, at)))?;
    Ok(count)
}

fn tonumber(frame: &mut Frame) -> Returns {
    let number = match frame.int_or(2, 10)? {
        10 => coerce_to_number(frame.any(1)?, frame.lua.gc),
        base => {
            let text = frame.text(1)?;
            frame.require((2..=36).contains(&base), 2, "base out of range")?;
            frame.spend(text.len())?;
            unsigned(before_nul(&text).trim_ascii(), base as u32).map(|number| number as f64)
        }
    };
    frame.give(&[number.map_or(Val::Nil, Val::Num)])
}

/// As `strtoul`, which saturates, and wraps a negative number around.
fn unsigned(text: &[u8], base: u32) -> Option<u64> {
    let digits = match text {
        [b'+' | b'-', rest @ ..] | rest => rest,
    };
    let digits = match digits {
        [b'0', b'x' | b'X', rest @ ..] if base == 16 => rest,
        all => all,
    };
    let mut number = Some(0u64).filter(|_| !digits.is_empty()).map(Some)?;
    for &digit in digits {
        let digit = char::from(digit).to_digit(base)?;
        number =
            number.and_then(|number| number.checked_mul(base.into())?.checked_add(digit.into()));
    }
    Some(
        number.map_or(
            u64::MAX,
            |number| if text[0] == b'-' { number.wrapping_neg() } else { number },
        ),
    )
}

fn tostring(frame: &mut Frame) -> Returns {
    let value = frame.any(1)?;
    match (metafield(frame, value, frame.run.environment.names.tostring), value) {
        (Val::Nil, Val::Str(_)) => frame.give(&[value]),
        (Val::Nil, _) => {
            frame.spend(rilua::vm::number::FORMAT_STEPS)?;
            frame.give_string(value.to_string().as_bytes())
        }
        (method, _) => frame.call(method, &[value]).and_then(|text| frame.give(&[text])),
    }
}

/// The collector cannot be stopped or tuned, since the limit on memory depends on it.
fn collectgarbage(frame: &mut Frame) -> Returns {
    const OPTIONS: [&str; 7] =
        ["collect", "step", "count", "stop", "restart", "setpause", "setstepmul"];
    let option = if frame.arg(1).is_nil() { 0 } else { frame.option(1, &OPTIONS)? };
    match OPTIONS[option] {
        "collect" => frame.lua.full_gc().and_then(|()| frame.give_number(0.0)),
        "step" => frame.lua.full_gc().and_then(|()| frame.give(&[Val::Bool(true)])),
        "count" => frame.give_number(frame.lua.gc.meter.used() as f64 / 1024.0),
        "stop" | "restart" => frame.give_number(0.0),
        _ => frame.give_number(200.0),
    }
}

fn loadstring(frame: &mut Frame) -> Returns {
    let (source, name) = (frame.text(1)?, frame.optional_text(2)?);
    compile(frame, &source, name.as_deref().unwrap_or(&source))
}

fn load(frame: &mut Frame) -> Returns {
    let (reader, name, at) = (frame.function(1)?, frame.optional_text(2)?, frame.lua.top);
    let mut source = frame.scratch();
    loop {
        frame.lua.top = at;
        frame.push(reader)?;
        if let Some(error) = protected(frame, at)? {
            return frame.give(&[Val::Nil, error]);
        }
        let len = source.len();
        match if frame.lua.top > at { frame.lua.stack_get(at) } else { Val::Nil } {
            piece @ (Val::Nil | Val::Str(_) | Val::Num(_)) => {
                val_to_string_bytes(piece, frame.lua.gc, &mut source)?
            }
            _ => {
                return refuse(
                    frame,
                    frame.error("reader function must return a string").to_string().as_bytes(),
                );
            }
        }
        if source.len() == len {
            return compile(frame, &source, name.as_deref().unwrap_or(b"=(load)"));
        }
    }
}

/// There is no way to load bytecode. The code stays charged until the run ends.
fn compile(frame: &mut Frame, source: &[u8], name: &[u8]) -> Returns {
    let meter = frame.meter();
    let used = meter.used();
    let compiled = compiler::compile(source, &excerpt(name), &meter);
    meter.settle(used);
    match compiled {
        Ok(mut code) => {
            meter.take(code.heap_size())?;
            let function = frame.lua.gc.lua_function(&mut code, frame.run.environment.globals)?;
            frame.give(&[function])
        }
        Err(LuaError::Syntax(error)) => refuse(frame, &error.to_lua_bytes()),
        Err(fatal) => Err(fatal),
    }
}

fn refuse(frame: &mut Frame, why: &[u8]) -> Returns {
    let why = frame.lua.gc.string(why)?;
    frame.give(&[Val::Nil, why])
}
