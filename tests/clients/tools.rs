//! `redis-cli` and `valkey-benchmark`.

use std::collections::BTreeSet;
use std::process::Command;

use sealkv_testkit::{Process, Valkey, Value, is_installed};

use crate::Store;

/// The example in `docs/clients.md`.
pub const CLI: &str = r#"redis-cli -u "$SEALKV_URL" --cacert ca.crt --no-auth-warning"#;

#[test]
fn redis_cli_loads_scans_and_finds_big_keys() {
    if !is_installed("redis-cli", "redis-tools") {
        return;
    }
    let store = Store::start();
    let shell = |line: String| Process::output(store.equip(Command::new("sh").args(["-c", &line])));

    let commands = "seq 3000 | sed 's/.*/SET user:& &\\nRPUSH list &\\nZADD scores & m&/'";
    let piped = shell(format!("{commands} | {CLI} --pipe"));
    assert!(piped.contains("errors: 0, replies: 9000"), "{piped}");
    assert_eq!(shell(format!("{CLI} LINDEX list 2999")), "3000\n");

    let scanned = shell(format!("{CLI} --scan --pattern 'user:*'"));
    let expected: BTreeSet<_> = (1..=3000).map(|number| format!("user:{number}")).collect();
    assert_eq!(scanned.lines().map(String::from).collect::<BTreeSet<_>>(), expected);

    let report = shell(format!("{CLI} --bigkeys"));
    for part in ["3000 strings with 10893 bytes", "has 3000 items", "has 3000 members"] {
        assert!(report.contains(part), "{report}");
    }
}

#[test]
fn valkey_benchmark_completes_its_default_run() {
    let Some(benchmark) = Valkey::tool("valkey-benchmark") else { return };
    let (store, mut benchmark) = (Store::start(), Command::new(benchmark));
    benchmark.args(["-u", &store.url(), "--cacert", "ca.crt", "-n", "500", "--csv"]);
    let benchmark = Process::run(store.equip(&mut benchmark));
    assert_eq!((benchmark.exit_code(), benchmark.stderr().as_str()), (0, ""));
    let report = benchmark.stdout();
    for test in ["PING_INLINE", "ZPOPMIN", "LRANGE_600", "MSET", "XADD", "FUNCTION LOAD", "FCALL"] {
        assert!(report.contains(test), "{test} is not in {report}");
    }
    let mut client = store.client();
    assert_eq!(client.run("GET counter:__rand_int__"), Value::bulk("500"));
    assert_eq!(client.run("XLEN mystream"), Value::Integer(500));
}
