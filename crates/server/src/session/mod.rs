//! A client's requests, from its plaintext to its replies.
//!
//! Requests are taken a batch at a time. All their buckets are fetched, then all their records, and
//! only then do they run, so the batch waits for memory twice rather than twice for each request.

mod dispatch;
mod mail;
mod state;
mod waiters;

use std::ops::Range;
use std::sync::Arc;

use sealkv_budget::Buffer;
use sealkv_engine::{Hasher, Key, Keyspace, Store, Ticket};
use sealkv_policy::Digest;
use sealkv_resp::{Parser, ProtocolError, Refusal, Reply, Step, Trust};

pub(crate) use dispatch::{authorize, perform, shards_for};
pub(crate) use state::{Blocked, Replies, State, Transaction};
pub(crate) use waiters::{Awaited, Terms, Waiters, serve as serve_waiters};

use crate::Server;
use crate::commands::{self, Failure, Listed, Lua, flag};
use crate::lease::Uptime;
use crate::limits::{
    BATCH, BATCHES_PER_TURN, DELIVERIES_PER_TURN, LOGIN_MILLIS, OUTPUT_HIGH_WATER, SHORT_REPLY_LEN,
    SPARE_LEN, STALLED_REQUEST_MILLIS,
};
use crate::output::Output;
use crate::registry::Registration;
use crate::stats::Tally;
use crate::worker::Bench;

/// Room for the arguments of a batch of short requests.
const KEPT_SPANS: usize = 128;

pub(crate) struct Session {
    pub output: Output,
    /// The client will send no more, so a command that waits has nobody to wait for.
    pub has_hung_up: bool,
    state: State,
    parser: Parser,
    /// How much of the input has been parsed.
    parsed: usize,
    batch: Vec<Job>,
    /// How many of the batch have run.
    done: usize,
    /// The least length of the request that is partly here.
    wanted: usize,
    /// Its length so far, and when that last changed.
    arrived: (usize, Uptime),
}

enum Job {
    Run(Request),
    Refuse(Failure),
    /// Says why, and ends the connection.
    Fail(Failure),
}

struct Request {
    start: usize,
    spans: Range<usize>,
    listed: Option<&'static Listed>,
    /// The hash of the first argument, if that is a key.
    hash: Option<u64>,
}

impl Job {
    fn is(&self, name: &str) -> bool {
        matches!(self, Self::Run(Request { listed: Some(it), .. }) if it.command.name == name)
    }

    fn pushes(&self) -> bool {
        matches!(self, Self::Run(Request { listed: Some(it), .. }) if it.command.has(flag::PUSHES))
    }
}

/// Why [`Session::run`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    /// It needs more input.
    Idle,
    /// Its output must be sent first.
    OutputFull,
    /// It has had its share of this turn.
    Yielded,
    /// It is serving the wait after a failed login, and nothing may be sent yet.
    Delayed,
    /// Its output shows a change that could still be lost, and nothing may be sent yet.
    Held(Ticket),
    /// A command waits, and last looked when this ticket was the newest committed.
    Blocked(Ticket),
    /// A command waits, and its inbox will tell when that is over.
    Parked,
    /// The connection ends once the output is sent.
    Closing,
}

impl Session {
    pub fn new(
        server: &Server,
        registration: Registration,
        peer_key: Option<Digest>,
        opened: Uptime,
    ) -> Self {
        let budget = &server.shares.clients;
        Self {
            output: Output::new(budget, server.spool.clone()),
            has_hung_up: false,
            state: State::new(server, Arc::new(registration), peer_key, opened),
            parser: Parser::new(budget),
            parsed: 0,
            batch: Vec::with_capacity(BATCH),
            done: 0,
            wanted: 0,
            arrived: (0, opened),
        }
    }

