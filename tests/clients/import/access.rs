//! Reaching both sides, and refusing what cannot be imported.

use std::fs;
use std::process::Command;

use sealkv_testkit::replicas::fixed_port;
use sealkv_testkit::{
    Client, Process, Router, Tls, Valkey, Value, eventually, is_installed, sealkv,
};

use super::{PASSWORD, Pair, Store, assert_named, fill, import, named, source_program};

/// The rights that `docs/import.md` asks for.
const READER: &str = "~* +@read +@connection +@transaction +info +function|list";

fn start_source(flags: impl Fn(u16) -> String) -> Option<Valkey> {
    let words = |port| flags(port).split_whitespace().map(String::from).collect();
    Some(Valkey::start_with(&source_program()?, words))
}

#[track_caller]
fn assert_fails(command: &Command, code: i32, parts: &[&str]) {
    let process = Process::run(command);
    let log = process.log();
    assert_eq!((process.exit_code(), log.lines().count()), (code, 1), "{log}");
    assert!(parts.iter().all(|part| log.contains(part)), "{log}");
    assert!(!log.contains(PASSWORD) && !log.contains("hunter2"), "{log}");
}

#[test]
fn a_source_with_tls_a_client_certificate_and_a_reader_is_copied() {
    if !is_installed("openssl", "openssl") {
        return;
    }
    let store = Store::start();
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=source \
                   -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE \
                   -keyout source.key -out source.crt";
    Process::output(store.equip(Command::new("openssl").args(request.split_whitespace())));
    let [certificate, key] = ["source.crt", "source.key"].map(|name| store.0.dir().join(name));
    let Some(source) = start_source(|port| {
        let (certificate, key) = (certificate.display(), key.display());
        format!(
            "--port 0 --tls-port {port} --tls-cert-file {certificate} --tls-key-file {key} \
             --tls-ca-cert-file {certificate}"
        )
    }) else {
        return;
    };
    let tls = Tls::with_certificate(&certificate, &certificate, &key);
    let mut from = Client::tls(source.port(), &tls).unwrap();
    fill(&mut from, &format!("HSET user name ann\nACL SETUSER reader on >hunter2 {READER}"));
    fill(&mut from, "CONFIG SET tls-protocols TLSv1.2");

    let url = format!("rediss://reader@localhost:{}", source.port());
    let import = |flags: &str| {
        let mut import = import(&url, &store);
        import.env("SEALKV_SOURCE_PASSWORD", "hunter2").args(flags.split_whitespace());
        import
    };
    assert_fails(&import(""), 1, &["cannot connect to the source", "--source-ca"]);
    assert_fails(&import("--source-ca source.crt"), 1, &["the source", "--source-cert"]);
    let whole = import("--source-ca source.crt --source-cert source.crt --source-key source.key");
    assert_named(&named(&Process::run(&whole)), &[]);
    assert_eq!(store.client().run("HGET user name"), Value::bulk("ann"));
}

#[test]
fn passwords_come_from_files_or_the_environment_and_are_never_printed() {
    let Some(mut pair) = Pair::start() else { return };
    pair.fill("SET greeting hello\nCONFIG SET requirepass hunter2");
    fs::write(pair.store.0.dir().join("source.pw"), "hunter2\n").unwrap();
    fs::write(pair.store.0.dir().join("store.pw"), PASSWORD).unwrap();
    let source = format!("127.0.0.1:{}", pair.valkey.port());
    let store = format!("localhost:{}", pair.store.0.port());
    let import = |line: &str| {
        let (mut import, line) =
            (sealkv(), line.replace("SOURCE", &source).replace("STORE", &store));
        pair.store.equip(import.args(["import", "--ca", "ca.crt"]).args(line.split(' ')));
        import
    };

    let cases = [
        ("redis://SOURCE --to rediss://app@STORE", 1, "NOAUTH): check the user"),
        ("redis://:hunter22@SOURCE --to rediss://app@STORE", 1, "--source-password-file"),
        ("redis://:hunter2@SOURCE --to rediss://app:hunter2@STORE", 1, "and --password-file"),
        ("redis://:hunter2@SOURCE --to redis://app:hunter2@STORE", 2, "only TLS"),
        ("redis://:hunter2@SOURCE rediss://:hunter2@STORE --to rediss://STORE", 2, "one source"),
        ("redis://:hunter2@SOURCE rediss://:hunter2@STORE", 2, "--to"),
        ("redis://:hunter2@SOURCE/zero --to rediss://STORE", 2, "is a number"),
        ("redis://app:hunter2 --to rediss://STORE", 2, "bad port"),
        (":hunter2@SOURCE --to rediss://STORE", 2, "must start with redis://"),
        ("redis://SOURCE --to rediss://STORE --source-ca ca.crt", 2, "rediss://"),
        ("redis://SOURCE --to rediss://STORE --password-file absent", 2, "cannot use absent"),
        ("redis://:hunter2@STORE --to rediss://STORE", 1, "whether it needs rediss://"),
    ];
    for (line, code, part) in cases {
        assert_fails(&import(line), code, &[part]);
    }
    let files = "redis://SOURCE --to rediss://app@STORE --source-password-file source.pw";
    let by_file = import(&format!("{files} --password-file store.pw"));
    assert_named(&named(&Process::run(&by_file)), &[]);
    assert_named(&named(&Process::run(import(files).env("SEALKV_PASSWORD", PASSWORD))), &[]);
    pair.assert_same();
}

