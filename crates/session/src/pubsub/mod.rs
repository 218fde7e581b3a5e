//! Publishing to subscribers, on any worker.
//!
//! A message is kept once, however many inboxes it waits in. It carries the ticket of the writes
//! that came before it, and is held back with its subscriber's replies until they are committed.

mod events;
mod forwarding;
mod outbox;
mod subscriptions;

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU16, AtomicU64};
use std::sync::{Arc, Mutex};

use sealkv_authority::Scope;
use sealkv_authority::glob::{Effort, TooCostly};
use sealkv_budget::{Budget, OverBudget};
use sealkv_engine::Ticket;
use sealkv_sync::lock;

pub(crate) use outbox::Outbox;
pub(crate) use subscriptions::Subscriptions;

use crate::inbox::Inbox;
use crate::limits::{FORWARDED_LEN, MESSAGES_SHARE};
use crate::message::{Delivery, Message, Publication, Topic};

/// The subscriptions of all connections. Its lock comes after the shards' and the journal's.
pub struct Broker {
    /// By [`Scope`].
    topics: Mutex<[BTreeMap<Topic, Subscribers>; 3]>,
    budget: Budget,
    /// Counts the part of `budget` that messages take.
    unread: Budget,
    /// Messages for other partitions, and a bound on their part of `budget`.
    outgoing: Mutex<VecDeque<Arc<Message>>>,
    unforwarded: Budget,
    /// The [`sealkv_policy::Notifications`] in force.
    notifications: AtomicU16,
    /// How many subscribers were dropped.
    pub(crate) dropped: AtomicU64,
}

/// By client id.
type Subscribers = BTreeMap<u64, Arc<Inbox>>;
type Subscriber<'t> = (&'t u64, &'t Arc<Inbox>);

impl Broker {
    pub(crate) fn new(budget: &Budget) -> Self {
        Self {
            topics: Mutex::default(),
            budget: budget.clone(),
            unread: Budget::new(usize::MAX),
            outgoing: Mutex::default(),
            unforwarded: Budget::new(FORWARDED_LEN.1),
            notifications: 0.into(),
            dropped: 0.into(),
        }
    }

    /// Returns the number of deliveries. With no memory for the message there are none, and a
    /// keyspace event then ends its subscribers' connections, since nobody else can be told. In a
    /// transaction, the deliveries wait in its `outbox`.
    pub(crate) fn publish(
        &self,
        publication: Publication<'_>,
        ticket: &mut dyn FnMut() -> Ticket,
        outbox: Option<&Outbox>,
    ) -> Result<usize, OverBudget> {
        if publication.audience(&lock(&self.topics)).next().is_none() {
            return Ok(0);
        }
        // This may take the journal's lock.
        let ticket = ticket();
        let topics = lock(&self.topics);
        self.make_room(&topics);
        let message = match Message::new(publication, ticket, &self.budget, &self.unread) {
            Err(error) if publication.about.is_none() => return Err(error),
            message => message.ok(),
        };
        let mut deliveries = 0;
        for ((&id, inbox), way) in publication.audience(&topics) {
            let delivery = message
                .as_ref()
                .zip(way.ok())
                .map(|(it, pattern)| Delivery::Message(it.clone(), pattern.cloned()));
            let post = |delivery| match outbox {
                Some(outbox) => outbox.keep(id, inbox, delivery),
                None => inbox.post(delivery),
            };
            if !delivery.is_some_and(post) {
                self.drop_subscriber(inbox);
            }
            deliveries += 1;
        }
        Ok(deliveries)
    }

    /// How many topics of this kind have subscribers.
    pub(crate) fn count(&self, scope: Scope) -> usize {
        lock(&self.topics)[scope as usize].len()
    }

    pub(crate) fn count_subscribers(&self, scope: Scope, name: &[u8]) -> usize {
        lock(&self.topics)[scope as usize].get(name).map_or(0, BTreeMap::len)
    }

    pub(crate) fn each_topic<E>(
        &self,
        scope: Scope,
        mut visit: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        lock(&self.topics)[scope as usize].keys().try_for_each(|topic| visit(topic.name()))
    }

    /// Drops the subscribers that are furthest behind, until unread messages are within their share.
    fn make_room(&self, topics: &[BTreeMap<Topic, Subscribers>; 3]) {
        while self.unread.used() > self.budget.limit() / MESSAGES_SHARE {
            let all = topics.iter().flat_map(BTreeMap::values).flat_map(BTreeMap::values);
            match all.map(|inbox| (inbox.backlog(), inbox)).max_by_key(|&(backlog, _)| backlog) {
                Some((1.., inbox)) => self.drop_subscriber(inbox),
                _ => break,
            }
        }
    }

    /// For a message that there is no memory for, and no publisher to tell.
    fn drop_audience(&self, publication: Publication<'_>) {
        let topics = lock(&self.topics);
        publication.audience(&topics).for_each(|((_, inbox), _)| self.drop_subscriber(inbox));
    }

    fn drop_subscriber(&self, inbox: &Inbox) {
        self.dropped.fetch_add(1, Relaxed);
        inbox.kill();
    }
}

impl Publication<'_> {
    /// Who is to get it, each with the pattern that matched, if any. A key that a subscriber may
    /// not see is never matched against its patterns, since the cost could spell the key out.
    fn audience<'t>(
        &self,
        topics: &'t [BTreeMap<Topic, Subscribers>; 3],
    ) -> impl Iterator<Item = (Subscriber<'t>, Result<Option<&'t Topic>, TooCostly>)> {
        let takers = |all: &'t Subscribers| all.iter().filter(|(_, inbox)| inbox.takes(self.about));
        let direct = topics[self.scope as usize].get(self.channel).into_iter().flat_map(takers);
        // All patterns share one allowance, so many costly ones cannot add up.
        let mut effort = Effort::default();
        let patterns = topics[Scope::Pattern as usize].iter().filter_map(move |(pattern, all)| {
            takers(all).next().filter(|_| self.scope == Scope::Channel)?;
            let matched = effort.matches(pattern.name(), self.channel);
            let way = matched.map(|_| Some(pattern));
            (matched != Ok(false)).then(|| takers(all).map(move |inbox| (inbox, way)))
        });
        direct.map(|inbox| (inbox, Ok(None))).chain(patterns.flatten())
    }
}
