//! The connections of all workers: how many there are, and what `CLIENT LIST` says of each.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use sealkv_budget::{Budget, Buffer};
use sealkv_engine::{Database, lock};
use sealkv_resp::Protocol;

use crate::inbox::Inbox;
use crate::lease::Uptime;

#[derive(Default)]
pub(crate) struct Registry {
    clients: Arc<AtomicUsize>,
    last_id: AtomicU64,
    cards: Cards,
    pub rejected: AtomicU64,
}

type Cards = Arc<Mutex<BTreeMap<u64, Arc<Mutex<Card>>>>>;

/// One of a limited number of places. Dropping it frees the place.
pub(crate) struct Seat(Arc<AtomicUsize>);

/// A connection's addresses, as the host tells them. They are parsed so that they stay addresses.
#[derive(Clone, Copy, Default)]
pub(crate) struct Addresses {
    pub peer: Option<SocketAddr>,
    pub local: Option<SocketAddr>,
}

/// What a session shows to others.
pub(crate) struct Card {
    pub inbox: Arc<Inbox>,
    pub addresses: Addresses,
    pub opened: Uptime,
    pub active: Uptime,
    pub db: Database,
    pub protocol: Protocol,
    /// How many commands a transaction has queued.
    pub queued: Option<usize>,
    /// How many channels, patterns and shard channels it subscribes to.
    pub subscriptions: [usize; 3],
    pub last_command: &'static str,
    pub user: String,
    pub name: Buffer,
    pub library_name: Buffer,
    pub library_version: Buffer,
}

/// A session's card, which is listed until this is dropped.
pub(crate) struct Registration {
    pub id: u64,
    pub card: Arc<Mutex<Card>>,
    pub inbox: Arc<Inbox>,
    cards: Cards,
}

impl Registry {
    /// One of `most` places for clients.
    pub fn client_seat(&self, most: usize) -> Option<Seat> {
        self.clients
            .fetch_update(Relaxed, Relaxed, |taken| (taken < most).then_some(taken + 1))
            .ok()
            .map(|_| Seat(self.clients.clone()))
    }

    pub fn register(
        &self,
        addresses: Addresses,
        inbox: Inbox,
        now: Uptime,
        budget: &Budget,
    ) -> Registration {
        let (id, inbox) = (self.last_id.fetch_add(1, Relaxed) + 1, Arc::new(inbox));
        let card = Arc::new(Mutex::new(Card {
            inbox: inbox.clone(),
            addresses,
            opened: now,
            active: now,
            db: 0,
            protocol: Protocol::default(),
            queued: None,
            subscriptions: [0; 3],
            last_command: "NULL",
            user: String::new(),
            name: Buffer::new(budget),
            library_name: Buffer::new(budget),
            library_version: Buffer::new(budget),
        }));
        lock(&self.cards).insert(id, card.clone());
        Registration { id, card, inbox, cards: self.cards.clone() }
    }

    pub fn connected(&self) -> usize {
        lock(&self.cards).len()
    }

    pub fn ever_connected(&self) -> u64 {
        self.last_id.load(Relaxed)
    }

    pub fn inbox(&self, id: u64) -> Option<Arc<Inbox>> {
        lock(&self.cards).get(&id).map(|card| lock(card).inbox.clone())
    }

    /// Visits every card, oldest first.
    pub fn each<E>(&self, mut visit: impl FnMut(u64, &Card) -> Result<(), E>) -> Result<(), E> {
        lock(&self.cards).iter().try_for_each(|(id, card)| visit(*id, &lock(card)))
    }
}

impl Card {
    pub fn is_subscriber(&self) -> bool {
        self.subscriptions != [0; 3]
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        lock(&self.cards).remove(&self.id);
    }
}

impl Addresses {
    pub fn parse(text: &[u8]) -> Self {
        let (peer, local) =
            str::from_utf8(text).ok().and_then(|text| text.split_once(' ')).unwrap_or_default();
        Self { peer: peer.parse().ok(), local: local.parse().ok() }
    }
}

/// An address as Redis prints it.
pub(crate) fn show_address(address: Option<SocketAddr>) -> String {
    address.map_or("?:0".into(), |address| address.to_string())
}
