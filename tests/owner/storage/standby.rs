//! Several keepers, with their record in etcd.

use std::fs;

use sealkv_testkit::{Process, Value, eventually};

use super::{quick_owner, read_folder, replace_folder, set};
use crate::support::{Deployment, Owner, assert_fails, assert_has, edit_file, start_etcd, user};

const OUT_OF_DATE: &str = "policy.toml is out of date";
const ADOPTED: &str = "took over another keeper's policy";

/// A store on etcd with a user `app`, and a copy of the owner's folder in `standby`.
fn deploy_with_copy() -> Option<(Deployment, Process)> {
    let owner = quick_owner();
    owner.append(&user("app", "pw", "~* +@all"));
    let (etcd, address) = start_etcd(&owner, "http", "")?;
    let moved = Process::output(&owner.command(&["record", "--dir", ".", "--to-etcd", &address]));
    assert_has(&moved, &[&address]);
    assert!(!owner.path("owner/record.redb").exists());
    owner.copy_to("standby");
    Some((owner.deploy(), etcd))
}

impl Deployment {
    fn standby(&self) -> Process {
        let relay = format!("127.0.0.1:{}", self.relay.port());
        Process::spawn(&self.owner.command(&[
            "keeper",
            "--monitor=off",
            "--dir",
            "standby",
            &relay,
        ]))
    }

    fn copy_to_standby(&self, name: &str) {
        let [from, to] = ["owner", "standby/owner"].map(|it| self.owner.path(it).join(name));
        fs::copy(from, to).unwrap();
    }

    fn stop_leader(&self) {
        self.keeper.signal("TERM");
        assert_eq!(self.keeper.exit_code(), 0);
    }

    fn admits_app(&self) -> bool {
        self.client().run("AUTH app pw") == Value::ok()
    }
}

fn revoke_app(policy: String) -> String {
    policy.replace(&user("app", "pw", "~* +@all"), "")
}

/// The keeper must give this reason, and not attend the enclave.
#[track_caller]
fn assert_refuses(keeper: &Process, reason: &str) {
    let has = |text| !keeper.lines_with(text).is_empty();
    eventually("a verdict", || (has(reason) || has("resumed")).then_some(()));
    assert!(!has("resumed"), "it took over");
}

#[test]
fn keepers_share_the_policy_so_that_it_is_edited_once_on_either() {
    let Some((store, _etcd)) = deploy_with_copy() else { return };
    let (standby, copy) = (store.standby(), store.owner.path("standby/owner/policy.toml"));
    standby.wait_for("standing by");
    store.apply(revoke_app);
    standby.wait_for(ADOPTED);
    assert!(!fs::read_to_string(&copy).unwrap().contains("users.app]\npassword"));

    edit_file(&copy, |policy| policy + &user("other", "pw", "~* +@all"));
    store.keeper.wait_for_nth("applied the new policy", 2);
    store.stop_leader();
    standby.wait_for("resumed the enclave");
    set(&mut store.login("other", "pw"), "key", "value");
    assert!(!store.admits_app());
}

#[test]
fn an_edit_of_an_old_copy_is_set_aside_unless_the_owner_accepts_it() {
    let Some((store, _etcd)) = deploy_with_copy() else { return };
    store.apply(revoke_app);
    store.stop_leader();
    let [copy, replaced] =
        ["toml", "replaced"].map(|it| store.owner.path(&format!("standby/owner/policy.{it}")));
    edit_file(&copy, |policy| format!("max_clients = 99\n{policy}"));
    let standby = store.standby();
    standby.wait_for(ADOPTED);
    standby.wait_for("resumed the enclave");
    set(&mut store.admin(), "key", "value");
    assert!(!store.admits_app());

    drop(standby);
    fs::rename(replaced, copy).unwrap();
    Process::output(&store.owner.command(&["record", "--dir", "standby", "--accept-policy"]));
    let standby = store.standby();
    standby.wait_for("resumed the enclave");
    set(&mut store.admin(), "key", "value");
    assert!(store.admits_app());
}

