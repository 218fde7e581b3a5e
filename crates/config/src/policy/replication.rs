//! The policy's hosts: its `[replication]` table, and its `[partitions.N]`.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr};
use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use rustls::pki_types::DnsName;
use sealkv_policy::slots::{PARTITIONS, PartitionId};
use serde::Deserialize;
use toml::Spanned;

use crate::value::{self, Interval, Invalid, Map, Optional, Table};

/// The most hosts of one partition.
pub const MAX_HOSTS: usize = 16;
const FAILOVER_AFTER: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_hours(24);
const MAX_NAME_LEN: usize = 64;

/// The hosts of one partition, or of a store with replicas.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Replication {
    /// Each one's `HOST:PORT`, for clients, the keeper and the other hosts.
    pub hosts: Vec<String>,
    /// How many must hold a write before it is recorded, the primary among them.
    pub copies: usize,
    /// The name that Sentinel's clients ask for.
    pub name: String,
    /// How long a primary may be silent or in trouble before it is replaced.
    pub failover_after: Duration,
    /// Whether a rebalance should take all its slots away.
    pub is_draining: bool,
}

/// The hosts of `sealkv dev`, which lie on loopback, one port after another.
#[derive(Clone, Copy, Debug)]
pub struct LocalHosts {
    /// The first port.
    pub port: u16,
    /// How many each partition has.
    pub each: u16,
    /// There are none unless the store is a cluster.
    pub partitions: Option<PartitionId>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct PartitionToml {
    hosts: Optional<Vec<Spanned<String>>>,
    drain: Optional<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ReplicationToml {
    hosts: Optional<Vec<Spanned<String>>>,
    copies: Optional<i128>,
    name: Optional<String>,
    failover_after: Optional<Interval>,
}

impl LocalHosts {
    /// Each host's partition, its place there, and its port.
    pub fn all(self) -> impl Iterator<Item = (PartitionId, u16, u16)> {
        let places = (0..self.partitions.unwrap_or(1))
            .flat_map(move |it| (0..self.each).map(move |place| (it, place)));
        places.zip(self.port..=u16::MAX).map(|((partition, place), port)| (partition, place, port))
    }
}

/// Returns the hosts by partition, and whether the store is a cluster. `local` stand in if none are listed.
pub(super) fn validate(
    table: &Table<ReplicationToml>,
    partitions: &Map<PartitionToml>,
    local: Option<LocalHosts>,
) -> value::Result<(BTreeMap<PartitionId, Replication>, bool)> {
    let ReplicationToml { hosts: listed, copies, name, failover_after } = &table.fields;
    let (mut lists, mut all) = (BTreeMap::new(), Vec::new());
    for (number, partition) in partitions.entries() {
        let PartitionToml { hosts, drain } = &partition.fields;
        let number =
            (0..PARTITIONS).find(|it| it.to_string() == *number.get_ref()).ok_or_else(|| {
                partition
                    .invalid(format!("expected a partition's number, from 0 to {}", PARTITIONS - 1))
            })?;
        let hosts =
            read_hosts(hosts, &format!("partitions.{number}.hosts"), &partition.span, &mut all)?;
        lists.insert(number, (hosts, drain.as_ref().is_some_and(|it| *it.get_ref())));
    }
    let mut is_cluster = !lists.is_empty();
    let has_settings = copies.is_some() || name.is_some() || failover_after.is_some();
    let refuse = |problem| Err(Invalid::named("partitions", &partitions.span, problem));
    match (listed, local) {
        (Some(listed), _) if is_cluster => {
            return Err(Invalid::at(listed, "with partitions, list these under [partitions.0]"));
        }
        _ if is_cluster && !lists.contains_key(&0) => {
            return refuse("partition 0 must always be listed");
        }
        _ if is_cluster && lists.values().all(|it| it.1) => {
            return refuse("some partition must not drain");
        }
        _ if is_cluster => {}
        (None, Some(local)) => {
            is_cluster = local.partitions.is_some();
            for (partition, _, port) in local.all() {
                lists.entry(partition).or_default().0.push(format!("127.0.0.1:{port}"));
            }
        }
        (None, None) if !has_settings => {}
        _ => {
            _ = lists
                .insert(0, (read_hosts(listed, "replication.hosts", &table.span, &mut all)?, false))
        }
    }
    let settle = |(number, (hosts, is_draining)): (PartitionId, (Vec<String>, bool))| {
        let replication = Replication {
            copies: value::optional_integer(copies, 1..=hosts.len())?.unwrap_or(hosts.len().min(2)),
            name: value::parse_optional(name, parse_name)?.unwrap_or("sealkv".into()),
            failover_after: value::duration(failover_after, FAILOVER_AFTER)?
                .unwrap_or(Duration::from_secs(3)),
            hosts,
            is_draining,
        };
        Ok((number, replication))
    };
    Ok((lists.into_iter().map(settle).collect::<value::Result<_>>()?, is_cluster))
}

/// `all` has those of earlier lists, and gains these.
fn read_hosts(
    listed: &Optional<Vec<Spanned<String>>>,
    key: &str,
    table: &Range<usize>,
    all: &mut Vec<String>,
) -> value::Result<Vec<String>> {
    let before = all.len();
    for item in value::items(listed) {
        let host = value::parse(item, parse_host)?;
        if all.contains(&host) {
            return Err(Invalid::at(item, format!("{host} is listed twice")));
        }
        all.push(host);
    }
    if !(1..=MAX_HOSTS).contains(&(all.len() - before)) {
        let problem = format!("list from 1 to {MAX_HOSTS} hosts, each as \"HOST:PORT\"");
        return Err(Invalid::at_or_missing(listed, key, table, problem));
    }
    Ok(all[before..].to_vec())
}

/// Checks a host's `HOST:PORT`, and gives it in its usual spelling.
pub fn parse_host(text: &str) -> Result<String, String> {
    let expected = || {
        format!(
            "expected HOST:PORT, such as kv1.example.com:6379 or [fd00::1]:6379, found {text:?}"
        )
    };
    let (name, port) = text.trim().rsplit_once(':').ok_or_else(expected)?;
    let port = port.parse::<u16>().ok().filter(|&port| port > 0).ok_or_else(expected)?;
    let name = name.trim_end_matches('.').to_ascii_lowercase();
    let in_brackets = name.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    let ip = match in_brackets {
        Some(inner) => Some(IpAddr::V6(inner.parse::<Ipv6Addr>().map_err(|_| expected())?)),
        None => name.parse().ok().map(IpAddr::V4),
    };
    match ip {
        Some(ip) if ip.is_unspecified() => {
            Err(format!("{text:?} is where a host listens; give the address that others dial"))
        }
        Some(ip) => Ok(std::net::SocketAddr::new(ip, port).to_string()),
        None => DnsName::try_from(&*name).map(|_| format!("{name}:{port}")).map_err(|_| expected()),
    }
}

/// It is one word of a published message.
fn parse_name(text: &str) -> Result<String, String> {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c));
    if is_plain && (1..=MAX_NAME_LEN).contains(&text.len()) {
        Ok(text.into())
    } else {
        Err(format!("expected up to {MAX_NAME_LEN} letters, digits, dots, hyphens and underscores"))
    }
}