    /// Runs the whole requests in `input`, and removes them.
    pub fn run(&mut self, input: &mut Buffer, bench: &mut Bench) -> Progress {
        if self.is_unwelcome(bench) {
            self.state.closing = true;
        }
        let mut progress = self.run_batches(input, bench);
        match progress {
            Progress::Blocked(_) | Progress::Parked if self.has_hung_up => {
                self.state.registration.inbox.dismiss();
            }
            Progress::Idle | Progress::Blocked(_) | Progress::Parked
                if self.state.registration.inbox.has_letters() =>
            {
                progress = Progress::OutputFull;
            }
            _ => {}
        }
        if self.state.closing && self.state.blocked.is_some() {
            self.state.unblock(&bench.server);
        }
        if self.done == self.batch.len() {
            input.consume(std::mem::take(&mut self.parsed));
            if self.arrived.0 != input.len() {
                self.arrived = (input.len(), bench.now);
            }
        }
        if progress == Progress::Idle
            && self.has_stalled_request(bench.now)
            && self.abandon_request(STALLED)
        {
            progress = Progress::Yielded;
        }
        self.state.publish(self.output.protocol);
        if self.state.awaited > 0 && progress != Progress::Delayed {
            return self.await_commit(&bench.server).unwrap_or(progress);
        }
        progress
    }

    pub fn is_blocked(&self) -> bool {
        self.state.blocked.is_some()
    }

    /// What keeps the output back, if anything does.
    fn await_commit(&mut self, server: &Server) -> Option<Progress> {
        // In this order, since the last commit is confirmed before the store halts.
        let has_ended = server.vault.halt().is_some() || server.fault().is_some();
        if self.state.awaited <= server.vault.confirmed() {
            self.state.awaited = 0;
            return None;
        } else if !has_ended {
            return Some(Progress::Held(self.state.awaited));
        }
        // Nothing runs while output is unsent, so what is held begins with a whole reply.
        self.output.roll_back(0);
        self.output.error(server.why_locked().text());
        (self.state.awaited, self.state.closing) = (0, true);
        Some(Progress::Closing)
    }

    /// Notes that the host has been holding the client's bytes back until `now`, as it was told to.
    pub fn excuse_silence(&mut self, now: Uptime) {
        self.arrived.1 = now;
    }

    /// Stops the store if the spool has failed a check.
    #[inline]
    pub fn report_fault(&self, server: &Server) {
        if let Some(fault) = self.output.fault()
            && let Some(store) = server.provisioned.store()
        {
            store.stop(fault);
        }
    }

    /// Sizes `input` for the request that is partly here. A large one that cannot have its memory
    /// is refused now, before the rest is sent. Returns false in that case.
    pub fn fit_input(&mut self, input: &mut Buffer) -> bool {
        let needed = self.wanted.max(input.len());
        if needed <= SPARE_LEN {
            input.trim(2 * input.len());
        } else if self.done == self.batch.len()
            && input.reserve(needed - input.len() + SPARE_LEN).is_err()
        {
            return !self.abandon_request(commands::ENCLAVE_FULL);
        }
        true
    }

    /// Whether a deadline has passed, or the policy has changed.
    pub fn needs_attention(&self, bench: &Bench) -> bool {
        self.state.is_outdated(&bench.server)
            || self.is_late(bench.now)
            || self.has_stalled_request(bench.now)
            || self.state.delayed_until.is_some_and(|until| bench.now >= until)
            || self.state.blocked.is_some_and(|blocked| match blocked {
                Blocked::OnKeys { until, .. } => until.is_some_and(|until| bench.now >= until),
                _ => true,
            })
    }

    /// Whether the client has not logged in in time, is no longer admitted, or has been dismissed.
    pub fn is_unwelcome(&mut self, bench: &Bench) -> bool {
        // With replies unsent, its command does not run, but others could still serve it.
        if self.has_hung_up && self.state.registration.inbox.is_waiting() {
            self.state.registration.inbox.dismiss();
        }
        !self.state.follow_policy(&bench.server)
            || self.is_late(bench.now)
            || self.state.registration.inbox.is_dismissed()
    }

    pub fn end(mut self, server: &Server) {
        self.output.roll_back(0);
        self.state.unblock(server);
        if let Some(store) = server.provisioned.store() {
            self.state.unwatch(&mut store.keyspace());
        }
        self.report_fault(server);
        if self.state.stops_store {
            server.stop();
        }
    }

