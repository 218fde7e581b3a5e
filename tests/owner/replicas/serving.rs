//! What clients see of replicas and of a failover.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use sealkv_testkit::replicas::info;
use sealkv_testkit::{Process, Value, eventually};

use crate::storage::formats::{assert_sample, write_sample};
use crate::storage::{quick_owner, set};
use crate::support::{Fleet, assert_fails, assert_has};

const DATABASES: &str = "databases.14.index = 'ordered'
databases.12 = { index = 'oblivious', capacity = 100, ranges = true }";
const LIBRARY: &str = "#!lua name=shop
redis.register_function{ function_name='peek', flags={'no-writes'}, callback=function(keys) return redis.call('GET', keys[1]) end }";

#[test]
fn a_replica_has_every_write_at_once_and_takes_none() {
    let mut fleet = Fleet::start(quick_owner().with(DATABASES), 3);
    let (mut primary, mut replica) = (fleet.client(0), fleet.client(2));
    write_sample(&mut primary);
    assert_sample(&mut fleet.client(1));
    assert_eq!(primary.call(&["FUNCTION", "LOAD", LIBRARY]), Value::bulk("shop"));
    for count in (0..200).map(|count: u32| count.to_string()) {
        set(&mut primary, "count", &count);
        assert_eq!(replica.run("FCALL_RO peek 1 count"), Value::bulk(&count));
    }
    for write in
        ["SET a 1", "DEL string", "BLPOP list 0", "FLUSHALL", "PUBLISH news 1", "FUNCTION FLUSH"]
    {
        assert_eq!(replica.run(write).error_word(), Some("READONLY"), "{write}");
    }
    let script = replica.call(&["EVAL", "return redis.call('DEL', 'count')", "0"]);
    assert_eq!(script.error_word(), Some("READONLY"));
    assert_eq!(primary.run("DEL count"), Value::Integer(1));

    assert_eq!(primary.run("SET brief 1 PX 300"), Value::ok());
    eventually("its end", || (replica.run("GET brief") == Value::NullBulk).then_some(()));

    // A read there is a change too, which only the primary can store.
    assert_eq!(primary.run("SELECT 12"), Value::ok());
    set(&mut primary, "hidden", "value");
    assert_eq!(replica.run("SELECT 12"), Value::ok());
    assert_eq!(replica.run("GET hidden").error_word(), Some("READONLY"));

    fleet.kill(0);
    let (_, mut primary) = fleet.primary();
    assert_eq!(primary.run("EXISTS brief"), Value::Integer(0));
    assert_eq!(primary.run("FCALL_RO peek 1 string"), Value::bulk("new"));
    assert_sample(&mut primary);
    assert_eq!(primary.run("SELECT 12"), Value::ok());
    assert_eq!(primary.run("RANGE - + WITHVALUES"), Value::bulks(["hidden", "value"]));
}

#[test]
fn every_host_tells_its_role_and_finds_the_primary() {
    let fleet = Fleet::start(quick_owner(), 3);
    let (mut primary, mut replica) = (fleet.client(0), fleet.client(1));
    let port = fleet.ports[0].to_string();
    set(&mut primary, "key", "value");
    assert_eq!(primary.run("WAIT 2 0"), Value::Integer(2));
    assert_eq!(primary.run("WAIT 3 100"), Value::Integer(2));
    assert_eq!(primary.run("WAITAOF 1 2 0").items(), [Value::Integer(1), Value::Integer(2)]);
    assert_eq!(replica.run("WAIT 1 0").error_word(), Some("ERR"));

    assert_eq!(primary.run("ROLE").items()[2].items().len(), 2);
    let role = replica.run("ROLE");
    assert_eq!(
        (role.items()[0].text(), role.items()[2].integer()),
        ("slave", fleet.ports[0].into())
    );
    assert_eq!(
        [info(&mut primary, "role"), info(&mut primary, "connected_slaves")],
        ["master", "2"]
    );
    assert_eq!([info(&mut replica, "role"), info(&mut replica, "master_port")], ["slave", &port]);
    assert_eq!(info(&mut replica, "process_id"), fleet.hosts[1].as_ref().unwrap().id().to_string());

    for client in [&mut primary, &mut replica] {
        let address = client.run("SENTINEL GET-MASTER-ADDR-BY-NAME sealkv");
        assert_eq!(address, Value::bulks(["127.0.0.1", &port]));
        assert_eq!(client.run("SENTINEL GET-MASTER-ADDR-BY-NAME other"), Value::NullArray);
        assert_eq!(client.run("SENTINEL GET-PRIMARY-ADDR-BY-NAME sealkv"), address);
        for line in
            ["SENTINEL REPLICAS sealkv", "SENTINEL SLAVES sealkv", "SENTINEL SENTINELS sealkv"]
        {
            assert_eq!(client.run(line).items().len(), 2);
        }
        let described = client.run("SENTINEL MASTER sealkv");
        assert_eq!(
            (described.items()[5].text(), &client.run("SENTINEL PRIMARY sealkv")),
            (&*port, &described)
        );
        for line in ["SENTINEL MASTERS", "SENTINEL PRIMARIES"] {
            assert_eq!(client.run(line).items()[0], described);
        }
    }
    assert_eq!(primary.run("PUBLISH +switch-master forged").error_word(), Some("ERR"));
}

