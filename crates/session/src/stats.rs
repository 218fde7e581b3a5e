//! What `INFO` counts.

use std::ops::Range;
use std::sync::Arc;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use sealkv_commands::Usage;
use sealkv_sync::lock;
use sealkv_transport::Ticker;

use crate::table::Row;
use crate::tunables::{Effective, Tuning};

/// What is counted of each command.
#[derive(Clone, Copy)]
pub(crate) enum Count {
    Calls,
    Micros,
    Rejected,
    Failed,
}

/// What is counted of the whole.
#[derive(Clone, Copy)]
pub(crate) enum Total {
    Hits,
    Misses,
    ErrorReplies,
    /// Bytes of requests, and of replies.
    Input,
    Output,
}

/// The errors that are counted by their first word. A script's own words could be secrets.
pub(crate) const ERROR_WORDS: [&str; 23] = [
    "BUSY",
    "BUSYGROUP",
    "BUSYKEY",
    "CLUSTERDOWN",
    "CROSSSLOT",
    "ERR",
    "EXECABORT",
    "INVALIDOBJ",
    "LOADING",
    "MISCONF",
    "MOVED",
    "NOAUTH",
    "NOGROUP",
    "NOPERM",
    "NOPROTO",
    "NOREPLICAS",
    "NOSCRIPT",
    "NOTBUSY",
    "OOM",
    "READONLY",
    "TRYAGAIN",
    "WRONGPASS",
    "WRONGTYPE",
];
/// Commands are counted by whether they took over 2¹⁰ microseconds, over 2¹¹, and so on.
pub(crate) const POWERS: Range<u32> = 10..22;

const FIRST_POWER: usize = Count::Failed as usize + 1;
const COUNTS: usize = FIRST_POWER + (POWERS.end - POWERS.start) as usize;
const FIRST_ERROR: usize = Total::Output as usize + 1;
const TOTALS: usize = FIRST_ERROR + ERROR_WORDS.len();

/// Each worker has counters of its own, so that none waits for another's cache.
pub(crate) struct Statistics {
    workers: Vec<Arc<[AtomicU64]>>,
    /// The sums at the last reset.
    zero: Mutex<Vec<u64>>,
    ticker: Ticker,
}

/// The counters of one worker, which alone writes them.
pub(crate) struct Counters {
    counters: Arc<[AtomicU64]>,
    /// What this turn has spent of [`EFFORT_PER_TURN`](crate::limits::EFFORT_PER_TURN).
    pub effort: usize,
    pub ticker: Ticker,
    /// A command that takes fewer microseconds changes no figure but its count of calls.
    pub notable_micros: u64,
    /// So it is with one whose request and reply are both shorter than this.
    pub notable_len: usize,
}

/// All the counters, summed at one time.
pub(crate) struct Sums(Vec<u64>);

impl Statistics {
    pub fn new(workers: usize, commands: usize, ticker: Ticker) -> Self {
        let len = TOTALS + COUNTS * commands;
        Self {
            workers: (0..workers).map(|_| (0..len).map(|_| 0.into()).collect()).collect(),
            zero: Mutex::new(vec![0; len]),
            ticker,
        }
    }

    pub fn counters(&self, worker: usize) -> Counters {
        Counters {
            counters: self.workers[worker % self.workers.len()].clone(),
            effort: 0,
            ticker: self.ticker,
            notable_micros: 1,
            notable_len: 0,
        }
    }

    pub fn sums(&self) -> Sums {
        let zero = lock(&self.zero);
        Sums(zero.iter().enumerate().map(|(at, zero)| self.sum(at).wrapping_sub(*zero)).collect())
    }

    pub fn reset(&self) {
        lock(&self.zero).iter_mut().enumerate().for_each(|(at, zero)| *zero = self.sum(at));
    }

    fn sum(&self, at: usize) -> u64 {
        self.workers.iter().fold(0, |sum, counters| sum.wrapping_add(counters[at].load(Relaxed)))
    }
}

impl Counters {
    pub fn follow(&mut self, tuning: &Tuning) {
        self.notable_micros = (tuning.of(Effective::SlowMicros) != 0).into();
        self.notable_len = (tuning.of(Effective::LargeRequest) as usize)
            .min(tuning.of(Effective::LargeReply) as usize);
    }

    pub fn count(&mut self, row: &Row, what: Count, amount: u64) {
        self.add(position(row, what), amount);
    }

    pub fn add_to(&mut self, total: Total, amount: u64) {
        self.add(total as usize, amount);
    }

    pub fn count_error(&mut self, text: &[u8]) {
        self.add_to(Total::ErrorReplies, 1);
        let word = text.split(|&byte| byte == b' ').next();
        ERROR_WORDS
            .iter()
            .position(|it| Some(it.as_bytes()) == word)
            .inspect(|place| self.add(FIRST_ERROR + place, 1));
    }

    pub fn count_duration(&mut self, row: &Row, micros: u64) {
        self.count(row, Count::Micros, micros);
        (0..POWERS.filter(|power| micros > 1 << power).count())
            .for_each(|place| self.add(first_of(row) + FIRST_POWER + place, 1));
    }

    pub fn add_usage(&mut self, Usage { hits, misses, effort }: Usage) {
        self.add_to(Total::Hits, hits);
        self.add_to(Total::Misses, misses);
        self.effort += effort;
    }

    fn add(&mut self, at: usize, amount: u64) {
        let counter = &self.counters[at];
        counter.store(counter.load(Relaxed).wrapping_add(amount), Relaxed);
    }
}

impl Sums {
    pub fn of(&self, row: &Row, what: Count) -> u64 {
        self.0[position(row, what)]
    }

    /// For each of [`POWERS`], how many calls took longer.
    pub fn slower(&self, row: &Row) -> &[u64] {
        &self.0[first_of(row)..][FIRST_POWER..COUNTS]
    }

    /// For each of [`ERROR_WORDS`].
    pub fn errors(&self) -> &[u64] {
        &self.0[FIRST_ERROR..TOTALS]
    }

    pub fn total(&self, what: Total) -> u64 {
        self.0[what as usize]
    }
}

fn position(row: &Row, what: Count) -> usize {
    first_of(row) + what as usize
}

fn first_of(row: &Row) -> usize {
    TOTALS + COUNTS * row.profile.index
}
