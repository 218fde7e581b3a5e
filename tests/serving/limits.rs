//! The documented limits, at their edges.

use std::io::{BufRead, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use sealkv_testkit::{PATIENCE, Process, Server, Value, eventually, skip};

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
    assert_eq!(client.run("APPEND k v").error_word(), Some("ERR"));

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
fn ten_thousand_connections_are_served_and_no_more() {
    // Raises this process's soft limit on open files to its hard limit, which it then prints.
    let script = "prlimit --pid $0 --nofile=$(ulimit -Hn): && ulimit -Hn";
    let pid = std::process::id().to_string();
    let files = Process::output(Command::new("sh").args(["-c", script, &pid]));
    if files.trim().parse().is_ok_and(|files: usize| files < 10_500) {
        return skip("a process may not open 10,500 files here");
    }
    let server = Server::builder().workers(2).start();
    let (mut observer, config) = (server.client(), trusting(&server));
    let connect = |count| (0..count).map(|_| connect(&server, &config)).collect::<Vec<_>>();
    let mut clients = thread::scope(|scope| {
        let others = scope.spawn(|| connect(4_999));
        connect(5_000).into_iter().chain(others.join().unwrap()).collect::<Vec<_>>()
    });
    let refusal = Value::Error("ERR max number of clients reached".into());
    assert_eq!(server.client().receive(), refusal);
    clients.iter_mut().for_each(|client| client.write_all(b"INCR n\r\n").unwrap());
    let counts = clients.iter_mut().map(|client| Value::read(client).unwrap().integer());
    assert_eq!(counts.max(), Some(9_999));
    assert!(
        info(&mut observer, "enclave_memory_peak") < info(&mut observer, "enclave_memory_limit")
    );
}

fn trusting(server: &Server) -> Arc<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(server.ca()).unwrap()).unwrap();
    let builder = ClientConfig::builder_with_provider(sealkv_attest::tls_provider());
    let builder = builder.with_protocol_versions(&[&rustls::version::TLS13]).unwrap();
    Arc::new(builder.with_root_certificates(roots).with_no_client_auth())
}

/// With one descriptor, where the kit's client takes two.
fn connect(server: &Server, config: &Arc<ClientConfig>) -> impl BufRead + Write + use<> {
    let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, server.port())).unwrap();
    socket.set_nodelay(true).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut tls = ClientConnection::new(config.clone(), "localhost".try_into().unwrap()).unwrap();
    while tls.is_handshaking() {
        tls.complete_io(&mut socket).unwrap();
    }
    StreamOwned::new(tls, socket)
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
