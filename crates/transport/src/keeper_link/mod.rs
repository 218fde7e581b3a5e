//! The enclave's side of the conversation in [`sealkv_protocol::message`].
//!
//! Only the keeper's newest connection is heard. The host can hold back the end of a handshake, with
//! the policy that follows it, and deliver both after the owner has changed that policy. So connections
//! rank by when the enclave answered their TLS hello: the keeper sends nothing before that, and dials
//! again only after it has given up on the last connection.

mod replica;

use sealkv_authority::{Grant, Heartbeats, Settings, TICK_MILLIS, UnixMillis, Uptime};
use sealkv_boundary::disk::Pass;
use sealkv_boundary::meter;
use sealkv_budget::Buffer;
use sealkv_commit::Ticket;
use sealkv_policy::Policy;
use sealkv_policy::roster::Roster;
use sealkv_protocol::CoreOnly;
use sealkv_protocol::message::{self, Figures, Messages, Nonce, ToEnclave, ToKeeper};
use sealkv_sync::lock;

use crate::actions::Broken;
use crate::endpoint::Endpoint;
use replica::Replica;

/// What the keeper's link needs of the rest of the enclave. An error says why, for the owner.
pub trait Service {
    /// Checks that this image can follow a policy.
    fn check_policy(&self, policy: &Policy) -> Result<(), String>;

    /// Has the data follow a checked policy, and calls `install` while no request can run.
    fn apply_policy(&self, policy: &Policy, install: Box<dyn FnOnce() + '_>) -> Result<(), String>;

    /// Tells subscribers if the two name different primaries.
    fn announce_primary(&self, old: &Roster, new: &Roster);

    /// Sends away those who wait or listen on slots that are no longer its own.
    fn follow_slots(&self);
    /// The next messages for other partitions, of those that may leave.
    fn take_messages(&self) -> Messages;
    /// Gives subscribers what was published in another partition.
    fn hear_messages(&self, messages: Messages);
    /// Whether a script has the data to itself.
    fn is_script_running(&self) -> bool;

    /// Wakes the workers whose connections wait for a commit or a heartbeat.
    fn wake_waiting(&self);

    /// The untrusted bytes that data fills. It must not wait for a shard.
    fn data_bytes(&self) -> usize;

    /// How many clients are connected.
    fn clients(&self) -> usize;
}

/// A connection whose peer has proved the pinned key. Nothing else can provision the enclave.
pub(crate) struct KeeperLink {
    rank: u64,
    state: State,
    heartbeats: Heartbeats,
    departure: Option<Departure>,
    replica: Replica,
    /// The replicas' passes, and those that the host was last given.
    passes: Option<Vec<Pass>>,
    fed: Option<Vec<Pass>>,
    /// Whether the keeper has messages from here that it has yet to pass on.
    is_forwarding: bool,
}

#[derive(Clone, Copy)]
enum State {
    AwaitingProvision,
    AwaitingStart,
    Following,
    /// The keeper was last told of the progress at this time.
    Recovering(Uptime),
    /// The keeper was told why the store will not start.
    Failed,
    Serving,
}

/// How far the enclave has got in letting a keeper leave.
#[derive(Clone, Copy)]
enum Departure {
    /// Requests that were admitted may still be running.
    Announced,
    /// All that they changed is committed once this is.
    Draining(Ticket),
    Drained,
}

impl KeeperLink {
    /// Once run, it replaces any link of a lower rank.
    pub fn new(rank: u64) -> Self {
        let heartbeats = Heartbeats::new(CoreOnly);
        let (state, replica) = (State::AwaitingProvision, Replica::default());
        Self {
            rank,
            state,
            heartbeats,
            departure: None,
            replica,
            passes: None,
            fed: None,
            is_forwarding: false,
        }
    }

