//! A store whose host and keeper are processes of their own, as in a deployment.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use sealkv_testkit::{OPEN_USER, Process, Relay};
use tempfile::TempDir;

use super::process::cores;
use crate::Built;

pub struct Split {
    pub host: Process,
    pub port: u16,
    keeper: Process,
    _relay: Option<Relay>,
    dir: TempDir,
    setup: Setup,
}

/// How it runs.
#[derive(Clone, Copy)]
pub struct Setup {
    pub durability: &'static str,
    pub workers: usize,
    /// What is added to a message to the keeper and its answer.
    pub distance: Duration,
}

impl Setup {
    pub const DEFAULT: Self = Self { durability: "strict", workers: 1, distance: Duration::ZERO };
}

impl Split {
    pub fn start(built: &Built, setup: Setup) -> Result<Self> {
        let (dir, durability) = (TempDir::new()?, setup.durability);
        let measurement =
            Process::output(Command::new(&built.program).arg("measure").arg(&built.image));
        let init = ["init", "--allow-simulated", "--dir", ".", "--mrenclave", measurement.trim()];
        Process::output(Command::new(&built.program).args(init).current_dir(&dir));
        let policy = dir.path().join("owner/policy.toml");
        let text = fs::read_to_string(&policy)?;
        fs::write(policy, format!("durability = '{durability}'\n{text}{OPEN_USER}"))?;
        Self::start_in(built, dir, setup)
    }

    /// Stops both in good order, and starts them again. Also returns how long the start took.
    pub fn restart(self, built: &Built) -> Result<(Self, Duration)> {
        self.host.signal("TERM");
        ensure!(self.host.exit_code() == 0, "the host did not stop in good order");
        drop(self.keeper);
        let start = Instant::now();
        Ok((Self::start_in(built, self.dir, self.setup)?, start.elapsed()))
    }

    /// Returns once the host serves.
    fn start_in(built: &Built, dir: TempDir, setup: Setup) -> Result<Self> {
        let Setup { workers, distance, .. } = setup;
        let serve = format!("serve --listen 127.0.0.1:0 --workers {workers} --mode sim --image");
        let host = Process::spawn(
            Command::new(&built.program).args(serve.split(' ')).arg(&built.image).current_dir(&dir),
        );
        let line = host.wait_for("listening on");
        let port = line.rsplit(':').next().context("the line ends with the port")?.parse()?;
        let relay = (!distance.is_zero()).then(|| Relay::delayed(port, distance / 2));
        let address = format!("127.0.0.1:{}", relay.as_ref().map_or(port, Relay::port));
        // It belongs on another machine, so it stays off the server's core.
        let mut keeper = Command::new("taskset");
        keeper.args(["-c", &cores()?.client]).arg(&built.program);
        let keeper =
            Process::spawn(keeper.args(["keeper", "--dir", ".", &address]).current_dir(&dir));
        host.wait_for("serving");
        Ok(Self { host, port, keeper, _relay: relay, dir, setup })
    }

    pub fn ca(&self) -> PathBuf {
        self.dir.path().join("ca.crt")
    }
}
