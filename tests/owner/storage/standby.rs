//! The keeper's record in etcd.

use std::net::TcpListener;
use std::process::Command;

use sealkv_testkit::{Process, Value, eventually, skip};

use super::{quick_owner, read_folder, replace_folder, set};
use crate::support::{Owner, assert_fails, assert_has};

/// One member on loopback, and its address for clients. If etcd is not installed, [`skip`]s.
fn start_etcd(owner: &Owner) -> Option<(Process, String)> {
    if Command::new("etcd").arg("--version").output().is_err() {
        skip("etcd is not installed; `cargo xtask test` installs it");
        return None;
    }
    // etcd cannot pick its ports, and another test may take those picked here.
    Some(eventually("free ports", || {
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [client, peer] = listeners.map(|it| format!("http://{}", it.local_addr().unwrap()));
        let flags = format!(
            "--listen-client-urls {client} --advertise-client-urls {client} --listen-peer-urls \
             {peer} --initial-advertise-peer-urls {peer} --initial-cluster default={peer} --data-dir"
        );
        let etcd =
            Process::spawn(Command::new("etcd").args(flags.split(' ')).arg(owner.path("etcd")));
        let is_ready = eventually("etcd to start", || {
            let is_ready = etcd.log().contains("ready to serve client requests");
            (is_ready || !etcd.is_running()).then_some(is_ready)
        });
        assert!(is_ready || etcd.log().contains("already in use"), "etcd did not start");
        is_ready.then_some((etcd, client))
    }))
}

#[test]
fn a_standby_keeper_takes_over_and_still_refuses_a_rollback() {
    let owner = quick_owner();
    let Some((_etcd, address)) = start_etcd(&owner) else { return };
    let moved = Process::output(&owner.command(&["record", "--dir", ".", "--to-etcd", &address]));
    assert_has(&moved, &[&address]);
    assert!(!owner.path("owner/record.redb").exists());
    std::fs::create_dir(owner.path("standby")).unwrap();
    replace_folder(&owner.path("standby/owner"), &read_folder(&owner.path("owner")));

    let mut store = owner.deploy();
    let mut client = store.admin();
    set(&mut client, "key", "under the first");
    let older = read_folder(&store.owner.path("data"));
    let relay = format!("127.0.0.1:{}", store.relay.port());
    let standby = Process::spawn(&store.owner.command(&["keeper", "--dir", "standby", &relay]));
    standby.wait_for("standing by");

    store.keeper = standby;
    set(&mut client, "key", "under the second");
    store.keeper.wait_for("resumed the enclave");
    let newest = store.stop();

    replace_folder(&store.owner.path("data"), &older);
    let host = store.owner.serve();
    store.offer(&host);
    assert_eq!(host.process.exit_code(), 7);
    replace_folder(&store.owner.path("data"), &newest);
    store.start_again();
    assert_eq!(store.admin().run("GET key"), Value::bulk("under the second"));
}

#[test]
fn etcd_on_another_machine_needs_tls() {
    let owner = Owner::new();
    let record = ["record", "--dir", ".", "--to-etcd", "http://etcd.invalid:2379"];
    assert_fails(&owner.command(&record), 2, &["https://"]);
    assert!(owner.path("owner/record.redb").exists());
}
