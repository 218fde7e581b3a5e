//! Connections that are many, rude or slow.

use std::fs;
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::process::Command;
use std::thread;

use sealkv_testkit::{Process, Server, Value, encode, eventually};
use tempfile::tempdir;

use crate::dev;

fn open_files(server: &Server) -> usize {
    fs::read_dir(format!("/proc/{}/fd", server.process().id())).unwrap().count()
}

#[test]
fn every_worker_serves_the_same_store() {
    let server = Server::builder().workers(16).start();
    thread::scope(|scope| {
        for _ in 0..32 {
            let mut client = server.client();
            scope.spawn(move || client.pipeline(vec![["INCR", "count"]; 2_000]));
        }
    });
    assert_eq!(server.client().run("GET count"), Value::bulk("64000"));
}

#[test]
fn a_client_may_write_a_long_pipeline_before_it_reads() {
    // About 32 MiB each way: far more than the sockets hold.
    const COUNT: usize = 32 << 10;
    let server = Server::start();
    let mut client = server.client();
    let text = |n: usize| format!("{n:01000}");
    client.send_raw(&(0..COUNT).flat_map(|n| encode(&["ECHO", &text(n)])).collect::<Vec<_>>());
    (0..COUNT).for_each(|n| assert_eq!(client.receive(), Value::bulk(text(n))));
}

#[test]
fn a_client_that_does_not_read_is_held_back_and_then_served_in_full() {
    const COUNT: usize = 200;
    let server = Server::start();
    let (mut slow, mut other) = (server.client(), server.client());
    let value = vec![b'v'; 1 << 20];
    assert_eq!(slow.call(&[&b"SET"[..], b"big", &value]), Value::ok());
    slow.send_raw(&b"GET big\r\nINCR served\r\n".repeat(COUNT));

    let mut served = || other.run("INCRBY served 0").integer();
    eventually("the host's buffer to fill", || (served() >= 64).then_some(()));
    // Each of these is a turn, in which the slow client would get more if it were not stalled.
    assert!((0..2 * COUNT).all(|_| served() < 128));
    for count in 1..=COUNT {
        assert!(slow.receive().bytes() == value);
        assert_eq!(slow.receive(), Value::Integer(count as i64));
    }
}

#[test]
fn a_protocol_error_reaches_a_client_that_keeps_writing() {
    let server = Server::start();
    let mut client = server.client();
    client.send_raw(&[&b"*1\r\n!oops\r\n"[..], &vec![b'x'; 16 << 20]].concat());
    assert!(matches!(client.receive(), Value::Error(text) if text.contains("Protocol error")));
    assert!(client.is_closed());
}

#[test]
fn a_client_that_shuts_its_side_still_gets_its_replies() {
    let server = Server::start();
    let mut client = server.client();
    client.send_raw(&b"INCR n\r\n".repeat(1_000));
    client.socket().shutdown(Shutdown::Write).unwrap();
    (1..=1_000).for_each(|n| assert_eq!(client.receive(), Value::Integer(n)));
    assert!(client.is_closed());
}

#[test]
fn the_file_limit_is_raised() {
    let dir = tempdir().unwrap();
    let dev = dev(dir.path());
    let mut limited = Command::new("prlimit");
    limited.arg("--nofile=100:1000").arg(dev.get_program()).args(dev.get_args());
    let process = Process::spawn(limited.args(["--port", "0"]));
    process.wait_for("redis-cli ");
    let limits = fs::read_to_string(format!("/proc/{}/limits", process.id())).unwrap();
    let files = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    assert_eq!(files.split_whitespace().collect::<Vec<_>>(), ["1000", "1000", "files"]);
}

#[test]
fn a_server_out_of_descriptors_serves_on_and_recovers() {
    let server = Server::start();
    let mut client = server.client();
    let (pid, limit) = (server.process().id(), open_files(&server) + 20);
    Process::output(Command::new("prlimit").args([format!("--pid={pid}"), format!("-n{limit}")]));

    let connect = |_| TcpStream::connect((Ipv4Addr::LOCALHOST, server.port())).unwrap();
    let crowd: Vec<_> = (0..50).map(connect).collect();
    eventually("all but the spare ones to be taken", || {
        (open_files(&server) >= limit - 8).then_some(())
    });
    assert_eq!(client.run("SET still served"), Value::ok());

    drop(crowd);
    assert_eq!(server.client().run("GET still"), Value::bulk("served"));
    eventually("the sockets to be freed", || (open_files(&server) <= limit - 16).then_some(()));
}
