//! Coroutines. One runs on top of its resumer's stacks, and is copied off them when it yields.

use std::mem::take;

use rilua::error::runtime_error;
use rilua::vm::callinfo::{CallInfo, LUA_MULTRET};
use rilua::vm::closure::{Closure, UpvalueState};
use rilua::vm::execute::execute;
use rilua::vm::gc::arena::GcRef;
use rilua::vm::state::{LuaState, LuaThread, ThreadStatus};
use rilua::vm::value::Val;
use rilua::{LuaError, LuaResult};

use super::base::catch;
use crate::environment::{Functions, RESUME_WRAPPED};
use crate::frame::{Frame, Returns};
use crate::heap::Heap;

pub(crate) const FUNCTIONS: Functions = &[
    ("create", |frame| create(frame).and_then(|thread| frame.give(&[thread]))),
    ("resume", resume),
    ("running", running),
    ("status", status),
    ("wrap", wrap),
    ("yield", yield_values),
];

type ThreadRef = GcRef<LuaThread>;

/// A coroutine that is running.
#[derive(Clone, Copy)]
pub(crate) struct Resumed {
    thread: ThreadRef,
    /// At any other depth there is a Rust function in between, which cannot be suspended.
    depth: u16,
}

fn create(frame: &mut Frame) -> LuaResult<Val> {
    let function = frame.arg(1);
    let is_lua = matches!(function, Val::Function(function)
        if frame.lua.gc.closures.get(function).is_some_and(Closure::is_lua));
    frame.require(is_lua, 1, "Lua function expected")?;
    let thread = frame.lua.gc.alloc_thread()?;
    let stack = frame.lua.gc.meter.filled(1, || function)?;
    state(frame.lua, thread)?.stack = stack;
    Ok(Val::Thread(thread))
}

fn wrap(frame: &mut Frame) -> Returns {
    let thread = create(frame)?;
    let function = frame.lua.gc.native_function(RESUME_WRAPPED, &[thread])?;
    frame.give(&[function])
}

fn running(frame: &mut Frame) -> Returns {
    frame.give(&[frame.run.resumed.get().map_or(Val::Nil, |resumed| Val::Thread(resumed.thread))])
}

fn status(frame: &mut Frame) -> Returns {
    let thread = thread_argument(frame)?;
    let name = status_name(frame, thread)?;
    frame.give_string(name.as_bytes())
}

fn yield_values(frame: &mut Frame) -> Returns {
    match frame.run.resumed.get() {
        Some(resumed) if resumed.depth == frame.lua.call_depth => Err(LuaError::Yield(0)),
        _ => Err(runtime_error("attempt to yield across metamethod/C-call boundary")),
    }
}

fn resume(frame: &mut Frame) -> Returns {
    let thread = thread_argument(frame)?;
    frame.push(Val::Bool(true))?;
    match run(frame, thread, 2)? {
        Ok(count) => Ok(count + 1),
        Err(error) => frame.give(&[Val::Bool(false), error]),
    }
}

/// The function that `wrap` returns.
pub(crate) fn resume_wrapped(frame: &mut Frame) -> Returns {
    let &mut [Val::Thread(thread)] = frame.upvalues() else { return Ok(0) };
    run(frame, thread, 1)?.map_err(|error| match frame.lua.gc.text(error) {
        Some(text) => frame.error_with(&text),
        None => LuaError::Thrown(error),
    })
}

/// Resumes `thread` with the arguments from `first`. It pushes its results, or fails with a value.
fn run(frame: &mut Frame, thread: ThreadRef, first: usize) -> LuaResult<Result<usize, Val>> {
    let name = status_name(frame, thread)?;
    if name != "suspended" {
        return frame.lua.gc.string(format!("cannot resume {name} coroutine").as_bytes()).map(Err);
    }
    let (own, origin) = (frame.lua.ci, frame.lua.top);
    frame.lua.call_depth += 1;
    let outer = frame.run.resumed.replace(Some(Resumed { thread, depth: frame.lua.call_depth }));
    let outcome = proceed(frame, thread, first);
    frame.run.resumed.set(outer);
    frame.lua.call_depth -= 1;

    state(frame.lua, thread)?.status = ThreadStatus::Dead;
    match outcome {
        Ok(()) => {}
        Err(LuaError::Yield(_)) => suspend(frame.lua, thread, own, origin)?,
        Err(error) => return catch(frame, error, own, origin).map(Err),
    }
    Ok(Ok(frame.lua.top - origin))
}

