//! The image beside Valkey, and perhaps another build, and the tables of their ratios.

use std::path::Path;
use std::thread;

use anyhow::Result;
use sealkv_report::{Table, alternate};

use super::Programs;
use super::client::{Load, Work};
use super::measure::Sample;
use super::split::{Setup, Split};
use super::subject::Subject;

/// sealkv, Valkey, and the build of `--against` if there is one, as in the columns of a [`table`].
pub struct Lineup {
    pub servers: Vec<Subject>,
}

/// Rates of requests, and the servers' CPU time for the same runs.
pub struct Rates<'a> {
    programs: &'a Programs,
    rates: Table,
    cpu: Table,
}

impl Lineup {
    pub fn start(programs: &Programs) -> Result<Self> {
        let mut servers = vec![Subject::sealkv(programs, &[]), Subject::valkey(programs, &[])?];
        servers.extend(programs.other_build.as_ref().map(|build| Subject::of_build(build, 1, &[])));
        Ok(Self { servers })
    }

    /// Servers that store their data: sealkv with this setup, and Valkey with this `appendfsync`.
    pub fn durable(programs: &Programs, setup: Setup, fsync: &str) -> Result<Self> {
        let sealkv = |build| Split::start(build, setup).map(Subject::Split);
        let valkey = Subject::valkey(programs, &["--appendonly", "yes", "--appendfsync", fsync])?;
        let mut servers = vec![sealkv(&programs.sealkv)?, valkey];
        servers.extend(programs.other_build.as_ref().map(sealkv).transpose()?);
        Ok(Self { servers })
    }

    /// Loads each server, checks a part of what it holds, and keeps it to the servers' core.
    pub fn loaded(
        programs: &Programs,
        keys: u64,
        value: impl Fn(u64) -> String + Sync,
    ) -> Result<Self> {
        let lineup = Self::start(programs)?;
        lineup.each(|server| {
            server.load_with(keys, &value)?;
            server.read_back_with(keys.div_ceil(100), &value)?;
            server.pin()
        })?;
        Ok(lineup)
    }

    /// Does work that is not timed, on all servers at once.
    pub fn each(&self, job: impl Fn(&Subject) -> Result<()> + Sync) -> Result<()> {
        thread::scope(|scope| {
            let threads = Vec::from_iter(self.servers.iter().map(|it| scope.spawn(|| job(it))));
            threads.into_iter().try_for_each(|thread| thread.join().expect("no job panics"))
        })
    }
}

impl<'a> Rates<'a> {
    pub fn new(programs: &'a Programs, name: &str, title: &str) -> Self {
        let cpu_title = format!("{title}: the server's CPU time for a request");
        // The others' are divided by ours, so that here too more is better.
        let ratios = Vec::from_iter((1..server_names(programs).len()).map(|other| (other, 0)));
        let cpu = table(programs, &format!("{name}-cpu"), &cpu_title, "ns").with_ratios(&ratios);
        Self { programs, rates: table(programs, name, title, "requests/s"), cpu }
    }

    /// Adds a row of `valkey-benchmark` runs. It calls `after` on a server after each of its runs.
    pub fn measure(
        &mut self,
        name: &str,
        lineup: &Lineup,
        work: Work<'_>,
        load: Load,
        after: impl Fn(&Subject) -> Result<()>,
    ) -> Result<()> {
        let programs = self.programs;
        self.measure_with(name, lineup, load.runs, |server| {
            let sample = work.sample(programs, server, load)?;
            after(server).map(|()| sample)
        })
    }

    /// Adds a row, from runs that alternate between the servers.
    pub fn measure_with(
        &mut self,
        name: &str,
        lineup: &Lineup,
        runs: u32,
        sample: impl Fn(&Subject) -> Result<Sample>,
    ) -> Result<()> {
        let mut rates = alternate(runs, || -> Result<_> {
            let samples = lineup.servers.iter().map(&sample).collect::<Result<Vec<_>>>()?;
            let rates = samples.iter().map(|sample| sample.per_second);
            Ok(rates.chain(samples.iter().map(|sample| sample.cpu_nanos)).collect())
        })?;
        self.cpu.push(name, rates.split_off(lineup.servers.len()));
        self.rates.push(name, rates);
        Ok(())
    }

    pub fn publish(self, out: &Path) -> Result<()> {
        Ok([self.rates, self.cpu].iter().try_for_each(|table| table.publish(out))?)
    }
}

/// A table with a column for each server of a [`Lineup`], and sealkv's ratio to each other one.
pub fn table(programs: &Programs, name: &str, title: &str, unit: &'static str) -> Table {
    let names = server_names(programs);
    let ratios = Vec::from_iter((1..names.len()).map(|other| (0, other)));
    Table::new(name, title, unit, names).with_ratios(&ratios).plotting_ratios()
}

fn server_names(programs: &Programs) -> &'static [&'static str] {
    match programs.other_build {
        Some(_) => &["sealkv", "Valkey", "Other build"],
        None => &["sealkv", "Valkey"],
    }
}
