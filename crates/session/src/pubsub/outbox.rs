//! The messages of a transaction. They reach their subscribers only if it commits.

use std::sync::{Arc, Mutex};

use sealkv_budget::Charge;
use sealkv_sync::lock;

use super::Broker;
use crate::inbox::Inbox;
use crate::message::{Delivery, Message};

/// Its lock comes after the broker's.
pub(crate) struct Outbox {
    pub(super) broker: Arc<Broker>,
    contents: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    /// Each with its subscriber's id and inbox.
    deliveries: Vec<(u64, Arc<Inbox>, Delivery)>,
    charge: Option<Charge>,
    /// Those for other partitions.
    outgoing: Vec<Arc<Message>>,
}

impl Outbox {
    pub fn new(broker: Arc<Broker>) -> Self {
        Self { broker, contents: Mutex::default() }
    }

    /// Returns false if there is no memory for it.
    pub(super) fn keep(&self, id: u64, inbox: &Arc<Inbox>, delivery: Delivery) -> bool {
        let Contents { deliveries, charge, .. } = &mut *lock(&self.contents);
        let charge = charge.get_or_insert_with(|| self.broker.budget.empty_charge());
        // A list holds up to three times its length while it grows.
        let has_room = charge.grow(3 * size_of::<(u64, Arc<Inbox>, Delivery)>()).is_ok();
        deliveries.extend(has_room.then(|| (id, inbox.clone(), delivery)));
        has_room
    }

    /// As [`Broker::forward`].
    pub fn forward(&self, message: Arc<Message>) {
        lock(&self.contents).outgoing.push(message);
    }

    /// Posts the deliveries. Another connection that has unsubscribed meanwhile has been told so, and
    /// gets none. The transaction's `own` has not been told yet.
    pub fn deliver(&self, own: &Arc<Inbox>) {
        let Contents { deliveries, charge: _charge, outgoing } =
            std::mem::take(&mut *lock(&self.contents));
        outgoing.into_iter().for_each(|message| self.broker.forward(message));
        if deliveries.is_empty() {
            return;
        }
        let topics = lock(&self.broker.topics);
        for (id, inbox, delivery) in deliveries {
            let all =
                delivery.subscription().and_then(|(scope, name)| topics[scope as usize].get(name));
            let is_subscribed = all.is_some_and(|all| all.contains_key(&id));
            if (is_subscribed || Arc::ptr_eq(&inbox, own)) && !inbox.post(delivery) {
                self.broker.drop_subscriber(&inbox);
            }
        }
    }
}
