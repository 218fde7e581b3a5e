//! Resident memory, with many small keys.

use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use sealkv_report::Summary;

use super::Programs;
use super::lineup::{Lineup, table};
use super::subject::{Subject, VALUE_LEN};
use crate::shell::say;

pub fn run(programs: &Programs, keys: u64, out: &Path) -> Result<()> {
    say(format!("loading {keys} keys into each server, and reading every one back"));
    let mut lineup = Lineup::start(programs)?;
    let count = lineup.servers.len();
    let builds = [&programs.sealkv].into_iter().chain(&programs.other_build);
    lineup.servers.extend(builds.map(|build| Subject::of_build(build, 1, &[r#"cache = "15MB""#])));
    lineup.each(|server| server.load(keys).and_then(|()| server.read_back(keys)))?;

    let mebibytes = |server: &Subject| Ok(Summary::of([server.resident()? as f64 / 1_048_576.0]));
    let mut usual = lineup.servers.iter().map(mebibytes).collect::<Result<Vec<_>>>()?;
    let mut small = usual.split_off(count);
    // Valkey has no such setting.
    small.insert(1, usual[1]);

    let title = format!("Memory: {keys} keys of 16 B, {VALUE_LEN} B values, the whole process");
    let mut table = table(programs, "memory", &title, "MiB");
    table.push("The default cache", usual);
    table.push("A cache of 15 MB", small);

    say("removing nine keys in ten");
    lineup.servers.truncate(count);
    lineup.each(|server| {
        server.thin_out(keys).and_then(|()| server.settle())?;
        // Neither gives memory back at once.
        thread::sleep(Duration::from_secs(11));
        server.check_size(keys.div_ceil(10))
    })?;
    table.push(
        "Nine keys in ten removed",
        lineup.servers.iter().map(mebibytes).collect::<Result<_>>()?,
    );
    Ok(table.publish(out)?)
}
