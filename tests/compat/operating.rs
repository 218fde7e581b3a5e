//! What operators' tools send: settings, statistics, the slow log, and ending connections.

use sealkv_testkit::{Server, Value};

use crate::blocking::Waiter;
use crate::command::Command;
use crate::compare::shape;
use crate::pair::Pair;

#[test]
fn encoding_thresholds_are_kept_under_both_names() {
    let Some(pair) = Pair::start(2) else { return };
    let (mut link, mut other) = (pair.link('a', 3), pair.link('b', 2));
    // The pair starts with another on the peer.
    link.run("CONFIG SET stream-node-max-entries 100");
    let all = link.ours.run("CONFIG GET [hlsz]*-max-* list-comp* slowlog* latency*");
    let Value::Map(all) = all else { panic!("{all:?}") };
    assert_eq!(all.len(), 20);
    for name in all.iter().map(|(name, _)| name.text()) {
        link.run(&format!("CONFIG GET {name}"));
        for value in ["x", "-7", "1.5", "2kb", "3M", "99999999999", "17"] {
            link.run(&format!("CONFIG SET {name} {value}"));
            other
                .run(&format!("CONFIG GET {}", name.replace("ziplist", "listpack").to_uppercase()));
        }
    }
    link.run("CONFIG SET a b; CONFIG SET a b c; CONFIG SET slowlog-max-len 1 slowlog-max-len 2");
    link.run("CONFIG SET slowlog-max-len 5 list-compress-depth x; CONFIG GET slowlog-max-len");
}

#[test]
fn what_the_policy_decides_is_refused_by_name() {
    let server = Server::start();
    let mut client = server.client();
    for name in ["maxmemory", "requirepass", "appendonly", "save", "lua-time-limit", "maxclients"] {
        let reply = client.run(&format!("CONFIG SET slowlog-max-len 1 {name} 1"));
        let why = format!("'{name}') - this comes from the owner's policy");
        assert!(matches!(reply, Value::Error(text) if text.contains(&why)));
    }
    assert_eq!(client.run("CONFIG GET slowlog-max-len").items()[1], Value::bulk("128"));
}

#[test]
fn commands_are_counted() {
    let Some(pair) = Pair::start(2) else { return };
    let (mut link, mut other) = (pair.link('a', 2), pair.link('b', 2));
    link.run("CONFIG RESETSTAT; SET k v; GET k; GET none; GET; INCR k; CLIENT GETNAME");
    other.run("MULTI; GET k; EXEC; BLPOP none 0.01");
    let [ours, theirs] = link.both().map(|client| {
        let info = client.run("INFO commandstats stats");
        let counted = ["cmdstat", "keyspace_", "total_error_replies"];
        let lines =
            info.text().lines().filter(|it| counted.iter().any(|name| it.starts_with(name)));
        let untimed = |line: &str| line.split(',').filter(|it| !it.starts_with("usec")).collect();
        lines.map(untimed).collect::<std::collections::BTreeSet<String>>()
    });
    assert_eq!(ours, theirs);
    assert!(!link.ours.run("INFO").text().contains("cmdstat"));
}

#[test]
fn the_slow_log_has_the_peers_entries() {
    let Some(pair) = Pair::start(1) else { return };
    let mut link = pair.link('a', 2);
    link.run("SLOWLOG GET x; SLOWLOG GET -2; SLOWLOG GET 1 2; SLOWLOG RESET; SLOWLOG LEN");
    link.run("CLIENT SETNAME me; CONFIG SET slowlog-log-slower-than 0 slowlog-max-len 5");
    link.run(&format!("SET k {}; RPUSH l {}", "v".repeat(200), "x ".repeat(40)));
    link.run("AUTH default secret; MULTI; PING; EXEC; CONFIG SET slowlog-log-slower-than -1");
    link.run("SLOWLOG LEN; SLOWLOG GET 0");
    let (ours, theirs) = link.exchange(&Command::parse("SLOWLOG GET -1"));
    assert_eq!(shape(&ours), shape(&theirs));
    for (ours, theirs) in ours.items().iter().zip(theirs.items()) {
        let [ours, theirs] = [ours, theirs].map(|entry| [3, 5].map(|at| &entry.items()[at]));
        assert_eq!(ours, theirs);
    }
    link.run("LATENCY LATEST; LATENCY HISTORY command; LATENCY RESET; LATENCY RESET command");
    assert!(link.ours.run("LATENCY DOCTOR").text().contains("latency-monitor-threshold"));
}

#[test]
fn a_long_command_is_timed() {
    let server = Server::start();
    let mut client = server.client();
    client.run("CONFIG SET slowlog-log-slower-than 1000 latency-monitor-threshold 1");
    sealkv_testkit::eventually("a command is seen to take a millisecond", || {
        client.run("SETRANGE k 8000000 v");
        client.run("BITOP NOT copy k");
        let spikes = client.run("LATENCY HISTORY command");
        (client.run("SLOWLOG LEN").integer() > 0 && !spikes.items().is_empty()).then_some(())
    });
    assert!(client.run("SLOWLOG GET 1").items()[0].items()[2].integer() >= 1000);
    assert_eq!(client.run("LATENCY LATEST").items()[0].items()[0], Value::bulk("command"));
    assert!(client.run("LATENCY DOCTOR").text().starts_with("command: "));
    assert_eq!(client.run("LATENCY RESET command"), Value::Integer(1));
}

#[test]
fn connections_are_killed_by_filter() {
    let Some(pair) = Pair::start(3) else { return };
    let mut link = pair.link('a', 2);
    link.run("CLIENT KILL 1.2.3.4:5; CLIENT KILL ID 0; CLIENT KILL TYPE x; CLIENT KILL USER x");
    link.run("CLIENT KILL SKIPME x; CLIENT KILL a b; CLIENT KILL TYPE master");
    let [mut subscriber, mut plain, mut named] = [(); 3].map(|()| Waiter::new(&pair, 2));
    subscriber.link.run("SUBSCRIBE a");
    plain.be_named(&mut link, "CLIENT KILL ID <id> TYPE pubsub");
    link.run("CLIENT KILL TYPE pubsub");
    let address = named.link.ours.socket().local_addr().unwrap();
    assert_eq!(link.ours.run(&format!("CLIENT KILL {address}")), Value::ok());
    assert!(subscriber.link.ours.is_closed() && named.link.ours.is_closed());
    plain.link.run("PING");
    assert!(link.ours.run("CLIENT KILL USER default SKIPME no").integer() >= 2);
    assert!(plain.link.ours.is_closed() && link.ours.is_closed());
}
