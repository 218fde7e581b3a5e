//! The interpreter, on a pretended store.

mod behaviour;
mod bombs;
mod harness;
mod heap;
mod mutants;
mod recorded;
