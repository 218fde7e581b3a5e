//! `OBJECT` and `MEMORY`: how a value is kept.

use sealkv_engine::Kind;

use super::prelude::*;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    Command::parent("object"),
    Command::new("object|encoding", 3, READ | NO_TOUCH, &[Keys::At(2, Any)], encoding, "key").within(&[Category::Keyspace]),
    Command::new("object|freq", 3, READ | NO_TOUCH, &[Keys::At(2, Any)], freq, "key").within(&[Category::Keyspace]),
    Command::new("object|idletime", 3, READ | NO_TOUCH, &[Keys::At(2, Any)], idletime, "key").within(&[Category::Keyspace]),
    Command::new("object|refcount", 3, READ | NO_TOUCH, &[Keys::At(2, Any)], |call| figure(call, Ok(1)), "key").within(&[Category::Keyspace]),
    Command::help("object|help").within(&[Category::Keyspace]),
    Command::parent("memory"),
    Command::new("memory|usage", -3, READ | NO_TOUCH, &[Keys::At(2, Any)], usage, "key [SAMPLES count]"),
    Command::new("memory|stats", 2, ALL_SHARDS, &[], stats, ""),
    Command::help("memory|help"),
];

/// The longest string that Redis keeps in its object.
const EMBEDDED_LEN: usize = 44;

fn encoding(call: &mut Call<'_, '_>) -> Outcome {
    let mut entry = call.entry(2)?.0;
    let name = match entry.kind() {
        None => None,
        Some(Kind::String) => entry.string()?.map(|text| match text.short() {
            Some(bytes) if integer(bytes).is_ok() => "int",
            Some(bytes) if bytes.len() <= EMBEDDED_LEN => "embstr",
            _ => "raw",
        }),
        Some(kind) => Some(call.open(2, kind)?.encoding()),
    };
    call.out.optional_bulk(name.map(str::as_bytes));
    Ok(())
}

fn freq(call: &mut Call<'_, '_>) -> Outcome {
    const UNTRACKED: &str = "ERR An LFU maxmemory policy is not selected, access frequency not tracked. Please note that when switching between policies at runtime LRU and LFU data will take some time to adjust.";
    let key = call.key(2);
    let count = call.keyspace.frequency(key).map(|count| count.min(u8::MAX.into()).into());
    figure(call, count.ok_or(UNTRACKED))
}

fn idletime(call: &mut Call<'_, '_>) -> Outcome {
    let key = call.key(2);
    let seconds = call.keyspace.idle_millis(key).map(|millis| millis as i64 / 1000);
    figure(
        call,
        seconds.ok_or("ERR An LRU maxmemory policy is not selected, idle time not tracked."),
    )
}

/// Replies with a figure about the key, if that exists.
fn figure(call: &mut Call<'_, '_>, number: Result<i64, &'static str>) -> Outcome {
    match call.entry(2)?.0.exists() {
        true => call.out.integer(number.map_err(Failure::Fixed)?),
        false => call.out.null(),
    }
    Ok(())
}

fn stats(call: &mut Call<'_, '_>) -> Outcome {
    let (stats, clients) = (call.keyspace.stats(), call.budget().used());
    let own = stats.databases.iter().enumerate().filter(|&(db, _)| call.user.may_use(db));
    let keys = own.map(|(_, counts)| counts.keys as usize).sum();
    let figures = [
        ("total.allocated", stats.used_bytes + stats.cached_bytes + clients),
        ("clients.normal", clients),
        ("overhead.total", stats.cached_bytes + clients),
        ("keys.count", keys),
        ("keys.bytes-per-key", stats.used_bytes.checked_div(keys).unwrap_or(0)),
        ("dataset.bytes", stats.used_bytes),
        ("fragmentation.bytes", stats.mapped_bytes.saturating_sub(stats.used_bytes)),
    ];
    call.out.map(figures.len());
    for (name, number) in figures {
        call.out.bulk(name.as_bytes());
        call.out.count(number);
    }
    Ok(())
}

fn usage(call: &mut Call<'_, '_>) -> Outcome {
    let mut args = call.args.from(3);
    while let Some(option) = args.next() {
        if integer(args.next().filter(|_| Word::of(option).get() == b"samples").ok_or(SYNTAX)?)? < 0
        {
            return Err(SYNTAX);
        }
    }
    let entry = call.entry(2)?.0;
    match (entry.kind(), entry.sealed_bytes()) {
        (None, _) => call.out.null(),
        (Some(Kind::String), sealed) => call.out.count(sealed),
        (Some(kind), sealed) => {
            let trees = call.open(2, kind)?.tree_bytes(call.keyspace)?;
            call.out.count(sealed + trees as usize);
        }
    }
    Ok(())
}
