//! What the owner decides.
//!
//! Whatever bears on security is in the [`Policy`], which reaches the enclave only over the
//! keeper's attested connection. None of it comes from the host.
#![forbid(unsafe_code)]

mod eviction;
mod notifications;
pub mod oblivious;
#[cfg(not(target_env = "sgx"))]
mod owner;
pub mod roster;
mod rule;
pub mod slots;

use serde::{Deserialize, Serialize};

pub use eviction::{Eviction, MaxMemory};
pub use notifications::{BadNotifications, Notifications};
#[cfg(not(target_env = "sgx"))]
pub use owner::BadRule;
pub use rule::{Category, Rule};

/// The number of databases, as in Redis.
pub const DATABASES: usize = 16;
/// The most connections that a store admits.
pub const MAX_CLIENTS: u32 = 10_000;

/// A SHA-256 hash.
pub type Digest = [u8; 32];

/// The part of the owner's policy that the enclave enforces.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    /// Who may connect. With no user named `default`, every client must log in.
    pub users: Vec<User>,
    /// The most connections at a time, up to [`MAX_CLIENTS`].
    pub max_clients: u32,
    /// Enclave memory for the secure cache. A change takes effect at the next start.
    pub cache_bytes: u64,
    /// Each database's index. One that holds keys cannot change it.
    pub indexes: [Index; DATABASES],
    /// The limit on the size of the data.
    pub max_memory: MaxMemory,
    /// How long the store serves without the keeper.
    pub lease: Lease,
    /// What a write survives. A change to or from [`Durability::None`] waits for the next start.
    pub durability: Durability,
    /// The journal is left to grow to this many bytes, even if the data is far smaller.
    pub checkpoint_after: u64,
    /// The keyspace events that are published, until `CONFIG SET` chooses others.
    pub notifications: Notifications,
    /// What one script may use.
    pub scripts: ScriptLimits,
    /// Libraries of functions that no client can replace or remove.
    pub libraries: Vec<Library>,
}

/// The budget of one run of a script or a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScriptLimits {
    /// Lua instructions, and their worth in other work.
    pub instructions: u64,
    /// Bytes of enclave memory.
    pub memory: u64,
}

/// A pinned library.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Library {
    /// The name in its first line.
    pub name: String,
    /// What `FUNCTION LOAD` would take.
    pub source: String,
    /// Whom its functions run as, for a caller with a [`Rule::Function`]. Nobody can log in as this.
    pub rights: Option<User>,
    /// Whether the caller's databases take the place of those in `rights`.
    pub has_callers_databases: bool,
}

/// A name, the ways to prove it, and what it may do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    /// The name, as given to `AUTH`.
    pub name: String,
    /// Whether any password will do. A `default` user with this set needs no login at all.
    pub no_password: bool,
    /// Hashes of the passwords.
    pub passwords: Vec<Digest>,
    /// Hashes of DER `SubjectPublicKeyInfo`s. A client certificate for one of these keys logs in.
    pub client_keys: Vec<Digest>,
    /// Applied in order to a user who may do nothing.
    pub rules: Vec<Rule>,
    /// Bit `n` is set if the user may use database `n`.
    pub databases: u16,
}

/// The bounds on serving without a fresh word from the keeper.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    /// How often the enclave asks for a heartbeat.
    pub heartbeat_millis: u64,
    /// The most that the host's clock may add to the keeper's last time.
    pub clock_cap_millis: u64,
    /// How long a heartbeat lets the store serve, by the host's clock.
    pub millis: u64,
    /// How many requests a heartbeat lets it serve. This bound holds even if the host's clock stops.
    pub requests: u64,
}

/// How a database finds its keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Index {
    /// By their keyed hash.
    Hash,
    /// In order, which the host can learn.
    Ordered,
    /// In a way that shows the host nothing of which key is used.
    Oblivious(oblivious::Shape, oblivious::Padding),
}

/// What a write survives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Durability {
    /// As `Durable`, and each read is confirmed with the keeper too.
    Strict,
    /// A write is answered once it is on the disk and in the keeper's record, even one that changed
    /// nothing.
    Durable,
    /// It is answered at once, and both follow within a second.
    EverySecond,
    /// Nothing is stored. A restart leaves the store empty.
    None,
}

impl Index {
    /// Its settings, if it is oblivious.
    pub fn oblivious(self) -> Option<(oblivious::Shape, oblivious::Padding)> {
        if let Self::Oblivious(shape, padding) = self { Some((shape, padding)) } else { None }
    }
}

impl Durability {
    /// Each, with its name in a policy.
    pub const NAMED: [(&str, Self); 4] = [
        ("strict", Self::Strict),
        ("durable", Self::Durable),
        ("everysec", Self::EverySecond),
        ("none", Self::None),
    ];

    /// Its name in a policy.
    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize].0
    }
}
