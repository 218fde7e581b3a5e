//! Parsing a batch of requests, finding their commands, and fetching their keys' memory ahead.

use sealkv_authority::Access;
use sealkv_commands::failure::{ENCLAVE_FULL, Failure, VALUE_TOO_LONG};
use sealkv_commands::spec::flag;
use sealkv_engine::{Keyspace, MAX_KEY_LEN};
use sealkv_resp::{Args, MAX_SHORT_ARGS, ProtocolError, Refusal, ShortRequest, Span, Step, Trust};

use super::Session;
use crate::TABLE;
use crate::limits::BATCH;
use crate::table::Row;

/// What to do for one request.
#[derive(Clone, Copy)]
pub(super) enum Job {
    Run(Parsed),
    Refuse(&'static Failure),
    /// The limit that it has passed depends on the heap.
    TooLong,
    /// Says why, and ends the connection.
    Fail(Fatal),
}

#[derive(Clone, Copy)]
pub(super) struct Parsed {
    /// Where it starts in the input.
    start: usize,
    /// The first of its spans among the parser's, and their number.
    spans: (u32, u32),
    pub row: Option<&'static Row>,
    /// The hash of the argument at [`Row::first_key`], once it has been prefetched.
    pub hash: Option<u64>,
}

#[derive(Clone, Copy)]
pub(super) enum Fatal {
    Protocol(ProtocolError),
    /// The request could have been a MULTI or a SELECT, which those behind it rely on.
    OutOfMemory,
}

impl Job {
    fn new(args: Args<'_>, start: usize, first_span: usize) -> Self {
        let spans = (first_span as u32, args.len() as u32);
        Self::Run(Parsed { start, spans, row: TABLE.find(args), hash: None })
    }

    pub fn row(&self) -> Option<&'static Row> {
        if let Self::Run(parsed) = self { parsed.row } else { None }
    }
}

impl Parsed {
    pub fn args<'a>(&self, input: &'a [u8], spans: &'a [Span]) -> Args<'a> {
        let (first, count) = (self.spans.0 as usize, self.spans.1 as usize);
        Args::from_parts(&input[self.start..], &spans[first..first + count])
    }
}

impl Fatal {
    pub fn failure(self) -> Failure {
        match self {
            Self::Protocol(error) => format!("ERR Protocol error: {error}").into(),
            Self::OutOfMemory => ENCLAVE_FULL,
        }
    }
}

impl Session {
    pub(super) fn parse_batch(&mut self, input: &mut [u8]) {
        self.batch.clear();
        (self.done, self.prefetched, self.wanted) = (0, 0, 0);
        self.parser.forget_finished(MAX_SHORT_ARGS);
        if self.parsed == input.len() {
            return;
        } else if self.state.login.is_none() {
            // A stranger's next request may be its login, which lifts the limits on those after it.
            return self.parse_in_steps(input, Trust::Unauthenticated, 1);
        }
        let (room, mut first) = (&mut [ShortRequest::default(); BATCH], 0);
        for short in self.parser.parse_short(&input[self.parsed..], room) {
            let spans = &self.parser.spans()[first..][..short.args as usize];
            self.batch.push(Job::new(
                Args::from_parts(&input[self.parsed..], spans),
                self.parsed,
                first,
            ));
            (self.parsed, first) = (self.parsed + short.len as usize, first + spans.len());
        }
        if self.batch.is_empty() {
            self.parse_in_steps(input, Trust::User, BATCH);
        }
    }

    /// Starts fetching what the first keys of the next requests will need, so that they wait for memory
    /// together. It goes as far as the next request that could change the database or the user.
    pub(super) fn prefetch(&mut self, input: &[u8], keyspace: &mut Keyspace<'_>) {
        let (partition, db, spans) = (keyspace.partition(), self.state.db, self.parser.spans());
        let jobs = &mut self.batch[self.done..];
        let changes_state = flag::SELECTS | flag::NOT_QUEUED | flag::NO_AUTH;
        let ends = |job: &Job| job.row().is_some_and(|row| row.command.has(changes_state));
        let count = jobs.iter().position(ends).map_or(jobs.len(), |last| last + 1);
        self.prefetched = self.done + count;
        // An oblivious database's keys must not be looked for anywhere else.
        let may_look = self.state.transaction.is_none() && !partition.is_oblivious(db);
        let Some(user) = self.state.user().ok().filter(|user| may_look && user.may_use(db)) else {
            return;
        };
        let (mut keys, mut len) = ([(db, 0); BATCH], 0);
        for job in &mut jobs[..count] {
            if let Job::Run(parsed) = job
                && let Some(position) = parsed.row.and_then(|row| row.first_key)
                && let Some(key) = parsed.args(input, spans).get(position)
                && key.len() <= MAX_KEY_LEN
                && user.may_access(key, Access::Any)
            {
                keys[len].1 = partition.hash(key);
                parsed.hash = Some(keys[len].1);
                len += 1;
            }
        }
        if len > 1 {
            keyspace.prefetch(&keys[..len]);
        }
    }

    fn parse_in_steps(&mut self, input: &mut [u8], trust: Trust, most: usize) {
        while self.batch.len() < most {
            let start = self.parsed;
            let job = match self.parser.parse(&mut input[start..], trust) {
                Ok(Step::Request { len, spans }) => {
                    self.parsed += len;
                    let args = self.parser.args(&input[start..], spans.clone());
                    Job::new(args, start, spans.start)
                }
                Ok(Step::Skip(len)) => {
                    self.parsed += len;
                    continue;
                }
                Ok(Step::More(wanted)) => return self.wanted = wanted,
                Ok(Step::Refuse(Refusal::ValueTooLong)) => Job::Refuse(&VALUE_TOO_LONG),
                Ok(Step::Refuse(Refusal::RequestTooLong)) => Job::TooLong,
                Ok(Step::Refuse(Refusal::OutOfMemory)) => {
                    return self.batch.push(Job::Fail(Fatal::OutOfMemory));
                }
                Err(error) => return self.batch.push(Job::Fail(Fatal::Protocol(error))),
            };
            self.batch.push(job);
        }
    }
}
