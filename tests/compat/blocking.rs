//! Commands that wait: who is served, with what, and what ends a wait.

use fastrand::Rng;
use sealkv_testkit::{Client, Value, encode};

use crate::command::Command;
use crate::pair::{Link, Pair};

/// A connection to each server that may be waiting.
pub struct Waiter<'a> {
    pub link: Link<'a>,
    ids: [i64; 2],
    /// The command that has had no reply.
    pending: Option<String>,
}

impl<'a> Waiter<'a> {
    pub fn new(pair: &'a Pair, protocol: u8) -> Self {
        let mut link = pair.link('w', protocol);
        let ids = link.both().map(|client| client.run("CLIENT ID").integer());
        Self { link, ids, pending: None }
    }

    /// Returns once both servers have run the command, which is before they answer its batch.
    pub fn begin(&mut self, line: &str) {
        for client in self.link.both() {
            client.send_raw(&[encode(&["PING"]), encode(&Command::parse(line).0)].concat());
            assert_eq!(client.receive(), Value::simple("PONG"));
        }
        self.pending = Some(line.into());
    }

    /// The reply, if the wait is over. Both servers must agree on that, and on the reply.
    #[track_caller]
    pub fn poll(&mut self, observer: &mut Link<'_>) -> Option<Value> {
        let line = self.pending.as_ref()?;
        let is_blocked = |client: &mut Client, id| {
            client.run(&format!("CLIENT LIST ID {id}")).text().contains(" flags=b ")
        };
        let waits = is_blocked(&mut observer.ours, self.ids[0]);
        assert_eq!(waits, is_blocked(&mut observer.theirs, self.ids[1]), "whether {line} waits");
        (!waits).then(|| self.finish())
    }

    #[track_caller]
    pub fn finish(&mut self) -> Value {
        let [ours, theirs] = self.link.both().map(Client::receive);
        assert_eq!(ours, theirs, "the replies to {:?}", self.pending.take());
        self.pending = None;
        ours
    }

    /// Has `observer` send each server a command about this connection, whose id stands for `<id>`.
    #[track_caller]
    pub fn be_named(&self, observer: &mut Link<'_>, line: &str) -> Value {
        let [ours, theirs] = self.ids.map(|id| line.replace("<id>", &id.to_string()));
        let reply = observer.ours.run(&ours);
        assert_eq!(reply, observer.theirs.run(&theirs), "{line}");
        reply
    }
}

impl Link<'_> {
    pub fn both(&mut self) -> [&mut Client; 2] {
        [&mut self.ours, &mut self.theirs]
    }
}

fn fill(template: &str, random: &mut Rng) -> String {
    let word = |word| match word {
        "list" => format!("l{}", random.u8(..4)),
        "zset" => format!("z{}", random.u8(..2)),
        "key" => format!("{}{}", random.choice(['l', 'z']).unwrap(), random.u8(..2)),
        "n" => random.u8(1..4).to_string(),
        "text" => random.u16(..).to_string(),
        _ => random.choice(str::split(word, '|').collect::<Vec<_>>()).unwrap().into(),
    };
    template.split(' ').map(word).collect::<Vec<_>>().join(" ")
}

const WAITS: &[&str] = &[
    "BLPOP list 0",
    "BRPOP list list list 0",
    "BLMPOP 0 2 list list LEFT|RIGHT COUNT n",
    "BLMOVE list list LEFT|RIGHT LEFT|RIGHT 0",
    "BRPOPLPUSH list key 0",
    "BZPOPMIN zset 0",
    "BZPOPMAX zset zset 0",
    "BZMPOP 0 2 zset key MIN|MAX COUNT n",
];
const CHANGES: &[&str] = &[
    "LPUSH|RPUSH list text",
    "LPUSH|RPUSH list text text",
    "ZADD zset n text n text",
    "ZINCRBY zset n text",
    "DEL key list",
    "RENAME key key",
    "SET key text",
    "SORT list STORE list",
    "SWAPDB 0 1",
    "SELECT 0|0|1",
    "MOVE list 0|1",
    "FLUSHDB",
];
const TRANSACTIONS: &[&str] = &[
    "MULTI ; RPUSH list text ; RPUSH list text ; ZADD zset n text ; EXEC",
    "MULTI ; RPUSH l0 text ; DEL l0 ; BLPOP list 0 ; BLMOVE list list LEFT LEFT 0 ; EXEC",
];

