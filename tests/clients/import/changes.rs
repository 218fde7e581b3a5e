//! A source that is written to meanwhile.

use std::io::{BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::{io, thread};

use sealkv_testkit::{Client, Process, Value, encode};

use super::{Pair, assert_named, fill, import, named};

/// Starts an import whose requests to the source are each shown to `before_request` first, with a client of
/// the source. So a write lands at a chosen step, on every run.
fn import_with(
    pair: &Pair,
    mut before_request: impl FnMut(&str, &mut Client) + Send + 'static,
) -> Process {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    let (port, mut writer) = (pair.valkey.port(), pair.valkey.client());
    thread::spawn(move || {
        for near in listener.incoming().map(Result::unwrap) {
            let mut far = TcpStream::connect(("127.0.0.1", port)).unwrap();
            [&near, &far].iter().for_each(|socket| socket.set_nodelay(true).unwrap());
            let (mut replies, mut back) = (far.try_clone().unwrap(), near.try_clone().unwrap());
            thread::spawn(move || io::copy(&mut replies, &mut back));
            let mut requests = BufReader::new(near);
            while let Ok(request) = Value::read(&mut requests) {
                let words: Vec<_> = request.items().iter().map(Value::text).collect();
                before_request(&words.join(" "), &mut writer);
                far.write_all(&encode(&words)).unwrap();
            }
        }
    });
    Process::spawn(&import(&url, &pair.store))
}

fn fill_list(pair: &mut Pair) {
    pair.fill(&(0..3000).map(|n| format!("RPUSH list {n}\n")).collect::<String>());
}

#[test]
fn what_changes_after_it_was_copied_is_copied_again() {
    let Some(mut pair) = Pair::start() else { return };
    pair.fill("SET value 1\nSET type 1\nSET gone 1\nSADD expiry a\nSET lasting 1 EX 3600");
    pair.fill("SELECT 2\nSET emptied 1");
    let mut rounds = 0;
    let import = import_with(&pair, move |request, source| {
        rounds += u32::from(request.starts_with("FUNCTION LIST"));
        if request.starts_with("FUNCTION LIST") && rounds == 2 {
            fill(source, "INCR value\nDEL type gone\nRPUSH type a\nEXPIRE expiry 3600");
            fill(source, "PERSIST lasting\nSET new 1\nSELECT 2\nFLUSHDB\nSELECT 5\nSET far 1");
        }
    });
    assert_named(&named(&import), &[]);
    pair.assert_same();
}

#[test]
fn a_key_that_changes_between_its_chunks_never_appears_torn() {
    let Some(mut pair) = Pair::start() else { return };
    fill_list(&mut pair);
    // Its length stays the same, so only WATCH can tell.
    let import = import_with(&pair, |request, source| {
        if request.starts_with("LRANGE list 1024") {
            fill(source, "LMOVE list list LEFT RIGHT");
        }
    });
    assert_named(&named(&import), &["db 0 \"list\": kept changing"]);
    assert_eq!(pair.to.run("DBSIZE"), Value::Integer(0));
}

#[test]
fn a_key_that_keeps_changing_is_named_and_the_others_match() {
    let Some(mut pair) = Pair::start() else { return };
    pair.fill("SET counter 0\nSET calm 1");
    let import = import_with(&pair, |request, source| {
        if request.starts_with("SCAN") {
            fill(source, "INCR counter");
        }
    });
    assert_named(&named(&import), &["db 0 \"counter\": kept changing"]);
    assert_eq!(pair.to.run("MGET counter calm"), Value::bulks(["4", "1"]));
}

#[test]
fn a_temporary_key_that_the_store_loses_halfway_is_not_completed() {
    let Some(mut pair) = Pair::start() else { return };
    fill_list(&mut pair);
    let mut store = pair.store.client();
    let import = import_with(&pair, move |request, _| {
        if request.starts_with("LRANGE list 2048") {
            fill(&mut store, "FLUSHALL");
        }
    });
    assert_named(&named(&import), &["db 0 \"list\": kept changing"]);
    assert_eq!(pair.to.run("DBSIZE"), Value::Integer(0));
}

#[test]
fn an_import_that_is_killed_leaves_only_a_temporary_key_that_expires() {
    let Some(mut pair) = Pair::start() else { return };
    fill_list(&mut pair);
    let (reached, halfway) = std::sync::mpsc::sync_channel(0);
    let import = import_with(&pair, move |request, _| {
        if request.starts_with("LRANGE list 2048") {
            // The second waits until the test has ended.
            let _ended = reached.send(()).and_then(|()| reached.send(()));
        }
    });
    halfway.recv_timeout(sealkv_testkit::PATIENCE).unwrap();
    drop(import);
    let keys = pair.to.run("KEYS *");
    let [temporary] = keys.items() else { panic!("{keys:?}") };
    assert!(temporary.text().starts_with("list:sealkv-import:"));
    assert!((1..=600).contains(&pair.to.call(&["TTL", temporary.text()]).integer()));

    assert_named(&pair.import(&["--prune"]), &[]);
    pair.assert_same();
}

#[test]
fn keys_that_expire_meanwhile_are_no_failure() {
    let Some(mut pair) = Pair::start() else { return };
    let row = |n| format!("SET s{n} 1 PX {n}\nSADD m{n} 1\nPEXPIRE m{n} {n}\n");
    pair.fill(&(1..1000).map(row).collect::<String>());
    pair.fill("SET lasting 1");
    assert_named(&pair.import(&["--rounds", "2"]), &[]);
    assert_eq!(pair.to.run("GET lasting"), Value::bulk("1"));
}
