//! The `redis` table.

mod command;
pub(crate) mod library;
pub(crate) mod reply;

use rilua::vm::execute::coerce_to_number;
use rilua::vm::value::Val;
use rilua::{LuaError, LuaResult};
use sealkv_resp::Protocol;

use crate::Digest;
use crate::environment::Functions;
use crate::frame::{Frame, Returns};
use crate::heap::{Heap, before_nul, to_integer};

pub(crate) const VERSION: (&str, u32) = ("7.2.0", 0x07_02_00);

pub(crate) const FUNCTIONS: Functions = &[
    ("call", command::call),
    ("pcall", command::pcall),
    ("acl_check_cmd", command::acl_check_cmd),
    ("error_reply", error_reply),
    ("status_reply", status_reply),
    ("sha1hex", sha1hex),
    ("setresp", setresp),
    ("log", log),
    ("set_repl", set_repl),
    ("replicate_commands", |frame| frame.give(&[Val::Bool(true)])),
    // There is no debugger, so these do as they do in Redis outside one.
    ("breakpoint", |frame| frame.give(&[Val::Bool(false)])),
    ("debug", |_| Ok(0)),
];

/// All that a library may call at its top level.
pub(crate) const AT_LOAD: Functions = &[("register_function", library::register), ("log", log)];

pub(crate) const LOG_LEVELS: &[(&str, f64)] =
    &[("LOG_DEBUG", 0.0), ("LOG_VERBOSE", 1.0), ("LOG_NOTICE", 2.0), ("LOG_WARNING", 3.0)];

pub(crate) const REPLICATION: &[(&str, f64)] = &[
    ("REPL_NONE", 0.0),
    ("REPL_AOF", 1.0),
    ("REPL_SLAVE", 2.0),
    ("REPL_REPLICA", 2.0),
    ("REPL_ALL", 3.0),
];

fn error_reply(frame: &mut Frame) -> Returns {
    let Some(text) = frame.lua.gc.bytes(frame.arg(1)).filter(|_| frame.count == 1) else {
        return give_error(frame, "wrong number or type of arguments");
    };
    frame.spend(text.len() / 4)?;
    let text = before_nul(&text);
    let table = error_table(frame, text.strip_prefix(b"-").unwrap_or(text))?;
    frame.give(&[table])
}

fn status_reply(frame: &mut Frame) -> Returns {
    let (1, text @ Val::Str(_)) = (frame.count, frame.arg(1)) else {
        return give_error(frame, "wrong number or type of arguments");
    };
    let table = frame.lua.gc.single(frame.run.environment.names.ok, text)?;
    frame.give(&[table])
}

fn sha1hex(frame: &mut Frame) -> Returns {
    if frame.count != 1 {
        return Err(raise(frame, "wrong number of arguments"));
    }
    let text = frame.lua.gc.text(frame.arg(1));
    let text = text.as_deref().unwrap_or_default();
    frame.spend(32 + text.len() / 4)?;
    frame.give_string(Digest::of(text).as_str().as_bytes())
}

fn setresp(frame: &mut Frame) -> Returns {
    frame.run.protocol.set(match (frame.count, first_integer(frame)) {
        (1, Some(2)) => Protocol::Resp2,
        (1, Some(3)) => Protocol::Resp3,
        (1, _) => return Err(raise(frame, "RESP version must be 2 or 3.")),
        _ => return Err(raise(frame, "redis.setresp() requires one argument.")),
    });
    Ok(0)
}

/// Only checks its arguments: the log is the host's, and a message could hold any key or value.
fn log(frame: &mut Frame) -> Returns {
    match (frame.count, first_integer(frame)) {
        (..2, _) => Err(raise(frame, "redis.log() requires two arguments or more.")),
        (_, None) => Err(raise(frame, "First argument must be a number (log level).")),
        (_, Some(0..=3)) => Ok(0),
        _ => Err(raise(frame, "Invalid debug level.")),
    }
}

/// Only checks its argument: every write is journaled.
fn set_repl(frame: &mut Frame) -> Returns {
    const INVALID: &str =
        "Invalid replication flags. Use REPL_AOF, REPL_REPLICA, REPL_ALL or REPL_NONE.";
    match (frame.count, first_integer(frame)) {
        (1, None | Some(0..=3)) => Ok(0),
        (1, _) => Err(raise(frame, INVALID)),
        _ => Err(raise(frame, "redis.set_repl() requires one argument.")),
    }
}

fn first_integer(frame: &Frame) -> Option<i64> {
    coerce_to_number(frame.arg(1), frame.lua.gc).map(to_integer)
}

fn give_error(frame: &mut Frame, text: &str) -> Returns {
    let table = error_table(frame, format!("ERR {text}").as_bytes())?;
    frame.give(&[table])
}

/// Redis raises these as tables, so they name no line.
fn raise(frame: &mut Frame, text: &str) -> LuaError {
    error_table(frame, format!("ERR {text}").as_bytes())
        .map_or_else(|error| error, LuaError::Thrown)
}

/// `{err = text}`. The first word is the error's kind, which is `ERR` if there is only one.
fn error_table(frame: &mut Frame, text: &[u8]) -> LuaResult<Val> {
    let (kind, rest) = match text.iter().position(|&byte| byte == b' ') {
        Some(space) => text.split_at(space + 1),
        None => (&b"ERR "[..], text),
    };
    let mut whole = frame.scratch();
    whole.extend(kind)?;
    whole.extend(trim_line_ends(rest))?;
    let text = frame.lua.gc.string(&whole)?;
    frame.lua.gc.single(frame.run.environment.names.err, text)
}

fn trim_line_ends(mut text: &[u8]) -> &[u8] {
    while let [b'\r' | b'\n', rest @ ..] | [rest @ .., b'\r' | b'\n'] = text {
        text = rest;
    }
    text
}
