//! Clients that follow the primary by their Sentinel support, through `sealkv dev --replicas`.

use sealkv_testkit::replicas::{find_primary, kill_host};
use sealkv_testkit::{Process, Server, eventually, sealkv};

use crate::programs::{built, command};
use crate::{ALL_RULES, PASSWORD, Store};

/// Each keeps raising the key that is named after its language.
pub const PROGRAMS: [&str; 4] =
    ["python/sentinel.py", "node/sentinel.ts", "go/sentinel/main.go", "java/JedisSentinel.java"];

#[test]
fn stock_clients_follow_a_planned_failover_and_a_kill() {
    let Some(built) = built() else { return };
    // They need no rule for Sentinel's channels.
    let rules = ALL_RULES.replace("&*", "&probe");
    let store = Store::with(&rules, Server::builder().flags(["--replicas=2"]));
    let ports = [0, 1, 2].map(|host| store.0.port() + host);
    let hosts = ports.map(|port| format!("127.0.0.1:{port}")).join(",");
    let programs = PROGRAMS.map(|source| {
        let mut program = command(&built, source);
        program.env("SEALKV_HOSTS", &hosts).env("SEALKV_PASSWORD", PASSWORD);
        Process::spawn(store.equip(&mut program))
    });
    let all_write = || {
        let (port, mut primary) = find_primary(&ports, |port| store.client_at(port));
        for key in PROGRAMS.map(|source| source.split('/').next().unwrap()) {
            let before = primary.call(&["GET", key]);
            eventually(key, || (primary.call(&["GET", key]) != before).then_some(()));
        }
        (port, primary)
    };

    let (first, _) = all_write();
    Process::output(sealkv().args(["failover", "--dir"]).arg(store.0.dir()));
    let (second, mut primary) = all_write();
    for program in &programs {
        assert_eq!(program.lines_with("failed:"), [""; 0]);
    }
    store.0.process().wait_for_nth("has loaded the data", 4);
    kill_host(&mut primary);
    assert!(first != second && second != all_write().0);
}
