//! Transactions across connections. The generator meets these cases by chance; here they are sure.

use std::thread;

use sealkv_testkit::{Server, Value, eventually};

use crate::pair::Pair;

#[test]
fn a_watch_notices_changes_and_nothing_else() {
    let Some(pair) = Pair::start(3) else { return };
    #[rustfmt::skip]
    let cases = [
        ("SET k 1", true), ("APPEND k ''", true), ("INCRBY k 0", true), ("DEL k; SET k 1", true),
        ("EXPIRE k 1000", true), ("RENAME k other", true), ("SET other 1; RENAME other k", true),
        ("MOVE k 1", true), ("FLUSHDB", true), ("FLUSHALL", true), ("SET missing 1; DEL missing", true),
        ("SELECT 1; SET k 2; COPY k k DB 0 REPLACE", true),
        ("GET k", false), ("SET k 2 NX", false), ("DEL missing", false), ("PERSIST k", false),
        ("GETEX k PERSIST", false), ("SETRANGE k 0 ''", false), ("RENAME k k", false),
        ("COPY k other", false), ("EXPIRE k 1000 XX", false), ("INCRBY k x", false),
        ("SELECT 1; SET k 2; FLUSHDB", false),
    ];
    for protocol in [2, 3] {
        let [mut watcher, mut other] = ['a', 'b'].map(|name| pair.link(name, protocol));
        for (script, aborts) in cases {
            watcher.run("FLUSHALL; SET k 1; WATCH k missing; MULTI; SET done 1");
            other.run(&format!("SELECT 0; {script}"));
            assert_eq!(!matches!(watcher.run("EXEC"), Value::Array(_)), aborts, "{script}");
            watcher.check_database();
        }
        for ending in
            ["UNWATCH", "MULTI; DISCARD", "MULTI; EXEC", "MULTI; NOSUCH; EXEC", "MULTI; EXEC x"]
        {
            watcher.run(&format!("WATCH k; {ending}"));
            other.run("SELECT 0; SET k 3");
            assert_eq!(watcher.run("MULTI; GET k; EXEC"), Value::bulks(["3"]), "{ending}");
        }
    }
}

#[test]
fn a_watched_key_that_expires_aborts_the_transaction() {
    let server = Server::start();
    let [mut watcher, mut other] = [(); 2].map(|()| server.client());
    eventually("a watch that began in time", || {
        watcher.run("UNWATCH");
        watcher.run("SET k v PX 100");
        watcher.run("WATCH k");
        (watcher.run("EXISTS k").integer() == 1).then_some(())
    });
    eventually("the key to expire", || other.run("KEYS k").items().is_empty().then_some(()));
    watcher.run("MULTI");
    assert_eq!(watcher.run("EXEC"), Value::NullArray);
}

#[test]
fn racing_transactions_lose_no_update_and_show_no_half() {
    const CLIENTS: i64 = 4;
    const STEPS: i64 = 100;
    let server = Server::builder().workers(3).start();
    let keys = ["a", "b", "c", "d", "e", "f"];
    let race = || {
        let (mut client, mut done) = (server.client(), 0);
        while done < STEPS {
            client.run("WATCH a");
            let seen = client.call(&[&["MGET"][..], &keys].concat());
            assert!(seen.items().iter().all(|value| *value == seen.items()[0]), "{seen:?}");
            let next = (seen.items()[0].text().parse::<i64>().unwrap() + 1).to_string();
            client.run("MULTI");
            client.pipeline(keys.map(|key| ["SET", key, &next]));
            done += i64::from(client.run("EXEC") != Value::NullArray);
        }
    };
    server.client().pipeline(keys.map(|key| ["SET", key, "0"]));
    thread::scope(|scope| (0..CLIENTS).for_each(|_| _ = scope.spawn(race)));
    assert_eq!(server.client().run("GET f"), Value::bulk((CLIENTS * STEPS).to_string()));
}
