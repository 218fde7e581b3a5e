//! Four times as much data as the process may keep in memory.

use std::fs;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use sealkv_testkit::{Server, Value};

use super::Programs;
use super::subject::value;
use crate::shell::say;

const VALUE_REPEATS: usize = 32;
const BATCH: usize = 1_000;

/// `cgroup` is the folder of a control group that has a limit on memory.
pub fn run(programs: &Programs, cgroup: &Path) -> Result<()> {
    let read = |names: [&str; 2]| {
        let text = names.iter().find_map(|name| fs::read_to_string(cgroup.join(name)).ok());
        text.and_then(|text| text.trim().parse::<u64>().ok())
    };
    let limit = read(["memory.max", "memory.limit_in_bytes"]).filter(|&limit| limit <= 16 << 30);
    let limit =
        limit.with_context(|| format!("{cgroup:?} has no memory limit of 16 GiB or less"))?;

    let built = &programs.sealkv;
    let builder = Server::builder().binary(built.program.clone()).image(Some(built.image.clone()));
    let server =
        builder.memory_dir().setting(r#"cache = "15MB""#).flags(["--durability=none"]).start();
    fs::write(cgroup.join("cgroup.procs"), server.process().id().to_string())
        .with_context(|| format!("cannot move the server into {cgroup:?}"))?;

    let long = |n| value(n).repeat(VALUE_REPEATS);
    let mut keys: Vec<_> = (0..(4 * limit).div_ceil(long(0).len() as u64)).collect();
    say(format!("writing {} keys, then reading them back in random order", keys.len()));
    let (mut client, start) = (server.client(), Instant::now());
    for batch in keys.chunks(BATCH) {
        let replies =
            client.pipeline(batch.iter().map(|&n| ["SET".into(), n.to_string(), long(n)]));
        ensure!(replies.iter().all(|reply| *reply == Value::ok()), "a write was refused");
    }
    let written = start.elapsed();
    fastrand::Rng::with_seed(1).shuffle(&mut keys);
    for batch in keys.chunks(BATCH) {
        let replies = client.pipeline(batch.iter().map(|n| ["GET".into(), n.to_string()]));
        let mut both = batch.iter().zip(replies);
        ensure!(both.all(|(&n, reply)| reply == Value::bulk(long(n))), "a value is wrong");
    }

    let rate = |time: std::time::Duration| keys.len() as f64 / time.as_secs_f64();
    let peak = read(["memory.peak", "memory.max_usage_in_bytes"]).unwrap_or(0);
    println!("\nPast RAM: values of {} B, one client\n", long(0).len());
    println!(
        "| Limit MiB | Peak MiB | Data MiB | Writes/s | Random reads/s |\n|--:|--:|--:|--:|--:|"
    );
    println!(
        "| {} | {} | {} | {:.0} | {:.0} |",
        limit >> 20,
        peak >> 20,
        (keys.len() * long(0).len()) >> 20,
        rate(written),
        rate(start.elapsed() - written),
    );
    Ok(())
}
