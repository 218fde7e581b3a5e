//! Streams, where the clock, the disk or the host's memory has a part.

use sealkv_policy::Durability::Durable;
use sealkv_testkit::{Value, encode};

use crate::host::{Host, Id, open_policy, storing_policy};

const EVERYTHING: &str = "XINFO STREAM s FULL COUNT 0";

/// Runs each command of `script`, which `;` separates, and returns the last reply.
#[track_caller]
fn run(host: &mut Host, client: Id, script: &str) -> Value {
    let mut reply = Value::Null;
    for line in script.split(';') {
        reply = host.run(client, line);
        assert_eq!(reply.error_word(), None, "{line}");
    }
    reply
}

/// All that a stream holds, without the size of its tree.
fn contents(host: &mut Host, client: Id) -> Vec<Value> {
    host.run(client, EVERYTHING).items()[6..].to_vec()
}

#[test]
fn ids_and_idle_times_follow_the_stores_clock() {
    let mut host = Host::serving(1, open_policy());
    let (client, start) = (host.connect(), host.keeper.time);
    for sequence in 0..2 {
        assert_eq!(host.run(client, "XADD s * f v").text(), format!("{start}-{sequence}"));
    }
    run(&mut host, client, "XGROUP CREATE s g 0; XREADGROUP GROUP g a STREAMS s >");
    host.wait(1_000);
    run(&mut host, client, "XREADGROUP GROUP g a STREAMS s >");
    host.wait(500);
    let consumer = host.run(client, "XINFO CONSUMERS s g").items()[0].clone();
    assert_eq!([5, 7].map(|at| consumer.items()[at].integer()), [500, 1_500]);
    for (least, claimed) in [(1_501, 0), (1_500, 2), (1, 0)] {
        let reply = host.run(client, &format!("XAUTOCLAIM s g b {least} 0"));
        assert_eq!(reply.items()[1].items().len(), claimed, "{least}");
    }
    assert_eq!(host.run(client, "XADD s * f v").text(), format!("{}-0", start + 1_500));
}

#[test]
fn a_stream_is_the_same_after_a_power_loss_before_or_after_a_checkpoint() {
    let mut host = Host::serving(2, storing_policy(Durable));
    let mut client = host.connect();
    let adds: String =
        (1..=300).map(|id| format!("XADD s {id} f {}\r\n", "v".repeat(id))).collect();
    host.exchange(client, adds.as_bytes());
    for script in [
        "XGROUP CREATE s g 0; XREADGROUP GROUP g a COUNT 200 STREAMS s >; XACK s g 5; XDEL s 7",
        "XCLAIM s g b 0 8 9 RETRYCOUNT 5; XGROUP CREATE s h $; SAVE; XTRIM s MINID 50",
        "XGROUP DELCONSUMER s g a; XGROUP DESTROY s h; RENAME s t; COPY t s; XSETID s 999",
        "XTRIM s MAXLEN 0; SAVE",
    ] {
        host.wait(100);
        run(&mut host, client, script);
        let (before, files) =
            (contents(&mut host, client), host.disk.state().after_power_loss(|_| 0));
        host = host.start_again(files, storing_policy(Durable));
        client = host.connect();
        assert!(contents(&mut host, client) == before, "{script}");
    }
}

#[test]
fn no_blocked_reader_gets_an_entry_before_it_is_durable() {
    for line in ["XREAD BLOCK 0 STREAMS s $", "XREADGROUP GROUP g c BLOCK 0 STREAMS s >"] {
        let mut host = Host::serving(2, storing_policy(Durable));
        let [writer, reader] = [(); 2].map(|()| host.connect());
        host.run(writer, "XGROUP CREATE s g $ MKSTREAM");
        assert_eq!(host.exchange(reader, format!("{line}\r\n").as_bytes()), []);
        host.disk_hangs = true;
        assert_eq!(host.exchange(writer, b"XADD s 1 f v\r\n"), []);
        assert_eq!(host.exchange(reader, b""), [], "{line}");
        host.disk_hangs = false;
        assert_eq!(host.exchange(reader, b"").len(), 1, "{line}");
    }
}

