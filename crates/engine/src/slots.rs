//! A partition's slots: noting them in the journal, taking in new ones, and dropping lost ones.
//!
//! The keeper's record says which slots are a partition's. The journal's copy of that is only for backups,
//! and for knowing after a start whether any key is left of a slot that is not.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use sealkv_authority::Holdings;
use sealkv_commit::ReplayError;
use sealkv_policy::DATABASES;
use sealkv_policy::slots::Slots;
use sealkv_sync::lock;

use crate::error::{Error, Result};
use crate::key::SYSTEM;
use crate::keyspace::Keyspace;
use crate::partition::Partition;
use crate::partition::replay_state::ReplayState;
use crate::shard::strays::Purge;

/// The key in [`SYSTEM`] of the slots that it owns. A store that is no cluster has none.
pub const OWNED_SLOTS: &[u8] = b"slots";
/// That of other slots that it may have keys of.
const STRAY_SLOTS: &[u8] = b"strays";

impl Partition {
    /// Has it go by these. With none, every key is its own.
    pub fn set_holdings(&self, holdings: Arc<Holdings>) {
        let holdings = self.holdings.get_or_init(|| holdings);
        self.lock_all()
            .shards()
            .iter_mut()
            .for_each(|it| it.state.holdings = Some(holdings.clone()));
    }

    /// Whether keys have slots.
    pub fn is_cluster(&self) -> bool {
        self.holdings.get().is_some_and(|holdings| holdings.is_cluster())
    }

    /// Whether slots are on their way from it or to it.
    pub fn is_moving_slots(&self) -> bool {
        let assignment = self.holdings.get().map(|it| it.assignment()).unwrap_or_default();
        assignment
            .moving
            .as_ref()
            .is_some_and(|it| [it.from, it.to].contains(&assignment.partition))
    }

    /// The slots that its journal names as its own.
    pub fn stored_slots(&self) -> Result<Option<Slots>> {
        self.lock_all().read_slots(OWNED_SLOTS)
    }

    /// On a primary, catches up with the keeper's word. Returns whether no stray key is left.
    pub(crate) fn tidy(&self) -> Result<bool> {
        let Some(holdings) = self.holdings.get().filter(|_| self.journal.get().is_some()) else {
            return Ok(false);
        };
        let mut noted = lock(&self.noted_slots);
        if *noted != holdings.revision() {
            let mut keyspace = self.lock_all();
            let (revision, assignment) = (holdings.revision(), holdings.assignment());
            let owned = assignment.map.as_ref().map(|map| map.slots_of(assignment.partition));
            let has_strays = keyspace.note_slots(owned)?;
            keyspace.shards().iter_mut().for_each(|it| it.purge = has_strays.then(Purge::default));
            self.purging_shards.store(if has_strays { self.shard_count() } else { 0 }, SeqCst);
            self.has_strays.store(has_strays, SeqCst);
            *noted = revision;
        } else if self.has_strays.load(SeqCst) && self.purging_shards.load(SeqCst) == 0 {
            self.lock_all().write_slots(STRAY_SLOTS, None)?;
            self.has_strays.store(false, SeqCst);
        }
        Ok(!self.has_strays.load(SeqCst))
    }

    pub(crate) fn prepare_import(&self) -> Result<bool> {
        let moving = self.holdings.get().and_then(|it| it.assignment().moving.clone());
        let (true, Some(moving)) = (self.tidy()?, moving) else { return Ok(false) };
        *lock(&self.replay) = ReplayState::new(&self.budget);
        self.lock_all().write_slots(STRAY_SLOTS, Some(moving.slots)).map(|()| true)
    }

    pub(crate) fn import_effects(&self, mut bytes: &[u8]) -> Result<(), ReplayError> {
        self.keyspace().make_room().map_err(|error| match error {
            Error::OverLimit => ReplayError::OverLimit,
            other => other.into(),
        })?;
        while !bytes.is_empty() {
            bytes = lock(&self.replay).apply(self, bytes)?;
        }
        self.check().map_err(ReplayError::from)
    }
}

impl Keyspace<'_> {
    /// Wakes all who wait for a key, so that each looks at its slot again. All shards must be held.
    pub fn wake_all(&mut self) {
        for shard in self.shards() {
            (0..DATABASES).for_each(|db| shard.state.watchers.queues.wake_database(db));
        }
    }

    /// Returns whether there may be keys of other slots.
    fn note_slots(&mut self, owned: Option<Slots>) -> Result<bool> {
        let (before, strays) = (self.read_slots(OWNED_SLOTS)?, self.read_slots(STRAY_SLOTS)?);
        let is_stray = |slot| {
            let was_here = before.as_ref().is_none_or(|it| it.contains(slot))
                || strays.as_ref().is_some_and(|it| it.contains(slot));
            was_here && owned.as_ref().is_some_and(|it| !it.contains(slot))
        };
        let strays = Some(Slots::from_fn(is_stray)).filter(|strays| strays.count() > 0);
        let has_strays = strays.is_some();
        self.write_slots(STRAY_SLOTS, strays)?;
        self.write_slots(OWNED_SLOTS, owned).map(|()| has_strays)
    }

    fn read_slots(&mut self, name: &[u8]) -> Result<Option<Slots>> {
        let (key, mut bytes) = (self.partition().own_key(SYSTEM, name), Vec::new());
        let mut entry = self.entry(key)?;
        let Some(mut text) = entry.string()? else { return Ok(None) };
        text.read(0..text.len(), |part| bytes.extend_from_slice(part))?;
        Ok(str::from_utf8(&bytes).ok().and_then(Slots::parse))
    }

    fn write_slots(&mut self, name: &[u8], slots: Option<Slots>) -> Result<()> {
        let key = self.partition().own_key(SYSTEM, name);
        match slots {
            _ if self.read_slots(name)? == slots => Ok(()),
            Some(slots) => self.entry(key)?.set_string(slots.to_string().as_bytes(), None),
            None => self.entry(key)?.remove().map(drop),
        }
    }
}
