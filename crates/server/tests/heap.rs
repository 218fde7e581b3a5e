//! The budgets cover what is really allocated. The meter is the process's, so this is one test.

mod host;

use std::sync::Arc;

use sealkv_attest::{EVIDENCE_NAME, Key};
use sealkv_boundary::exchange::Event;
use sealkv_boundary::meter::MeteredAllocator;
use sealkv_testkit::encode;

use host::{Host, Id, open_policy, tls};

#[global_allocator]
static ALLOCATOR: MeteredAllocator = MeteredAllocator;

const COUNT: usize = 200;

/// Puts many connections in one state, and compares what they take with what they are charged.
fn check(state: &str, prepare: impl Fn(&mut Host) -> Id) {
    let mut host = Host::serving(1, open_policy());
    let observer = host.connect();
    host.run(observer, "SETRANGE k 100000 v");
    let measure = |host: &mut Host| {
        let charged = host.info(observer, "enclave_client_memory_used") as isize;
        (host.heap_used, charged)
    };
    // The first pays for whatever is made once.
    prepare(&mut host);
    let before = measure(&mut host);
    let ids = [(); COUNT].map(|()| prepare(&mut host));
    let after = measure(&mut host);
    assert!(ids.iter().all(|&id| !host.peers[id].closed), "{state}");
    let [taken, charged] = [after.0 - before.0, after.1 - before.1].map(|all| all / COUNT as isize);
    println!("{state}: {taken} bytes taken, {charged} charged");
    // An eighth is for the allocator's own headers, which the meter does not see.
    assert!(taken > 0 && taken + taken / 8 <= charged, "{state}");

    ids.iter().for_each(|&id| host.tell(id, Event::Reset));
    host.settle();
    let left = measure(&mut host).0 - before.0;
    assert!(left < 16 << 10, "{state}: {left} bytes were not freed");
}

fn answered(host: &mut Host, config: Arc<rustls::ClientConfig>, name: &str) -> Id {
    let id = host.open(config, name);
    host.round();
    host.peers[id].withheld = true;
    id
}

#[test]
fn connections_take_no_more_than_they_are_charged() {
    let key = Key::generate().unwrap();
    let certified = tls(Some((&key, &key)));
    let mut verbose = (*certified).clone();
    verbose.alpn_protocols = vec![vec![b'x'; 250]; 55];
    let verbose = Arc::new(verbose);
    let after = |bytes: Vec<u8>| {
        move |host: &mut Host| {
            let id = host.connect();
            host.exchange(id, &bytes);
            id
        }
    };

    check("silent", Host::open_silent);
    check("hello answered", |host| answered(host, tls(None), "localhost"));
    check("evidence shown", |host| answered(host, tls(None), EVIDENCE_NAME));
    check("long hello answered", |host| answered(host, verbose.clone(), "localhost"));
    check("all but the last byte of a handshake", |host| {
        let id = answered(host, verbose.clone(), EVIDENCE_NAME);
        (host.peers[id].withheld, _) = (false, host.peers[id].outbound.pop());
        id
    });
    check("connected", Host::connect);
    check("connected with a certificate", |host| host.connect_with(certified.clone()));
    check("after requests", after(b"HELLO 3 SETNAME name\r\nGET k\r\nMULTI\r\nGET a\r\n".to_vec()));
    let named = |name: &'static str, last: &'static [&str]| {
        move |host: &mut Host| {
            let names = (0..50).map(|number| format!("{}:{number}", host.peers.len()));
            let words =
                [name.into()].into_iter().chain(names).chain(last.iter().map(|&it| it.into()));
            after(encode(&words.collect::<Vec<_>>()))(host)
        }
    };
    check("watching", named("WATCH", &[]));
    check("subscribed", named("SUBSCRIBE", &[]));
    check("waiting", named("BLPOP", &["0"]));
    check("waiting for one key", after(b"BLMOVE from to LEFT LEFT 0\r\n".to_vec()));
}
