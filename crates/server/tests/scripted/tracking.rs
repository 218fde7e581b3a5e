//! What a client hears of others' work: within its rules, within bounds, and with nothing lost in silence.

use sealkv_policy::Durability::Strict;
use sealkv_policy::User;
use sealkv_testkit::{Value, encode};

use crate::host::{Host, Id, storing_policy};

/// Beside the default user, `app` may read the keys that start with `a`, and write those with `w`.
/// It has only database 0.
fn serving() -> (Host, Id) {
    let mut policy = storing_policy(Strict);
    let rules = ["~a*", "%W~w*", "+@all"].map(|rule| rule.parse().unwrap()).into();
    policy.users.push(User { name: "app".into(), rules, databases: 1, ..policy.users[0].clone() });
    let mut host = Host::serving(2, policy);
    let admin = host.connect();
    (host, admin)
}

fn client(host: &mut Host, lines: &[&str]) -> Id {
    let client = host.connect();
    for line in ["HELLO 3 AUTH app any"].iter().chain(lines) {
        assert_eq!(host.run(client, line).error_word(), None, "{line}");
    }
    client
}

/// What each invalidation is about.
fn heard(host: &mut Host, client: Id) -> Vec<Value> {
    host.peers[client].replies().iter().map(|push| push.items()[1].clone()).collect()
}

#[test]
fn no_invalidation_names_a_key_that_its_user_may_not_read() {
    let (mut host, admin) = serving();
    let all = client(&mut host, &["CLIENT TRACKING ON BCAST"]);
    let asked = client(
        &mut host,
        &["AUTH default any", "CLIENT TRACKING ON", "GET secret", "AUTH app any"],
    );
    host.run(admin, "MSET secret 1 a 1");
    assert_eq!(heard(&mut host, all), [Value::bulks(["a"])]);
    assert_eq!(heard(&mut host, asked), [Value::Null]);
    let redirect =
        format!("CLIENT TRACKING ON REDIRECT {}", host.run(admin, "CLIENT ID").integer());
    assert_eq!(host.refusal(asked, &redirect), "ERR");
}

#[test]
fn a_host_that_loses_its_keeper_has_every_cache_dropped() {
    let (mut host, _) = serving();
    let client = client(&mut host, &["CLIENT TRACKING ON", "GET a"]);
    host.wait(10_000);
    assert_eq!(heard(&mut host, client), []);
    host.tell(host.keeper.link.unwrap(), sealkv_boundary::exchange::Event::End);
    host.wait(5_000);
    assert_eq!(heard(&mut host, client), [Value::Null]);
}

#[test]
fn a_full_table_invalidates_what_it_forgets() {
    let (mut host, admin) = serving();
    let client = client(&mut host, &["CLIENT TRACKING ON"]);
    let count = host.info(admin, "enclave_client_memory_limit") / 8 / 60_000 + 50;
    let mut pushes = 0;
    for number in 0..count {
        pushes += host.exchange(client, &encode(&["GET", &format!("a{number:060000}")])).len() - 1;
    }
    assert!(pushes > 40);
    assert_eq!(host.info(admin, "tracking_total_items") + pushes, count);
}

#[test]
fn only_one_who_may_read_everything_monitors_or_sees_others_denials() {
    let (mut host, admin) = serving();
    let app = client(&mut host, &[]);
    assert_eq!(host.run(app, "MONITOR").error_word(), Some("NOPERM"));
    host.run(app, "GET secret");
    let stranger = host.connect();
    host.exchange(stranger, b"AUTH pasted-password x\r\n");
    let [own, all] = [app, admin].map(|id| host.run(id, "ACL LOG"));
    assert_eq!([own.items().len(), all.items().len()], [1, 2]);
    assert!(format!("{own:?}").contains("secret") && !format!("{all:?}").contains("pasted"));
    assert_eq!(
        host.run(admin, "ACL DRYRUN app GET written"),
        Value::bulk("User app has no permissions to access the 'written' key")
    );
    assert!(format!("{:?}", host.run(admin, "ACL GETUSER app")).contains("~a* %W~w*"));
}

#[test]
fn a_paused_write_waits_until_the_time_is_up() {
    let (mut host, admin) = serving();
    let app = client(&mut host, &["CLIENT PAUSE 1000 WRITE"]);
    assert_eq!(host.exchange(app, b"SET a 1\r\n"), []);
    host.wait(800);
    assert_eq!(host.run(admin, "GET a"), Value::NullBulk);
    host.wait(400);
    assert_eq!(host.peers[app].replies(), [Value::ok()]);
}

#[test]
fn a_change_in_a_forbidden_database_invalidates_nothing() {
    let (mut host, admin) = serving();
    let app = client(&mut host, &["CLIENT TRACKING ON", "GET a"]);
    host.exchange(admin, b"SELECT 1\r\nSET a 1\r\n");
    assert_eq!(heard(&mut host, app), []);
    host.exchange(admin, b"SELECT 0\r\nSET a 1\r\n");
    assert_eq!(heard(&mut host, app), [Value::bulks(["a"])]);
}

#[test]
fn a_client_that_wants_no_replies_still_hears_of_its_transactions() {
    let (mut host, _) = serving();
    let app = client(&mut host, &["CLIENT TRACKING ON", "GET a"]);
    let pushes = host.exchange(app, b"CLIENT REPLY OFF\r\nMULTI\r\nSET a 1\r\nEXEC\r\n");
    assert_eq!(Vec::from_iter(pushes.iter().map(|it| &it.items()[1])), [&Value::bulks(["a"])]);
}
