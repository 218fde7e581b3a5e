//! Finding one's way among the hosts of a store with replicas.

use std::net::{Ipv4Addr, TcpListener};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::{Client, Process, Value, eventually};

/// A free port that the kernel gives to nobody by itself, so that a host can be started on it again.
pub fn fixed_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    eventually("a free port", || {
        let place = std::process::id() % 200 * 100 + TAKEN.fetch_add(1, Ordering::Relaxed);
        let port = 10_000 + (place % 20_000) as u16;
        TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok().map(|_| port)
    })
}

/// Waits until one of `hosts` is the primary, and has taken a write. `connect` gives a client that
/// may run any command.
#[track_caller]
pub fn find_primary<Host: Copy>(
    hosts: &[Host],
    connect: impl Fn(Host) -> Option<Client>,
) -> (Host, Client) {
    eventually("a primary", || {
        hosts.iter().find_map(|&host| {
            let mut client = connect(host)?;
            let reply = client.try_call(&["PUBLISH", "probe", ""]).ok()?;
            matches!(reply, Value::Integer(_)).then_some((host, client))
        })
    })
}

/// The value of a field of `INFO`.
#[track_caller]
pub fn info(client: &mut Client, field: &str) -> String {
    let all = client.run("INFO");
    let value = all.text().lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    value.expect("INFO has the field").into()
}

/// Kills the host of `client`, which the caller's own `sealkv dev --replicas` has started.
#[track_caller]
pub fn kill_host(client: &mut Client) {
    let kill = format!("kill -9 {}", info(client, "process_id"));
    Process::output(Command::new("sh").args(["-c", &kill]));
}
