//! Flow control: nobody's reply is lost, and nobody holds more than a share.

use sealkv_boundary::exchange::Event;
use sealkv_testkit::{Value, encode};

use crate::host::{Host, Id, open_policy};

const BUDGET_USED: &str = "enclave_client_memory_used";
/// A worker's two spare buffers may each stay at twice their first size.
const SPARE_GROWTH: usize = 2 * (96 << 10);

fn with_value(len: usize) -> (Host, Id, Vec<u8>) {
    let mut host = Host::serving(1, open_policy());
    let client = host.connect();
    let value: Vec<_> = (0..len).map(|at| (at % 251) as u8).collect();
    assert_eq!(host.call(client, &[b"SET", &b"k"[..], &value]), Value::ok());
    (host, client, value)
}

#[test]
fn a_client_that_does_not_read_is_slowed_and_loses_nothing() {
    let (mut host, other, value) = with_value(500);
    let (before, deaf) = (host.info(other, BUDGET_USED), host.connect());
    host.peers[deaf].deaf = true;
    host.exchange(deaf, &b"GET k\r\nINCR n\r\n".repeat(40_000));
    assert!(host.peers[deaf].paused && host.peers[deaf].outbound.len() > 400_000);
    assert!(host.peers[deaf].inbound.len() < 1 << 20);
    assert!(host.info(other, BUDGET_USED) < before + (1 << 20));

    host.peers[deaf].deaf = false;
    let expected = (1..=40_000).flat_map(|n| [Value::bulk(&value), Value::Integer(n)]);
    assert!(host.exchange(deaf, b"").into_iter().eq(expected));
}

#[test]
fn a_large_reply_waits_outside_the_enclave_and_shows_one_moment() {
    let (mut host, other, value) = with_value(4 << 20);
    let (before, deaf) = (host.info(other, BUDGET_USED), host.connect());
    host.peers[deaf].deaf = true;
    host.exchange(deaf, b"MGET k k k\r\n");
    assert!(host.info(other, BUDGET_USED) < before + (2 << 20));
    host.run(other, "SET k changed");
    host.peers[deaf].deaf = false;
    assert!(host.exchange(deaf, b"") == [Value::bulks([&value; 3])]);
}

#[test]
fn a_half_closed_peer_gets_every_reply() {
    let (mut host, _, value) = with_value(100_000);
    for (close_notify, deaf) in [(false, false), (false, true), (true, false), (true, true)] {
        let client = host.connect();
        let peer = &mut host.peers[client];
        peer.write(&[&b"GET k\r\n".repeat(40)[..], b"*2\r\n$3\r\nDEL\r\n$1\r\nk"].concat());
        if close_notify {
            peer.tls.send_close_notify();
            peer.flush();
        }
        (peer.ending, peer.deaf) = (!close_notify, deaf);
        host.settle();
        host.peers[client].deaf = false;
        host.settle();
        assert!(host.peers[client].replies() == vec![Value::bulk(&value); 40]);
        assert!(host.peers[client].closed);
    }
}

#[test]
fn more_replies_than_a_turn_holds_all_arrive() {
    let (mut host, _, value) = with_value(200_000);
    let clients = [(); 40].map(|()| host.connect());
    clients.iter().for_each(|&client| host.peers[client].write(&b"GET k\r\n".repeat(3)));
    host.settle();
    for client in clients {
        assert!(host.peers[client].replies() == vec![Value::bulk(&value); 3]);
        assert!(!host.peers[client].paused);
    }
}

#[test]
fn clients_that_fill_every_turn_do_not_starve_the_queue() {
    let (mut host, _, value) = with_value(240_000);
    let (busy, last) = ([(); 6].map(|()| host.connect()), host.connect());
    host.peers[last].write(b"GET k\r\n");
    for _ in 0..5 {
        busy.iter().for_each(|&client| host.peers[client].write(b"GET k\r\n"));
        host.round();
    }
    assert!(host.peers[last].replies() == [Value::bulk(value)]);
}

#[test]
fn a_stream_cut_anywhere_gives_the_same_replies() {
    let (mut host, client, value) = with_value(300);
    host.peers[client].write(&[&encode(&["GET", "k"])[..], b"\r\nECHO 'a b'\r\n"].concat());
    host.peers[client].tls.refresh_traffic_keys().unwrap();
    b"PING\r\n".iter().for_each(|&byte| host.peers[client].write(&[byte]));
    for byte in std::mem::take(&mut host.peers[client].outbound) {
        host.peers[client].outbound.push(byte);
        host.settle();
    }
    let expected = [Value::bulk(value), Value::bulk("a b"), Value::simple("PONG")];
    assert_eq!(host.peers[client].replies(), expected);
}

#[test]
fn a_large_request_that_stops_arriving_gives_up_its_memory() {
    let (mut host, other, _) = with_value(1);
    let (before, client) = (host.info(other, BUDGET_USED), host.connect());
    let request = encode(&["SET", "k", &"v".repeat(4 << 20)]);
    host.exchange(client, &request[..1000]);
    assert!(host.info(other, BUDGET_USED) > before + (4 << 20));
    host.wait(30_200);
    assert!(host.info(other, BUDGET_USED) < before + SPARE_GROWTH);
    let replies = host.exchange(client, &[&request[1000..], b"STRLEN k\r\n"].concat());
    assert_eq!((replies[0].error_word(), &replies[1..]), (Some("ERR"), &[Value::Integer(1)][..]));
}

#[test]
fn a_request_that_the_server_held_back_is_not_dropped() {
    let (mut host, client, value) = with_value(2 << 20);
    host.peers[client].deaf = true;
    host.exchange(client, &[encode(&["GET", "k"]), encode(&[b"SET", &b"j"[..], &value])].concat());
    host.wait(45_000);
    host.peers[client].deaf = false;
    assert!(host.exchange(client, b"") == [Value::bulk(value), Value::ok()]);
}

#[test]
fn the_budget_returns_however_connections_end() {
    let (mut host, other, value) = with_value(3 << 20);
    let before = host.info(other, BUDGET_USED);
    let half_sent = &encode(&[b"SET", &b"j"[..], &value])[..1 << 20];
    let watches = format!("WATCH {}\r\n", "a b c ".repeat(5_000));
    let queued = [b"CLIENT SETNAME name\r\nMULTI\r\n", &b"SET a b\r\n".repeat(20_000)[..]].concat();
    for bytes in [half_sent, watches.as_bytes(), &queued, b"MGET k k\r\n", b"*1\r\n?"].repeat(8) {
        let client = host.connect();
        host.peers[client].deaf = true;
        host.exchange(client, bytes);
        host.open_silent();
    }
    assert!(host.info(other, BUDGET_USED) > before + (30 << 20));
    (other + 1..host.peers.len()).for_each(|id| host.tell(id, Event::Reset));
    host.settle();
    assert!(host.info(other, BUDGET_USED) <= before + SPARE_GROWTH);
    assert_eq!(host.info(other, "connected_clients"), 1);

    // What is left is the worker's, so a second round adds nothing.
    let (before, client) = (host.info(other, BUDGET_USED), host.connect());
    host.exchange(client, b"CLIENT SETNAME name\r\nWATCH a\r\nMULTI\r\nGET a\r\nQUIT\r\n");
    assert_eq!(host.info(other, BUDGET_USED), before);
}
