//! Where sealkv does not do as Valkey 9.1 does. Nothing else is excused.

use sealkv_testkit::Value;

use crate::command::Command;
use crate::compare::agree;
use crate::pair::Pair;

struct Difference {
    /// Commands that show it, on an empty database.
    example: &'static str,
    /// sealkv's last reply to them.
    reply: &'static str,
    excuse: Excuse,
}

enum Excuse {
    /// Valkey does something else, so such a command is not sent.
    Unsent(fn(&Command) -> bool),
    /// In the replies of this command, the field of this name may differ.
    Field(&'static str, &'static str),
}

#[rustfmt::skip]
const DIFFERENCES: &[Difference] = &[
    // In a large sorted set, Valkey counts a negative offset from the far end.
    Difference {
        example: "ZADD k 0 a-member-that-is-too-long-for-a-small-sorted-set-since-it-has-over-64-bytes; \
                  ZRANGEBYSCORE k 0 0 LIMIT -1 1", reply: "*[]",
        excuse: Excuse::Unsent(|command| {
            let is_negative = |words: &[Vec<u8>]| words[0].eq_ignore_ascii_case(b"LIMIT") && words[1].starts_with(b"-");
            command.name().starts_with('Z') && command.name().contains("RANGE") && command.0.windows(2).any(is_negative)
        }),
    },
    // Valkey counts entries that were trimmed before a group reached them. `crate::streams` checks lags.
    Difference {
        example: "XADD k 1 f v; XGROUP CREATE k g 0 ENTRIESREAD 0; XTRIM k MAXLEN 0; XINFO GROUPS k",
        reply: "*[*[$\"name\", $\"g\", $\"consumers\", :0, $\"pending\", :0, $\"last-delivered-id\", $\"0-0\", $\"entries-read\", :0, $\"lag\", :0]]",
        excuse: Excuse::Field("XINFO", "lag"),
    },
];

/// Whether `command` must not be sent to Valkey.
pub fn differs(command: &Command) -> bool {
    DIFFERENCES.iter().any(|it| matches!(it.excuse, Excuse::Unsent(applies) if applies(command)))
}

/// Whether these different replies are a known difference.
pub fn excuses(command: &Command, ours: &Value, theirs: &Value) -> bool {
    DIFFERENCES.iter().any(|difference| match difference.excuse {
        Excuse::Field(name, field) => {
            let [ours, theirs] = [ours, theirs].map(|reply| without(reply, &Value::bulk(field)));
            command.is(name) && agree(command, &ours, &theirs)
        }
        Excuse::Unsent(_) => false,
    })
}

/// A reply with no such field, at any depth.
fn without(reply: &Value, field: &Value) -> Value {
    match reply {
        Value::Array(items) => {
            let kept = items.chunks(2).filter(|pair| pair[0] != *field).flatten();
            Value::Array(kept.map(|item| without(item, field)).collect())
        }
        Value::Map(pairs) => {
            let kept = pairs.iter().filter(|(name, _)| name != field);
            Value::Map(kept.map(|(name, value)| (name.clone(), without(value, field))).collect())
        }
        other => other.clone(),
    }
}

#[test]
fn each_difference_is_real() {
    let Some(pair) = Pair::start(1) else { return };
    for Difference { example, reply, .. } in DIFFERENCES {
        let mut link = pair.link('a', 2);
        link.run("FLUSHALL");
        let replies = example.split(';').map(|line| link.exchange(&Command::parse(line)));
        let (ours, theirs) = replies.reduce(|_, later| later).expect("a command");
        assert_eq!(format!("{ours:?}"), *reply, "{example}");
        assert_ne!(ours, theirs, "{example}");
    }
}

#[test]
fn sort_reads_numbers_as_valkey_does() {
    let Some(pair) = Pair::start(1) else { return };
    let mut link = pair.link('a', 2);
    for text in ["x", "1␣", "1x", "nan", "1e400", "''", "␣1", "0x10"] {
        let reply = link.run(&format!("DEL k; RPUSH k 2 {text}; SORT k STORE out"));
        assert_eq!(reply.error_word(), Some("ERR"), "{text}");
    }
}
