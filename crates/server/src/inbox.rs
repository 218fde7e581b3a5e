//! What other connections have for one: messages, the end of its wait, or its dismissal.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex};

use sealkv_boundary::exchange::ConnectionId;
use sealkv_budget::{Budget, Charge};
use sealkv_engine::{Key, Ticket, lock};

use crate::acl::User;
use crate::bells::Bells;
use crate::limits::SUBSCRIBER_BACKLOG;
use crate::output::Output;
use crate::pubsub::Letter;

/// Its lock is the last to be taken.
pub(crate) struct Inbox {
    bells: Arc<Bells>,
    worker: usize,
    connection: ConnectionId,
    has_letters: AtomicBool,
    is_dismissed: AtomicBool,
    contents: Mutex<Contents>,
}

struct Contents {
    letters: VecDeque<Letter>,
    /// What they come to on the wire, about.
    backlog: usize,
    /// For the queue. Each message pays for itself.
    charge: Charge,
    wait: Wait,
    /// Who the connection is logged in as.
    reader: Option<Arc<User>>,
}

/// Where a connection's wait stands.
#[derive(Default)]
pub(crate) enum Wait {
    #[default]
    None,
    /// A command waits.
    Pending,
    /// Another thread has run it. The reply must not be sent before the ticket is committed.
    Answered(Box<Output>, Ticket),
    /// It is to end as if its time were up.
    TimedOut,
    /// It is to end with an error.
    Failed,
}

impl Inbox {
    pub fn new(
        bells: Arc<Bells>,
        worker: usize,
        connection: ConnectionId,
        budget: &Budget,
    ) -> Self {
        Self {
            bells,
            worker,
            connection,
            has_letters: false.into(),
            is_dismissed: false.into(),
            contents: Mutex::new(Contents {
                letters: VecDeque::new(),
                backlog: 0,
                charge: budget.empty_charge(),
                wait: Wait::None,
                reader: None,
            }),
        }
    }

    /// Ends the connection. It gets no further message, so it never sees a gap.
    pub fn dismiss(&self) {
        let mut contents = lock(&self.contents);
        self.is_dismissed.store(true, SeqCst);
        self.empty(&mut contents);
        self.ring();
    }

    #[inline]
    pub fn is_dismissed(&self) -> bool {
        self.is_dismissed.load(SeqCst)
    }

    pub fn set_reader(&self, reader: Option<Arc<User>>) {
        lock(&self.contents).reader = reader;
    }

    /// Whether it still takes messages, and may hear of this key.
    pub fn takes(&self, about: Option<Key<'_>>) -> bool {
        let may_see = |key: Key<'_>| {
            lock(&self.contents).reader.as_ref().is_some_and(|user| user.may_see(key.db, key.bytes))
        };
        !self.is_dismissed() && about.is_none_or(may_see)
    }

    /// Returns false if the connection is too far behind to take it, or there is no memory.
    pub fn post(&self, letter: Letter) -> bool {
        let mut contents = lock(&self.contents);
        let Contents { letters, backlog, charge, .. } = &mut *contents;
        if self.is_dismissed() {
            return true;
        } else if *backlog > SUBSCRIBER_BACKLOG {
            return false;
        }
        if letters.len() == letters.capacity() {
            let more = letters.len().max(4);
            if charge.resize((2 * letters.len() + more) * size_of::<Letter>()).is_err()
                || letters.try_reserve_exact(more).is_err()
            {
                return false;
            }
        }
        *backlog += letter.len();
        letters.push_back(letter);
        if !self.has_letters.swap(true, Relaxed) {
            self.ring();
        }
        true
    }

    #[inline]
    pub fn has_letters(&self) -> bool {
        self.has_letters.load(Relaxed)
    }

    pub fn backlog(&self) -> usize {
        lock(&self.contents).backlog
    }

    /// How many letters wait.
    pub fn len(&self) -> usize {
        lock(&self.contents).letters.len()
    }

    pub fn take_letter(&self) -> Option<Letter> {
        let mut contents = lock(&self.contents);
        let letter = contents.letters.pop_front()?;
        contents.backlog -= letter.len();
        if contents.letters.is_empty() {
            self.empty(&mut contents);
        }
        Some(letter)
    }

    pub fn discard_letters(&self) {
        self.empty(&mut lock(&self.contents));
    }

    pub fn is_waiting(&self) -> bool {
        matches!(lock(&self.contents).wait, Wait::Pending) && !self.is_dismissed()
    }

    /// For the connection itself.
    pub fn replace_wait(&self, wait: Wait) -> Wait {
        std::mem::replace(&mut lock(&self.contents).wait, wait)
    }

    /// For others. Returns false if nothing waits.
    pub fn end_wait(&self, end: Wait) -> bool {
        let wait = &mut lock(&self.contents).wait;
        let is_pending = matches!(wait, Wait::Pending);
        if is_pending {
            *wait = end;
            self.ring();
        }
        is_pending
    }

    fn empty(&self, contents: &mut Contents) {
        (contents.letters, contents.backlog) = (VecDeque::new(), 0);
        contents.charge.shrink(usize::MAX);
        self.has_letters.store(false, Relaxed);
    }

    fn ring(&self) {
        self.bells.call(self.worker, self.connection);
    }
}
