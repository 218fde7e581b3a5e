//! A replica, whose host and whose primary's host are both hostile.

use sealkv_boundary::exchange::{Event, Notice};
use sealkv_boundary::testing::Files;
use sealkv_policy::Durability::{self, Durable, Strict};
use sealkv_policy::{Eviction, MaxMemory, Policy};
use sealkv_protocol::message::{Standing, ToEnclave, ToKeeper};
use sealkv_protocol::record::{Record, Term};
use sealkv_testkit::{Value, encode};

use crate::host::{Host, Id, Keeper, PASS, storing_policy};

struct Pair {
    primary: Host,
    writer: Id,
    replica: Host,
    reader: Id,
}

impl Pair {
    /// Both have the key `k`, with the value `old`.
    fn new(durability: Durability) -> Self {
        let mut primary = Host::serving(1, storing_policy(durability));
        primary.say(
            primary.keeper.link.unwrap(),
            &ToEnclave::Hosts { roster: None, passes: vec![PASS] },
        );
        let mut keeper = primary.keeper.again();
        keeper.wants_replica = true;
        let mut replica = Host::locked_with(1, keeper, Files::new());
        replica.provision(storing_policy(durability));
        let (writer, reader) = (primary.connect(), replica.connect());
        let mut pair = Self { primary, writer, replica, reader };
        pair.write("SET k old");
        pair.copy();
        assert_eq!(pair.replica.run(reader, "GET k"), Value::bulk("old"));
        pair
    }

    #[track_caller]
    fn write(&mut self, line: &str) {
        assert_eq!(self.primary.run(self.writer, line).error_word(), None);
    }

    fn carry(&mut self, change: impl FnMut(&mut [u8])) {
        let disk = self.replica.disk.clone();
        let mut disk = disk.state();
        disk.copy_from(Some(&self.primary.disk.state()), change);
        if let Some(news) = disk.copy_news() {
            self.replica.tell(0, |_| Event::Copied(news));
        }
    }

    /// For long enough that a fetch which has failed is tried again.
    fn copy(&mut self) {
        for _ in 0..8 {
            self.carry(|_| ());
            self.replica.wait(50);
        }
    }

    fn standing(&self) -> Standing {
        let standing =
            |it: &ToKeeper| if let ToKeeper::Standing(it) = it { Some(it.clone()) } else { None };
        self.replica.keeper.heard.iter().rev().find_map(standing).unwrap()
    }

    fn say(&mut self, message: &ToEnclave) {
        self.replica.say(self.replica.keeper.link.unwrap(), message);
    }

    fn promote(&mut self) {
        let start = self.replica.keeper.begin_term();
        self.say(&start);
    }

    /// Makes a write that is on the primary's disk, and not in the record.
    fn leave_unrecorded(&mut self) {
        self.primary.keeper.records_nothing = true;
        assert_eq!(self.primary.exchange(self.writer, b"SET k unrecorded\r\n"), []);
    }
}

#[test]
fn a_read_on_a_replica_waits_for_the_head_that_the_keeper_names_after_it_came() {
    for durability in [Strict, Durable] {
        let mut pair = Pair::new(durability);
        pair.write("SET k new");
        assert_eq!(pair.replica.exchange(pair.reader, b"GET k\r\n"), []);
        pair.copy();
        assert_eq!(pair.replica.peers[pair.reader].replies(), [Value::bulk("new")]);

        pair.write("SET k newer");
        pair.replica.keeper.silent = true;
        assert!(pair.replica.lacks_keeper(pair.reader, "GET k"));
    }
}

#[test]
fn a_replica_takes_no_write() {
    let Pair { mut replica, reader, .. } = Pair::new(Strict);
    assert_eq!(replica.refusal(reader, "SET k new"), "READONLY");
    assert_eq!(replica.refusal(reader, "EVAL redis.call('DEL','k') 0"), "READONLY");
    assert_eq!(replica.run(reader, "GET k"), Value::bulk("old"));
}

#[test]
fn a_replica_holds_what_is_not_recorded_without_applying_it_and_drops_it_when_promoted() {
    let mut pair = Pair::new(Strict);
    pair.leave_unrecorded();
    pair.copy();
    let Standing { applied, held, .. } = pair.standing();
    assert!(held.map(|held| held.sequence) > applied);
    assert_eq!(pair.replica.run(pair.reader, "GET k"), Value::bulk("old"));
    pair.promote();
    assert_eq!(pair.replica.run(pair.reader, "APPEND k er"), Value::Integer(5));

    let mut next = pair.replica.start_again(pair.replica.files(), storing_policy(Strict));
    let client = next.connect();
    assert_eq!(next.run(client, "GET k"), Value::bulk("older"));
}

#[test]
fn a_replica_claims_no_byte_that_it_has_not_verified() {
    let mut pair = Pair::new(Strict);
    let before = pair.standing().held;
    pair.leave_unrecorded();
    pair.carry(|bytes| bytes[5] ^= 1);
    pair.replica.wait(50);
    assert_eq!(pair.standing().held, before);
    pair.copy();
    assert_ne!(pair.standing().held, before);
}

#[test]
fn a_replica_claims_nothing_that_an_earlier_term_left_unrecorded() {
    let mut pair = Pair::new(Strict);
    pair.leave_unrecorded();
    pair.copy();
    pair.primary.keeper.again().begin_term();
    pair.copy();
    let Standing { applied, held, .. } = pair.standing();
    assert!(held.map(|held| held.sequence) <= applied);
}

