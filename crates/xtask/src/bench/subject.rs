//! A server under measurement, and the data that it is given.

use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use sealkv_testkit::{Client, Process, Server, Tls, Value};
use tempfile::TempDir;

use super::Programs;
use super::process::{cores, cpu_time, status_field};
use super::split::Split;
use crate::Built;
use crate::shell::Run;

pub const VALUE_LEN: usize = 128;
/// How many keys are asked for before their replies are checked.
const BATCH: u64 = 10_000;

/// Serves TLS on loopback until it is dropped.
pub enum Subject {
    Sealkv(Server),
    Split(Split),
    Valkey { process: Process, port: u16, dir: TempDir },
}

impl Subject {
    /// The image with one worker, storing nothing, and these lines added to its policy.
    pub fn sealkv(programs: &Programs, settings: &[&str]) -> Self {
        Self::of_build(&programs.sealkv, 1, settings)
    }

    pub fn of_build(build: &Built, workers: usize, settings: &[&str]) -> Self {
        let builder = Server::builder()
            .workers(workers)
            .binary(build.program.clone())
            .image(Some(build.image.clone()))
            .flags(["--durability=none"]);
        Self::Sealkv(settings.iter().fold(builder, |builder, line| builder.setting(line)).start())
    }

    /// Valkey with its defaults, less persistence, and then these flags.
    pub fn valkey(programs: &Programs, more: &[&str]) -> Result<Self> {
        let dir = TempDir::new()?;
        let certificate = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
             -keyout tls.key -out tls.crt -subj /CN=localhost -addext subjectAltName=DNS:localhost \
             -addext basicConstraints=critical,CA:FALSE";
        Process::output(Command::new("openssl").args(certificate.split(' ')).current_dir(&dir));
        Self::valkey_in(programs, dir, more)
    }

    fn valkey_in(programs: &Programs, dir: TempDir, more: &[&str]) -> Result<Self> {
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let flags = format!(
            "--bind 127.0.0.1 --port 0 --tls-port {port} --tls-cert-file tls.crt --tls-key-file \
             tls.key --tls-auth-clients no"
        );
        let mut server = Command::new(programs.valkey.join("valkey-server"));
        let process = Process::spawn(
            server.args(flags.split(' ')).args(["--save", ""]).args(more).current_dir(&dir),
        );
        process.wait_for("Ready to accept connections");
        Ok(Self::Valkey { process, port, dir })
    }

    /// Stops it, and starts it on what it has saved. Also returns how long the start took.
    pub fn restart(self, programs: &Programs) -> Result<(Self, Duration)> {
        match self {
            Self::Sealkv(_) => bail!("this server stores nothing"),
            Self::Split(split) => {
                split.restart(&programs.sealkv).map(|(it, time)| (Self::Split(it), time))
            }
            Self::Valkey { process, dir, .. } => {
                drop(process);
                let start = Instant::now();
                Ok((Self::valkey_in(programs, dir, &[])?, start.elapsed()))
            }
        }
    }

    pub fn port(&self) -> u16 {
        match self {
            Self::Sealkv(server) => server.port(),
            Self::Split(split) => split.port,
            Self::Valkey { port, .. } => *port,
        }
    }

    /// The certificate that its clients trust.
    pub fn ca(&self) -> PathBuf {
        match self {
            Self::Sealkv(server) => server.ca(),
            Self::Split(split) => split.ca(),
            Self::Valkey { dir, .. } => dir.path().join("tls.crt"),
        }
    }

    pub fn pid(&self) -> u32 {
        match self {
            Self::Sealkv(server) => server.process().id(),
            Self::Split(split) => split.host.id(),
            Self::Valkey { process, .. } => process.id(),
        }
    }

    /// Keeps all its threads, and any process that it forks, to the servers' core.
    pub fn pin(&self) -> Result<()> {
        let arguments = ["-apc", &cores()?.server, &self.pid().to_string()];
        Command::new("taskset").args(arguments).read().map(drop)
    }

    /// Removes every key, and waits until their memory is freed.
    pub fn empty(&self) -> Result<()> {
        let reply = self.client()?.run("FLUSHALL SYNC");
        ensure!(reply == Value::ok(), "FLUSHALL got {reply:?}");
        self.settle()
    }

    /// Waits until it has no work left in the background.
    pub fn settle(&self) -> Result<()> {
        loop {
            let before = self.cpu_time()?;
            std::thread::sleep(Duration::from_millis(200));
            if self.cpu_time()? - before < Duration::from_millis(20) {
                return Ok(());
            }
        }
    }

    /// Sets `keys` keys, each to its own value.
    pub fn load(&self, keys: u64) -> Result<()> {
        self.load_with(keys, value)
    }

    pub fn load_with(&self, keys: u64, value: impl Fn(u64) -> String) -> Result<()> {
        self.for_each_key(keys, |n| vec!["SET".into(), key(n), value(n)], |_| Value::ok())?;
        self.check_size(keys)
    }

    /// Gets every key that [`Self::load`] set, and checks its value.
    pub fn read_back(&self, keys: u64) -> Result<()> {
        self.read_back_with(keys, value)
    }

    pub fn read_back_with(&self, keys: u64, value: impl Fn(u64) -> String) -> Result<()> {
        self.for_each_key(keys, |n| vec!["GET".into(), key(n)], |n| Value::bulk(value(n)))
    }

    /// Removes all but one in ten of the keys that [`Self::load`] set.
    pub fn thin_out(&self, keys: u64) -> Result<()> {
        let command = |n| vec![if n % 10 == 0 { "EXISTS" } else { "DEL" }.into(), key(n)];
        self.for_each_key(keys, command, |_| Value::Integer(1))
    }

    pub fn check_size(&self, keys: u64) -> Result<()> {
        let size = self.client()?.run("DBSIZE");
        ensure!(size == Value::Integer(keys as i64), "DBSIZE is {size:?}, not {keys}");
        Ok(())
    }

    /// The bytes of the whole process that are in memory.
    pub fn resident(&self) -> Result<u64> {
        let kib = status_field(&self.pid().to_string(), "VmRSS")?;
        Ok(kib.trim_end_matches(" kB").parse::<u64>()? << 10)
    }

    /// The time that all its threads have run, in the kernel too.
    pub fn cpu_time(&self) -> Result<Duration> {
        cpu_time(self.pid())
    }

    pub fn client(&self) -> Result<Client> {
        Ok(Client::tls(self.port(), &Tls::new(&self.ca()))?)
    }

    /// Sends a command for each number below `keys`, and checks its reply.
    pub fn for_each_key(
        &self,
        keys: u64,
        command: impl Fn(u64) -> Vec<String>,
        expected: impl Fn(u64) -> Value,
    ) -> Result<()> {
        let mut client = self.client()?;
        for first in (0..keys).step_by(BATCH as usize) {
            let batch = first..keys.min(first + BATCH);
            for (n, reply) in batch.clone().zip(client.pipeline(batch.map(&command))) {
                ensure!(reply == expected(n), "{:?} got {reply:?}", command(n));
            }
        }
        Ok(())
    }
}

/// Sixteen bytes, as valkey-benchmark makes them.
pub fn key(n: u64) -> String {
    format!("key:{n:012}")
}

pub fn value(n: u64) -> String {
    value_of_len(n, VALUE_LEN)
}

/// `len` is a multiple of 16.
pub fn value_of_len(n: u64, len: usize) -> String {
    format!("{:016x}", n.wrapping_mul(0x9e37_79b9_7f4a_7c15)).repeat(len / 16)
}
