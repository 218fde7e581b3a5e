//! Histories of registers, for the checker in `tests/clients/go/linearize`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use sealkv_testkit::{Process, skip};
use serde_json::json;

/// One request that may have run. Times are microseconds, and an absent key counts as 0.
#[derive(Clone, Copy)]
pub struct Operation {
    pub key: u8,
    /// What it stored, if it is a write. No two store the same.
    pub wrote: Option<u64>,
    pub sent: u64,
    /// When its reply came, and what the key held.
    pub answer: Option<(u64, u64)>,
}

pub struct Porcupine(PathBuf);

impl Porcupine {
    pub fn find() -> Option<Self> {
        let built = env::var_os("SEALKV_TEST_CLIENTS");
        if built.is_none() {
            skip("SEALKV_TEST_CLIENTS is not set; `cargo xtask test` builds the checker");
        }
        Some(Self(Path::new(&built?).join("go/linearize")))
    }

    pub fn accepts(&self, history: &[Operation]) -> bool {
        let describe = |&Operation { key, wrote, sent, answer }: &Operation| {
            let (ended, found) = answer.unzip();
            json!({ "key": key, "wrote": wrote, "sent": sent, "ended": ended, "found": found })
        };
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, json!(Vec::from_iter(history.iter().map(describe))).to_string()).unwrap();
        match Process::output(Command::new(&self.0).arg(file.path())).trim() {
            "Ok" => true,
            "Illegal" => false,
            other => panic!("the checker said {other}"),
        }
    }
}

/// Has one read give what a write had replaced before that read was sent.
pub fn plant_stale_read(history: &mut [Operation]) {
    let is_read = |it: &Operation| it.wrote.is_none() && it.answer.is_some();
    let reads = Vec::from_iter((0..history.len()).filter(|&at| is_read(&history[at])));
    let (at, stale) = (reads.iter().skip(reads.len() / 2))
        .find_map(|&at| {
            let read = history[at];
            let writes = history.iter().filter(|it| it.key == read.key && it.wrote.is_some());
            let before = writes.filter_map(|it| it.answer).filter(|(ended, _)| *ended < read.sent);
            before.max().map(|(_, replaced)| (at, replaced))
        })
        .expect("some read follows a write");
    history[at].answer = history[at].answer.map(|(ended, _)| (ended, stale));
}
