//! A client's requests, from their plaintext to their replies.
//!
//! A [`Session`] parses a batch of requests, has the authority admit each, takes the locks that it
//! needs, and runs its handler. Most handlers are in `sealkv_commands`. Those here need the connection
//! or the server: logins, transactions, scripts, messages and administration.
#![forbid(unsafe_code)]

mod denials;
mod dispatch;
mod errors;
mod gate;
mod handlers;
mod inbox;
mod limits;
mod lua;
mod message;
mod monitors;
mod pause;
mod pipeline;
mod pubsub;
#[cfg(not(target_env = "sgx"))]
mod reference;
mod registry;
mod slow_log;
mod state;
mod stats;
mod table;
mod tracking;
mod tunables;
mod wakeups;

use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use sealkv_authority::{Admitted, Authority, Profile, Uptime};
use sealkv_budget::Budget;
use sealkv_commands::spec::{Flags, flag};
use sealkv_commands::{Environment, Output};
use sealkv_commit::Committer;
use sealkv_engine::{Keyspace, Partition, Spool};
use sealkv_resp::Args;
use sealkv_transport::Endpoint;

pub use limits::{HANDOVER_MILLIS, LOGIN_MILLIS, SPARE_LEN};
pub use pipeline::{Progress, Session};
#[cfg(not(target_env = "sgx"))]
pub use reference::{is_command, reference};
pub use registry::{Addresses, ClientSlot};

use denials::Denials;
use dispatch::{Dispatcher, Waiters};
use gate::Gate;
use lua::Lua;
use monitors::Monitors;
use pause::Pause;
use pubsub::Broker;
use registry::Registry;
use slow_log::SlowLog;
use state::State;
use stats::{Counters, Statistics};
use table::Table;
use tracking::Tracker;
use tunables::Tuning;
use wakeups::Wakeups;

static TABLE: LazyLock<Table> =
    LazyLock::new(|| Table::new(sealkv_commands::GROUPS, handlers::GROUPS, handlers::help));

/// What the sessions of all workers share.
pub struct Shared {
    /// The data, once the keeper has provisioned the store.
    pub partition: OnceLock<Arc<Partition>>,
    /// How the heap is divided.
    pub budgets: Budgets,
    /// Keeps all other work from the data while a long script runs.
    pub gate: Gate,
    /// Has one worker wake another.
    pub wakeups: Arc<Wakeups>,
    /// The connected clients.
    pub registry: Registry,
    /// Channels and their subscribers.
    pub broker: Arc<Broker>,
    authority: Arc<Authority>,
    committer: Arc<Committer>,
    workers: usize,
    process_id: u32,
    environment: Environment,
    spool: Arc<Mutex<Spool>>,
    waiters: Waiters,
    statistics: Statistics,
    slow_log: Mutex<SlowLog>,
    tuning: Tuning,
    scripts: handlers::Scripts,
    tracker: Arc<Tracker>,
    monitors: Arc<Monitors>,
    pause: Pause,
    denials: Denials,
    /// New at each start.
    run_id: String,
}

/// The enclave's heap, and the budgets within it.
pub struct Budgets {
    /// The size of the whole.
    pub heap: usize,
    /// For clients' connections, requests and replies.
    pub clients: Budget,
    /// For the handshakes of connections beyond the limit, in case one is the keeper.
    pub reserve: Budget,
    /// For the keeper's connection alone.
    pub keeper: Budget,
}

/// What one worker's sessions work with, one at a time.
pub struct Local {
    /// What all workers share.
    pub shared: Arc<Shared>,
    /// The worker's number, counting from zero.
    pub number: usize,
    /// When its turn began.
    pub now: Uptime,
    counters: Counters,
    lua: Lua,
}

/// One command in progress that needs the connection or the server. It is admitted, its arity is
/// checked, and the shards that its row asks for are held.
struct Context<'a, 's> {
    args: Args<'a>,
    out: &'a mut Output,
    admitted: &'a Admitted,
    keyspace: &'a mut Keyspace<'s>,
    state: &'a mut State,
    shared: &'a Shared,
    counters: &'a mut Counters,
    lua: &'a mut Lua,
}

