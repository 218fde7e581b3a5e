//! The host's side, through the `sealkv` binary: starting, sockets, memory and images.

mod images;
mod memory;
mod sockets;
mod start;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use sealkv_testkit::{Process, image, sealkv};

/// `sealkv dev` on the image under test, or natively if there is none.
fn dev(dir: &Path) -> Command {
    dev_on(dir, image().as_deref())
}

fn dev_on(dir: &Path, image: Option<&Path>) -> Command {
    let mut dev = sealkv();
    dev.args(["dev", "--dir"]).arg(dir);
    match image {
        Some(image) => dev.args(["--mode", "sim", "--image"]).arg(image),
        None => dev.args(["--mode", "native"]),
    };
    dev
}

/// Runs a command that must fail with one line of error that holds each of `parts`.
#[track_caller]
fn assert_refused(command: &Command, parts: &[&str]) {
    let process = Process::run(command);
    assert!(matches!(process.exit_code(), 1 | 2), "exit code {}", process.exit_code());
    let log = process.stderr();
    let last = log.lines().last().unwrap_or_default();
    assert!(parts.iter().all(|part| last.contains(part)) && !log.contains("panicked"), "{log}");
}

/// Writes the smallest well-formed image: one thread, and no code.
fn tiny_image(dir: &Path) -> PathBuf {
    let record = |fields: &[&[u8]]| {
        let mut record = fields.concat();
        record.resize(64, 0);
        record
    };
    let create = record(&[b"ECREATE\0", &1u32.to_le_bytes(), &0x2000u64.to_le_bytes()]);
    let add_tcs = record(&[b"EADD\0\0\0\0", &0x1000u64.to_le_bytes(), &0x100u64.to_le_bytes()]);
    let path = dir.join("tiny.sgxs");
    fs::write(&path, [create, add_tcs].concat()).unwrap();
    path
}
