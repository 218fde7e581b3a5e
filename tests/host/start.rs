//! A server that cannot start says why, and how to fix it.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};

use sealkv_testkit::Process;
use tempfile::tempdir;

use crate::{assert_refused, dev, dev_on, tiny_image};

#[test]
fn a_busy_port_is_named() {
    let (dir, taken) = (tempdir().unwrap(), TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
    let port = taken.local_addr().unwrap().port().to_string();
    assert_refused(dev(dir.path()).args(["--port", &port]), &[&port, "in use", "another port"]);
}

#[test]
fn a_file_that_is_no_image_is_refused() {
    let dir = tempdir().unwrap();
    let image = dir.path().join("junk.sgxs");
    fs::write(&image, [0x5a; 10_000]).unwrap();
    assert_refused(
        dev_on(dir.path(), Some(&image)).args(["--port", "0"]),
        &["junk.sgxs", "not a whole SGXS file", "cargo xtask build"],
    );
}

#[test]
fn an_image_needs_a_thread_for_each_worker() {
    let dir = tempdir().unwrap();
    assert_refused(
        dev_on(dir.path(), Some(&tiny_image(dir.path()))).args(["--port", "0", "--workers", "2"]),
        &["2 workers", "--threads 2"],
    );
}

#[test]
fn a_fault_in_the_image_ends_the_process_with_a_report() {
    let dir = tempdir().unwrap();
    let mut dev = dev_on(dir.path(), Some(&tiny_image(dir.path())));
    let process = Process::run(dev.args(["--port", "0", "--workers", "1"]));
    assert!(matches!(process.exit_code(), 1 | 5));
    assert!(process.stderr().contains("the enclave faulted: page fault"), "{}", process.stderr());
}
