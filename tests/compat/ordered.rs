//! Ordered databases. The peer has none, so it keeps their keys as the members of a sorted set.

use std::collections::BTreeMap;

use sealkv_testkit::{Server, Value};

use crate::command::Command;
use crate::pair::Pair;
use crate::words::Words;

#[test]
fn range_takes_the_keys_that_zrangebylex_takes() {
    for (workers, protocol) in [(1, 2), (3, 3)] {
        let Some(pair) = Pair::start(workers) else { return };
        let mut link = pair.link('a', protocol);
        let null = link.run("SELECT 14; GET missing");
        let mut words = Words::new(workers as u64, vec!["string"], [14, 0]);
        let mut values = BTreeMap::new();
        for step in 0..4000 {
            if step % 500 == 0 {
                words.change_scale();
            }
            let mut key = words.draw("element");
            key.truncate(60_000);
            let value = words.draw("value");
            let (change, held): (&[&[u8]], _) = match words.rng.u8(..8) {
                0 | 1 => (&[b"DEL", &key], None),
                2 => (&[b"SET", &key, &value, b"PXAT", b"1"], None),
                3 if !values.contains_key(&key) => (&[b"SADD", &key, b"x"], Some(null.clone())),
                _ => (&[b"SET", &key, &value], Some(Value::bulk(&value))),
            };
            assert_eq!(link.ours.call(change).error_word(), None);
            if let Some(held) = held {
                link.theirs.call(&[b"ZADD", &b"keys"[..], b"0", &key]);
                values.insert(key, held);
            } else {
                link.theirs.call(&[b"ZREM", &b"keys"[..], &key]);
                values.remove(&key);
            }
            if step % 4 != 0 {
                continue;
            }

            let (min, max) = (words.draw("from"), words.draw("to"));
            let mut ours = Command::of(&[b"RANGE", &min, &max]);
            let mut theirs = Command::of(&[b"ZRANGEBYLEX", b"keys", &min, &max]);
            if words.rng.bool() {
                ours.0.push(b"REV".into());
                theirs = Command::of(&[b"ZREVRANGEBYLEX", b"keys", &max, &min]);
            }
            if words.rng.bool() {
                let count = words.draw("number");
                ours.0.extend([b"limit".into(), count.clone()]);
                theirs.0.extend([b"LIMIT".into(), b"0".into(), count]);
            }
            let mut expected = link.theirs.call(&theirs.0).items().to_vec();
            if words.one_in(3) {
                ours.0.push(b"WITHVALUES".into());
                let with_value = |key: &Value| [key.clone(), values[key.bytes()].clone()];
                expected = expected.iter().flat_map(with_value).collect();
            }
            assert_eq!(link.ours.call(&ours.0), Value::Array(expected), "step {step}: {ours}");
        }
    }
}

#[test]
fn range_says_what_is_wrong() {
    let server = Server::start();
    let mut client = server.client();
    let mut refuses = |db: &str, line: &str, why: &str| {
        client.call(&["SELECT", db]);
        let reply = client.run(line);
        assert!(matches!(&reply, Value::Error(text) if text.contains(why)), "{line}: {reply:?}");
    };
    refuses("0", "RANGE - +", "index = \"ordered\" under [databases.0]");
    refuses("14", "RANGE -", "wrong number of arguments");
    refuses("14", "RANGE a +", "not valid string range item");
    refuses("14", "RANGE - + LIMIT", "syntax error");
    refuses("14", "RANGE - + LIMIT 0 1", "syntax error");
    refuses("14", "RANGE - + LIMIT -1", "not negative");
}

#[test]
fn scans_of_many_keys_find_what_the_peers_find() {
    let Some(pair) = Pair::start(3) else { return };
    let mut link = pair.link('a', 2);
    for db in [0, 14] {
        link.run(&format!("SELECT {db}"));
        let keys = (0..3000).map(|number| format!("{}:{number}", ["a", "ab", "b*"][number % 3]));
        link.run(&format!("MSET {} v; SADD a:set x", keys.collect::<Vec<_>>().join(" v ")));
        for pattern in ["*", "a*", "a:*", "ab:1?", "b\\*:*", "*:7", "a:0", "c*"] {
            link.run(&format!("KEYS {pattern}; SCAN 0 MATCH {pattern} COUNT 70"));
        }
        link.run("SCAN 0; SCAN 0 TYPE set COUNT 500; RANDOMKEY; DBSIZE");
    }
}
