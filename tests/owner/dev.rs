//! `sealkv dev`.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use sealkv_testkit::{Client, Process, Server, Tls, Value, binary, image, sealkv, skip};

use crate::support::{Owner, assert_fails, assert_has, edit_file, port_in, user};

fn dev(folder: &Path, port: u16) -> Command {
    let mut dev = sealkv();
    dev.args(["dev", "--mode", "native", "--port", &port.to_string()]).current_dir(folder);
    dev
}

#[test]
fn it_keeps_its_store_and_its_policy_and_stops_on_a_signal() {
    let folder = tempfile::Builder::new().prefix("with space").tempdir().unwrap();
    let dir = folder.path().canonicalize().unwrap().join(".sealkv");
    let first = Process::spawn(&dev(folder.path(), 0));
    let paste = first.wait_for("redis-cli");
    assert_has(&paste, &[&format!("redis-cli --tls --cacert '{}/ca.crt' -p ", dir.display())]);
    assert_has(&first.stdout(), &["protects nothing", "127.0.0.1:", "native mode"]);
    assert!(dir.join("data").is_dir());
    let tls = Tls::new(&dir.join("ca.crt"));
    assert_eq!(Client::tls(port_in(&paste), &tls).unwrap().run("SET key value"), Value::ok());
    first.signal("INT");
    assert_eq!(first.exit_code(), 0);

    edit_file(&dir.join("owner/policy.toml"), |policy| policy + &user("app", "pw", "+ping"));
    let second = Process::spawn(&dev(folder.path(), 0));
    let mut client = Client::tls(port_in(&second.wait_for("redis-cli")), &tls).unwrap();
    assert_eq!(client.run("AUTH app pw"), Value::ok());
    second.signal("TERM");
    assert_eq!(second.exit_code(), 0);
}

#[test]
fn it_follows_its_policy_while_it_runs() {
    let server = Server::builder().workers(2).setting("cache = '4MB'").start();
    let mut client = server.client();
    assert_eq!(client.run("SET key value"), Value::ok());
    server.edit_policy(|policy| policy.replace("\"+@all\"]", "\"+@read\"]"));
    assert_eq!(client.run("SET key other").error_word(), Some("NOPERM"));
    assert_eq!(client.run("GET key"), Value::bulk("value"));
}

#[test]
fn it_finds_the_image_beside_itself_or_where_the_build_leaves_it() {
    let Some(image) = image() else { return skip("SEALKV_TEST_IMAGE is not set") };
    let target = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let path = |name| target.path().join(name);
    ["release", "enclave"].into_iter().for_each(|name| fs::create_dir(path(name)).unwrap());
    fs::hard_link(binary(), path("release/sealkv")).unwrap();
    let mut dev = Command::new(path("release/sealkv"));
    dev.args(["dev", "--port", "0"]).current_dir(&target);

    assert_has(&Process::spawn(&dev).wait_for("is ready"), &["native mode"]);
    for place in ["enclave/sealkv.sgxs", "release/sealkv.sgxs"] {
        fs::copy(&image, path(place)).unwrap();
        assert_has(&Process::spawn(&dev).wait_for("is ready"), &["sim mode"]);
        fs::remove_file(path(place)).unwrap();
    }
    assert_fails(dev.args(["--mode", "sim"]), 2, &["found no image", "cargo xtask build"]);
}

#[test]
fn a_busy_port_gets_one_line() {
    let (folder, taken) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = taken.local_addr().unwrap().port();
    assert_fails(&dev(folder.path(), port), 1, &[&port.to_string(), "another port"]);
}

#[test]
fn it_refuses_a_real_store_and_a_measurement_that_its_policy_lacks() {
    let run =
        |owner: &Owner| owner.command(&["dev", "--mode", "native", "--port", "0", "--dir", "."]);
    assert_fails(&run(&Owner::init(&[])), 2, &["admits no simulated enclave"]);
    let other = "1".repeat(64);
    let owner = Owner::init(&["--allow-simulated", "--mrenclave", &other]);
    assert_fails(&run(&owner), 6, &["MRENCLAVE", &other]);
}
