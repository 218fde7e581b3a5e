//! Commands that wait for a key.
//!
//! As in Redis, a waiter is served straight after the command that gives it something, and before
//! any other sees the key. So the thread that holds the key's shard runs the waiter's command, with
//! the waiter's rights, and leaves the reply in its inbox. Every command first finishes what
//! another thread may have had to let go of, which keeps the order across workers.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use sealkv_authority::Admitted;
use sealkv_budget::{Buffer, Charge};
use sealkv_commands::failure::Outcome;
use sealkv_commands::{Awaited, Wait};
use sealkv_engine::{Keyspace, Kind, QueueEntry, Shards};
use sealkv_resp::Protocol;
use sealkv_sync::lock;

use super::{Conditions, Dispatcher, shards_for};
use crate::Shared;
use crate::inbox::WaitStatus;
use crate::limits::SHORT_REPLY_LEN;
use crate::lua::Lua;
use crate::state::{Blocked, State, Transaction};
use crate::stats::Counters;
use crate::table::Request;

/// The commands that wait, by their numbers. One is touched only with all its shards held.
#[derive(Default)]
pub(crate) struct Waiters {
    count: AtomicUsize,
    /// The last number given to a waiter, or to a pass over the woken ones.
    last: AtomicU64,
    by_number: Mutex<BTreeMap<u64, Box<Waiter>>>,
}

struct Waiter {
    /// Stands in for the connection's own, which belongs to its worker.
    state: State,
    protocol: Protocol,
    /// Holds the one command.
    request: Transaction,
    admitted: Admitted,
    awaited: Awaited,
    /// Each with the position of its key.
    entries: Buffer<(QueueEntry, usize)>,
    shards: Shards,
    /// The last pass in which it ran and went on waiting.
    tried: u64,
    _charge: Charge,
}

impl Waiters {
    pub fn any(&self) -> bool {
        self.count.load(Relaxed) > 0
    }

    /// Ends a wait, unless it has been served. It changes which shards are held.
    pub fn withdraw(&self, number: u64, shards: Shards, keyspace: &mut Keyspace<'_>) {
        keyspace.hold(shards);
        let waiter = lock(&self.by_number).remove(&number);
        waiter.inspect(|waiter| self.retire(waiter, keyspace));
    }

    /// Serves those whose keys in the held shards have changed. It may come to hold more shards.
    pub fn serve(&self, shared: &Shared, keyspace: &mut Keyspace<'_>, counters: &mut Counters) {
        // Running a waiter may wake its own keys again. Trying each once in a pass ends that.
        let mut pass = None;
        while let Some(queued) = keyspace.first_woken() {
            // Each time, since taking more shards lets go of those that are held.
            if shared.gate.is_half_changed() {
                return;
            }
            let (pass_number, held) =
                (*pass.get_or_insert_with(|| self.next_number()), keyspace.held());
            let mut all = lock(&self.by_number);
            let needed = all.get(&queued.number).map_or(held, |waiter| held | waiter.shards);
            let waiter = (needed == held).then(|| all.remove(&queued.number)).flatten();
            drop(all);
            match waiter {
                Some(mut waiter) => {
                    if waiter.take_turn(queued, pass_number, shared, keyspace, counters) {
                        self.retire(&waiter, keyspace);
                    } else {
                        lock(&self.by_number).insert(queued.number, waiter);
                    }
                }
                None if needed == held => keyspace.skip_waiter(queued),
                None => {
                    keyspace.hold(needed);
                    pass = None;
                }
            }
        }
    }

    fn retire(&self, waiter: &Waiter, keyspace: &mut Keyspace<'_>) {
        waiter.entries.iter().for_each(|&(queued, _)| keyspace.leave_queue(queued));
        self.count.fetch_sub(1, Relaxed);
    }

    fn next_number(&self) -> u64 {
        self.last.fetch_add(1, Relaxed) + 1
    }
}

