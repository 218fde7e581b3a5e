//! A real etcd.

use std::process::Command;

use sealkv_testkit::replicas::fixed_port;
use sealkv_testkit::{Process, is_installed, skip};

use super::Owner;

/// One member on loopback, in the owner's folder, and its address for clients.
pub fn start_etcd(owner: &Owner, scheme: &str, more_flags: &str) -> Option<(Process, String)> {
    start_etcd_cluster(owner, scheme, more_flags, 1)?.pop()
}

/// The same for `count` members.
pub fn start_etcd_cluster(
    owner: &Owner,
    scheme: &str,
    more_flags: &str,
    count: usize,
) -> Option<Vec<(Process, String)>> {
    if !cfg!(feature = "etcd") {
        skip("this build lacks the feature etcd");
        return None;
    } else if !is_installed("etcd", "etcd-server") {
        return None;
    }
    let peers = Vec::from_iter((0..count).map(|_| format!("http://127.0.0.1:{}", fixed_port())));
    let cluster =
        Vec::from_iter(peers.iter().enumerate().map(|(name, peer)| format!("{name}={peer}")));
    let start = |(name, peer)| {
        let client = format!("{scheme}://127.0.0.1:{}", fixed_port());
        let flags = format!(
            "--name {name} --listen-client-urls {client} --advertise-client-urls {client} \
             --listen-peer-urls {peer} --initial-advertise-peer-urls {peer} --initial-cluster {} \
             --data-dir etcd-{name} {more_flags}",
            cluster.join(",")
        );
        let mut etcd = Command::new("etcd");
        (Process::spawn(etcd.args(flags.split_whitespace()).current_dir(owner.path("."))), client)
    };
    let members = Vec::from_iter(peers.iter().enumerate().map(start));
    for (member, _) in &members {
        member.wait_for("ready to serve client requests");
    }
    Some(members)
}
