//! Redis's commands on keys and values.
//!
//! Each family's file has its rows of the command table, and then their handlers. A handler gets a
//! [`Call`]: its arguments, its keys and its reply. It knows nothing of connections, transactions or
//! scripts, and it has one body for hash, ordered and oblivious databases.
//!
//! Dispatch, access control, locking, `COMMAND` and the reference in the manual all read the table.
#![forbid(unsafe_code)]

mod algebra;
pub mod arguments;
mod bits;
mod blocking;
mod call;
mod collections;
mod cursors;
mod double;
mod dump;
mod expiry;
pub mod failure;
mod field_expiry;
mod geo;
mod hashes;
mod hyperloglog;
mod keys;
mod lcs;
mod listing;
mod lists;
mod long_double;
mod object;
mod output;
mod scan;
mod search;
mod set_options;
mod sets;
mod sort;
mod sorted_sets;
mod spans;
pub mod spec;
mod streams;
mod strings;
mod strtod;

pub use call::{Awaited, Call, Environment, Usage, Wait, Waiting, oblivious};
pub use cursors::BOOKMARK_BYTES;
pub use field_expiry::remove_expired_fields;
pub use output::Output;

/// The body of a command.
pub type Handler = fn(&mut Call<'_, '_>) -> failure::Outcome;

type Command = spec::Command<Handler>;

/// Each group, as `COMMAND DOCS` names it, with its rows.
pub const GROUPS: &[(&str, &[spec::Command<Handler>])] = &[
    ("string", strings::COMMANDS),
    ("string", lcs::COMMANDS),
    ("bitmap", bits::COMMANDS),
    ("hash", hashes::COMMANDS),
    ("hash", field_expiry::COMMANDS),
    ("list", lists::COMMANDS),
    ("list", blocking::LISTS),
    ("set", sets::COMMANDS),
    ("sorted-set", sorted_sets::COMMANDS),
    ("sorted-set", blocking::SORTED_SETS),
    ("geo", geo::COMMANDS),
    ("stream", streams::COMMANDS),
    ("hyperloglog", hyperloglog::COMMANDS),
    ("generic", keys::COMMANDS),
    ("generic", dump::COMMANDS),
    ("generic", listing::COMMANDS),
    ("generic", sort::COMMANDS),
    ("generic", object::COMMANDS),
    ("generic", expiry::COMMANDS),
    ("search", search::COMMANDS),
];

/// What every family's file needs.
mod prelude {
    pub(crate) use sealkv_authority::Access::*;
    pub(crate) use sealkv_policy::{Category, Notifications as Class};
    pub(crate) use sealkv_resp::Reply;

    pub(crate) use crate::Command;
    pub(crate) use crate::arguments::{Word, integer};
    pub(crate) use crate::call::Call;
    pub(crate) use crate::failure::*;
    pub(crate) use crate::spec::{Flags, Keys, flag::*};
}