impl Dispatcher<'_, '_> {
    /// Makes a request wait for its keys, or if it is a waiter that has run again, go on waiting.
    #[cold]
    pub(super) fn park(
        &mut self,
        request: &Request<'_>,
        admitted: &Admitted,
        Wait { keys, awaited, millis, memo }: Wait,
        protocol: Protocol,
    ) -> Outcome {
        if self.state.memo.is_some() {
            self.state.blocked = Some(Blocked::Still);
            return Ok(());
        }
        let (Shared { waiters, budgets, .. }, partition) = (self.shared, self.keyspace.partition());
        let (number, budget, db) = (waiters.next_number(), &budgets.clients, admitted.db());
        let mut waiter = Box::new(Waiter {
            _charge: budget.charge(2 * size_of::<Waiter>() + keys.len() * QueueEntry::COST)?,
            state: self.state.stand_in(self.shared, memo),
            protocol,
            request: Transaction::new(budget, db),
            admitted: *admitted,
            awaited,
            entries: Buffer::new(budget),
            shards: shards_for(partition, request),
            tried: 0,
        });
        waiter.request.queue(request, false)?;
        for position in keys {
            let hash = partition.hash(request.args.at(position));
            waiter
                .entries
                .push((QueueEntry { db, hash, kind: awaited as u8, number }, position))?;
        }
        waiter.entries.iter().for_each(|&(queued, _)| self.keyspace.join_queue(queued));
        let (until, shards) = (self.state.deadline(millis), waiter.shards);
        lock(&waiters.by_number).insert(number, waiter);
        waiters.count.fetch_add(1, Relaxed);
        self.state.block(Blocked::OnKeys { until, number, shards });
        Ok(())
    }
}

impl Waiter {
    /// Returns true if the wait is over. Otherwise the queue has moved on.
    fn take_turn(
        &mut self,
        queued: QueueEntry,
        pass: u64,
        shared: &Shared,
        keyspace: &mut Keyspace<'_>,
        counters: &mut Counters,
    ) -> bool {
        let inbox = self.state.registration.inbox.clone();
        let Some(request) = self.request.requests().next() else { return true };
        if !inbox.is_waiting() {
            return true;
        } else if !self.state.follow_policy(shared) {
            inbox.kill();
            return true;
        } else if self.tried == pass {
            keyspace.skip_waiter(queued);
            return false;
        }
        // A failed look-up, or a slot that has moved, is left for the command to report.
        let mut keys = self.entries.iter().filter(|(own, _)| own.hash == queued.hash);
        let has_value = keys.any(|&(QueueEntry { hash, .. }, position)| {
            let key =
                keyspace.partition().key(&self.admitted, request.args.at(position), Some(hash));
            if !shared.authority.holdings.of_key(request.args.at(position)).is_held() {
                return true;
            }
            let entry = keyspace.entry(key);
            entry.ok().is_none_or(|entry| is_met(self.awaited, entry.kind()))
        });
        if !has_value {
            keyspace.skip_kind(queued);
            return false;
        }

        let mut out = Box::new(shared.new_output());
        out.protocol = self.protocol;
        // Nothing may be popped for a reply that cannot be kept.
        self.state.closing = !out.make_room(SHORT_REPLY_LEN);
        if !self.state.closing {
            let (state, lua) = (&mut self.state, &mut Lua::default());
            let mut dispatcher = Dispatcher { state, keyspace, shared, counters, lua };
            // Its rights may have changed meanwhile.
            let fresh = self.admitted.fresh_after_waiting(&shared.authority);
            match dispatcher.admit(&request, Conditions { fresh, busy_with: None }, out.protocol) {
                Ok(admitted) => dispatcher.perform(&request, &admitted, &mut out),
                Err(why) => dispatcher.reject(Some(request.row), &why, &mut out),
            }
        }
        if self.state.blocked.take().is_some() {
            self.tried = pass;
            keyspace.skip_waiter(queued);
            return false;
        } else if self.state.closing {
            inbox.kill();
        } else {
            inbox.end_wait(WaitStatus::Answered(out, keyspace.seen().unwrap_or(0)));
        }
        true
    }
}

fn is_met(awaited: Awaited, kind: Option<Kind>) -> bool {
    match awaited {
        Awaited::Group => true,
        Awaited::Stream => kind == Some(Kind::Stream),
        Awaited::SortedSet => kind == Some(Kind::SortedSet),
        Awaited::List => kind == Some(Kind::List),
    }
}
