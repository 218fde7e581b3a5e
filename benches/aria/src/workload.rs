//! The requests, each with the answer that it must get. They are made before the clock starts.

use std::fmt;

use fastrand::Rng;

/// A value is a stretch of these bytes, so making or checking one costs next to nothing.
pub type Filler = [u8; STARTS as usize + LONGEST as usize];

/// How many places a value can start at.
const STARTS: u16 = 4096;
const LONGEST: u16 = 1024;
/// A prime above any count of keys, so that multiplying by it only reorders them.
const SCATTER: u64 = 2_654_435_761;
/// In the ETC mix, of every twenty keys the first eight are tiny, and the last is large.
const ETC_GROUP: u32 = 20;

#[derive(Clone, Copy)]
pub enum Values {
    /// All of this length.
    Fixed(u16),
    /// Facebook's ETC pool: 40% of 1 to 13 bytes, 55% of 14 to 300, and 5% of more.
    Etc,
}

/// Which keys are asked for, and how.
#[derive(Clone, Copy)]
pub struct Mix {
    /// Zipf's exponent, other than one. Zero is uniform.
    pub skew: f64,
    pub read_percent: u8,
}

#[derive(Clone, Copy)]
pub struct Request {
    pub key: [u8; 16],
    pub is_read: bool,
    number: u32,
    start: u16,
    len: u16,
}

/// What every store should hold.
pub struct Model {
    pub filler: Filler,
    values: Values,
    /// Where each key's value starts.
    starts: Vec<u16>,
    random: Rng,
}

impl Request {
    /// The value to write, or that the read must give.
    #[inline]
    pub fn value<'a>(&self, filler: &'a Filler) -> &'a [u8] {
        &filler[self.start.into()..][..self.len.into()]
    }
}

impl Model {
    pub fn new(keys: u32, values: Values) -> Self {
        let (mut random, mut filler) = (Rng::with_seed(1), [0; _]);
        random.fill(&mut filler);
        Self { filler, values, starts: (0..keys).map(|_| random.u16(..STARTS)).collect(), random }
    }

    pub fn keys(&self) -> usize {
        self.starts.len()
    }

    /// A write of each key.
    pub fn contents(&self) -> impl Iterator<Item = Request> {
        (0..self.starts.len() as u32).map(|number| self.request(number, false))
    }

    /// The next requests, which every store must then be given.
    pub fn draw(&mut self, mix: Mix, count: usize) -> Vec<Request> {
        let keys = self.starts.len() as u32;
        let (groups, small) = (keys / ETC_GROUP, ETC_GROUP - 1);
        let ranks = if matches!(self.values, Values::Etc) { groups * small } else { keys };
        let zipf = Zipf::new(ranks, mix.skew);
        let request = |_| {
            let pick = (u64::from(zipf.draw(&mut self.random)) * SCATTER % u64::from(ranks)) as u32;
            let number = match self.values {
                Values::Fixed(_) => pick,
                Values::Etc if self.random.u32(..ETC_GROUP) == 0 => {
                    self.random.u32(..groups) * ETC_GROUP + small
                }
                Values::Etc => pick / small * ETC_GROUP + pick % small,
            };
            let is_read = self.random.u8(..100) < mix.read_percent;
            if !is_read {
                let start = &mut self.starts[number as usize];
                *start = (*start + self.random.u16(1..STARTS)) % STARTS;
            }
            self.request(number, is_read)
        };
        (0..count).map(request).collect()
    }

    /// A read of each key that `requests` wrote.
    pub fn read_back(&self, requests: &[Request]) -> Vec<Request> {
        let writes = requests.iter().filter(|request| !request.is_read);
        writes.map(|write| self.request(write.number, true)).collect()
    }

    fn request(&self, number: u32, is_read: bool) -> Request {
        let mut key = *b"key:............";
        key[4..8].copy_from_slice(&number.to_be_bytes());
        let len = match self.values {
            Values::Fixed(len) => len,
            Values::Etc => Rng::with_seed(number.into()).u16(match number % ETC_GROUP {
                0..8 => 1..=13,
                8..19 => 14..=300,
                _ => 301..=LONGEST,
            }),
        };
        Request { key, is_read, number, start: self.starts[number as usize], len }
    }
}

impl fmt::Display for Mix {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.skew {
            0.0 => write!(out, "uniform, {}% reads", self.read_percent),
            skew => write!(out, "skew {skew}, {}% reads", self.read_percent),
        }
    }
}

/// Ranks from zero with Zipf's distribution, exactly and with no table. It draws a point under a
/// curve that is 1 up to x = 1 and x^-skew from there, and keeps it if it is under its rank's weight.
struct Zipf {
    count: u32,
    skew: f64,
    area: f64,
}

impl Zipf {
    fn new(count: u32, skew: f64) -> Self {
        Self { count, skew, area: (f64::from(count).powf(1.0 - skew) - skew) / (1.0 - skew) }
    }

    fn draw(&self, random: &mut Rng) -> u32 {
        let Self { count, skew, area } = *self;
        loop {
            let to_the_left = random.f64() * area;
            if to_the_left < 1.0 {
                return 0;
            }
            let x = (to_the_left * (1.0 - skew) + skew).powf((1.0 - skew).recip());
            if random.f64() < (x / (x.floor() + 1.0)).powf(skew) {
                return (x as u32).min(count - 1);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DRAWS: usize = 50_000;

    fn assert_share<T>(items: &[T], expected: f64, counts: impl Fn(&T) -> bool) {
        let found = items.iter().filter(|item| counts(item)).count() as f64 / items.len() as f64;
        assert!((found - expected).abs() < 0.01, "{found}, not {expected}");
    }

    #[test]
    fn ranks_follow_the_distribution() {
        for skew in [0.0, 0.99, 1.2] {
            let (zipf, mut random) = (Zipf::new(10_000, skew), Rng::with_seed(1));
            let ranks: Vec<_> = (0..DRAWS).map(|_| zipf.draw(&mut random)).collect();
            let weight = |top| (1..=top).map(|rank| f64::from(rank).powf(-skew)).sum::<f64>();
            for top in [1, 2, 100, 5000] {
                assert_share(&ranks, weight(top) / weight(10_000), |&rank| rank < top);
            }
        }
    }

    #[test]
    fn the_etc_mix_has_its_shares() {
        let mut model = Model::new(10_000, Values::Etc);
        let keys: Vec<_> = model.contents().collect();
        assert_share(&keys, 0.40, |request| request.len <= 13);
        assert_share(&keys, 0.05, |request| request.len > 300);
        let requests = model.draw(Mix { skew: 0.99, read_percent: 95 }, DRAWS);
        assert_share(&requests, 0.95, |request| request.is_read);
        assert_share(&requests, 0.05, |request| request.len > 300);
    }
}
