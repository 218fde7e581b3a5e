//! What a released format holds must open in every later release.
//!
//! A folder in `tests/fixtures` is a whole store, written once and never changed. Its keys are public
//! and protect nothing. A new format adds one: see `docs/formats.md`.

use std::fs;

use sealkv_testkit::{Client, Process, Value};

use super::{read_folder, replace_folder};
use crate::support::{MEASUREMENT, Owner, assert_fails, in_repository, start_etcd};

const ROWS: usize = 300;
/// Far enough ahead to outlast the format.
const DEADLINE: &str = "99999999999000";

/// Gives every type in both its forms, and after a checkpoint, every kind of change.
pub fn write_sample(client: &mut Client) {
    let rows = (0..ROWS).flat_map(|n| {
        ["HSET big:hash f# v#", "SADD big:set m#", "ZADD big:zset #.5 m#", "RPUSH big:list e#"]
            .map(|line| line.replace('#', &n.to_string()))
    });
    let rest = format!(
        "SET string old; SETRANGE long 70000 end; HSET hash a 1 b 2; SADD set x y; ZADD zset -inf low 2 \
         high; RPUSH list a b c d; SET gone 1; SELECT 3; SET flushed 1; SELECT 14; SET ordered 1; \
         SELECT 0; SAVE; SET string new; APPEND long !; PEXPIREAT hash {DEADLINE}; DEL gone; COPY set \
         copied; RENAME zset renamed; HDEL big:hash f0; HSET big:hash f1 changed; LINSERT big:list \
         BEFORE e1 inserted; LSET big:list 2 set; LPOP big:list; ZINCRBY big:zset 1000 m0; ZADD \
         big:zset -2 cut -1 too; ZREMRANGEBYSCORE big:zset -inf -1; SELECT 3; \
         FLUSHDB; SELECT 0"
    );
    for line in rows.chain(rest.split("; ").map(String::from)) {
        assert_eq!(client.run(&line).error_word(), None, "{line}");
    }
    assert_eq!(client.call(&[&b"SET"[..], b"\0\r\n\xff", b"\xfe\r\n"]), Value::ok());
}

#[track_caller]
pub fn assert_sample(client: &mut Client) {
    let texts = |items: &str| Value::Array(items.split(' ').map(Value::bulk).collect());
    let count = |count: usize| Value::Integer(count as i64);
    assert_eq!(client.call(&[&b"GET"[..], b"\0\r\n\xff"]), Value::bulk(b"\xfe\r\n"));
    for (line, expected) in [
        ("DBSIZE", count(12)),
        ("GET string", Value::bulk("new")),
        ("GET long", Value::bulk("\0".repeat(70_000) + "end!")),
        ("HMGET hash a b", texts("1 2")),
        ("PEXPIRETIME hash", Value::Integer(DEADLINE.parse().unwrap())),
        ("SORT_RO copied ALPHA", texts("x y")),
        ("ZRANGE renamed 0 -1 WITHSCORES", texts("low -inf high 2")),
        ("LRANGE list 0 -1", texts("a b c d")),
        ("HLEN big:hash", count(ROWS - 1)),
        ("HMGET big:hash f1 f299", texts("changed v299")),
        ("SCARD big:set", count(ROWS)),
        ("ZCARD big:zset", count(ROWS)),
        ("ZRANGE big:zset -2 -1 WITHSCORES", texts("m299 299.5 m0 1000.5")),
        ("LLEN big:list", count(ROWS)),
        ("LRANGE big:list 0 2", texts("inserted set e2")),
        ("SELECT 3", Value::ok()),
        ("DBSIZE", count(0)),
        ("SELECT 14", Value::ok()),
        ("GET ordered", Value::bulk("1")),
    ] {
        assert_eq!(client.run(line), expected, "{line}");
    }
}

/// A copy of a fixture, whose policy allows the server under test.
pub fn open_fixture(format: u32) -> Owner {
    let (owner, fixture) =
        (Owner::new(), in_repository(&format!("tests/fixtures/format-{format}")));
    for folder in ["owner", "data"] {
        replace_folder(&owner.path(folder), &read_folder(&fixture.join(folder)));
    }
    fs::copy(fixture.join("host.toml"), owner.path("host.toml")).unwrap();
    fs::copy(fixture.join("owner/ca.crt"), owner.path("ca.crt")).unwrap();
    owner.edit(|policy| {
        policy.replace("mrenclave = [", &format!("mrenclave = ['{}', ", *MEASUREMENT))
    });
    owner
}

#[test]
fn every_format_opens_whole() {
    for format in 1..=sealkv_journal::FORMAT {
        let mut store = open_fixture(format).deploy();
        assert_sample(&mut store.admin());
        assert_eq!(store.admin().run("SAVE"), Value::ok());
        store.stop();
        store.start_again();
        assert_sample(&mut store.admin());
    }
}

/// A record keeps its first format until a keeper leads, in etcd too.
#[test]
fn a_record_of_the_first_format_opens_in_etcd() {
    let owner = open_fixture(1);
    let Some((_etcd, address)) = start_etcd(&owner, "http", "") else { return };
    let moved = Process::output(&owner.command(&["record", "--dir", ".", "--to-etcd", &address]));
    assert!(moved.contains("policy: none yet"));
    assert_sample(&mut owner.deploy().admin());
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let owner = open_fixture(sealkv_journal::FORMAT);
    let mut receipt = fs::read(owner.path("data/receipt")).unwrap();
    receipt[8] = 99;
    fs::write(owner.path("data/receipt"), receipt).unwrap();
    assert_fails(&owner.command(&["verify", "--dir", ".", "data"]), 11, &["receipt", "format 99"]);
    let host = owner.serve();
    let _keeper = owner.keeper(host.port);
    assert_eq!(host.process.exit_code(), 11);
    host.process.wait_for("format 99");
}

#[test]
#[ignore = "it writes the fixture of a new format"]
fn write_the_fixture() {
    let fixture = in_repository(&format!("tests/fixtures/format-{}", sealkv_journal::FORMAT));
    fs::create_dir_all(fixture.parent().unwrap()).unwrap();
    fs::create_dir(&fixture).expect("a fixture is never replaced");
    let store = Owner::new().with("databases.14.index = 'ordered'").deploy();
    Process::output(&store.owner.command(&["rotate", "--dir", "."]));
    store.keeper.wait_for("key generation 2");
    write_sample(&mut store.admin());
    let mut files = store.stop();
    // A little of the padding stands for all of it.
    for bytes in files.values_mut() {
        bytes.truncate(bytes.iter().rposition(|&byte| byte != 0).unwrap() + 4096);
    }
    replace_folder(&fixture.join("data"), &files);
    store.keeper.signal("TERM");
    store.keeper.exit_code();
    replace_folder(&fixture.join("owner"), &read_folder(&store.owner.path("owner")));
    fs::copy(store.owner.path("host.toml"), fixture.join("host.toml")).unwrap();
}
