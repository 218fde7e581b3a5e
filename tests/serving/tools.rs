//! Redis's own tools, as Debian ships them.

use std::process::Command;

use sealkv_testkit::{Process, Server, Value, is_installed};

fn shell(line: &str) -> String {
    Process::output(Command::new("sh").args(["-c", line]))
}

#[test]
fn redis_cli_works_with_the_line_that_dev_prints() {
    if !is_installed("redis-cli", "redis-tools") {
        return;
    }
    let server = Server::start();
    let cli = server.process().wait_for("redis-cli ");
    assert_eq!(shell(&format!("{cli} SET greeting 'hello there'")), "OK\n");
    assert_eq!(shell(&format!("{cli} -3 GET greeting")), "hello there\n");
    assert_eq!(shell(&format!("{cli} --scan")), "greeting\n");
    assert_eq!(shell(&format!("printf 'SELECT 2\\nINCR n\\nINCR n\\n' | {cli}")), "OK\n1\n2\n");
    let piped = shell(&format!("yes 'INCR n' | head -n 5000 | {cli} --pipe"));
    assert!(piped.contains("errors: 0, replies: 5000"), "{piped}");
}

#[test]
fn redis_benchmark_runs_with_no_error_or_warning() {
    if !is_installed("redis-benchmark", "redis-tools") {
        return;
    }
    let server = Server::builder().workers(2).start();
    let mut benchmark = Command::new("redis-benchmark");
    benchmark.args(["--tls", "--cacert"]).arg(server.ca()).args(["-p", &server.port().to_string()]);
    benchmark.args("-t ping,set,get,incr,mset -n 8000 -c 20 -P 16 --csv".split(' '));
    let benchmark = Process::run(&benchmark);
    assert_eq!((benchmark.exit_code(), benchmark.stderr().as_str()), (0, ""));
    // A heading, two kinds of PING, and the other four.
    assert_eq!(benchmark.stdout().lines().count(), 7);
    let counted: i64 = server.client().run("GET counter:__rand_int__").text().parse().unwrap();
    assert!(counted >= 8_000);
    assert_eq!(server.client().run("DBSIZE"), Value::Integer(2));
}

#[test]
fn redis_benchmark_completes_its_default_run() {
    if !is_installed("redis-benchmark", "redis-tools") {
        return;
    }
    let server = Server::start();
    let mut benchmark = Command::new("redis-benchmark");
    benchmark.args(["--tls", "--cacert"]).arg(server.ca()).args(["-p", &server.port().to_string()]);
    let benchmark = Process::run(benchmark.args(["-n", "2000", "--csv"]));
    assert_eq!((benchmark.exit_code(), benchmark.stderr().as_str()), (0, ""));
    for test in ["PING_INLINE", "LPUSH", "SPOP", "HSET", "ZPOPMIN", "LRANGE_600", "MSET"] {
        assert!(benchmark.stdout().contains(test), "{test}");
    }
}
