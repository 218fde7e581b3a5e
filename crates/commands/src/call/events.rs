//! Keyspace events, as handlers raise them.

use sealkv_engine::{Collection, Key, Kind};

use sealkv_policy::Notifications as Class;
use sealkv_resp::Reply;

use super::Call;
use crate::failure::Outcome;

impl Call<'_, '_> {
    /// Raises an event on the key at `position`, once it has been changed.
    pub(crate) fn notify(&mut self, class: Class, event: &str, position: usize) {
        if self.wants_events() {
            let key = self.key(position);
            self.notify_key(class, event, key);
        }
    }

    /// The same for any key whose shard is held.
    pub(crate) fn notify_key(&mut self, class: Class, event: &str, key: Key<'_>) {
        if self.wants_events() {
            self.usage.effort += self.keyspace.notify(class, event, key);
        }
    }

    /// Whether any are published. An oblivious database raises none.
    pub(crate) fn wants_events(&mut self) -> bool {
        self.keyspace.has_listener() && self.oblivious.is_none()
    }

    /// Saves the collection of the key at `position`. If there are events, they are raised, and
    /// then `del` if no row is left.
    #[inline]
    pub(crate) fn commit<'e>(
        &mut self,
        collection: Collection<'_>,
        position: usize,
        events: impl IntoIterator<Item = &'e str>,
    ) -> Outcome {
        let (kind, is_empty) = (collection.kind(), collection.is_empty());
        collection.save(self.keyspace)?;
        let mut events = events.into_iter().peekable();
        if self.wants_events() && events.peek().is_some() {
            events.for_each(|event| self.notify(class_of(kind), event, position));
            if is_empty {
                self.notify(Class::GENERIC, "del", position);
            }
        }
        Ok(())
    }

    /// Stores a result in place of whatever `key` holds, and replies with its length.
    pub(crate) fn replace(&mut self, key: Key<'_>, result: Collection<'_>, event: &str) -> Outcome {
        let (kind, len) = (result.kind(), result.len());
        let removes = len == 0 && self.wants_events() && self.keyspace.entry(key)?.exists();
        result.save(self.keyspace)?;
        if len > 0 {
            self.notify_key(class_of(kind), event, key);
        } else if removes {
            self.notify_key(Class::GENERIC, "del", key);
        }
        self.out.count(len);
        Ok(())
    }
}

fn class_of(kind: Kind) -> Class {
    match kind {
        Kind::List => Class::LIST,
        Kind::Set => Class::SET,
        Kind::Hash => Class::HASH,
        _ => Class::SORTED_SET,
    }
}
