//! What a client's earlier commands have set up for its later ones.

use sealkv_budget::{Budget, Buffer, Charge, OverBudget};
use sealkv_engine::{Database, Keyspace, Ticket, Watch, lock};
use sealkv_policy::Digest;
use sealkv_resp::{Args, Protocol, Span};

use crate::Server;
use crate::acl::Login;
use crate::commands::Listed;
use crate::lease::Uptime;
use crate::limits::LOGIN_DELAY_MILLIS;
use crate::registry::{Addresses, Registration};

pub(crate) struct State {
    pub registration: Registration,
    pub db: Database,
    pub login: Option<Login>,
    pub transaction: Option<Transaction>,
    pub watches: Buffer<Watch>,
    /// For what the watches take in the store.
    pub watches_charge: Charge,
    pub last_command: &'static str,
    pub active: Uptime,
    pub stranger_since: Uptime,
    pub delayed_until: Option<Uptime>,
    pub closing: bool,
    /// The store stops when this connection ends, which is after its earlier replies are sent.
    pub stops_store: bool,
    /// A transaction is running, so no command may wait.
    pub atomic: bool,
    /// The current command has given no reply, and will run again.
    pub blocked: Option<Blocked>,
    /// The newest change that its earlier commands made or saw.
    pub seen: Ticket,
    peer_key: Option<Digest>,
    failed_logins: u32,
    /// The revision of the policy that `login` was checked against.
    revision: u64,
    revoked: bool,
}

/// What a waiting command keeps between its runs.
#[derive(Clone, Copy)]
pub(crate) struct Blocked {
    /// When it gives up.
    pub until: Option<Uptime>,
    /// What it waits for, in its own terms.
    pub goal: u64,
}

/// The commands between `MULTI` and `EXEC`.
pub(crate) struct Transaction {
    /// A command was refused, so `EXEC` will run none.
    pub doomed: bool,
    /// Each command, with how many of `bytes` and of `spans` are its own.
    commands: Buffer<(&'static Listed, usize, usize)>,
    bytes: Buffer,
    spans: Buffer<Span>,
}

impl State {
    pub fn new(
        server: &Server,
        addresses: Addresses,
        peer_key: Option<Digest>,
        opened: Uptime,
    ) -> Self {
        let budget = &server.shares.clients;
        Self {
            registration: server.registry.register(addresses, opened, budget),
            db: 0,
            login: None,
            transaction: None,
            watches: Buffer::new(budget),
            watches_charge: budget.empty_charge(),
            last_command: "NULL",
            active: opened,
            stranger_since: opened,
            delayed_until: None,
            closing: false,
            stops_store: false,
            atomic: false,
            blocked: None,
            seen: 0,
            peer_key,
            failed_logins: 0,
            revision: 0,
            revoked: false,
        }
    }

    #[inline]
    pub fn is_outdated(&self, server: &Server) -> bool {
        self.revision != server.provisioned.revision()
    }

    /// Checks the login against the policy, if that has changed. Returns false if it no longer holds.
    #[inline]
    pub fn follow_policy(&mut self, server: &Server) -> bool {
        if self.is_outdated(server) {
            self.revision = server.provisioned.revision();
            match self.login.take().zip(server.provisioned.settings()) {
                Some((login, settings)) => {
                    self.set_login(settings.users.renew(&login));
                    self.revoked |= self.login.is_none();
                }
                None => self.greet(server),
            }
        }
        !self.revoked
    }

    /// Logs in as a new connection would be.
    pub fn greet(&mut self, server: &Server) {
        self.set_login(
            server.provisioned.settings().and_then(|settings| settings.users.greet(self.peer_key)),
        );
    }

    /// Tries a password. A failure keeps the old login, and makes the connection wait.
    pub fn log_in(&mut self, server: &Server, name: &[u8], password: &[u8]) -> bool {
        let login = server
            .provisioned
            .settings()
            .and_then(|settings| settings.users.log_in(name, password));
        if login.is_some() {
            self.set_login(login);
            return true;
        }
        let (first, longest) = LOGIN_DELAY_MILLIS;
        self.delayed_until =
            Some(self.active.saturating_add((first << self.failed_logins.min(16)).min(longest)));
        self.failed_logins = self.failed_logins.saturating_add(1);
        false
    }

    pub fn doom_transaction(&mut self) {
        if let Some(transaction) = &mut self.transaction {
            transaction.doomed = true;
        }
    }

    /// Ends all watches. It changes which shards `keyspace` holds.
    pub fn unwatch(&mut self, keyspace: &mut Keyspace<'_>) {
        let store = keyspace.store();
        if let Some(shards) =
            self.watches.iter().map(|watch| watch.shard(store)).reduce(|all, shard| all | shard)
        {
            keyspace.hold(shards);
            self.unwatch_held(keyspace);
        }
    }

    /// Ends all watches, whose shards are held.
    pub fn unwatch_held(&mut self, keyspace: &mut Keyspace<'_>) {
        self.watches.iter().for_each(|watch| keyspace.unwatch(watch));
        self.watches.reset(0);
        self.watches_charge.shrink(usize::MAX);
    }

    /// Brings the card that others see up to date.
    pub fn publish(&self, protocol: Protocol) {
        let mut card = lock(&self.registration.card);
        (card.db, card.protocol, card.active, card.last_command) =
            (self.db, protocol, self.active, self.last_command);
        card.queued = self.transaction.as_ref().map(Transaction::len);
    }

    fn set_login(&mut self, login: Option<Login>) {
        lock(&self.registration.card).user =
            login.as_ref().map_or("default", |login| &login.user.policy.name).into();
        self.login = login;
    }
}

impl Transaction {
    pub fn new(budget: &Budget) -> Self {
        Self {
            doomed: false,
            commands: Buffer::new(budget),
            bytes: Buffer::new(budget),
            spans: Buffer::new(budget),
        }
    }

    pub fn len(&self) -> usize {
        self.commands.len()
    }

    /// After an error, the transaction must be doomed.
    pub fn queue(&mut self, listed: &'static Listed, args: Args<'_>) -> Result<(), OverBudget> {
        if self.doomed {
            return Ok(());
        }
        let (bytes, spans) = args.parts();
        self.bytes.extend(bytes)?;
        self.spans.extend(spans)?;
        self.commands.push((listed, bytes.len(), spans.len()))
    }

    pub fn commands(&self) -> impl Iterator<Item = (&'static Listed, Args<'_>)> {
        let (mut bytes, mut spans) = (&self.bytes[..], &self.spans[..]);
        self.commands.iter().map_while(move |&(listed, byte_count, span_count)| {
            Some((
                listed,
                Args::from_parts(bytes.split_off(..byte_count)?, spans.split_off(..span_count)?),
            ))
        })
    }
}
