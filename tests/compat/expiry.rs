//! Deadlines, to the millisecond, and keys that do expire.

use std::time::{SystemTime, UNIX_EPOCH};

use sealkv_testkit::{Client, Server, Value, eventually};

use crate::pair::Pair;

fn millis(time: &Value) -> i64 {
    let [seconds, micros] = [0, 1].map(|part| time.items()[part].text().parse::<i64>().unwrap());
    seconds * 1000 + micros / 1000
}

fn now(client: &mut Client) -> i64 {
    millis(&client.run("TIME"))
}

#[test]
fn a_timeout_counts_from_the_servers_time() {
    let server = Server::start();
    let mut client = server.client();
    let system = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64;
    assert!((now(&mut client) - system).abs() < 20_000);

    let cases = [
        ("SET k v EX 100", 100_000, 100),
        ("SET k v PX 100499", 100_499, 100),
        ("SETEX k 200 v", 200_000, 200),
        ("PSETEX k 200500 v", 200_500, 201),
        ("GETEX k EX 300", 300_000, 300),
        ("GETEX k PX 300001", 300_001, 300),
        ("EXPIRE k 400", 400_000, 400),
        ("PEXPIRE k 400999", 400_999, 401),
    ];
    for (line, timeout, seconds) in cases {
        // Time stands still in a transaction.
        for line in ["MULTI", "TIME", line, "PEXPIRETIME k", "PTTL k", "TTL k"] {
            client.run(line);
        }
        let replies = client.run("EXEC");
        let expected = [millis(&replies.items()[0]) + timeout, timeout, seconds];
        assert_eq!(replies.items()[2..], expected.map(Value::Integer), "{line}");
    }
}

#[test]
fn an_expired_key_is_gone_for_every_command() {
    let Some(pair) = Pair::start(2) else { return };
    let mut link = pair.link('a', 3);
    #[rustfmt::skip]
    let uses = [
        "GET ?", "EXISTS ?", "TYPE ?", "TTL ?", "PERSIST ?", "EXPIRE ? 1000", "DEL ?", "STRLEN ?", "INCR ?",
        "APPEND ? x", "SETNX ? x", "SET ? x XX", "SET ? x KEEPTTL GET", "RENAME ? other", "COPY ? other",
        "COPY kept ?", "MOVE ? 1", "MSETNX ? x", "SETRANGE ? 2 x", "KEYS ?", "SCAN 0 MATCH ?",
    ];
    link.run("SET kept v");
    for number in 0..uses.len() {
        link.run(&format!("SET k{number} 5 PX 30"));
    }
    for client in [&mut link.ours, &mut link.theirs] {
        let deadline = now(client) + 30;
        eventually("the deadline", || (now(client) > deadline).then_some(()));
    }
    for (number, line) in uses.iter().enumerate() {
        link.run(&line.replace('?', &format!("k{number}")));
    }
    link.run("SET past v PXAT 1; EXISTS past; SET past v NX GET EXAT 1; EXISTS past");
    eventually("expired keys to go", || {
        (link.ours.run("DBSIZE").integer() == link.run("KEYS *").items().len() as i64).then_some(())
    });
    link.check_database();
}

#[test]
fn keys_expire_with_nobody_asking() {
    let server = Server::builder().workers(2).start();
    let mut client = server.client();
    for db in [0, 14] {
        client.run(&format!("SELECT {db}"));
        client.run("SET kept v EX 1000");
        client.pipeline(
            (0..500).map(|n| ["SET", &format!("k{n}"), "v", "PX", "20"].map(String::from)),
        );
        eventually("the keys to expire", || (client.run("DBSIZE").integer() == 1).then_some(()));
    }
    assert!(client.run("INFO stats").text().contains("expired_keys:1000\r\n"));
}
