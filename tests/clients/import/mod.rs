//! `sealkv import`, from Valkey or from the server that `SEALKV_TEST_PEER` names.

mod access;
mod changes;
mod choices;
mod data;
mod files;
mod streams;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use sealkv_testkit::{Client, Process, Valkey, Value, sealkv};

use crate::{PASSWORD, Store};

/// A source and a store, each with a client.
struct Pair {
    valkey: Valkey,
    store: Store,
    from: Client,
    to: Client,
}

impl Pair {
    fn start() -> Option<Self> {
        Self::with(Store::start)
    }

    fn with(store: impl FnOnce() -> Store) -> Option<Self> {
        let (valkey, store) = (Valkey::start_program(&source_program()?), store());
        Some(Self { from: valkey.client(), to: store.client(), valkey, store })
    }

    /// Runs commands on the source, one for each line.
    #[track_caller]
    fn fill(&mut self, lines: &str) {
        fill(&mut self.from, lines);
    }

    fn command(&self, flags: &[&str]) -> Command {
        let mut import = import(&format!("redis://127.0.0.1:{}", self.valkey.port()), &self.store);
        import.args(flags);
        import
    }

    /// Runs an import, and returns the lines that name what it did not copy.
    #[track_caller]
    fn import(&self, flags: &[&str]) -> Vec<String> {
        named(&Process::run(&self.command(flags)))
    }

    #[track_caller]
    fn assert_same(&mut self) {
        let (source, store) = (contents(&mut self.from), contents(&mut self.to));
        assert_eq!(source.keys().collect::<Vec<_>>(), store.keys().collect::<Vec<_>>());
        for (key, value) in &source {
            assert!(*value == store[key], "{key:?} is {:.999}", format!("{:?}", store[key]));
        }
    }
}

fn source_program() -> Option<PathBuf> {
    let peer = std::env::var_os("SEALKV_TEST_PEER").map(PathBuf::from);
    peer.or_else(|| Valkey::tool("valkey-server"))
}

fn import(source: &str, store: &Store) -> Command {
    let mut import = sealkv();
    store.equip(import.args(["import", source, "--to", &store.url(), "--ca", "ca.crt"]));
    import
}

/// Waits for an import's end, whose exit code must tell whether it named anything.
#[track_caller]
fn named(import: &Process) -> Vec<String> {
    let (code, log) = (import.exit_code(), import.log());
    assert!(!log.contains(PASSWORD), "{log}");
    let mut lines: Vec<_> = import.stdout().lines().map(String::from).collect();
    let is_success = lines.pop_if(|line| line.starts_with("all ")).is_some();
    assert_eq!((code, is_success), if lines.is_empty() { (0, true) } else { (1, false) }, "{log}");
    lines.sort();
    lines
}

#[track_caller]
fn assert_named(lines: &[String], starts: &[&str]) {
    let each_fits = lines.iter().zip(starts).all(|(line, start)| line.starts_with(start));
    assert!(each_fits && lines.len() == starts.len(), "{lines:#?}");
}

#[track_caller]
fn fill(client: &mut Client, lines: &str) {
    let commands = lines.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let replies = client.pipeline(commands.filter(|words| !words.is_empty()));
    assert_eq!(replies.iter().find(|reply| reply.error_word().is_some()), None);
}

/// All that a server holds, read with other commands than those of the import.
fn contents(client: &mut Client) -> BTreeMap<(u32, Value), [Value; 3]> {
    let mut contents = BTreeMap::new();
    for db in (0..16).rev() {
        assert_eq!(client.run(&format!("SELECT {db}")), Value::ok());
        for key in client.run("KEYS *").items() {
            let mut ask = |name: &str, rest: &str| {
                let words = name.split(' ').map(str::as_bytes).chain([key.bytes()]);
                client.call(
                    &words.chain(rest.split_whitespace().map(str::as_bytes)).collect::<Vec<_>>(),
                )
            };
            let kind = ask("TYPE", "");
            let value = match kind.text() {
                "string" => ask("GET", ""),
                "list" => ask("SORT_RO", "BY nosort"),
                "set" => ask("SMEMBERS", "").sorted(),
                "hash" => {
                    let fields = pairs(&ask("HGETALL", ""), Value::clone).sorted();
                    // Only the fields that tests give a deadline are asked about, of a server that has any.
                    let times = ask("HPEXPIRETIME", "FIELDS 3 a b 2999");
                    let times = if times.error_word().is_some() {
                        Vec::new()
                    } else {
                        times.items().to_vec()
                    };
                    Value::Array(
                        [fields]
                            .into_iter()
                            .chain(times.into_iter().filter(|it| it.integer() > 0))
                            .collect(),
                    )
                }
                "zset" => pairs(&ask("ZREVRANGE", "0 -1 WITHSCORES"), score),
                _ => streams::comparable(&ask("XINFO STREAM", "FULL COUNT 0")),
            };
            contents.insert((db, key.clone()), [kind, value, ask("PEXPIRETIME", "")]);
        }
    }
    contents
}

fn pairs(flat: &Value, second: fn(&Value) -> Value) -> Value {
    Value::Map(flat.items().chunks(2).map(|pair| (pair[0].clone(), second(&pair[1]))).collect())
}

/// The two sides may spell a number differently.
fn score(text: &Value) -> Value {
    Value::bulk((text.text().parse::<f64>().unwrap() + 0.0).to_string())
}
