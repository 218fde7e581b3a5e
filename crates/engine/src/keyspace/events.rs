//! Telling others of changes: keyspace notifications, observers, and messages for replicas.

use std::sync::Arc;

use sealkv_authority::Scope;
use sealkv_commit::Ticket;
use sealkv_policy::Notifications;

use super::Keyspace;
use crate::effect::{Effect, Op, Sink};
use crate::key::Key;
use crate::shard::state::{Caller, Listener, Observer};

impl Keyspace<'_> {
    /// Sets or removes the listener of the held shards.
    pub fn set_listener(&mut self, listener: Option<Arc<dyn Listener>>) {
        for shard in self.shards() {
            (shard.state.listener, shard.state.created) = (listener.clone(), None);
        }
    }

    /// Sets the observer of the held shards.
    pub fn set_observer(&mut self, observer: &Arc<dyn Observer>) {
        self.shards().iter_mut().for_each(|shard| shard.state.observer = Some(observer.clone()));
    }

    /// Says who is using the held shards. It must be set back before they are released.
    pub fn set_caller(&mut self, caller: Caller) {
        self.shards().iter_mut().for_each(|shard| shard.state.caller = caller);
    }

    /// Whether the held shards have a listener.
    pub fn has_listener(&mut self) -> bool {
        self.shards().first().is_some_and(|shard| shard.state.listener.is_some())
    }

    /// Raises an event, and before it `new` if the key has just been added. Returns how many
    /// subscribers were told.
    pub fn notify(&mut self, class: Notifications, event: &str, key: Key<'_>) -> usize {
        let (shard, mut journal) = self.shard_and_journal(self.number_of(key));
        let is_new = shard.state.created.take_if(|new| *new == (key.db, key.hash)).is_some();
        let first =
            (is_new && class != Notifications::NEW_KEY).then_some((Notifications::NEW_KEY, "new"));
        let events = first.into_iter().chain([(class, event)]);
        events
            .map(|(class, event)| {
                shard.state.notify(class, event, key, journal.as_deref_mut().map(|it| it as _))
            })
            .sum()
    }

    /// Passes a published message on to the replicas, if there are any. It then counts as a change.
    pub fn relay(&mut self, scope: Scope, channel: &[u8], body: &[u8]) {
        if let Some(journal) = self.journal.as_mut().filter(|journal| journal.has_followers()) {
            let numbers = [(scope == Scope::Shard).into(), 0];
            journal.write(Effect { op: Op::Message, numbers, strings: [channel, body] });
            journal.note_hidden_change();
        }
    }

    /// The sequence number at which the journal ends now, and a ticket that covers all of it.
    pub fn journal_end(&mut self) -> Option<(u64, Ticket)> {
        self.journal.as_mut().map(|journal| (journal.writer().sequence(), journal.fence()))
    }

    /// A journal ticket that covers every change, past or future, until the held shards are
    /// released.
    pub fn fence(&mut self) -> Ticket {
        self.journal.as_mut().map_or(0, Sink::fence)
    }
}
