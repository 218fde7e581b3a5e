//! What a replica costs each write, and how long a failover takes.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sealkv_report::{Table, alternate};
use sealkv_testkit::replicas::{find_primary, info, kill_host};
use sealkv_testkit::{Client, Server, Tls, Value, eventually};

use super::Programs;
use super::client::{Load, SET, Work};
use super::subject::{Subject, VALUE_LEN};

const ALWAYS: [&str; 4] = ["--appendonly", "yes", "--appendfsync", "always"];

pub fn run(programs: &Programs, keys: u64, load: Load, out: &Path) -> Result<()> {
    writes(programs, keys, load.divided_by(8), out)?;
    failovers(programs, keys, load.runs, out)
}

/// No process is kept to a core, since each side has more of them than a small machine has cores.
fn writes(programs: &Programs, keys: u64, load: Load, out: &Path) -> Result<()> {
    let (sealkv, valkey) = (start(programs, 1), Subject::valkey(programs, &ALWAYS)?);
    let (port, ca) = (valkey.port().to_string(), valkey.ca().display().to_string());
    let follow =
        ["--replicaof", "127.0.0.1", &port, "--tls-replication", "yes", "--tls-ca-cert-file", &ca];
    let _replica = Subject::valkey(programs, &[&ALWAYS[..], &follow].concat())?;
    [&sealkv, &valkey].into_iter().try_for_each(|server| server.load(keys))?;
    let mut client = valkey.client()?;
    let both = Value::Array(vec![Value::Integer(1); 2]);
    eventually("Valkey's replica", || {
        (client.pipeline([&["SET", "probe", ""][..], &["WAITAOF", "1", "1", "500"]])[1] == both)
            .then_some(())
    });

    let title = format!(
        "SET on two hosts' disks: {keys} keys, {VALUE_LEN} B values, {load}, or fewer with no pipeline"
    );
    let mut table =
        Table::new("replicas", &title, "requests/s", &["sealkv", "Valkey"]).with_ratios(&[(0, 1)]);
    let single = Load { pipeline: 1, ..load.divided_by(8) };
    for load in [Load { clients: 1, ..single.divided_by(16) }, single, load] {
        let work = |command| Work { command, range: keys, value_len: VALUE_LEN };
        // Valkey is spared all but one wait for each pipeline, which counts as one more request.
        // It does not wait for the replica's disk: `WAITAOF` hears of that only once a second.
        let (depth, confirmed) =
            (f64::from(load.pipeline), format!("{} {SET} ; WAIT 1 0", load.pipeline));
        let rates = alternate(load.runs, || -> Result<_> {
            let ours = work(SET).sample(programs, &sealkv, load)?;
            let theirs =
                work(&confirmed).sample(programs, &valkey, Load { pipeline: 1, ..load })?;
            Ok(vec![ours.per_second, theirs.per_second * depth / (depth + 1.0)])
        })?;
        table.push(&format!("{} clients, pipeline {}", load.clients, load.pipeline), rates);
    }
    Ok(table.publish(out)?)
}

fn failovers(programs: &Programs, keys: u64, runs: u32, out: &Path) -> Result<()> {
    let title =
        format!("From `kill -9` of the primary of three hosts to the next write, {runs} times");
    let mut table = Table::new("failover", &title, "ms", &["sealkv"]);
    for keys in [0, keys] {
        let store = start(programs, 2);
        store.load(keys)?;
        let (ports, tls) = ([0, 1, 2].map(|host| store.port() + host), Tls::new(&store.ca()));
        let primary = || find_primary(&ports, |port| Client::tls(port, &tls).ok()).1;
        let times = alternate(runs, || -> Result<_> {
            let mut old = primary();
            eventually("two replicas", || {
                (info(&mut old, "connected_slaves") == "2").then_some(())
            });
            let began = Instant::now();
            kill_host(&mut old);
            let reply = primary().run("SET key:000000000000 newer XX");
            let time = began.elapsed();
            ensure!(
                reply == if keys > 0 { Value::ok() } else { Value::NullBulk },
                "SET got {reply:?}"
            );
            Ok(vec![time.div_duration_f64(Duration::from_millis(1))])
        })?;
        table.push(&format!("{keys} keys"), times);
    }
    Ok(table.publish(out)?)
}

/// The image with its default settings. Each host and the keeper is a process.
fn start(programs: &Programs, replicas: u16) -> Subject {
    let builder = Server::builder().binary(programs.sealkv.program.clone());
    let builder = builder.image(Some(programs.sealkv.image.clone()));
    Subject::Sealkv(builder.flags([format!("--replicas={replicas}")]).start())
}
