//! A real server, to compare replies with.

use std::env;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::{Client, Process, eventually, skip};

/// `valkey-server` on loopback, with no TLS and no persistence.
pub struct Valkey {
    process: Process,
    port: u16,
    _dir: TempDir,
}

impl Valkey {
    /// The path of `valkey-server`, `valkey-cli` or `valkey-benchmark`. With none, [`skip`]s.
    pub fn tool(name: &str) -> Option<PathBuf> {
        let folder = env::var_os("SEALKV_TEST_VALKEY").filter(|folder| !folder.is_empty());
        if folder.is_none() {
            skip("SEALKV_TEST_VALKEY is not set; `cargo xtask test` installs Valkey and sets it");
        }
        Some(PathBuf::from(folder?).join(name))
    }

    /// Starts one, and waits until it serves. If Valkey is not installed, [`skip`]s.
    pub fn start() -> Option<Self> {
        Some(Self::start_program(&Self::tool("valkey-server")?))
    }

    /// Starts this `valkey-server` or `redis-server`.
    pub fn start_program(server: &Path) -> Self {
        Self::start_with(server, |_| Vec::new())
    }

    /// The same with more flags, which may depend on the port, and may override the usual ones.
    pub fn start_with(server: &Path, flags: impl Fn(u16) -> Vec<String>) -> Self {
        // Valkey cannot pick a port, and another test may take the one picked here.
        eventually("a free port", || {
            let free =
                TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|free| free.local_addr());
            let port = free.expect("loopback has a free port").port();
            let dir = TempDir::new().expect("a temporary folder");
            let process = Process::spawn(
                Command::new(server)
                    .args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""])
                    .args(flags(port))
                    .current_dir(dir.path()),
            );
            let is_ready = eventually("Valkey to start", || {
                let is_ready = process.log().contains("Ready to accept connections");
                (is_ready || !process.is_running()).then_some(is_ready)
            });
            assert!(is_ready || process.log().contains("already in use"), "Valkey did not start");
            is_ready.then_some(Self { process, port, _dir: dir })
        })
    }

    /// A new connection.
    #[track_caller]
    pub fn client(&self) -> Client {
        Client::plain(self.port).expect("Valkey accepts a client")
    }

    /// Its port on loopback.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Its log and its id.
    pub fn process(&self) -> &Process {
        &self.process
    }
}
