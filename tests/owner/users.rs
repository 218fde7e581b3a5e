//! Who may log in, and what they may do.

use std::fs;
use std::io::ErrorKind;
use std::time::{Duration, Instant};

use sealkv_testkit::{Client, Process, Tls, Value, encode};

use crate::support::{Deployment, Owner, assert_has, hash, user};

fn with_certificate(store: &Deployment, name: &str) -> Client {
    let [certificate, key] = ["crt", "key"].map(|end| store.owner.path(&format!("{name}.{end}")));
    let tls = Tls::with_certificate(&store.owner.path("ca.crt"), &certificate, &key);
    Client::tls(store.host.port, &tls).unwrap()
}

#[test]
fn a_new_store_admits_only_its_users() {
    let owner = Owner::new();
    let line = Process::output(&owner.command(&["password", "app.password"]));
    owner.append(&format!("[users.app]\n{line}rules = ['+@all']\n"));
    let password = fs::read_to_string(owner.path("app.password")).unwrap();
    let store = owner.deploy();

    let mut client = store.client();
    assert_eq!(client.run("GET key").error_word(), Some("NOAUTH"));
    assert_eq!(client.run("AUTH default anything").error_word(), Some("WRONGPASS"));
    assert_eq!(client.call(&["AUTH", "app", &hash(&password)]).error_word(), Some("WRONGPASS"));
    assert_eq!(store.login("app", &password).run("ACL WHOAMI"), Value::bulk("app"));
    let mut hello = store.client();
    assert!(matches!(hello.call(&["HELLO", "3", "AUTH", "app", &password]), Value::Map(_)));
    assert_eq!(hello.run("ACL WHOAMI"), Value::bulk("app"));
}

#[test]
fn a_client_certificate_logs_in_until_its_key_is_withdrawn() {
    let owner = Owner::new();
    let line = Process::output(&owner.command(&["client-cert", "app"]));
    Process::output(&owner.command(&["client-cert", "stranger"]));
    owner.append(&format!("[users.app]\n{line}rules = ['~* +@all']\n"));
    let store = owner.deploy();

    let mut client = with_certificate(&store, "app");
    assert_eq!(client.run("ACL WHOAMI"), Value::bulk("app"));
    assert_eq!(client.run("SET key value"), Value::ok());
    assert_eq!(with_certificate(&store, "stranger").run("GET key").error_word(), Some("NOAUTH"));

    store.apply(|policy| policy.replace(&line, &format!("password_sha256 = ['{}']\n", hash("x"))));
    assert_logged_out(&mut client);
    assert_eq!(with_certificate(&store, "app").run("GET key").error_word(), Some("NOAUTH"));
}

#[test]
fn rules_limit_commands_keys_and_databases() {
    let owner = Owner::new();
    owner.append(&(user("app", "pw", "~app:* %R~shared:* +@all -del") + "databases = [0, 2]\n"));
    let store = owner.deploy();
    let mut admin = store.admin();
    assert_eq!(admin.run("MSET app:1 a shared:1 b other:1 c"), Value::ok());

    let mut app = store.login("app", "pw");
    assert_eq!(app.run("MGET app:1 shared:1"), Value::bulks(["a", "b"]));
    for line in ["GET other:1", "SET shared:1 x", "DEL app:1", "SELECT 1", "MOVE app:1 1"] {
        assert_eq!(app.run(line).error_word(), Some("NOPERM"), "{line}");
    }
    let permitted = Value::bulks(["app:1", "shared:1"]);
    assert_eq!(app.run("KEYS *").sorted(), permitted);
    let (mut cursor, mut scanned) = ("0".to_owned(), Vec::new());
    loop {
        let reply = app.call(&["SCAN", &cursor, "COUNT", "1000"]);
        scanned.extend_from_slice(reply.items()[1].items());
        cursor = reply.items()[0].text().into();
        if cursor == "0" {
            break;
        }
    }
    assert_eq!(Value::Array(scanned).sorted(), permitted);
    assert_eq!(app.run("SELECT 2"), Value::ok());

    assert_eq!(admin.run("ACL USERS").sorted(), Value::bulks(["admin", "app"]));
    assert_has(&format!("{:?}", admin.run("ACL LIST")), &["user app", "%R~shared:*", "-del"]);
    assert!(admin.run("ACL CAT").items().contains(&Value::bulk("dangerous")));
}

