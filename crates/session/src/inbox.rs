//! What other connections have for one: messages, the end of its wait, or its disconnection.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex};

use sealkv_authority::User;
use sealkv_budget::{Budget, Charge};
use sealkv_commands::Output;
use sealkv_engine::{Key, Ticket};
use sealkv_sync::lock;
use sealkv_transport::ConnectionId;

use crate::limits::SUBSCRIBER_BACKLOG;
use crate::message::Delivery;
use crate::wakeups::Wakeups;

/// Its lock is the last to be taken.
pub(crate) struct Inbox {
    wakeups: Arc<Wakeups>,
    worker: usize,
    connection: ConnectionId,
    has_messages: AtomicBool,
    is_killed: AtomicBool,
    contents: Mutex<Contents>,
}

struct Contents {
    deliveries: VecDeque<Delivery>,
    /// What they come to on the wire, about.
    backlog: usize,
    /// For the queue. Each message pays for itself.
    charge: Charge,
    wait: WaitStatus,
    /// Who the connection is logged in as.
    reader: Option<Arc<User>>,
}

/// Where a connection's wait stands.
#[derive(Default)]
pub(crate) enum WaitStatus {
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
        wakeups: Arc<Wakeups>,
        worker: usize,
        connection: ConnectionId,
        budget: &Budget,
    ) -> Self {
        Self {
            wakeups,
            worker,
            connection,
            has_messages: false.into(),
            is_killed: false.into(),
            contents: Mutex::new(Contents {
                deliveries: VecDeque::new(),
                backlog: 0,
                charge: budget.empty_charge(),
                wait: WaitStatus::None,
                reader: None,
            }),
        }
    }

    /// Ends the connection. It gets no further message, so it never sees a gap.
    pub fn kill(&self) {
        let mut contents = lock(&self.contents);
        self.is_killed.store(true, SeqCst);
        self.empty(&mut contents);
        self.wake();
    }

    /// Notes that the connection has ended.
    pub fn close(&self) {
        self.is_killed.store(true, SeqCst);
        self.discard_messages();
    }

    pub fn is_killed(&self) -> bool {
        self.is_killed.load(SeqCst)
    }

    pub fn set_reader(&self, reader: Option<Arc<User>>) {
        lock(&self.contents).reader = reader;
    }

    pub fn reader(&self) -> Option<Arc<User>> {
        lock(&self.contents).reader.clone()
    }

    /// Whether it still takes messages, and may hear of this key.
    pub fn takes(&self, about: Option<Key<'_>>) -> bool {
        let may_see = |key: Key<'_>| {
            lock(&self.contents).reader.as_ref().is_some_and(|user| user.may_see(key.db, key.bytes))
        };
        !self.is_killed() && about.is_none_or(may_see)
    }

    /// Returns false if the connection is too far behind to take it, or there is no memory.
    pub fn post(&self, delivery: Delivery) -> bool {
        let mut contents = lock(&self.contents);
        let Contents { deliveries, backlog, charge, .. } = &mut *contents;
        if self.is_killed() || deliveries.back().is_some_and(|last| delivery.is_covered_by(last)) {
            return true;
        } else if *backlog > SUBSCRIBER_BACKLOG {
            return false;
        }
        if deliveries.len() == deliveries.capacity() {
            let more = deliveries.len().max(4);
            if charge.resize((2 * deliveries.len() + more) * size_of::<Delivery>()).is_err()
                || deliveries.try_reserve_exact(more).is_err()
            {
                return false;
            }
        }
        *backlog += delivery.len();
        deliveries.push_back(delivery);
        if !self.has_messages.swap(true, Relaxed) {
            self.wake();
        }
        true
    }

    pub fn has_messages(&self) -> bool {
        self.has_messages.load(Relaxed)
    }

    pub fn backlog(&self) -> usize {
        lock(&self.contents).backlog
    }

    /// How many deliveries wait.
    pub fn len(&self) -> usize {
        lock(&self.contents).deliveries.len()
    }

    pub fn take_delivery(&self) -> Option<Delivery> {
        let mut contents = lock(&self.contents);
        let delivery = contents.deliveries.pop_front()?;
        contents.backlog -= delivery.len();
        if contents.deliveries.is_empty() {
            self.empty(&mut contents);
        }
        Some(delivery)
    }

    pub fn discard_messages(&self) {
        self.empty(&mut lock(&self.contents));
    }

    pub fn is_waiting(&self) -> bool {
        matches!(lock(&self.contents).wait, WaitStatus::Pending) && !self.is_killed()
    }

    /// For the connection itself.
    pub fn replace_wait(&self, wait: WaitStatus) -> WaitStatus {
        std::mem::replace(&mut lock(&self.contents).wait, wait)
    }

    /// For others. Returns false if nothing waits.
    pub fn end_wait(&self, end: WaitStatus) -> bool {
        let wait = &mut lock(&self.contents).wait;
        let is_pending = matches!(wait, WaitStatus::Pending);
        if is_pending {
            *wait = end;
            self.wake();
        }
        is_pending
    }

    fn empty(&self, contents: &mut Contents) {
        (contents.deliveries, contents.backlog) = (VecDeque::new(), 0);
        contents.charge.shrink(usize::MAX);
        self.has_messages.store(false, Relaxed);
    }

    fn wake(&self) {
        self.wakeups.wake_for(self.worker, self.connection);
    }
}
