//! Lending out a worker's interpreter, under the policy's limits.

use sealkv_policy::ScriptLimits;
use sealkv_script::{Cause, Interpreter, Limits};

use crate::handlers::prelude::*;
use crate::limits::{COMPILED_CODE, EFFORT_PER_TURN, SCRIPT_SLICE};

pub(super) fn with_interpreter<'a, 's, T>(
    cx: &mut Context<'a, 's>,
    work: impl FnOnce(
        &mut Context<'a, 's>,
        &mut Interpreter,
        Limits,
    ) -> Result<T, sealkv_script::Failure>,
) -> Outcome<T> {
    let ScriptLimits { instructions, memory } =
        cx.shared.authority.settings().ok_or(NO_KEY)?.scripts;
    let limits = Limits { steps: instructions, bytes: memory as usize };
    let mut interpreter = match cx.lua.0.take() {
        Some(interpreter) => interpreter,
        None => Interpreter::new(cx.budget(), COMPILED_CODE).map_err(|_| ENCLAVE_FULL)?.into(),
    };
    let result = work(cx, &mut interpreter, limits);
    note_steps(cx, interpreter.take_compiling_steps());
    cx.lua.0 = Some(interpreter);
    cx.keyspace.partition().check()?;
    result.map_err(|failure| match failure.cause {
        Cause::Invalid | Cause::Raised => Failure::Made(failure.message.into()),
        Cause::Steps | Cause::Memory | Cause::Store => Failure::Limit(failure.message.into()),
    })
}

/// Counts steps towards the end of the transaction's slice, and of the connection's turn.
pub(super) fn note_steps(cx: &mut Context<'_, '_>, steps: u64) {
    let steps = steps.min(SCRIPT_SLICE);
    cx.state.script_steps += steps;
    cx.counters.effort += (steps * EFFORT_PER_TURN as u64 / SCRIPT_SLICE) as usize;
}
