//! The true time, the dice, and the record of what happened.

use std::fmt::Display;
use std::hash::{DefaultHasher, Hash, Hasher};

use fastrand::Rng;

/// Milliseconds since the run began.
pub type Millis = u64;

/// When every run begins, in Unix milliseconds.
pub const EPOCH: u64 = 1_700_000_000_000;

/// A point in a run. Many fall in one millisecond, and `order` tells them apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    pub millis: Millis,
    pub order: u64,
}

pub struct Timeline {
    pub rng: Rng,
    pub now: Millis,
    /// Whether clients' requests are noted.
    pub verbose: bool,
    order: u64,
    /// The earliest time at which something has more to do.
    next: Millis,
    lines: Vec<String>,
    digest: DefaultHasher,
}

impl Moment {
    pub const NEVER: Self = Self { order: u64::MAX, millis: 1 << 40 };
}

impl Timeline {
    pub fn new(seed: u64, heading: String, verbose: bool) -> Self {
        let (rng, digest) = (Rng::with_seed(seed), DefaultHasher::new());
        Self { rng, now: 0, verbose, order: 0, next: Millis::MAX, lines: vec![heading], digest }
    }

    /// A moment later than all before it.
    pub fn moment(&mut self) -> Moment {
        self.order += 1;
        Moment { order: self.order, millis: self.now }
    }

    /// A time up to `most` from now. The world will stop there.
    pub fn within(&mut self, most: Millis) -> Millis {
        let time = self.now + self.rng.u64(..=most);
        self.next = self.next.min(time);
        time
    }

    /// Whether `time` has come. If not, the world will stop there.
    pub fn has_reached(&mut self, time: Millis) -> bool {
        if time > self.now {
            self.next = self.next.min(time);
        }
        time <= self.now
    }

    /// Has the world go round again before any time passes.
    pub fn linger(&mut self) {
        self.next = self.now;
    }

    /// Moves on to the next thing that is due.
    pub fn advance(&mut self) {
        self.now = std::mem::replace(&mut self.next, Millis::MAX);
    }

    pub fn one_in(&mut self, count: u32) -> bool {
        self.rng.u32(..count) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> Option<T> {
        self.rng.choice(choices).copied()
    }

    pub fn note(&mut self, event: impl Display) {
        self.lines.push(format!("{:>6} ms  {event}", self.now));
    }

    /// Adds to the digest something too slight for a line.
    pub fn stir(&mut self, detail: impl Hash) {
        (self.now, detail).hash(&mut self.digest);
    }

    pub fn digest(&self) -> u64 {
        self.digest.finish()
    }

    pub fn into_lines(self) -> Vec<String> {
        self.lines
    }
}
