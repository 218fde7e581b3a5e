//! The secure cache, with a switch for each of Aria's techniques.
//!
//! The product has no such switch. This crate compiles the product's own source files, and wraps
//! the two types that decide which tree nodes stay in the enclave. Every check is the product's.
#![forbid(unsafe_code)]

#[path = "../../../../crates/secure-cache/src/blocks/mod.rs"]
mod blocks;
#[path = "../../../../crates/secure-cache/src/cache/mod.rs"]
mod cache;
#[path = "../../../../crates/secure-cache/src/config.rs"]
mod config;
#[path = "../../../../crates/secure-cache/src/error.rs"]
mod error;
#[path = "../../../../crates/secure-cache/src/heap/mod.rs"]
mod heap;
#[path = "../../../../crates/secure-cache/src/keys.rs"]
#[allow(dead_code)]
mod keys;
#[path = "../../../../crates/secure-cache/src/pages.rs"]
mod pages;
#[path = "../../../../crates/secure-cache/src/recent.rs"]
mod recent;
#[path = "../../../../crates/secure-cache/src/seal.rs"]
#[allow(dead_code)]
mod seal;
#[path = "../../../../crates/secure-cache/src/sealed.rs"]
mod sealed;
mod technique;
mod tree;

pub use blocks::{BLOCK_LEN, Block, BlockArray};
pub use cache::{LargeBlock, SecureCache, Stats};
pub use config::{BOOKKEEPING_PER_CHUNK, Config, PREFETCH_BATCH, PREFETCH_DISTANCE};
pub use error::{Error, Fault};
pub use heap::{LARGE_BLOCK_LENS, MAX_SEALED_LEN, Need, Slot};
pub use keys::{KeyedHash, RootKey};
pub use sealed::{Handle, UnsealBuffer};
pub use technique::{Technique, without};
pub use tree::{CounterTree, TreeStats};
