//! What the index stores under a key.
//!
//! | Bytes | Field |
//! |---|---|
//! | 1 | the [`Layout`], with the top bit set if a deadline follows, and the next if the body has timers |
//! | 0 or 8 | the deadline, little-endian |
//! | the rest | the body |

use sealkv_authority::UnixMillis;
use sealkv_hash_index::Marks;

use crate::error::{Error, Result};

/// The key has a deadline, or its fields may.
pub(crate) const VOLATILE: Marks = 1;
/// The body refers to further storage, which must be freed with it.
pub(crate) const OWNER: Marks = 2;

pub(crate) const MAX_HEAD_LEN: usize = 9;
const HAS_DEADLINE: u8 = 0x80;
const IS_TIMED: u8 = 0x40;
/// The bytes of a member's hash that go before it in a tree's key.
pub(crate) const HASH_LEN: usize = 4;
/// What goes before that hash among a hash's timers. It is beyond every deadline.
pub(crate) const BY_FIELD: [u8; 4] = [0xff; 4];

/// A kind of value, as `TYPE` tells them apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "they are Redis's types")]
pub enum Kind {
    String,
    List,
    Set,
    SortedSet,
    Hash,
    Stream,
}

impl Kind {
    pub(crate) const ALL: [Self; 6] =
        [Self::String, Self::List, Self::Set, Self::SortedSet, Self::Hash, Self::Stream];

    /// The kind that has this name.
    pub fn named(name: &[u8]) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name().as_bytes() == name)
    }

    /// Redis's name for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::String => "string",
            Self::List => "list",
            Self::Set => "set",
            Self::SortedSet => "zset",
            Self::Hash => "hash",
            Self::Stream => "stream",
        }
    }

    /// How much of a member's hash goes before it in the main tree. A stream's rows keep their
    /// order.
    pub(crate) fn hash_len(self) -> usize {
        if self == Self::Stream { 0 } else { HASH_LEN }
    }
}

/// How a body is to be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Layout {
    /// The string itself.
    ShortString,
    /// A list of extents.
    LongString,
    /// A collection's rows.
    Packed(Kind),
    /// The handles of a collection's trees.
    Trees(Kind),
}

impl Layout {
    pub fn kind(self) -> Kind {
        match self {
            Self::ShortString | Self::LongString => Kind::String,
            Self::Packed(kind) | Self::Trees(kind) => kind,
        }
    }

    pub fn is_owner(self) -> bool {
        matches!(self, Self::LongString | Self::Trees(_))
    }

    fn to_code(self) -> u8 {
        (self.kind() as u8) << 1 | u8::from(self.is_owner())
    }

    fn from_code(code: u8) -> Self {
        let kind = || Kind::ALL[usize::from(code >> 1)];
        match code {
            0 => Self::ShortString,
            1 => Self::LongString,
            _ if code & 1 == 0 => Self::Packed(kind()),
            _ => Self::Trees(kind()),
        }
    }
}

/// All of a payload but its body.
#[derive(Clone, Copy)]
pub(crate) struct Head {
    pub layout: Layout,
    pub deadline: Option<UnixMillis>,
    /// It is a hash whose second tree holds its fields' deadlines.
    pub is_timed: bool,
}

impl Head {
    pub fn new(layout: Layout, deadline: Option<UnixMillis>) -> Self {
        Self { layout, deadline, is_timed: false }
    }

    /// `payload` has been verified, so it is one that [`Self::encode`] began.
    #[inline]
    pub fn decode(payload: &[u8]) -> (Self, &[u8]) {
        let (first, rest) = (payload[0], &payload[1..]);
        let (layout, is_timed) =
            (Layout::from_code(first & !(HAS_DEADLINE | IS_TIMED)), first & IS_TIMED != 0);
        match rest.split_first_chunk().filter(|_| first & HAS_DEADLINE != 0) {
            Some((deadline, body)) => {
                (Self { layout, is_timed, deadline: Some(u64::from_le_bytes(*deadline)) }, body)
            }
            None => (Self { layout, is_timed, deadline: None }, rest),
        }
    }

    pub fn encode(self, buffer: &mut [u8; MAX_HEAD_LEN]) -> &[u8] {
        buffer[0] = self.layout.to_code() | if self.is_timed { IS_TIMED } else { 0 };
        if let Some(deadline) = self.deadline {
            buffer[0] |= HAS_DEADLINE;
            buffer[1..].copy_from_slice(&deadline.to_le_bytes());
        }
        &buffer[..self.len()]
    }

    pub fn len(self) -> usize {
        if self.deadline.is_some() { MAX_HEAD_LEN } else { 1 }
    }

    pub fn marks(self) -> Marks {
        (if self.deadline.is_some() || self.is_timed { VOLATILE } else { 0 })
            | if self.layout.is_owner() { OWNER } else { 0 }
    }

    /// As in Redis, a key lives through the millisecond of its deadline.
    pub fn has_expired(self, now: UnixMillis) -> bool {
        self.deadline.is_some_and(|deadline| now > deadline)
    }

    /// The same for a reply. A replica can be sure only of a deadline that had passed at its head,
    /// whose time is `following`. The primary may have moved a later one just in time.
    pub fn is_gone(&self, now: UnixMillis, following: Option<UnixMillis>) -> Result<bool> {
        let is_gone = self.has_expired(following.map_or(now, |head| head.min(now)));
        if !is_gone && self.has_expired(now) { Err(Error::Undecided) } else { Ok(is_gone) }
    }
}
