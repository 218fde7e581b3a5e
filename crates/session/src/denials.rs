//! What access control has refused lately, for `ACL LOG`.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use sealkv_authority::{Denial, Request as _, UnixMillis, User};
use sealkv_commands::failure::{QUOTED_LEN, clip};
use sealkv_engine::Database;
use sealkv_sync::lock;

use crate::limits::{DENIAL_MILLIS, DENIALS_LEN};
use crate::state::State;
use crate::table::Request;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reason {
    Login,
    Command,
    Key,
    Channel,
    Database,
}

/// The name of each in the log, and in `INFO`.
pub(crate) const REASONS: [[&str; 2]; 5] = [
    ["auth", "auth"],
    ["command", "cmd"],
    ["key", "key"],
    ["channel", "channel"],
    ["database", "db"],
];

#[derive(Default)]
pub(crate) struct Denials {
    /// Newest first.
    pub entries: Mutex<VecDeque<Entry>>,
    /// By reason.
    pub counts: [AtomicU64; REASONS.len()],
    next_id: AtomicU64,
}

/// Some refusals that were alike.
pub(crate) struct Entry {
    pub id: u64,
    pub count: u64,
    pub reason: Reason,
    pub context: &'static str,
    pub object: Vec<u8>,
    pub user: Vec<u8>,
    pub client: String,
    /// The first, and the last.
    pub times: [UnixMillis; 2],
}

impl Denials {
    pub fn note(&self, state: &State, reason: Reason, object: &[u8], user: &[u8], now: UnixMillis) {
        let context = match state.transaction {
            _ if state.is_atomic() => "lua",
            Some(_) => "multi",
            None => "toplevel",
        };
        let client = &state.registration;
        let client = lock(&client.info).describe(client.id, state.active).trim_end().into();
        self.counts[reason as usize].fetch_add(1, Relaxed);
        let mut entries = lock(&self.entries);
        let is_alike = |it: &Entry| {
            (it.reason, it.context, &*it.object, &*it.user) == (reason, context, object, user)
                && now.saturating_sub(it.times[1]) < DENIAL_MILLIS
        };
        let alike = entries.iter().position(is_alike).and_then(|place| entries.remove(place));
        let (id, count, first) = alike.map_or_else(
            || (self.next_id.fetch_add(1, Relaxed), 0, now),
            |it| (it.id, it.count, it.times[0]),
        );
        entries.push_front(Entry {
            id,
            count: count + 1,
            reason,
            context,
            object: object.into(),
            user: user.into(),
            client,
            times: [first, now],
        });
        entries.truncate(DENIALS_LEN);
    }
}

impl Request<'_> {
    /// What the rules of `user` have refused in it, if they are why it was denied.
    pub fn culprit(&self, denial: Denial, user: &User, db: Database) -> Option<(Reason, Vec<u8>)> {
        let (reason, object) = match denial {
            Denial::Command => (Reason::Command, self.row.command.name.as_bytes()),
            Denial::Key => {
                (Reason::Key, self.keys().find(|&(key, access)| !user.may_access(key, access))?.0)
            }
            Denial::Channel => (
                Reason::Channel,
                self.channels().find(|&(scope, name)| !user.may_join(scope, name))?.1,
            ),
            Denial::Database => return Some((Reason::Database, db.to_string().into())),
            Denial::NotFresh | Denial::NoLogin | Denial::Replica => return None,
        };
        Some((reason, clip(object, QUOTED_LEN).into()))
    }
}
