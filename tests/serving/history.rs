//! What concurrent clients of several workers see is linearizable.
//!
//! Every key is a counter, and every write adds one. So each reply says exactly which state its
//! request met, and the search for an order never has to guess.

use std::collections::{HashMap, VecDeque};
use std::thread;
use std::time::Instant;

use fastrand::Rng;
use sealkv_testkit::{Client, Server, Value};

const KEYS: usize = 6;

#[derive(Clone, Debug)]
struct Operation {
    sent: Instant,
    answered: Instant,
    /// Keys, each with the count that it had before.
    met: Vec<(usize, i64)>,
    writes: bool,
}

fn perform(client: &mut Client, random: &mut Rng) -> Operation {
    let keys = random.choose_multiple(0..KEYS, 2);
    let [a, b] = [keys[0], keys[1]].map(|key| format!("k{key}"));
    let (sent, writes) = (Instant::now(), random.bool());
    let script = "return {redis.call('INCR', KEYS[1]), redis.call('INCR', KEYS[2])}";
    let reply = match (writes, random.u8(..3)) {
        (false, 0) => Value::Array(vec![client.call(&["GET", &a])]),
        (false, _) => client.call(&["MGET", &a, &b]),
        (true, 0) => Value::Array(vec![client.call(&["INCR", &a])]),
        (true, 1) => client.call(&["EVAL", script, "2", &a, &b]),
        (true, _) => {
            let transaction = [&["MULTI"][..], &["INCR", &a], &["INCR", &b], &["EXEC"]];
            client.pipeline(transaction).remove(3)
        }
    };
    let before = |reply: &Value| match reply {
        Value::Integer(after) => after - 1,
        Value::NullBulk => 0,
        count => count.text().parse().unwrap(),
    };
    let met = keys.into_iter().zip(reply.items().iter().map(before)).collect();
    Operation { sent, answered: Instant::now(), met, writes }
}

/// Each client's operations are in the order that it made them.
fn is_linearizable(mut clients: Vec<VecDeque<Operation>>) -> bool {
    let (mut counts, mut readers) = ([0; KEYS], HashMap::<_, usize>::new());
    for state in clients.iter().flatten().filter(|it| !it.writes).flat_map(|it| &it.met) {
        *readers.entry(*state).or_default() += 1;
    }
    // Nothing may go ahead of an operation that was answered before it was sent.
    while let Some(horizon) = clients.iter().filter_map(|it| Some(it.front()?.answered)).min() {
        let may_go = |it: &mut Operation| {
            let is_current = |state @ &(key, count): &(usize, i64)| {
                counts[key] == count && !(it.writes && readers.get(state).is_some_and(|&n| n > 0))
            };
            it.sent <= horizon && it.met.iter().all(is_current)
        };
        let Some(next) = clients.iter_mut().find_map(|it| it.pop_front_if(may_go)) else {
            return false;
        };
        for state in next.met {
            match next.writes {
                true => counts[state.0] += 1,
                false => *readers.entry(state).or_default() -= 1,
            }
        }
    }
    true
}

#[test]
fn a_concurrent_history_is_linearizable() {
    for (durability, each) in [("none", 1500), ("durable", 150), ("strict", 100)] {
        let server = Server::builder().workers(4).flags(["--durability", durability]).start();
        let record = |seed| {
            let (mut client, mut random) = (server.client(), Rng::with_seed(seed));
            move || (0..each).map(|_| perform(&mut client, &mut random)).collect::<VecDeque<_>>()
        };
        let mut history: Vec<_> = thread::scope(|scope| {
            let threads: Vec<_> = (0..8).map(|seed| scope.spawn(record(seed))).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        assert!(is_linearizable(history.clone()), "{durability}");

        // The same history, with one more read that gives a value from long before.
        let (now, met) = (Instant::now(), vec![(0, 1)]);
        history.push([Operation { sent: now, answered: now, met, writes: false }].into());
        assert!(!is_linearizable(history));
    }
}
