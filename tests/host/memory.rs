//! Untrusted memory in files.

use std::fs;
use std::process::Command;

use sealkv_testkit::{Process, Server, Value};
use tempfile::tempdir;

use crate::{assert_refused, dev};

const VALUE: &str = "a value that the host must never see. ";

#[test]
fn the_data_lies_sealed_in_the_folder() {
    let server = Server::builder().memory_dir().start();
    let value = VALUE.repeat(200_000);
    assert_eq!(server.client().call(&["SET", "key", &value]), Value::ok());

    let files = fs::read_dir(server.memory_dir()).unwrap();
    let bytes: Vec<u8> = files.flat_map(|file| fs::read(file.unwrap().path()).unwrap()).collect();
    assert!(bytes.iter().filter(|&&byte| byte != 0).count() > value.len() * 9 / 10);
    assert!(!bytes.windows(VALUE.len()).any(|window| window == VALUE.as_bytes()));
}

#[test]
fn two_servers_cannot_share_the_folder() {
    let (server, dir) = (Server::builder().memory_dir().start(), tempdir().unwrap());
    let mut client = server.client();
    assert_eq!(client.run("SET key kept"), Value::ok());
    assert_refused(
        dev(dir.path()).args(["--port", "0", "--memory-dir"]).arg(server.memory_dir()),
        &["another server keeps its memory"],
    );
    assert_eq!(client.run("GET key"), Value::bulk("kept"));
}

#[test]
fn a_file_that_cannot_grow_refuses_writes_and_reads_go_on() {
    let server = Server::builder().memory_dir().start();
    let mut client = server.client();
    assert_eq!(client.run("SET key kept"), Value::ok());
    let pid = format!("--pid={}", server.process().id());
    Process::output(Command::new("prlimit").args([&pid, "--fsize=1000000"]));

    let reply = client.call(&["SET", "big", &VALUE.repeat(500_000)]);
    assert_eq!(reply.error_word(), Some("OOM"), "{reply:?}");
    assert_eq!(client.run("GET key"), Value::bulk("kept"));
}

#[test]
fn the_limit_refuses_writes_and_reads_go_on() {
    let server = Server::builder().memory_dir().flags(["--memory-limit", "64MB"]).start();
    let mut client = server.client();
    let value = VALUE.repeat(10_000);
    let stored = (0..1_000).find(|n| {
        let reply = client.call(&["SET", &n.to_string(), &value]);
        assert!(reply == Value::ok() || reply.error_word() == Some("OOM"), "{reply:?}");
        reply != Value::ok()
    });
    for n in 0..stored.expect("a write is refused") {
        assert!(client.call(&["GET", &n.to_string()]).text() == value);
    }
    let files = fs::read_dir(server.memory_dir()).unwrap();
    let size: u64 = files.map(|file| file.unwrap().metadata().unwrap().len()).sum();
    assert!((32 << 20..=64 << 20).contains(&size), "{size}");
}
