//! Holds what clients saw to what `docs/durability.md` promises.
//!
//! Each enclave's history must be linearizable, and start from what the one before it left:
//!
//! | Durability | It leaves |
//! |---|---|
//! | `strict`, `durable` | All that any reply showed, even one that came after it was replaced. |
//! | `everysec` | Its data at some point, no earlier than all that it said was stored. |
//! | `none` | Nothing. |
//!
//! An enclave that was replaced, or hears no keeper, may answer only as far as its lease goes. That
//! does not cover any request in `strict`, or a write in `durable`. Those need word from the keeper,
//! and then run on a time from after they were sent.
//!
//! A replica has a clock of its own, by which keys expire. So its reads are checked only in
//! [`counters`].

mod counters;
mod model;
mod operation;
mod search;
mod stream;
#[cfg(test)]
mod tests;

use sealkv_policy::{Durability, Lease};
use sealkv_testkit::Value;

use crate::Checked;
use crate::network::LinkId;
use crate::timeline::{EPOCH, Millis, Moment};
use crate::workload::{Command, DATABASES, Form, Request, SECRET};
use model::Database;
pub use operation::{Answer, Operation};
use search::{States, Task};

pub fn shows_secret(bytes: &[u8]) -> bool {
    memchr::memmem::find(bytes, SECRET.as_bytes()).is_some()
}

pub struct History {
    durability: Durability,
    lease: Lease,
    /// In the order that they were sent.
    pub operations: Vec<Operation>,
    pub enclaves: Vec<Life>,
}

/// What is known of one enclave.
#[derive(Clone, Copy, Default)]
pub struct Life {
    /// When the record gave it its term, and when it gave the next.
    pub began: Option<Moment>,
    pub replaced: Option<Moment>,
    /// All that it had answered before this would survive a crash.
    pub stored_before: Moment,
    pub has_false_clock: bool,
    pub partition: usize,
    /// Until when it was a replica.
    pub follows_until: Moment,
    /// How many commands it has served since each of two moments, with no lease from after them.
    unheard: (Moment, usize),
    stale: usize,
}

impl History {
    pub fn new(durability: Durability, lease: Lease) -> Self {
        Self { durability, lease, operations: Vec::new(), enclaves: Vec::new() }
    }

    /// Notes that a request is being sent, and returns its number.
    pub fn begin(&mut self, enclave: usize, link: LinkId, request: Request, sent: Moment) -> usize {
        let (ended, answer) = (Moment::NEVER, Answer::Unknown);
        let operation = Operation {
            enclave,
            link,
            request,
            sent,
            ended,
            answer,
            is_stored: false,
            is_announced: false,
            is_on_replica: false,
            is_from_replica: false,
        };
        self.operations.push(operation);
        self.operations.len() - 1
    }

    /// Notes an answer. `heard` is when its enclave was last given bytes from a keeper, if known.
    pub fn finish(
        &mut self,
        number: usize,
        answer: Answer,
        now: Moment,
        heard: Option<Moment>,
    ) -> Checked {
        let operation = &mut self.operations[number];
        (operation.answer, operation.ended) = (answer, now);
        operation.is_on_replica = operation.is_answered()
            && operation.sent < self.enclaves[operation.enclave].follows_until
            && operation.steps().all(|(it, _)| model::only_reads(it) || *it[0] == *"TIME");
        operation.is_from_replica =
            operation.is_on_replica && now < self.enclaves[operation.enclave].follows_until;
        match operation.request.form {
            _ if !operation.is_answered() || operation.is_on_replica => Ok(()),
            Form::Storage => {
                self.note_stored(number);
                self.check_claim(number)
            }
            _ => self.check_lease(number, heard),
        }
    }

    /// How many writes to a database have had no answer, and no audit since they ended.
    pub fn doubts(&self, db: usize) -> usize {
        let own = || self.operations.iter().filter(|it| it.request.db == db && !it.is_on_replica);
        let audit = own().rfind(|it| it.request.form == Form::Audit && it.is_answered());
        let open = own().filter(|it| audit.is_none_or(|audit| it.ended > audit.sent));
        open.filter(|it| it.answer == Answer::Unknown && it.steps().next().is_some()).count()
    }

    /// Notes that a subscriber has had a message.
    pub fn announce(&mut self, message: &str) -> Checked {
        let publishes = |it: &Command| *it[0] == *"PUBLISH" && *it[2] == *message;
        let operation =
            self.operations.iter_mut().rfind(|it| it.request.commands.iter().any(publishes));
        operation.ok_or("a subscriber had a message that nobody published")?.is_announced = true;
        Ok(())
    }

    /// Notes that nothing more from this link can take effect. `heard` is as for [`Self::finish`].
    pub fn close(&mut self, link: LinkId, now: Moment, heard: Option<Moment>) {
        for operation in self.operations.iter_mut().filter(|it| it.link == link) {
            // Its client has given up and may send it again, so it must not have been made.
            let was_unheard = heard.is_some_and(|heard| heard < operation.sent);
            if was_unheard
                && operation.answer == Answer::Unknown
                && needs_keeper(self.durability, operation)
            {
                operation.answer = Answer::Refused;
            }
            operation.ended = operation.ended.min(now);
        }
    }

    /// Notes that the record has a new term, which `enclave` may be about to take up.
    pub fn begin_term(&mut self, partition: usize, enclave: Option<usize>, now: Moment) {
        for life in self
            .enclaves
            .iter_mut()
            .filter(|life| life.began.is_some() && life.partition == partition)
        {
            life.replaced.get_or_insert(now);
        }
        if let Some(life) = enclave.map(|enclave| &mut self.enclaves[enclave]) {
            (life.began, life.replaced, life.partition) = (Some(now), None, partition);
        }
    }

