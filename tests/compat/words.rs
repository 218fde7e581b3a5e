//! The kinds of word that rules name.

use fastrand::Rng;

/// What a mistake puts in a word's place. None is a timeout that could end during a test.
#[rustfmt::skip]
pub const JUNK: &[&str] = &[
    "", "x", "0", "-1", "-0", "1.5", "+1", "01", " 1", "1 ", "1e2", "nan", "a\r\nb",
    "9223372036854775807", "9223372036854775808", "-9223372036854775808", "-9223372036854775809",
];

/// Absolute deadlines lie just after this Unix time, in 2100. Relative ones end long before.
pub const FAR_SECONDS: i64 = 4_102_444_800;

/// A long string lies in extents of this size: 16 KiB, less a tag.
const EXTENT: i64 = (16 << 10) - 16;

/// Each kind of key, and how many there are. Few, so that most commands find theirs.
const FAMILIES: &[(&str, u8)] = &[
    ("string", 5),
    ("counter", 3),
    ("real", 2),
    ("bitmap", 3),
    ("hash", 3),
    ("list", 3),
    ("numbers", 2),
    ("set", 4),
    ("zset", 4),
    ("stream", 2),
    ("sketch", 4),
    ("places", 3),
];

#[rustfmt::skip]
const INTEGERS: &[&str] = &[
    "2147483647", "2147483648", "-2147483649", "4294967296", "4611686018427387904",
    "9223372036854775806", "9223372036854775807", "-9223372036854775807", "-9223372036854775808",
];

#[rustfmt::skip]
const FLOATS: &[&str] = &[
    "0", "-0", "0.1", "0.2", "-0.3", ".5", "5.", "+3", "1e3", "1E-3", "1.5e+10", "1e15", "1e17", "1e21",
    "1e-5", "1e-7", "3.0e-17", "123456789.123456789", "9007199254740993", "4611686018427387904",
    "1e308", "-1e308", "5e-324", "1e400", "1e-400", "1e5000", "0e99999", "inf", "-inf", "+inf",
    "Infinity", "0x10", "-0x1.8p1", "0x", "1e", ".", "1_0",
];

#[rustfmt::skip]
const IDS: &[&str] = &[
    "0-0", "0-1", "0-*", "-", "+", "(", "1-", "-1-1", "1--0", "1--1", "1-1-1", "1- 1", "1-+1", "+1-01", "1-*x",
    "2\0x", "18446744073709551615", "18446744073709551615-18446744073709551615", "18446744073709551616",
    "1-18446744073709551615", "1-18446744073709551616",
];

#[rustfmt::skip]
const PATTERNS: &[&str] = &[
    "*", "**", "", "?", "*1", "*:[0-2]", "*[^1]", "s*", "string:*", "string:1", "[a-m]*", "[z-a]?*",
    "m1*", "m?", "*\\:*", "\\m*", "[", "[^", "*[", "*[]", "m[1-", "*\\", "*[\\]1]", "??*?", "1*",
];

pub struct Words {
    pub rng: Rng,
    /// How many elements collections draw from.
    pub elements: usize,
    /// Whether some of them are too long for a small collection.
    long_elements: bool,
    /// The kinds of key in use.
    families: Vec<&'static str>,
    last_family: &'static str,
    /// The database that most commands run in, and another.
    databases: [u8; 2],
    timeouts: i64,
    /// The time in the newest id for a stream's entry.
    last_id: i64,
}

impl Words {
    pub fn new(seed: u64, families: Vec<&'static str>, databases: [u8; 2]) -> Self {
        let (rng, last_family) = (Rng::with_seed(seed), families[0]);
        Self {
            rng,
            elements: 8,
            long_elements: false,
            families,
            last_family,
            databases,
            timeouts: 0,
            last_id: 1,
        }
    }

    /// Makes collections tend to another size.
    pub fn change_scale(&mut self) {
        self.elements = [6, 6, 30, 140, 200, 600][self.rng.usize(..6)];
        self.long_elements = self.one_in(3);
    }

