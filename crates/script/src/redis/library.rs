//! Function libraries.
//!
//! What a library registers is kept in a Lua table, where it is charged and kept alive like any
//! other value. It maps each name in lowercase to a list of the four fields below.

use rilua::LuaResult;
use rilua::vm::meter::allocation_size;
use rilua::vm::proto::ProtoRef;
use rilua::vm::state::{Gc, LuaState};
use rilua::vm::string::Bytes;
use rilua::vm::value::Val;

use super::raise;
use crate::frame::{Frame, Returns};
use crate::heap::{Heap, TableRef};
use crate::run::Run;
use crate::shebang::{BAD_NAME, valid_name};
use crate::{Cause, Failure, Flags, Function};

/// The named arguments of `register_function`.
const FIELDS: [&str; 4] = ["function_name", "callback", "description", "flags"];
type Fields = [Val; 4];

/// Runs a library's top level, and returns its functions.
pub(crate) fn load(
    lua: &mut LuaState,
    run: &Run,
    code: &mut ProtoRef,
) -> Result<TableRef, Failure> {
    let (environment, functions) = (run.environment, lua.gc.alloc_table(0, 0)?);
    lua.gc.pin(Val::Table(functions))?;
    let top_level = lua.gc.lua_function(code, environment.library_globals)?;

    run.registered.set(Some(functions));
    lua.gc.set_metatable(environment.library_globals, Some(environment.while_loading));
    Frame::new(lua, run).call(top_level, &[]).map_err(|error| {
        let Failure { cause, message } = run.failure(lua, error);
        let cause = if cause == Cause::Raised { Cause::Invalid } else { cause };
        Failure::new(cause, &[b"ERR Error registering functions: ", &message, b""])
    })?;
    lua.gc.set_metatable(environment.library_globals, Some(environment.once_loaded));
    run.registered.set(None);

    match lua.gc.next(functions, Val::Nil)? {
        Some(_) => Ok(functions),
        None => Err(Failure::invalid("No functions registered", b"")),
    }
}

/// The function that has `name` in any case, and its own spelling of that.
pub(crate) fn find(
    gc: &mut Gc,
    functions: TableRef,
    name: &[u8],
) -> LuaResult<Option<(Bytes, Val)>> {
    let Some(name) = valid_name(name) else { return Ok(None) };
    let key = gc.string(name.to_ascii_lowercase().as_bytes())?;
    let [name, callback, ..] = fields(gc, gc.get(functions, key));
    Ok(gc.bytes(name).map(|name| (name, callback)))
}

pub(crate) fn describe(gc: &Gc, functions: TableRef) -> LuaResult<Vec<Function>> {
    let mut described = Vec::new();
    for entry in gc.entries(functions) {
        let [name, _, description, flags] = fields(gc, entry?.1);
        let name = gc.bytes(name).and_then(|name| valid_name(&name).map(String::from));
        let (name, description) = (name.unwrap_or_default(), gc.text(description));
        gc.meter.take(allocation_size(name.len()))?;
        let description = description.map(|text| {
            let mut copy = Vec::new();
            gc.meter.grow_to(&mut copy, text.len())?;
            copy.extend_from_slice(&text);
            LuaResult::Ok(copy)
        });
        let flags = Flags::from_bits(flags.as_number().unwrap_or(0.0) as u8);
        gc.meter.reserve(&mut described, 1)?;
        described.push(Function { name, description: description.transpose()?, flags });
    }
    described.sort_unstable_by(|first, second| first.name.cmp(&second.name));
    Ok(described)
}