    /// Acts on the messages in `input`, and calls `send` with each message that is due.
    pub fn run(
        &mut self,
        endpoint: &Endpoint,
        service: &dyn Service,
        input: &mut Buffer,
        mut send: impl FnMut(&[u8]) -> Result<(), Broken>,
    ) -> Result<(), Broken> {
        let mut newest = lock(&endpoint.newest_link);
        if *newest > self.rank {
            return Err(Broken);
        }
        *newest = self.rank;
        let mut send = |message: ToKeeper| send(&message::encode(&message).map_err(|_| Broken)?);
        while let Some(decoded) = message::decode(input).transpose() {
            let (message, len) = match decoded {
                Ok(decoded) => decoded,
                Err(error) => {
                    return send(ToKeeper::Refused { reason: error.to_string() }).and(Err(Broken));
                }
            };
            if service.is_script_running() && waits_for_scripts(endpoint, &message) {
                break;
            }
            // The buffer is reused, and the message may hold keys.
            input[..len].fill(0);
            input.consume(len);
            let answer = self.handle(endpoint, service, message)?;
            answer.map_or(Ok(()), &mut send)?;
        }
        self.follow(endpoint, service)?.map_or(Ok(()), &mut send)?;
        self.report(endpoint).map_or(Ok(()), &mut send)?;
        self.drain(endpoint).map_or(Ok(()), &mut send)?;
        let is_serving = matches!(self.state, State::Serving);
        if let Some(passes) = self.passes.as_ref().filter(|_| is_serving && self.passes != self.fed)
        {
            endpoint.committer.feed(passes, CoreOnly);
            self.fed.clone_from(&self.passes);
        }
        let commit = is_serving.then(|| endpoint.committer.take_unsent(CoreOnly)).flatten();
        commit.map(ToKeeper::Commit).map_or(Ok(()), &mut send)?;
        is_serving.then(|| self.serve_cluster(endpoint, service)).flatten().map_or(Ok(()), send)
    }

    /// At most one message for the other partitions, since each may be long.
    fn serve_cluster(&mut self, endpoint: &Endpoint, service: &dyn Service) -> Option<ToKeeper> {
        endpoint.authority.holdings.is_cluster().then_some(())?;
        if !service.is_script_running()
            && let Some((version, news)) = endpoint.committer.move_slots(CoreOnly)
        {
            return Some(ToKeeper::Move(version, news));
        }
        let messages = (!self.is_forwarding).then(|| service.take_messages())?;
        self.is_forwarding = !messages.is_empty();
        self.is_forwarding.then_some(ToKeeper::Messages(messages))
    }

