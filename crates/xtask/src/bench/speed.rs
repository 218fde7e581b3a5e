//! GET and SET throughput over TLS, with the server on one core and the client on another.

use std::process::Command;

use anyhow::{Context, Result, bail};

use super::Programs;
use super::subject::{Subject, VALUE_LEN, status_field};
use crate::shell::{Run, say};

/// What valkey-benchmark sends.
#[derive(clap::Args)]
pub struct Load {
    /// Connections
    #[arg(long, default_value_t = 50, value_parser = positive())]
    clients: u32,
    /// Requests that each connection has in flight
    #[arg(long, default_value_t = 32, value_parser = positive())]
    pipeline: u32,
    /// Requests in each run
    #[arg(long, default_value_t = 2_000_000, value_parser = positive())]
    requests: u32,
    /// Runs of each command against each server
    #[arg(long, default_value_t = 5, value_parser = positive())]
    runs: u32,
}

/// One run's result.
struct Sample {
    per_second: f64,
    /// The server's CPU time for each request. Unlike the rate, a slow client does not cap it.
    cpu_nanos: f64,
}

pub fn run(programs: &Programs, keys: u64, load: &Load) -> Result<()> {
    let [server_core, client_core] = two_cores(&status_field("self", "Cpus_allowed_list")?)?;
    say(format!("loading {keys} keys into each server"));
    let servers = [Subject::sealkv(programs, &[]), Subject::valkey(programs)?];
    for server in &servers {
        server.load(keys)?;
        let pid = server.pid().to_string();
        Command::new("taskset").args(["-apc", &server_core.to_string(), &pid]).read()?;
    }

    let Load { clients, pipeline, requests, runs } = load;
    println!(
        "\nSpeed: {keys} keys, {VALUE_LEN} B values, {clients} clients, pipeline {pipeline}, TLS, \
         median (and range) of {runs} runs of {requests} requests\n"
    );
    println!("| Command | Measure | sealkv | Valkey | sealkv's speed, to Valkey's |");
    println!("|---|---|--:|--:|--:|");
    for command in ["GET", "SET"] {
        let mut samples = [Vec::new(), Vec::new()];
        // The servers take turns, so that a machine that drifts treats them alike.
        for _ in 0..*runs {
            for (server, samples) in servers.iter().zip(&mut samples) {
                samples.push(sample(programs, server, client_core, command, keys, load)?);
            }
        }
        let both = |measure: fn(&Sample) -> f64| {
            samples.each_ref().map(|samples| summarize(samples.iter().map(measure).collect()))
        };
        let [(ours, our_text), (theirs, their_text)] = both(|sample| sample.per_second);
        println!("| {command} | requests/s | {our_text} | {their_text} | {:.2} |", ours / theirs);
        let [(ours, our_text), (theirs, their_text)] = both(|sample| sample.cpu_nanos);
        println!("| {command} | CPU ns each | {our_text} | {their_text} | {:.2} |", theirs / ours);
    }
    // SET added no key, so the benchmark's keys are the loaded ones, and every GET was a hit.
    servers.iter().try_for_each(|server| server.check_size(keys))
}

fn sample(
    programs: &Programs,
    server: &Subject,
    core: usize,
    command: &str,
    keys: u64,
    Load { clients, pipeline, requests, .. }: &Load,
) -> Result<Sample> {
    let flags = format!(
        "-h 127.0.0.1 -p {} -t {command} -r {keys} -d {VALUE_LEN} -c {clients} -P {pipeline} \
         -n {requests} --csv --tls --tls-ciphersuites TLS_AES_128_GCM_SHA256 --cacert",
        server.port()
    );
    let mut client = Command::new("taskset");
    client.args(["-c", &core.to_string()]).arg(programs.valkey.join("valkey-benchmark"));
    let before = server.cpu_time()?;
    let table = client.args(flags.split(' ')).arg(server.ca()).read()?;
    let cpu = server.cpu_time()? - before;

    let row = table.lines().find_map(|line| line.strip_prefix(&format!("\"{command}\",\"")));
    let per_second = row.and_then(|row| row.split('"').next()?.parse().ok());
    let per_second = per_second.with_context(|| format!("valkey-benchmark printed {table:?}"))?;
    Ok(Sample { per_second, cpu_nanos: cpu.as_nanos() as f64 / f64::from(*requests) })
}

/// The median, and the same as text with the range.
fn summarize(mut values: Vec<f64>) -> (f64, String) {
    values.sort_by(f64::total_cmp);
    let last = values.len() - 1;
    let median = values[last / 2].midpoint(values[last.div_ceil(2)]);
    (median, format!("{median:.0} ({:.0} to {:.0})", values[0], values[last]))
}

/// The first two cores in a list such as `0-3,8`.
fn two_cores(list: &str) -> Result<[usize; 2]> {
    let mut cores = Vec::new();
    for range in list.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cores.extend(first.parse::<usize>()?..=last.parse()?);
    }
    match cores.first_chunk() {
        Some(&two) => Ok(two),
        None => bail!("the benchmark needs two cores, and may only use core {list}"),
    }
}

fn positive() -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..)
}
