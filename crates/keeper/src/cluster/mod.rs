//! What the keeper does between the partitions of a cluster.

mod forwarder;
mod mover;
mod plan;

pub(crate) use forwarder::Forwarder;
pub(crate) use mover::Mover;
pub use plan::plan;
