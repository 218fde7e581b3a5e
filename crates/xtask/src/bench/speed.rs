//! GET and SET throughput over TLS.

use anyhow::Result;

use super::Programs;
use super::client::{Load, sample};
use super::measure::{alternate, print_heading, print_row};
use super::subject::{Subject, VALUE_LEN};
use crate::shell::say;

pub fn run(programs: &Programs, keys: u64, load: Load) -> Result<()> {
    say(format!("loading {keys} keys into each server"));
    let servers = [Subject::sealkv(programs, &[]), Subject::valkey(programs, &[])?];
    for server in &servers {
        server.load(keys)?;
        server.pin()?;
    }
    print_heading(
        &format!("Speed: {keys} keys, {VALUE_LEN} B values, {load}"),
        ["sealkv", "Valkey"],
    );
    for test in ["GET", "SET"] {
        let sample = |server: &Subject| sample(programs, server, test, keys, load);
        print_row(test, &alternate(&servers, load.runs, sample)?);
    }
    // SET added no key, so the benchmark's keys are the loaded ones, and every GET was a hit.
    servers.iter().try_for_each(|server| server.check_size(keys))
}
