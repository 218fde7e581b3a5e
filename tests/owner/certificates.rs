//! The certificates that clients see.

use std::fs;
use std::process::Command;

use sealkv_keeper::certificates::certificate_pem;
use sealkv_testkit::{Client, Process, Value, eventually, skip};
use x509_parser::parse_x509_certificate;

use crate::support::{Owner, assert_has};

#[test]
fn certificates_renew_early_with_no_dropped_connection() {
    let owner = Owner::new();
    owner.edit(|policy| policy.replace("# lifetime = \"1h\"", "lifetime = \"8s\""));
    let store = owner.deploy();
    let (mut client, mut count) = (store.admin(), 0);
    let first = client.server_certificate().to_vec();
    let validity = parse_x509_certificate(&first).unwrap().1.validity().clone();
    // Until the first has expired, new clients always connect and the old one goes on.
    let renewed = eventually("the first certificate to expire", || {
        count += 1;
        assert_eq!(client.run("INCR count"), Value::Integer(count));
        let current = store.client().server_certificate().to_vec();
        (!validity.is_valid()).then_some(current)
    });
    assert_ne!(renewed, first);
    assert_eq!(client.run("PING"), Value::simple("PONG"));
    assert_eq!(store.keeper.lines_with("no connection"), [""; 0]);
}

#[test]
fn a_change_of_names_reaches_the_certificate_at_once() {
    let store = Owner::new().deploy();
    let mut client = store.admin();
    store.owner.edit(|policy| policy.replace("\"localhost\", ", "\"kv.example.com\", "));
    let refusal =
        eventually("the new names", || Client::tls(store.host.port, &store.owner.tls()).err());
    assert_has(&refusal.to_string(), &["not valid for name", "kv.example.com"]);
    assert_eq!(client.run("PING"), Value::simple("PONG"));
}

/// `-x509_strict` is the check that Python makes by default from 3.13 on.
#[test]
fn openssl_at_its_strictest_accepts_the_chain() {
    if Command::new("openssl").arg("version").output().is_err() {
        return skip("openssl is not installed");
    }
    let store = Owner::new().deploy();
    let (ca, leaf) = (store.owner.path("ca.crt"), store.owner.path("leaf.crt"));
    fs::write(&leaf, certificate_pem(store.client().server_certificate())).unwrap();
    let verify = |name: [&str; 2]| {
        let strict = ["verify", "-x509_strict", "-check_ss_sig", "-auth_level", "3"];
        let mut openssl = Command::new("openssl");
        openssl.args(strict).args(["-purpose", "sslserver"]).args(name).arg("-CAfile");
        Process::run(openssl.args([&ca, &leaf])).log()
    };
    assert_has(&verify(["-verify_hostname", "localhost"]), &["leaf.crt: OK"]);
    assert_has(&verify(["-verify_ip", "127.0.0.1"]), &["leaf.crt: OK"]);
    assert_has(&verify(["-verify_hostname", "other.invalid"]), &["mismatch"]);
}
