//! A transaction or a script that one of sealkv's own limits stops leaves nothing behind.

use sealkv_policy::Durability::Strict;
use sealkv_policy::{Policy, ScriptLimits};
use sealkv_testkit::{Value, encode};

use crate::host::{Host, Id, storing_policy};

const SPIN: &str = "while true do end";

fn policy() -> Policy {
    let scripts = ScriptLimits { instructions: 300_000, memory: 8 << 20 };
    Policy { scripts, notifications: "AE".parse().unwrap(), ..storing_policy(Strict) }
}

fn start() -> (Host, Id) {
    let mut host = Host::serving(2, policy());
    let client = host.connect();
    (host, client)
}

/// Runs the commands between semicolons, and then `last`, in a transaction.
fn exec(host: &mut Host, client: Id, lines: &str, last: &[&str]) -> Value {
    let lines = lines.split("; ").flat_map(|line| encode(&Vec::from_iter(line.split(' '))));
    let bytes = [encode(&["MULTI"]), lines.collect(), encode(last), encode(&["EXEC"])].concat();
    host.exchange(client, &bytes).pop().unwrap()
}

fn contents(host: &mut Host) -> Vec<Value> {
    let client = host.connect();
    let lines = "DBSIZE; GET s; PTTL s; GET long; LRANGE l 0 -1; HGETALL h; ZRANGE z 0 -1 WITHSCORES; \
                 XRANGE x - +; XLEN x; XINFO GROUPS x; XPENDING x group; FUNCTION LIST; SELECT 1; DBSIZE";
    lines.split("; ").map(|line| host.run(client, line)).collect()
}

#[test]
fn whichever_limit_stops_a_transaction_no_change_is_left_or_stored() {
    let (mut host, client) = start();
    host.exchange(client, b"SET s v\r\nHSET h a 1\r\nSETRANGE long 50000 v\r\n");
    for number in 1..300 {
        let lines =
            format!("RPUSH l {number}\r\nZADD z {number} {number}\r\nXADD x {number}-0 a b\r\n");
        host.exchange(client, lines.as_bytes());
    }
    host.run(client, "XGROUP CREATE x group 0");
    let before = contents(&mut host);
    let changes = "APPEND s more; EXPIRE s 9; RENAME long moved; APPEND moved end; BITOP NOT copy moved; \
                   LTRIM l 9 200; LPUSH l new; HDEL h a; ZPOPMIN z 100; ZINCRBY z 500 150; \
                   XREADGROUP GROUP group reader COUNT 5 STREAMS x >; XTRIM x MAXLEN 3; MOVE z 1; FLUSHDB; \
                   SETRANGE a 5000 a; SETRANGE big 9000000 a; SELECT 0";
    let limits: [&[&str]; _] = [
        &["EVAL", SPIN, "0"],
        &["EVAL", "return ('x'):rep(2^25)", "0"],
        &["EVAL", "redis.pcall('SET', ('k'):rep(70000), 1)", "0"],
        &["SETRANGE", "s", "80000000", "v"],
        &["SETBIT", "s", "800000000", "1"],
        &["LCS", "a", "a"],
        &["SRANDMEMBER", "m", "-99999999"],
        &["BITOP", "NOT", "copy", "big"],
    ];
    for last in limits {
        host.memory.limit(if last[0] == "BITOP" { host.memory.chunks() + 3 } else { usize::MAX });
        assert_eq!(
            exec(&mut host, client, changes, last).error_word(),
            Some("EXECABORT"),
            "{last:?}"
        );
        host.memory.limit(usize::MAX);
        for (after, before) in contents(&mut host).iter().zip(&before) {
            assert!(after == before, "{last:?}: {:.300}", format!("{after:?}"));
        }
    }
    assert!(contents(&mut host.start_again(host.files(), policy())) == before);
}