/// Puts a coroutine on the stacks, and runs it until all its frames have returned.
fn proceed(frame: &mut Frame, thread: ThreadRef, first: usize) -> LuaResult<()> {
    let (own, origin) = (frame.lua.ci, frame.lua.top);
    let arguments = frame.lua.base + first - 1..frame.lua.base + frame.count;
    let lua = &mut *frame.lua;
    lua.check_stack_overflow()?;
    let saved = state(lua, thread)?;
    let size = saved.heap_size();
    let (stack, calls) = (take(&mut saved.stack), take(&mut saved.call_stack));
    let upvalues = take(&mut saved.upvalues);
    saved.status = ThreadStatus::Running;

    let given = origin + stack.len();
    lua.top = given + arguments.len();
    lua.ensure_stack(calls.iter().map(|call| origin + call.top).fold(lua.top, usize::max))?;
    lua.stack[origin..given].copy_from_slice(&stack);
    lua.stack.copy_within(arguments, given);
    lua.gc.meter.reserve(&mut lua.open_upvalues, upvalues.len())?;
    for (upvalue, at) in upvalues {
        if let Some(closed) = lua.gc.upvalues.get_mut(upvalue) {
            // Another function may have set it in the meantime.
            lua.stack[origin + at] = closed.get(&[]);
            closed.state = UpvalueState::Open { stack_index: origin + at };
            lua.open_upvalues.push((upvalue, origin + at));
        }
    }
    let is_new = calls.is_empty();
    calls.into_iter().try_for_each(|call| lua.push_ci(moved(&call, |at| at + origin)))?;
    drop(stack);
    lua.gc.meter.give(size);

    // The innermost frame is that of `yield`, which now returns.
    let mut has_fixed_results = match is_new {
        true => lua.precall(origin, LUA_MULTRET).map(|_| false)?,
        false => lua.poscall(given),
    };
    while lua.ci > own {
        if has_fixed_results {
            lua.top = lua.ci().top;
        }
        has_fixed_results = lua.ci().num_results != LUA_MULTRET;
        execute(lua)?;
    }
    Ok(())
}

/// Takes a coroutine off the stacks, and leaves the arguments of `yield` in its place.
fn suspend(lua: &mut LuaState, thread: ThreadRef, own: usize, origin: usize) -> LuaResult<()> {
    let meter = &lua.gc.meter;
    let (mut stack, mut call_stack, mut upvalues) = (Vec::new(), Vec::new(), Vec::new());
    let open = &lua.open_upvalues[lua.open_upvalues.partition_point(|&(_, at)| at < origin)..];
    meter.grow_to(&mut stack, lua.base - origin)?;
    meter.grow_to(&mut call_stack, lua.ci - own)?;
    meter.grow_to(&mut upvalues, open.len())?;
    stack.extend_from_slice(&lua.stack[origin..lua.base]);
    let calls = lua.call_stack[own + 1..=lua.ci].iter();
    call_stack.extend(calls.map(|call| moved(call, |at| at - origin)));
    upvalues.extend(open.iter().map(|&(upvalue, at)| (upvalue, at - origin)));
    let status = ThreadStatus::Suspended;
    *state(lua, thread)? = LuaThread { stack, call_stack, upvalues, status };

    lua.close_upvalues(origin);
    lua.stack.copy_within(lua.base..lua.top, origin);
    (lua.top, lua.base, lua.ci) = (origin + lua.top - lua.base, lua.call_stack[own].base, own);
    Ok(())
}

fn moved(call: &CallInfo, to: impl Fn(usize) -> usize) -> CallInfo {
    CallInfo { func: to(call.func), base: to(call.base), top: to(call.top), ..*call }
}

fn thread_argument(frame: &Frame) -> LuaResult<ThreadRef> {
    match frame.arg(1) {
        Val::Thread(thread) => Ok(thread),
        _ => Err(frame.bad_argument(1, "coroutine expected")),
    }
}

fn status_name(frame: &mut Frame, thread: ThreadRef) -> LuaResult<&'static str> {
    let is_innermost = frame.run.resumed.get().is_some_and(|resumed| resumed.thread == thread);
    Ok(match state(frame.lua, thread)?.status {
        ThreadStatus::Initial | ThreadStatus::Suspended => "suspended",
        ThreadStatus::Dead => "dead",
        _ if is_innermost => "running",
        _ => "normal",
    })
}

fn state<'a>(lua: &'a mut LuaState, thread: ThreadRef) -> LuaResult<&'a mut LuaThread> {
    lua.gc.threads.get_mut(thread).ok_or_else(|| runtime_error("invalid coroutine"))
}
