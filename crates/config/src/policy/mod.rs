//! The policy file. `docs/policy.md` is its reference.

mod attestation;
mod certificate;
mod databases;
mod digest;
mod lease;
mod replication;
mod scripts;
mod sharing;
mod summary;
mod template;
#[cfg(test)]
mod tests;
mod users;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::Path;

use sealkv_policy::roster::split_address;
use sealkv_policy::slots::PartitionId;
use sealkv_policy::{Digest, Durability, Eviction, MAX_CLIENTS, MaxMemory, Policy};
use sealkv_protocol::message;
use sealkv_verifier::{Collateral, Rules};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::store::Admits;
use crate::value::{self, Invalid, Map, Optional, Size, Table};
use crate::{Document, FileError, units};
pub use attestation::parse_advisory;
pub use certificate::{Certificate, parse_name};
pub use digest::digest;
pub use replication::{LocalHosts, MAX_HOSTS, Replication, parse_host};
pub use sharing::with_own_collateral;
pub use template::Template;

/// The policy's name in the owner's folder.
pub const FILE_NAME: &str = "policy.toml";

const CACHE: RangeInclusive<u64> = 1 << 20..=1 << 40;
/// The empty indexes take some of it, so a much smaller limit would leave no room for a key.
const MAXMEMORY: RangeInclusive<u64> = 4 << 20..=1 << 50;
const CHECKPOINT_AFTER: RangeInclusive<u64> = 1 << 20..=1 << 50;
/// Half a message, which leaves room for the keys and the certificate beside it.
const MAX_POLICY_LEN: usize = message::MAX_LEN / 2;

/// All that a policy file says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// What the enclave enforces.
    pub policy: Policy,
    /// Which enclaves get the keys.
    pub rules: Rules,
    /// Where Intel's collateral comes from.
    pub collateral: Option<Collateral>,
    /// The certificate that clients see.
    pub certificate: Certificate,
    /// The hosts, if it lists any. A store that is no cluster has only partition 0.
    pub partitions: BTreeMap<PartitionId, Replication>,
    /// Whether it lists partitions.
    pub is_cluster: bool,
}

/// What a policy is validated against, and cannot change.
#[derive(Clone, Copy)]
pub struct Context {
    /// What the store was made to admit.
    pub admits: Admits,
    /// Whether the server has a command of this name, such as `get` or `client|list`.
    pub is_command: fn(&str) -> bool,
    /// What `sealkv dev` decides in its place.
    pub overrides: Overrides,
}

/// What `sealkv dev` decides in place of the policy.
#[derive(Clone, Copy, Debug, Default)]
pub struct Overrides {
    /// The measurement to allow if the policy lists none.
    pub default_mrenclave: Option<Digest>,
    /// The durability, whatever the policy says.
    pub durability: Option<Durability>,
    /// Whether to trust a clock that jumps ahead, as a virtual machine's does when its laptop wakes.
    pub follows_clock_jumps: bool,
    /// The hosts to use if the policy lists none.
    pub default_hosts: Option<LocalHosts>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct PolicyToml {
    #[serde(rename = "version")]
    _version: IgnoredAny,
    cache: Optional<Size>,
    max_clients: Optional<i128>,
    durability: Optional<String>,
    checkpoint_after: Optional<Size>,
    maxmemory: Optional<Size>,
    maxmemory_policy: Optional<String>,
    notify_keyspace_events: Optional<String>,
    databases: Map<databases::DatabaseToml>,
    attestation: Table<attestation::AttestationToml>,
    certificate: Table<certificate::CertificateToml>,
    lease: Table<lease::LeaseToml>,
    replication: Table<replication::ReplicationToml>,
    partitions: Map<replication::PartitionToml>,
    scripts: Table<scripts::ScriptsToml>,
    libraries: Vec<Table<scripts::LibraryToml>>,
    users: Map<users::UserToml>,
}

impl Settings {
    /// Reads a policy.
    pub fn parse(document: &Document, context: &Context) -> Result<Self, FileError> {
        document.parse(|file: PolicyToml| file.validate(document.folder(), context))
    }

    /// The certificate of a partition's hosts. It has their names too, since clients are sent to those.
    /// It has no other partition's, or a host could have that one answer in its place.
    pub fn certificate_for(&self, partition: PartitionId) -> Certificate {
        let mut certificate = self.certificate.clone();
        let hosts = || self.partitions.values().flat_map(|it| &it.hosts);
        certificate.names.retain(|name| hosts().all(|it| split_address(it).0 != name));
        for address in self.partitions.get(&partition).iter().flat_map(|it| &it.hosts) {
            let name = split_address(address).0.to_owned();
            if !certificate.names.contains(&name) {
                certificate.names.push(name);
            }
        }
        certificate
    }
}

impl PolicyToml {
    fn validate(self, folder: &Path, context: &Context) -> value::Result<Settings> {
        let defaults = Policy::with_users(Vec::new());
        let scripts = self.scripts.fields.validate(defaults.scripts)?;
        let (libraries, functions) = scripts::libraries(&self.libraries, scripts, context)?;
        let durability =
            value::parse_optional(&self.durability, value::choice(&Durability::NAMED))?;
        let eviction =
            value::parse_optional(&self.maxmemory_policy, value::choice(&Eviction::NAMED))?;
        let policy = Policy {
            cache_bytes: value::size(&self.cache, CACHE)?.unwrap_or(defaults.cache_bytes),
            max_clients: value::optional_integer(&self.max_clients, 1..=MAX_CLIENTS)?
                .unwrap_or(defaults.max_clients),
            durability: context.overrides.durability.or(durability).unwrap_or(defaults.durability),
            checkpoint_after: value::size(&self.checkpoint_after, CHECKPOINT_AFTER)?
                .unwrap_or(defaults.checkpoint_after),
            indexes: databases::validate(&self.databases)?,
            max_memory: MaxMemory {
                bytes: value::size(&self.maxmemory, MAXMEMORY)?,
                eviction: eviction.unwrap_or_default(),
            },
            notifications: value::parse_optional(&self.notify_keyspace_events, str::parse)?
                .unwrap_or_default(),
            lease: lease::validate(&self.lease, defaults.lease)?,
            users: users::validate(&self.users, &functions, context)?,
            scripts,
            libraries,
        };
        if !message::encode(&policy).is_ok_and(|bytes| bytes.len() <= MAX_POLICY_LEN) {
            let most = units::size(MAX_POLICY_LEN as u64);
            let problem = format!("users, rules and libraries take more than {most}");
            return Err(Invalid::named("users", &self.users.span, problem));
        }
        let (partitions, is_cluster) = replication::validate(
            &self.replication,
            &self.partitions,
            context.overrides.default_hosts,
        )?;
        if !partitions.is_empty() && policy.durability == Durability::None {
            let problem = "replicas and partitions copy the journal, and with durability none there is no journal";
            return Err(Invalid::named("replication", &self.replication.span, problem));
        }
        let certificate = certificate::validate(&self.certificate)?;
        let (rules, collateral) = attestation::validate(&self.attestation, folder, context)?;
        Ok(Settings { policy, rules, collateral, certificate, partitions, is_cluster })
    }
}
