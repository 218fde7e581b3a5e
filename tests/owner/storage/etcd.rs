//! What etcd asks of its clients: compaction, logins and TLS.

use std::fs;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use sealkv_keeper::Store;
use sealkv_keeper::certificates::{certificate_pem, key_pem};
use sealkv_keeper::record::{Held, RecordClient, RecordError};
use sealkv_protocol::record::{Commit, Head, Position, Segment, Term};
use sealkv_testkit::{Process, Relay};
use serde_json::json;

use super::{quick_owner, set};
use crate::support::{Owner, assert_fails, assert_has, port_in, start_etcd};

const PASSWORD: &str = "correct horse";

fn move_record(owner: &Owner, address: &str, flags: &str) -> Command {
    let mut command = owner.command(&["record", "--dir", ".", "--to-etcd", address]);
    command.args(flags.split_whitespace());
    command
}

fn open(owner: &Owner) -> RecordClient {
    Store::open(&owner.path("owner")).unwrap().open_record().unwrap()
}

/// Records these commits one at a time, as a keeper that has just started.
fn commit(owner: &Owner, sequences: std::ops::Range<u64>) -> Result<(), RecordError> {
    let mut book = open(owner);
    let term = book.read(0)?.term;
    sequences.map(commit_at).try_for_each(|commit| commit_one(&mut book, term, commit))
}

fn commit_one(book: &mut RecordClient, term: Term, commit: Commit) -> Result<(), RecordError> {
    book.commit(&[Held { term, commit, holders: Vec::new() }])?.remove(0).map(drop)
}

fn commit_at(sequence: u64) -> Commit {
    let segment = Segment { first: 0, generation: 1, digest: [1; 32] };
    let end = Position { segment, sequence, hash: [2; 32] };
    Commit {
        head: Some(Head { manifest: segment, end, unix_millis: 1 << 41 }),
        ..Commit::default()
    }
}

fn with_quota(bytes: u64, flags: &str) -> Option<(Process, Owner)> {
    let owner = Owner::new();
    let quota = format!("--quota-backend-bytes {bytes} --unsafe-no-fsync");
    let (etcd, address) = start_etcd(&owner, "http", &quota)?;
    Process::output(&move_record(&owner, &address, flags));
    Some((etcd, owner))
}

#[test]
fn twenty_thousand_commits_fit_a_quota_of_four_megabytes() {
    let Some((_etcd, owner)) = with_quota(4_000_000, "") else { return };
    commit(&owner, 0..10_000).unwrap();
    // No keeper of the second half lasts as long as the history.
    (20..40).for_each(|run| commit(&owner, run * 500..(run + 1) * 500).unwrap());
    assert_eq!(open(&owner).read(0).unwrap().head.unwrap().end.sequence, 19_999);
}

#[test]
fn an_etcd_that_nobody_compacts_fills_and_says_so() {
    let Some((_etcd, owner)) = with_quota(600_000, "--etcd-history 0") else { return };
    let refusal = commit(&owner, 0..20_000).unwrap_err().to_string();
    assert_has(&refusal, &["etcdserver: mvcc: database space exceeded"]);
}

