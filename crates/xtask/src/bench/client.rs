//! Load from `valkey-benchmark`, with the server on one core and the client on another.

use std::process::Command;

use anyhow::{Context, Result};

use super::Programs;
use super::measure::{Sample, cores};
use super::subject::{Subject, VALUE_LEN};
use crate::shell::Run;

/// What a client sends.
#[derive(Clone, Copy, clap::Args)]
pub struct Load {
    /// Connections
    #[arg(long, default_value_t = 50, value_parser = positive())]
    pub clients: u32,
    /// Requests that each connection has in flight
    #[arg(long, default_value_t = 32, value_parser = positive())]
    pub pipeline: u32,
    /// Requests in each run
    #[arg(long, default_value_t = 2_000_000, value_parser = positive())]
    pub requests: u32,
    /// Runs of each command against each server
    #[arg(long, default_value_t = 5, value_parser = positive())]
    pub runs: u32,
}

impl std::fmt::Display for Load {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { clients, pipeline, requests, runs } = self;
        write!(out, "{clients} clients, pipeline {pipeline}, TLS, ")?;
        write!(out, "median (and range) of {runs} runs of {requests} requests")
    }
}

/// Runs one of its built-in tests, on keys or members drawn from `range`.
pub fn sample(
    programs: &Programs,
    server: &Subject,
    test: &str,
    range: u64,
    Load { clients, pipeline, requests, .. }: Load,
) -> Result<Sample> {
    let flags = format!(
        "-h 127.0.0.1 -p {} -t {test} -r {range} -d {VALUE_LEN} -c {clients} -P {pipeline} \
         -n {requests} --csv --tls --tls-ciphersuites TLS_AES_128_GCM_SHA256 --cacert",
        server.port()
    );
    let mut client = Command::new("taskset");
    client.args(["-c", &cores()?.client]).arg(programs.valkey.join("valkey-benchmark"));
    let before = server.cpu_time()?;
    let table = client.args(flags.split(' ')).arg(server.ca()).read()?;
    let cpu = server.cpu_time()?.saturating_sub(before);

    let row = table.lines().find_map(|line| line.strip_prefix(&format!("\"{test}\",\"")));
    let per_second = row.and_then(|row| row.split('"').next()?.parse().ok());
    let per_second = per_second.with_context(|| format!("valkey-benchmark printed {table:?}"))?;
    Ok(Sample { per_second, cpu_nanos: cpu.as_nanos() as f64 / f64::from(requests) })
}

fn positive() -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..)
}
