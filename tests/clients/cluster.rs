//! Clients in their cluster mode, on `sealkv dev --partitions`.

use std::process::Command;

use sealkv_keeper::Request;
use sealkv_policy::slots::{Move, Slots};
use sealkv_testkit::{Process, Router, Server, Valkey, eventually, sealkv};

use crate::programs::{built, command};
use crate::{ALL_RULES, PASSWORD, Store};

/// Each keeps raising eight keys that are named after its language.
pub const PROGRAMS: [&str; 4] =
    ["python/cluster.py", "node/cluster.ts", "go/cluster/main.go", "java/JedisPartitions.java"];

pub fn start() -> Store {
    Store::with(ALL_RULES, Server::builder().flags(["--partitions=3"]))
}

#[test]
fn stock_clients_follow_their_slots_with_no_error() {
    let Some(built) = built() else { return };
    let store = start();
    let programs = PROGRAMS.map(|source| Process::spawn(store.equip(&mut command(&built, source))));
    let mut router = Router::new(store.0.port(), |port| store.client_at(port));
    let mut all_write = || {
        let languages = PROGRAMS.map(|source| source.split('/').next().unwrap());
        for line in
            languages.iter().flat_map(|name| (0..8).map(move |key| format!("GET {name}{key}")))
        {
            let before = router.run(&line);
            eventually(&line, || (router.run(&line) != before).then_some(()));
        }
    };
    all_write();
    let moving = Move { from: 0, to: 2, slots: Slots::parse("1-5000").unwrap() };
    Request::Move(1, moving).leave(&store.0.dir().join("owner")).unwrap();
    store.0.process().wait_for("the slots have moved");
    all_write();
    Process::output(sealkv().args(["rebalance", "--dir"]).arg(store.0.dir()));
    all_write();
    for program in &programs {
        assert_eq!(program.lines_with("failed:"), [""; 0]);
    }
}

#[test]
fn valkeys_tools_check_it_and_load_it() {
    let (Some(cli), Some(benchmark)) =
        (Valkey::tool("valkey-cli"), Valkey::tool("valkey-benchmark"))
    else {
        return;
    };
    let store = start();
    let (port, login) = (store.0.port(), format!("--tls --cacert ca.crt --user app -a {PASSWORD}"));
    let run =
        |tool, line: String| Process::output(store.equip(Command::new(tool).args(line.split(' '))));
    run(
        &benchmark,
        format!("{login} --cluster -p {port} -t set,get,lpush,mset -n 2000 -c 6 -r 1000 -q"),
    );
    let checked = run(&cli, format!("{login} --cluster check 127.0.0.1:{port}"));
    assert!(
        checked.contains("All 16384 slots covered") && checked.contains("All nodes agree"),
        "{checked}"
    );
    for port in port..port + 3 {
        assert!(store.client_at(port).unwrap().run("DBSIZE").integer() > 0);
    }
}
