//! Throughput beside Valkey for other sizes of value, and other commands than GET and SET.

use std::path::Path;

use anyhow::{Result, ensure};
use sealkv_testkit::Value;

use super::Programs;
use super::client::{GET, Load, SET, Work};
use super::lineup::{Lineup, Rates};
use super::subject::{Subject, VALUE_LEN, key, value, value_of_len};

/// Commands that give a key a deadline. It is too far off for any key to expire during the runs.
const WITH_DEADLINES: [(&str, &str); 2] = [
    ("SET EX", "SET key:__rand_int__ __data__ EX 3600"),
    ("GETEX", "GETEX key:__rand_int__ EX 3600"),
];
/// A command that adds to the key `all`, and the command that counts what that holds.
const COLLECTIONS: [(&str, &str); 5] = [
    ("HSET all element:__rand_int__ __data__", "HLEN"),
    ("SADD all element:__rand_int__", "SCARD"),
    ("LPUSH all __data__", "LLEN"),
    ("XADD all * field __data__", "XLEN"),
    ("ZADD all __rand_int__ element:__rand_int__", "ZCARD"),
];

/// Counts the requests in a window of time, as rate limiters commonly do.
const RATE_LIMITER: &str = "local count = redis.call('INCR', KEYS[1]) \
    if count == 1 then redis.call('EXPIRE', KEYS[1], ARGV[1]) end \
    return count > tonumber(ARGV[2]) and 0 or 1";

pub fn run(programs: &Programs, keys: u64, load: Load, out: &Path) -> Result<()> {
    let load = load.divided_by(2);
    let title = format!("Commands: {load}, or a fifth of that for 4 KB values and for MGET");
    let mut rates = Rates::new(programs, "commands", &title);
    let heavy = load.divided_by(5);

    for (value_len, keys, load) in [(16, keys, load), (4096, keys.div_ceil(10), heavy)] {
        let lineup = Lineup::loaded(programs, keys, |n| value_of_len(n, value_len))?;
        for (name, command) in [("GET", GET), ("SET", SET)] {
            let name = format!("{name}, {keys} keys, {value_len} B values");
            let work = Work { command, range: keys, value_len };
            rates.measure(&name, &lineup, work, load, |_| Ok(()))?;
        }
        lineup.each(|server| server.check_size(keys))?;
    }

    let work = |command| Work { command, range: keys, value_len: VALUE_LEN };
    let mut lineup = Lineup::loaded(programs, keys, |_| "0".into())?;
    let (name, incr) = (format!("INCR, {keys} keys"), work("INCR key:__rand_int__"));
    rates.measure(&name, &lineup, incr, load, |_| Ok(()))?;
    lineup.each(|server| check_sum(server, keys, load))?;

    lineup = Lineup::loaded(programs, keys, value)?;
    let mget = format!("MGET{}", " key:__rand_int__".repeat(10));
    let name = format!("MGET of 10, {keys} keys, {VALUE_LEN} B values");
    rates.measure(&name, &lineup, work(&mget), heavy, |_| Ok(()))?;

    for (name, command) in WITH_DEADLINES {
        let name = format!("{name}, {keys} keys, {VALUE_LEN} B values");
        rates.measure(&name, &lineup, work(command), load, |server| server.check_size(keys))?;
    }

    lineup = Lineup::loaded(programs, 0, value)?;
    sessions(&mut rates, &lineup, keys, load)?;
    for (command, count) in COLLECTIONS {
        let (requests, range) = (f64::from(load.requests), keys as f64);
        let distinct = range * (1.0 - (-requests / range).exp());
        let expected = if ["LLEN", "XLEN"].contains(&count) { requests } else { distinct };
        let verb = command.split(' ').next().unwrap_or_default();
        let name = format!("{verb}, up to {expected:.0} elements");
        let check_and_empty = |server: &Subject| {
            let found = server.client()?.run(&format!("{count} all")).integer() as f64;
            ensure!(found >= (expected * 0.9).floor(), "{count} is {found}, not {expected:.0}");
            server.empty()
        };
        rates.measure(&name, &lineup, work(command), load, check_and_empty)?;
    }
    rates.publish(out)
}

/// Small hashes and a rate limiter, on empty servers, which it leaves empty.
fn sessions(rates: &mut Rates<'_>, lineup: &Lineup, keys: u64, load: Load) -> Result<()> {
    let work = |command| Work { command, range: keys, value_len: 32 };
    let fields = ["user", "token", "agent", "seen"];
    let hash = |n| {
        let rows = fields.into_iter().flat_map(|name| [name.into(), value_of_len(n, 32)]);
        ["HSET".into(), key(n)].into_iter().chain(rows).collect()
    };
    lineup.each(|server| server.for_each_key(keys, hash, |_| Value::Integer(4)))?;
    for (name, command) in
        [("HSET", "HSET key:__rand_int__ seen __data__"), ("HGETALL", "HGETALL key:__rand_int__")]
    {
        let name = format!("{name}, {keys} hashes of four 32 B values");
        rates.measure(&name, lineup, work(command), load, |server| server.check_size(keys))?;
    }
    lineup.each(Subject::empty)?;

    let mut digest = String::new();
    for server in &lineup.servers {
        digest = server.client()?.call(&["SCRIPT", "LOAD", RATE_LIMITER]).text().into();
    }
    let (command, range) =
        (format!("EVALSHA {digest} 1 key:__rand_int__ 3600 100"), keys.div_ceil(10));
    let name = format!("A rate limiter's EVALSHA, {range} keys");
    let work = Work { range, ..work(&command) };
    rates.measure(&name, lineup, work, load.divided_by(2), |_| Ok(()))?;
    lineup.each(Subject::empty)
}

/// `valkey-benchmark` does not look at replies, but the counters show what was done. It may send
/// one more pipeline on each connection than it counts.
fn check_sum(server: &Subject, keys: u64, load: Load) -> Result<()> {
    let (mut client, mut sum) = (server.client()?, 0);
    for first in (0..keys).step_by(1000) {
        let names = (first..keys.min(first + 1000)).map(key);
        let values = client.call(&Vec::from_iter(["MGET".into()].into_iter().chain(names)));
        sum += values.items().iter().map(|it| it.text().parse::<u64>()).sum::<Result<u64, _>>()?;
    }
    let [runs, requests, spare] =
        [load.runs, load.requests, load.clients * load.pipeline].map(u64::from);
    let expected = runs * requests..=runs * (requests + spare);
    ensure!(expected.contains(&sum), "the counters add up to {sum}, not {expected:?}");
    Ok(())
}
