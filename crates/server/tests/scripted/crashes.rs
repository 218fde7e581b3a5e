//! Power is lost at every step of commit, checkpoint, rotation and recovery.
//!
//! A step is one request done by the disk, one answer of the keeper's, and one turn of each worker.

use sealkv_boundary::exchange::Notice;
use sealkv_policy::{Durability, Policy};
use sealkv_testkit::{Value, encode};

use crate::host::{Host, Id, storing_policy};

const TRANSACTIONS: usize = 7;
/// Enough that a checkpoint takes several steps.
const BALLAST: usize = 12;

/// Sends numbered transactions, one at a time, beside a checkpoint and a rotation.
struct Run {
    host: Host,
    writer: Id,
    sent: usize,
    replies: usize,
}

impl Run {
    fn new(policy: &Policy) -> Self {
        let mut host = Host::serving(2, policy.clone());
        let writer = host.connect();
        for number in 0..BALLAST {
            host.call(writer, &["SET", &format!("ballast{number}"), &"b".repeat(20_000)]);
        }
        assert_eq!(
            host.run(writer, "WAITAOF 1 0 0"),
            Value::Array(vec![Value::Integer(1), Value::Integer(0)])
        );
        Self { host, writer, sent: 0, replies: 0 }
    }

    /// Each transaction gets five replies.
    fn acknowledged(&self) -> usize {
        self.replies / 5
    }

    /// Returns false once all is done.
    fn step(&mut self) -> bool {
        if self.acknowledged() == self.sent && self.sent < TRANSACTIONS {
            self.sent += 1;
            let number = self.sent.to_string();
            let second: &[&str] =
                if self.sent == 2 { &["BGSAVE"] } else { &["SET", "last", &number] };
            // One spans batches, so that a crash can fall within it.
            let element = number.repeat(if self.sent == 3 { 300_000 } else { 1 });
            let commands: [&[&str]; 5] =
                [&["MULTI"], &["INCR", "count"], second, &["RPUSH", "log", &element], &["EXEC"]];
            self.host.peers[self.writer].write(&commands.map(encode).concat());
            if self.sent == 5 {
                self.host.rotate();
            }
        }
        self.host.clock += 40;
        let is_busy = self.host.round();
        let replies = self.host.peers[self.writer].replies();
        assert!(replies.iter().all(|reply| reply.error_word().is_none()), "{replies:?}");
        self.replies += replies.len();
        let generation = self.host.keeper.record.get().head.unwrap().manifest.generation;
        is_busy || self.acknowledged() < TRANSACTIONS || generation < 2
    }
}

/// How many transactions the store holds. Each must be whole.
fn count_whole(host: &mut Host) -> usize {
    assert_eq!(host.notices, [Notice::Serving]);
    let client = host.connect();
    let count = match host.run(client, "GET count") {
        Value::Bulk(digits) => String::from_utf8(digits).unwrap().parse().unwrap(),
        _ => 0,
    };
    assert_eq!(host.run(client, "LLEN log"), Value::Integer(count as i64));
    if count > 2 {
        assert_eq!(host.run(client, "GET last"), Value::bulk(count.to_string()));
        assert!(host.run(client, "LINDEX log 2") == Value::bulk("3".repeat(300_000)));
    }
    for number in 0..BALLAST {
        assert_eq!(host.run(client, &format!("STRLEN ballast{number}")), Value::Integer(20_000));
    }
    count
}

pub fn after_power_loss(host: &Host) -> Host {
    let files = host.disk.state().after_power_loss(|bound| fastrand::usize(..bound));
    Host::locked_with(2, host.keeper.again(), files)
}

/// Calls `check` on a run that has made no step, then on one that has made one, and so on.
fn at_every_step(policy: &Policy, mut check: impl FnMut(Run, usize)) {
    for steps in 0.. {
        fastrand::seed(steps as u64);
        let mut run = Run::new(policy);
        let has_more = (0..steps).all(|_| run.step());
        check(run, steps);
        if !has_more {
            return assert!(steps > 3 * TRANSACTIONS);
        }
    }
}

#[test]
fn a_crash_of_the_server_loses_no_acknowledged_write() {
    for durability in [Durability::Durable, Durability::Strict, Durability::EverySecond] {
        let policy = storing_policy(durability);
        at_every_step(&policy, |run, steps| {
            // Then again, at some step of the recovery.
            let mut second = after_power_loss(&run.host);
            second.begin_provision(policy.clone());
            (0..steps % 8).for_each(|_| _ = second.round());
            let mut third = after_power_loss(&second);
            third.provision(policy.clone());
            let least = if durability == Durability::EverySecond { 0 } else { run.acknowledged() };
            let count = count_whole(&mut third);
            assert!((least..=run.sent).contains(&count), "{durability:?}, step {steps}: {count}");

            // What was left out must not come back once there are later writes.
            let client = third.connect();
            third.run(client, "SET later 1");
            third.run(client, "WAITAOF 1 0 0");
            let mut files = run.host.files();
            files.extend(third.files());
            assert_eq!(count_whole(&mut third.start_again(files, policy.clone())), count);
        });
    }
}

#[test]
fn a_crash_of_the_keeper_only_delays_writes() {
    let policy = storing_policy(Durability::Durable);
    at_every_step(&policy, |mut run, steps| {
        // Whatever is on its way in either direction is lost, its answer to a commit included.
        let old = run.host.keeper.link.take().unwrap();
        run.host.peers[old].withheld = true;
        run.host.begin_provision(policy.clone());
        assert!((0..1_000).any(|_| !run.step()), "step {steps}: it never ends");
        let mut next = after_power_loss(&run.host);
        next.provision(policy.clone());
        assert_eq!(count_whole(&mut next), TRANSACTIONS, "step {steps}");
    });
}
