//! When replies are let go, and what checkpoints, rotation, a full disk and a stop do.

use sealkv_boundary::disk::{DiskStatus, File};
use sealkv_boundary::exchange::{Event, Frames, Notice};
use sealkv_policy::Durability::{self, Durable, EverySecond};
use sealkv_policy::Policy;
use sealkv_protocol::message::{self, ToEnclave};
use sealkv_testkit::{Value, encode};

use crate::host::{Host, open_policy, storing_policy};

#[track_caller]
fn assert_stored(host: &Host, line: &str, reply: Value) {
    let files = host.disk.state().after_power_loss(|_| 0);
    let mut next = host.start_again(files, storing_policy(Durable));
    let client = next.connect();
    assert_eq!(next.run(client, line), reply);
}

fn stored_len(host: &Host) -> usize {
    host.files().values().map(Vec::len).sum()
}

#[test]
fn no_reply_shows_a_write_before_both_the_disk_and_the_keeper_have_it() {
    for disk_hangs in [true, false] {
        for line in ["GET k", "EXISTS k", "DBSIZE", "KEYS *", "SCAN 0", "RANDOMKEY", "SETNX k w"] {
            let mut host = Host::serving(2, storing_policy(Durable));
            let [writer, reader, bystander] = [(); 3].map(|()| host.connect());
            assert_eq!(host.run(bystander, "SET old v"), Value::ok());
            (host.disk_hangs, host.keeper.records_nothing) = (disk_hangs, !disk_hangs);
            assert_eq!(host.exchange(writer, b"SET k v\r\n"), []);
            assert_eq!(host.exchange(reader, format!("{line}\r\n").as_bytes()), [], "{line}");
            assert_eq!(host.run(bystander, "PING").error_word(), None);

            (host.disk_hangs, host.keeper.records_nothing) = (false, false);
            assert_eq!(host.exchange(writer, b""), [Value::ok()]);
            assert_eq!(host.peers[reader].replies().len(), 1);
        }
    }
}

#[test]
fn news_of_free_space_is_not_taken_for_a_sync() {
    let mut host = Host::serving(1, storing_policy(Durable));
    let client = host.connect();
    host.disk_hangs = true;
    assert_eq!(host.exchange(client, b"SET k v\r\n"), []);
    host.tell(client, |_| Event::Disk(DiskStatus { synced: 0, free: 1 << 30 }));
    assert_eq!(host.exchange(client, b""), []);
    host.disk_hangs = false;
    assert_eq!(host.exchange(client, b""), [Value::ok()]);
}

#[test]
fn everysec_answers_at_once_and_stores_within_a_second() {
    let mut host = Host::serving(1, storing_policy(EverySecond));
    let client = host.connect();
    host.disk_hangs = true;
    assert_eq!(host.run(client, "SET k v"), Value::ok());
    host.disk_hangs = false;
    host.wait(1_000);
    assert_stored(&host, "GET k", Value::bulk("v"));
}

#[test]
fn everysec_answers_a_bounded_count_of_writes_when_the_clock_and_the_disk_stop() {
    let mut host = Host::serving(1, storing_policy(EverySecond));
    let client = host.connect();
    host.disk_hangs = true;
    let answered = host.exchange(client, &b"INCR n\r\n".repeat(110_000)).len();
    assert!((90_000..=100_000).contains(&answered), "{answered}");
    host.disk_hangs = false;
    assert_eq!(host.exchange(client, b"").len(), 110_000 - answered);
}

#[test]
fn checkpoints_keep_the_journal_short() {
    let mut host =
        Host::serving(1, Policy { checkpoint_after: 1 << 20, ..storing_policy(Durable) });
    let (client, value) = (host.connect(), "v".repeat(100_000));
    for _ in 0..200 {
        host.call(client, &["SET", "k", &value]);
        host.wait(100);
    }
    assert!(stored_len(&host) < 5 << 20, "{} bytes are left of 20 MB", stored_len(&host));
    assert_stored(&host, "STRLEN k", Value::Integer(100_000));
}

#[test]
fn save_answers_once_the_checkpoint_is_recorded() {
    let mut host = Host::serving(2, storing_policy(Durable));
    let client = host.connect();
    host.call(client, &["SET", "gone", &"v".repeat(100_000)]);
    host.run(client, "DEL gone");
    let before = host.run(client, "LASTSAVE").integer();
    host.wait(5_000);
    host.keeper.records_nothing = true;
    assert_eq!(host.exchange(client, b"SAVE\r\n"), []);
    assert!(stored_len(&host) > 100_000, "the log was cut before the keeper had the manifest");
    host.keeper.records_nothing = false;
    assert_eq!(host.exchange(client, b""), [Value::ok()]);
    assert!(stored_len(&host) < 2_000);
    assert_eq!(host.run(client, "LASTSAVE").integer(), before + 5);
}

#[test]
fn after_a_rotation_the_old_key_opens_nothing_and_is_not_needed() {
    let mut host = Host::serving(1, storing_policy(Durable));
    let client = host.connect();
    host.run(client, "SET k v");
    let old_files = host.files();
    host.rotate();
    host.wait(500);
    assert!(
        host.files().keys().all(|file| *file == File::Receipt || !old_files.contains_key(file))
    );

    let [old, new] = [0, 1].map(|number| host.keeper.data_keys[number].clone());
    let mut disguised = new.clone();
    disguised.secret = old.secret;
    for (key, notice) in [(old, Notice::Unsuited), (disguised, Notice::Damaged)] {
        host.keeper.data_keys = vec![key];
        assert_eq!(host.start_again(host.files(), storing_policy(Durable)).notices, [notice]);
    }
    host.keeper.data_keys = vec![new];
    assert_stored(&host, "GET k", Value::bulk("v"));
}