    fn is_late(&self, now: Uptime) -> bool {
        self.state.login.is_none() && now.saturating_sub(self.state.stranger_since) > LOGIN_MILLIS
    }

    fn has_stalled_request(&self, now: Uptime) -> bool {
        let (len, since) = self.arrived;
        self.wanted.max(len) > SPARE_LEN
            && self.done == self.batch.len()
            && now.saturating_sub(since) > STALLED_REQUEST_MILLIS
    }

    fn abandon_request(&mut self, why: Failure) -> bool {
        self.wanted = 0;
        let abandoned = self.parser.abandon();
        if abandoned {
            self.batch.clear();
            self.batch.push(Job::Refuse(why));
            self.done = 0;
        }
        abandoned
    }

    fn run_batches(&mut self, input: &mut Buffer, bench: &mut Bench) -> Progress {
        if self.state.delayed_until.is_some_and(|until| bench.now < until) {
            return Progress::Delayed;
        }
        self.state.delayed_until = None;
        // Earlier replies go out first, or later requests could hold them back again and again.
        if self.state.closing || self.output.len() > 0 {
            return if self.state.closing { Progress::Closing } else { Progress::OutputFull };
        }
        self.output.compact();
        let Bench { server, hasher, tally, lua, now, .. } = bench;
        if (self.state.blocked.is_some() || self.state.registration.inbox.has_letters())
            && let Some(progress) = self.attend(server, *now, tally)
        {
            return progress;
        }
        let store = server.provisioned.store();
        if hasher.is_none() {
            *hasher = store.map(Store::hasher);
        }
        for _ in 0..BATCHES_PER_TURN {
            let fresh = self.done == self.batch.len();
            if fresh {
                self.parse_batch(input);
                if self.batch.is_empty() {
                    return Progress::Idle;
                }
            }
            let allowance = server.lease.admit(self.batch.len() - self.done);
            let mut engine = store.map(Store::keyspace).zip(hasher.as_mut());
            if fresh && let Some((keyspace, hasher)) = &mut engine {
                self.look_ahead(input, keyspace, hasher);
            }
            self.state.active = *now;
            let stopped = self.run_batch(input, server, &mut engine, tally, lua, allowance);
            let needs = engine.and_then(|(keyspace, _)| keyspace.needs());
            if let Some(needs) = needs {
                self.state.await_changes(server, needs);
            }
            if let Some(progress) = stopped {
                return progress;
            }
        }
        Progress::Yielded
    }

