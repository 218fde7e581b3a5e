//! What each partition costs the keeper and etcd, and how long a move holds a client up.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use sealkv_testkit::replicas::fixed_port;
use sealkv_testkit::{Client, OPEN_USER, Process, Router, Tls, Value};
use tempfile::TempDir;

use super::Programs;
use super::process::cpu_time;
use super::subject::value;
use crate::tools;

const SPAN: Duration = Duration::from_secs(4);

/// `sealkv dev --partitions`, whose own process is only the keeper, with its record in etcd.
struct Cluster {
    dev: Process,
    etcd: Process,
    etcd_url: String,
    port: u16,
    dir: TempDir,
}

pub fn run(programs: &Programs, keys: u64) -> Result<()> {
    tools::debian("etcd", "etcd-server")?;
    println!(
        "\nA keeper and one member of etcd, with a client for each partition that sends SET, for {SPAN:?}\n\n\
         | Partitions | Idle keeper, % of a core | Idle etcd | Commits/s | Commits in a transaction | \
         Keeper, µs a commit | etcd | etcd's bytes a transaction |\n|--:|--:|--:|--:|--:|--:|--:|--:|"
    );
    [1, 2, 4, 8, 16, 32].into_iter().try_for_each(|partitions| costs(programs, partitions))?;
    println!(
        "\nOne slot moves while a client writes to it\n\n| Its keys | The move, s | Median write, ms | \
         The write that was redirected | Longest write |\n|--:|--:|--:|--:|--:|"
    );
    [keys / 1_000, keys / 10, keys].into_iter().try_for_each(|keys| pause(programs, keys))
}

fn costs(programs: &Programs, partitions: u16) -> Result<()> {
    let cluster = Cluster::start(programs, Cluster::prepare(programs)?, partitions)?;
    let times =
        || Ok::<_, anyhow::Error>([cpu_time(cluster.dev.id())?, cpu_time(cluster.etcd.id())?]);
    let spent = |before: [Duration; 2], after: [Duration; 2]| {
        [0, 1].map(|it| (after[it] - before[it]).as_secs_f64())
    };
    let before = times()?;
    thread::sleep(SPAN);
    let idle = spent(before, times()?).map(|time| 100.0 * time / SPAN.as_secs_f64());

    let (before, counted, began) = (times()?, cluster.etcd_counts()?, Instant::now());
    let write = |port| {
        let mut client = cluster.client(port).expect("the host takes a client");
        let mut keys = (0..).map(|key| format!("SET {key} value"));
        let line = keys.find(|line| client.run(line) == Value::ok()).expect("some key is its own");
        // It sends one at a time, so each is a commit.
        (1..).find(|_| client.run(&line) != Value::ok() || began.elapsed() > SPAN).unwrap_or(0)
    };
    let commits: u32 = thread::scope(|scope| {
        let clients = Vec::from_iter(
            (cluster.port..).take(partitions.into()).map(|port| scope.spawn(move || write(port))),
        );
        clients.into_iter().map(|client| client.join().expect("no client panics")).sum()
    });
    let (commits, [keeper, etcd]) =
        (f64::from(commits), spent(before, times()?).map(|time| 1e6 * time));
    let [puts, bytes] = cluster.etcd_counts().map(|now| [0, 1].map(|it| now[it] - counted[it]))?;
    println!(
        "| {partitions} | {:.1} | {:.1} | {:.0} | {:.1} | {:.0} | {:.0} | {:.0} |",
        idle[0],
        idle[1],
        commits / began.elapsed().as_secs_f64(),
        commits / puts,
        keeper / commits,
        etcd / commits,
        bytes / puts,
    );
    Ok(())
}