pub(super) fn register(frame: &mut Frame) -> Returns {
    let Some(functions) = frame.run.registered.get() else {
        return Err(raise(
            frame,
            "redis.register_function can only be called on FUNCTION LOAD command",
        ));
    };
    let fields = match (frame.count, frame.arg(1)) {
        (1, Val::Table(named)) => named_arguments(frame, named)?,
        (1, _) => {
            let text = "calling redis.register_function with a single argument is only applicable \
                to Lua table (representing named arguments).";
            return Err(raise(frame, text));
        }
        (2, name @ (Val::Str(_) | Val::Num(_))) => match frame.arg(2) {
            callback @ Val::Function(_) => [name, callback, Val::Nil, Val::Nil],
            _ => {
                return Err(raise(
                    frame,
                    "second argument to redis.register_function must be a function",
                ));
            }
        },
        (2, _) => {
            return Err(raise(frame, "first argument to redis.register_function must be a string"));
        }
        _ => return Err(raise(frame, "wrong number of arguments to redis.register_function")),
    };
    let name = frame.lua.gc.text(fields[0]);
    let Some(name) = name.as_deref().and_then(valid_name) else {
        return Err(raise(frame, BAD_NAME));
    };
    let key = frame.lua.gc.string(name.to_ascii_lowercase().as_bytes())?;
    if !frame.lua.gc.get(functions, key).is_nil() {
        return Err(raise(frame, "Function already exists in the library"));
    }
    let gc = &mut *frame.lua.gc;
    let list = gc.alloc_table(FIELDS.len(), 0)?;
    let fields = [gc.string(name.as_bytes())?, fields[1], fields[2], fields[3]];
    fields.into_iter().zip(1..).try_for_each(|(value, at)| gc.set_at(list, at, value))?;
    gc.set(functions, key, Val::Table(list)).map(|()| 0)
}

fn named_arguments(frame: &mut Frame, named: TableRef) -> LuaResult<Fields> {
    let (mut fields, mut last) = ([Val::Nil; 4], Val::Nil);
    while let Some((key, value)) = frame.lua.gc.next(named, last)? {
        last = key;
        let Some(key) = frame.lua.gc.text(key) else {
            return Err(raise(
                frame,
                "named argument key given to redis.register_function is not a string",
            ));
        };
        let Some(at) = FIELDS.iter().position(|name| key.eq_ignore_ascii_case(name.as_bytes()))
        else {
            return Err(raise(frame, "unknown argument given to redis.register_function"));
        };
        fields[at] = match (FIELDS[at], value) {
            ("function_name" | "description", Val::Str(_) | Val::Num(_)) => value,
            ("callback", Val::Function(_)) => value,
            ("flags", Val::Table(list)) => Val::Num(flags(frame, list)?.bits().into()),
            ("flags", _) => {
                let text = "flags argument to redis.register_function must be a table \
                    representing function flags";
                return Err(raise(frame, text));
            }
            (name, _) => {
                let kind = if name == "callback" { "function" } else { "string" };
                let text =
                    format!("{name} argument given to redis.register_function must be a {kind}");
                return Err(raise(frame, &text));
            }
        };
    }
    match fields {
        [Val::Nil, ..] => {
            Err(raise(frame, "redis.register_function must get a function name argument"))
        }
        [_, Val::Nil, ..] => {
            Err(raise(frame, "redis.register_function must get a callback argument"))
        }
        _ => Ok(fields),
    }
}

fn flags(frame: &mut Frame, list: TableRef) -> LuaResult<Flags> {
    let mut flags = Flags::default();
    for at in 1.. {
        frame.spend(1)?;
        let flag = frame.lua.gc.get_at(list, at);
        if flag.is_nil() {
            break;
        }
        let flag = frame.lua.gc.bytes(flag);
        if flag.and_then(|flag| flags.set(|name| flag.eq_ignore_ascii_case(name))).is_none() {
            return Err(raise(frame, "unknown flag given"));
        }
    }
    Ok(flags)
}

fn fields(gc: &Gc, list: Val) -> Fields {
    let Val::Table(list) = list else { return [Val::Nil; 4] };
    [1, 2, 3, 4].map(|at| gc.get_at(list, at))
}