#[test]
fn a_host_that_puts_off_the_checkpoint_keeps_no_write_under_the_old_key() {
    let mut host = Host::serving(1, storing_policy(Durable));
    let client = host.connect();
    host.run(client, "SET k v");
    let report = |free| Event::Disk(DiskStatus { synced: 0, free });
    host.tell(client, |_| report(0));
    host.rotate();
    host.wait(500);

    // The host finds room for just the turn in which the keeper's answer lets the write run.
    host.keeper.silent = true;
    assert_eq!(host.exchange(client, &encode(&["SET", "k", "w"])), []);
    let (link, nonce) = (host.keeper.link.unwrap(), host.keeper.challenge.take().unwrap());
    let heartbeat = ToEnclave::Heartbeat { nonce, unix_millis: host.keeper.time };
    host.peers[link].write(&message::encode(&heartbeat).unwrap());
    let mut events = Frames::default();
    events.event(report(u64::MAX));
    host.peers[link].report(link as _, &mut events);
    events.event(Event::Flow(client as _));
    events.event(report(0));
    host.turn(0, events.bytes_mut());
    host.keeper.silent = false;
    host.settle();
    assert_eq!(host.peers[client].replies(), [Value::ok()]);
    assert_eq!(host.keeper.record.get().head.unwrap().end.segment.generation, 2);
}

#[test]
fn a_full_disk_refuses_writes_serves_reads_and_recovers() {
    let mut host = Host::serving(1, storing_policy(Durable));
    let client = host.connect();
    host.run(client, "SET k v");
    host.disk.state().full = true;
    host.settle();
    for line in ["SET k w", "DEL k", "SAVE", "BGSAVE"] {
        assert_eq!(host.refusal(client, line), "MISCONF", "{line}");
    }
    assert_eq!(host.run(client, "GET k"), Value::bulk("v"));
    host.disk.state().full = false;
    host.settle();
    assert_eq!(host.run(client, "APPEND k w"), Value::Integer(2));
    assert_stored(&host, "GET k", Value::bulk("vw"));
}

#[test]
fn a_stop_stores_all_that_was_answered() {
    for by_command in [true, false] {
        let mut host = Host::serving(2, storing_policy(EverySecond));
        let [client, other] = [(); 2].map(|()| host.connect());
        host.run(client, "SET k v");
        if by_command {
            assert_eq!(host.exchange(client, &encode(&["SHUTDOWN"])), []);
        } else {
            host.tell(client, |_| Event::Shutdown);
            host.settle();
        }
        assert_eq!(host.notices, [Notice::Serving, Notice::Stopped]);
        assert_eq!(host.refusal(other, "SET k w"), "LOADING");
        assert_stored(&host, "GET k", Value::bulk("v"));
    }
}

#[test]
fn a_key_that_was_reported_expired_stays_so_when_the_keepers_clock_runs_back() {
    let mut host = Host::serving(1, storing_policy(Durable));
    let client = host.connect();
    host.run(client, "SET k v PX 1000");
    host.wait(2_000);
    assert_eq!(host.run(client, "EXISTS k"), Value::Integer(0));
    host.run(client, "SET other v");
    let time = host.run(client, "TIME");
    host.keeper.time -= 60_000;
    assert_stored(&host, "EXISTS k", Value::Integer(0));
    assert_stored(&host, "TIME", time);
}

#[test]
fn no_key_or_value_reaches_the_disk_and_none_stores_nothing() {
    for durability in [Durable, Durability::None] {
        let mut host = Host::serving(1, storing_policy(durability));
        let client = host.connect();
        host.run(client, "HSET secret-key secret-field secret-value");
        let bytes = host.files().into_values().flatten().collect::<Vec<_>>();
        assert_eq!(bytes.is_empty(), durability == Durability::None);
        assert!(!bytes.windows(6).any(|window| window == b"secret"));
    }
}

#[test]
fn a_start_with_none_leaves_stored_data_alone() {
    let mut host = Host::serving(1, storing_policy(Durable));
    let client = host.connect();
    host.run(client, "SET k v");
    let mut empty = host.start_again(host.files(), open_policy());
    let client = empty.connect();
    assert_eq!(empty.run(client, "SETNX k w"), Value::Integer(1));
    assert_eq!(empty.refusal(client, "SAVE"), "ERR");
    assert_stored(&empty, "GET k", Value::bulk("v"));
}

#[test]
fn a_string_that_is_too_long_for_one_effect_is_stored_whole() {
    let policy = || storing_policy(sealkv_policy::Durability::Strict);
    let mut host = Host::serving(2, policy());
    let client = host.connect();
    host.run(client, "SETBIT zeros 280000000 1");
    assert_eq!(host.run(client, "BITOP NOT ones zeros"), Value::Integer(35_000_001));
    let mut host = host.start_again(host.files(), policy());
    let client = host.connect();
    host.wait(3000);
    assert_eq!(host.run(client, "BITCOUNT ones"), Value::Integer(280_000_007));
}
