//! A keeper that is told to stop.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use rustls::{ServerConnection, StreamOwned};
use sealkv_attest::Key;
use sealkv_protocol::message::{self, ToEnclave, ToKeeper};
use sealkv_protocol::record::Commit;
use sealkv_testkit::{PATIENCE, Process, Value};

use crate::support::{Owner, evidence, showing, when_unlocked};

/// Plays the enclave, so that a test decides what is in flight.
struct MockEnclave {
    tls: StreamOwned<ServerConnection, TcpStream>,
    inbox: Vec<u8>,
}

impl MockEnclave {
    /// Starts a keeper, lets it attend, and tells it to stop.
    fn with_leaving_keeper(signal: &str) -> (Self, Process, Owner) {
        let owner = Owner::init(&["--allow-simulated", "--mrenclave", &"0".repeat(64)]);
        let (key, listener) = (Key::generate().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        let config = showing(evidence(&key, &owner.identity(), |_| {}), &key);
        let keeper = owner.keeper(listener.local_addr().unwrap().port());
        keeper.wait_for("keeping store");
        let socket = listener.accept().unwrap().0;
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let tls = StreamOwned::new(ServerConnection::new(config).unwrap(), socket);
        let mut enclave = Self { tls, inbox: Vec::new() };

        assert!(matches!(enclave.receive(), Some(ToEnclave::Provision { .. })));
        enclave.send(&ToKeeper::Provisioned { term: None });
        assert!(matches!(enclave.receive(), Some(ToEnclave::Start { .. })));
        keeper.signal(signal);
        assert!(matches!(enclave.receive(), Some(ToEnclave::Leaving)));
        (enclave, keeper, owner)
    }

    fn send(&mut self, message: &ToKeeper) {
        self.tls.write_all(&message::encode(message).unwrap()).unwrap();
    }

    /// The next message but for requests for figures and lists of hosts or slots, or none once the keeper has hung up.
    fn receive(&mut self) -> Option<ToEnclave> {
        loop {
            if let Some((message, len)) = message::decode(&self.inbox).unwrap() {
                self.inbox.drain(..len);
                if !matches!(
                    message,
                    ToEnclave::Report | ToEnclave::Hosts { .. } | ToEnclave::Slots(_)
                ) {
                    return Some(message);
                }
            } else {
                let mut more = [0; 4096];
                let len = self.tls.read(&mut more).ok().filter(|&len| len > 0)?;
                self.inbox.extend(&more[..len]);
            }
        }
    }
}

#[test]
fn a_keeper_that_is_told_to_stop_first_finishes_the_commits_in_flight() {
    let (mut enclave, keeper, _owner) = MockEnclave::with_leaving_keeper("TERM");
    enclave.send(&ToKeeper::Commit(Commit::default()));
    assert!(matches!(enclave.receive(), Some(ToEnclave::Committed { .. })));
    enclave.send(&ToKeeper::Challenge([7; 16]));
    assert!(matches!(enclave.receive(), Some(ToEnclave::Heartbeat { .. })));
    enclave.send(&ToKeeper::Drained);
    assert!(enclave.receive().is_none());
    assert_eq!(keeper.exit_code(), 0);
    keeper.wait_for("no write in flight");
}

#[test]
fn an_enclave_that_never_drains_does_not_hold_the_keeper() {
    let (mut enclave, keeper, _owner) = MockEnclave::with_leaving_keeper("INT");
    assert!(enclave.receive().is_none());
    assert_eq!(keeper.exit_code(), 0);
    keeper.wait_for("did not drain in time");
}

#[test]
fn a_keeper_with_no_enclave_just_stops() {
    let store = Owner::new().deploy();
    store.relay.cut();
    store.keeper.wait_for("no connection");
    store.keeper.signal("TERM");
    assert_eq!(store.keeper.exit_code(), 0);
    store.keeper.wait_for("the keeper has stopped");
}

#[test]
fn a_store_serves_again_under_the_next_keeper() {
    let mut store = Owner::new().deploy();
    let mut client = store.admin();
    assert_eq!(client.run("INCR jobs"), Value::Integer(1));
    store.keeper.signal("TERM");
    assert_eq!(store.keeper.exit_code(), 0);
    store.keeper.wait_for("no write in flight");
    store.keeper = store.owner.keeper(store.relay.port());
    store.keeper.wait_for("resumed the enclave");
    assert_eq!(when_unlocked(&mut client, "INCR jobs"), Value::Integer(2));
}