#[test]
fn random_waiters_are_served_as_the_peer_serves_them() {
    for (workers, protocol) in [(1, 2), (3, 3)] {
        let Some(pair) = Pair::start(workers) else { return };
        let (mut random, mut link, mut woken) = (Rng::with_seed(7), pair.link('a', protocol), 0);
        let mut waiters = [(); 5].map(|()| Waiter::new(&pair, protocol));
        for _ in 0..500 {
            let waiter = random.choice(&mut waiters).unwrap();
            let is_change = waiter.pending.is_some();
            if is_change {
                let among = if random.u8(..4) == 0 { TRANSACTIONS } else { CHANGES };
                let line = fill(random.choice(among).unwrap(), &mut random);
                // Redis wakes the keys of a swapped database in the order of a hash table.
                let is_unordered = line.starts_with("SWAPDB")
                    && waiters.iter().filter(|waiter| waiter.pending.is_some()).count() > 1;
                link.run(if is_unordered { "PING" } else { &line });
            } else {
                waiter.begin(&fill(random.choice(WAITS).unwrap(), &mut random));
            }
            let served = waiters.iter_mut().filter_map(|waiter| waiter.poll(&mut link)).count();
            woken += served * usize::from(is_change);
            link.run("LRANGE l0 0 -1; LRANGE l3 0 -1");
        }
        assert!(woken > 40, "only {woken} waits were ended by a change");
        link.check_database();
    }
}

#[test]
fn timeouts_and_bad_arguments() {
    let Some(pair) = Pair::start(1) else { return };
    for protocol in [2, 3] {
        let mut link = pair.link('a', protocol);
        link.run("FLUSHALL; RPUSH l a b c d e f g h i j k; SET s x");
        for time in
            ["x", "-1", "-0.0001", "1e30", "-1e30", "inf", "nan", "''", "0x10", "9223372036854775"]
        {
            link.run(&format!("BLPOP l {time}; BZPOPMIN s {time}; BLMPOP {time} 1 s x"));
            link.run(&format!("BLMOVE l s UP LEFT {time}; BRPOPLPUSH l s {time}"));
        }
        link.run(
            "BLMPOP 0 0 l LEFT; BLMPOP 0 2 l LEFT; BZMPOP 0 1 z MIN COUNT 0; BRPOP none s l 0",
        );
        link.run("MULTI; BZPOPMAX none 0; BZMPOP 0 1 none MAX; BRPOPLPUSH none l 0; EXEC");
        let lines = ["BLPOP none 0.01", "BLMOVE none l LEFT LEFT 0.0001", "BZMPOP 0.01 1 none MIN"];
        let mut waiters = lines.map(|_| Waiter::new(&pair, protocol));
        waiters.iter_mut().zip(lines).for_each(|(waiter, line)| waiter.begin(line));
        for waiter in &mut waiters {
            assert!(matches!(waiter.finish(), Value::NullArray | Value::Null));
        }
        for line in ["BLPOP a b 0", "BLMPOP 0 2 a b LEFT", "BLMOVE a b LEFT LEFT 0"] {
            link.run(&format!("COMMAND GETKEYS {line}"));
        }
    }
}

#[test]
fn a_wait_can_be_ended_from_outside() {
    let Some(pair) = Pair::start(2) else { return };
    let (mut link, mut waiter) = (pair.link('a', 2), Waiter::new(&pair, 2));
    link.run("CLIENT UNBLOCK x; CLIENT UNBLOCK 1 x; CLIENT UNBLOCK 99999");
    assert_eq!(waiter.be_named(&mut link, "CLIENT UNBLOCK <id>"), Value::Integer(0));
    for (line, how) in
        [("BLPOP l 0", ""), ("BLMOVE l m LEFT LEFT 0", "ERROR"), ("WAIT 1 0", "TIMEOUT")]
    {
        waiter.begin(line);
        assert!(link.ours.run("INFO clients").text().contains("blocked_clients:1\r"));
        assert_eq!(waiter.be_named(&mut link, &format!("CLIENT UNBLOCK <id> {how}")).integer(), 1);
        waiter.finish();
        assert!(link.ours.run("INFO clients").text().contains("blocked_clients:0\r"));
    }
    waiter.begin("BLPOP l 0");
    waiter.be_named(&mut link, "CLIENT KILL ID <id>");
    assert_eq!(link.run("RPUSH l kept; LLEN l"), Value::Integer(1));
    assert!(waiter.link.ours.is_closed());
}

#[test]
fn databases_are_swapped() {
    let Some(pair) = Pair::start(2) else { return };
    let (mut link, mut other) = (pair.link('a', 2), pair.link('b', 2));
    link.run("SWAPDB x 0; SWAPDB 0 x; SWAPDB 0 16; SWAPDB -1 0; SWAPDB 0 9999999999; SWAPDB 0 0");
    link.run("SET a 0 EX 1000; SELECT 1; RPUSH b 1; WATCH b");
    other.run("SWAPDB 0 1; TYPE a; LRANGE b 0 -1; DBSIZE");
    link.run("MULTI; PING; EXEC; GET a; PERSIST a");
    assert_eq!(link.ours.run("SWAPDB 0 14").error_word(), Some("ERR"));
}