#[test]
fn a_replica_that_is_promoted_without_the_head_serves_nothing() {
    let mut pair = Pair::new(Strict);
    pair.write("SET k new");
    pair.promote();
    assert_eq!(pair.replica.notices.last(), Some(&Notice::RolledBack));
    assert_eq!(pair.replica.refusal(pair.reader, "GET k"), "TAMPERED");
}

#[test]
fn a_replica_shows_no_part_of_a_transaction() {
    let mut pair = Pair::new(Strict);
    let long = "x".repeat(3 << 20);
    let write = ["MSET", "k", "new", "long", &long, "last", "new"];
    // The heartbeat is for the old head, and the host holds the request until the new one is half applied.
    pair.replica.keeper.silent = true;
    assert_eq!(pair.replica.exchange(pair.reader, b"MGET k last\r\n"), []);
    pair.replica.tell(pair.reader, Event::Stall);
    pair.replica.keeper.silent = false;
    pair.replica.settle();
    assert_eq!(pair.primary.exchange(pair.writer, &encode(&write)), [Value::ok()]);
    pair.carry(|bytes| bytes[2 << 20] ^= 1);
    pair.replica.settle();
    pair.replica.tell(pair.reader, Event::Flow);
    for _ in 0..10 {
        pair.replica.round();
    }
    for _ in 0..100 {
        pair.replica.clock += 10;
        pair.carry(|_| ());
        pair.replica.round();
    }
    assert_eq!(pair.replica.peers[pair.reader].replies(), [Value::bulks(["new", "new"])]);
}

#[test]
fn a_replica_ignores_an_older_record_and_ends_at_a_restore() {
    let mut pair = Pair::new(Strict);
    let older = pair.primary.keeper.record.get();
    pair.write("SET k new");
    pair.copy();
    pair.say(&Keeper::follow(older));
    pair.replica.wait(100);
    assert_eq!(pair.standing().trouble, None);
    assert_eq!(pair.replica.run(pair.reader, "GET k"), Value::bulk("new"));

    pair.primary.keeper.record.set(Record { term: Term { lineage: 2, epoch: 0 }, ..older });
    pair.replica.settle();
    assert_eq!(pair.replica.notices.last(), Some(&Notice::Rejoin));
}

#[test]
fn a_replica_waits_to_hear_whether_a_key_has_expired() {
    for (line, reply) in [("PERSIST k", Value::bulk("old")), ("PING", Value::NullBulk)] {
        let mut pair = Pair::new(Strict);
        pair.write("PEXPIRE k 5000");
        pair.copy();
        pair.replica.wait(6_000);
        pair.replica.peers[pair.reader].write(b"GET k\r\n");
        for _ in 0..20 {
            pair.replica.round();
        }
        assert_eq!(pair.replica.peers[pair.reader].replies(), []);
        // The primary's clock is behind.
        pair.write(line);
        pair.primary.wait(6_000);
        pair.copy();
        assert_eq!(pair.replica.peers[pair.reader].replies(), [reply]);
    }
}

#[test]
fn a_replica_evicts_nothing() {
    let mut pair = Pair::new(Strict);
    pair.write("SETRANGE long 6000000 x");
    // Zeros take no room.
    pair.write("BITOP NOT long long");
    pair.copy();
    let max_memory = MaxMemory { bytes: Some(4 << 20), eviction: Eviction::AllKeysRandom };
    pair.say(&ToEnclave::Policy {
        policy: Policy { max_memory, ..storing_policy(Strict) },
        version: 0,
    });
    pair.replica.wait(500);
    assert_eq!(pair.replica.run(pair.reader, "EVAL_RO return(1) 0"), Value::Integer(1));
    assert_eq!(pair.replica.run(pair.reader, "EXISTS k long"), Value::Integer(2));
}

#[test]
fn a_mark_that_is_taken_back_does_not_keep_a_replica_from_the_head() {
    let mut pair = Pair::new(Strict);
    pair.leave_unrecorded();
    pair.copy();
    let disk = pair.replica.disk.clone();
    let mut disk = disk.state();
    disk.fetch.as_mut().unwrap().mark.clear();
    let news = disk.copy_news().unwrap();
    pair.replica.tell(0, |_| Event::Copied(news));
    drop(disk);
    pair.primary.keeper.records_nothing = false;
    pair.primary.settle();
    assert_eq!(pair.replica.run(pair.reader, "GET k"), Value::bulk("unrecorded"));
}

#[test]
fn a_primary_cannot_be_made_a_replica() {
    let Pair { mut primary, .. } = Pair::new(Strict);
    let link = primary.keeper.link.unwrap();
    primary.say(link, &Keeper::follow(primary.keeper.record.get()));
    assert!(primary.peers[link].closed);
}

#[test]
fn a_replica_drops_fields_as_its_primary_does_and_tells_those_who_cache_them() {
    let mut pair = Pair::new(Strict);
    pair.write("HSET h lasting 1");
    pair.write("HSETEX h PX 3000 FIELDS 1 brief 1");
    pair.copy();
    for line in ["HELLO 3", "CLIENT TRACKING ON"] {
        pair.replica.run(pair.reader, line);
    }
    assert_eq!(pair.replica.run(pair.reader, "HLEN h"), Value::Integer(2));
    pair.primary.wait(3500);
    pair.copy();
    assert_eq!(pair.replica.peers[pair.reader].replies()[0].items()[1], Value::bulks(["h"]));
    assert_eq!(pair.replica.run(pair.reader, "HKEYS h"), Value::bulks(["lasting"]));
}
