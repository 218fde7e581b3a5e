//! The connections of all workers: how many there are, and what `CLIENT LIST` says of each.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use sealkv_authority::Uptime;
use sealkv_budget::{Budget, Buffer};
use sealkv_engine::Database;
use sealkv_resp::Protocol;
use sealkv_sync::lock;

use crate::inbox::Inbox;

/// The clients of all workers.
#[derive(Default)]
pub struct Registry {
    clients: Arc<AtomicUsize>,
    last_id: AtomicU64,
    infos: Clients,
    /// How many were turned away at the limit.
    pub rejected: AtomicU64,
}

type Clients = Arc<Mutex<BTreeMap<u64, Arc<Mutex<ClientInfo>>>>>;

/// One of a limited number of places. Dropping it frees the place.
pub struct ClientSlot(Arc<AtomicUsize>);

/// A connection's addresses, as the host tells them. They are parsed so that they stay addresses.
#[derive(Clone, Copy, Default)]
pub struct Addresses {
    pub(crate) peer: Option<SocketAddr>,
    pub(crate) local: Option<SocketAddr>,
}

/// What a session shows to others.
pub(crate) struct ClientInfo {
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
    pub watches: usize,
    /// The letters of `CLIENT LIST` for what it has turned on.
    pub flags: String,
    /// As `CLIENT GETREDIR` has it.
    pub redirect: i64,
    pub last_command: &'static str,
    pub user: String,
    pub name: Buffer,
    pub library_name: Buffer,
    pub library_version: Buffer,
}

/// A session's [`ClientInfo`], which is listed until this is dropped.
pub(crate) struct Registration {
    pub id: u64,
    pub info: Arc<Mutex<ClientInfo>>,
    pub inbox: Arc<Inbox>,
    infos: Clients,
}

impl Registry {
    /// One of `most` places for clients.
    pub fn take_slot(&self, most: usize) -> Option<ClientSlot> {
        self.clients
            .fetch_update(Relaxed, Relaxed, |taken| (taken < most).then_some(taken + 1))
            .ok()
            .map(|_| ClientSlot(self.clients.clone()))
    }

    pub(crate) fn register(
        &self,
        addresses: Addresses,
        inbox: Inbox,
        now: Uptime,
        budget: &Budget,
    ) -> Registration {
        let (id, inbox) = (self.last_id.fetch_add(1, Relaxed) + 1, Arc::new(inbox));
        let info = Arc::new(Mutex::new(ClientInfo {
            inbox: inbox.clone(),
            addresses,
            opened: now,
            active: now,
            db: 0,
            protocol: Protocol::default(),
            queued: None,
            subscriptions: [0; 3],
            watches: 0,
            flags: String::new(),
            redirect: -1,
            last_command: "NULL",
            user: String::new(),
            name: Buffer::new(budget),
            library_name: Buffer::new(budget),
            library_version: Buffer::new(budget),
        }));
        lock(&self.infos).insert(id, info.clone());
        Registration { id, info, inbox, infos: self.infos.clone() }
    }

    /// How many have finished their handshake.
    pub fn connected(&self) -> usize {
        lock(&self.infos).len()
    }

    pub(crate) fn ever_connected(&self) -> u64 {
        self.last_id.load(Relaxed)
    }

    pub(crate) fn inbox(&self, id: u64) -> Option<Arc<Inbox>> {
        lock(&self.infos).get(&id).map(|info| lock(info).inbox.clone())
    }

    /// Visits every client, oldest first.
    pub(crate) fn each<E>(
        &self,
        mut visit: impl FnMut(u64, &ClientInfo) -> Result<(), E>,
    ) -> Result<(), E> {
        lock(&self.infos).iter().try_for_each(|(id, info)| visit(*id, &lock(info)))
    }
}

impl ClientInfo {
    pub fn is_subscriber(&self) -> bool {
        self.subscriptions != [0; 3]
    }

    pub fn flags(&self) -> String {
        let flags = [
            (self.is_subscriber(), 'P'),
            (self.queued.is_some(), 'x'),
            (self.inbox.is_waiting(), 'b'),
        ];
        let flags = flags.into_iter().filter_map(|(has, flag)| has.then_some(flag));
        Some(String::from_iter(flags.chain(self.flags.chars())))
            .filter(|it| !it.is_empty())
            .unwrap_or("N".into())
    }

    /// Client libraries parse all of Redis's fields, so those with no meaning here are zero.
    pub fn describe(&self, id: u64, now: Uptime) -> String {
        let [sub, psub, ssub] = self.subscriptions;
        let [name, library_name, library_version] =
            [&self.name, &self.library_name, &self.library_version]
                .map(|label| String::from_utf8_lossy(label));
        format!(
            "id={id} addr={} laddr={} fd=0 name={name} age={} idle={} flags={} db={} sub={sub} psub={psub} ssub={ssub} multi={} watch={} qbuf=0 qbuf-free=0 \
         argv-mem=0 multi-mem=0 rbs=0 rbp=0 obl=0 oll=0 omem=0 tot-mem=0 events=r cmd={} user={} redir={} resp={} \
         lib-name={library_name} lib-ver={library_version}\n",
            show_address(self.addresses.peer),
            show_address(self.addresses.local),
            now.saturating_sub(self.opened) / 1000,
            now.saturating_sub(self.active) / 1000,
            self.flags(),
            self.db,
            self.queued.map_or(-1, |queued| queued as i64),
            self.watches,
            self.last_command,
            self.user,
            self.redirect,
            self.protocol as u8,
        )
    }
}

impl Drop for ClientSlot {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        lock(&self.infos).remove(&self.id);
        self.inbox.close();
    }
}

impl Addresses {
    /// From the payload of the event that opens a connection.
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
