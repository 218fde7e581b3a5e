//! Runs scripts one after another, on one heap.

use rilua::LuaResult;
use rilua::vm::meter::Meter;
use rilua::vm::state::{Gc, LuaState};
use rilua::vm::value::Val;
use sealkv_budget::Budget;
use sealkv_resp::Reply;

use crate::cache::{Cache, Compiled, Kind};
use crate::environment::Environment;
use crate::heap::{Heap, TableRef};
use crate::limits::ENVIRONMENT;
use crate::redis::{library, reply};
use crate::run::Run;
use crate::{Cause, Failure, Flags, Host, Invocation, Library, Limits, Source};

/// One thread's Lua. All its memory is charged to the budget that it is given.
pub struct Interpreter {
    cache: Cache,
    environment: Environment,
    gc: Gc,
}

impl Interpreter {
    /// An interpreter that keeps at most `cache_bytes` of compiled code between runs.
    pub fn new(budget: &Budget, cache_bytes: usize) -> Result<Self, Failure> {
        let meter = Meter::new(budget)?;
        meter.start(ENVIRONMENT.steps, ENVIRONMENT.bytes);
        let mut gc = Gc::new(&meter)?;
        let environment = Environment::new(&mut gc)?;
        gc.freeze()?;
        Ok(Self { cache: Cache::new(budget, cache_bytes), environment, gc })
    }

    /// Compiles a script, and returns its flags if it has a shebang.
    pub fn check_script(
        &mut self,
        source: Source<'_>,
        limits: Limits,
    ) -> Result<Option<Flags>, Failure> {
        let flags = self.cache.get(Kind::Script, source, &self.gc.meter, limits)?.flags;
        self.cache.trim();
        Ok(flags)
    }

    /// Runs a library's top level, and returns what it declares.
    pub fn describe_library(
        &mut self,
        source: Source<'_>,
        limits: Limits,
    ) -> Result<Library, Failure> {
        self.run(Kind::Library, (source, limits), None, |lua, run, compiled| {
            let functions = library::load(lua, run, &mut compiled.code)?;
            let functions = library::describe(lua.gc, functions)?;
            Ok(Library { name: compiled.name.clone(), functions })
        })
    }

    /// Runs a script, and writes what it returns. If it does not return, nothing is written.
    pub fn run_script(
        &mut self,
        source: Source<'_>,
        invocation: Invocation<'_>,
        host: &mut dyn Host,
        out: &mut impl Reply,
    ) -> Result<(), Failure> {
        let caller = Some((host, invocation.seed));
        self.run(Kind::Script, (source, invocation.limits), caller, |lua, run, compiled| {
            let [keys, args] = keys_and_args(lua.gc, invocation)?;
            run.environment.set_arguments(lua.gc, Val::Table(keys), Val::Table(args))?;
            let script = lua.gc.lua_function(&mut compiled.code, run.environment.globals)?;
            let value = run.call(lua, script, &[], source.digest.as_str().as_bytes())?;
            Ok(reply::write(lua.gc, run, value, invocation.limits, out)?)
        })
    }

    /// As [`Self::run_script`], for the function of a library that has `name` in any case.
    pub fn run_function(
        &mut self,
        source: Source<'_>,
        name: &[u8],
        invocation: Invocation<'_>,
        host: &mut dyn Host,
        out: &mut impl Reply,
    ) -> Result<(), Failure> {
        let caller = Some((host, invocation.seed));
        self.run(Kind::Library, (source, invocation.limits), caller, |lua, run, compiled| {
            let functions = library::load(lua, run, &mut compiled.code)?;
            let Some((name, function)) = library::find(lua.gc, functions, name)? else {
                return Err(Failure::new(Cause::Invalid, &[b"ERR Function not found"]));
            };
            let arguments = keys_and_args(lua.gc, invocation)?.map(Val::Table);
            let value = run.call(lua, function, &arguments, &name)?;
            Ok(reply::write(lua.gc, run, value, invocation.limits, out)?)
        })
    }

    /// Forgets all compiled code.
    pub fn clear(&mut self) {
        self.cache.clear();
    }

    fn run<T>(
        &mut self,
        kind: Kind,
        (source, limits): (Source<'_>, Limits),
        caller: Option<(&mut dyn Host, u32)>,
        body: impl FnOnce(&mut LuaState, &Run, &mut Compiled) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let Self { cache, environment, gc } = self;
        let compiled = cache.get(kind, source, &gc.meter, limits)?;
        gc.meter.start(limits.steps, limits.bytes);
        let run = Run::new(environment, &gc.meter, caller);
        let lua = environment.set_arguments(gc, Val::Nil, Val::Nil);
        let lua = lua.and_then(|()| LuaState::new(gc, &run));
        let outcome = lua.map_err(Failure::from).and_then(|mut lua| body(&mut lua, &run, compiled));
        drop(run);
        gc.reset();
        cache.trim();
        outcome
    }
}

fn keys_and_args(gc: &mut Gc, invocation: Invocation<'_>) -> LuaResult<[TableRef; 2]> {
    let mut args = invocation.args.from(invocation.first);
    let mut list = |len: usize| {
        let table = gc.alloc_table(len.min(args.len()), 0)?;
        for (at, arg) in args.by_ref().take(len).enumerate() {
            let arg = gc.string(arg)?;
            gc.set_at(table, at as i64 + 1, arg)?;
        }
        LuaResult::Ok(table)
    };
    Ok([list(invocation.keys)?, list(usize::MAX)?])
}
