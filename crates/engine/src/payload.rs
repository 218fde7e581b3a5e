//! What the index stores under a key.
//!
//! | Bytes | Field |
//! |---|---|
//! | 1 | the [`Layout`], with the top bit set if a deadline follows |
//! | 0 or 8 | the deadline, little-endian |
//! | the rest | the body |

use sealkv_hash_index::Marks;

use crate::UnixMillis;

/// The key has a deadline.
pub(crate) const VOLATILE: Marks = 1;
/// The body refers to further storage, which must be freed with it.
pub(crate) const OWNER: Marks = 2;

pub(crate) const MAX_HEAD_LEN: usize = 9;
const HAS_DEADLINE: u8 = 0x80;

/// A kind of value, as `TYPE` tells them apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A string.
    String,
}

impl Kind {
    /// Redis's name for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::String => "string",
        }
    }
}

/// How a body is to be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Layout {
    /// The string itself.
    ShortString,
    /// An [`crate::extents::Extents`] list.
    LongString,
}

impl Layout {
    const ALL: [Self; 2] = [Self::ShortString, Self::LongString];

    #[inline]
    pub fn kind(self) -> Kind {
        match self {
            Self::ShortString | Self::LongString => Kind::String,
        }
    }

    #[inline]
    pub fn is_owner(self) -> bool {
        self == Self::LongString
    }
}

/// All of a payload but its body.
#[derive(Clone, Copy)]
pub(crate) struct Head {
    pub layout: Layout,
    pub deadline: Option<UnixMillis>,
}

impl Head {
    /// `payload` has been verified, so it is one that [`Self::encode`] began.
    #[inline]
    pub fn decode(payload: &[u8]) -> (Self, &[u8]) {
        let (first, rest) = (payload[0], &payload[1..]);
        let layout = Layout::ALL[usize::from(first & !HAS_DEADLINE)];
        match rest.split_first_chunk().filter(|_| first & HAS_DEADLINE != 0) {
            Some((deadline, body)) => {
                (Self { layout, deadline: Some(u64::from_le_bytes(*deadline)) }, body)
            }
            None => (Self { layout, deadline: None }, rest),
        }
    }

    #[inline]
    pub fn encode(self, buffer: &mut [u8; MAX_HEAD_LEN]) -> &[u8] {
        buffer[0] = self.layout as u8;
        if let Some(deadline) = self.deadline {
            buffer[0] |= HAS_DEADLINE;
            buffer[1..].copy_from_slice(&deadline.to_le_bytes());
        }
        &buffer[..self.len()]
    }

    #[inline]
    pub fn len(self) -> usize {
        if self.deadline.is_some() { MAX_HEAD_LEN } else { 1 }
    }

    #[inline]
    pub fn marks(self) -> Marks {
        (if self.deadline.is_some() { VOLATILE } else { 0 })
            | if self.layout.is_owner() { OWNER } else { 0 }
    }

    /// As in Redis, a key lives through the millisecond of its deadline.
    #[inline]
    pub fn has_expired(self, now: UnixMillis) -> bool {
        self.deadline.is_some_and(|deadline| now > deadline)
    }
}
