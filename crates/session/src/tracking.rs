//! Client-side caching: who has read which keys, and telling them of changes.
//!
//! An invalidation waits for no commit, since one too many does no harm. Where one cannot be given, the client
//! is told to drop its whole cache, and failing that, it is disconnected. A client of RESP2 whose
//! invalidations go to another connection must watch for that one's end, as with Valkey.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use sealkv_budget::{Budget, Buffer, Charge, OverBudget};
use sealkv_engine::{Batch, Database, Key, Observer};
use sealkv_sync::lock;

use crate::inbox::Inbox;
use crate::limits::{INVALIDATION_BACKLOG, TRACKING_SHARE};
use crate::message::{Delivery, Message};

/// A read's share of a node, and the allocator's own for its key.
const READ_COST: usize = 256;

/// Its lock comes after the shards', and before the inboxes'.
pub(crate) struct Tracker {
    table: Mutex<Table>,
    has_clients: AtomicBool,
    /// Whether this host had lost touch with its keeper when it last looked.
    is_cut_off: AtomicBool,
    budget: Budget,
    unread: Budget,
}

#[derive(Default)]
struct Table {
    clients: BTreeMap<u64, Arc<Mode>>,
    /// Those that track by prefix.
    broadcasts: BTreeSet<u64>,
    /// By the key's hash and the client's id. As in Valkey, a name stands for its key in every database
    /// that the user may use.
    reads: BTreeMap<(u64, u64), Read>,
    bytes: usize,
}

struct Read {
    db: Database,
    key: Buffer,
    _charge: Charge,
}

/// What a client has asked for.
pub(crate) struct Mode {
    pub inbox: Arc<Inbox>,
    /// The connection that takes its invalidations, if that is another.
    pub redirect: Option<(u64, Arc<Inbox>)>,
    /// With any, it hears of all keys that start so, and its reads are not noted.
    pub prefixes: Batch,
    /// With `OPTIN` or `OPTOUT`, what `CLIENT CACHING` may say.
    pub exception: Option<bool>,
}

/// A client's tracking, which ends when this is dropped.
pub(crate) struct Tracking {
    tracker: Arc<Tracker>,
    id: u64,
    pub mode: Arc<Mode>,
    /// For how many more requests its exception holds.
    pub excepted: u8,
}

impl Tracker {
    pub fn new(budget: &Budget) -> Self {
        let (table, has_clients, is_cut_off) = Default::default();
        Self {
            table,
            has_clients,
            is_cut_off,
            budget: budget.clone(),
            unread: Budget::new(budget.limit() / TRACKING_SHARE),
        }
    }

    /// Begins a client's tracking, or changes its mode.
    pub fn track(self: &Arc<Self>, tracking: &mut Option<Box<Tracking>>, id: u64, mode: Mode) {
        let (mode, mut table) = (Arc::new(mode), lock(&self.table));
        table.broadcasts.extend((!mode.prefixes.is_empty()).then_some(id));
        table.clients.insert(id, mode.clone());
        self.has_clients.store(true, Relaxed);
        let new =
            || Box::new(Tracking { tracker: self.clone(), id, mode: mode.clone(), excepted: 0 });
        let tracking = tracking.get_or_insert_with(new);
        (tracking.mode, tracking.excepted) = (mode, 0);
    }

    /// A host that is cut off would not hear of a change that a newer primary makes.
    pub fn follow_lease(&self, is_held: bool) {
        let was_cut_off = self.is_cut_off.load(Relaxed);
        if was_cut_off == is_held {
            self.is_cut_off.store(!is_held, Relaxed);
        }
        // Some settings let it serve reads a little longer.
        if !is_held && (!was_cut_off || !lock(&self.table).reads.is_empty()) {
            self.note_all_changed();
        }
    }

    pub fn clients(&self) -> usize {
        lock(&self.table).clients.len()
    }

    /// How many keys and reads are noted, and how many prefixes there are.
    pub fn counts(&self) -> [usize; 3] {
        let (table, mut last) = (lock(&self.table), None);
        let keys =
            table.reads.keys().filter(|&&(hash, _)| last.replace(hash) != Some(hash)).count();
        [keys, table.reads.len(), table.clients.values().map(|it| it.prefixes.len()).sum()]
    }