    /// Acts on one message, and returns any answer.
    fn handle(
        &mut self,
        endpoint: &Endpoint,
        service: &dyn Service,
        message: ToEnclave,
    ) -> Result<Option<ToKeeper>, Broken> {
        let Endpoint { authority, committer, credentials, .. } = endpoint;
        let refused = |reason| Some(ToKeeper::Refused { reason });
        let recovering = State::Recovering(authority.lease.uptime());
        match (self.state, message) {
            (
                State::AwaitingProvision,
                ToEnclave::Provision { data_keys, policy, version, certificate },
            ) => {
                let provisioned = check(endpoint, service, &policy, version).and_then(|settings| {
                    credentials.install(certificate)?;
                    install(endpoint, service, &policy, settings)
                });
                if let Err(reason) = provisioned {
                    return Ok(refused(reason));
                }
                committer.add_keys(data_keys, CoreOnly);
                let term = committer.term();
                self.state = term.map_or(State::AwaitingStart, |_| recovering);
                committer.resend(CoreOnly);
                return Ok(Some(ToKeeper::Provisioned { term }));
            }
            (State::AwaitingStart | State::Following, ToEnclave::Follow { record, source }) => {
                (self.state, self.replica.named) = (State::Following, record.sequence());
                committer.follow(&record, source, CoreOnly).ok_or(Broken)?;
            }
            (
                State::AwaitingStart | State::Following,
                ToEnclave::Start { record, not_before_millis },
            ) => {
                while let Some(heartbeat) = self.replica.release(Some(u64::MAX)) {
                    self.accept(endpoint, service, heartbeat, Grant::Nothing)?;
                }
                self.state = recovering;
                committer.start(&record, not_before_millis, CoreOnly).ok_or(Broken)?;
                // For the requests that have waited for the promotion.
                authority.challenges.want();
            }
            (state, ToEnclave::Slots(assignment)) if !matches!(state, State::AwaitingProvision) => {
                if committer.assign(assignment, CoreOnly) {
                    service.follow_slots();
                }
            }
            (State::AwaitingProvision | State::AwaitingStart, _)
            | (
                _,
                ToEnclave::Provision { .. }
                | ToEnclave::Start { .. }
                | ToEnclave::Follow { .. }
                | ToEnclave::Slots(_),
            ) => {
                return Err(Broken);
            }
            (State::Following, ToEnclave::Heartbeat { nonce, unix_millis }) => {
                self.replica.hold((nonce, unix_millis));
            }
            (_, ToEnclave::Heartbeat { nonce, unix_millis }) => {
                let may_serve =
                    unix_millis >= committer.not_before() && committer.loading().is_none();
                let grant = if may_serve { Grant::All } else { Grant::Nothing };
                self.accept(endpoint, service, (nonce, unix_millis), grant)?;
            }
            (_, ToEnclave::Hosts { roster, passes }) => {
                let role = &authority.role;
                if roster.as_ref().is_some_and(|it| it.successor.is_some())
                    && committer.term().is_some()
                {
                    role.begin_handover(authority.lease.uptime(), CoreOnly);
                }
                if let Some((old, new)) = role.set_roster(roster, CoreOnly).zip(role.roster()) {
                    service.announce_primary(&old, &new);
                }
                self.passes = Some(passes);
            }
            (_, ToEnclave::Nodes(nodes)) => authority.role.set_nodes(nodes, CoreOnly),
            (_, ToEnclave::Move(version, order)) => committer.order_move(version, order, CoreOnly),
            (_, ToEnclave::Messages(messages)) => {
                service.hear_messages(messages);
                return Ok(Some(ToKeeper::Heard));
            }
            (_, ToEnclave::Forwarded) => self.is_forwarding = false,
            (_, ToEnclave::Committed(commit)) => {
                committer.confirm(commit, CoreOnly).ok_or(Broken)?;
                service.wake_waiting();
            }
            (_, ToEnclave::Fenced) => committer.note_fenced(CoreOnly),
            (_, ToEnclave::DataKeys(keys)) => committer.add_keys(keys, CoreOnly),
            (_, ToEnclave::Report) => {
                return Ok(Some(ToKeeper::Figures(figures(endpoint, service))));
            }
            (_, ToEnclave::Policy { policy, version }) => {
                let applied = check(endpoint, service, &policy, version)
                    .and_then(|settings| install(endpoint, service, &policy, settings));
                return Ok(applied.map_or_else(refused, |()| Some(ToKeeper::PolicyApplied)));
            }
            (_, ToEnclave::Certificate(chain)) => {
                return Ok(credentials.install(chain).err().and_then(refused));
            }
            (_, ToEnclave::Leaving) => {
                authority.challenges.note_keeper_leaving(endpoint.workers);
                self.departure.get_or_insert(Departure::Announced);
            }
        }
        Ok(None)
    }

    fn accept(
        &mut self,
        Endpoint { authority, committer, .. }: &Endpoint,
        service: &dyn Service,
        heartbeat: (Nonce, UnixMillis),
        grant: Grant,
    ) -> Result<(), Broken> {
        let data = committer.data().ok_or(Broken)?;
        let grant = if self.departure.is_none() { grant } else { Grant::Nothing };
        self.heartbeats
            .accept(authority, heartbeat, grant, |now| data.advance(now))
            .ok_or(Broken)?;
        service.wake_waiting();
        Ok(())
    }

    /// On a replica, lets the heartbeats count whose heads it has reached, and says how far it is.
    fn follow(
        &mut self,
        endpoint: &Endpoint,
        service: &dyn Service,
    ) -> Result<Option<ToKeeper>, Broken> {
        let (Endpoint { authority, committer, .. }, State::Following) = (endpoint, self.state)
        else {
            return Ok(None);
        };
        if let Some(reason) = committer.recovery_error() {
            self.state = State::Failed;
            return Ok(Some(ToKeeper::Failed { reason: reason.into() }));
        }
        let standing = committer.standing(CoreOnly).ok_or(Broken)?;
        while let Some(heartbeat) = self.replica.release(standing.applied) {
            // Clients are already sent here with their writes, so they wait for the promotion.
            let is_successor =
                authority.role.roster().is_some_and(|it| it.successor == Some(it.own));
            let grant = if is_successor { Grant::Nothing } else { Grant::Reads };
            self.accept(endpoint, service, heartbeat, grant)?;
        }
        Ok(self.replica.report(standing, authority.lease.uptime()).map(ToKeeper::Standing))
    }

