//! Folders that are not the newest, and instances that are not.

use sealkv_testkit::Value;

use super::{Files, last_segment, quick_owner, read_folder, replace_folder, set};
use crate::support::{Deployment, Host, Owner, assert_fails, assert_has};

/// A start on `files` must end with `code`, and leave them as they are.
#[track_caller]
fn assert_refused(store: &Deployment, files: &Files, code: i32, says: &str) {
    replace_folder(&store.owner.path("data"), files);
    let host = store.owner.serve();
    store.offer(&host);
    assert_eq!(host.process.exit_code(), code);
    assert_has(host.process.stderr().lines().last().unwrap(), &[says, "no file was changed"]);
    assert!(host.process.lines_with("serving").is_empty());
    assert_eq!(read_folder(&store.owner.path("data")), *files);
}

#[test]
fn each_wrong_folder_has_its_own_exit_code_and_the_right_one_still_starts() {
    let mut store = quick_owner().deploy();
    set(&mut store.admin(), "token", "valid");
    let older = store.stop();
    store.start_again();
    set(&mut store.admin(), "token", "revoked");
    let newest = store.stop();
    let with_last = |change: fn(&mut Vec<u8>)| {
        let mut files = newest.clone();
        change(files.get_mut(&last_segment(&newest)).unwrap());
        files
    };
    let other = Owner::new().deploy();
    set(&mut other.admin(), "token", "valid");

    assert_refused(&store, &older, 7, "rollback refused");
    assert_refused(&store, &Files::new(), 7, "rollback refused");
    assert_refused(&store, &with_last(|bytes| bytes.truncate(256)), 7, "ends early");
    assert_refused(&store, &with_last(|bytes| bytes[265] ^= 1), 8, "is damaged");
    assert_refused(&store, &other.stop(), 11, "another store");

    replace_folder(&store.owner.path("data"), &newest);
    let segment = store.owner.path("data").join(last_segment(&newest));
    std::fs::remove_file(&segment).and_then(|()| std::fs::create_dir(&segment)).unwrap();
    let host = store.owner.serve();
    store.offer(&host);
    assert_eq!(host.process.exit_code(), 9);
    host.process.wait_for("I/O error");

    replace_folder(&store.owner.path("data"), &newest);
    store.start_again();
    assert_eq!(store.admin().run("GET token"), Value::bulk("revoked"));
}

#[test]
fn two_servers_cannot_open_one_folder() {
    let store = Owner::new().deploy();
    assert_fails(&store.owner.serve_command(), 1, &["data", "another server"]);
    set(&mut store.admin(), "key", "value");
}

#[test]
fn of_two_instances_the_older_answers_nothing_in_strict() {
    let mut store = quick_owner().with("durability = 'strict'").deploy();
    let (mut reader, mut writer) = (store.admin(), store.admin());
    set(&mut writer, "token", "valid");

    replace_folder(&store.owner.path("twin"), &read_folder(&store.owner.path("data")));
    let twin = Host::start(store.owner.serve_command().args(["--data-dir", "twin"]));
    store.offer(&twin);
    twin.process.wait_for("serving");
    let older = std::mem::replace(&mut store.host, twin);
    set(&mut store.admin(), "token", "revoked");

    reader.send(&["GET", "token"]);
    writer.send(&["SET", "token", "valid again"]);
    store.offer(&older);
    assert_eq!(older.process.exit_code(), 10);
    for mut client in [reader, writer] {
        let reply = client.try_receive().ok();
        assert!(reply.as_ref().is_none_or(|reply| reply.error_word().is_some()), "{reply:?}");
    }
    store.offer(&store.host);
    assert_eq!(store.admin().run("GET token"), Value::bulk("revoked"));
}
