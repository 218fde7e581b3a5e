//! Client-side caching. `crates/server/tests/scripted/tracking.rs` has what Valkey does not promise.

use crate::pair::{Link, Pair};

/// The next thing that both send unasked.
#[track_caller]
fn hear(link: &mut Link<'_>) -> String {
    let [ours, theirs] = link.both().map(|client| client.receive());
    assert_eq!(ours, theirs);
    format!("{ours:?}")
}

#[test]
fn modes_are_set_and_refused_alike() {
    let Some(pair) = Pair::start(1) else { return };
    let steps = "TRACKING x; TRACKING on x; TRACKING on REDIRECT 999; TRACKING on PREFIX a; TRACKING on OPTIN OPTOUT; CACHING yes; \
        TRACKING on BCAST OPTIN; TRACKING on BCAST PREFIX a PREFIX ab; TRACKING on BCAST PREFIX a NOLOOP; \
        TRACKING on BCAST PREFIX ab; TRACKING on; TRACKING off; TRACKING on BCAST; TRACKING off; TRACKING on OPTIN; \
        TRACKING on OPTOUT; CACHING no; CACHING x; CACHING yes; TRACKING on; TRACKING off; TRACKING on OPTOUT; CACHING no";
    for mut link in [2, 3].map(|protocol| pair.link('a', protocol)) {
        for step in steps.split(';') {
            link.run(&format!("CLIENT {step}; CLIENT TRACKINGINFO; CLIENT GETREDIR"));
        }
        link.run("RESET; CLIENT GETREDIR");
    }
}

#[test]
fn what_was_read_is_invalidated_once_however_it_changes() {
    let Some(pair) = Pair::start(3) else { return };
    let (mut reader, mut writer) = (pair.link('r', 3), pair.link('w', 2));
    reader.run("CLIENT TRACKING ON");
    for change in [
        "SET k v",
        "APPEND k v",
        "RENAME k other",
        "HSET k a 1 b 2",
        "HEXPIRE k 900 FIELDS 1 a",
        "PEXPIRE k 900000",
    ] {
        reader.run("EXISTS k");
        writer.run(change);
        assert!(hear(&mut reader).contains("\"k\""), "{change}");
    }
    writer.run("DEL k; SET soon v PX 300; HSETEX hash PX 900 FIELDS 1 a 1");
    reader.run("EVAL return(redis.call('GET',KEYS[1])) 1 soon; HGETALL hash");
    assert!(hear(&mut reader).contains("soon") && hear(&mut reader).contains("hash"));
    writer.run("FLUSHDB");
    assert!(!hear(&mut reader).contains("hash"));
    reader.run("MULTI; GET own; SET own 1; EXEC");
    assert!(hear(&mut reader).contains("own"));
}

#[test]
fn only_what_each_mode_covers_is_invalidated() {
    let Some(pair) = Pair::start(2) else { return };
    let mut writer = pair.link('w', 2);
    for reads in [
        "CLIENT TRACKING ON OPTIN; GET no; CLIENT CACHING YES; MULTI; PTTL other; GET yes; EXEC; GET no",
        "CLIENT TRACKING ON OPTOUT; CLIENT CACHING NO; GET no; GET yes",
        "CLIENT TRACKING ON NOLOOP; GET no; SET no own; GET yes",
        "CLIENT TRACKING ON BCAST PREFIX y NOLOOP; SET yours 1",
    ] {
        let mut reader = pair.link('r', 3);
        reader.run(reads);
        writer.run("SET no 1; SET yes 1");
        assert!(hear(&mut reader).contains("yes"), "{reads}");
        reader.run("PING");
    }
}

#[test]
fn invalidations_go_to_another_connection_until_that_ends() {
    let Some(pair) = Pair::start(2) else { return };
    let (mut reader, mut listener) = (pair.link('r', 3), pair.link('l', 2));
    let ids = listener.both().map(|client| client.run("CLIENT ID").integer());
    listener.run("SUBSCRIBE __redis__:invalidate");
    for (client, id) in reader.both().into_iter().zip(ids) {
        client.run(&format!("CLIENT TRACKING ON REDIRECT {id}"));
    }
    reader.run("GET k; SET k v");
    assert!(hear(&mut listener).contains("__redis__:invalidate"));
    let mut writer = pair.link('w', 2);
    reader.run("GET k");
    writer.run("CLIENT KILL TYPE pubsub; SET k w");
    for (client, id) in reader.both().into_iter().zip(ids) {
        let push = client.receive();
        assert_eq!(
            (push.items()[0].text(), push.items()[1].integer()),
            ("tracking-redir-broken", id)
        );
    }
}
