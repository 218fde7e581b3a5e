//! YCSB's core workloads, on an ordered database and on a hash one.

use std::cell::Cell;

use anyhow::Result;
use fastrand::Rng;

use super::Programs;
use super::client::Load;
use super::driver::Driver;
use super::measure::{alternate, print_heading, print_row};
use super::subject::{Subject, VALUE_LEN, value};
use crate::shell::say;

const SKEW: f64 = 0.99;
const ORDERED: usize = 14;
const LONGEST_SCAN: u32 = 100;
/// Keys are loaded this many at a time, which bounds the client's memory.
const LOAD_STEP: usize = 500_000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Operation {
    Read,
    ReadLatest,
    Scan,
    Update,
    Insert,
    ReadModifyWrite,
}

use Operation::{Insert, Read, ReadLatest, ReadModifyWrite, Scan, Update};

/// Each has its main operation, that one's share in percent, and its other operation.
const WORKLOADS: [(&str, Operation, u8, Operation); 6] = [
    ("A: 50% reads, 50% updates", Read, 50, Update),
    ("B: 95% reads, 5% updates", Read, 95, Update),
    ("C: reads", Read, 100, Read),
    ("D: 95% reads of the latest, 5% inserts", ReadLatest, 95, Insert),
    ("E: 95% scans, 5% inserts", Scan, 95, Insert),
    ("F: 50% reads, 50% read-modify-writes", Read, 50, ReadModifyWrite),
];

struct Table {
    server: Subject,
    db: usize,
    keys: Cell<u64>,
}

pub fn run(programs: &Programs, keys: u64, load: Load) -> Result<()> {
    say(format!("loading {keys} keys, in random order, under each index"));
    let tables = [ORDERED, 0].map(|db| Table {
        server: Subject::sealkv(programs, &[]),
        db,
        keys: keys.into(),
    });
    for table in &tables {
        let mut driver = Driver::new(&table.server, table.db, load)?;
        for first in (0..keys).step_by(LOAD_STEP) {
            driver.run((first..keys.min(first + LOAD_STEP as u64)).map(set))?;
        }
        table.server.pin()?;
    }

    let title = format!("YCSB: {keys} keys, {VALUE_LEN} B values, skew {SKEW}, {load}");
    print_heading(&title, ["Ordered", "Hash"]);
    let (zipf, mut random) = (Zipf::new(keys), Rng::with_seed(1));
    for (name, main, share, other) in WORKLOADS {
        // A scan brings fifty keys on average.
        let operations = if main == Scan { load.requests.div_ceil(50) } else { load.requests };
        let mut sample = |table: &Table| {
            // Connections overtake each other, so a read stays behind the inserts that are in flight.
            let settled = table.keys.get();
            let in_flight = u64::from(load.clients * load.pipeline);
            let commands = (0..operations).flat_map(|_| {
                let (rank, known) = (zipf.draw(&mut random), table.keys.get());
                let newest = known.saturating_sub(in_flight).max(settled) - 1;
                let get = |n| vec!["GET".into(), key(n)];
                match if random.u8(..100) < share { main } else { other } {
                    Read => vec![get(rank)],
                    ReadLatest => vec![get(newest - rank)],
                    Scan => vec![scan(rank, random.u32(1..=LONGEST_SCAN))],
                    Update => vec![set(rank)],
                    Insert => vec![set(table.keys.replace(known + 1))],
                    ReadModifyWrite => vec![get(rank), set(rank)],
                }
            });
            Driver::new(&table.server, table.db, load)?.run(commands)
        };
        if main == Scan {
            let [ordered] = alternate(&[&tables[0]], load.runs, |table| sample(table))?;
            println!("| {name} | {} | | | {:.0} | | |", ordered.rate(), ordered.cpu().median);
        } else {
            print_row(name, &alternate(&tables, load.runs, sample)?);
        }
    }
    Ok(())
}

/// Sixteen bytes. The multiplier is prime to the modulus, so keys are distinct, and scattered.
fn key(n: u64) -> String {
    format!("key:{:012}", u128::from(n) * 618_033_988_749 % 1_000_000_000_000)
}

fn set(n: u64) -> Vec<String> {
    vec!["SET".into(), key(n), value(n)]
}

fn scan(n: u64, count: u32) -> Vec<String> {
    let words = ["RANGE", &format!("[{}", key(n)), "+", "LIMIT", &count.to_string(), "WITHVALUES"];
    words.map(String::from).into()
}

/// Ranks with a Zipf distribution, by the closed form that YCSB uses.
struct Zipf {
    count: f64,
    zeta: f64,
    eta: f64,
}

impl Zipf {
    fn new(count: u64) -> Self {
        let zeta = |count| (1..=count).map(|rank: u64| (rank as f64).powf(-SKEW)).sum::<f64>();
        let (whole, two, count) = (zeta(count), zeta(2), count as f64);
        Self {
            count,
            zeta: whole,
            eta: (1.0 - (2.0 / count).powf(1.0 - SKEW)) / (1.0 - two / whole),
        }
    }

    fn draw(&self, random: &mut Rng) -> u64 {
        let uniform = random.f64();
        match uniform * self.zeta {
            ..1.0 => 0,
            mass if mass < 1.0 + 0.5f64.powf(SKEW) => 1,
            _ => {
                let share = (self.eta * (uniform - 1.0) + 1.0).powf((1.0 - SKEW).recip());
                (self.count * share).min(self.count - 1.0) as u64
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn draws_follow_the_distribution() {
        let (zipf, mut random) = (Zipf::new(100_000), Rng::with_seed(1));
        let draws: Vec<_> = (0..100_000).map(|_| zipf.draw(&mut random)).collect();
        for top in [1, 100, 10_000] {
            let expected = (1..=top).map(|rank| (rank as f64).powf(-SKEW)).sum::<f64>() / zipf.zeta;
            let found = draws.iter().filter(|&&rank| rank < top).count() as f64 / 1e5;
            assert!((found - expected).abs() < 0.02, "top {top}: {found}, not {expected}");
        }
    }
}
