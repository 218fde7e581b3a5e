//! What one run keeps outside the Lua heap.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use rilua::vm::closure::{Closure, RustFn};
use rilua::vm::meter::{Meter, Scratch};
use rilua::vm::state::{Embedder, LuaState};
use rilua::vm::value::Val;
use rilua::{LuaError, LuaResult};
use sealkv_resp::{Protocol, Span};

use crate::codecs::json;
use crate::environment::Environment;
use crate::frame::Frame;
use crate::heap::{Heap, TableRef, before_nul};
use crate::stdlib::coroutine::Resumed;
use crate::stdlib::math::Random;
use crate::{Cause, Failure, Fatal, Host};

/// Library functions share this while they call each other, hence the cells.
pub(crate) struct Run<'a> {
    pub environment: &'a Environment,
    /// None while a library is only described.
    pub host: Option<RefCell<&'a mut dyn Host>>,
    /// Why the host ended the run.
    pub fatal: Cell<Option<Fatal>>,
    /// The arguments of the command being sent.
    pub command: RefCell<(Scratch, Scratch<Span>)>,
    /// What `redis.setresp` chose.
    pub protocol: Cell<Protocol>,
    /// While a library's top level runs, the functions that it has registered.
    pub registered: Cell<Option<TableRef>>,
    /// The innermost coroutine that is running.
    pub resumed: Cell<Option<Resumed>>,
    pub random: Cell<Random>,
    pub json: Cell<json::Settings>,
}

impl<'a> Run<'a> {
    pub fn new<'host: 'a>(
        environment: &'a Environment,
        meter: &Rc<Meter>,
        caller: Option<(&'a mut (dyn Host + 'host), u32)>,
    ) -> Self {
        let (host, seed) = caller.unzip();
        Self {
            environment,
            host: host.map(|host| RefCell::new(host as &mut dyn Host)),
            fatal: Cell::new(None),
            command: RefCell::new((Scratch::new(meter), Scratch::new(meter))),
            protocol: Cell::new(Protocol::Resp2),
            registered: Cell::new(None),
            resumed: Cell::new(None),
            random: Cell::new(Random::new(seed.unwrap_or(0))),
            json: Cell::default(),
        }
    }

    /// Calls a script or a function. Its error ends with its `name`, and with where it was.
    pub fn call(
        &self,
        lua: &mut LuaState,
        function: Val,
        arguments: &[Val],
        name: &[u8],
    ) -> Result<Val, Failure> {
        Frame::new(lua, self).call(function, arguments).map_err(|error| {
            let failure = self.failure(lua, error);
            if failure.cause == Cause::Host {
                return failure;
            }
            let ending = [b" script: ", name, b", on ", position(lua).as_bytes(), b"."].concat();
            Failure::new(failure.cause, &[&failure.message, &ending])
        })
    }

    /// Words an error that nothing caught.
    pub fn failure(&self, lua: &LuaState, error: LuaError) -> Failure {
        if let Some(Fatal(text)) = self.fatal.take() {
            return Failure::new(Cause::Host, &[&text, b""]);
        }
        let LuaError::Thrown(value) = error else { return error.into() };
        let (kind, text): (&[u8], _) = match value {
            Val::Table(table) => (b"", lua.gc.get(table, self.environment.names.err)),
            other => (b"ERR ", other),
        };
        match lua.gc.text(text) {
            Some(text) => Failure::new(Cause::Raised, &[kind, before_nul(&text), b""]),
            None if kind.is_empty() => Failure::new(Cause::Raised, &[b"ERR unknown error"]),
            None => Failure::new(Cause::Raised, &[kind, text.to_string().as_bytes()]),
        }
    }
}

impl Embedder for Run<'_> {
    fn call(&self, lua: &mut LuaState, function: RustFn) -> LuaResult<usize> {
        self.environment.natives[function](&mut Frame::new(lua, self))
    }
}

/// The source and line of the innermost Lua function. An error leaves its frames in place.
fn position(lua: &LuaState) -> String {
    let positions = lua.call_stack[..=lua.ci].iter().rev().filter_map(|frame| {
        let Val::Function(function) = lua.stack_get(frame.func) else { return None };
        let Closure::Lua(closure) = lua.gc.closures.get(function)? else { return None };
        let line = closure.proto.line_info.get(frame.saved_pc.saturating_sub(1))?;
        Some(format!("{}:{line}", closure.proto.source))
    });
    { positions }.next().unwrap_or_else(|| "=[C]:-1".into())
}