impl Shared {
    /// With no clients and no data yet.
    pub fn new(core: &Endpoint, budgets: Budgets, workers: usize) -> Self {
        Self {
            partition: OnceLock::new(),
            gate: Gate::default(),
            wakeups: Arc::new(Wakeups::new(workers)),
            registry: Registry::default(),
            broker: Arc::new(Broker::new(&budgets.clients)),
            authority: core.authority.clone(),
            committer: core.committer.clone(),
            workers,
            process_id: core.process_id,
            environment: Environment::new(budgets.clients.clone(), core.committer.clone()),
            spool: Arc::new(Mutex::new(core.memory.spool())),
            waiters: Waiters::default(),
            statistics: Statistics::new(workers, TABLE.rows().len(), core.ticker),
            slow_log: Mutex::default(),
            tuning: Tuning::default(),
            scripts: handlers::Scripts::default(),
            tracker: Arc::new(Tracker::new(&budgets.clients)),
            monitors: Arc::new(Monitors::new(&budgets.clients)),
            pause: Pause::default(),
            denials: Denials::default(),
            run_id: random_digits(&core.committer, 40),
            budgets,
        }
    }

    /// Whether some requests must wait for a script, or for `CLIENT PAUSE` to end.
    pub fn is_shut(&self) -> bool {
        self.gate.is_closed() || self.pause.left(self.authority.lease.uptime(), true) > 0
    }

    fn longest_request(&self) -> usize {
        limits::longest_request(self.budgets.clients.limit())
    }

    /// The flags of the commands that are sure to use the journal.
    fn journaled(&self) -> Flags {
        if self.authority.role.has_roster() { flag::WRITE | flag::PUBLISHES } else { flag::WRITE }
    }

    #[inline]
    fn is_cluster(&self) -> bool {
        self.authority.holdings.is_cluster()
    }

    /// Its name in `INFO` and `HELLO`.
    fn mode(&self) -> &'static str {
        if self.is_cluster() { "cluster" } else { "standalone" }
    }

    fn new_output(&self) -> Output {
        Output::new(&self.budgets.clients, Some(self.spool.clone()))
    }
}

impl Local {
    /// For worker `number`.
    pub fn new(shared: Arc<Shared>, number: usize) -> Self {
        let counters = shared.statistics.counters(number);
        Self { shared, number, now: 0, counters, lua: Lua::default() }
    }

    /// Call it as each turn begins.
    pub fn begin_turn(&mut self) {
        self.counters.effort = 0;
        self.counters.follow(&self.shared.tuning);
        self.shared.gate.begin_turn(self.number);
    }

    /// Does a little of the expiry, freeing and compaction that falls to this worker. Returns true if
    /// more is waiting.
    pub fn maintain(&mut self) -> bool {
        let Some(partition) = self.shared.partition.get() else { return false };
        self.shared.tracker.follow_lease(self.shared.authority.is_ready());
        let has_more = partition.maintain(self.number, self.shared.workers);
        self.serve_waiters(self.number, self.shared.workers);
        has_more
    }

    /// Serves those who wait for keys that changed with no command, by expiry, eviction or a replay.
    /// It takes every `step`th shard from the `first`.
    pub fn serve_waiters(&mut self, first: usize, step: usize) {
        let Self { shared, counters, .. } = self;
        if shared.waiters.any()
            && let Some(partition) = shared.partition.get()
            && let Some(_reading) = shared.committer.begin_reading()
        {
            let mut keyspace = partition.keyspace();
            for shard in partition.shards_of(first, step) {
                keyspace.hold(shard);
                shared.waiters.serve(shared, &mut keyspace, counters);
            }
        }
    }
}

impl<'a, 's> Context<'a, 's> {
    /// The means to run other commands, and apart from them, the output.
    fn split(&mut self) -> (Dispatcher<'_, 's>, &mut Output) {
        let Self { state, out, keyspace, shared, counters, lua, .. } = self;
        (Dispatcher { state, keyspace, shared, counters, lua }, out)
    }

    /// For working memory whose size the client chooses.
    fn budget(&self) -> &'a Budget {
        &self.shared.budgets.clients
    }

    /// The time, in the type that clients give it in.
    fn now(&self) -> i64 {
        self.keyspace.now() as i64
    }
}

/// Secret ones, in hexadecimal.
fn random_digits(committer: &Committer, count: usize) -> String {
    let mut bytes = vec![0; count];
    committer.fill_random(&mut bytes);
    bytes.into_iter().filter_map(|byte| char::from_digit((byte & 0xf).into(), 16)).collect()
}

/// What access control needs to know of every command.
pub fn profiles() -> Vec<Profile> {
    TABLE.rows().iter().map(|row| row.profile).collect()
}
