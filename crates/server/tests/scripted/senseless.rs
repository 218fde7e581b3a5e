//! No events and no requests, however senseless, panic the server or overflow a turn.
//!
//! The host checks every turn's size and form. Tests build with overflow checks.

use fastrand::Rng;
use sealkv_boundary::exchange::{ConnectionId, Event, Frames, MAX_LEN};
use sealkv_testkit::{Value, encode};

use crate::host::{Host, Peer, clock_event, open_policy, tls};

const PEERS: usize = 12;
const WORDS: &str = "a b big 0 1 -1 2 3 15 16 100 70000 4294967296 9223372036854775807 \
    -9223372036854775808 18446744073709551615 1.5 1e4932 -inf nan * [a- \\ nx xx gt lt get ex px \
    exat pxat keepttl persist count match type db replace len idx id auth setname lib-name \
    withscores limit rev byscore bylex left right (1 [a + - default";

/// The server is still there for its keeper and for a new client.
fn check_alive(host: &mut Host) {
    host.provision(open_policy());
    let client = host.connect();
    assert_eq!(host.run(client, "PING"), Value::simple("PONG"));
}

fn junk(random: &mut Rng, most: usize) -> Vec<u8> {
    let mut bytes = vec![0; random.usize(..most) >> random.usize(..12)];
    random.fill(&mut bytes);
    bytes
}

fn requests(random: &mut Rng) -> Vec<u8> {
    let lines =
        ["GET big", "MULTI", "EXEC", "WATCH a", "SET a b PX 9", "AUTH x y", "RESET", "KEYS *"];
    match random.u8(..16) {
        0 => junk(random, 100),
        1 => encode(&[b"SET", &b"big"[..], &junk(random, 1_500_000)]),
        2 => b"*2\r\n$4\r\nECHO\r\n$200000\r\n".to_vec(),
        _ => format!("{}\r\n", random.choice(lines).unwrap()).repeat(random.usize(1..5)).into(),
    }
}

#[test]
fn random_events_on_real_connections() {
    for seed in 0..12 {
        fastrand::seed(seed);
        let mut random = Rng::with_seed(seed);
        let mut host = Host::serving(1, open_policy());
        let (config, mut frames) = (tls(None), Frames::default());
        for _ in 0..PEERS {
            host.connect();
        }
        for _ in 0..400 {
            frames.clear();
            host.clock = match random.u8(..100) {
                0 => random.u64(..) >> random.u32(1..64),
                _ => host.clock + random.u64(..40),
            };
            if random.u8(..10) > 0 {
                frames.event(Event::Clock(host.clock));
            }
            for _ in 0..random.usize(..12) {
                let at = random.usize(1..=PEERS);
                let (id, peer) = (at as ConnectionId, &mut host.peers[at]);
                match random.u8(..100) {
                    choice if choice == 0 || (peer.closed && choice < 50) => {
                        *peer = Peer::new(config.clone(), "localhost");
                        frames.event(Event::Open(id, &junk(&mut random, 100)));
                    }
                    1 => frames.event(Event::End(id)),
                    2 => frames.event(Event::Reset(id)),
                    3 => frames.event(Event::Data(id, &mut junk(&mut random, 30_000))),
                    4 => frames.event(Event::Clock(random.u64(..))),
                    5..10 => frames.event(Event::Stall(id)),
                    10..25 => frames.event(Event::Flow(id)),
                    // Whether or not the server has asked for a pause.
                    _ => {
                        peer.write(&requests(&mut random));
                        let len = peer.outbound.len().min(random.usize(..160_000));
                        frames.event(Event::Data(id, &mut peer.outbound[..len]));
                        peer.outbound.drain(..len);
                        peer.plaintext.clear();
                    }
                }
            }
            if random.u8(..30) == 0
                && let Some(byte) = random.choice(frames.bytes_mut())
            {
                *byte = random.u8(..);
            }
            host.turn(0, frames.bytes_mut());
            if random.u8(..8) == 0 {
                host.round();
            }
        }
        check_alive(&mut host);
    }
}

