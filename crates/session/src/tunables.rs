//! The numbers that `CONFIG SET` may change. None bears on security, and none is stored.

use std::ops::RangeInclusive;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

/// One of Redis's settings.
pub(crate) struct Tunable {
    /// Its name, and any older one.
    pub names: &'static [&'static str],
    default: i64,
    /// With none, it is a size, which may have a unit.
    pub range: Option<RangeInclusive<i64>>,
}

/// Those that take effect, by their places in [`TUNABLES`].
#[derive(Clone, Copy)]
pub(crate) enum Effective {
    SlowMicros,
    SlowLogLen,
    LatencyMillis,
    LargeRequest,
    LargeRequestsLen,
    LargeReply,
    LargeRepliesLen,
}

const COUNT: Option<RangeInclusive<i64>> = Some(0..=i64::MAX);
const SIZE: Option<RangeInclusive<i64>> = None;

/// After the [`Effective`] ones come the bounds of Redis's encodings, which sealkv does not have.
#[rustfmt::skip]
pub(crate) const TUNABLES: [Tunable; 19] = [
    Tunable { names: &["slowlog-log-slower-than", "commandlog-execution-slower-than"], default: 10_000, range: Some(-1..=i64::MAX) },
    Tunable { names: &["slowlog-max-len", "commandlog-slow-execution-max-len"], default: 128, range: COUNT },
    Tunable { names: &["latency-monitor-threshold"], default: 0, range: COUNT },
    Tunable { names: &["commandlog-request-larger-than"], default: 1 << 20, range: Some(-1..=i64::MAX) },
    Tunable { names: &["commandlog-large-request-max-len"], default: 128, range: COUNT },
    Tunable { names: &["commandlog-reply-larger-than"], default: 1 << 20, range: Some(-1..=i64::MAX) },
    Tunable { names: &["commandlog-large-reply-max-len"], default: 128, range: COUNT },
    Tunable { names: &["hash-max-listpack-entries", "hash-max-ziplist-entries"], default: 512, range: COUNT },
    Tunable { names: &["hash-max-listpack-value", "hash-max-ziplist-value"], default: 64, range: SIZE },
    Tunable { names: &["list-max-listpack-size", "list-max-ziplist-size"], default: -2, range: Some(i32::MIN as i64..=i32::MAX as i64) },
    Tunable { names: &["list-compress-depth"], default: 0, range: Some(0..=i32::MAX as i64) },
    Tunable { names: &["set-max-intset-entries"], default: 512, range: COUNT },
    Tunable { names: &["set-max-listpack-entries"], default: 128, range: COUNT },
    Tunable { names: &["set-max-listpack-value"], default: 64, range: COUNT },
    Tunable { names: &["zset-max-listpack-entries", "zset-max-ziplist-entries"], default: 128, range: COUNT },
    Tunable { names: &["zset-max-listpack-value", "zset-max-ziplist-value"], default: 64, range: SIZE },
    Tunable { names: &["stream-node-max-entries"], default: 100, range: COUNT },
    Tunable { names: &["stream-node-max-bytes"], default: 4096, range: SIZE },
    Tunable { names: &["hll-sparse-max-bytes"], default: 3000, range: SIZE },
];

/// Their values.
pub(crate) struct Tuning([AtomicI64; TUNABLES.len()]);

impl Default for Tuning {
    fn default() -> Self {
        Self(TUNABLES.map(|tunable| tunable.default.into()))
    }
}

impl Tuning {
    pub fn of(&self, setting: Effective) -> i64 {
        self.get(setting as usize)
    }

    pub fn get(&self, place: usize) -> i64 {
        self.0[place].load(Relaxed)
    }

    pub fn set(&self, place: usize, value: i64) {
        self.0[place].store(value, Relaxed);
    }
}
