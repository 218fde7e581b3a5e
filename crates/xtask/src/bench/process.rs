//! What Linux says of a process, and which cores the benchmarks use.

use std::fs;

use anyhow::{Context, Result, bail};

/// Where each side runs, as `taskset` takes it.
pub struct Cores {
    pub server: String,
    pub client: String,
}

/// The first two cores that this process may use, from a list such as `0-3,8`.
pub fn cores() -> Result<Cores> {
    let (list, mut cores) = (status_field("self", "Cpus_allowed_list")?, Vec::new());
    for range in list.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cores.extend(first.parse::<usize>()?..=last.parse()?);
    }
    match cores[..] {
        [server, client, ..] => {
            Ok(Cores { server: server.to_string(), client: client.to_string() })
        }
        _ => bail!("the benchmark needs two cores, and may only use core {list}"),
    }
}

/// A field of `/proc/PROCESS/status`.
pub fn status_field(process: &str, name: &str) -> Result<String> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let field = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    Ok(field.with_context(|| format!("no {name} for process {process}"))?.trim().into())
}

/// The time that all its threads have run, in the kernel too.
pub fn cpu_time(pid: u32) -> Result<std::time::Duration> {
    let mut nanos = 0;
    for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
        let stat = fs::read_to_string(thread?.path().join("schedstat"))?;
        nanos += stat.split(' ').next().unwrap_or_default().parse::<u64>()?;
    }
    Ok(std::time::Duration::from_nanos(nanos))
}
