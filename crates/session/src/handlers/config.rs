//! `CONFIG`: the settings that tools ask Redis for, with the values that hold here.

use sealkv_authority::glob;
use sealkv_policy::Durability;

use super::prelude::*;
use crate::limits::{BUSY_MILLIS, DENIALS_LEN, LABEL_LEN};
use crate::tunables::{TUNABLES, Tunable};

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    Command::parent("config"),
    Command::new("config|get", -3, ADMIN | NO_SCRIPT, &[], get, "pattern..."),
    Command::new("config|set", -4, ADMIN | NO_SCRIPT | ALL_SHARDS, &[], set, "name value [name value]..."),
    Command::new("config|resetstat", 2, ADMIN | NO_SCRIPT | ALL_SHARDS, &[], resetstat, ""),
    Command::help("config|help"),
];

const EVENTS: &str = "notify-keyspace-events";
/// How the names of Redis's other settings begin, where the owner decides their like.
const OWNERS: [&str; 10] = [
    "acl",
    "append",
    "auto-aof-",
    "busy-reply-",
    "client-output-",
    "lua-",
    "maxmemory",
    "protected-",
    "requirepass",
    "tls-",
];

/// Those that are the same in every store.
const CONSTANTS: [(&str, &str); 12] = [
    ("activedefrag", "yes"),
    ("cluster-require-full-coverage", "no"),
    ("lazyfree-lazy-eviction", "yes"),
    ("lazyfree-lazy-expire", "yes"),
    ("lazyfree-lazy-user-del", "yes"),
    ("lazyfree-lazy-user-flush", "yes"),
    ("port", "0"),
    ("replica-read-only", "yes"),
    ("save", ""),
    ("slave-read-only", "yes"),
    ("timeout", "0"),
    ("tls-protocols", "TLSv1.3"),
];

enum Change {
    Tunable(usize, i64),
    Events(Class),
    Nothing,
}

/// Those that no client can change.
fn fixed(cx: &Context<'_, '_>) -> Vec<(&'static str, String)> {
    let limit = cx.shared.authority.max_memory();
    let level = cx.shared.authority.durability();
    [
        (
            "appendfsync",
            if level == Durability::EverySecond { "everysec" } else { "always" }.into(),
        ),
        ("appendonly", if level == Durability::None { "no" } else { "yes" }.into()),
        ("cluster-enabled", if cx.shared.is_cluster() { "yes" } else { "no" }.into()),
        ("databases", sealkv_engine::DATABASES.to_string()),
        ("maxclients", cx.shared.authority.max_clients().to_string()),
        ("maxmemory", limit.bytes.unwrap_or(0).to_string()),
        ("maxmemory-policy", limit.eviction.name().into()),
        ("proto-max-bulk-len", sealkv_resp::MAX_VALUE_LEN.to_string()),
        ("client-query-buffer-limit", cx.shared.longest_request().to_string()),
        ("io-threads", cx.shared.workers.to_string()),
        ("hz", (1000 / sealkv_authority::TICK_MILLIS).to_string()),
        ("acllog-max-len", DENIALS_LEN.to_string()),
        ("busy-reply-threshold", BUSY_MILLIS.to_string()),
        ("lua-time-limit", BUSY_MILLIS.to_string()),
        (
            "tls-port",
            sealkv_sync::lock(&cx.state.registration.info)
                .addresses
                .local
                .map_or(0, |it| it.port())
                .to_string(),
        ),
    ]
    .into_iter()
    .chain(CONSTANTS.map(|(name, value)| (name, value.into())))
    .collect()
}

fn get(cx: &mut Context<'_, '_>) -> Outcome {
    let mut left = fixed(cx);
    left.push((EVENTS, cx.shared.broker.notifications().to_string()));
    for (place, tunable) in TUNABLES.iter().enumerate() {
        let value = cx.shared.tuning.get(place);
        left.extend(tunable.names.iter().map(|&name| (name, value.to_string())));
    }
    let mut matched = Vec::new();
    for given in cx.args.from(2).filter(|pattern| pattern.len() <= LABEL_LEN) {
        let pattern = given.to_ascii_lowercase();
        let found =
            left.extract_if(.., |(name, _)| glob::matches(&pattern, name.as_bytes()) == Ok(true));
        // A plain name comes back as it was spelt.
        matched.extend(found.map(|(name, value)| {
            (if pattern == name.as_bytes() { given } else { name.as_bytes() }, value)
        }));
    }
    cx.out.map(matched.len());
    for (name, value) in matched {
        cx.out.bulk(name);
        cx.out.bulk(value.as_bytes());
    }
    Ok(())
}