    /// Runs what is left of the batch, unless there is a reason to stop.
    #[inline]
    fn run_batch(
        &mut self,
        input: &[u8],
        server: &Server,
        engine: &mut Option<(Keyspace<'_>, &mut Hasher)>,
        tally: &mut Tally,
        lua: &mut Lua,
        mut allowance: usize,
    ) -> Option<Progress> {
        let confirmed = server.vault.confirmed();
        while let Some(job) = self.batch.get(self.done) {
            if !self.output.make_room(SHORT_REPLY_LEN) {
                self.state.closing = self.output.len() == 0;
                return Some(if self.state.closing {
                    Progress::Closing
                } else {
                    Progress::OutputFull
                });
            }
            let reply_start = self.output.len();
            match job {
                Job::Run(Request { start, spans, listed, hash }) => {
                    let request = dispatch::Request {
                        args: self.parser.args(&input[*start..], spans.clone()),
                        listed: *listed,
                        hash: *hash,
                    };
                    let engine =
                        engine.as_mut().map(|(keyspace, hasher)| (keyspace, &mut **hasher));
                    let context =
                        dispatch::Context { server, engine, tally, lua, leased: allowance > 0 };
                    dispatch::dispatch(request, &mut self.state, &mut self.output, context);
                }
                Job::Refuse(why) | Job::Fail(why) => {
                    self.state.doom_transaction();
                    self.state.closing |= matches!(job, Job::Fail(_));
                    self.output.error(why.text());
                }
            }
            match self.state.blocked {
                Some(Blocked::OnKeys { .. }) => return Some(Progress::Parked),
                Some(_) => return Some(Progress::Blocked(confirmed)),
                None => {}
            }
            if self.state.replies != Replies::On && self.state.replies.finish() && !job.pushes() {
                self.output.roll_back(reply_start);
            }
            // What it has published to itself comes before its next reply.
            if self.state.subscriptions.is_some() {
                self.state.take_letters(server, &mut self.output, OUTPUT_HIGH_WATER);
            }
            (self.done, allowance) = (self.done + 1, allowance.saturating_sub(1));
            if self.state.delayed_until.is_some() {
                return Some(Progress::Delayed);
            } else if self.state.closing {
                return Some(Progress::Closing);
            } else if tally.deliveries >= DELIVERIES_PER_TURN {
                return Some(Progress::Yielded);
            } else if self.output.len() >= OUTPUT_HIGH_WATER {
                return Some(Progress::OutputFull);
            }
        }
        None
    }

    fn parse_batch(&mut self, input: &mut [u8]) {
        self.batch.clear();
        (self.done, self.wanted) = (0, 0);
        self.parser.forget_finished(KEPT_SPANS);
        // A stranger's next request may be its login, which lifts the limits on those after it.
        let (trust, most) =
            if self.state.login.is_some() { (Trust::User, BATCH) } else { (Trust::Stranger, 1) };
        while self.batch.len() < most {
            let start = self.parsed;
            let job = match self.parser.parse(&mut input[start..], trust) {
                Ok(Step::Request { len, spans }) => {
                    self.parsed += len;
                    let listed = commands::find(self.parser.args(&input[start..], spans.clone()));
                    Job::Run(Request { start, spans, listed, hash: None })
                }
                Ok(Step::Skip(len)) => {
                    self.parsed += len;
                    continue;
                }
                Ok(Step::More(wanted)) => return self.wanted = wanted,
                Ok(Step::Refuse(Refusal::ValueTooLong)) => Job::Refuse(commands::VALUE_TOO_LONG),
                Ok(Step::Refuse(Refusal::RequestTooLong)) => Job::Refuse(REQUEST_TOO_LONG),
                // It could have been a MULTI or a SELECT, which the requests behind it rely on.
                Ok(Step::Refuse(Refusal::OutOfMemory)) => {
                    return self.batch.push(Job::Fail(commands::ENCLAVE_FULL));
                }
                Err(error) => return self.batch.push(Job::Fail(protocol_error(error))),
            };
            self.batch.push(job);
        }
    }

    /// Hashes each request's first key, and fetches what it will need.
    fn look_ahead(&mut self, input: &[u8], keyspace: &mut Keyspace<'_>, hasher: &mut Hasher) {
        // A key of an oblivious database must not be looked for anywhere else.
        let store = keyspace.store();
        let dbs = [self.state.db, self.state.coming_db()];
        if self.batch.len() == 1 || dbs.iter().any(|&db| store.is_oblivious(db)) {
            return;
        }
        let mut keys = [None; BATCH];
        for (job, ahead) in self.batch.iter_mut().zip(&mut keys) {
            if let Job::Run(Request { start, spans, listed: Some(listed), hash }) = job
                && listed.command.starts_with_key()
                && let Some(bytes) = self.parser.args(&input[*start..], spans.clone()).get(1)
                && bytes.len() <= sealkv_engine::MAX_KEY_LEN
            {
                let key = *ahead.insert(Key {
                    db: self.state.db,
                    bytes,
                    hash: *hash.insert(hasher.hash(bytes)),
                });
                keyspace.hold(keyspace.store().shard_of(key));
                keyspace.prefetch_bucket(key);
            } else if (job.is("select") || job.is("reset")) && store.has_oblivious() {
                break;
            }
        }
        for &key in keys.iter().flatten() {
            keyspace.hold(keyspace.store().shard_of(key));
            keyspace.prefetch_record(key);
        }
    }
}

const REQUEST_TOO_LONG: Failure =
    Failure::Fixed("ERR request has more than 1048576 arguments or 512 MiB");
const STALLED: Failure =
    Failure::Fixed("ERR request dropped: no more of it arrived for 30 seconds");

fn protocol_error(error: ProtocolError) -> Failure {
    format!("ERR Protocol error: {error}").into()
}
