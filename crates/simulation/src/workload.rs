//! What clients ask for. Each request keeps to one database, so each has a history of its own.

use std::rc::Rc;

use fastrand::Rng;

/// Every key, value and data key holds this. Ciphertext does so by chance once in 2^64 bytes.
pub const SECRET: &str = "s3cr3t::";

/// Enough that their buckets push each other out of the enclave.
pub const DATABASES: usize = 6;
pub const ORDERED_DATABASES: [usize; 2] = [1, 3];
/// It has ranges, and in some runs, search.
pub const OBLIVIOUS_DATABASE: usize = 5;
/// One more, with counters that never expire. Replicas' reads and clusters are checked there.
pub const COUNTER_DATABASE: usize = DATABASES;
/// Each of these has two counters and a list, which share a slot and grow together.
pub const TAGS: [&str; 3] = ["a", "b", "c"];

/// Each key keeps to the type that its first letter names, and is read whole like this.
const READS: [&str; 9] = [
    "GET @s0",
    "GET @s1",
    "GET @n0",
    "LRANGE @l0 0 -1",
    "LRANGE @l1 0 -1",
    "HGETALL @h0",
    "SMEMBERS @m0",
    "ZRANGE @z0 0 -1 WITHSCORES",
    "XRANGE @x0 - +",
];

/// In these, `@` is a key, with `?` for either digit and `*` for any key. `$` is a new value, `%` a
/// member, `#` a number, `^` a new id and `!` a deadline. What follows `+` is repeated.
const COMMANDS: &[&str] = &[
    "SET @s? $",
    "SET @s? $",
    "SET @s? $ NX",
    "SET @s? $ PXAT !",
    "APPEND @s? $",
    "GETDEL @s?",
    "MSET @s0 $ @s1 $",
    "MGET @s0 @s1 @n0",
    "RENAME @s0 @s1",
    "COPY @l0 @l1 REPLACE",
    "INCRBY @n0 #",
    "INCRBY @n0 #",
    "RPUSH @l? + $",
    "LPUSH @l? + $",
    "LPOP @l?",
    "LMOVE @l? @l? LEFT RIGHT",
    "BLPOP @l? 0.2",
    "BLMOVE @l? @l? LEFT RIGHT 0.2",
    "LTRIM @l? 1 -2",
    "HSET @h0 + % $",
    "HDEL @h0 + %",
    "SADD @m0 + %",
    "SREM @m0 + %",
    "ZADD @z0 + # %",
    "ZPOPMIN @z0",
    "XADD @x0 ^ % $",
    "XADD @x0 ^ % $",
    "XTRIM @x0 MAXLEN 2",
    "XGROUP CREATE @x0 group 0 MKSTREAM",
    "XREADGROUP GROUP group reader COUNT 1 BLOCK 200 STREAMS @x0 >",
    "DEL @*",
    "PEXPIREAT @* !",
    "PEXPIREAT @* !",
    "PERSIST @*",
    "PEXPIRETIME @*",
    "KEYS *",
];
/// An oblivious database has only strings and small hashes, so `&` is one of a few fields.
const OBLIVIOUS_READS: [&str; 4] = ["GET @s0", "GET @s1", "GET @n0", "HGETALL @h0"];
const OBLIVIOUS_COMMANDS: &[&str] = &[
    "SET @s? $",
    "SET @s? $ NX",
    "SET @s? $ PXAT !",
    "GETDEL @s?",
    "MSET @s0 $ @s1 $",
    "MGET @s0 @s1 @n0",
    "INCRBY @n0 #",
    "HSET @h0 & $",
    "HDEL @h0 &",
    "DEL @*",
    "PEXPIREAT @* !",
    "PERSIST @*",
    "PEXPIRETIME @*",
];
const RANGES: [&str; 3] = ["RANGE - +", "RANGE - + WITHVALUES", "RANGE (@* + REV LIMIT 3"];

