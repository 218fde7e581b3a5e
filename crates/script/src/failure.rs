//! Why a run gave no reply.

use rilua::LuaError;

use crate::limits::MESSAGE_LEN;

/// A script that was refused, or that did not return.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// What went wrong.
    pub cause: Cause,
    /// The text for an error reply, of at most 1,000 bytes. It may hold whatever the script read.
    pub message: Vec<u8>,
}

/// The kinds of [`Failure`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The source does not compile, is no library, or has no such function.
    Invalid,
    /// The script raised an error, or did not catch one.
    Raised,
    /// It passed its limit of steps.
    Steps,
    /// It passed its limit of memory, or the budget had too little left.
    Memory,
    /// The host ended it.
    Host,
}

impl Failure {
    /// Joins `parts`. If they are too long, the last stays whole.
    pub(crate) fn new(cause: Cause, parts: &[&[u8]]) -> Self {
        let (&last, others) = parts.split_last().unwrap_or((&&[][..], &[]));
        let last = &last[..last.len().min(MESSAGE_LEN / 2)];
        let start = others.iter().copied().flatten().take(MESSAGE_LEN - last.len());
        Self { cause, message: start.chain(last).copied().collect() }
    }

    pub(crate) fn invalid(text: &str, detail: &[u8]) -> Self {
        Self::new(Cause::Invalid, &[b"ERR ", text.as_bytes(), detail, b""])
    }
}

/// For an error from outside any Lua function, which has no position.
impl From<LuaError> for Failure {
    fn from(error: LuaError) -> Self {
        let (cause, text) = match error {
            LuaError::Steps => (Cause::Steps, "Script exceeded its instruction limit".into()),
            LuaError::Memory => (Cause::Memory, "Script exceeded its memory limit".into()),
            other => (Cause::Raised, other.to_string()),
        };
        Self::new(cause, &[b"ERR ", text.as_bytes(), b""])
    }
}
