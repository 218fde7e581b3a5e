//! The commands that need the connection or the server. Each family's file has its rows of the command
//! table, and then their handlers.

mod access_control;
mod client;
mod clients;
mod cluster;
mod config;
mod connection;
mod info;
mod introspection;
mod key_specs;
mod persistence;
mod pubsub;
mod replication;
mod scripts;
mod sentinel;
mod slow_log;
mod tracking;
mod transaction;

pub(crate) use introspection::help;
pub(crate) use scripts::Scripts;

use crate::table::{Groups, SessionHandler};

/// The version whose behaviour the commands follow.
const VALKEY_VERSION: &str = "9.1.0";
/// The last Redis whose commands are all among Valkey's. Clients choose what they send by this.
const REDIS_VERSION: &str = "7.4.0";

pub(crate) const GROUPS: Groups<SessionHandler> = &[
    ("pubsub", pubsub::COMMANDS),
    ("pubsub", pubsub::PARENT),
    ("pubsub", pubsub::SUBCOMMANDS),
    ("scripting", scripts::COMMANDS),
    ("scripting", scripts::SCRIPT_PARENT),
    ("scripting", scripts::SCRIPT),
    ("scripting", scripts::FUNCTION_PARENT),
    ("scripting", scripts::FUNCTION),
    ("transactions", transaction::COMMANDS),
    ("connection", connection::COMMANDS),
    ("connection", client::PARENT),
    ("connection", client::COMMANDS),
    ("cluster", cluster::COMMANDS),
    ("server", info::COMMANDS),
    ("server", persistence::COMMANDS),
    ("server", replication::COMMANDS),
    ("server", sentinel::COMMANDS),
    ("server", config::COMMANDS),
    ("server", slow_log::COMMANDS),
    ("server", introspection::COMMANDS),
    ("server", access_control::COMMANDS),
];

/// What every family's file needs.
mod prelude {
    pub(super) use sealkv_authority::Access::*;
    pub(super) use sealkv_commands::arguments::{Word, integer};
    pub(super) use sealkv_commands::failure::*;
    pub(super) use sealkv_commands::spec::{Flags, Keys, flag::*};
    pub(super) use sealkv_policy::{Category, Notifications as Class};
    pub(super) use sealkv_resp::Reply;

    pub(super) use crate::Context;

    pub(super) type Command = sealkv_commands::spec::Command<crate::table::SessionHandler>;
}
