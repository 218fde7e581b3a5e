//! Everything that crosses between the host and the enclave.
//!
//! - [`memory`]: the handle to untrusted memory.
//! - [`exchange`]: the events that go in and the actions that come out, once a turn.
//! - [`disk`]: the host's files.
//! - [`ticker`]: the host's count of microseconds.
//! - [`abi`]: the usercalls that carry them, and what the enclave must check in each.
//!
//! This is the only trusted crate with `unsafe` code.
#![cfg_attr(target_env = "sgx", feature(sgx_platform))]
#![allow(unsafe_code)]

pub mod abi;
pub mod disk;
pub mod exchange;
pub mod memory;
pub mod meter;
pub mod pool;
#[cfg(target_env = "sgx")]
pub mod sgx;
#[cfg(feature = "testing")]
pub mod testing;
pub mod ticker;
