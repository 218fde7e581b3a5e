//! The experiments of *Aria* (Yang and others, ICDE 2021), on sealkv's hash index and two baselines.
//!
//! They run on one thread, with no network and outside any enclave. `cargo xtask bench aria` builds
//! this with the image's CPU features, and runs it on huge pages. `docs/benchmarks.md` has the method.
#![forbid(unsafe_code)]

mod experiments;
mod field;
mod stores;
mod workload;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

use experiments::Experiment;

/// Runs Aria's experiments, and writes a table and a plot for each.
#[derive(Parser)]
struct Options {
    /// The experiments to run [default: all]
    experiments: Vec<Experiment>,
    /// Stands for the paper's ten million keys. All other counts of keys, the caches and
    /// ShieldStore's roots are scaled with it
    #[arg(long, default_value_t = experiments::PAPER_KEYS, value_parser = clap::value_parser!(u32).range(1000..=100_000_000))]
    keys: u32,
    /// Requests in each run
    #[arg(long, default_value_t = 200_000, value_parser = clap::value_parser!(u32).range(1..))]
    requests: u32,
    /// Runs of each workload against each store
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// The folder for the tables and plots
    #[arg(long, value_name = "DIR", default_value = "target/bench")]
    out: PathBuf,
}

fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    let chosen = &options.experiments[..];
    let chosen = if chosen.is_empty() { Experiment::value_variants() } else { chosen };
    chosen.iter().try_for_each(|experiment| experiment.run(&options))
}
