//! When two replies agree. They must be equal, except where order, time or chance has a part.

use std::collections::BTreeSet;
use std::mem::discriminant;

use sealkv_testkit::Value;

use crate::command::Command;
use crate::words::FAR_SECONDS;

/// How far the servers' clocks, and the moments when each ran a command, may lie apart. Timeouts
/// differ by far more. `crate::expiry` checks them to the millisecond, against sealkv's own clock.
const SLACK_MILLIS: i64 = 20_000;

/// Whether replies to a command that leaves nothing to chance agree.
pub fn agree(command: &Command, ours: &Value, theirs: &Value) -> bool {
    match (command.name().as_str(), ours, theirs) {
        _ if ours == theirs => true,
        (
            name @ ("TTL" | "PTTL" | "EXPIRETIME" | "PEXPIRETIME"),
            &Value::Integer(ours @ 0..),
            &Value::Integer(theirs @ 0..),
        ) => {
            let unit = if name.starts_with('P') { 1 } else { 1000 };
            let was_absolute = name.ends_with("TIME") && theirs >= (FAR_SECONDS - 1) * 1000 / unit;
            !was_absolute && (ours - theirs).abs() <= SLACK_MILLIS / unit
        }
        (
            "HTTL" | "HPTTL" | "HEXPIRETIME" | "HPEXPIRETIME",
            Value::Array(ours),
            Value::Array(theirs),
        ) => {
            let of_key = Command::parse(&command.name()[1..]);
            ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| agree(&of_key, a, b))
        }
        // `crate::geo` checks the order.
        (name, Value::Array(_), Value::Array(_))
            if name.starts_with("GEORADIUS") || name == "GEOSEARCH" =>
        {
            ours.clone().sorted() == theirs.clone().sorted()
        }
        // sealkv repeats only the start of a long member.
        (_, Value::Error(ours), Value::Error(theirs)) if ours.starts_with("ERR member ") => {
            ours.strip_suffix(" does not exist").is_some_and(|start| theirs.starts_with(start))
        }
        (_, Value::Error(ours), Value::Error(theirs)) => {
            ours.strip_suffix("; a string takes up to 64 MiB") == Some(theirs)
        }
        ("KEYS" | "HKEYS" | "HVALS" | "SMEMBERS" | "SINTER" | "SUNION" | "SDIFF", ..) => {
            ours.clone().sorted() == theirs.clone().sorted()
        }
        ("HGETALL", Value::Map(_), _) => ours.clone().sorted() == theirs.clone().sorted(),
        ("HGETALL", Value::Array(_), Value::Array(_)) => {
            shape(ours) == shape(theirs) && groups(ours, 2) == groups(theirs, 2)
        }
        ("XINFO" | "XPENDING", ..) => agree_on_stream(b"", ours, theirs),
        (name, ..) if name.trim_start_matches('B').starts_with('Z') => {
            agree_on_scores(ours, theirs)
        }
        _ => false,
    }
}

/// Whether they are equal but for clocks, and for the size of a tree. `field` names the value.
fn agree_on_stream(field: &[u8], ours: &Value, theirs: &Value) -> bool {
    match (field, ours, theirs) {
        (b"radix-tree-keys" | b"radix-tree-nodes", Value::Integer(1..), Value::Integer(_)) => true,
        (
            b"idle" | b"inactive" | b"seen-time" | b"active-time",
            &Value::Integer(ours @ 0..),
            &Value::Integer(theirs @ 0..),
        ) => (ours - theirs).abs() <= SLACK_MILLIS,
        (_, Value::Map(ours), Value::Map(theirs)) if ours.len() == theirs.len() => {
            let mut pairs = ours.iter().zip(theirs);
            pairs.all(|(ours, theirs)| {
                ours.0 == theirs.0 && agree_on_stream(ours.0.bytes(), &ours.1, &theirs.1)
            })
        }
        (_, Value::Array(ours), Value::Array(theirs)) if ours.len() == theirs.len() => {
            (0..ours.len()).all(|at| {
                let field = match (&ours[..at], &ours[at..]) {
                    // A pending entry ends with a time and a count.
                    (_, [Value::Integer(_), Value::Integer(_)]) => b"idle",
                    ([.., Value::Bulk(field)], _) => &field[..],
                    _ => b"",
                };
                agree_on_stream(field, &ours[at], &theirs[at])
            })
        }
        _ => ours == theirs,
    }
}