    /// A key, if `kind` is a kind of key. A few are of the wrong kind.
    pub fn key(&mut self, kind: &'static str) -> Option<Vec<u8>> {
        let family = match kind {
            // Ranges by name are defined only where all scores are equal, so these keep apart.
            "lex" => return Some(format!("lex:{}", self.rng.u8(..2)).into()),
            "weight" => return Some([b"weight:".into(), self.draw("number")].concat()),
            "record" => return Some([b"record:".into(), self.draw("number")].concat()),
            "key" => self.families[self.rng.usize(..self.families.len())],
            "twin" => self.last_family,
            _ => FAMILIES.iter().find(|(family, _)| *family == kind)?.0,
        };
        self.last_family = family;
        let (family, count) = match self.rng.u8(..60) {
            0 => return Some(self.pick(&["", "\0", "a b\r\n", "\u{ff}*", &"k".repeat(3000)])),
            1 => FAMILIES[self.rng.usize(..FAMILIES.len())],
            _ => *FAMILIES.iter().find(|(name, _)| *name == family)?,
        };
        Some(format!("{family}:{}", self.rng.u8(..count)).into())
    }

    /// Any other word.
    pub fn draw(&mut self, kind: &str) -> Vec<u8> {
        let elements = self.elements as i64;
        let number = match kind {
            "value" => return self.value(),
            "text" => return (0..self.rng.u8(..40)).map(|_| self.rng.u8(b'a'..b'e')).collect(),
            "element" => return self.element(),
            "pattern" => return self.pick(PATTERNS),
            "float" | "score" if self.one_in(6) => return self.pick(FLOATS),
            "float" => return format!("{:.*}", self.rng.usize(..6), self.real()).into(),
            "score" if self.one_in(8) => return self.real().to_string().into(),
            "score" => return (self.rng.i64(-8..elements * 2) as f64 / 4.0).to_string().into(),
            "min" | "max" if self.one_in(4) => {
                return if kind == "min" { "-inf" } else { "+inf" }.into();
            }
            "min" | "max" => return [self.pick(&["", "("]), self.draw("score")].concat(),
            "from" | "to" if self.one_in(4) => {
                return if (kind == "from") != self.one_in(8) { "-" } else { "+" }.into();
            }
            "from" | "to" => return [self.pick(&["[", "("]), self.element()].concat(),
            "bitfield" => {
                let bits = self.pick(&["1", "2", "5", "8", "13", "32", "63", "64"]);
                return [self.pick(&["i", "u"]), bits].concat();
            }
            // Most are near the poles or the date line, where a search's cells are hardest to choose.
            "longitude" | "latitude" => {
                let middle =
                    if kind == "longitude" { [179.0, -179.0, 0.0] } else { [60.0, 0.0, 75.0] }
                        [self.rng.usize(..3)];
                return format!("{:.6}", middle + 2.0 * self.rng.f64() - 1.0).into();
            }
            "length" => self.rng.i64(0..300),
            "slot" => return format!("#{}", self.rng.u8(..20)).into(),
            "id" | "new-id" if self.one_in(100) => return self.pick(IDS),
            "new-id" => {
                self.last_id += self.rng.i64(0..2);
                let sequence = self.pick(&["-*", "-*", "-*", "-*", "-*", "-1", ""]);
                return [self.last_id.to_string().into(), sequence].concat();
            }
            "id" => {
                let span = if self.one_in(4) { elements } else { 8 };
                let millis = (self.last_id + 1 - self.rng.i64(0..span)).max(0);
                return [millis.to_string().into(), self.pick(&["", "-0", "-0", "-1"])].concat();
            }
            "start" | "end" if self.one_in(2) => {
                return if kind == "start" { "-" } else { "+" }.into();
            }
            "start" | "end" => return [self.pick(&["", "", "("]), self.draw("id")].concat(),
            "group" | "consumer" if self.one_in(30) => {
                return self.pick(&[
                    "",
                    "streams",
                    "a\0b\r\n",
                    &"n".repeat(70),
                    &"n".repeat(20_000),
                ]);
            }
            "group" => return self.pick(&["g", "g", "g", "g2"]),
            "consumer" => return self.pick(&["c", "c1", "b"]),
            // An entry has been idle for far less than the greatest of these, or far more.
            "idle" => return self.pick(&["0", "0", "0", "-5", "5000000"]),
            "wait" => return self.pick(&["0", "0", "1", "0.01", "2.5e1", "-0.5", "1e300"]),
            "visitor" => self.rng.i64(0..20_000),
            "integer" | "index" | "position" | "count" if self.one_in(12) => {
                return self.pick(INTEGERS);
            }
            "integer" => self.rng.i64(-300..300),
            "number" => self.rng.i64(0..elements),
            "small" => self.rng.i64(-3..6),
            "count" | "signed" if self.one_in(4) => self.rng.i64(-2..elements * 2),
            "count" => self.rng.i64(0..5),
            "signed" => self.rng.i64(-6..6) * if self.one_in(4) { elements } else { 1 },
            "index" if self.one_in(2) => self.rng.i64(-4..4),
            "index" => self.rng.i64(-elements..elements),
            "position" => self.offset() * if self.one_in(3) { -1 } else { 1 },
            "offset" if self.one_in(30) => 1 << self.rng.u8(26..63),
            "offset" => self.offset(),
            "bit" if self.one_in(30) => 1 << self.rng.u8(29..63),
            "bit" => self.offset() * 8 + self.rng.i64(0..8),
            "db" if self.one_in(10) => return self.pick(&["16", "-1", "2147483648"]),
            "db" => self.databases[usize::from(self.rng.bool())].into(),
            "home" => self.databases[0].into(),
            "seconds" => self.timeout(),
            "millis" => self.timeout() * 1000,
            "unix-seconds" => FAR_SECONDS + self.rng.i64(0..3),
            "unix-millis" => FAR_SECONDS * 1000 + self.rng.i64(0..8) * 250 - self.rng.i64(0..2),
            "past" => self.rng.i64(1..1_000_000),
            "negative" => self.rng.i64(-1000..=0),
            _ => panic!("a rule names the unknown kind {kind:?}"),
        };
        number.to_string().into()
    }

