//! Redis Cluster's protocol, on `sealkv dev --partitions`.

use sealkv_testkit::replicas::info;
use sealkv_testkit::{Client, Server, Value};

use crate::support::assert_has;

#[test]
fn every_host_knows_the_slots_and_serves_only_its_own() {
    let store = Server::builder().flags(["--partitions=2", "--replicas=1"]).start();
    let ports = [0, 1, 2, 3].map(|host| store.port() + host);
    let [mut first, mut replica, mut second, mut far] =
        ports.map(|port| Client::tls(port, store.tls()).unwrap());
    let error = |reply: Value| reply.error_word().unwrap_or_default().to_owned();

    // The slots of `b` and `a` are 3300 and 15495.
    assert_eq!(first.run("CLUSTER KEYSLOT {a}x"), Value::Integer(15_495));
    assert_eq!(first.run("MSET b 1 {b}2 2"), Value::ok());
    assert_eq!(first.run("SET a 1"), Value::Error(format!("MOVED 15495 127.0.0.1:{}", ports[2])));
    assert_eq!(error(first.run("MGET b c")), "CROSSSLOT");
    assert_eq!(first.run("CLUSTER COUNTKEYSINSLOT 3300"), Value::Integer(2));
    assert_eq!(first.run("CLUSTER GETKEYSINSLOT 3300 1").items().len(), 1);
    assert_eq!(first.run("ASKING"), Value::ok());
    for line in ["SWAPDB 0 1", "SORT b BY weight:*", "CLUSTER SETSLOT 1 STABLE"] {
        assert_eq!(error(first.run(line)), "ERR", "{line}");
    }

    for (other, outcome) in [("SET c 1", "CROSSSLOT"), ("SET a 1", "EXECABORT")] {
        let lines = ["MULTI", "DEL b", other, "EXEC"].map(|line| Vec::from_iter(line.split(' ')));
        assert_eq!(error(first.pipeline(lines).remove(3)), outcome);
    }
    let script = "redis.call('DEL', KEYS[1]); return redis.pcall('GET', 'a')";
    let Value::Error(refusal) = first.call(&["EVAL", script, "1", "b"]) else { panic!("it ran") };
    assert_has(&refusal, &["non local key"]);

    let moved = Value::Error(format!("MOVED 3300 127.0.0.1:{}", ports[0]));
    assert_eq!([replica.run("GET b"), replica.run("READONLY")], [moved.clone(), Value::ok()]);
    assert_eq!([replica.run("GET b"), replica.run("DEL b")], [Value::bulk("1"), moved]);

    let (id, slots) = (second.run("CLUSTER MYID"), far.run("CLUSTER SLOTS"));
    let [Value::Integer(8_192), Value::Integer(16_383), primary, _replica] =
        slots.items()[1].items()
    else {
        panic!("{slots:?}")
    };
    assert_eq!(
        primary.items()[..3],
        [Value::bulk("127.0.0.1"), Value::Integer(ports[2].into()), id.clone()]
    );
    let own = format!(
        "{} 127.0.0.1:{1}@{1} myself,master - 0 0 1 connected 8192-16383\n",
        id.text(),
        ports[2]
    );
    assert_has(second.run("CLUSTER NODES").text(), &[&own, &format!(" slave {} ", id.text())]);
    assert_eq!(first.run("CLUSTER SHARDS").items().len(), 2);
    assert_has(first.run("CLUSTER INFO").text(), &["cluster_state:ok", "cluster_known_nodes:4"]);
    assert_eq!(
        [info(&mut first, "cluster_enabled"), info(&mut far, "redis_mode")],
        ["1", "cluster"]
    );

    // Whatever its slot, a key of an oblivious database is in the first partition.
    assert_eq!(
        [first.run("SELECT 15"), first.run("SET a hidden"), second.run("SELECT 15")],
        [(); 3].map(|()| Value::ok())
    );
    assert_eq!(error(second.run("GET a")), "ERR");

    assert_eq!(error(replica.run("SSUBSCRIBE a")), "MOVED");
    far.run("READONLY");
    for (subscriber, line) in [
        (&mut replica, "SUBSCRIBE news"),
        (&mut second, "SUBSCRIBE news"),
        (&mut far, "SSUBSCRIBE a"),
    ] {
        assert_eq!(subscriber.run(line).items()[2], Value::Integer(1));
    }
    assert_eq!(error(first.call(&["PUBLISH", "news", &"x".repeat(1 << 18)])), "ERR");
    let messages = Vec::from_iter((0..300).map(|count| format!("{count}{}", "x".repeat(4_000))));
    first.pipeline(messages.iter().map(|body| ["PUBLISH", "news", body]));
    for subscriber in [&mut replica, &mut second] {
        messages.iter().for_each(|body| {
            assert_eq!(subscriber.receive(), Value::bulks(["message", "news", body]))
        });
    }
    Client::tls(ports[2], store.tls()).unwrap().run("SPUBLISH a near");
    assert_eq!(far.receive(), Value::bulks(["smessage", "a", "near"]));
}