#[test]
fn subscribers_on_every_host_hear_messages_events_and_the_new_primary() {
    let mut fleet = Fleet::start(quick_owner().with("notify_keyspace_events = 'E$'"), 3);
    let mut subscribers = [0, 1, 2].map(|host| fleet.client(host));
    for subscriber in &mut subscribers {
        for channel in ["news", "__keyevent@0__:set", "+switch-master"] {
            assert_eq!(subscriber.call(&["SUBSCRIBE", channel]).items()[0].text(), "subscribe");
        }
    }
    let mut primary = fleet.client(0);
    assert_eq!(primary.run("PUBLISH news rain"), Value::Integer(1));
    set(&mut primary, "key", "value");
    for subscriber in &mut subscribers {
        assert_eq!(subscriber.receive(), Value::bulks(["message", "news", "rain"]));
        assert_eq!(subscriber.receive(), Value::bulks(["message", "__keyevent@0__:set", "key"]));
    }
    fleet.kill(0);
    let (old, new) = (fleet.ports[0], fleet.ports[fleet.primary().0]);
    let switch = format!("sealkv 127.0.0.1 {old} 127.0.0.1 {new}");
    for subscriber in &mut subscribers[1..] {
        assert_eq!(subscriber.receive(), Value::bulks(["message", "+switch-master", &switch]));
    }
}

#[test]
fn with_too_few_hosts_a_write_is_refused_unmade_and_reads_go_on() {
    let mut fleet = Fleet::start(quick_owner(), 2);
    let mut primary = fleet.client(0);
    set(&mut primary, "key", "before");
    fleet.kill(1);
    eventually("the news", || (info(&mut primary, "connected_slaves") == "0").then_some(()));
    assert_eq!(primary.run("SET key after").error_word(), Some("NOREPLICAS"));
    assert_eq!(primary.run("GET key"), Value::bulk("before"));
    fleet.owner.status(".", |status| status["hosts"][1]["role"] == "down");
    assert_fails(&fleet.owner.command(&["failover", "--dir", "."]), 1, &["no replica is ready"]);
    fleet.serve(1);
    assert_eq!(fleet.client(1).run("GET key"), Value::bulk("before"));
    eventually("a write", || (primary.run("SET key after") == Value::ok()).then_some(()));
}

/// The clients do as Sentinel's do: when a connection closes, they ask any host for the primary.
#[test]
fn a_planned_failover_fails_no_write_and_repeats_none() {
    let (fleet, is_over) = (Fleet::start(quick_owner(), 3), AtomicBool::new(false));
    let connect = || {
        eventually("the primary", || {
            let mut asked = (0..3).rev().find_map(|host| fleet.try_client(host))?;
            let address =
                asked.try_call(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", "sealkv"]).ok()?;
            let Value::Array(address) = address else { return None };
            fleet.try_client(fleet.ports.iter().position(|it| it.to_string() == address[1].text())?)
        })
    };
    let count = |key: &str| {
        let (mut client, mut count) = (connect(), 0);
        while !is_over.load(Ordering::Relaxed) {
            match client.try_call(&["INCR", key]) {
                Ok(reply) => {
                    count += 1;
                    assert_eq!(reply, Value::Integer(count));
                }
                // The next reply shows whether the request was run after all.
                Err(_) => client = connect(),
            }
        }
        count
    };
    thread::scope(|scope| {
        let clients = ["a", "b", "c"].map(|key| scope.spawn(move || count(key)));
        let failovers = scope.spawn(|| {
            for host in [1, 2, 0] {
                let failover = ["failover", "--dir", ".", "--to", &fleet.address(host)];
                assert_has(&Process::output(&fleet.owner.command(&failover)), &["is the primary"]);
                fleet.settle(3);
            }
        });
        let outcome = failovers.join();
        is_over.store(true, Ordering::Relaxed);
        assert!(outcome.is_ok() && clients.into_iter().all(|client| client.join().unwrap() > 3));
    });
    let stranger = ["failover", "--dir", ".", "--to", "kv9.example.com:1"];
    assert_fails(&fleet.owner.command(&stranger), 2, &["not among the policy's hosts"]);
}
