//! The server's promises, shown in one process with a scripted host, keeper and clients.

mod flow;
#[path = "../host/mod.rs"]
mod host;
mod memory;
mod provisioning;
mod senseless;
mod tampering;
mod time;
mod users;
