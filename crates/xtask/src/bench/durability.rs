//! What storing costs: on each request, at a start, and during a checkpoint.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::Programs;
use super::client::{GET, Load, SET, Work};
use super::lineup::{Lineup, Rates};
use super::measure::{alternate, print_heading, print_row};
use super::split::{Setup, Split};
use super::subject::{Subject, VALUE_LEN, key, value};
use crate::shell::say;

const DISTANCE: Duration = Duration::from_millis(5);

pub fn writes(programs: &Programs, keys: u64, load: Load, out: &Path) -> Result<()> {
    let single = Load { pipeline: 1, ..load.divided_by(32) };
    let lone = Load { clients: 1, ..single.divided_by(8) };
    let title = format!(
        "Stored data: {keys} keys, {VALUE_LEN} B values, {load}, or a thirty-second with no pipeline, \
         and an eighth of that for one client"
    );
    let mut rates = Rates::new(programs, "durability", &title);
    let works = [("GET", GET), ("SET", SET)]
        .map(|(name, command)| (name, Work { command, range: keys, value_len: VALUE_LEN }));
    for (durability, theirs) in
        [("strict", "always"), ("durable", "always"), ("everysec", "everysec")]
    {
        let lineup = Lineup::durable(programs, Setup { durability, ..Setup::DEFAULT }, theirs)?;
        lineup.each(|server| server.load(keys).and_then(|()| server.pin()))?;
        // Only `strict` makes a read wait for the keeper.
        let (works, loads) = match durability {
            "strict" => (&works[..], &[lone, single, load][..]),
            _ => (&works[1..], &[single, load][..]),
        };
        for (&(name, work), &load) in
            works.iter().flat_map(|work| loads.iter().map(move |it| (work, it)))
        {
            let Load { clients, pipeline, .. } = load;
            let name = format!(
                "{name}, `{durability}` and `{theirs}`, {clients} clients, pipeline {pipeline}"
            );
            rates.measure(&name, &lineup, work, load, |_| Ok(()))?;
        }
    }
    rates.publish(out)?;

    print_heading(&format!("A keeper with a round trip of {DISTANCE:?}"), ["far", "near"]);
    let sealkv = |distance| Split::start(&programs.sealkv, Setup { distance, ..Setup::DEFAULT });
    let servers = [sealkv(DISTANCE)?, sealkv(Duration::ZERO)?].map(Subject::Split);
    servers.iter().try_for_each(|server| server.load(keys).and_then(|()| server.pin()))?;
    works.into_iter().try_for_each(|(name, work)| {
        let both =
            alternate(&servers, load.runs, |it| work.sample(programs, it, load.divided_by(4)));
        both.map(|both| print_row(name, &both))
    })
}

/// With two counts of keys, it shows how time and memory grow.
pub fn recovery(programs: &Programs, counts: &[u64]) -> Result<()> {
    say("loading keys into each server in turn, saving, and starting it again");
    println!("\nCheckpoint and recovery: keys of 16 B, {VALUE_LEN} B values\n");
    println!(
        "| Server | Keys | BGSAVE, s | Longest GET meanwhile, ms | Longest SET, ms | Memory after a \
         start, MiB | Start, s | To Valkey |\n|---|--:|--:|--:|--:|--:|--:|--:|"
    );
    counts.iter().try_for_each(|&keys| {
        let valkey = measure(programs, "Valkey", Subject::valkey(programs, &[])?, keys, None)?;
        let sealkv = Subject::Split(Split::start(&programs.sealkv, Setup::DEFAULT)?);
        measure(programs, "sealkv", sealkv, keys, Some(valkey)).map(drop)
    })
}

/// Prints a row, and returns how long the start took.
fn measure(
    programs: &Programs,
    name: &str,
    server: Subject,
    keys: u64,
    valkey: Option<Duration>,
) -> Result<Duration> {
    server.load(keys)?;
    let (saving, waits) = save_under_load(&server, keys)?;
    let [get, set] = waits.map(|waits| waits.into_iter().fold(0.0, f64::max));
    let (server, start) = server.restart(programs)?;
    let mebibytes = server.resident()? >> 20;
    server.check_size(keys).and_then(|()| server.read_back(keys.div_ceil(10)))?;
    println!(
        "| {name} | {keys} | {:.1} | {get:.1} | {set:.1} | {mebibytes} | {:.1} | {:.2} |",
        saving.as_secs_f64(),
        start.as_secs_f64(),
        start.div_duration_f64(valkey.unwrap_or(start)),
    );
    Ok(start)
}

/// How long a save takes while one client reads and writes, and its waits for each, in milliseconds.
pub fn save_under_load(server: &Subject, keys: u64) -> Result<(Duration, [Vec<f64>; 2])> {
    let (mut client, mut random) = (server.client()?, fastrand::Rng::with_seed(1));
    let (start, mut waits) = (Instant::now(), [Vec::new(), Vec::new()]);
    let mut time = |which: usize, line: &str| {
        let sent = Instant::now();
        let reply = client.run(line);
        waits[which].push(sent.elapsed().as_secs_f64() * 1e3);
        ensure!(reply.error_word().is_none(), "{line} got {reply:?}");
        Ok(reply)
    };
    // These stand for reads too, so that no moment goes unwatched.
    time(0, "BGSAVE")?;
    loop {
        let n = random.u64(..keys);
        time(0, &format!("GET {}", key(n)))?;
        time(1, &format!("SET {} {}", key(n), value(n)))?;
        if !time(0, "INFO persistence")?.text().contains("rdb_bgsave_in_progress:1") {
            return Ok((start.elapsed(), waits));
        }
    }
}