    /// How recovery goes, and after that, a challenge whenever one is due.
    fn report(&mut self, endpoint: &Endpoint) -> Option<ToKeeper> {
        let Endpoint { authority, committer, .. } = endpoint;
        if let State::Recovering(told) = self.state {
            let now = authority.lease.uptime();
            let (state, message) = match (committer.recovery_error(), committer.loading()) {
                (Some(reason), _) => {
                    (State::Failed, Some(ToKeeper::Failed { reason: reason.into() }))
                }
                (None, Some(_)) if now - told < TICK_MILLIS => return None,
                (None, Some(percent)) => {
                    (State::Recovering(now), Some(ToKeeper::Progress(percent)))
                }
                (None, None) => (State::Serving, None),
            };
            self.state = state;
            if message.is_some() {
                return message;
            }
        }
        let is_loaded = matches!(self.state, State::Serving | State::Following)
            && committer.loading().is_none();
        (is_loaded && self.heartbeats.is_due(authority)).then(|| {
            let mut nonce = [0; 16];
            (endpoint.random)(&mut nonce);
            self.heartbeats.open(authority, nonce);
            ToKeeper::Challenge(nonce)
        })
    }

    /// Tells a keeper that is leaving when no write awaits it any more.
    fn drain(&mut self, endpoint: &Endpoint) -> Option<ToKeeper> {
        let committer = &endpoint.committer;
        match self.departure? {
            Departure::Announced if endpoint.authority.challenges.are_all_aware() => {
                self.departure = Some(Departure::Draining(committer.expedite(committer.issued())));
                self.drain(endpoint)
            }
            Departure::Draining(ticket) if committer.committed().ticket() >= ticket => {
                self.departure = Some(Departure::Drained);
                Some(ToKeeper::Drained)
            }
            _ => None,
        }
    }
}

fn check(
    endpoint: &Endpoint,
    service: &dyn Service,
    policy: &Policy,
    version: u64,
) -> Result<Settings, String> {
    let settings = endpoint.authority.prepare(policy, version, CoreOnly)?;
    service.check_policy(policy).map(|()| settings)
}

fn install(
    endpoint: &Endpoint,
    service: &dyn Service,
    policy: &Policy,
    settings: Settings,
) -> Result<(), String> {
    let install = || {
        endpoint.committer.set_durability(policy.durability, CoreOnly);
        endpoint.authority.install(settings);
    };
    service.apply_policy(policy, Box::new(install))
}

/// Whether a message would change the data, and so must wait for a script that has it to itself. The
/// heartbeats behind it wait too, so the keeper soon counts as away, and that ends the script.
fn waits_for_scripts(endpoint: &Endpoint, message: &ToEnclave) -> bool {
    if matches!(message, ToEnclave::Provision { .. }) {
        endpoint.authority.challenges.note_keeper_away();
    }
    matches!(
        message,
        ToEnclave::Provision { .. }
            | ToEnclave::Policy { .. }
            | ToEnclave::DataKeys(_)
            | ToEnclave::Slots(_)
    )
}

/// None of these needs a shard, so a long command cannot hold up the keeper's link.
fn figures(endpoint: &Endpoint, service: &dyn Service) -> Figures {
    let Endpoint { authority, committer, .. } = endpoint;
    Figures {
        data_bytes: service.data_bytes() as u64,
        heap_bytes: meter::in_use() as u64,
        heap_limit: endpoint.heap_size as u64,
        connections: service.clients() as u64,
        unrecorded: committer.issued().saturating_sub(committer.committed().ticket()),
        durability: authority.durability(),
        is_serving: authority.is_ready() && !committer.is_stopping() && !committer.has_ended(),
        is_disk_full: committer.is_disk_full(),
        is_lagging: authority.is_lagging(),
        has_ended: committer.has_ended(),
        has_strays: committer.data().is_some_and(|data| data.has_strays()),
    }
}