#[test]
fn its_own_errors_undo_nothing() {
    let (mut host, client) = start();
    let reply = exec(
        &mut host,
        client,
        "SET s v; INCR s",
        &["EVAL", "redis.call('INCR', 'n') error('no')", "0"],
    );
    assert_eq!(reply.items().iter().filter(|reply| reply.error_word().is_some()).count(), 2);
    assert_eq!(host.run(client, "MGET s n"), Value::bulks(["v", "1"]));
}

#[test]
fn nobody_hears_of_what_was_taken_back() {
    let (mut host, client) = start();
    let [subscriber, waiter] = [(); 2].map(|()| host.connect());
    host.run(subscriber, "PSUBSCRIBE *");
    host.exchange(waiter, b"BLPOP queue 0\r\n");
    let script = "redis.call('RPUSH', 'queue', 'job') redis.call('PUBLISH', 'news', 'done')";
    assert!(host.call(client, &["EVAL", &format!("{script} {SPIN}"), "0"]).error_word().is_some());
    assert_eq!([subscriber, waiter].map(|id| host.exchange(id, b"").len()), [0, 0]);
    host.call(client, &["EVAL", script, "0"]);
    assert_eq!([subscriber, waiter].map(|id| host.exchange(id, b"").len()), [4, 1]);
}

#[test]
fn a_library_and_a_selection_are_taken_back_too() {
    let (mut host, client) = start();
    host.run(client, "SET s v");
    let library = "#!lua name=gone\nredis.register_function('f', function() return 1 end)";
    host.exchange(client, &[encode(&["MULTI"]), encode(&["FUNCTION", "LOAD", library])].concat());
    host.exchange(client, &[encode(&["SELECT", "1"]), encode(&["EVAL", SPIN, "0"])].concat());
    assert_eq!(host.refusal(client, "EXEC"), "EXECABORT");
    assert_eq!(host.run(client, "FCALL f 0"), Value::Error("ERR Function not found".into()));
    assert_eq!(host.run(client, "GET s"), Value::bulk("v"));
}

#[test]
fn what_rollbacks_leave_on_the_disk_brings_a_checkpoint() {
    let mut host = Host::serving(1, Policy { checkpoint_after: 1 << 20, ..policy() });
    let client = host.connect();
    host.run(client, "SET s v");
    let set = format!("SET big {}", "v".repeat(600_000));
    for _ in 0..40 {
        assert!(exec(&mut host, client, &set, &["EVAL", SPIN, "0"]).error_word().is_some());
        host.run(client, "INCR n");
        host.wait(200);
    }
    assert!(host.files().values().map(Vec::len).sum::<usize>() < 8 << 20);
}

#[test]
fn a_script_pays_for_the_work_of_its_commands() {
    let (mut host, client) = start();
    for (number, key) in (0..3_000).flat_map(|number| [(number, "a"), (number, "b")]) {
        host.peers[client].write(&encode(&["SADD", key, &format!("member:{number}")]));
    }
    let text = "ab".repeat(150);
    host.exchange(
        client,
        format!("SET text {text}\r\nSET {text} v\r\nSETRANGE holes 1000000 v\r\nPFADD h 1\r\n")
            .as_bytes(),
    );
    let costly = [
        "'SINTERCARD', 2, 'a', 'b'",
        "'LCS', 'text', 'text', 'LEN'",
        "'BITCOUNT', 'holes'",
        "'SORT', 'a', 'ALPHA', 'LIMIT', 0, 1",
        "'PFCOUNT', 'h', 'h'",
        "'INCRBYFLOAT', 'huge', '1e4900'",
        "'KEYS', '*' .. ('ab'):rep(70) .. 'c'",
    ];
    let repeat = |call| format!("for _ = 1, 50 do redis.call({call}) end");
    assert_eq!(host.call(client, &["EVAL", &repeat("'SCARD', 'a'"), "0"]), Value::NullBulk);
    for call in costly {
        let reply = host.call(client, &["EVAL", &repeat(call), "0"]);
        assert!(
            matches!(&reply, Value::Error(text) if text.contains("instruction limit")),
            "{call}: {reply:?}"
        );
    }
}
