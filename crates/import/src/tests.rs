//! Imports whose replies pass the memory limit. The limit is lowered so that little data is needed,
//! and a second Valkey stands in for the store.

use sealkv_testkit::{Valkey, Value};

use super::*;

const REPLY_BYTES: usize = 100_000;

async fn open(valkey: &Valkey) -> Connection {
    let url = format!("redis://:secret@127.0.0.1:{}", valkey.port());
    let server = Server::new(Side::Source, &Endpoint { url, ..Endpoint::default() }).unwrap();
    Connection::open(server, Limits { reply_bytes: REPLY_BYTES, ..Limits::DEFAULT }).await.unwrap()
}

#[tokio::test]
async fn replies_beyond_the_limit_are_read_again_in_smaller_chunks() {
    let Some((source, store)) = Valkey::start().zip(Valkey::start()) else { return };
    let (mut from, mut to) = (source.client(), store.client());
    // Each new connection must log in and select the database again.
    for client in [&mut from, &mut to] {
        assert_eq!(client.run("CONFIG SET requirepass secret"), Value::ok());
        assert_eq!(client.run("SELECT 3"), Value::ok());
    }
    // The first chunk of each list fits, so part of it is in the store when a chunk does not.
    for (key, len) in [("list", REPLY_BYTES / 3), ("too long", REPLY_BYTES)] {
        from.pipeline((0..1100).map(|n| ["RPUSH".into(), key.into(), n.to_string()]));
        from.pipeline((0..4).map(|n| ["RPUSH".into(), key.into(), n.to_string().repeat(len)]));
    }
    from.run("SET short 1");

    let (options, mut out) = (Options { max_rounds: 2, ..Options::default() }, Vec::new());
    let slots = sealkv_policy::slots::Slots::from_fn(|_| true);
    let share = Share { slots, from_cluster: false, to_cluster: false, has_libraries: true };
    let reader = Reader::source(open(&source).await).await.unwrap();
    let importer =
        Importer::new(Source::Server(reader.into()), open(&store).await, &options, share, &mut out);
    let report = importer.run().await.unwrap();

    let out = String::from_utf8(out).unwrap();
    assert_eq!((report.matched, report.failed), (2, 1), "{out}");
    assert!(out.starts_with("db 3 \"too long\": too large"), "{out}");
    assert_eq!(to.run("KEYS *").sorted(), Value::bulks(["list", "short"]));
    assert!(to.run("LRANGE list 0 -1") == from.run("LRANGE list 0 -1"));
}
