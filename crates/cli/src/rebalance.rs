//! `sealkv rebalance`: evens out a cluster's slots. The keeper makes each move, so this can end at any time.

use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use sealkv_keeper::status::{ClusterReport, State};
use sealkv_keeper::{Request, plan};
use sealkv_policy::slots::{Move, SlotMap, Slots};

use crate::failure::Failure;
use crate::{flags, status};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How long the keeper may take to notice a request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// A move is tried this many times, which outlasts a failover.
const ATTEMPTS: u32 = 8;
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// Longer than the keeper's figures can be out of date.
const FIGURES_DELAY: Duration = Duration::from_secs(1);

/// Move slots until a cluster's partitions have equal shares. Run it where the leading keeper runs
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  sealkv rebalance --dir store --dry-run\n  sealkv rebalance --dir store"
)]
pub struct Args {
    /// The store's folder, from `sealkv init`. The default is that of `sealkv dev`
    #[arg(long, default_value = flags::DEV_DIR)]
    dir: PathBuf,
    /// Only show the plan
    #[arg(long)]
    dry_run: bool,
}

pub fn run(Args { dir, dry_run }: Args) -> Result<(), Failure> {
    if status::read(&dir)?.policy_refused {
        return Err(Failure::other("the keeper has refused the policy file; its log says why"));
    }
    let moves = remaining(&read(&dir)?);
    for Move { from, to, slots } in &moves {
        crate::print(&format!(
            "{} slots go from partition {from} to {to}: {slots}",
            slots.count()
        ))?;
    }
    if dry_run && !moves.is_empty() {
        return Ok(());
    }
    let weight = |moves: &[Move]| moves.iter().map(|it| 100 * it.slots.count() as u64).sum::<u64>();
    let (bar, mut failures) = (ProgressBar::new(weight(&moves)), 0);
    bar.set_style(
        indicatif::ProgressStyle::with_template("{wide_bar} {percent}%").expect("it is sound"),
    );
    loop {
        let (cluster, began) = (read(&dir)?, Instant::now());
        let left = remaining(&cluster);
        let Some(next) = left.first() else { break };
        let done = weight(&moves).saturating_sub(weight(&left));
        if cluster.moving.is_none() {
            status::ask(&dir, &Request::Move(cluster.version, next.clone()))?;
        }
        let failure = loop {
            thread::sleep(POLL_INTERVAL);
            let now = read(&dir)?;
            match now.moving {
                Some(moving) => {
                    bar.set_position(done + u64::from(moving.percent) * next.slots.count() as u64)
                }
                None if remaining(&now) != left => break None,
                None if now.version > cluster.version
                    || now.last_failure != cluster.last_failure
                    || began.elapsed() > REQUEST_TIMEOUT =>
                {
                    break Some(
                        now.last_failure
                            .map_or("the keeper did not take the request".into(), |it| it.1),
                    );
                }
                None => {}
            }
        };
        failures = if failure.is_some() { failures + 1 } else { 0 };
        match failure {
            Some(why) if failures == ATTEMPTS => {
                return Err(Failure::other(format!(
                    "a move keeps failing: {why}; nothing is lost, so mend that and run this again"
                )));
            }
            Some(why) => bar.suspend(|| tracing::warn!("trying a move again: {why}")),
            None => continue,
        }
        thread::sleep(RETRY_DELAY);
    }
    bar.finish_and_clear();
    thread::sleep(if moves.is_empty() { Duration::ZERO } else { FIGURES_DELAY });
    while !dry_run && read(&dir)?.partitions.iter().any(|it| it.removing_keys) {
        thread::sleep(POLL_INTERVAL);
    }
    crate::print("The slots are balanced.")
}

fn read(dir: &Path) -> Result<ClusterReport, Failure> {
    let report = status::read(dir)?;
    if report.state == State::Standby.name() {
        return Err(Failure::other("this keeper stands by; run this where the leading one runs"));
    }
    let none = || {
        Failure::usage("this store is no cluster; list hosts under [partitions.N] in its policy")
    };
    report.cluster.ok_or_else(none)
}

/// Each is planned anew, from where the slots are.
fn remaining(ClusterReport { partitions, .. }: &ClusterReport) -> Vec<Move> {
    let owners = Vec::from_iter(
        partitions.iter().map(|it| (it.number, Slots::parse(&it.slots).unwrap_or_default())),
    );
    let map =
        SlotMap::from_fn(|slot| owners.iter().find(|it| it.1.contains(slot)).map_or(0, |it| it.0));
    plan(&map, &Vec::from_iter(partitions.iter().filter(|it| !it.draining).map(|it| it.number)))
}