#[test]
fn turns_crammed_with_one_kind_of_event() {
    let mut host = Host::serving(1, open_policy());
    let hello = Peer::new(tls(None), "localhost").outbound;
    let mut frames = Frames::default();
    for kind in [0, 1, 2, 3, 4, 0, 5, 4] {
        frames.clear();
        frames.event(Event::Clock(host.clock));
        for id in 1_000.. {
            match kind {
                _ if frames.room() < 2 * hello.len() => break,
                0 => frames.event(Event::Open(id, b"")),
                1 => frames.event(Event::Data(id, &mut hello.clone())),
                2 => frames.event(Event::Stall(id)),
                3 => frames.event(Event::End(id)),
                4 => frames.event(Event::Reset(id)),
                _ => frames.event(Event::Data(id, &mut [22])),
            }
        }
        host.turn(0, frames.bytes_mut());
    }
    for fill in [0, 3, 0xff] {
        host.turn(0, &mut vec![fill; MAX_LEN]);
    }
    host.turn(0, &mut clock_event(u64::MAX));
    check_alive(&mut host);
}

#[test]
fn damaged_handshakes_end_only_their_own_connections() {
    let (mut host, mut random) = (Host::serving(1, open_policy()), Rng::with_seed(1));
    for _ in 0..300 {
        let id = host.open(tls(None), "localhost");
        if random.bool() {
            host.round();
        }
        let flight = &mut host.peers[id].outbound;
        let at = random.usize(..flight.len()) >> random.u8(..8);
        flight[at] ^= 1 << random.u8(..8);
        host.settle();
    }
    host.wait(10_200);
    check_alive(&mut host);
}

#[test]
fn a_handshake_that_never_ends_is_cut_off_even_if_it_comes_in_a_full_turn() {
    let mut host = Host::serving(1, open_policy());
    let busy = [(); 8].map(|()| host.connect());
    host.run(busy[0], "SETRANGE k 250000 v");
    for full in [false, true] {
        busy.iter().filter(|_| full).for_each(|&client| host.peers[client].write(b"GET k\r\n"));
        let id = host.open(tls(None), "localhost");
        let start_of_long_hello = [&[22, 3, 1, 40, 0, 1, 0, 0xff, 0][..], &[0; (40 << 8) - 4]];
        host.peers[id].outbound = start_of_long_hello.concat().repeat(2);
        host.settle();
        assert!(host.peers[id].closed, "{full}");
    }
}

#[test]
fn every_command_gives_one_reply_to_any_arguments() {
    let words: Vec<_> = WORDS.split_whitespace().chain(["", "x\r\n+OK\r\n", "\0"]).collect();
    for workers in [1, 2] {
        let mut random = Rng::with_seed(workers as u64);
        let mut host = Host::serving(workers, open_policy());
        let client = host.connect();
        let listed = host.run(client, "COMMAND LIST");
        // These end the connection, make it wait, or add to its replies.
        let skipped = [
            "quit",
            "shutdown",
            "auth",
            "hello",
            "wait",
            "waitaof",
            "client|reply",
            "client|kill",
            "client|pause",
            "monitor",
        ];
        let waiting = host.run(client, "ACL CAT blocking");
        let names = listed.items().iter().filter(|name| !waiting.items().contains(name));
        // These give a reply for each argument.
        let names = names.map(Value::text).filter(|name| !name.ends_with("subscribe"));
        let names = names.filter(|name| !skipped.contains(name));
        let names: Vec<_> = names.collect();
        for _ in 0..600 {
            let mut pipeline = Vec::new();
            for _ in 0..50 {
                let mut command: Vec<_> = random.choice(&names).unwrap().split('|').collect();
                for at in 0..random.usize(..6) {
                    let among = if at == 0 || random.bool() { 3 + 7 * at } else { words.len() };
                    command.push(words[random.usize(..among)]);
                }
                pipeline.extend(encode(&command));
            }
            assert_eq!(host.exchange(client, &pipeline).len(), 50, "{}", pipeline.escape_ascii());
            assert_eq!(host.peers[client].plaintext, b"");
        }
    }
}