fn pause(programs: &Programs, keys: u64) -> Result<()> {
    // The slot of `a` is in the upper half, which a second partition gets.
    let first = Cluster::start(programs, Cluster::prepare(programs)?, 1)?;
    let mut client = first.client(first.port).context("the host takes no client")?;
    for batch in Vec::from_iter(0..keys).chunks(10_000) {
        let replies = client
            .pipeline(batch.iter().map(|&key| ["SET".into(), format!("{{a}}{key}"), value(key)]));
        ensure!(replies.iter().all(|reply| *reply == Value::ok()), "a SET failed");
    }
    first.dev.signal("TERM");
    first.dev.exit_code();
    let cluster = Cluster::start(programs, (first.dir, first.etcd, first.etcd_url), 2)?;

    let (is_over, mut waits, mut redirected) = (AtomicBool::new(false), Vec::new(), Duration::ZERO);
    let mut router = Router::new(cluster.port + 1, |port| cluster.client(port));
    let mut count = router.run("INCR {a}count").integer();
    let time = thread::scope(|scope| {
        let rebalance = scope.spawn(|| {
            let _rebalance = Process::spawn(
                Command::new(&programs.sealkv.program)
                    .args(["rebalance", "--dir", "."])
                    .current_dir(&cluster.dir),
            );
            cluster.dev.wait_for("moving slots");
            let began = Instant::now();
            cluster.dev.wait_for("the slots have moved");
            is_over.store(true, Ordering::Relaxed);
            began.elapsed()
        });
        while !is_over.load(Ordering::Relaxed) || router.port == cluster.port {
            let (sent, from) = (Instant::now(), router.port);
            count += 1;
            assert_eq!(router.run("INCR {a}count"), Value::Integer(count));
            waits.push(sent.elapsed());
            redirected = if router.port == from { redirected } else { sent.elapsed() };
        }
        rebalance.join().expect("the move ends")
    });
    let size = router.run("DBSIZE");
    ensure!(size == Value::Integer(keys as i64 + 1), "the target has {size:?} keys");
    waits.sort();
    let [median, redirected, longest] =
        [waits[waits.len() / 2], redirected, waits[waits.len() - 1]]
            .map(|it| 1e3 * it.as_secs_f64());
    println!(
        "| {keys} | {:.2} | {median:.1} | {redirected:.1} | {longest:.1} |",
        time.as_secs_f64()
    );
    Ok(())
}

impl Cluster {
    /// A store whose record is in a new etcd.
    fn prepare(programs: &Programs) -> Result<(TempDir, Process, String)> {
        let (dir, [url, peer]) =
            (TempDir::new()?, [(); 2].map(|()| format!("http://127.0.0.1:{}", fixed_port())));
        let flags = format!(
            "--listen-client-urls {url} --advertise-client-urls {url} --listen-peer-urls {peer} \
             --initial-advertise-peer-urls {peer} --initial-cluster default={peer}"
        );
        let etcd =
            Process::spawn(Command::new("etcd").args(flags.split_whitespace()).current_dir(&dir));
        etcd.wait_for("ready to serve client requests");
        for line in
            ["init --allow-simulated --dir .".into(), format!("record --dir . --to-etcd {url}")]
        {
            Process::output(
                Command::new(&programs.sealkv.program).args(line.split(' ')).current_dir(&dir),
            );
        }
        let policy = dir.path().join("owner/policy.toml");
        fs::write(&policy, fs::read_to_string(&policy)? + OPEN_USER)?;
        Ok((dir, etcd, url))
    }

    fn start(
        programs: &Programs,
        (dir, etcd, etcd_url): (TempDir, Process, String),
        partitions: u16,
    ) -> Result<Self> {
        let line = format!("dev --dir . --port 0 --workers 1 --partitions {partitions} --image");
        let dev = Process::spawn(
            Command::new(&programs.sealkv.program)
                .args(line.split(' '))
                .arg(&programs.sealkv.image)
                .current_dir(&dir),
        );
        let port = dev
            .wait_for("redis-cli ")
            .rsplit(' ')
            .next()
            .context("the line ends with the port")?
            .parse()?;
        Ok(Self { dev, etcd, etcd_url, port, dir })
    }

    fn client(&self, port: u16) -> Option<Client> {
        Client::tls(port, &Tls::new(&self.dir.path().join("ca.crt"))).ok()
    }

    /// How many values etcd has stored, and their bytes.
    fn etcd_counts(&self) -> Result<[f64; 2]> {
        let page = ureq::get(format!("{}/metrics", self.etcd_url))
            .config()
            .proxy(None)
            .build()
            .call()?
            .into_body()
            .read_to_string()?;
        let metric =
            |name| page.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok());
        let [puts, bytes] =
            ["etcd_mvcc_put_total ", "etcd_debugging_mvcc_total_put_size_in_bytes "].map(metric);
        Ok([puts.context("etcd counts no puts")?, bytes.context("etcd counts no bytes")?])
    }
}
