//! The limit on the size of the data, and Redis's eviction policies.

use serde::{Deserialize, Serialize};

/// How much untrusted memory the data may fill, and what happens then.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MaxMemory {
    /// With none, the data grows until the host refuses.
    pub bytes: Option<u64>,
    /// Which keys make room at the limit.
    pub eviction: Eviction,
}

/// Redis's `maxmemory-policy`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "they are Redis's")]
pub enum Eviction {
    #[default]
    Never,
    AllKeysLru,
    AllKeysLfu,
    AllKeysRandom,
    VolatileLru,
    VolatileLfu,
    VolatileRandom,
    VolatileTtl,
}

impl Eviction {
    /// Each with Redis's name for it.
    pub const NAMED: [(&str, Self); 8] = [
        ("noeviction", Self::Never),
        ("allkeys-lru", Self::AllKeysLru),
        ("allkeys-lfu", Self::AllKeysLfu),
        ("allkeys-random", Self::AllKeysRandom),
        ("volatile-lru", Self::VolatileLru),
        ("volatile-lfu", Self::VolatileLfu),
        ("volatile-random", Self::VolatileRandom),
        ("volatile-ttl", Self::VolatileTtl),
    ];

    /// Redis's name for it.
    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize].0
    }
}