#[test]
fn a_cluster_with_unserved_slots_is_refused() {
    let Some(node) = start_source(|_| "--cluster-enabled yes".into()) else { return };
    let url = format!("redis://127.0.0.1:{}", node.port());
    assert_fails(&import(&url, &Store::start()), 2, &["node of a cluster"]);
}

#[test]
fn a_cluster_is_copied_into_a_cluster_whose_slots_are_divided_otherwise() {
    let bus_ports = [fixed_port(), fixed_port()];
    let start = |port| start_source(|_| format!("--cluster-enabled yes --cluster-port {port}"));
    let [Some(first), Some(second)] = bus_ports.map(start) else { return };
    fill(&mut first.client(), "CLUSTER ADDSLOTSRANGE 0 9000");
    fill(
        &mut second.client(),
        &format!(
            "CLUSTER ADDSLOTSRANGE 9001 16383\nCLUSTER MEET 127.0.0.1 {} {}",
            first.port(),
            bus_ports[0]
        ),
    );
    for node in [&first, &second] {
        eventually("the cluster", || {
            node.client().run("CLUSTER INFO").text().contains("cluster_state:ok").then_some(())
        });
    }
    let (store, mut source) =
        (crate::cluster::start(), Router::new(first.port(), |port| Client::plain(port).ok()));
    let keys = (0..40)
        .flat_map(|key| [format!("plain{key}"), format!("{{tag{key}}}"), format!("open{{{key}")]);
    keys.clone()
        .for_each(|key| assert_eq!(source.run(&format!("RPUSH {key} a {key}")), Value::Integer(2)));
    let printed = Process::output(&import(&format!("redis://127.0.0.1:{}", first.port()), &store));
    assert!(printed.contains("all 120 keys"), "{printed}");
    let mut copy = Router::new(store.0.port(), |port| store.client_at(port));
    keys.for_each(|key| {
        assert_eq!(copy.run(&format!("LRANGE {key} 0 -1")), Value::bulks(["a", &key]))
    });
}

#[test]
fn keys_of_a_database_that_the_store_lacks_are_named() {
    let Some(source) = start_source(|_| "--databases 20".into()) else { return };
    fill(&mut source.client(), "SET near 1\nSELECT 16\nSET far 1");
    let (url, store) = (format!("redis://127.0.0.1:{}", source.port()), Store::start());
    let refusal = "db 16 \"far\": refused: the store said ERR DB index is out of range";
    assert_named(&named(&Process::run(&import(&url, &store))), &[refusal]);
    assert_eq!(store.client().run("KEYS *"), Value::bulks(["near"]));
}

/// As Redis 6 and hosted servers are.
#[test]
fn a_source_that_lacks_the_newer_commands_is_copied() {
    let Some(mut pair) = Pair::start() else { return };
    pair.fill("SADD set a\nEXPIRE set 3600\nACL SETUSER default -pexpiretime -memory");
    assert_named(&pair.import(&[]), &[]);
    let [source, store] = [&mut pair.from, &mut pair.to].map(|side| side.run("TTL set").integer());
    assert!((source - store).abs() <= 5, "{source} and {store}");
}

/// The error for an unknown command quotes its arguments, so it is not UTF-8 here.
#[test]
fn an_error_that_quotes_a_binary_key_does_not_end_the_import() {
    let Some(source) = start_source(|_| "--rename-command MEMORY hidden".into()) else { return };
    source.client().call(&[&b"SET"[..], b"\xff", b"\xfe"]);
    let (url, store) = (format!("redis://127.0.0.1:{}", source.port()), Store::start());
    assert_named(&named(&Process::run(&import(&url, &store))), &[]);
    assert_eq!(store.client().call(&[&b"GET"[..], b"\xff"]).bytes(), b"\xfe");
}
