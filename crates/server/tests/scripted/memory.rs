//! When the host's memory, or the enclave's, runs out.

use sealkv_protocol::message::ToKeeper;
use sealkv_testkit::{Value, encode};

use crate::host::{Host, Id, open_policy};
use crate::indexes::ordering;

/// A store that has taken all the memory that the host will give, and how many keys that took.
fn full(workers: usize, value: &str) -> (Host, Id, usize) {
    let mut host = Host::serving(workers, open_policy());
    host.memory.limit(if workers == 1 { 6 } else { 32 });
    let client = host.connect();
    let (mut keys, mut refusals) = (0, 0);
    // Each refusal tries another name, and so other shards.
    while refusals < 100 {
        match host.call(client, &["SET", &format!("{keys}:{refusals}"), value]).error_word() {
            None => keys += 1,
            Some("OOM") => refusals += 1,
            Some(other) => panic!("{other}"),
        }
    }
    (host, client, keys)
}

#[test]
fn refused_memory_fails_writes_whole_while_reads_and_deletes_go_on() {
    let value = "v".repeat(12_000);
    for workers in [1, 2] {
        let (mut host, client, keys) = full(workers, &value);
        // More than a chunk, so that no shard has room for it.
        let large = value.repeat(250);
        let writes: [&[&str]; 5] = [
            &["SET", "0:0", &large],
            &["APPEND", "0:0", &large],
            &["SETRANGE", "0:0", "5", &large],
            &["MSET", "0:0", "small", "new", &large],
            &["MSETNX", "fresh", "small", "new", &large],
        ];
        for write in writes {
            assert_eq!(host.call(client, write).error_word(), Some("OOM"), "{}", write[0]);
        }
        let queued = [&b"MULTI\r\nDEL 0:0\r\n"[..], &encode(&["SET", "new", &large])].concat();
        host.exchange(client, &queued);
        let refusal = host.run(client, "EXEC");
        assert!(matches!(refusal, Value::Error(text) if text.contains("OOM")));

        assert_eq!(host.run(client, "DBSIZE"), Value::Integer(keys as i64));
        assert_eq!(host.run(client, "GET 0:0"), Value::bulk(&value));
        let many = host.run(client, &format!("MGET {}", "1:0 ".repeat(200)));
        assert!(many == Value::bulks([&value; 200]), "a reply needs no spool");
        assert_eq!(host.run(client, "DEL 0:0 1:0"), Value::Integer(2));
    }
}

#[test]
fn writes_work_again_straight_after_flushall() {
    let (mut host, client, keys) = full(1, &"v".repeat(12_000));
    // Of another size, so the freed pages must change their class.
    let value = "w".repeat(3_000);
    let writes = (0..keys * 3).flat_map(|key| encode(&["SET", &key.to_string(), &value]));
    let replies = host.exchange(client, &[b"FLUSHALL\r\n".to_vec(), writes.collect()].concat());
    assert!(replies == vec![Value::ok(); 1 + keys * 3]);
}

#[test]
fn a_reply_that_fits_nowhere_is_an_error_and_the_connection_goes_on() {
    let mut host = Host::serving(1, open_policy());
    let client = host.connect();
    host.run(client, "SETRANGE k 8000000 v");
    host.memory.limit(host.memory.chunks());
    let replies =
        host.exchange(client, format!("PING\r\nMGET {}\r\nPING\r\n", "k ".repeat(10)).as_bytes());
    assert_eq!(Vec::from_iter(replies.iter().map(Value::error_word)), [None, Some("OOM"), None]);
}