#[test]
fn a_keeper_logs_in_and_outlasts_its_token() {
    let owner = quick_owner();
    let flags = "--auth-token-ttl 1 --bcrypt-cost 4";
    let Some((_etcd, address)) = start_etcd(&owner, "http", flags) else { return };
    let administer = |token: &str, method: &str, request: serde_json::Value| {
        let post = ureq::post(format!("{address}/v3/auth/{method}")).config().proxy(None).build();
        let post = if token.is_empty() { post } else { post.header("Authorization", token) };
        let answer = post.send(request.to_string()).unwrap().into_body().read_to_vec().unwrap();
        serde_json::from_slice::<serde_json::Value>(&answer).unwrap()
    };
    let root = json!({ "name": "root", "password": "root" });
    // From `sealkv/` up to `sealkv0`, in Base64.
    let prefix =
        json!({ "permType": "READWRITE", "key": "c2VhbGt2Lw==", "range_end": "c2VhbGt2MA==" });
    for (method, request) in [
        ("user/add", root.clone()),
        ("user/grant", json!({ "user": "root", "role": "root" })),
        ("user/add", json!({ "name": "keeper", "password": PASSWORD })),
        ("role/add", json!({ "name": "keeper" })),
        ("role/grant", json!({ "name": "keeper", "perm": prefix })),
        ("user/grant", json!({ "user": "keeper", "role": "keeper" })),
        ("enable", json!({})),
    ] {
        administer("", method, request);
    }
    let login = move_record(&owner, &address, "--etcd-user keeper --etcd-password-file password");
    assert_fails(&move_record(&owner, &address, ""), 1, &["etcdserver: user name is empty"]);
    assert_fails(&login, 2, &["password: cannot read it"]);
    fs::write(owner.path("password"), "wrong").unwrap();
    assert_fails(&login, 1, &["etcdserver: authentication failed"]);
    fs::write(owner.path("password"), format!("\u{feff}{PASSWORD}\r\n")).unwrap();
    Process::output(&login);

    // A token lapses only while it is not used.
    let mut book = open(&owner);
    let record = book.read(0).unwrap();
    sleep(Duration::from_secs(3));
    assert_eq!(book.read(0).unwrap(), record);

    let store = owner.deploy();
    set(&mut store.admin(), "key", "before");
    // A new password ends the user's tokens too.
    fs::write(store.owner.path("password"), "battery").unwrap();
    let token = administer("", "authenticate", root)["token"].take();
    let change = json!({ "name": "keeper", "password": "battery" });
    administer(token.as_str().unwrap(), "user/changepw", change);
    set(&mut store.admin(), "key", "after");
    let written =
        store.keeper.log() + &fs::read_to_string(store.owner.path("owner/record.toml")).unwrap();
    assert!(!written.contains(PASSWORD) && !written.contains("battery"));
}

#[test]
fn etcd_is_verified_and_verifies_the_keeper() {
    let owner = quick_owner();
    for name in ["etcd", "keeper"] {
        let mut params = rcgen::CertificateParams::new(["127.0.0.1".into()]).unwrap();
        params.distinguished_name.push(rcgen::DnType::CommonName, name);
        params.serial_number = Some(1.into());
        let key = sealkv_attest::Key::generate().unwrap();
        let pem = certificate_pem(params.self_signed(&key).unwrap().der());
        fs::write(owner.path(&format!("{name}.crt")), pem).unwrap();
        fs::write(owner.path(&format!("{name}.key")), key_pem(&key)).unwrap();
    }
    let tls =
        "--cert-file etcd.crt --key-file etcd.key --client-cert-auth --trusted-ca-file keeper.crt";
    let Some((_etcd, address)) = start_etcd(&owner, "https", tls) else { return };
    let attempt = |flags: &str| move_record(&owner, &address, flags);
    let own = "--etcd-cert keeper.crt --etcd-key keeper.key";
    assert_fails(&attempt(own), 1, &["UnknownIssuer"]);
    assert_fails(&attempt(&format!("{own} --etcd-ca ca.crt")), 1, &["UnknownIssuer"]);
    assert_fails(&attempt(&format!("{own} --etcd-ca host.toml")), 2, &["host.toml: PEM"]);
    assert_fails(&attempt("--etcd-ca etcd.crt"), 1, &["cannot use the keeper's record"]);
    Process::output(&attempt(&format!("{own} --etcd-ca etcd.crt")));
    set(&mut owner.deploy().admin(), "key", "value");
}

#[test]
fn a_member_that_is_lost_is_passed_over() {
    let owner = Owner::new();
    let Some((_etcd, address)) = start_etcd(&owner, "http", "") else { return };
    let relay = Relay::to(port_in(&address));
    let first = format!("http://127.0.0.1:{}", relay.port());
    Process::output(&move_record(&owner, &first, &format!("--to-etcd {address}")));
    let mut book = open(&owner);
    let record = book.read(0).unwrap();
    assert_has(&book.name(), &[&first]);
    relay.cut();
    assert_eq!(book.read(0).unwrap(), record);
    assert_has(&book.name(), &[&address]);
}

#[test]
fn a_swap_in_etcd_from_what_is_no_longer_there_changes_nothing() {
    let Some((_etcd, owner)) = with_quota(4_000_000, "") else { return };
    let mut overtaken = open(&owner);
    let term = overtaken.read(0).unwrap().term;
    let restored = open(&owner).restore(&[], None).unwrap();
    assert!(matches!(
        commit_one(&mut overtaken, term, commit_at(1)),
        Err(RecordError::Fenced { .. })
    ));
    assert_eq!(open(&owner).read(0).unwrap(), restored);
}
