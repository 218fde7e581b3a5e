//! The parts of Lua 5.1's library that Redis offers.
//!
//! They are written here, and not taken from the interpreter's crate, so that each one pays for its
//! memory and its work before it does either.

pub(crate) mod base;
pub(crate) mod coroutine;
mod format;
pub(crate) mod math;
mod pattern;
mod search;
pub(crate) mod string;
pub(crate) mod table;
