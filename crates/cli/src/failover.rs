//! `sealkv failover`: has the primary hand over to a replica.

use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use sealkv_config::policy::parse_host;
use sealkv_keeper::status::{HostReport, Report, State};
use sealkv_keeper::{FailoverRequest, Request};

use crate::failure::Failure;
use crate::{flags, status};

const TIMEOUT: Duration = Duration::from_secs(20);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Make a replica the primary, and lose no write. Run it where the leading keeper runs
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  sealkv failover --dir store\n  sealkv failover --dir store --to kv2.example.com:6379"
)]
pub struct Args {
    /// The store's folder, from `sealkv init`. The default is that of `sealkv dev`
    #[arg(long, default_value = flags::DEV_DIR)]
    dir: PathBuf,
    /// The new primary, as the policy lists it [default: the replica with the least lag]
    #[arg(long, value_name = "HOST:PORT", value_parser = parse_host)]
    to: Option<String>,
    /// In a cluster, whose primary to replace
    #[arg(long, value_name = "N", conflicts_with = "to")]
    partition: Option<u8>,
}

pub fn run(Args { dir, to, partition }: Args) -> Result<(), Failure> {
    let began = Instant::now();
    let whole = status::read(&dir)?;
    let named = whole
        .hosts
        .iter()
        .find(|host| Some(&host.address) == to.as_ref())
        .map(|host| host.partition);
    let is_one = to.is_some() || whole.cluster.as_ref().is_none_or(|it| it.partitions.len() == 1);
    let partition = named.or(partition).or(is_one.then_some(0));
    let partition = partition
        .ok_or_else(|| Failure::usage("this store is a cluster; add --partition or --to"))?;
    let before = narrow(whole, partition)?;
    if to.as_ref() == Some(&before.address)
        && before.state == State::Serving.name()
        && before.copies.is_some()
    {
        return crate::print(&format!("{} is the primary already.", before.address));
    }
    let request = FailoverRequest { to: choose(&before, to)?, epoch: before.epoch.unwrap_or(0) };
    status::ask(&dir, &Request::Failover(request.clone()))?;
    while began.elapsed() < TIMEOUT {
        thread::sleep(POLL_INTERVAL);
        let now = narrow(status::read(&dir)?, partition)?;
        if now.epoch > before.epoch
            && now.state == State::Serving.name()
            && now.address == request.to
        {
            let (new, old) = (now.address, before.address);
            return crate::print(&format!(
                "{new} is the primary. {old} starts again as a replica."
            ));
        }
    }
    Request::take(&dir.join(flags::OWNER));
    Err(Failure::other(format!("{} has not become the primary; see `sealkv status`", request.to)))
}

/// The report as far as one partition goes.
fn narrow(mut report: Report, number: u8) -> Result<Report, Failure> {
    report.hosts.retain(|host| host.partition == number);
    match report
        .cluster
        .take()
        .and_then(|it| it.partitions.into_iter().find(|it| it.number == number))
    {
        Some(it) => {
            Ok(Report { state: it.state, address: it.address, epoch: Some(it.epoch), ..report })
        }
        None if number == 0 => Ok(report),
        None => Err(Failure::usage(format!("the policy lists no partition {number}"))),
    }
}

fn choose(report: &Report, wanted: Option<String>) -> Result<String, Failure> {
    if report.state == State::Standby.name() {
        return Err(Failure::other("this keeper stands by; run this where the leading one runs"));
    } else if report.hosts.len() < 2 {
        return Err(Failure::usage(
            "this store has no replicas; list hosts under [replication] in its policy",
        ));
    } else if report.state != State::Serving.name() {
        return Err(Failure::other(
            "no primary serves, and the keeper will choose one by itself; see `sealkv status`",
        ));
    }
    let is_able = |host: &&HostReport| host.role == HostReport::REPLICA && host.reason.is_none();
    let Some(wanted) = wanted else {
        let best = report.hosts.iter().filter(is_able).min_by_key(|host| host.lag_bytes);
        let none = || Failure::other("no replica is ready to take over; see `sealkv status`");
        return best.map(|host| host.address.clone()).ok_or_else(none);
    };
    match report.hosts.iter().find(|host| host.address == wanted) {
        Some(host) if is_able(&host) => Ok(wanted),
        Some(_) => {
            Err(Failure::other(format!("{wanted} is not ready to take over; see `sealkv status`")))
        }
        None => {
            let listed = Vec::from_iter(report.hosts.iter().map(|host| &*host.address)).join(", ");
            Err(Failure::usage(format!("{wanted} is not among the policy's hosts: {listed}")))
        }
    }
}