    pub fn one_in(&mut self, chances: u32) -> bool {
        self.rng.u32(..chances) == 0
    }

    pub fn pick(&mut self, words: &[&str]) -> Vec<u8> {
        words[self.rng.usize(..words.len())].into()
    }

    fn value(&mut self) -> Vec<u8> {
        let len = match self.rng.u8(..12) {
            0 => return self.draw("integer"),
            1 => return self.draw("float"),
            2 => return vec![[0, 0xff][self.rng.usize(..2)]; self.offset() as usize],
            3..6 => return self.draw("text"),
            6 => self.rng.i64(0..3000),
            _ => self.offset(),
        };
        let mut bytes = vec![0; len as usize];
        self.rng.fill(&mut bytes);
        bytes
    }

    /// Near the start of a string, or near the end of an extent.
    fn offset(&mut self) -> i64 {
        if self.one_in(5) {
            self.rng.i64(1..4) * EXTENT + self.rng.i64(-3..3)
        } else {
            self.rng.i64(0..24)
        }
    }

    fn element(&mut self) -> Vec<u8> {
        let number = self.rng.usize(..self.elements);
        let padded = |len| format!("{}{number:03}", "long".repeat(len).split_at(len - 3).0).into();
        match number {
            // These share all but their last bytes.
            4 | 21 | 22 if self.long_elements && self.one_in(8) => padded(70_000),
            _ if self.long_elements && number.is_multiple_of(5) => {
                padded([64, 65, 300, 2500][number / 5 % 4])
            }
            1 => Vec::new(),
            7 => b"\xff\0\r\n".into(),
            _ if number.is_multiple_of(3) => number.to_string().into(),
            _ => format!("m{number}").into(),
        }
    }

    fn real(&mut self) -> f64 {
        (self.rng.f64() - 0.4) * 10f64.powi(self.rng.i32(-2..6))
    }

    /// Seconds, each time a different thousand, so that both clocks agree on which ends first.
    fn timeout(&mut self) -> i64 {
        self.timeouts += 1;
        (self.timeouts * 7919 % 100_003 + 1) * 1000
    }
}
