//! A move of slots between two partitions, with the test as the keeper that carries it.

use sealkv_boundary::exchange::Notice;
use sealkv_policy::Durability::Strict;
use sealkv_policy::slots::{Assignment, Move, SlotMap, Slots, slot_of};
use sealkv_protocol::message::{ToEnclave, ToKeeper};
use sealkv_protocol::moves::{MoveNews, MoveOrder};
use sealkv_testkit::{Value, encode};

use crate::host::{Host, Id, storing_policy};

/// Partition 0 has every slot, and that of the tag `m` is on its way to partition 1.
struct Pair {
    hosts: [Host; 2],
    clients: [Id; 2],
}

const SOURCE: usize = 0;
const TARGET: usize = 1;

fn moving() -> Move {
    Move { from: 0, to: 1, slots: Slots::from_fn(|slot| slot == slot_of(b"m")) }
}

impl Pair {
    fn new(lines: &[&str]) -> Self {
        let mut hosts = [(); 2].map(|()| Host::serving(2, storing_policy(Strict)));
        let mut pair = Self { clients: hosts.each_mut().map(Host::connect), hosts };
        for line in lines {
            assert_eq!(pair.run(SOURCE, line).error_word(), None, "{line}");
        }
        [SOURCE, TARGET]
            .into_iter()
            .for_each(|side| pair.assign(side, 1, SlotMap::default(), Some(moving())));
        assert_eq!(pair.order(TARGET, MoveOrder::Prepare), MoveNews::Taken(None));
        pair
    }

    #[track_caller]
    fn run(&mut self, side: usize, line: &str) -> Value {
        self.hosts[side].run(self.clients[side], line)
    }

    fn say(&mut self, side: usize, message: &ToEnclave) {
        self.hosts[side].say(self.hosts[side].keeper.link.unwrap(), message);
    }

    fn assign(&mut self, side: usize, version: u64, map: SlotMap, moving: Option<Move>) {
        let assignment = Assignment {
            partition: side as u8,
            version,
            map: Some(map),
            moving,
            ..Assignment::default()
        };
        self.say(side, &ToEnclave::Slots(assignment));
    }

    fn order(&mut self, side: usize, order: MoveOrder) -> MoveNews {
        self.say(side, &ToEnclave::Move(1, order));
        for _ in 0..20 {
            match self.hosts[side].keeper.heard.pop_if(|it| matches!(it, ToKeeper::Move(..))) {
                Some(ToKeeper::Move(_, news)) => return news,
                _ => self.hosts[side].wait(50),
            }
        }
        panic!("the order got no answer");
    }

    /// Carries a parcel, unless the source freezes instead. Returns whether there may be more.
    fn carry(&mut self) -> bool {
        match self.order(SOURCE, MoveOrder::Send) {
            MoveNews::Sent { parcel, end, .. } => {
                let MoveNews::Taken(taken) = self.order(TARGET, MoveOrder::Take(parcel)) else {
                    panic!("it is stuck")
                };
                assert_eq!(taken.map(|it| it.digest), end.map(|it| it.digest));
                end.is_none()
            }
            news => news == MoveNews::Frozen,
        }
    }

    fn switch(&mut self) {
        [SOURCE, TARGET]
            .into_iter()
            .for_each(|side| self.assign(side, 2, SlotMap::default().after(&moving()), None));
    }
}

/// It takes several parcels, and so leaves time for writes.
const LONG: &str = "EVAL redis.call('SET',KEYS[1],('x'):rep(2000001)) 1 {m}long";

#[test]
fn writes_go_on_during_a_move_and_all_arrive() {
    let mut pair = Pair::new(&["SET {m}count 0", "SET stays 1", LONG]);
    let mut count = 0;
    while let MoveNews::Sent { parcel, .. } = pair.order(SOURCE, MoveOrder::Send) {
        pair.order(TARGET, MoveOrder::Take(parcel));
        count = pair.run(SOURCE, "INCR {m}count").integer();
    }
    assert!(count > 2);
    while pair.carry() {}
    // With no list of hosts, there is nowhere to send the client.
    assert_eq!(pair.run(TARGET, "GET {m}count").error_word(), Some("CLUSTERDOWN"));
    assert_eq!(pair.run(TARGET, "KEYS *"), Value::Array(Vec::new()));
    assert_eq!(pair.run(TARGET, "FLUSHALL").error_word(), Some("TRYAGAIN"));

    pair.switch();
    assert_eq!(pair.run(TARGET, "GET {m}count"), Value::bulk(count.to_string()));
    assert_eq!(pair.run(TARGET, "STRLEN {m}long"), Value::Integer(2_000_001));
    assert_eq!(pair.run(SOURCE, "GET {m}count").error_word(), Some("CLUSTERDOWN"));
    assert_eq!(pair.run(SOURCE, "KEYS *"), Value::bulks(["stays"]));
    pair.hosts[SOURCE].wait(500);
    assert_eq!([SOURCE, TARGET].map(|side| pair.run(side, "DBSIZE").integer()), [1, 2]);
}

