//! Numbering changes, and knowing which of them a reply could show.
//!
//! A thread takes the journal's writer at its first change, and keeps it until it lets go of its
//! shards. So the journal has each shard's changes in their order, and any other thread that takes the
//! writer finds it between transactions, unless a script has paused in the middle of one.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard};

use sealkv_journal::Writer;
use sealkv_sync::lock;

/// Keys share these, so now and then a read waits for a write to another key.
const SLOTS: usize = 1 << 14;

/// Counts changes. Once a ticket is committed, so is every change with one no greater.
pub type Ticket = u64;

/// A journal that is being written, with the tickets of its changes.
pub struct Journal {
    writer: Mutex<Writer>,
    issued: AtomicU64,
    /// The ticket of the last change to each key, by its hash.
    changed: Box<[AtomicU64]>,
    /// That of the last change to a whole database.
    flushed: AtomicU64,
    pub(crate) has_followers: AtomicBool,
}

/// One thread's use of the journal, while it holds some shards.
pub struct JournalAccess<'j> {
    journal: &'j Journal,
    writer: Option<MutexGuard<'j, Writer>>,
    seen: Option<Ticket>,
    /// The writer has the transaction's savepoint from the first effect on.
    is_in_transaction: bool,
}

impl Journal {
    /// One with no ticket issued yet.
    pub fn new(writer: Writer) -> Self {
        Self {
            writer: Mutex::new(writer),
            issued: 0.into(),
            changed: (0..SLOTS).map(|_| 0.into()).collect(),
            flushed: 0.into(),
            has_followers: false.into(),
        }
    }

    /// The newest ticket.
    pub fn issued(&self) -> Ticket {
        self.issued.load(SeqCst)
    }

    /// A new ticket, which only a commit that begins after this call can cover.
    pub fn issue(&self) -> Ticket {
        self.issued.fetch_add(1, SeqCst) + 1
    }

    /// The writer, between transactions. A thread that holds shards uses a [`JournalAccess`].
    pub fn writer(&self) -> MutexGuard<'_, Writer> {
        lock(&self.writer)
    }

    /// The same, unless another thread has it.
    pub(crate) fn try_writer(&self) -> Option<MutexGuard<'_, Writer>> {
        self.writer.try_lock().ok()
    }

    fn slot(&self, hash: u64) -> &AtomicU64 {
        &self.changed[hash as usize % SLOTS]
    }
}

impl<'j> JournalAccess<'j> {
    /// It takes the writer only when that is first needed.
    pub fn new(journal: &'j Journal) -> Self {
        Self { journal, writer: None, seen: None, is_in_transaction: false }
    }

    /// The writer, which stays locked until [`Self::release`].
    pub fn writer(&mut self) -> &mut Writer {
        self.writer.get_or_insert_with(|| {
            let mut writer = self.journal.writer();
            if self.is_in_transaction {
                writer.set_savepoint();
            }
            writer
        })
    }

    /// Whether replicas read the journal as it grows, and so should hear of messages through it.
    pub fn has_followers(&self) -> bool {
        self.journal.has_followers.load(Relaxed)
    }

    /// Unlocks the writer. Call it just before letting go of the shards.
    pub fn release(&mut self) {
        self.writer = None;
    }

    /// The newest change that the thread has made or may have seen, if it has looked at any data.
    pub fn seen(&self) -> Option<Ticket> {
        self.seen
    }

    /// Notes that the key with this hash was looked at.
    pub fn see(&mut self, hash: u64) {
        let newest = self.journal.slot(hash).load(Relaxed).max(self.journal.flushed.load(Relaxed));
        self.seen = self.seen.max(Some(newest));
    }

    /// Notes that any key may have been looked at.
    pub fn see_all(&mut self) {
        self.seen = Some(self.journal.issued());
    }

    /// Notes that the effects just written changed the key with this hash, or with none, a whole
    /// database.
    pub fn note_change(&mut self, hash: Option<u64>) {
        // Under the writer's lock, so no slot is ever lowered.
        let ticket = self.note_hidden_change();
        hash.map_or(&self.journal.flushed, |hash| self.journal.slot(hash)).store(ticket, Relaxed);
    }

    /// The same for an access to an oblivious database. No key's ticket is kept there: each access
    /// takes a new one, whether it reads or writes, and so waits for all before it.
    pub fn note_hidden_change(&mut self) -> Ticket {
        let ticket = self.fence();
        *self.seen.insert(ticket)
    }

    /// A ticket that no commit covers until this thread lets go of its shards.
    pub fn fence(&mut self) -> Ticket {
        self.writer();
        self.journal.issue()
    }

    /// Begins a transaction. No commit ends within one.
    pub fn begin(&mut self) {
        self.is_in_transaction = true;
        self.writer.iter_mut().for_each(|writer| writer.set_savepoint());
    }

    /// Lets the transaction outlive this access. The writer keeps its savepoint.
    pub fn pause(&mut self) {
        self.is_in_transaction = false;
    }

    /// Goes on with a transaction that another access has paused.
    pub fn resume(&mut self) {
        self.begin();
        self.writer();
        self.see_all();
    }

    /// Ends the transaction, and keeps its effects.
    pub fn commit(&mut self) {
        self.is_in_transaction = false;
        self.writer.iter_mut().for_each(|writer| writer.release_savepoint());
    }

    /// Ends the transaction, and drops its effects.
    pub fn roll_back(&mut self) {
        self.is_in_transaction = false;
        self.writer.iter_mut().for_each(|writer| writer.roll_back());
    }
}
