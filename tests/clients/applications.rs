//! Runs the programs in `tests/applications` as the example user of `docs/deploy.md`.

use std::env;
use std::io::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;

use sealkv_testkit::{PATIENCE, Process, Value, eventually, manual};

use crate::Store;
use crate::programs::command_in;

/// A test for each program that makes its own assertions, and needs nothing beside it.
macro_rules! applications {
    ($($test:ident: $source:literal,)*) => {
        $(#[test]
        #[ignore = "`cargo xtask applications` runs it"]
        fn $test() {
            Process::output(store().equip(&mut command_in(&sources(), &built(), $source)));
        })*
    };
}

applications! {
    rueidis: "go/rueidis/main.go",
    valkey_glide: "python/valkey_glide.py",
    redis_om: "python/hash_models.py",
    redis_py_cache: "python/redis_py_cache.py",
    node_redis_cache: "node/node_redis_cache.ts",
    redisson: "java/RedissonObjects.java",
}

#[test]
#[ignore = "`cargo xtask applications` runs it"]
fn sidekiq() {
    let (store, jobs) = (store(), sources().join("ruby/sidekiq_jobs.rb"));
    let _worker = Process::spawn(store.equip(Command::new("sidekiq").arg("--require").arg(&jobs)));
    Process::output(store.equip(Command::new("ruby").arg(&jobs)));
}

#[test]
#[ignore = "`cargo xtask applications` runs it"]
fn redis_exporter() {
    let store = store();
    assert_eq!(store.client().run("SET greeting hello"), Value::ok());
    // It does not tell which port it got, so it is given one that was free just now.
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut exporter = Command::new(built().join("go/redis_exporter"));
    exporter.args(["--redis.addr", &store.url(), "--tls-ca-cert-file=ca.crt"]);
    exporter.arg(format!("--web.listen-address={address}"));
    let _exporter = Process::spawn(store.equip(&mut exporter));

    let mut http = eventually("the exporter to listen", || TcpStream::connect(address).ok());
    http.set_read_timeout(Some(PATIENCE)).unwrap();
    http.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    let metrics = io::read_to_string(http).unwrap();
    for expected in [
        "redis_up 1",
        r#"redis_exporter_last_scrape_error{err=""} 0"#,
        r#"redis_db_keys{db="db0"} 1"#,
    ] {
        assert!(metrics.lines().any(|line| line == expected), "no {expected} in {metrics}");
    }
}

fn store() -> Store {
    let page = manual::read("docs/deploy.md");
    let (_, user) = page.split_once("[users.app]").expect("the page has that user");
    let rules = user.lines().find_map(|line| line.strip_prefix("rules = [")?.strip_suffix(']'));
    Store::with_rules(rules.expect("the user has rules"))
}

fn built() -> PathBuf {
    env::var_os("SEALKV_TEST_APPLICATIONS").expect("`cargo xtask applications` sets it").into()
}

fn sources() -> PathBuf {
    manual::root().join("tests/applications")
}
