//! Where Valkey 9.1 differs from Redis 7.2. sealkv follows 7.2, and nothing else is excused.

use sealkv_testkit::{Client, Value};

use crate::command::Command;
use crate::compare::agree;
use crate::pair::{CLEAR_ERRNO, Pair};

struct Difference {
    /// Commands that show it, on an empty database.
    example: &'static str,
    /// Redis 7.2's last reply to them.
    reply: &'static str,
    excuse: Excuse,
}

enum Excuse {
    /// Valkey does something else, so such a command is not sent. It is told of an open transaction.
    Unsent(fn(&Command, bool) -> bool),
    /// Valkey has the same effect, with another reply. It is given sealkv's reply, then Valkey's.
    Reply(fn(&Command, &str, &str) -> bool),
    /// In the replies of this command, the field of this name may differ.
    Field(&'static str, &'static str),
}

#[rustfmt::skip]
const DIFFERENCES: &[Difference] = &[
    // Valkey also aborts the transaction.
    Difference {
        example: "MULTI; MULTI; WATCH k; EXEC", reply: "*[]",
        excuse: Excuse::Unsent(|command, in_transaction| in_transaction && command.is("MULTI WATCH")),
    },
    // Valkey refuses a negative or empty cursor, and takes one that starts with a space.
    Difference {
        example: "SCAN ''", reply: "*[$\"0\", *[]]",
        excuse: Excuse::Unsent(|command, _| command.cursor().is_some_and(|at| command.0[at] != b"0")),
    },
    // Valkey refuses a type that it does not know.
    Difference {
        example: "SCAN 0 TYPE x", reply: "*[$\"0\", *[]]",
        excuse: Excuse::Reply(|_, _, theirs| theirs.starts_with("-ERR unknown type name")),
    },
    // Valkey checks the time before it looks for the key.
    Difference {
        example: "GETEX k EX 0", reply: "$-1",
        excuse: Excuse::Reply(|command, ours, theirs| {
            let has_no_string = ["$-1", "_", "-WRONGTYPE"].iter().any(|start| ours.starts_with(start));
            command.is("GETEX") && has_no_string && theirs.starts_with("-ERR")
        }),
    },
    // Valkey checks a range of bits before it looks for the key.
    Difference {
        example: "BITCOUNT k x y", reply: ":0",
        excuse: Excuse::Reply(|command, ours, theirs| {
            let is_early = [":0", ":-1"].contains(&ours) || ours.starts_with('-');
            command.is("BITCOUNT BITPOS") && is_early && theirs.starts_with("-ERR")
        }),
    },
    // Valkey takes a start with no end.
    Difference {
        example: "SET k v; BITCOUNT k 0", reply: "-ERR syntax error",
        excuse: Excuse::Unsent(|command, _| command.is("BITCOUNT") && command.0.len() == 3),
    },
    // Valkey refuses a count that it cannot negate.
    Difference {
        example: "LREM k -9223372036854775808 x", reply: ":0",
        excuse: Excuse::Unsent(|command, _| command.is("LREM") && command.integer(2) == Some(i64::MIN)),
    },
    // In a large sorted set, Valkey counts a negative offset from the far end.
    Difference {
        example: "ZADD k 0 a-member-that-is-too-long-for-a-small-sorted-set-since-it-has-over-64-bytes; \
                  ZRANGEBYSCORE k 0 0 LIMIT -1 1", reply: "*[]",
        excuse: Excuse::Unsent(|command, _| {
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
    // Valkey reads a stream's last entry.
    Difference {
        example: "XREAD STREAMS k +", reply: "-ERR Invalid stream ID specified as stream command argument",
        excuse: Excuse::Unsent(|command, _| command.is("XREAD XREADGROUP") && command.has("+")),
    },
    // Valkey names the command.
    Difference {
        example: "MULTI; SAVE", reply: "-ERR Command not allowed inside a transaction",
        excuse: Excuse::Reply(|_, ours, theirs| [ours, theirs].iter().all(|it| it.ends_with(" not allowed inside a transaction"))),
    },
    // Valkey reads no score that starts with a space, and so cannot sort by one that was stored.
    Difference {
        example: "ZCOUNT k ␣1 2", reply: ":0",
        excuse: Excuse::Unsent(|command, _| {
            let is_spaced = |word: &Vec<u8>| word == b" 1" || word == b"( 1";
            !command.is("SET INCRBY INCRBYFLOAT HINCRBYFLOAT") && command.0.iter().any(is_spaced)
        }),
    },
    // Valkey reads no hexadecimal score, and so cannot sort by one that was stored.
    Difference {
        example: "ZINCRBY k 0x10 m", reply: "$\"16\"",
        excuse: Excuse::Unsent(|command, _| {
            let is_hex = |word: &Vec<u8>| word.windows(3).take(3).any(|start| start == b"0x1");
            !command.is("SET INCRBYFLOAT HINCRBYFLOAT") && command.0.iter().any(is_hex)
        }),
    },
];

/// Whether `command` must not be sent to Valkey.
pub fn differs(command: &Command, in_transaction: bool) -> bool {
    DIFFERENCES.iter().any(|difference| match difference.excuse {
        Excuse::Unsent(applies) => applies(command, in_transaction),
        Excuse::Reply(_) | Excuse::Field(..) => false,
    })
}

/// Whether `command` is a `SORT` that meets something that Valkey does not take for a number. Redis
/// takes more, such as the empty string. The test below has what both refuse.
pub fn cannot_sort(valkey: &mut Client, command: &Command) -> bool {
    let mut words = command.0.clone();
    while let Some(at) = words.iter().rposition(|word| word.eq_ignore_ascii_case(b"STORE")) {
        words.drain(at..words.len().min(at + 2));
    }
    command.is("SORT SORT_RO")
        && format!("{:?}", valkey.call(&words)).contains("can't be converted")
}

/// Whether these different replies are a known difference.
pub fn excuses(command: &Command, ours: &Value, theirs: &Value) -> bool {
    let [our_text, their_text] = [ours, theirs].map(|reply| format!("{reply:?}"));
    DIFFERENCES.iter().any(|difference| match difference.excuse {
        Excuse::Reply(applies) => applies(command, &our_text, &their_text),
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
fn each_difference_is_real_and_sealkv_follows_redis() {
    let Some(pair) = Pair::start(1) else { return };
    for Difference { example, reply, .. } in DIFFERENCES {
        let mut link = pair.link('a', 2);
        link.run("FLUSHALL");
        let replies = example.split(';').map(|line| link.exchange(&Command::parse(line)));
        let (ours, theirs) = replies.reduce(|_, later| later).expect("a command");
        assert_eq!(format!("{ours:?}"), *reply, "{example}");
        assert_eq!(ours != theirs, pair.is_valkey, "{example}: the peer says {theirs:?}");
    }
}

#[test]
fn sort_reads_numbers_as_redis_does() {
    let Some(pair) = Pair::start(1) else { return };
    let mut link = pair.link('a', 2);
    for text in ["x", "1␣", "1x", "nan", "1e400"] {
        let reply = link.run(&format!("DEL k; RPUSH k 2 {text}; SORT k STORE out"));
        assert_eq!(reply.error_word(), Some("ERR"), "{text}");
    }
    link.run(&format!("DEL k; RPUSH k 2 ''; {CLEAR_ERRNO}"));
    assert_eq!(link.ours.run("SORT k"), Value::Array(vec![Value::bulk(""), Value::bulk("2")]));
    assert_eq!(cannot_sort(&mut link.theirs, &Command::parse("SORT k")), pair.is_valkey);
}
