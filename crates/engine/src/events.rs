//! Telling a listener what happens to keys with no command asking for it.

use std::sync::Arc;

use crate::journal::Sink;
use crate::shard::Common;
use crate::{Entry, Key, Keyspace, Ticket};

/// What happened to a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// It was removed because its time had passed.
    Expired,
    /// It was removed to stay within the limit.
    Evicted,
    /// It was read, and had no value.
    Missed,
}

/// Hears of events, with the key's shard held.
pub trait Listener: Send + Sync {
    /// `ticket` gives what must be committed before a client may learn of this. Calling it costs a
    /// commit.
    fn hear(&self, event: Event, key: Key<'_>, ticket: &mut dyn FnMut() -> Ticket);
}

impl Common {
    #[inline]
    pub fn tell(&self, event: Event, key: Key<'_>, mut journal: Option<&mut (dyn Sink + '_)>) {
        if let Some(listener) = &self.listener {
            listener.hear(event, key, &mut || journal.as_mut().map_or(0, |sink| sink.fence()));
        }
    }
}

impl Entry<'_> {
    /// Tells the listener that a read found nothing here.
    #[inline]
    pub fn report_miss(&mut self) {
        let context = &mut self.context;
        context.common.tell(Event::Missed, context.key, context.journal.as_deref_mut());
    }
}

impl Keyspace<'_> {
    /// Sets or removes the listener. All shards must be held.
    pub fn set_listener(&mut self, listener: Option<Arc<dyn Listener>>) {
        for shard in self.shards() {
            (shard.common.listener, shard.common.created) = (listener.clone(), None);
        }
    }

    /// Whether `key` is the last that its shard has gained, and this is the first time of asking.
    /// That is known only while there is a listener.
    pub fn is_new(&mut self, key: Key<'_>) -> bool {
        self.shard(key).common.created.take_if(|new| *new == (key.db, key.hash)).is_some()
    }

    /// A ticket that covers every change until the held shards are let go, later ones too.
    pub fn fence(&mut self) -> Ticket {
        self.recorder.as_mut().map_or(0, Sink::fence)
    }
}
