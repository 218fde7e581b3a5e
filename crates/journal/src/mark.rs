//! What a primary's host passes on to its replicas' with each commit.

use sealkv_protocol::record::{Head, Term};
use serde::{Deserialize, Serialize};

/// Names the head of a commit that has begun. Nothing vouches for it: it only tells a replica how
/// far to verify.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    /// The primary's term.
    pub term: Term,
    /// The head.
    pub head: Option<Head>,
}

impl Mark {
    /// Its bytes.
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_allocvec(self).expect("a vector can grow")
    }

    /// The reverse of [`Self::encode`].
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }
}
