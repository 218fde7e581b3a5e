//! Large collections are copied in steps and cut whole, and others see neither half done.

use sealkv_boundary::exchange::Event;
use sealkv_policy::Durability::Strict;
use sealkv_policy::Policy;
use sealkv_testkit::{Value, encode};

use crate::host::{Host, Id, open_policy, storing_policy};

/// Enough for a dozen steps.
const MEMBERS: i64 = 12_000;

fn member(number: i64) -> String {
    format!("{number:0100}")
}

/// A store with the sorted set `from`, and two clients of the same worker.
fn start(workers: usize, policy: Policy) -> (Host, Id, Id) {
    let mut host = Host::serving(workers, policy);
    let [client, _, other] = [(); 3].map(|()| host.connect());
    let rows = (0..MEMBERS).flat_map(|number| [number.to_string(), member(number)]);
    host.call(client, &Vec::from_iter(["ZADD".into(), "from".into()].into_iter().chain(rows)));
    (host, client, other)
}

/// Starts a copy, and leaves it unfinished.
fn begin(host: &mut Host, client: Id) {
    host.peers[client].write(b"COPY from to\r\n");
    host.round();
    host.round();
    assert_eq!(host.peers[client].replies(), []);
}

fn in_one_turn(host: &mut Host, client: Id, line: &str) -> Vec<Value> {
    host.peers[client].write(format!("{line}\r\n").as_bytes());
    host.round();
    host.peers[client].replies()
}

#[test]
fn others_are_served_during_a_copy_and_see_none_of_it() {
    for workers in [1, 2] {
        let (mut host, client, other) = start(workers, open_policy());
        begin(&mut host, client);
        let replies = in_one_turn(&mut host, other, "EXISTS to\r\nZCARD from");
        assert_eq!(replies, [0, MEMBERS].map(Value::Integer));
        assert_eq!(host.exchange(client, b"ZCARD to\r\n"), [1, MEMBERS].map(Value::Integer));
        assert!(host.run(other, "ZRANGE to 0 -1") == host.run(other, "ZRANGE from 0 -1"));
        assert_eq!(host.call(other, &["ZSCORE", "to", &member(77)]).text(), "77");
    }
}

#[test]
fn a_copy_counts_from_its_end_whatever_happens_meanwhile() {
    for (change, reply, len) in [
        ("ZADD from -1 new", 1, MEMBERS + 1),
        ("ZREMRANGEBYRANK from 0 99", 1, MEMBERS - 100),
        ("COPY from second", 1, MEMBERS),
        ("DEL from\r\nZADD from 1 only", 1, 1),
        ("ZADD to 1 first", 0, 1),
        ("DEL from", 0, 0),
        ("FLUSHALL", 0, 0),
        ("SWAPDB 0 1", 0, 0),
    ] {
        let (mut host, client, other) = start(1, open_policy());
        begin(&mut host, client);
        assert_ne!(in_one_turn(&mut host, other, change), [], "{change}");
        let replies = host.exchange(client, b"ZCARD to\r\n");
        assert_eq!(replies, [reply, len].map(Value::Integer), "{change}");
        assert_only_tables_remain(&mut host, other);
    }
}

#[track_caller]
fn assert_only_tables_remain(host: &mut Host, client: Id) {
    host.exchange(client, b"FLUSHALL\r\n");
    host.wait(500);
    let used = host.info(client, "used_memory");
    assert!(used < 400 << 10, "{used}");
}

#[test]
fn a_copy_whose_client_leaves_is_freed() {
    let (mut host, client, other) = start(1, open_policy());
    begin(&mut host, client);
    (0..4).for_each(|_| _ = host.round());
    host.tell(client, Event::Reset);
    assert_eq!(host.run(other, "EXISTS to"), Value::Integer(0));
    assert_only_tables_remain(&mut host, other);
}

#[test]
fn a_client_that_stops_reading_keeps_no_half_made_copy() {
    let (mut host, client, other) = start(1, open_policy());
    let before = host.info(other, "used_memory");
    begin(&mut host, client);
    (0..4).for_each(|_| _ = host.round());
    host.tell(client, Event::Stall);
    host.wait(500);
    assert_eq!(host.info(other, "used_memory"), before);
    host.tell(client, Event::Flow);
    assert_eq!(host.exchange(client, b"ZCARD to\r\n"), [1, MEMBERS].map(Value::Integer));
}

#[test]
fn a_copy_that_must_start_again_needs_no_room_for_its_first_try() {
    let (mut host, client, other) = start(1, open_policy());
    host.peers[client].write(b"COPY from to\r\n");
    let steps = (0..).find(|_| host.round() && !host.peers[client].replies().is_empty()).unwrap();
    host.run(client, "DEL to");
    host.wait(500);
    host.memory.limit(host.memory.chunks());
    begin(&mut host, client);
    (4..steps).for_each(|_| _ = host.round());
    assert_eq!(in_one_turn(&mut host, other, "ZADD from -1 new"), [Value::Integer(1)]);
    assert_eq!(host.exchange(client, b"ZCARD to\r\n"), [1, MEMBERS + 1].map(Value::Integer));
}

#[test]
fn copies_and_cuts_are_the_same_after_a_start() {
    let (mut host, client, _) = start(2, storing_policy(Strict));
    let entries = (1..=2_000).flat_map(|id| encode(&["XADD", "log", &id.to_string(), "f", "v"]));
    host.exchange(client, &Vec::from_iter(entries));
    let stored = |host: &Host| host.files().values().map(Vec::len).sum::<usize>();
    let before = stored(&host);
    for line in [
        "COPY from to",
        "RENAME to a",
        "RENAME a b",
        "ZREMRANGEBYRANK b 10 -10",
        "ZREMRANGEBYSCORE from (5 9000",
        "XTRIM log MAXLEN 300",
    ] {
        assert_eq!(host.refusal(client, line), "", "{line}");
    }
    assert!(stored(&host) - before < 2_000, "the journal names no row but the ends");
    let reads = b"ZRANGE b 0 -1\r\nZRANGE from 0 -1 WITHSCORES\r\nXRANGE log - +\r\nKEYS ?\r\n";
    let replies = host.exchange(client, reads);
    let lens = Vec::from_iter(replies.iter().map(|reply| reply.items().len()));
    assert_eq!(lens, [19, 2 * 3_005, 300, 1]);
    let mut next = host.start_again(host.files(), storing_policy(Strict));
    let client = next.connect();
    assert!(next.exchange(client, reads) == replies);
    assert_eq!(next.call(client, &["ZSCORE", "from", &member(6)]), Value::NullBulk);
}
