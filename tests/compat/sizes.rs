//! Collections that grow from one record into trees and shrink again, and draws from them.

use std::collections::BTreeSet;

use sealkv_testkit::{Server, Value};

use crate::command::Command;
use crate::compare::leaves;
use crate::pair::Pair;

/// For each type: how to add `?`, how to remove it, and some reads.
#[rustfmt::skip]
const TYPES: [[&str; 3]; 4] = [
    ["HSET k ? ?", "HDEL k ?", "HLEN k; HMGET k m0 m127 m128; HSCAN k 0; HRANDFIELD k 9 WITHVALUES"],
    ["LPUSH k ?", "LREM k 1 ?", "LLEN k; LINDEX k 127; LRANGE k -3 200; LPOS k m128"],
    ["SADD k ?", "SREM k ?", "SCARD k; SMISMEMBER k m0 m127 m128; SSCAN k 0; SRANDMEMBER k 9"],
    ["ZADD k 1.5 ?", "ZREM k ?", "ZCARD k; ZRANK k m128; ZRANGE k (m1 + BYLEX LIMIT 3 4; ZSCAN k 0"],
];

#[test]
fn each_step_across_the_change_of_encoding_agrees() {
    let Some(pair) = Pair::start(1) else { return };
    let short: Vec<_> = (0..135).map(|number| format!("m{number}")).collect();
    let long = [1, 64, 65, 4000, 4100, 16_400, 70_000, 1 << 20].map(|len| "x".repeat(len));
    for (db, protocol) in [(0, 2), (14, 3)] {
        let mut link = pair.link('a', protocol);
        link.run(&format!("SELECT {db}"));
        for [add, remove, reads] in TYPES {
            for elements in [&short[..], &long] {
                link.run(&format!("{}; PEXPIREAT k 4102444800000", add.replace('?', "kept")));
                assert_eq!(link.ours.run("OBJECT ENCODING k"), Value::bulk("listpack"));
                for change in [add, remove] {
                    for (step, element) in elements.iter().enumerate() {
                        link.run(&change.replace('?', element));
                        if !(10..124).contains(&step) {
                            link.run(reads);
                            link.check_database();
                        }
                    }
                    if change == add {
                        assert_ne!(link.ours.run("OBJECT ENCODING k"), Value::bulk("listpack"));
                        link.run("COPY k copy; RENAME copy renamed; MOVE renamed 1");
                    }
                }
                link.run(&format!("{}; EXISTS k; SELECT 1", remove.replace('?', "kept")));
                link.check_database();
                link.run(&format!("FLUSHDB; SELECT {db}"));
            }
        }
    }
}

#[test]
fn usual_values_have_the_peers_encodings() {
    let Some(pair) = Pair::start(1) else { return };
    let mut link = pair.link('a', 3);
    let many = |each: &str, count| {
        (0..count).map(|n| each.replace('?', &n.to_string())).collect::<String>()
    };
    #[rustfmt::skip]
    let values = [
        "SET k 12".into(), "SET k text".into(), format!("SET k {}", many("?", 200)),
        "HSET k f v".into(), format!("HSET k {}", many("f? v ", 600)),
        "RPUSH k x".into(), format!("RPUSH k {}", many("element? ", 2000)),
        "SADD k x".into(), format!("SADD k {}", many("m? ", 129)),
        format!("SADD k {}", many("? ", 512)), format!("SADD k {}", many("? ", 513)),
        format!("ZADD k {}", many("1 m? ", 128)), format!("ZADD k {}", many("1 m? ", 129)),
    ];
    for value in values {
        link.run(&format!("DEL k; {value}; OBJECT ENCODING k"));
    }
    link.run("OBJECT ENCODING missing; OBJECT ENCODING; OBJECT NOSUCH k; OBJECT");
    link.run("MEMORY USAGE missing; MEMORY USAGE k SAMPLES; MEMORY USAGE k SAMPLES -1; MEMORY USAGE k x y");
}

#[test]
fn memory_usage_follows_the_size() {
    let server = Server::start();
    let mut client = server.client();
    for add in TYPES.map(|[add, ..]| add).into_iter().chain(["APPEND k ?"]) {
        for count in [1, 30, 3000] {
            client.run("DEL k");
            // They share no prefix that a tree could leave out.
            let lines = (0..count).map(|number| add.replace('?', &format!("{number:x<40}")));
            client.pipeline(lines.map(|line| Command::parse(&line).0));
            let usage = client.run("MEMORY USAGE k SAMPLES 0").integer();
            assert!((count * 30..count * 300 + 200).contains(&usage), "{add} × {count}: {usage}");
        }
    }
}

/// The generator checks that each draw is possible. This checks that every element is drawn.
#[test]
fn draws_reach_every_element() {
    let server = Server::builder().workers(2).start();
    let mut client = server.client();
    #[rustfmt::skip]
    let cases = [
        ("HSET k ? v", "HRANDFIELD k"), ("SADD k ?", "SRANDMEMBER k"), ("SADD k ?", "SRANDMEMBER k 2"),
        ("ZADD k 1 ?", "ZRANDMEMBER k -2"), ("SADD k ?", "COPY k c REPLACE; SPOP c"), ("SET ? v", "RANDOMKEY"),
    ];
    for (db, len) in [(0, 5), (0, 140), (14, 5), (14, 140)] {
        client.run(&format!("SELECT {db}"));
        for (add, draw) in cases {
            client.run("FLUSHDB");
            let all: BTreeSet<_> =
                (0..len).map(|number| Value::bulk(format!("m{number}"))).collect();
            let words = |line: &str| Command::parse(line).0;
            client.pipeline(all.iter().map(|element| words(&add.replace('?', element.text()))));
            // Far more rounds than even a lopsided draw needs.
            let (mut drawn, mut rounds) = (BTreeSet::new(), 0..1000);
            while drawn != all {
                assert!(rounds.next().is_some(), "{draw} missed {:?}", &all - &drawn);
                let replies = client.pipeline((0..len).flat_map(|_| draw.split(';').map(words)));
                drawn.extend(
                    replies.iter().flat_map(leaves).filter(|reply| matches!(reply, Value::Bulk(_))),
                );
            }
        }
    }
}

#[test]
fn sort_with_no_order_shows_all_of_a_set() {
    let Some(pair) = Pair::start(1) else { return };
    let mut link = pair.link('a', 2);
    link.run("SADD k c a b; SORT k BY nosort STORE list; LRANGE list 0 -1");
    assert_eq!(link.ours.run("SORT k BY nosort").sorted(), Value::bulks(["a", "b", "c"]));
}