    /// Checks the whole history.
    pub fn check(&self) -> Checked {
        let is_false = |it: &&Operation| it.is_announced && it.answer == Answer::Refused;
        if let Some(operation) = self.operations.iter().find(is_false) {
            return Err(format!("a subscriber heard of what was refused: {operation}"));
        }
        counters::check(self.durability, &self.operations)?;
        let mut order: Vec<_> = (0..self.enclaves.len()).collect();
        order.sort_by_key(|&enclave| self.enclaves[enclave].began);
        let empty = || States::from([(Database::default().digest(), Database::default())]);
        for db in 0..DATABASES {
            let mut states = empty();
            for &enclave in &order {
                let own = self.operations.iter().filter(|it| {
                    (it.enclave, it.request.db) == (enclave, db)
                        && it.request.form != Form::Storage
                        && !it.is_on_replica
                        && it.steps().next().is_some()
                });
                let tasks: Vec<_> = own.filter_map(|operation| self.task(operation)).collect();
                let left = search::successors(states, &tasks)?;
                states = if self.durability == Durability::None { empty() } else { left };
            }
        }
        Ok(())
    }

    /// None if its enclave never had a term, and so can have run nothing.
    fn task<'a>(&self, operation: &'a Operation) -> Option<Task<'a>> {
        let life = self.enclaves[operation.enclave];
        let earliest = self.earliest_time(operation)?;
        let any_lied = self.enclaves.iter().any(|life| life.has_false_clock);
        let latest = operation.ended.millis + u64::from(any_lied) * self.lease.clock_cap_millis;
        let was_stored = operation.is_stored || operation.ended < life.stored_before;
        let must_survive =
            self.durability != Durability::EverySecond || (operation.is_answered() && was_stored);
        Some(Task { operation, times: EPOCH + earliest..=EPOCH + latest, must_survive })
    }

    /// The time is the keeper's, from a heartbeat that is still good, and what the host adds.
    fn earliest_time(&self, operation: &Operation) -> Option<Millis> {
        let (life, sent) = (self.enclaves[operation.enclave], operation.sent.millis);
        Some(life.began?.millis.max(match needs_keeper(self.durability, operation) {
            true => sent,
            false if life.has_false_clock => 0,
            false => sent.saturating_sub(self.lease.clock_cap_millis),
        }))
    }

    /// Checks what the store said of the time, or of having stored a client's writes.
    fn check_claim(&self, number: usize) -> Checked {
        let operation = &self.operations[number];
        let is_replaced =
            self.enclaves[operation.enclave].replaced.is_some_and(|it| it < operation.sent);
        let is_false = match operation.steps().next() {
            Some((command, Some(Value::Array(parts)))) if *command[0] == *"TIME" => {
                let [seconds, micros] = [0, 1].map(|at| parts[at].text().parse().unwrap_or(0u64));
                self.earliest_time(operation)
                    .is_none_or(|it| seconds * 1000 + micros / 1000 < EPOCH + it)
            }
            Some((command, Some(reply))) if *command[0] == *"WAITAOF" => {
                is_replaced && reply.error_word().is_none()
            }
            _ => false,
        };
        if is_false { Err(format!("this cannot be so: {operation}")) } else { Ok(()) }
    }

    fn note_stored(&mut self, number: usize) {
        let (earlier, [said, ..]) = self.operations.split_at_mut(number) else { return };
        match said.steps().next().and_then(|(command, reply)| Some((&*command[0], reply?))) {
            Some((_, reply)) if reply.error_word().is_some() => {}
            Some(("SAVE", _)) => {
                let life = &mut self.enclaves[said.enclave];
                life.stored_before = life.stored_before.max(said.sent);
            }
            Some(("WAITAOF", _)) => {
                for operation in earlier.iter_mut().filter(|it| it.link == said.link) {
                    let writes = operation.steps().any(|(it, _)| model::surely_writes(it));
                    operation.is_stored |= writes;
                }
            }
            _ => {}
        }
    }

    fn check_lease(&mut self, number: usize, heard: Option<Moment>) -> Checked {
        let operation = &self.operations[number];
        let (life, lease) = (&mut self.enclaves[operation.enclave], self.lease);
        // Each follows a `SELECT`, and a script is one request, whatever it calls.
        let Request { form, commands, .. } = &operation.request;
        let (sent, commands) =
            (operation.sent, 1 + if *form == Form::Script { 1 } else { commands.len() });
        if life.began.is_none() {
            return Err(format!("an enclave with no term answered: {operation}"));
        }
        let has_false_clock = life.has_false_clock;
        let within_lease = |since: Moment, served: &mut usize, what| {
            *served += commands;
            let is_late = !has_false_clock && sent.millis > since.millis + lease.millis;
            if is_late || *served as u64 > lease.requests {
                let when = since.millis;
                return Err(format!("it outlasted its lease, {what} at {when} ms: {operation}"));
            }
            Ok(())
        };
        if let Some(heard) = heard.filter(|&heard| heard < sent) {
            if life.unheard.0 != heard {
                life.unheard = (heard, 0);
            }
            within_lease(heard, &mut life.unheard.1, "having last heard a keeper")?;
        }
        match life.replaced.filter(|&replaced| replaced < sent) {
            Some(_) if needs_keeper(self.durability, operation) => {
                Err(format!("a replaced enclave answered: {operation}"))
            }
            Some(replaced) => within_lease(replaced, &mut life.stale, "having been replaced"),
            None => Ok(()),
        }
    }
}

/// Whether no lease covers it.
fn needs_keeper(durability: Durability, operation: &Operation) -> bool {
    durability == Durability::Strict || (durability == Durability::Durable && operation.may_write())
}
