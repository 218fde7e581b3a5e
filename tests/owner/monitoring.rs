//! Logs, metrics, probes and `sealkv status`.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use sealkv_testkit::{Client, Process, Server, Value, eventually, image, manual, sealkv};
use serde_json::{Value as Json, json};

use crate::support::{Fleet, Host, MEASUREMENT, Owner, assert_fails, assert_has, port_in, user};

/// A service's monitor.
struct Monitor(String);

impl Monitor {
    fn of(service: &Process) -> Self {
        Self(format!("127.0.0.1:{}", port_in(&service.wait_for("monitoring is at"))))
    }

    fn send(&self, bytes: &[u8]) -> String {
        let (mut socket, mut response) = (TcpStream::connect(&self.0).unwrap(), String::new());
        socket.write_all(bytes).unwrap();
        let _reset_if_bytes_are_left = socket.read_to_string(&mut response);
        response
    }

    fn get(&self, path: &str) -> String {
        self.send(format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").as_bytes())
    }

    /// The statuses of health and of readiness.
    fn probes(&self) -> [u16; 2] {
        ["/healthz", "/readyz"].map(|path| self.get(path)[9..12].parse().unwrap())
    }

    fn metric(&self, name: &str) -> Option<f64> {
        self.get("/metrics")
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
    }

    #[track_caller]
    fn wait_for(&self, name: &str, is_expected: impl Fn(f64) -> bool) {
        eventually(name, || self.metric(name).filter(|&value| is_expected(value)));
    }
}

fn keeper(owner: &Owner, host: &Host, flags: &[&str]) -> Process {
    Process::spawn(owner.command(&["keeper", "--dir", ".", &host.address()]).args(flags))
}

fn admin(owner: &Owner, host: &Host) -> Client {
    let mut client = Client::tls(host.port, &owner.tls()).unwrap();
    assert_eq!(client.run("AUTH admin secret"), Value::ok());
    client
}

fn assert_documented(pages: &str) {
    let guide = manual::read("docs/monitoring.md");
    for name in pages.lines().filter(|line| line.starts_with("sealkv_")) {
        let name = name.split([' ', '{']).next().unwrap();
        assert!(guide.contains(&format!("`{name}`")), "{name} is not in the manual");
    }
}

#[test]
fn the_keeper_shows_each_hosts_role_and_lag() {
    let mut fleet = Fleet::start(Owner::new(), 2);
    let (monitor, replica) = (Monitor::of(&fleet.keeper), fleet.address(1));
    let role = |role| format!("sealkv_keeper_host_role{{host=\"{replica}\",role=\"{role}\"}}");
    monitor.wait_for(&role("replica"), |holds| holds == 1.0);
    monitor
        .wait_for(&format!("sealkv_keeper_host_lag_bytes{{host=\"{replica}\"}}"), |lag| lag == 0.0);
    assert_documented(&monitor.get("/metrics"));
    let status = Process::output(&fleet.owner.command(&["status", "--dir", "."]));
    assert_has(&status, &["2 of each write", &format!("{replica} replica, lag 0 B")]);
    fleet.kill(1);
    monitor.wait_for(&role("down"), |holds| holds == 1.0);
}

#[test]
fn both_monitors_follow_the_store_and_show_nothing_of_its_data() {
    let owner =
        Owner::new().with("maxmemory = '64MB'\nlease = { heartbeat = '100ms', duration = '1s' }");
    let host = Host::start(owner.serve_command().args(["--monitor", "127.0.0.1:0"]));
    let outside = Monitor::of(&host.process);
    assert_eq!(outside.probes(), [200, 503]);
    assert_eq!(Process::output(sealkv().args(["health", &outside.0])), "healthy\n");
    assert_fails(sealkv().args(["health", "--ready", &outside.0]), 1, &["locked until its keeper"]);

    let keeper = keeper(&owner, &host, &["--monitor", "127.0.0.1:0"]);
    let inside = Monitor::of(&keeper);
    for monitor in [&outside, &inside] {
        eventually("readiness", || (monitor.probes() == [200, 200]).then_some(()));
    }
    let mut client = admin(&owner, &host);
    let value = "plain value\n".repeat(100_000);
    assert_eq!(client.call(&["SET", "plain\"key", &value]), Value::ok());
    for name in ["received_bytes_total", "journal_written_bytes_total", "memory_bytes"] {
        outside.wait_for(&format!("sealkv_host_{name}"), |bytes| bytes > value.len() as f64);
    }
    assert!(outside.metric("sealkv_host_sent_bytes_total").unwrap() < value.len() as f64);
    outside.wait_for("sealkv_host_connections", |count| count == 2.0);
    inside.wait_for("sealkv_enclave_clients", |count| count == 1.0);
    for name in ["sealkv_enclave_data_bytes", "sealkv_keeper_journal_bytes"] {
        inside.wait_for(name, |bytes| bytes > value.len() as f64);
    }
    assert_eq!(inside.metric("sealkv_keeper_attestations_total"), Some(1.0));

    let pages = [&outside, &inside].map(|monitor| monitor.get("/metrics")).concat();
    assert!(!pages.contains("plain") && pages.ends_with("# EOF\n"));
    assert_documented(&pages);

    drop(keeper);
    outside.wait_for("sealkv_host_state{state=\"locked\"}", |holds| holds == 1.0);
    assert_eq!(outside.probes(), [200, 503]);
    assert_fails(sealkv().args(["health", &inside.0]), 1, &["no answer", "--monitor"]);
}

#[test]
fn a_monitor_survives_bad_and_silent_clients_and_a_busy_place_is_refused() {
    let owner = Owner::new();
    let host = Host::start(owner.serve_command().args(["--monitor", "localhost:0"]));
    let monitor = Monitor::of(&host.process);
    let _silent = [(); 10].map(|()| TcpStream::connect(&monitor.0).unwrap());
    assert_has(&monitor.send(b"\x16\x03\x01\r\n\r\n"), &["400 Bad Request"]);
    assert_has(&monitor.send(b"POST /metrics HTTP/1.1\r\n\r\n"), &["405 "]);
    assert!(monitor.send(b"HEAD /metrics?a=b HTTP/1.0\r\n\r\n").ends_with("close\r\n\r\n"));
    assert!(!monitor.get(&"/a".repeat(5000)).contains("200 OK"));
    assert_has(&monitor.get("/"), &["404 ", "/metrics"]);
    assert_eq!(monitor.probes(), [200, 503]);

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().to_string();
    for mut command in
        [owner.serve_command(), owner.command(&["keeper", "--dir", ".", &host.address()])]
    {
        assert_fails(command.args(["--monitor", &taken]), 1, &[&taken, "another --monitor"]);
    }
}

#[test]
fn status_shows_the_attestation_the_lag_and_why_a_store_does_not_serve() {
    let owner = Owner::new();
    assert_fails(
        &owner.command(&["status", "--dir", "."]),
        1,
        &["no keeper runs", "sealkv keeper"],
    );
    assert_fails(&owner.command(&["status"]), 2, &["holds no store", "--dir"]);
    let host = owner.serve();
    let keeper = keeper(&owner, &host, &["--monitor", "off"]);
    host.process.wait_for("serving");
    assert_eq!(admin(&owner, &host).run("SET key value"), Value::ok());

    let (report, code) = owner
        .status(".", |it| it["state"] == "serving" && it["journal"]["bytes"].as_u64() > Some(0));
    assert_eq!((code, &report["epoch"], &report["protected"]), (0, &json!(1), &json!(false)));
    assert_eq!(report["attestation"]["mrenclave"], **MEASUREMENT);
    let [verified, expires] = [&report["attestation"]["verified"], &report["certificate_expires"]]
        .map(|it| it.as_u64().unwrap());
    assert_eq!(expires - verified, 3600);
    assert_eq!(report["memory"]["heap_bytes"].is_u64(), image().is_some());
    let screen = Process::output(&owner.command(&["status", "--dir", "."]));
    assert_has(
        &screen,
        &["serving", &MEASUREMENT, "protects nothing", "journal lag", "expires", "epoch"],
    );
    assert!(screen.lines().count() < 24);

    owner.edit(|policy| format!("durability = 'none'\n{policy}"));
    let (report, _) = owner.status(".", |report| report["journal"]["next_durability"] == "none");
    assert_eq!(report["journal"]["durability"], "strict");
    owner.edit(|policy| policy.replace("version = 1", "version = 1\nmisspelt = 1"));
    owner.status(".", |report| report["policy_refused"] == true);
    owner.edit(|policy| policy.replace("misspelt = 1", "").replace(&*MEASUREMENT, &"1".repeat(64)));
    let (report, code) = owner.status(".", |report| report["state"] == "refused");
    assert_eq!(
        (code, &report["attestation"], &report["policy_refused"]),
        (1, &Json::Null, &json!(false))
    );
    assert_has(report["reason"].as_str().unwrap(), &["MRENCLAVE"]);

    drop(keeper);
    assert_fails(&owner.command(&["status", "--dir", "."]), 1, &["no keeper runs"]);
}

#[test]
fn status_still_names_a_rollback_once_the_host_has_exited() {
    let mut store = Owner::new().deploy();
    assert_eq!(store.admin().run("SET key value"), Value::ok());
    store.host.process.signal("TERM");
    assert_eq!(store.host.process.exit_code(), 0);
    std::fs::remove_dir_all(store.owner.path("data")).unwrap();
    store.host = store.owner.serve();
    drop(store.keeper);
    let keeper = store.owner.keeper(store.host.port);
    assert_eq!(store.host.process.exit_code(), 7);
    keeper.wait_for("no connection");
    let later = json!(store.owner.status(".", |_| true).0["updated"].as_u64().unwrap() + 1);
    let (report, _) =
        store.owner.status(".", |report| report["updated"].as_u64() >= later.as_u64());
    assert_eq!(report["state"], "refused");
    assert_has(report["reason"].as_str().unwrap(), &["refused the host's files"]);
}

#[test]
fn status_counts_the_changes_that_await_a_commit() {
    let server = Server::builder().flags(["--durability", "everysec"]).start();
    let mut client = server.client();
    let mut status = sealkv();
    status.args(["status", "--json", "--dir"]).arg(server.dir());
    let lag = || {
        serde_json::from_str::<Json>(&Process::run(&status).stdout()).ok()?["journal"]["unrecorded_changes"].as_u64()
    };
    eventually("a lag", || {
        assert_eq!(client.run("SET key value"), Value::ok());
        lag().filter(|&lag| lag > 0)
    });
    eventually("its end", || lag().filter(|&lag| lag == 0));
}

#[test]
fn the_keeper_logs_attestations_refusals_restores_and_policies_as_json() {
    let owner = Owner::new();
    let json = ["--log-format", "json", "--monitor", "off"];
    let events = |process: &Process, kind: &str| {
        let lines = process
            .lines_with("")
            .into_iter()
            .map(|line| serde_json::from_str::<Json>(&line).expect(&line));
        Vec::from_iter(lines.filter(|event| event["event"] == kind))
    };
    let host = owner.serve();
    let first = keeper(&owner, &host, &json);
    host.process.wait_for("serving");
    assert_eq!(admin(&owner, &host).run("SET key value"), Value::ok());
    owner.append(&user("app", "secret", "+get"));
    first.wait_for("applied the new policy");
    assert_eq!(events(&first, "policy").len(), 2);
    assert_eq!(events(&first, "attestation")[0]["mrenclave"], **MEASUREMENT);
    assert!(events(&first, "restore").is_empty());
    host.process.signal("TERM");
    assert_eq!(host.process.exit_code(), 0);
    drop(first);

    Process::output(&owner.command(&["restore", "--dir", ".", "data", "--yes"]));
    let host = owner.serve();
    let second = keeper(&owner, &host, &json);
    host.process.wait_for("serving");
    assert_eq!(events(&second, "restore").len(), 1);
    owner.edit(|policy| policy.replace(&*MEASUREMENT, &"1".repeat(64)));
    eventually("each refusal", || (events(&second, "refusal").len() >= 3).then_some(()));

    let failed =
        Process::run(owner.command(&["measure", "absent\n"]).env("SEALKV_LOG_FORMAT", "json"));
    let last: Json = serde_json::from_str(&failed.stderr()).unwrap();
    assert_eq!((failed.exit_code(), &last["exit_code"]), (2, &json!(2)));
}
