//! How slots move between two partitions, while both serve.
//!
//! 1. The keeper notes the move in its record, with both primaries' terms.
//! 2. The source takes a checkpoint, and reads its own recorded journal from there on. It seals the
//!    effects on the moving slots into parcels, which the keeper carries to the target one at a time.
//!    The target applies them, and shows none.
//! 3. Once little is left, the source *freezes* the slots: their requests wait. It commits, and sends
//!    the rest. The target commits that.
//! 4. Each reports a digest of all the parcels. If they agree, the keeper changes the owner, in one
//!    swap that needs both terms and both heads to be in the record.
//!
//! After any setback the keeper ends the move in its record with no change of owner. Only a newer
//! version thaws the slots, so the source never serves one that may be the target's.

use sealkv_policy::Digest;
use serde::{Deserialize, Serialize};

/// From the keeper. Each gets one answer.
#[derive(Serialize, Deserialize)]
pub enum MoveOrder {
    /// Has the target drop what it has left of these slots. It answers [`MoveNews::Taken`].
    Prepare,
    /// Asks the source for its next parcel.
    Send,
    /// Gives that to the target.
    Take(Parcel),
}

/// From an enclave.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MoveNews {
    /// The source's next parcel.
    Sent {
        /// The parcel.
        parcel: Parcel,
        /// How much of its journal it has read.
        percent: u8,
        /// It is there with the last.
        end: Option<MoveEnd>,
    },
    /// The source has frozen the slots, and should be asked again.
    Frozen,
    /// The target has done its step. After the last parcel, it has also committed.
    Taken(Option<MoveEnd>),
    /// Why the enclave cannot go on, for the owner.
    Stuck(String),
}

/// Some effects, sealed under a key from the data key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parcel {
    /// The data key's generation.
    pub generation: u32,
    /// The same for all parcels of a move, and new for each move.
    pub salt: [u8; 32],
    /// Laid out as a batch of the journal.
    pub sealed: Vec<u8>,
}

/// Where one side stands after the last parcel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MoveEnd {
    /// The hash chain of all the parcels.
    pub digest: Digest,
    /// Where a recorded head of its own ends, which covers them.
    pub sequence: u64,
}
