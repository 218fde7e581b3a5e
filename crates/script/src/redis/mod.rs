//! The `redis` table.

mod command;
pub(crate) mod library;
pub(crate) mod reply;

use sealkv_lua::number::to_integer;
use sealkv_lua::{Buffer, Error, Flow, Frame, Functions, Result, Returns, Value, before_nul};
use sealkv_resp::Protocol;

use crate::Digest;
use crate::session::{self, Context};

pub(crate) const VERSION: (&str, u32) = ("7.4.0", 0x07_04_00);

pub(crate) const COMMANDS: session::Functions = &[
    ("call", command::call),
    ("pcall", command::pcall),
    ("acl_check_cmd", command::acl_check_cmd),
    ("setresp", setresp),
];

pub(crate) const FUNCTIONS: Functions = &[
    ("error_reply", error_reply),
    ("status_reply", status_reply),
    ("sha1hex", sha1hex),
    ("log", log),
    ("set_repl", set_repl),
    ("replicate_commands", |frame| frame.give(true)),
    // There is no debugger, so these do as they do in Redis outside one.
    ("breakpoint", |frame| frame.give(false)),
    ("debug", |_| Ok(Flow::Return(0))),
];

/// All that a library may call at its top level.
pub(crate) const AT_LOAD: session::Functions =
    &[("register_function", library::register), ("log", |frame, _| log(frame))];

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
    if frame.count != 1 || frame.arg(1).as_string().is_none() {
        return give_error(frame, "wrong number or type of arguments");
    }
    let text = frame.build(|frame, out| {
        let text = frame.text(1)?;
        frame.spend(text.len() / 2)?;
        let text = before_nul(&text);
        write_error(text.strip_prefix(b"-").unwrap_or(text), out)
    })?;
    single(frame, "err", text).and_then(|table| frame.give(table))
}

fn status_reply(frame: &mut Frame) -> Returns {
    if frame.count != 1 || frame.arg(1).as_string().is_none() {
        return give_error(frame, "wrong number or type of arguments");
    }
    single(frame, "ok", frame.arg(1)).and_then(|table| frame.give(table))
}

fn sha1hex(frame: &mut Frame) -> Returns {
    if frame.count != 1 {
        return Err(raise(frame, "wrong number of arguments"));
    }
    let text = frame.lua.heap.text(frame.arg(1));
    let text = text.as_deref().unwrap_or_default();
    frame.spend(100 + text.len())?;
    frame.give_string(Digest::of(text).as_str().as_bytes())
}

fn setresp(frame: &mut Frame, run: &mut Context) -> Returns {
    run.session.protocol = match (frame.count, first_integer(frame)) {
        (1, Some(2)) => Protocol::Resp2,
        (1, Some(3)) => Protocol::Resp3,
        (1, _) => return Err(raise(frame, "RESP version must be 2 or 3.")),
        _ => return Err(raise(frame, "redis.setresp() requires one argument.")),
    };
    Ok(Flow::Return(0))
}

/// Only checks its arguments: the host can read the log, and a message could hold any key or value.
fn log(frame: &mut Frame) -> Returns {
    match (frame.count, first_integer(frame)) {
        (..2, _) => Err(raise(frame, "redis.log() requires two arguments or more.")),
        (_, None) => Err(raise(frame, "First argument must be a number (log level).")),
        (_, Some(0..=3)) => Ok(Flow::Return(0)),
        _ => Err(raise(frame, "Invalid debug level.")),
    }
}

/// Only checks its argument: every write is journaled.
fn set_repl(frame: &mut Frame) -> Returns {
    const INVALID: &str =
        "Invalid replication flags. Use REPL_AOF, REPL_REPLICA, REPL_ALL or REPL_NONE.";
    match (frame.count, first_integer(frame)) {
        (1, None | Some(0..=3)) => Ok(Flow::Return(0)),
        (1, _) => Err(raise(frame, INVALID)),
        _ => Err(raise(frame, "redis.set_repl() requires one argument.")),
    }
}

fn first_integer(frame: &Frame) -> Option<i64> {
    frame.lua.heap.number(frame.arg(1)).map(to_integer)
}

fn give_error(frame: &mut Frame, text: &str) -> Returns {
    let table = error_table(frame, format!("ERR {text}").as_bytes())?;
    frame.give(table)
}

/// Redis raises these as tables, so they name no line.
fn raise(frame: &mut Frame, text: &str) -> Error {
    error_table(frame, format!("ERR {text}").as_bytes()).map_or_else(|error| error, Error::Thrown)
}

fn error_table(frame: &mut Frame, text: &[u8]) -> Result<Value> {
    let text = frame.build(|_, out| write_error(text, out))?;
    single(frame, "err", text)
}

fn single(frame: &mut Frame, name: &str, value: Value) -> Result<Value> {
    let name = frame.lua.heap.string(name.as_bytes())?;
    frame.lua.heap.single(name, value).map(Value::from)
}

/// The first word is the error's kind, which is `ERR` if there is only one.
fn write_error(text: &[u8], out: &mut Buffer) -> Result<()> {
    let (kind, rest) = match text.iter().position(|&byte| byte == b' ') {
        Some(space) => text.split_at(space + 1),
        None => (&b"ERR "[..], text),
    };
    out.extend(kind)?;
    out.extend(trim_line_ends(rest))
}

fn trim_line_ends(mut text: &[u8]) -> &[u8] {
    while let [b'\r' | b'\n', rest @ ..] | [rest @ .., b'\r' | b'\n'] = text {
        text = rest;
    }
    text
}
