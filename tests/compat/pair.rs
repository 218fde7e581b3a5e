//! sealkv and the peer, side by side.

use std::cell::RefCell;
use std::collections::{BTreeSet, VecDeque};
use std::{env, thread};

use sealkv_testkit::{Client, Server, Valkey, Value};

use crate::command::Command;
use crate::compare::{agree, groups, is_draw, leaves};
use crate::valkey;

/// How many commands a failure prints.
const HISTORY: usize = 40;

/// Checking these takes more commands, which a transaction would queue.
const PROBED: &str =
    "SCAN HSCAN SSCAN ZSCAN DBSIZE RANDOMKEY HRANDFIELD SRANDMEMBER ZRANDMEMBER SPOP";

pub struct Pair {
    pub server: Server,
    pub peer: Valkey,
    /// What a failure says first, such as its seed.
    pub context: RefCell<String>,
    history: RefCell<VecDeque<String>>,
}

/// A connection to each.
pub struct Link<'a> {
    pair: &'a Pair,
    pub ours: Client,
    pub theirs: Client,
    name: char,
    /// The commands of the open transaction.
    queued: Option<Vec<Command>>,
}

impl Pair {
    /// With no peer installed, the test is skipped.
    pub fn start(workers: usize) -> Option<Self> {
        let peer = match env::var_os("SEALKV_TEST_PEER") {
            Some(program) => Valkey::start_program(program.as_ref()),
            None => Valkey::start()?,
        };
        let mut client = peer.client();
        // sealkv's limit on a string, its order for `SORT ALPHA`, and its step for trimming with `~`.
        let configured = client
            .run("CONFIG SET proto-max-bulk-len 64mb locale-collate C stream-node-max-entries 1");
        assert_eq!(configured, Value::ok());

        let server = Server::builder().workers(workers).start();
        Some(Self { server, peer, context: Default::default(), history: Default::default() })
    }

    /// Connects to both. The history shows `name` before each command.
    pub fn link(&self, name: char, protocol: u8) -> Link<'_> {
        let (ours, theirs) = (self.server.client(), self.peer.client());
        let mut link = Link { pair: self, ours, theirs, name, queued: None };
        link.speak(protocol);
        link
    }
}

impl Drop for Pair {
    fn drop(&mut self) {
        if thread::panicking() {
            let history = Vec::from(self.history.take()).join("\n");
            eprintln!(
                "{}\nThe last commands, with sealkv's replies:\n{history}",
                self.context.borrow()
            );
        }
    }
}