#[test]
fn a_revocation_counts_though_the_enclave_rejects_it_and_the_data_is_restored() {
    let Some((store, _etcd)) = deploy_with_copy() else { return };
    set(&mut store.admin(), "key", "value");
    // Database 0 is not empty.
    store.owner.edit(|policy| format!("databases.0.index = 'ordered'\n{}", revoke_app(policy)));
    store.keeper.wait_for("the enclave rejected the policy");
    store.stop();
    store.stop_leader();
    Process::output(&store.owner.command(&["restore", "--dir", "standby", "data", "--yes"]));
    store.standby().wait_for(ADOPTED);
}

#[test]
fn the_policys_version_moves_to_etcd_with_the_record() {
    let store = quick_owner().deploy();
    let older = read_folder(&store.owner.path("owner"));
    let Some((_etcd, address)) = start_etcd(&store.owner, "http", "") else { return };
    store.apply(|policy| format!("max_clients = 99\n{policy}"));
    store.stop_leader();
    Process::output(&store.owner.command(&["record", "--dir", ".", "--to-etcd", &address]));
    fs::create_dir(store.owner.path("standby")).unwrap();
    replace_folder(&store.owner.path("standby/owner"), &older);
    store.copy_to_standby("record.toml");
    assert_refuses(&store.standby(), OUT_OF_DATE);
}

#[test]
fn a_standby_that_lacks_the_newest_data_key_takes_over_once_it_has_it() {
    let Some((store, _etcd)) = deploy_with_copy() else { return };
    set(&mut store.admin(), "key", "value");
    Process::output(&store.owner.command(&["rotate", "--dir", "."]));
    store.keeper.wait_for("all data is now under key generation 2");
    store.stop_leader();
    let standby = store.standby();
    assert_refuses(&standby, "lacks key generation 2");
    store.copy_to_standby("data-keys.toml");
    standby.wait_for("resumed the enclave");
}

#[test]
fn a_keeper_that_stops_gives_up_its_lead() {
    let Some((store, _etcd)) = deploy_with_copy() else { return };
    let record = fs::read_to_string(store.owner.path("owner/record.toml")).unwrap();
    let leases = || {
        let address = record.split('"').nth(1).unwrap();
        let post = ureq::post(format!("{address}/v3/lease/leases")).config().proxy(None).build();
        post.send("{}").unwrap().into_body().read_to_string().unwrap().matches("\"ID\"").count()
    };
    assert_eq!(leases(), 1);
    store.stop_leader();
    assert_eq!(leases(), 0);
}

#[test]
fn a_standby_keeper_takes_over_and_still_refuses_a_rollback() {
    let Some((mut store, _etcd)) = deploy_with_copy() else { return };
    let mut client = store.admin();
    set(&mut client, "key", "under the first");
    let older = read_folder(&store.owner.path("data"));
    let standby = store.standby();
    standby.wait_for("standing by");

    store.keeper = standby;
    store.keeper.wait_for("resumed the enclave");
    crate::support::when_unlocked(&mut client, "PING");
    set(&mut client, "key", "under the second");
    let newest = store.stop();

    replace_folder(&store.owner.path("data"), &older);
    let host = store.owner.serve();
    store.offer(&host);
    assert_eq!(host.process.exit_code(), 7);
    replace_folder(&store.owner.path("data"), &newest);
    store.start_again();
    assert_eq!(store.admin().run("GET key"), Value::bulk("under the second"));
}

#[test]
fn etcd_on_another_machine_needs_tls() {
    let owner = Owner::new();
    let record = ["record", "--dir", ".", "--to-etcd", "http://etcd.invalid:2379"];
    assert_fails(&owner.command(&record), 2, &["https://"]);
    assert!(owner.path("owner/record.redb").exists());
}
