//! The one check between a request and the data. Pipelines, transactions, scripts and woken clients
//! all pass through it.

use crate::Authority;
use crate::command::{Access, Profile, Scope};
use crate::freshness::Fresh;
use crate::users::{Login, User};

/// Proof that a request has passed [`admit`].
#[derive(Clone, Copy)]
pub struct Admitted {
    fresh: Option<Fresh>,
    db: usize,
}

/// Why a request may not run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Denial {
    /// Neither the lease nor the keeper covers it.
    NotFresh,
    /// The client has not logged in.
    NoLogin,
    /// The user may not run the command.
    Command,
    /// The user may not use the selected database.
    Database,
    /// The user may not use one of the keys in this way.
    Key,
    /// The user may not use one of the channels.
    Channel,
    /// Only the primary may run it.
    Replica,
}

/// A command with its arguments.
pub trait Request {
    /// The command.
    fn command(&self) -> &Profile;

    /// The argument after the command's name.
    fn first_argument(&self) -> Option<&[u8]>;

    /// The keys among its arguments.
    fn keys(&self) -> impl Iterator<Item = (&[u8], Access)>;

    /// The channels among its arguments, if [`Profile::names_channels`].
    fn channels(&self) -> impl Iterator<Item = (Scope, &[u8])>;
}

/// Admits a request of a client that has selected database `db`.
#[inline]
pub fn admit(
    request: &impl Request,
    fresh: Option<Fresh>,
    login: Option<&Login>,
    db: usize,
) -> Result<Admitted, Denial> {
    let command = request.command();
    if command.needs_lease && fresh.is_none() {
        return Err(Denial::NotFresh);
    }
    if command.needs_login {
        let user = login.ok_or(Denial::NoLogin)?.user();
        if !(user.is_unrestricted() && user.may_run(command)) || command.names_channels {
            check_rules(request, user, db)?;
        }
    }
    let admitted = Admitted { fresh, db };
    if command.needs_primary && !admitted.may_write() { Err(Denial::Replica) } else { Ok(admitted) }
}

/// What the rules of `user` say of a request. It admits nothing.
pub fn check_rules(request: &impl Request, user: &User, db: usize) -> Result<(), Denial> {
    let command = request.command();
    let require = |holds: bool, denial| holds.then_some(()).ok_or(denial);
    // A function that is granted by name chooses its own keys, under its library's rules.
    if command.calls_function && request.first_argument().is_some_and(|it| user.is_granted(it)) {
        return require(user.may_use(db), Denial::Database);
    }
    require(user.may_run(command), Denial::Command)?;
    require(!command.uses_database || user.may_use(db), Denial::Database)?;
    require(request.keys().all(|(key, access)| user.may_access(key, access)), Denial::Key)?;
    let may_join_all = || request.channels().all(|(scope, name)| user.may_join(scope, name));
    require(!command.names_channels || may_join_all(), Denial::Channel)
}

impl Admitted {
    /// For tools that hold the owner's data keys, and for tests. The enclave's image lacks it.
    #[cfg(not(target_env = "sgx"))]
    pub fn owner(db: usize) -> Self {
        Self { fresh: None, db }
    }

    /// The database that it was admitted to.
    pub fn db(&self) -> usize {
        self.db
    }

    /// Whether it was admitted on the primary.
    pub fn may_write(&self) -> bool {
        self.fresh.is_some_and(|fresh| fresh.may_write)
    }

    /// What covered it. That also covers the commands of its transaction or script.
    pub fn fresh(&self) -> Option<Fresh> {
        self.fresh
    }

    /// What covers it when it runs again after waiting for a key. It needs no new heartbeat, since it
    /// was fresh when it came, and its reply leaves only once the change that woke it is committed.
    pub fn fresh_after_waiting(&self, authority: &Authority) -> Option<Fresh> {
        authority.lease.count(1);
        self.fresh.filter(|_| !authority.lease.is_surrendered())
    }
}
