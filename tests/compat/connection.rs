//! Commands about the connection and the server, whose replies are partly each server's own.

use std::collections::BTreeMap;
use std::mem::discriminant;

use sealkv_testkit::{Server, Value};

use crate::command::Command;
use crate::compare::{leaves, shape};
use crate::pair::{Link, Pair};

fn in_both_protocols(test: impl Fn(&Pair, &mut Link<'_>)) {
    let Some(pair) = Pair::start(2) else { return };
    for protocol in [2, 3] {
        test(&pair, &mut pair.link('a', protocol));
    }
}

/// Replies of the same types and lengths.
fn alike(link: &mut Link<'_>, line: &str) -> [Value; 2] {
    let (ours, theirs) = link.exchange(&Command::parse(line));
    assert_eq!(shape(&ours), shape(&theirs), "{line}: {ours:?} and {theirs:?}");
    [ours, theirs]
}

fn fields(text: &str, between: char, within: char) -> BTreeMap<&str, &str> {
    text.split(between).filter_map(|field| field.trim_end().split_once(within)).collect()
}

#[test]
fn hello_and_auth() {
    in_both_protocols(|_, link| {
        link.run("HELLO 1; HELLO 4; HELLO x; HELLO 3 AUTH default; HELLO 2 SETNAME; HELLO 3 x");
        link.run(
            "HELLO 3 SETNAME \u{e9}; AUTH; AUTH secret; AUTH a b c; AUTH default any; GET missing",
        );
        link.run(
            "AUTH nobody secret; HELLO 3 AUTH nobody secret; GET missing; ACL WHOAMI; ACL USERS",
        );
        for line in ["HELLO", "HELLO 3 AUTH default any SETNAME me", "HELLO 2"] {
            let (ours, theirs) = link.exchange(&Command::parse(line));
            assert_eq!(discriminant(&ours), discriminant(&theirs));
            // The last field lists modules, and Valkey has one built in.
            let [ours, theirs] = [ours, theirs].map(|reply| leaves(&reply)[..13].to_vec());
            for (ours, theirs) in ours.chunks(2).zip(theirs.chunks(2)) {
                match ours[0].text() {
                    "server" => assert_eq!(ours[1].text(), "redis"),
                    "version" => assert!(ours[1].text().starts_with("7.4.")),
                    "id" => assert_eq!(ours[1], link.ours.run("CLIENT ID")),
                    _ => assert_eq!(ours, theirs),
                }
            }
            link.run("CLIENT GETNAME; GET missing");
        }
    });
}

#[test]
fn clients_are_named_and_listed() {
    in_both_protocols(|pair, link| {
        link.run("CLIENT; CLIENT NOSUCH; CLIENT GETNAME; CLIENT SETNAME me; CLIENT GETNAME");
        link.run("CLIENT SETNAME ''; CLIENT GETNAME; CLIENT SETNAME \u{e9}; CLIENT SETNAME a b");
        link.run("CLIENT SETINFO LIB-NAME lib; CLIENT SETINFO lib-ver 1.0; CLIENT SETINFO x y");
        link.run(
            "CLIENT SETINFO lib-ver \u{e9}; CLIENT SETNAME me; SELECT 3; CLIENT LIST TYPE pubsub",
        );
        link.run("CLIENT LIST TYPE x; CLIENT LIST ID; CLIENT LIST x; CLIENT LIST ID 99999");

        let id = link.ours.run("CLIENT ID").integer().to_string();
        let [ours, theirs] = alike(link, "CLIENT INFO");
        let [ours, theirs] = [&ours, &theirs].map(|reply| fields(reply.text(), ' ', '='));
        assert!(ours.keys().all(|name| theirs.contains_key(name)), "{ours:?} and {theirs:?}");
        for name in ["name", "db", "flags", "multi", "cmd", "user", "resp", "lib-name", "lib-ver"] {
            assert_eq!(ours[name], theirs[name], "{name}");
        }
        assert_eq!(ours["id"], id);
        assert_eq!(ours["addr"], link.ours.socket().local_addr().unwrap().to_string());

        let mut other = pair.link('b', 2);
        link.run("MULTI; PING");
        let listed = other.ours.run(&format!("CLIENT LIST ID {id}"));
        let listed = fields(listed.text(), ' ', '=');
        assert_eq!([listed["name"], listed["flags"], listed["multi"]], ["me", "x", "1"]);
        let [all, _] = alike(&mut other, "CLIENT LIST");
        assert!(all.text().lines().count() >= 2 && all.text().contains(&format!("id={id} ")));
        link.run("RESET; CLIENT GETNAME; EXEC");
    });
}

#[test]
fn info_time_and_config() {
    in_both_protocols(|_, link| {
        link.run("FLUSHALL; MSET a 1 b 2; EXPIRE a 1000; INFO nosuch; INFO cluster; TIME x");
        alike(link, "TIME");
        let [ours, theirs] = alike(link, "INFO");
        let [ours, theirs] = [&ours, &theirs].map(|reply| fields(reply.text(), '\n', ':'));
        for name in ["role", "loading", "cluster_enabled", "maxmemory", "maxmemory_policy"] {
            assert_eq!(ours[name], theirs[name], "{name}");
        }
        assert!(ours["redis_version"].starts_with("7.4."));
        assert!(
            [ours, theirs].iter().all(|info| info["db0"].starts_with("keys=2,expires=1,avg_ttl="))
        );

        for name in ["databases", "save", "maxmemory", "nosuch"] {
            link.run(&format!("CONFIG GET {name}"));
        }
        link.run("CONFIG; CONFIG GET; CONFIG SET x; CONFIG GET timeout timeout");
    });
}

#[test]
fn inline_commands_pipelines_and_quit() {
    in_both_protocols(|_, link| {
        let bytes = b"\r\nSET \"a b\" 'c\\'d'\r\n\n  GET   \"a\\x20b\"\n*0\r\n*1\r\n$4\r\nPING\r\nQUIT\r\nPING\r\n";
        let [ours, theirs] = [&mut link.ours, &mut link.theirs].map(|client| {
            client.send_raw(bytes);
            ([(); 4].map(|()| client.receive()), client.is_closed())
        });
        assert_eq!(ours, theirs);
    });
    in_both_protocols(|_, link| {
        link.run("MULTI; QUIT now");
        assert!(link.ours.is_closed());
    });
}

#[test]
fn what_only_the_policy_decides_is_not_redis_like() {
    let server = Server::start();
    let mut client = server.client();
    assert_eq!(client.run("ACL LIST"), Value::bulks(["user default on nopass ~* &* +@all"]));
    assert_eq!(client.run("CONFIG SET maxmemory 1").error_word(), Some("ERR"));
    assert_eq!(client.run("CONFIG GET maxmemory"), Value::bulks(["maxmemory", "0"]));
    // Redis refuses these outside a cluster, but some clients send them regardless.
    assert_eq!([client.run("READONLY"), client.run("READWRITE")], [Value::ok(), Value::ok()]);
}
