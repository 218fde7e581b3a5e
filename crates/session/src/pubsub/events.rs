//! What the store itself publishes: keyspace events, messages from the primary, and failovers.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use sealkv_authority::Scope;
use sealkv_engine::{Audience, Event, Keyspace, Listener, Ticket};
use sealkv_policy::Notifications;
use sealkv_policy::roster::{Roster, SENTINEL_CHANNELS};

use super::{Broker, Outbox};
use crate::message::Publication;

impl Broker {
    pub(crate) fn notifications(&self) -> Notifications {
        Notifications(self.notifications.load(Relaxed))
    }

    /// Chooses the events that are published. All shards must be held.
    pub fn set_notifications(self: &Arc<Self>, wanted: Notifications, keyspace: &mut Keyspace<'_>) {
        self.notifications.store(wanted.0, Relaxed);
        keyspace.set_listener((wanted != Notifications::default()).then(|| self.clone() as _));
    }

    /// Has the events of the held shards published, by way of a transaction's `outbox` if it has one.
    pub(crate) fn listen(
        self: &Arc<Self>,
        keyspace: &mut Keyspace<'_>,
        outbox: Option<&Arc<Outbox>>,
    ) {
        if self.notifications() != Notifications::default() {
            keyspace.set_listener(Some(outbox.map_or(self.clone() as _, |it| it.clone() as _)));
        }
    }

    /// Publishes `+switch-master`, if the two name different primaries.
    pub fn announce_primary(&self, old: &Roster, new: &Roster) {
        let [from, to] = [old, new].map(|roster| roster.announced().map(|it| it.name_and_port()));
        if let Some((from, to)) = from.zip(to).filter(|(from, to)| from != to) {
            let body = [&new.name, from.0, from.1, to.0, to.1].join(" ");
            self.hear_message(Scope::Channel, SENTINEL_CHANNELS[0], body.as_bytes());
        }
    }

    /// Publishes an event, if its class is wanted. Returns the number of deliveries.
    fn notify(
        &self,
        (class, event, key): Event<'_>,
        ticket: &mut dyn FnMut() -> Ticket,
        outbox: Option<&Outbox>,
    ) -> usize {
        let (wanted, event) = (self.notifications(), event.as_bytes());
        let forms = [
            (Notifications::KEYSPACE_CHANNEL, "keyspace", key.bytes, event),
            (Notifications::KEYEVENT_CHANNEL, "keyevent", event, key.bytes),
        ];
        let forms = forms.into_iter().filter(|&(form, ..)| wanted.has(class) && wanted.has(form));
        let deliveries = forms.map(|(_, prefix, name, body)| {
            let channel = &[format!("__{prefix}@{}__:", key.db).as_bytes(), name].concat();
            let publication =
                Publication { scope: Scope::Channel, channel, body, about: Some(key) };
            self.publish(publication, ticket, outbox).unwrap_or(0)
        });
        deliveries.sum()
    }
}

impl Listener for Broker {
    fn hear(&self, event: Event<'_>, ticket: &mut dyn FnMut() -> Ticket) -> usize {
        self.notify(event, ticket, None)
    }

    fn wants(&self, class: Notifications) -> bool {
        self.notifications().has(class)
    }
}

impl Audience for Broker {
    fn hear_message(&self, scope: Scope, channel: &[u8], body: &[u8]) {
        let publication = Publication { scope, channel, body, about: None };
        if self.publish(publication, &mut || 0, None).is_err() {
            self.drop_audience(publication);
        }
    }
}

impl Listener for Outbox {
    fn hear(&self, event: Event<'_>, ticket: &mut dyn FnMut() -> Ticket) -> usize {
        self.broker.notify(event, ticket, Some(self))
    }

    fn wants(&self, class: Notifications) -> bool {
        self.broker.wants(class)
    }
}