#[test]
fn a_changed_policy_reaches_live_connections() {
    let owner = Owner::new();
    let gone = user("gone", "pw", "~* +get");
    owner.append(
        &[&*user("app", "pw", "~a:* +set"), &gone, &user("rotated", "old", "~* +@all")].concat(),
    );
    let store = owner.deploy();
    // Two of each, so that both workers have one.
    let mut apps = [(); 2].map(|()| store.login("app", "pw"));
    let mut losers = [("gone", "pw"), ("gone", "pw"), ("rotated", "old")]
        .map(|(name, pw)| store.login(name, pw));
    assert_eq!(apps[0].run("SET a:1 x"), Value::ok());

    store.apply(|policy| {
        policy
            .replace("~a:* +set", "~b:* +set")
            .replace(&gone, "")
            .replace(&hash("old"), &hash("new"))
    });
    for app in &mut apps {
        assert_eq!(app.run("SET a:1 y").error_word(), Some("NOPERM"));
        assert_eq!(app.run("SET b:1 y"), Value::ok());
    }
    losers.iter_mut().for_each(assert_logged_out);
    assert_eq!(store.login("rotated", "new").run("GET a:1"), Value::bulk("x"));
}

#[test]
fn failed_logins_are_slowed_without_stalling_other_clients() {
    let store = Owner::new().deploy();
    let mut admins = [(); 2].map(|()| store.admin());
    let mut guesser = store.client();
    guesser.send_raw(&encode(&["AUTH", "admin", "guess"]).repeat(200));
    for admin in &mut admins {
        assert_eq!(admin.pipeline([["PING"]; 200]), vec![Value::simple("PONG"); 200]);
    }
    // Unslowed, all the guesses would be answered within a millisecond.
    let until = Instant::now() + Duration::from_secs(1);
    guesser.socket().set_read_timeout(Some(Duration::from_secs(1))).unwrap();
    let answered = (0..200).take_while(|_| Instant::now() < until && guesser.try_receive().is_ok());
    assert!(answered.count() < 100);
}

#[test]
fn a_peer_that_has_not_logged_in_gets_small_limits() {
    let store = Owner::new().deploy();
    for start in ["*2\r\n$4\r\nAUTH\r\n$1000000\r\n", "*100000\r\n"] {
        let mut stranger = store.client();
        stranger.send_raw(start.as_bytes());
        assert_has(&format!("{:?}", stranger.receive()), &["-ERR Protocol error"]);
        assert!(stranger.is_closed());
    }
    assert_eq!(store.admin().call(&["SET", "key", &"x".repeat(1_000_000)]), Value::ok());
}

#[test]
fn a_peer_that_has_not_logged_in_gets_a_deadline() {
    let store = Owner::new().deploy();
    let mut admin = store.admin();
    let (mut no_handshake, mut no_login) =
        (Client::plain(store.host.port).unwrap(), store.client());
    assert!(no_handshake.is_closed());
    assert!(no_login.is_closed());
    assert_eq!(admin.run("PING"), Value::simple("PONG"));
}

/// The connection is closed, or must log in again.
#[track_caller]
fn assert_logged_out(client: &mut Client) {
    match client.try_call(&["GET", "key"]) {
        Ok(reply) => assert_eq!(reply.error_word(), Some("NOAUTH")),
        Err(error) => assert_ne!(error.kind(), ErrorKind::WouldBlock),
    }
}
