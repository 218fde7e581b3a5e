//! Publishing, subscribing, and the events that commands raise.

use sealkv_testkit::{Client, Value};

use crate::command::Command;
use crate::generator::Generator;
use crate::pair::{Link, Pair};
use crate::rules::THEMES;
use crate::words::Words;

/// Sends `script` to both, and compares all that comes before the reply to a last `PING`.
#[track_caller]
fn converse(link: &mut Link<'_>, script: &str) -> Vec<Value> {
    let [ours, theirs] = link.both().map(|client| hear(client, script));
    assert_eq!(ours, theirs, "{script}");
    ours
}

fn hear(client: &mut Client, script: &str) -> Vec<Value> {
    let lines = script.split(';').filter(|line| !line.is_empty()).chain(["PING over"]);
    lines.for_each(|line| client.send(&Command::parse(line).0));
    let is_last =
        |reply: &Value| [Value::bulk("over"), Value::bulks(["pong", "over"])].contains(reply);
    std::iter::repeat_with(|| client.receive()).take_while(|reply| !is_last(reply)).collect()
}

#[test]
fn channels_patterns_and_shard_channels() {
    let Some(pair) = Pair::start(2) else { return };
    for protocol in [2, 3] {
        let (mut link, mut other) = (pair.link('a', protocol), pair.link('b', protocol));
        converse(&mut link, "UNSUBSCRIBE; PUNSUBSCRIBE; SUNSUBSCRIBE; UNSUBSCRIBE x y");
        converse(&mut link, "SUBSCRIBE a b a; PSUBSCRIBE a* [c-d]?; SSUBSCRIBE a; PING; GET a");
        converse(&mut link, "PING a b; ECHO a; MULTI; DISCARD; CLIENT GETNAME");
        other.run("PUBLISH a 1; PUBLISH b ''; PUBLISH cc 3; PUBLISH none 4; SPUBLISH a 5");
        other.run("SPUBLISH b 6; MULTI; PUBLISH a 7; PUBLISH ab 8; EXEC");
        assert_eq!(converse(&mut link, "").len(), 8);

        other.run("PUBSUB NUMSUB; PUBSUB NUMSUB a none; PUBSUB SHARDNUMSUB a b; PUBSUB NUMPAT");
        other.run("PUBSUB CHANNELS b*; PUBSUB SHARDCHANNELS; PUBSUB CHANNELS a b; PUBSUB x");
        assert_eq!(other.ours.run("PUBSUB CHANNELS"), Value::bulks(["a", "b"]));
        let listed = other.ours.run("CLIENT LIST TYPE pubsub");
        assert!(listed.text().contains(" flags=P db=0 sub=2 psub=2 ssub=1 "), "{listed:?}");

        converse(&mut link, "UNSUBSCRIBE a; UNSUBSCRIBE; PUNSUBSCRIBE a*; PUNSUBSCRIBE; GET a");
        converse(&mut link, "SUNSUBSCRIBE; GET a; MULTI; SUBSCRIBE a; SSUBSCRIBE a; EXEC");
        converse(&mut link, "PUBLISH a own; ECHO after; RESET; GET a");
        other.run("PUBLISH a 1; PUBSUB NUMPAT; PUBSUB CHANNELS");
    }
}

#[test]
fn replies_can_be_silenced_and_messages_cannot() {
    let Some(pair) = Pair::start(1) else { return };
    let (mut link, mut other) = (pair.link('a', 3), pair.link('b', 2));
    converse(&mut link, "CLIENT REPLY x; CLIENT REPLY SKIP; INCR n; INCR n; CLIENT REPLY ON");
    converse(&mut link, "CLIENT REPLY OFF; INCR n; NOSUCH; CLIENT REPLY SKIP; GET n; GET n; RESET");
    converse(&mut link, "CLIENT REPLY SKIP; BLPOP none 0.01; GET n");
    link.speak(3);
    for client in link.both() {
        client.send(&["CLIENT", "REPLY", "OFF"]);
        assert!(matches!(client.run("SUBSCRIBE a"), Value::Push(_)));
    }
    other.run("PUBLISH a heard");
    assert_eq!(converse(&mut link, "GET n; CLIENT REPLY ON").len(), 2);
}

#[test]
fn the_kinds_of_event_are_chosen() {
    let Some(pair) = Pair::start(2) else { return };
    let (mut link, mut listener) = (pair.link('a', 2), pair.link('l', 2));
    converse(&mut listener, "PSUBSCRIBE __key*");
    link.run("CONFIG SET notify-keyspace-events Q");
    for letters in ["KEA", "K$", "Elg", "A", "Em", "En", "KEx", "''"] {
        link.run(&format!("CONFIG SET notify-keyspace-events {letters}"));
        link.run("CONFIG GET notify-keyspace-events; SELECT 3; SET k v; SET k w; RPUSH l x");
        link.run("GET none; HGET none f; LPOP l; PEXPIRE k 1");
        let is_gone = |client: &mut Client| client.run("DBSIZE").integer() == 0;
        sealkv_testkit::eventually("the key expires", || {
            link.both().into_iter().all(is_gone).then_some(())
        });
        let heard = converse(&mut listener, "");
        assert_eq!(heard.is_empty(), ["A", "''"].contains(&letters), "{letters}");
    }
}

#[test]
fn random_commands_raise_the_peers_events() {
    let Some(pair) = Pair::start(2) else { return };
    let (mut listener, mut heard) = (pair.link('l', 2), 0);
    let mut differences = std::collections::BTreeMap::new();
    listener.run("CONFIG SET notify-keyspace-events AEn");
    converse(&mut listener, "PSUBSCRIBE __keyevent*");
    for (seed, theme) in THEMES.iter().enumerate() {
        let words = Words::new(seed as u64, theme.families.to_vec(), [0, 14]);
        let rules = theme.rules.iter().chain(crate::rules::COMMON).copied();
        let (mut generator, mut link) = (Generator::new(words, rules), pair.link('a', 2));
        for _ in 0..700 {
            let command = generator.next();
            // The check of a draw changes the peer, and Redis keeps a key that is set in the past.
            let is_stale = command.is("SET") && (command.has("EXAT") || command.has("PXAT"));
            if command.is("SPOP MULTI") || is_stale || !link.can_check(&command) {
                continue;
            }
            link.check(&command);
            let [ours, theirs] = listener.both().map(|client| {
                let event = |it: &Value| it.items()[2..].to_vec();
                hear(client, "").iter().map(event).collect::<Vec<_>>()
            });
            if ours != theirs {
                differences.insert(command.name(), format!("{command}: {ours:?} and {theirs:?}"));
            }
            heard += ours.len();
        }
    }
    assert!(differences.is_empty(), "{differences:#?}");
    assert!(heard > 1000, "{heard}");
}
