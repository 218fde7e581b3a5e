//! The deadlines of a hash's fields, and removing the fields whose time has passed.

use sealkv_authority::UnixMillis;
use sealkv_btree_index::{Entry, Tree};
use sealkv_budget::Buffer;
use sealkv_policy::Notifications;

use super::{Collection, Rows, join};
use crate::effect::{Effect, Op, Sink};
use crate::error::{Error, Result};
use crate::key::Key;
use crate::keyspace::Keyspace;
use crate::payload::{BY_FIELD, Head, Kind};
use crate::shard::Shard;
use crate::storage::Storage;

/// The fields that are removed before others have their turn.
pub(crate) const FIELDS_PER_STEP: usize = 256;

impl Keyspace<'_> {
    /// Removes expired fields of any hash at `key`, and takes them off `allowance`. Returns when the next is due.
    pub(crate) fn expire_fields(
        &mut self,
        key: Key<'_>,
        allowance: &mut usize,
    ) -> Result<Option<UnixMillis>> {
        let mut hash = self.open_collection(key, &Kind::ALL)?;
        let (before, next) = (hash.len, hash.remove_expired(self, allowance));
        let (removed, is_empty) = (before - hash.len, hash.is_empty());
        if removed > 0 {
            let state = &mut self.shard(key).state;
            state.expired_fields += removed as u64;
            state.note_expiry(key);
            hash.save(self)?;
            self.notify(Notifications::EXPIRED, "hexpired", key);
            is_empty.then(|| self.notify(Notifications::GENERIC, "del", key));
            // Replicas wait for it.
            self.journal
                .iter_mut()
                .filter(|it| it.has_followers())
                .for_each(|it| _ = Sink::fence(it));
        }
        next
    }

    #[cold]
    pub(super) fn without_expired_fields<'k>(
        &mut self,
        hash: Collection<'k>,
        kinds: &[Kind],
    ) -> Result<Collection<'k>> {
        let (key, now) = (hash.key, self.now);
        if hash.first_timer(self)?.is_none_or(|(deadline, _)| now <= deadline) {
            return Ok(hash);
        }
        let state = &self.shard(key).state;
        if state.following.is_some() {
            return Err(Error::Undecided);
        }
        // A transaction cannot pause.
        let mut allowance = if state.undo.is_some() { usize::MAX } else { FIELDS_PER_STEP };
        match self.expire_fields(key, &mut allowance)? {
            Some(next) if next < now => Err(Error::Unfinished),
            _ => self.open_collection(key, kinds),
        }
    }
}

impl Collection<'_> {
    /// When a field expires, if it does.
    pub fn field_deadline(
        &self,
        keyspace: &mut Keyspace<'_>,
        field: &[u8],
    ) -> Result<Option<UnixMillis>> {
        let Some(timers) = self.timers() else { return Ok(None) };
        let mut entry = keyspace.shard(self.key).by_field(timers, field)?;
        Ok(entry.value()?.and_then(<[u8]>::first_chunk).map(|&bytes| u64::from_le_bytes(bytes)))
    }

    /// Sets or clears the deadline of a field, if the hash has that. It must be below 2⁶³.
    pub fn set_field_deadline(
        &mut self,
        keyspace: &mut Keyspace<'_>,
        field: &[u8],
        new: Option<UnixMillis>,
    ) -> Result<()> {
        let old = self.field_deadline(keyspace, field)?;
        if old == new || (old.is_none() && self.value_len(keyspace, field)?.is_none()) {
            return Ok(());
        }
        let timers = self.timers().map_or_else(|| self.add_timers(keyspace), Ok)?;
        self.save_timer(keyspace, field, old)?;
        let (shard, bytes) = (keyspace.shard(self.key), new.map(u64::to_le_bytes));
        let bytes = bytes.as_slice().as_flattened();
        // Both additions come before the removal, so that a failure can be undone.
        let outcome = match new {
            Some(new) => {
                shard.by_deadline(timers, new, field)?.put(0, [&[], &[]])?;
                shard.tables[self.key.db].deadlines.note(self.key.hash, new);
                shard.by_field(timers, field).and_then(|entry| Ok(entry.put(0, [bytes, &[]])?))
            }
            None => shard.by_field(timers, field).and_then(|entry| Ok(entry.remove()?)),
        };
        if let Some(stale) = if outcome.is_ok() { old } else { new } {
            shard.by_deadline(timers, stale, field)?.remove()?;
        }
        outcome?;
        self.note_change(0, 0);
        self.journal_change(keyspace, Effect::row(Op::Timer, field, bytes));
        Ok(())
    }

    /// A rollback leaves the new tree, which is then empty.
    fn add_timers(&mut self, keyspace: &mut Keyspace<'_>) -> Result<Tree> {
        if matches!(self.rows, Rows::Packed(_)) {
            self.unpack(keyspace)?;
        }
        let timers = keyspace.create_tree(self.key)?;
        if self.in_place() {
            let entry = keyspace.entry(self.key)?;
            let head = Head { is_timed: true, ..entry.head.ok_or(Error::WrongKind)? };
            entry.rebuild(head, |body, _, _| {
                body.extend(timers.to_bytes());
                Ok(())
            })?;
            keyspace.mark_tree_saved(self.key, timers);
        }
        if let Rows::Trees(trees) = &mut self.rows {
            trees.timers = Some(timers);
        }
        Ok(timers)
    }

    fn remove_expired(
        &mut self,
        keyspace: &mut Keyspace<'_>,
        allowance: &mut usize,
    ) -> Result<Option<UnixMillis>> {
        while let Some((deadline, field)) = self.first_timer(keyspace)? {
            if keyspace.now <= deadline || *allowance == 0 {
                return Ok(Some(deadline));
            }
            self.remove(keyspace, &field)?;
            *allowance -= 1;
        }
        Ok(None)
    }

    /// The earliest deadline, and if that has passed, its field.
    fn first_timer(&self, keyspace: &mut Keyspace<'_>) -> Result<Option<(UnixMillis, Buffer)>> {
        let Some(timers) = self.timers() else { return Ok(None) };
        let (now, mut field) = (keyspace.now, Buffer::new(&keyspace.partition().budget));
        let Storage { cache, forest, .. } = &mut keyspace.shard(self.key).storage;
        let mut first = forest.entry_at(cache, timers, 0)?;
        let Some(item) = first.as_mut().and_then(|entry| entry.item()) else { return Ok(None) };
        let deadline = item.key_piece(0)?.first_chunk().map_or(0, |&it| u64::from_be_bytes(it));
        if deadline < now {
            field.extend(&item.key()?[size_of::<UnixMillis>()..])?;
        }
        Ok(Some((deadline, field)))
    }
}

impl Shard {
    fn by_deadline(
        &mut self,
        timers: Tree,
        deadline: UnixMillis,
        field: &[u8],
    ) -> Result<Entry<'_>> {
        let key = join(&mut self.tree_key, &deadline.to_be_bytes(), field)?;
        Ok(self.storage.forest.entry(&mut self.storage.cache, timers, key)?)
    }

    fn by_field(&mut self, timers: Tree, field: &[u8]) -> Result<Entry<'_>> {
        let prefix = [BY_FIELD, (self.hashes.members.hash(field) as u32).to_be_bytes()];
        let key = join(&mut self.tree_key, prefix.as_flattened(), field)?;
        Ok(self.storage.forest.entry(&mut self.storage.cache, timers, key)?)
    }
}