    fn note_read(&self, id: u64, mode: &Mode, key: Key<'_>) {
        let table = &mut *lock(&self.table);
        if table.reads.contains_key(&(key.hash, id)) {
            return;
        }
        // Hashes are secret, so the next one is as good as a random one.
        while table.bytes > self.budget.limit() / TRACKING_SHARE
            && let Some((&place, _)) = table.reads.range((key.hash, 0)..).chain(&table.reads).next()
        {
            self.invalidate(table, place, None);
        }
        match Read::new(key, &self.budget) {
            Ok(read) => {
                table.bytes += READ_COST + key.bytes.len();
                table.reads.insert((key.hash, id), read);
            }
            Err(OverBudget) => self.tell(mode, Some((key.db, key.bytes))),
        }
    }

    /// Forgets a read, and tells its client unless that is the `author`.
    fn invalidate(&self, table: &mut Table, place @ (_, id): (u64, u64), author: Option<u64>) {
        let Some(read) = table.reads.remove(&place) else { return };
        table.bytes -= READ_COST + read.key.len();
        table
            .clients
            .get(&id)
            .filter(|_| author != Some(id))
            .inspect(|mode| self.tell(mode, Some((read.db, &read.key))));
    }

    /// With no key, it is about all.
    fn tell(&self, mode: &Mode, key: Option<(Database, &[u8])>) {
        let (inbox, delivery) = match &mode.redirect {
            Some((id, inbox)) if inbox.is_killed() => (&mode.inbox, Delivery::BrokenRedirect(*id)),
            redirect => {
                let inbox = redirect.as_ref().map_or(&mode.inbox, |(_, inbox)| inbox);
                let key = key.filter(|_| inbox.backlog() < INVALIDATION_BACKLOG);
                let notice = key.and_then(|key| {
                    Message::notice(&[], Some(key), [&self.budget, &self.unread]).ok()
                });
                (inbox, Delivery::Invalidation(notice))
            }
        };
        if !inbox.post(delivery) {
            inbox.kill();
        }
    }
}

impl Observer for Tracker {
    fn note_change(&self, key: Key<'_>, author: Option<u64>) {
        if !self.has_clients.load(Relaxed) {
            return;
        }
        let table = &mut *lock(&self.table);
        let mut from = 0;
        while let Some((&place @ (_, id), read)) =
            table.reads.range((key.hash, from)..=(key.hash, u64::MAX)).next()
        {
            // A name must not tell of a change in a database that the user may not use.
            let may_hear = |mode: &Arc<Mode>| mode.inbox.takes(Some(key));
            if read.db == key.db || table.clients.get(&id).is_none_or(may_hear) {
                self.invalidate(table, place, author);
            }
            from = id + 1;
        }
        for mode in table
            .broadcasts
            .iter()
            .filter(|&&id| author != Some(id))
            .filter_map(|id| table.clients.get(id))
        {
            if mode.inbox.takes(Some(key))
                && mode.prefixes.iter().any(|it| key.bytes.starts_with(it))
            {
                self.tell(mode, Some((key.db, key.bytes)));
            }
        }
    }

    fn note_all_changed(&self) {
        let table = &mut *lock(&self.table);
        (table.reads, table.bytes) = Default::default();
        table.clients.values().for_each(|mode| self.tell(mode, None));
    }
}

impl Read {
    fn new(key: Key<'_>, budget: &Budget) -> Result<Self, OverBudget> {
        let mut read =
            Self { db: key.db, key: Buffer::new(budget), _charge: budget.charge(READ_COST)? };
        read.key.extend(key.bytes).map(|()| read)
    }
}

impl Tracking {
    /// Whether the client may cache what it reads now.
    pub fn is_caching(&self) -> bool {
        self.mode.exception.is_none_or(|caches| caches == (self.excepted > 0))
    }

    /// Notes that it has read a key, whose shard is still held.
    pub fn note_read(&self, key: Key<'_>) {
        if self.is_caching() && self.mode.prefixes.is_empty() {
            self.tracker.note_read(self.id, &self.mode, key);
        }
    }

    /// The id of the connection that takes its invalidations, or zero for its own.
    pub fn redirect(&self) -> i64 {
        self.mode.redirect.as_ref().map_or(0, |&(id, _)| id as i64)
    }

    /// Whether that connection has ended.
    pub fn is_broken(&self) -> bool {
        self.mode.redirect.as_ref().is_some_and(|(_, inbox)| inbox.is_killed())
    }
}

impl Drop for Tracking {
    fn drop(&mut self) {
        let table = &mut *lock(&self.tracker.table);
        table.clients.remove(&self.id);
        table.broadcasts.remove(&self.id);
        // Otherwise its reads go as their keys change, or as room is needed.
        if table.clients.is_empty() {
            *table = Table::default();
            self.tracker.has_clients.store(false, Relaxed);
        }
    }
}