impl Link<'_> {
    pub fn speak(&mut self, protocol: u8) {
        let (ours, theirs) = self.exchange(&Command::parse(&format!("HELLO {protocol}")));
        assert_eq!([ours.error_word(), theirs.error_word()], [None, None]);
    }

    pub fn is_in_transaction(&self) -> bool {
        self.queued.is_some()
    }

    /// Whether the peer's answer to `command`, now, is one to hold sealkv to.
    pub fn can_check(&mut self, command: &Command) -> bool {
        let queues = self.is_in_transaction();
        !(valkey::differs(command)
            || queues && command.is(PROBED)
            || !queues && self.may_block(command)
            || self.is_undefined(command))
    }

    /// Whether `command` is a blocking pop whose first key is missing.
    fn may_block(&mut self, command: &Command) -> bool {
        let key = command.0.get(if command.is("BLMPOP BZMPOP") { 3 } else { 1 });
        command.is("BLPOP BRPOP BLMPOP BLMOVE BRPOPLPUSH BZPOPMIN BZPOPMAX BZMPOP")
            && key.is_some_and(|key| self.theirs.call(&[b"EXISTS", &key[..]]).integer() == 0)
    }

    /// Whether Redis leaves the result of `command`, or of later ones, to its encodings.
    fn is_undefined(&mut self, command: &Command) -> bool {
        let words = &command.0;
        if command.is("ZADD") && words.get(1).is_some_and(|key| key.starts_with(b"lex:")) {
            return words.iter().skip(2).step_by(2).any(|score| score != b"0");
        }
        // In a small list, Redis keeps only the low 32 bits of this index.
        if command.is("LSET")
            && command.integer(2).is_some_and(|index| i32::try_from(index).is_err())
        {
            return true;
        }
        if command.is("BITFIELD") && command.has("SAT") && sets_far_below_zero(command) {
            return true;
        }
        // Unless it is told, the peer trims at most a hundred of its nodes.
        if command.is("XADD XTRIM") && command.has("~") && !command.has("LIMIT") {
            return self.is_in_transaction()
                || matches!(self.theirs.call(&[b"XLEN", &words[1][..]]), Value::Integer(100..));
        }
        let keeps_order = words
            .windows(2)
            .any(|option| option[0].eq_ignore_ascii_case(b"BY") && !option[1].contains(&b'*'));
        command.is("SORT SORT_RO")
            && keeps_order
            && !command.has("STORE")
            && (self.is_in_transaction()
                || self.theirs.call(&[b"TYPE", &words[1][..]]).text() == "set")
    }

    /// Checks each command of `script`, which `;` separates. Returns the last reply.
    #[track_caller]
    pub fn run(&mut self, script: &str) -> Value {
        let mut reply = Value::Null;
        for line in script.split(';') {
            reply = self.check(&Command::parse(line));
        }
        reply
    }

    /// Sends `command` to both, and returns sealkv's reply if it is right.
    #[track_caller]
    pub fn check(&mut self, command: &Command) -> Value {
        let population = self.population(command);
        let (ours, theirs) = self.exchange(command);
        let failed = ours.error_word().is_some() || theirs.error_word().is_some();
        let is_right = match population {
            _ if failed => self.agree(command, &ours, &theirs),
            Some(keys) if command.is("DBSIZE") => ours == Value::Integer(keys.items().len() as i64),
            Some(population) => self.check_draw(command, &ours, &theirs, &population),
            None if command.cursor().is_some() => self.check_scan(command, &ours, &theirs),
            None if command.is("EXEC") => self.check_transaction(&ours, &theirs),
            None => self.agree(command, &ours, &theirs),
        };
        assert!(
            is_right,
            "the replies differ\ncommand: {command}\n sealkv: {}\n   peer: {}",
            brief(&ours, 2000),
            brief(&theirs, 2000)
        );

        match (&mut self.queued, &ours) {
            (queued, _) if command.is("EXEC") || !failed && command.is("DISCARD RESET") => {
                *queued = None
            }
            (Some(queued), Value::Simple(text)) if text == "QUEUED" => queued.push(command.clone()),
            (queued, _) if command.is("MULTI") && !failed => *queued = Some(Vec::new()),
            _ => {}
        }
        ours
    }

    /// Compares all that the selected database holds.
    pub fn check_database(&mut self) {
        for key in self.run("DBSIZE; KEYS *").items().iter().map(Value::bytes) {
            self.check(&Command::of(&[b"PEXPIRETIME", key]));
            let read: &[&[u8]] = match self.check(&Command::of(&[b"TYPE", key])).text() {
                "string" => &[b"GET", key],
                "hash" => {
                    let fields = self.check(&Command::of(&[b"HKEYS", key]));
                    let count = fields.items().len().to_string();
                    let start = [&b"HPEXPIRETIME"[..], key, b"FIELDS", count.as_bytes()];
                    self.check(&Command::of(&Vec::from_iter(
                        start.into_iter().chain(fields.items().iter().map(Value::bytes)),
                    )));
                    &[b"HGETALL", key]
                }
                "list" => &[b"LRANGE", key, b"0", b"-1"],
                "set" => &[b"SMEMBERS", key],
                "zset" => &[b"ZRANGE", key, b"0", b"-1", b"WITHSCORES"],
                "stream" => &[b"XINFO", b"STREAM", key, b"FULL", b"COUNT", b"0"],
                other => panic!("a key of type {other}"),
            };
            self.check(&Command::of(read));
        }
    }

    /// Has each replace every key with the other's `DUMP` of it.
    pub fn swap_payloads(&mut self) {
        for key in self.run("KEYS *").items().iter().map(Value::bytes) {
            let (ours, theirs) = self.exchange(&Command::of(&[b"DUMP", key]));
            let deadline = self.theirs.call(&[b"PEXPIRETIME", key]).integer().max(0).to_string();
            for (client, payload) in [(&mut self.ours, theirs), (&mut self.theirs, ours)] {
                let restore =
                    [b"RESTORE", key, deadline.as_bytes(), payload.bytes(), b"REPLACE", b"ABSTTL"];
                assert_eq!(client.call(&restore), Value::ok(), "{}", key.escape_ascii());
            }
        }
    }

    /// Sends `command` to both, and returns sealkv's reply and the peer's, unchecked.
    pub fn exchange(&mut self, command: &Command) -> (Value, Value) {
        let mut history = self.pair.history.borrow_mut();
        if history.len() == HISTORY {
            history.pop_front();
        }
        history.push_back(format!("{}> {command}", self.name));
        self.ours.send(&command.0);
        let ours = self.ours.receive();
        *history.back_mut().expect("just pushed") += &format!(" => {}", brief(&ours, 100));
        // The peer was given this limit, which a stock one lacks. sealkv takes the whole transaction
        // back for it, so from here on the two must agree as if it had never run.
        let is_too_long = |text: &str| {
            text.starts_with("EXECABORT")
                && (text.contains("proto-max") || text.contains("bit offset"))
        };
        if matches!(&ours, Value::Error(text) if is_too_long(text)) {
            assert_eq!(self.theirs.run("DISCARD"), Value::ok());
            return (ours.clone(), ours);
        }
        self.theirs.send(&command.0);
        (ours, self.theirs.receive())
    }

    pub fn agree(&self, command: &Command, ours: &Value, theirs: &Value) -> bool {
        agree(command, ours, theirs) || valkey::excuses(command, ours, theirs)
    }

    /// What `command` draws from or counts, by the peer's account.
    fn population(&mut self, command: &Command) -> Option<Value> {
        let key = command.0.get(1).map_or(&[][..], Vec::as_slice);
        let probe: &[&[u8]] = match command.name().as_str() {
            // The peer's own count includes keys that have expired but are not yet removed.
            "RANDOMKEY" | "DBSIZE" => &[b"KEYS", b"*"],
            "SRANDMEMBER" | "SPOP" => &[b"SMEMBERS", key],
            "HRANDFIELD" if command.has("WITHVALUES") => &[b"HGETALL", key],
            "HRANDFIELD" => &[b"HKEYS", key],
            "ZRANDMEMBER" if command.has("WITHSCORES") => {
                &[b"ZRANGE", key, b"0", b"-1", b"WITHSCORES"]
            }
            "ZRANDMEMBER" => &[b"ZRANGE", key, b"0", b"-1"],
            _ => return None,
        };
        Some(self.theirs.call(probe))
    }

    fn check_draw(&mut self, command: &Command, ours: &Value, theirs: &Value, all: &Value) -> bool {
        if command.is("SPOP") && !leaves(ours).is_empty() && leaves(ours).len() < all.items().len()
        {
            // The peer puts back what it drew, and gives up what sealkv drew.
            for (name, members) in [("SADD", theirs), ("SREM", ours)] {
                let mut repair = vec![name.into(), command.0[1].clone()];
                repair.extend(leaves(members).iter().map(|member| member.bytes().to_vec()));
                self.theirs.call(&repair);
            }
        }
        let width = if command.0.len() > 3 { 2 } else { 1 };
        is_draw(ours, theirs, all, width, command.integer(2).is_none_or(|count| count >= 0))
    }

    /// Follows each server's cursor to its end. Only a scan from 0 has a defined result.
    fn check_scan(&mut self, command: &Command, ours: &Value, theirs: &Value) -> bool {
        let position = command.cursor().expect("it is a scan");
        let width =
            if command.is("HSCAN ZSCAN") && !command.has("NOVALUES") && !command.has("NOSCORES") {
                2
            } else {
                1
            };
        let finish = |client: &mut Client, mut reply: Value| {
            let (mut command, mut found) = (command.clone(), BTreeSet::new());
            loop {
                let [Value::Bulk(cursor), page @ Value::Array(_)] = reply.items() else {
                    panic!("not a page: {reply:?}");
                };
                let mut page = page.items().to_vec();
                // From a large sorted set, the peer's scores have more digits than they need.
                for score in
                    page.iter_mut().skip(1).step_by(2).filter(|_| command.is("ZSCAN") && width == 2)
                {
                    *score = Value::bulk((score.text().parse::<f64>().unwrap() + 0.0).to_string());
                }
                found.extend(groups(&Value::Array(page), width));
                if cursor == b"0" {
                    return found;
                }
                command.0[position].clone_from(cursor);
                reply = client.call(&command.0);
            }
        };
        finish(&mut self.ours, ours.clone()) == finish(&mut self.theirs, theirs.clone())
            || command.0[position] != b"0"
    }

    #[track_caller]
    fn check_transaction(&self, ours: &Value, theirs: &Value) -> bool {
        let (Some(queued), Value::Array(ours), Value::Array(theirs)) = (&self.queued, ours, theirs)
        else {
            return ours == theirs;
        };
        for ((command, ours), theirs) in queued.iter().zip(ours).zip(theirs) {
            assert!(
                self.agree(command, ours, theirs),
                "the replies differ in EXEC\ncommand: {command}\n sealkv: {}\n   peer: {}",
                brief(ours, 2000),
                brief(theirs, 2000)
            );
        }
        ours.len() == theirs.len()
    }
}

/// Whether Redis's test of a signed field's range overflows, so that it saturates at the wrong end.
fn sets_far_below_zero(command: &Command) -> bool {
    command.0.windows(4).enumerate().any(|(position, words)| {
        let width = words[1].strip_prefix(b"i").and_then(|width| str::from_utf8(width).ok());
        let width = width.and_then(|width| width.parse::<u32>().ok());
        let most =
            width.filter(|width| (1..64).contains(width)).map(|width| i64::MAX >> (64 - width));
        let field = most.zip(command.integer(position + 3));
        words[0].eq_ignore_ascii_case(b"SET")
            && field.is_some_and(|(most, value)| most.checked_sub(value).is_none())
    })
}

fn brief(reply: &Value, most: usize) -> String {
    format!("{reply:?}").chars().take(most).collect()
}