#[test]
fn refused_memory_fails_a_command_whole_while_acknowledging_and_trimming_go_on() {
    let mut host = Host::serving(1, open_policy());
    let client = host.connect();
    run(&mut host, client, "XADD t 1 f v; XGROUP CREATE t g 0; XGROUP CREATE s g 0 MKSTREAM");
    run(&mut host, client, "XADD s 1 f v; XREADGROUP GROUP g c STREAMS s >");
    host.memory.limit(host.memory.chunks());
    let adds = encode(&["XADD", "s", "*", "f", "v"]).repeat(1_000);
    while host.exchange(client, &adds)[999].error_word().is_none() {}

    let (before, name) = (contents(&mut host, client), "n".repeat(60_000));
    for line in [
        "XADD s MAXLEN 0 * f v",
        "XADD new * f v",
        "XREADGROUP GROUP g c STREAMS t s > >",
        &format!("XGROUP CREATE s {name} 0"),
        &format!("XGROUP CREATECONSUMER s g {name}"),
        &format!("XAUTOCLAIM s g {name} 0 0"),
        "COPY s new",
    ] {
        assert_eq!(host.refusal(client, line), "OOM", "{line:.40}");
    }
    assert!(contents(&mut host, client) == before);
    assert_eq!(host.run(client, "XINFO CONSUMERS t g"), Value::Array(Vec::new()));
    assert_eq!(host.run(client, "EXISTS new"), Value::Integer(0));
    run(
        &mut host,
        client,
        "XREADGROUP GROUP g c STREAMS s 0; XREADGROUP GROUP g c NOACK COUNT 9 STREAMS s >",
    );
    run(&mut host, client, "XACK s g 1; XDEL s 1; XTRIM s MAXLEN 10; XADD s * f v");
}

#[test]
fn entries_and_names_have_their_limits() {
    let mut host = Host::serving(1, open_policy());
    let (client, large, name) = (host.connect(), "v".repeat(3 << 20), "n".repeat(64 << 10));
    host.call(client, &["XADD", "s", "1", "f", &large]);
    let entries = host.run(client, "XRANGE s - +");
    assert!(entries.items()[0].items()[1] == Value::bulks(["f", &large]));
    assert!(host.run(client, "MEMORY USAGE s").integer() > 3 << 20);
    assert_eq!(host.run(client, "OBJECT ENCODING s"), Value::bulk("stream"));

    run(
        &mut host,
        client,
        &format!("XGROUP CREATE s {name} 0; XCLAIM s {name} {name} 0 1 FORCE JUSTID"),
    );
    for line in [format!("XGROUP CREATE s {name}n 0"), format!("XCLAIM s {name} {name}n 0 1")] {
        assert_eq!(host.run(client, &line), Value::Error("ERR name is longer than 64 KiB".into()));
    }
}

#[test]
fn rough_trimming_removes_ten_thousand_entries_at_a_time() {
    let mut host = Host::serving(1, open_policy());
    let client = host.connect();
    host.exchange(client, &b"XADD s * f v\r\n".repeat(10_500));
    for removed in [10_000, 499] {
        assert_eq!(host.run(client, "XTRIM s MAXLEN ~ 1"), Value::Integer(removed));
    }
}

#[test]
fn naming_a_key_again_and_again_multiplies_no_work() {
    let mut host = Host::serving(1, open_policy());
    let client = host.connect();
    run(&mut host, client, "XADD s 1 f v; XGROUP CREATE s g 0; PFADD h a b");
    let read = |count| {
        format!("XREADGROUP GROUP g c STREAMS {}{}", "s ".repeat(count), "> ".repeat(count))
    };
    assert_eq!(host.refusal(client, &read(9)), "ERR");
    assert_eq!(host.run(client, &read(8)).items().len(), 1);

    let hits = host.info(client, "keyspace_hits");
    assert_eq!(host.run(client, &format!("PFCOUNT{}", " h".repeat(1_000))), Value::Integer(2));
    assert_eq!(host.info(client, "keyspace_hits"), hits + 1);
}
