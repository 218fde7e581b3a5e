//! Adding, seeding and removing hosts, and the owner's tools on all of them.

use std::fs;

use sealkv_testkit::{Process, Value, eventually};

use crate::storage::formats::{assert_sample, open_fixture};
use crate::storage::{quick_owner, read_folder, replace_folder, set};
use crate::support::{Fleet, assert_has, user};

#[test]
fn a_released_store_gains_replicas_while_it_serves_and_outlives_its_first_host() {
    let mut fleet = Fleet::start(open_fixture(1), 0);
    let mut client = fleet.client(0);
    fleet.list(&[0, 1, 2]);
    fleet.owner.status(".", |status| status["copies"]["wanted"] == 2);
    // The new hosts are not there yet.
    assert_eq!(
        client.pipeline([["SET", "extra", "1"], ["DEL", "extra", "x"]]),
        [Value::ok(), Value::Integer(1)]
    );
    fleet.serve(1);
    fleet.serve(2);
    fleet.settle(3);
    fleet.kill(0);
    fs::remove_dir_all(fleet.owner.path("data")).unwrap();
    assert_sample(&mut fleet.primary().1);
    fleet.serve(0);
    assert_sample(&mut fleet.client(0));
}

#[test]
fn a_primary_that_leaves_the_policy_hands_over() {
    let mut fleet = Fleet::start(quick_owner(), 3);
    set(&mut fleet.client(0), "key", "value");
    fleet.list(&[1, 2]);
    fleet.owner.status(".", |status| status["address"] != *fleet.address(0));
    fleet.settle(2);
    fleet.kill(0);
    fleet.list(&[2]);
    fleet.settle(1);
    fleet.kill(1);
    let (host, mut client) = fleet.primary();
    assert_eq!((host, client.run("SET key newer GET")), (2, Value::bulk("value")));
}

#[test]
fn a_replica_that_is_behind_the_oldest_file_is_seeded_anew() {
    let mut fleet = Fleet::start(quick_owner(), 3);
    let mut primary = fleet.client(0);
    set(&mut primary, "key", "old");
    assert_eq!(fleet.client(2).run("GET key"), Value::bulk("old"));
    fleet.kill(2);
    for value in ["newer", "newest"] {
        set(&mut primary, "key", value);
        assert_eq!(primary.run("SAVE"), Value::ok());
    }
    fleet.serve(2);
    assert_eq!(fleet.client(2).run("GET key"), Value::bulk("newest"));
    eventually("the old files to go", || {
        let [own, theirs] =
            ["data-2", "data"].map(|it| fs::read_dir(fleet.owner.path(it)).unwrap().count());
        set(&mut primary, "key", "newest");
        (own <= theirs).then_some(())
    });
}

#[test]
fn a_rolled_back_host_is_never_promoted() {
    let mut fleet = Fleet::start(quick_owner(), 2);
    set(&mut fleet.client(0), "token", "valid");
    assert_eq!(fleet.client(1).run("GET token"), Value::bulk("valid"));
    let older = read_folder(&fleet.owner.path("data-1"));
    set(&mut fleet.client(0), "token", "revoked");
    (0..2).for_each(|host| fleet.kill(host));
    replace_folder(&fleet.owner.path("data-1"), &older);
    fleet.serve(1);
    let is_behind = |reason: &str| reason.contains("older than the keeper's record");
    fleet.owner.status(".", |status| status["hosts"][1]["reason"].as_str().is_some_and(is_behind));
    assert!(fleet.try_client(1).is_none(), "it serves");
    fleet.serve(0);
    assert_eq!(fleet.client(1).run("GET token"), Value::bulk("revoked"));
}

#[test]
fn a_revocation_and_a_rotation_reach_every_host_and_a_replicas_backup_restores_them_all() {
    let app = user("app", "pw", "~* +@all");
    let owner = quick_owner();
    owner.append(&app);
    let mut fleet = Fleet::start(owner, 3);
    let mut revoked = fleet.client(2);
    assert_eq!(revoked.run("AUTH app pw"), Value::ok());
    fleet.owner.edit(|policy| policy.replace(&app, ""));
    fleet.keeper.wait_for("applied the new policy");
    let reply = revoked.try_call(&["GET", "key"]);
    assert!(reply.as_ref().is_err() || reply.unwrap().error_word().is_some());

    set(&mut fleet.client(0), "key", "monday");
    Process::output(&fleet.owner.command(&["rotate", "--dir", "."]));
    fleet.keeper.wait_for("all data is now under key generation 2");
    assert_eq!(fleet.client(2).run("GET key"), Value::bulk("monday"));
    Process::output(&fleet.owner.command(&["backup", "--data-dir", "data-2", "monday"]));
    let verified = Process::output(&fleet.owner.command(&["verify", "--dir", ".", "monday"]));
    assert_has(&verified, &["generation 2"]);
    set(&mut fleet.client(0), "key", "tuesday");

    fleet.keeper.signal("TERM");
    fleet.keeper.exit_code();
    Process::output(&fleet.owner.command(&["restore", "--dir", ".", "monday", "--yes"]));
    // The others keep running, with what they have.
    fleet.kill(1);
    replace_folder(&fleet.owner.path("data-1"), &read_folder(&fleet.owner.path("monday")));
    fleet.serve(1);
    fleet.restart_keeper();
    fleet.keeper.wait_for("made this host the primary");
    for host in 0..3 {
        assert_eq!(fleet.client(host).run("GET key"), Value::bulk("monday"));
    }
    fleet.settle(3);
    set(&mut fleet.primary().1, "key", "wednesday");
}