/// All are checked before any is set.
fn set(cx: &mut Context<'_, '_>) -> Outcome {
    refuse_if(cx.args.len() % 2 == 1, SYNTAX)?;
    let mut changes = Vec::new();
    for (number, (name, value)) in cx.args.pairs(2).enumerate() {
        let mut earlier = cx.args.pairs(2).take(number);
        if earlier.any(|(earlier, _)| earlier.eq_ignore_ascii_case(name)) {
            return Err(refusal(name, "duplicate parameter"));
        }
        changes.push(change(cx, name, value)?);
    }
    for change in changes {
        match change {
            Change::Tunable(place, value) => cx.shared.tuning.set(place, value),
            Change::Nothing => {}
            Change::Events(events) => {
                cx.shared.broker.set_notifications(events, cx.keyspace);
                cx.shared.broker.listen(cx.keyspace, cx.state.outbox.as_ref());
            }
        }
    }
    cx.counters.follow(&cx.shared.tuning);
    cx.out.ok();
    Ok(())
}

fn change(cx: &Context<'_, '_>, name: &[u8], value: &[u8]) -> Outcome<Change> {
    let is = |known: &str| name.eq_ignore_ascii_case(known.as_bytes());
    let begins = |start: &str| {
        name.get(..start.len()).is_some_and(|it| it.eq_ignore_ascii_case(start.as_bytes()))
    };
    if let Some(place) = TUNABLES.iter().position(|it| it.names.iter().copied().any(is)) {
        let value = parse(&TUNABLES[place], value).map_err(|why| refusal(name, &why))?;
        Ok(Change::Tunable(place, value))
    } else if is(EVENTS) {
        let events = str::from_utf8(value).unwrap_or("?").parse();
        events.map(Change::Events).map_err(|why| refusal(name, &why.to_string()))
    } else if fixed(cx).iter().any(|(name, held)| {
        is(name)
            && (value.eq_ignore_ascii_case(held.as_bytes())
                || size(value).is_some_and(|it| it.to_string() == *held))
    }) {
        Ok(Change::Nothing)
    } else if OWNERS.into_iter().any(begins) || fixed(cx).iter().any(|(name, _)| is(name)) {
        Err(refusal(name, "this comes from the owner's policy, and no client can change it"))
    } else {
        Err(quoting("ERR Unknown option or number of arguments for CONFIG SET - '", name, "'"))
    }
}

fn parse(tunable: &Tunable, text: &[u8]) -> Result<i64, String> {
    let Some(range) = &tunable.range else {
        return size(text).ok_or_else(|| "argument must be a memory value".into());
    };
    match integer(text) {
        Ok(number) if range.contains(&number) => Ok(number),
        Ok(_) => {
            Err(format!("argument must be between {} and {} inclusive", range.start(), range.end()))
        }
        Err(_) => Err("argument couldn't be parsed into an integer".into()),
    }
}

/// As in `redis.conf`: `k` is 1,000 and `kb` is 1,024.
fn size(text: &[u8]) -> Option<i64> {
    let (digits, unit) = text.split_at(text.iter().take_while(|it| it.is_ascii_digit()).count());
    let unit: i64 = match Word::of(unit).get() {
        b"" if unit.is_empty() => 1,
        b"b" => 1,
        b"k" => 1_000,
        b"kb" => 1 << 10,
        b"m" => 1_000_000,
        b"mb" => 1 << 20,
        b"g" => 1_000_000_000,
        b"gb" => 1 << 30,
        _ => return None,
    };
    str::from_utf8(digits).ok()?.parse::<i64>().ok()?.checked_mul(unit)
}

fn refusal(name: &[u8], why: &str) -> Failure {
    quoting("ERR CONFIG SET failed (possibly related to argument '", name, &format!("') - {why}"))
}

fn resetstat(cx: &mut Context<'_, '_>) -> Outcome {
    cx.shared.statistics.reset();
    cx.keyspace.reset_stats();
    cx.out.ok();
    Ok(())
}