#[test]
fn with_the_client_budget_spent_small_requests_and_the_keeper_are_served() {
    let mut host = Host::serving(1, open_policy());
    let (client, hog) = (host.connect(), host.connect());
    let limit = host.info(client, "enclave_client_memory_limit");
    // Large requests get three quarters, and are then refused before their bytes are sent.
    host.exchange(hog, b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$33554432\r\n");
    let request = encode(&["SET", "k", &"v".repeat(16 << 20)]);
    assert_eq!(host.exchange(client, &request[..100])[0].error_word(), Some("OOM"));
    assert_eq!(host.exchange(client, &request[100..]), []);

    // Many small ones take the rest.
    let hogs = [(); 400].map(|()| host.connect());
    let part = &encode(&["SET", "k", &"v".repeat(90_000)])[..60_000];
    hogs.iter().for_each(|&hog| host.peers[hog].write(part));
    host.settle();
    assert!(limit - host.info(client, "enclave_client_memory_used") < 128 << 10);
    let late = host.connect();
    assert_eq!(host.peers[late].plaintext, b"-ERR max number of clients reached\r\n");
    assert_eq!(host.run(client, "SET k v"), Value::ok());
    host.provision(open_policy());
    let term = Some(host.keeper.record.get().term);
    assert_eq!(host.keeper.heard.pop(), Some(ToKeeper::Provisioned { term }));
    assert_eq!(host.change_policy(open_policy()), ToKeeper::PolicyApplied);
}

#[test]
fn pages_that_a_few_keys_pin_down_are_won_back() {
    let mut host = Host::serving(1, open_policy());
    let client = host.connect();
    let value = |len: usize, key: usize| format!("{key:08}").repeat(len / 8);
    let lens = [200, 40_000, 900, 400, 3_000, 1_500];
    // Each size takes 8 MB, of which a tenth stays.
    let keys = |len: usize| (0..8_000_000 / len).map(move |key| (format!("{len}:{key}"), key));
    for len in lens {
        let sets = keys(len).flat_map(|(name, key)| encode(&["SET", &name, &value(len, key)]));
        let removals =
            keys(len).filter(|(_, key)| key % 10 > 0).flat_map(|(name, _)| encode(&["DEL", &name]));
        host.exchange(client, &sets.chain(removals).collect::<Vec<_>>());
        host.wait(200);
    }
    let mapped = host.info(client, "untrusted_memory_mapped");
    assert!(mapped < 24 << 20, "{mapped}");
    for len in lens {
        let kept = keys(len).filter(|(_, key)| key % 10 == 0);
        let gets: Vec<_> = kept.clone().flat_map(|(name, _)| encode(&["GET", &name])).collect();
        let values = kept.map(|(_, key)| Value::bulk(value(len, key)));
        assert!(host.exchange(client, &gets).into_iter().eq(values));
    }
}

#[test]
fn what_removals_free_goes_back_to_the_host_and_can_be_used_again() {
    let value = |number: usize| format!("{number:08}").repeat(250);
    for (ordered, [put, remove, get]) in [
        (&[][..], ["SET", "DEL", "GET"]),
        (&[0], ["SET", "DEL", "GET"]),
        (&[], ["HSET large", "HDEL large", "HGET large"]),
    ] {
        let mut host = Host::serving(1, ordering(ordered, open_policy()));
        let client = host.connect();
        let each = |host: &mut Host, command: &str, remainders: std::ops::Range<usize>| {
            let numbers = (0..10_000).filter(|number| remainders.contains(&(number % 10)));
            let lines = String::from_iter(numbers.map(|number| {
                let rest = if command == put { value(number) } else { String::new() };
                format!("{command} {number} {rest}\r\n")
            }));
            host.exchange(client, lines.as_bytes())
        };
        each(&mut host, put, 0..10);
        let full = host.info(client, "untrusted_memory_mapped");
        each(&mut host, remove, 1..10);
        host.wait(3_000);
        let left = host.info(client, "untrusted_memory_mapped");
        assert!(left + (14 << 20) < full, "{put}: {left} of {full}");

        host.memory.limit(0);
        each(&mut host, put, 1..5);
        let values = (0..10_000).filter(|number| number % 10 < 5).map(value).map(Value::bulk);
        assert!(each(&mut host, get, 0..5).into_iter().eq(values), "{put}");
    }
}
