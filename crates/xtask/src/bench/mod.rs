//! Measures the image beside Valkey, in one run, so that results are ratios and not machine speeds.

mod churn;
mod client;
mod collections;
mod disk;
mod driver;
mod durability;
mod measure;
mod memory;
mod speed;
mod split;
mod subject;
mod ycsb;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use crate::shell::{Run, cargo, say};
use crate::{Built, image, tools};

#[derive(clap::Args)]
pub struct Options {
    /// The parts to run [default: all]
    parts: Vec<Part>,
    /// How many keys to load [default: 1,000,000 for speed, 10,000,000 for memory, ycsb and recovery]
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..1_000_000_000_000))]
    keys: Option<u64>,
    #[command(flatten)]
    load: client::Load,
    /// For `disk`: the folder of a control group with a memory limit, which the server will join
    #[arg(long, value_name = "DIR", required_if_eq("parts", "disk"))]
    cgroup: Option<PathBuf>,
    /// For `churn`: how long it goes on
    #[arg(long, default_value_t = 600, value_parser = clap::value_parser!(u64).range(1..))]
    seconds: u64,
    /// Measure what the last `cargo xtask build` left
    #[arg(long)]
    no_build: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Part {
    /// GET and SET over TLS, with valkey-benchmark
    Speed,
    /// Resident memory, once every key is loaded and read back
    Memory,
    /// Memory after a churn with changing value sizes, beside the same data freshly loaded
    Churn,
    /// Hashes, sets, sorted sets and lists: beside Valkey, and by size
    Collections,
    /// YCSB A to F, on an ordered database and on a hash one
    Ycsb,
    /// SET with each write stored, beside Valkey's append-only file, and with a distant keeper
    Durability,
    /// The pauses during a checkpoint, and the time to start from one
    Recovery,
    /// Data in a file, four times the memory that the process may use. It needs --cgroup
    Disk,
    /// The cache and the index alone
    Criterion,
}

/// The programs that are compared.
struct Programs {
    sealkv: Built,
    valkey: PathBuf,
}

pub fn run(options: &Options) -> Result<()> {
    let wants = |part| options.parts.is_empty() || options.parts.contains(&part);
    if options.parts != [Part::Criterion] {
        tools::debian("openssl", "openssl")?;
        let sealkv = if options.no_build {
            Built::last()?
        } else {
            crate::build(&image::Options::default())?
        };
        let programs = Programs { sealkv, valkey: tools::valkey()? };
        println!("sealkv runs its image in simulation: SGX hardware will add costs of its own.");
        if wants(Part::Speed) {
            speed::run(&programs, options.keys.unwrap_or(1_000_000), options.load)?;
        }
        if wants(Part::Collections) {
            collections::run(&programs, options.load)?;
        }
        if wants(Part::Ycsb) {
            ycsb::run(&programs, options.keys.unwrap_or(10_000_000), options.load)?;
        }
        if wants(Part::Durability) {
            durability::writes(&programs, options.load)?;
        }
        if wants(Part::Recovery) {
            durability::recovery(&programs, options.keys.unwrap_or(10_000_000))?;
        }
        if let Some(cgroup) = options.cgroup.as_ref().filter(|_| wants(Part::Disk)) {
            disk::run(&programs, cgroup)?;
        }
        if wants(Part::Churn) {
            churn::run(&programs, Duration::from_secs(options.seconds))?;
        }
        if wants(Part::Memory) {
            memory::run(&programs, options.keys.unwrap_or(10_000_000))?;
        }
    }
    if wants(Part::Criterion) {
        say("running the criterion benchmarks");
        cargo("bench").arg("--package=sealkv-benches").run()?;
    }
    Ok(())
}
