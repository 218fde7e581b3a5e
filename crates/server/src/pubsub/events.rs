//! Keyspace notifications.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use sealkv_engine::{Event, Key, Keyspace, Listener, Ticket};
use sealkv_policy::Notifications;

use super::{Broker, Draft, Scope};

impl Broker {
    #[inline]
    pub fn notifications(&self) -> Notifications {
        Notifications(self.notifications.load(Relaxed))
    }

    /// All shards must be held.
    pub fn set_notifications(self: &Arc<Self>, wanted: Notifications, keyspace: &mut Keyspace<'_>) {
        self.notifications.store(wanted.0, Relaxed);
        keyspace.set_listener((wanted != Notifications::default()).then(|| self.clone() as _));
    }

    /// Publishes an event, if its class is wanted. Returns the number of deliveries.
    pub fn notify(
        &self,
        class: Notifications,
        event: &str,
        key: Key<'_>,
        ticket: &mut dyn FnMut() -> Ticket,
    ) -> usize {
        let (wanted, event) = (self.notifications(), event.as_bytes());
        let forms = [
            (Notifications::KEYSPACE_CHANNEL, "keyspace", key.bytes, event),
            (Notifications::KEYEVENT_CHANNEL, "keyevent", event, key.bytes),
        ];
        let forms = forms.into_iter().filter(|&(form, ..)| wanted.has(class) && wanted.has(form));
        let deliveries = forms.map(|(_, prefix, name, body)| {
            let channel = &[format!("__{prefix}@{}__:", key.db).as_bytes(), name].concat();
            let draft = Draft { scope: Scope::Channel, channel, body, about: Some(key) };
            self.publish(draft, ticket).unwrap_or(0)
        });
        deliveries.sum()
    }
}

impl Listener for Broker {
    fn hear(&self, event: Event, key: Key<'_>, ticket: &mut dyn FnMut() -> Ticket) {
        let (class, name) = match event {
            Event::Expired => (Notifications::EXPIRED, "expired"),
            Event::Evicted => (Notifications::EVICTED, "evicted"),
            Event::Missed => (Notifications::KEY_MISS, "keymiss"),
        };
        self.notify(class, name, key, ticket);
    }
}
