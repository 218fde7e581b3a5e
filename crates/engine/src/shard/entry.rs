//! One key, looked up once and then read, changed or removed.

use sealkv_authority::UnixMillis;
use sealkv_policy::Notifications;
use sealkv_secure_cache::SecureCache;

use super::deadlines::Deadlines;
use super::state::ShardState;
use crate::effect::{Effect, Op, Sink, encode_deadline};
use crate::error::Result;
use crate::key::Key;
use crate::payload::{Head, Kind, Layout, MAX_HEAD_LEN};
use crate::storage::extents::Extents;
use crate::storage::index::Lookup;
use crate::undo::Undo;

/// The result of looking up a key, with its value if it has one that has not expired.
pub struct Entry<'a> {
    pub(crate) lookup: Lookup<'a>,
    pub(crate) head: Option<Head>,
    pub(crate) context: Context<'a>,
}

/// Everything besides the index that a change to a key must update.
pub(crate) struct Context<'a> {
    pub key: Key<'a>,
    pub len: &'a mut u64,
    pub deadlines: &'a mut Deadlines,
    pub state: &'a mut ShardState,
    pub journal: Option<&'a mut dyn Sink>,
}

/// What becomes of the storage that a replaced body refers to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Old {
    Free,
    /// Another body has taken it over.
    Keep,
}

/// Whose storage a new body refers to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum New {
    Own,
    /// That of another key, which is about to be unlinked.
    Taken,
}

impl<'a> Entry<'a> {
    #[inline(always)]
    pub(crate) fn new(lookup: Lookup<'a>, context: Context<'a>, now: UnixMillis) -> Result<Self> {
        let head = lookup.payload().map(|payload| Head::decode(payload).0);
        let entry = Self { lookup, head, context };
        match head {
            Some(head) if head.is_gone(now, entry.context.state.following)? => entry.expire(),
            _ => Ok(entry),
        }
    }

    /// The kind of value, if there is one.
    pub fn kind(&self) -> Option<Kind> {
        self.head.map(|head| head.layout.kind())
    }

    /// Whether there is a value.
    pub fn exists(&self) -> bool {
        self.head.is_some()
    }

    /// When the key expires, if it does.
    pub fn deadline(&self) -> Option<UnixMillis> {
        self.head?.deadline
    }

    /// The untrusted memory that the key and its payload take, with the extents of a long string.
    pub fn sealed_bytes(&self) -> usize {
        /// A tag, the stored lengths, and a share of a bucket or a node.
        const OVERHEAD: usize = 48;
        let extents = self
            .head
            .filter(|head| head.layout == Layout::LongString)
            .map_or(0, |_| Extents::new(self.body()).size());
        OVERHEAD
            + self.context.key.bytes.len()
            + self.lookup.payload().map_or(0, <[u8]>::len)
            + extents
    }

    /// Raises an event on its key. Returns how many subscribers were told.
    pub fn notify(&mut self, class: Notifications, event: &str) -> usize {
        let context = &mut self.context;
        context.state.notify(class, event, context.key, context.journal.as_deref_mut())
    }

    /// Sets or clears the deadline, if there is a value.
    pub fn set_deadline(mut self, deadline: Option<UnixMillis>) -> Result<()> {
        let Some(head) = self.head else { return Ok(()) };
        let Context { key, state, .. } = &mut self.context;
        if let Some(log) = &mut state.undo {
            let undo = Undo::Deadline { db: key.db, deadline: head.deadline };
            log.stack.push(undo, key.bytes, &[])?;
        }
        self.journaled(Op::Deadline, encode_deadline(deadline), &[], |entry| {
            entry.rebuild(Head { deadline, ..head }, |_, _, _| Ok(()))
        })
    }

    /// Removes the key. Returns whether it was there. This needs no untrusted memory.
    pub fn remove(self) -> Result<bool> {
        if !self.exists() {
            return Ok(false);
        }
        self.journaled(Op::Remove, 0, &[], |entry| entry.unlink(Old::Free))
    }

    /// Makes a change, and if it succeeds, journals this effect on the key.
    #[inline(always)]
    pub(crate) fn journaled<T>(
        mut self,
        op: Op,
        number: u64,
        bytes: &[u8],
        change: impl FnOnce(Self) -> Result<T>,
    ) -> Result<T> {
        let (key, journal) = (self.context.key, self.context.journal.take());
        let result = change(self)?;
        if let Some(journal) = journal {
            journal.change(key, Effect::on(op, key, number, bytes));
        }
        Ok(result)
    }

    pub(crate) fn unlink(mut self, old: Old) -> Result<bool> {
        if self.head.is_none() {
            return Ok(false);
        }
        if old == Old::Free {
            self.release_body()?;
        }
        self.lookup.remove()?;
        *self.context.len -= 1;
        self.context.changed(self.head, None);
        Ok(true)
    }

    /// The body, or nothing if there is no value.
    pub(crate) fn body(&self) -> &[u8] {
        body_of(self.lookup.payload(), self.head)
    }

