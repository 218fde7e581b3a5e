//! The policy's `[replication]` table.

use std::net::{IpAddr, Ipv6Addr};
use std::ops::RangeInclusive;
use std::time::Duration;

use rustls::pki_types::DnsName;
use serde::Deserialize;
use toml::Spanned;

use crate::value::{self, Interval, Invalid, Optional, Table};

/// The most hosts of one store.
pub const MAX_HOSTS: usize = 16;
const FAILOVER_AFTER: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_hours(24);
const MAX_NAME_LEN: usize = 64;

/// The hosts of a store with replicas.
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
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ReplicationToml {
    hosts: Optional<Vec<Spanned<String>>>,
    copies: Optional<i128>,
    name: Optional<String>,
    failover_after: Optional<Interval>,
}

/// `default_hosts` stand in if the table lists none.
pub(super) fn validate(
    table: &Table<ReplicationToml>,
    default_hosts: Vec<String>,
) -> value::Result<Option<Replication>> {
    let ReplicationToml { hosts: listed, copies, name, failover_after } = &table.fields;
    let mut hosts = Vec::new();
    for item in value::items(listed) {
        let host = value::parse(item, parse_host)?;
        if hosts.contains(&host) {
            return Err(Invalid::at(item, format!("{host} is listed twice")));
        }
        hosts.push(host);
    }
    let hosts = if hosts.is_empty() { default_hosts } else { hosts };
    let is_unused =
        listed.is_none() && copies.is_none() && name.is_none() && failover_after.is_none();
    if hosts.is_empty() && is_unused {
        return Ok(None);
    } else if !(1..=MAX_HOSTS).contains(&hosts.len()) {
        let problem = format!("list from 1 to {MAX_HOSTS} hosts, each as \"HOST:PORT\"");
        return Err(Invalid::at_or_missing(listed, "replication.hosts", &table.span, problem));
    }
    Ok(Some(Replication {
        copies: value::optional_integer(copies, 1..=hosts.len())?.unwrap_or(hosts.len().min(2)),
        name: value::parse_optional(name, parse_name)?.unwrap_or("sealkv".into()),
        failover_after: value::duration(failover_after, FAILOVER_AFTER)?
            .unwrap_or(Duration::from_secs(3)),
        hosts,
    }))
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
