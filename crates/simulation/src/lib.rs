//! The whole system on one thread: enclaves, keepers and clients, on a simulated host.
//!
//! The server and the keeper are the code that ships. Memory, disk, network and clock are
//! simulated, and a seed decides all that they do, so a run replays exactly. TLS draws its own
//! randomness, so no choice may depend on the bytes or the length of a TLS record.
//! `docs/testing.md` says what each host does and what is checked.
#![forbid(unsafe_code)]

mod check;
mod client;
mod faults;
mod host;
pub mod mutation;
mod network;
mod owner;
mod plan;
#[cfg(test)]
mod tests;
mod timeline;
mod workload;
mod world;

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use sealkv_boundary::testing::count_seals;

pub use faults::Tally;
use plan::Plan;
use world::World;

/// How many of a failed run's last events are shown.
const SHOWN_EVENTS: usize = 30;

/// A promise that was broken, in words.
type Violation = String;
type Checked<T = ()> = Result<T, Violation>;

/// What one seed did.
pub struct Run {
    seed: u64,
    /// The settings that the seed chose, then every event and request, with their times.
    pub trace: Vec<String>,
    /// A hash of every turn's time and actions, but for the bytes that TLS made.
    pub digest: u64,
    /// Its counts.
    pub tally: Tally,
    /// The promise that it broke, if any.
    pub violation: Option<Violation>,
}

/// Runs one seed. With `verbose`, the trace has the clients' requests as well as the host's doings.
pub fn run(seed: u64, verbose: bool) -> Run {
    let mut world = World::new(Plan::from_seed(seed), verbose);
    let (outcome, seals) = count_seals(|| catch_unwind(AssertUnwindSafe(|| world.run())));
    let violation = match outcome {
        Err(_) => Some("it panicked".into()),
        Ok(Ok(())) if seals.repeated > 0 => {
            Some(format!("{} seals reused a key and nonce", seals.repeated))
        }
        Ok(checked) => checked.err(),
    };
    let (timeline, mut tally) = world.end();
    tally.seals = seals.made;
    Run { seed, digest: timeline.digest(), trace: timeline.into_lines(), tally, violation }
}

/// The seed, the verdict, and a short history.
impl fmt::Display for Run {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, trace, violation, .. } = self;
        let (plan, events) = trace.split_first().expect("a trace begins with its plan");
        writeln!(out, "{plan}")?;
        for line in &events[events.len().saturating_sub(SHOWN_EVENTS)..] {
            writeln!(out, "{line}")?;
        }
        writeln!(out, "seed {seed}: {}", violation.as_deref().unwrap_or("passed"))?;
        write!(out, "replay it with `cargo xtask simulate --seed {seed} --trace`")
    }
}
