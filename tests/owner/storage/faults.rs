//! A disk that fails. The server is unchanged: a preloaded library fails its system calls.

use std::fs;

use sealkv_testkit::{Value, eventually};

use super::{quick_owner, set};
use crate::support::{Deployment, Host};

fn deploy() -> Deployment {
    let owner = quick_owner();
    fs::write(owner.path("disk"), "").unwrap();
    let mut serve = owner.serve_command();
    serve.env("LD_PRELOAD", owner.compile("disk")).env("DISK_FILE", owner.path("disk"));
    owner.attend(Host::start(&serve))
}

#[test]
fn a_full_disk_refuses_writes_and_serves_reads_until_there_is_room() {
    let mut store = deploy();
    let mut client = store.admin();
    set(&mut client, "key", "before");

    fs::write(store.owner.path("disk"), "full").unwrap();
    store.host.process.wait_for("is full");
    eventually("the enclave to know", || {
        client.run("INFO persistence").text().contains("aof_last_write_status:err").then_some(())
    });
    assert_eq!(client.run("SET key refused").error_word(), Some("MISCONF"));
    assert_eq!(client.run("GET key"), Value::bulk("before"));

    fs::write(store.owner.path("disk"), "").unwrap();
    eventually("room", || (client.run("SET key after") == Value::ok()).then_some(()));
    store.host.process.signal("KILL");
    store.start_again();
    assert_eq!(store.admin().run("GET key"), Value::bulk("after"));
}

#[test]
fn a_failed_fsync_is_never_acknowledged() {
    let mut store = deploy();
    let mut client = store.admin();
    set(&mut client, "key", "stored");

    fs::write(store.owner.path("disk"), "fsync").unwrap();
    assert_ne!(client.try_call(&["SET", "key", "lost"]).ok(), Some(Value::ok()));
    assert_eq!(store.host.process.exit_code(), 9);
    store.host.process.wait_for("fsync failed");

    store.start_again();
    assert_eq!(store.admin().run("GET key"), Value::bulk("stored"));
}