#[test]
fn a_frozen_slot_serves_nothing_until_a_newer_version_says_whose_it_is() {
    for line in ["GET {m}key", "SET {m}key new", "EVAL return(1) 1 {m}key", "KEYS *"] {
        let mut pair = Pair::new(&["SET {m}key old", "SET stays 1"]);
        while pair.carry() {}
        assert_eq!(pair.run(SOURCE, "GET stays"), Value::bulk("1"));
        // A keeper that lags says what it said before.
        pair.assign(SOURCE, 1, SlotMap::default(), Some(moving()));
        pair.assign(SOURCE, 0, SlotMap::default(), None);
        let (source, client) = (&mut pair.hosts[SOURCE], pair.clients[SOURCE]);
        source.peers[client].write(&encode(&Vec::from_iter(line.split(' '))));
        for _ in 0..50 {
            source.round();
        }
        assert_eq!(source.peers[client].replies(), [], "{line}");
        pair.assign(SOURCE, 2, SlotMap::default(), None);
        assert_eq!(pair.hosts[SOURCE].peers[client].replies()[0].error_word(), None);
    }
}

#[test]
fn a_key_that_is_arriving_expires_only_if_its_owner_says_so() {
    let mut pair = Pair::new(&["SET {m}kept 1 PX 5000", "SET {m}left 1 PX 5000", LONG]);
    pair.hosts[TARGET].wait(6_000);
    // Both arrive past their deadline, and are followed by enough that the slot is not yet frozen.
    assert!(pair.carry());
    assert_eq!(pair.run(SOURCE, "COPY {m}long {m}copy"), Value::Integer(1));
    let long = ["SET", "{m}long", &"x".repeat(2 << 20)];
    assert_eq!(pair.hosts[SOURCE].call(pair.clients[SOURCE], &long), Value::ok());
    while pair.run(TARGET, "DBSIZE").integer() < 4 {
        assert!(pair.carry());
        pair.hosts[TARGET].wait(200);
    }
    assert_eq!(pair.run(SOURCE, "PERSIST {m}kept"), Value::Integer(1));
    while pair.carry() {}
    pair.switch();
    pair.hosts[TARGET].wait(500);
    assert_eq!(pair.run(TARGET, "DBSIZE"), Value::Integer(3));
    assert_eq!(pair.run(TARGET, "EXISTS {m}kept"), Value::Integer(1));
}

#[test]
fn a_move_that_is_given_up_leaves_nothing_at_the_target() {
    let mut pair = Pair::new(&["SET {m}key old"]);
    while pair.carry() {}
    pair.assign(TARGET, 2, SlotMap::default(), None);
    pair.hosts[TARGET].wait(500);
    assert_eq!(pair.run(TARGET, "DBSIZE"), Value::Integer(0));
}

#[test]
fn the_target_reports_the_end_only_once_all_is_recorded() {
    let mut pair = Pair::new(&["SET {m}key old"]);
    assert_eq!(pair.order(SOURCE, MoveOrder::Send), MoveNews::Frozen);
    let MoveNews::Sent { parcel, end: Some(_), .. } = pair.order(SOURCE, MoveOrder::Send) else {
        panic!("it is short")
    };
    pair.hosts[TARGET].keeper.records_nothing = true;
    pair.say(TARGET, &ToEnclave::Move(1, MoveOrder::Take(parcel)));
    pair.hosts[TARGET].wait(200);
    assert!(!pair.hosts[TARGET].keeper.heard.iter().any(|it| matches!(it, ToKeeper::Move(..))));
}

#[test]
fn the_last_parcel_waits_for_the_writes_that_were_made_before_the_freeze() {
    let mut pair = Pair::new(&["SET {m}key old", LONG]);
    assert!(pair.carry());
    pair.hosts[SOURCE].keeper.records_nothing = true;
    assert_eq!(pair.hosts[SOURCE].exchange(pair.clients[SOURCE], b"SET {m}key new\r\n"), []);
    while let MoveNews::Sent { parcel, .. } = pair.order(SOURCE, MoveOrder::Send) {
        pair.order(TARGET, MoveOrder::Take(parcel));
    }
    pair.say(SOURCE, &ToEnclave::Move(1, MoveOrder::Send));
    pair.hosts[SOURCE].wait(200);
    assert!(!pair.hosts[SOURCE].keeper.heard.iter().any(|it| matches!(it, ToKeeper::Move(..))));
}

#[test]
fn an_enclave_that_knew_the_slots_before_a_restore_ends() {
    let mut pair = Pair::new(&[]);
    let restored =
        Assignment { lineage: 1, map: Some(SlotMap::default()), ..Assignment::default() };
    pair.say(SOURCE, &ToEnclave::Slots(restored));
    assert!(pair.hosts[SOURCE].notices.contains(&Notice::Fenced));
}

#[test]
fn a_move_that_falls_ever_further_behind_is_given_up() {
    let mut pair = Pair::new(&["SET {m}key old"]);
    let (client, long) = (pair.clients[SOURCE], ["SET", "stays", &"x".repeat(2 << 20)]);
    assert_eq!(pair.hosts[SOURCE].call(client, &long), Value::ok());
    assert!(pair.carry());
    assert_eq!(pair.hosts[SOURCE].call(client, &long), Value::ok());
    pair.hosts[SOURCE].wait(32_000);
    assert!(
        matches!(pair.order(SOURCE, MoveOrder::Send), MoveNews::Stuck(why) if why.contains("faster"))
    );
}