/// sealkv has no score of `-0`, and the peer's last digit of a long one is not always the best.
fn agree_on_scores(ours: &Value, theirs: &Value) -> bool {
    let is_loose =
        |text: &str| text == "-0" || text.len() > if text.contains('.') { 16 } else { 19 };
    let same = |ours: &str, theirs: &str| {
        (is_loose(ours) || is_loose(theirs))
            && ours.parse().is_ok_and(|number: f64| theirs.parse() == Ok(number))
    };
    match (ours, theirs) {
        _ if ours == theirs => true,
        (Value::Array(ours), Value::Array(theirs)) if ours.len() == theirs.len() => {
            ours.iter().zip(theirs).all(|(ours, theirs)| agree_on_scores(ours, theirs))
        }
        (Value::Bulk(a), Value::Bulk(b)) if a.is_ascii() && b.is_ascii() => {
            same(ours.text(), theirs.text())
        }
        (Value::Double(ours), Value::Double(theirs)) => same(ours, theirs),
        _ => false,
    }
}

/// Whether `ours` is a draw from `population` of the same form as `theirs`. Each of its elements
/// is `width` strings, and if `distinct`, none comes twice.
pub fn is_draw(
    ours: &Value,
    theirs: &Value,
    population: &Value,
    width: usize,
    distinct: bool,
) -> bool {
    let drawn = groups(ours, width);
    shape(ours) == shape(theirs)
        && drawn.is_subset(&groups(population, width))
        && (!distinct || drawn.len() * width == leaves(ours).len())
}

/// The different runs of `width` strings in a reply, however they are nested.
pub fn groups(reply: &Value, width: usize) -> BTreeSet<Vec<Value>> {
    leaves(reply).chunks(width).map(<[Value]>::to_vec).collect()
}

pub fn leaves(reply: &Value) -> Vec<Value> {
    match reply {
        Value::Array(items) | Value::Set(items) => items.iter().flat_map(leaves).collect(),
        Value::Map(pairs) => {
            pairs.iter().flat_map(|(a, b)| [leaves(a), leaves(b)].concat()).collect()
        }
        Value::Null | Value::NullBulk | Value::NullArray => Vec::new(),
        leaf => vec![leaf.clone()],
    }
}

/// The types and lengths in a reply.
pub fn shape(reply: &Value) -> String {
    let inner: Vec<_> = match reply {
        Value::Array(items) | Value::Set(items) => items.iter().map(shape).collect(),
        Value::Map(pairs) => pairs.iter().map(|(key, value)| shape(key) + &shape(value)).collect(),
        _ => Vec::new(),
    };
    format!("{:?}[{}]", discriminant(reply), inner.concat())
}

#[test]
fn wrong_replies_do_not_pass() {
    let agree = |line, ours, theirs| agree(&Command::parse(line), &ours, &theirs);
    let far = FAR_SECONDS * 1000;
    assert!(!agree("GET k", Value::NullBulk, Value::NullArray));
    assert!(!agree("TTL k", Value::Integer(-1), Value::Integer(0)));
    assert!(!agree("TTL k", Value::Integer(1000), Value::Integer(2000)));
    assert!(!agree("PEXPIRETIME k", Value::Integer(far), Value::Integer(far + 1)));
    assert!(!agree("SMEMBERS k", Value::Set(Vec::new()), Value::Array(Vec::new())));
    assert!(!agree(
        "HGETALL k",
        Value::bulks(["a", "1", "b", "2"]),
        Value::bulks(["a", "2", "b", "1"])
    ));

    let pending = |idle, count| Value::Array(vec![Value::Integer(idle), Value::Integer(count)]);
    assert!(agree("XPENDING k g - + 1", pending(0, 1), pending(9, 1)));
    assert!(!agree("XPENDING k g - + 1", pending(0, 1), pending(0, 2)));
    assert!(!agree("XPENDING k g - + 1", pending(0, 1), pending(9_000_000, 1)));

    let (all, theirs) = (Value::bulks(["a", "b", "c"]), Value::bulks(["a", "b"]));
    assert!(is_draw(&Value::bulks(["c", "a"]), &theirs, &all, 1, true));
    for wrong in [&["a", "a"][..], &["a", "z"], &["a"]] {
        assert!(!is_draw(&Value::bulks(wrong), &theirs, &all, 1, true));
    }
}
