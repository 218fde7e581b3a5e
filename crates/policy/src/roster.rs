//! The hosts of a store with replicas, as its keeper sees them.

use crc::{CRC_64_XZ, Crc};
use serde::{Deserialize, Serialize};

use crate::slots::PartitionId;

/// The hosts of each partition of a cluster.
pub type Nodes = std::collections::BTreeMap<PartitionId, Roster>;

/// The channels on which a store tells of a failover, as Sentinel does. Every user may listen
/// there, and none may publish.
pub const SENTINEL_CHANNELS: [&[u8]; 3] =
    [b"+switch-master", b"+slave-reconf-done", b"+replica-reconf-done"];

/// What one enclave is told of all the hosts. Each number is a place in [`Self::hosts`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roster {
    /// The name that Sentinel's clients ask for.
    pub name: String,
    /// The policy's hosts, and after them a primary that it no longer lists.
    pub hosts: Vec<Host>,
    /// This enclave's host.
    pub own: usize,
    /// The host that is the primary, or was last.
    pub primary: usize,
    /// The host that the primary is handing over to.
    pub successor: Option<usize>,
    /// The epoch in the keeper's record.
    pub epoch: u64,
    /// How many hosts hold each recorded write, the primary among them.
    pub copies: usize,
    /// Fewer than that could hold a new one.
    pub lacks_replicas: bool,
}

/// One host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Host {
    /// Its `HOST:PORT`, from the policy.
    pub address: String,
    /// Whether its enclave has loaded the data, and is heard from.
    pub is_up: bool,
    /// The sequence number up to which a replica's disk holds the journal.
    pub held: u64,
}

impl Roster {
    /// The host that clients should send their writes to.
    pub fn announced(&self) -> Option<&Host> {
        self.hosts.get(self.successor.unwrap_or(self.primary))
    }

    /// All hosts but the primary.
    pub fn replicas(&self) -> impl Iterator<Item = &Host> + Clone {
        self.hosts.iter().enumerate().filter(|(place, _)| *place != self.primary).map(|it| it.1)
    }
}

impl Host {
    /// Its name in a cluster: forty hex digits, which last as long as its address does.
    pub fn id(&self, store: [u8; 16]) -> String {
        let own = const { &Crc::<u64>::new(&CRC_64_XZ) }.checksum(self.address.as_bytes());
        format!("{own:016x}{:024x}", u128::from_be_bytes(store) >> 32)
    }

    /// As [`split_address`].
    pub fn name_and_port(&self) -> (&str, &str) {
        split_address(&self.address)
    }
}

/// The name or IP address in a `HOST:PORT`, with no brackets, and the port.
pub fn split_address(address: &str) -> (&str, &str) {
    let (name, port) = address.rsplit_once(':').unwrap_or_default();
    (name.trim_matches(['[', ']']), port)
}
