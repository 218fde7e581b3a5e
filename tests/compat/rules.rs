//! What the generator sends, in the notation of [`crate::template`].

/// How often to send it, and what.
pub type Rule = (usize, &'static str);

/// The rules for one type of value.
pub struct Theme {
    /// The kinds of key that they work on.
    pub families: &'static [&'static str],
    pub rules: &'static [Rule],
}

pub const THEMES: &[Theme] = &[STRINGS];

/// These go with every theme.
#[rustfmt::skip]
pub const COMMON: &[Rule] = &[
    (2, "(DEL|UNLINK) key [key]"),
    (3, "(EXISTS|TOUCH) key..."),
    (2, "TYPE key"),
    (3, "(RENAME|RENAMENX) key twin"),
    (3, "COPY key twin {[DB db] [REPLACE]}"),
    (1, "MOVE key db"),
    (1, "RANDOMKEY"),
    (1, "KEYS pattern"),
    (2, "SCAN 0 {[MATCH pattern] [COUNT count] [TYPE (STRING|HASH|LIST|SET|ZSET|STREAM)]}"),
    (1, "DBSIZE"),
    (2, "EXPIRE key (seconds|seconds|seconds|negative) [NX|XX|GT|LT|XX GT|LT XX]"),
    (2, "PEXPIRE key (millis|millis|millis|negative) [NX|XX|GT|LT|XX GT|LT XX]"),
    (2, "EXPIREAT key (unix-seconds|unix-seconds|unix-seconds|past) [NX|XX|GT|LT]"),
    (2, "PEXPIREAT key (unix-millis|unix-millis|unix-millis|past) [NX|XX|GT|LT]"),
    (1, "PERSIST key"),
    (5, "(TTL|PTTL|EXPIRETIME|PEXPIRETIME) key"),
    (2, "MULTI"),
    (8, "(EXEC|EXEC|EXEC|EXEC|EXEC|EXEC|DISCARD)"),
    (3, "WATCH key [key]"),
    (2, "SELECT (home|home|home|db)"),
    (1, "(UNWATCH|PING [value]|ECHO value|NOSUCH [text]...)"),
    (1, "(PING|PING|PING|PING|RESET|(FLUSHDB|FLUSHALL) [SYNC|ASYNC])"),
];

#[rustfmt::skip]
const STRINGS: Theme = Theme { families: &["string", "counter", "real"], rules: &[
    (8, "GET (string|key)"),
    (6, "SET string value"),
    (8, "SET string value {[NX|XX] [GET] [EX seconds|PX millis|EXAT unix-seconds|PXAT unix-millis|KEEPTTL]}"),
    (1, "SET string value XX [GET] (EXAT|PXAT) past"),
    (2, "(SETNX|GETSET) string value"),
    (2, "(SETEX string seconds|PSETEX string millis) value"),
    (1, "GETDEL string"),
    (4, "GETEX string [EX seconds|PX millis|EXAT unix-seconds|PXAT unix-millis|PXAT past|PERSIST]"),
    (3, "MGET key..."),
    (3, "(MSET|MSETNX) (string value)..."),
    (3, "STRLEN key"),
    (6, "APPEND (string value|string value|counter small)"),
    (8, "(GETRANGE|SUBSTR) (string|key) position position"),
    (6, "SETRANGE string offset value"),
    (3, "SET counter integer [KEEPTTL]"),
    (4, "(INCR|DECR) counter"),
    (5, "(INCRBY|DECRBY) counter integer"),
    (2, "SET real float"),
    (7, "INCRBYFLOAT (real|real|real|counter) float"),
    (2, "MSET string text string text"),
    (5, "LCS string string {[LEN|IDX|IDX] [MINMATCHLEN small] [WITHMATCHLEN]}"),
]};