/// Runs the commands in its arguments, each of which follows its length. If the store refuses the
/// first, it runs no other. At `SPIN` it goes on until its budget ends.
const SCRIPT: &str = "local replies, at = {}, 1
while at <= #ARGV do
  while ARGV[at + 1] == 'SPIN' do end
  local reply = redis.pcall(unpack(ARGV, at + 1, at + ARGV[at]))
  local why = at == 1 and type(reply) == 'table' and reply.err or ''
  if why:find('^MISCONF') or why:find('^NOREPLICAS') then return reply end
  replies[#replies + 1], at = reply, at + ARGV[at] + 1
end
return replies";

pub type Word = Rc<str>;
pub type Command = Vec<Word>;

/// Commands that must take effect together.
pub struct Request {
    pub db: usize,
    pub form: Form,
    pub commands: Vec<Command>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Single,
    Transaction,
    /// A transaction that reads every key.
    Audit,
    Script,
    /// The first command reads a key after `WATCH`, and the rest are a transaction.
    Watched,
    /// One command that bears on storage or the time, and on no data.
    Storage,
}

pub struct Workload {
    rng: Rng,
    has_large_values: bool,
    busiest: usize,
    values: usize,
}

impl Workload {
    pub fn new(mut rng: Rng, has_large_values: bool) -> Self {
        Self { busiest: rng.usize(..DATABASES), rng, has_large_values, values: 0 }
    }

    pub fn request(&mut self, unix_millis: u64) -> Request {
        // Half go to one, so that clients often meet.
        let db = if self.rng.bool() { self.busiest } else { self.rng.usize(..DATABASES) };
        let is_oblivious = db == OBLIVIOUS_DATABASE;
        let (form, lines) = match self.rng.u16(..400) {
            0 => (Form::Single, vec!["FLUSHDB"]),
            // Its reply is too long for the enclave, if the value is.
            1 if self.has_large_values && !is_oblivious => (Form::Single, vec!["MGET + @s0 @s1"]),
            1..14 => (Form::Storage, vec![self.pick(&["BGSAVE", "SAVE", "WAITAOF 1 0 0"])]),
            100..110 => (Form::Storage, vec!["TIME"]),
            110..113 if !is_oblivious => {
                (Form::Script, vec![self.line(db), "INCRBY @n0 #", "PUBLISH @news $", "SPIN"])
            }
            14..40 => (Form::Transaction, (0..self.rng.u8(2..5)).map(|_| self.line(db)).collect()),
            40..60 => {
                let mut lines = vec!["INCRBY @n0 #", self.line(db), "PUBLISH @news $"];
                self.rng.shuffle(&mut lines);
                (Form::Transaction, lines)
            }
            60..100 if is_oblivious => (Form::Single, vec![self.line(db)]),
            60..70 => (Form::Script, (0..self.rng.u8(1..4)).map(|_| self.line(db)).collect()),
            70..80 => (Form::Script, vec!["INCRBY @n0 #", "PUBLISH @news $", self.line(db)]),
            80..100 => (Form::Watched, vec![self.pick(&READS), self.line(db)]),
            _ => (Form::Single, vec![self.line(db)]),
        };
        let commands =
            lines.into_iter().map(|line| self.expand(line, unix_millis, !is_oblivious)).collect();
        Request { db, form, commands }
    }

    /// Raises a tag's counters, or reads them. With a long value, a replay may pause between the two.
    pub fn count(&mut self, tag: usize, writes: bool) -> Request {
        let (form, lines): (_, &[_]) = match (writes, self.rng.bool()) {
            (true, _) => (
                Form::Transaction,
                &["INCRBY @n0 1", "RPUSH @l0 $", "PUBLISH @news $", "INCRBY @n1 1"],
            ),
            (false, true) => (Form::Transaction, &["MGET @n0 @n1", "LLEN @l0"]),
            (false, false) => (Form::Single, &["MGET @n0 @n1"]),
        };
        let tagged = |line: &&str| match line.starts_with("PUBLISH") {
            true => line.to_string(),
            false => line.replace('@', &format!("@{{{}}}", TAGS[tag])),
        };
        let commands = lines.iter().map(|line| self.expand(&tagged(line), 0, true)).collect();
        Request { db: COUNTER_DATABASE, form, commands }
    }

    pub fn subscription(&mut self) -> Command {
        self.expand("SUBSCRIBE @news", 0, false)
    }

    /// Reads all of a database, and may first write to it.
    pub fn audit(&mut self, db: usize, writes: bool) -> Request {
        let (keys, reads) = match db {
            OBLIVIOUS_DATABASE => ("RANGE - +", &OBLIVIOUS_READS[..]),
            _ => ("KEYS *", &READS[..]),
        };
        let lines = writes.then_some(&"INCRBY @n0 1").into_iter().chain([&keys]).chain(reads);
        Request {
            db,
            form: Form::Audit,
            commands: lines.map(|it| self.expand(it, 0, false)).collect(),
        }
    }

    fn line(&mut self, db: usize) -> &'static str {
        match self.rng.u8(..20) {
            0 if db == OBLIVIOUS_DATABASE => self.pick(&RANGES),
            1..8 if db == OBLIVIOUS_DATABASE => self.pick(&OBLIVIOUS_READS),
            _ if db == OBLIVIOUS_DATABASE => self.pick(OBLIVIOUS_COMMANDS),
            0 if ORDERED_DATABASES.contains(&db) => self.pick(&RANGES),
            ..8 => self.pick(&READS),
            _ => self.pick(COMMANDS),
        }
    }

    fn expand(&mut self, line: &str, unix_millis: u64, has_room: bool) -> Command {
        let split = line.split_once(" + ").filter(|_| !line.starts_with("RANGE"));
        let (once, repeated) = split.unwrap_or((line, ""));
        let is_many = line.starts_with("MGET") || (self.has_large_values && self.rng.u8(..8) == 0);
        let count = if is_many { self.rng.usize(40..160) } else { self.rng.usize(1..4) };
        let repeated = std::iter::repeat_n(repeated, count).flat_map(str::split_whitespace);
        let may_be_long = has_room && self.has_large_values && !is_many;
        let words = once.split(' ').chain(repeated);
        words.map(|word| self.fill(word, unix_millis, may_be_long).into()).collect()
    }

    fn fill(&mut self, word: &str, unix_millis: u64, may_be_long: bool) -> String {
        match (word, word.split_once('@')) {
            (_, Some((bracket, "*"))) => {
                let key = self.pick(&READS).split(' ').nth(1).expect("a read has a key");
                format!("{bracket}{SECRET}{}", &key[1..])
            }
            (_, Some((_, key))) => format!("{SECRET}{}", key.replace('?', self.pick(&["0", "1"]))),
            ("$", _) => {
                self.values += 1;
                let most = if may_be_long { self.pick(&[4, 100, 5_000]) } else { 12 };
                format!("{}{}", SECRET.repeat(self.rng.usize(1..most)), self.values)
            }
            ("%", _) => {
                let most = self.pick(&[4, 400]);
                format!("{SECRET}{}", self.rng.u16(..most))
            }
            ("&", _) => format!("{SECRET}{}", self.rng.u8(..2)),
            ("^", _) => {
                self.values += 1;
                format!("{}-0", self.values)
            }
            ("#", _) => self.rng.u16(1..1_000).to_string(),
            ("!", _) => (unix_millis + self.rng.u64(..2_000) - 50).to_string(),
            _ => word.into(),
        }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }
}

impl Request {
    /// All that is sent for it.
    pub fn spelled_out(&self) -> Vec<Command> {
        let words = |line: &str| line.split(' ').map(Word::from).collect::<Command>();
        let mut all = vec![words(&format!("SELECT {}", self.db))];
        all.extend((self.db == COUNTER_DATABASE).then(|| words("READONLY")));
        let mut commands = self.commands.iter().cloned();
        if self.form == Form::Watched {
            all.push(vec!["WATCH".into(), self.commands[0][1].clone()]);
            all.extend(commands.next());
        }
        match self.form {
            Form::Single | Form::Storage => all.extend(commands),
            Form::Script => {
                let counted = commands.flat_map(|it| [words(&it.len().to_string()), it].concat());
                all.push(
                    ["EVAL", SCRIPT, "0"].map(Word::from).into_iter().chain(counted).collect(),
                );
            }
            _ => all.extend([words("MULTI")].into_iter().chain(commands).chain([words("EXEC")])),
        }
        all
    }
}
