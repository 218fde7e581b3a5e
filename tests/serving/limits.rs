//! The documented limits, at their edges.

use std::time::Duration;

use sealkv_testkit::{Server, Value, eventually};

use crate::info;

#[test]
fn a_key_may_have_64_kib() {
    let server = Server::start();
    let mut client = server.client();
    let (longest, too_long) = ("k".repeat(64 << 10), "k".repeat((64 << 10) + 1));
    assert_eq!(client.call(&["SET", &longest, "v"]), Value::ok());
    let refusal = Value::Error("ERR key is longer than 64 KiB".into());
    assert_eq!(client.call(&["SET", &too_long, "v"]), refusal);
    assert_eq!(client.call(&["MSET", "a", "v", &too_long, "v"]), refusal);
    assert_eq!(client.call(&["RENAME", &longest, &too_long]), refusal);
    assert!(client.run("KEYS *") == Value::bulks([longest]));
}

#[test]
fn a_value_may_have_32_mib_and_a_longer_one_is_refused_before_it_is_sent() {
    let server = Server::start();
    let mut client = server.client();
    let value: Vec<_> = (0..32 << 20).map(|at| (at % 251) as u8).collect();
    assert_eq!(client.call(&[b"SET", &b"k"[..], &value]), Value::ok());
    assert_eq!(client.run("SETRANGE k 67108864 v").error_word(), Some("ERR"));

    client.send_raw(b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$33554433\r\n");
    assert_eq!(client.receive(), Value::Error("ERR value is longer than 32 MiB".into()));
    client.send_raw(&value);
    client.send_raw(b"v\r\n");
    assert!(client.run("GET k").bytes() == value);
}

#[test]
fn a_connection_beyond_the_limit_is_told_why_and_gets_in_later() {
    let server = Server::builder().workers(2).setting("max_clients = 3").start();
    let mut clients = Vec::from([(); 3].map(|()| server.client()));
    let mut extra = server.client();
    assert_eq!(extra.receive(), Value::Error("ERR max number of clients reached".into()));
    assert!(extra.is_closed());
    clients.pop();
    eventually("a free place", || {
        (info(&mut clients[0], "connected_clients") == 2.0).then_some(())
    });
    assert_eq!(server.client().run("PING"), Value::simple("PONG"));
}

#[test]
fn a_client_that_does_not_read_is_slowed_and_others_are_not() {
    let server = Server::start();
    let (mut other, mut deaf) = (server.client(), server.client());
    other.call(&["SET", "k", &"v".repeat(1_000)]);
    let before = info(&mut other, "enclave_client_memory_used");
    // Until the sockets' buffers are full, and the server has stopped reading.
    deaf.socket().set_write_timeout(Some(Duration::from_millis(500))).unwrap();
    let requests = b"GET k\r\nINCR n\r\n".repeat(1_000);
    assert!((0..20_000).any(|_| deaf.try_send_raw(&requests).is_err()), "it took 300 MB");
    assert!(info(&mut other, "enclave_client_memory_used") < before + 1e6);

    // Once it reads, the server goes on from where it had stopped.
    let ran: i64 = other.run("GET n").text().parse().unwrap();
    deaf.socket().set_write_timeout(Some(Duration::from_millis(1))).unwrap();
    for count in 1..ran + 2_000 {
        assert_eq!((deaf.receive().bytes().len(), deaf.receive()), (1_000, Value::Integer(count)));
    }
}