    /// Stores a value. Out of memory, it changes nothing.
    #[inline(always)]
    pub(crate) fn put(self, head: Head, body: &[u8], new: New) -> Result<()> {
        let Self { lookup, head: replaced, mut context } = self;
        let Some(log) = &mut context.state.undo else {
            return context.put(lookup, replaced, head, body, Old::Free);
        };
        let is_plain = !head.layout.is_owner();
        let is_saved =
            log.save_payload(context.key, lookup.payload(), new == New::Own, is_plain)?;
        let result = context.put(lookup, replaced, head, body, Old::Keep);
        if let (Err(_), Some(log)) = (result, &mut context.state.undo) {
            log.retract(is_saved.into())?;
        }
        result
    }

    /// Gives the key a payload that it had before, or with an empty one, removes it.
    pub(crate) fn restore(self, payload: &[u8], current: Old) -> Result<()> {
        if payload.is_empty() {
            return self.unlink(current).map(drop);
        }
        let (Self { lookup, head: replaced, mut context }, (head, body)) =
            (self, Head::decode(payload));
        context.put(lookup, replaced, head, body, current)
    }

    /// Stores what `edit` makes of a copy of the body, which takes over the old body's storage.
    /// In a transaction, the caller notes how to undo that.
    pub(crate) fn rebuild(
        self,
        head: Head,
        edit: impl FnOnce(&mut Vec<u8>, &mut SecureCache, &mut ShardState) -> Result<()>,
    ) -> Result<()> {
        let Self { mut lookup, head: replaced, mut context } = self;
        let mut body = std::mem::take(&mut context.state.new_body);
        let (payload, cache) = lookup.parts();
        body.clear();
        body.extend_from_slice(body_of(payload, replaced));
        let result = edit(&mut body, cache, context.state)
            .and_then(|()| context.put(lookup, replaced, head, &body, Old::Keep));
        context.state.new_body = body;
        result
    }

    /// Removes an expired key. `WATCH` needs no notice, because it compares the deadline itself.
    /// The removal is journaled because nothing expires during a replay. No reply waits for that,
    /// since the clock never runs back. A replica only hides the key.
    #[cold]
    fn expire(mut self) -> Result<Self> {
        if self.context.state.following.is_some() {
            return Ok(Self { head: None, ..self });
        }
        self.release_body()?;
        if let Some(journal) = &mut self.context.journal {
            journal.write(Effect::on(Op::Remove, self.context.key, 0, &[]));
            // Replicas wait for it.
            if journal.has_followers() {
                journal.fence();
            }
        }
        self.context.deadlines.replace(self.context.key.hash, self.head, None);
        self.context.state.expired_keys += 1;
        *self.context.len -= 1;
        let Self { lookup, mut context, .. } = self;
        let (lookup, key) = (lookup.vacate()?, context.key);
        context.state.watchers.queues.wake(key.db, key.hash);
        context.state.note_expiry(key);
        context.state.notify(
            Notifications::EXPIRED,
            "expired",
            key,
            context.journal.as_deref_mut(),
        );
        Ok(Self { lookup, head: None, context })
    }

    /// Before the key is removed: frees the body's storage, or in a transaction, saves the payload.
    fn release_body(&mut self) -> Result<()> {
        let (Context { key, state, .. }, payload) = (&mut self.context, self.lookup.payload());
        if let Some(log) = &mut state.undo {
            log.save_payload(*key, payload, true, true)?;
        } else if let Some(head) = self.head {
            state.lazy_free.push_body(head.layout, body_of(payload, self.head));
        }
        Ok(())
    }
}

impl Context<'_> {
    #[inline(always)]
    fn put(
        &mut self,
        lookup: Lookup<'_>,
        replaced: Option<Head>,
        head: Head,
        body: &[u8],
        old: Old,
    ) -> Result<()> {
        let to_free = replaced.filter(|replaced| old == Old::Free && replaced.layout.is_owner());
        let to_free =
            to_free.map(|to_free| (to_free.layout, body_of(lookup.payload(), replaced).to_vec()));
        lookup.put(head.marks(), [head.encode(&mut [0; MAX_HEAD_LEN]), body])?;
        if replaced.is_none() {
            *self.len += 1;
            if self.state.listener.is_some() {
                self.state.created = Some((self.key.db, self.key.hash));
            }
        }
        self.changed(replaced, Some(head));
        if let Some((layout, body)) = to_free {
            self.state.lazy_free.push_body(layout, &body);
        }
        Ok(())
    }

    fn changed(&mut self, replaced: Option<Head>, head: Option<Head>) {
        self.deadlines.replace(self.key.hash, replaced, head);
        self.state.touch(self.key);
    }
}

pub(crate) fn body_of(payload: Option<&[u8]>, head: Option<Head>) -> &[u8] {
    payload.zip(head).map_or(&[], |(payload, head)| &payload[head.len()..])
}
