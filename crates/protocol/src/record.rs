//! What the keeper stores for an enclave, so that the host can neither roll it back nor fork it.
//!
//! These types are stored, in the order of their fields: see `docs/formats.md` before changing one.

use sealkv_policy::Digest;
use sealkv_policy::slots::PartitionId;
use serde::{Deserialize, Serialize};

/// The keeper's record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    /// The one enclave that may serve.
    pub term: Term,
    /// What it must recover. There is none until the first write.
    pub head: Option<Head>,
    /// Whether that enclave has stopped in good order, or never was. If not, it may have seen a time
    /// up to `clock_cap_millis` ahead of the keeper's.
    pub stopped: bool,
    /// The largest cap on the host's clock that it was given.
    pub clock_cap_millis: u64,
}

/// Names one run of one enclave. Later ones compare greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Term {
    /// When the store was made or last restored, in Unix milliseconds. Its top byte is the partition.
    pub lineage: u64,
    /// Counts the starts within the lineage.
    pub epoch: u64,
}

/// The stretch of the journal that holds all the data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    /// Where the last whole checkpoint begins. Nothing before it is needed.
    pub manifest: Segment,
    /// The end of the last transaction.
    pub end: Position,
    /// The enclave's time, which no later enclave may go behind.
    pub unix_millis: u64,
}

/// One file of the journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    /// The sequence number at which it starts.
    pub first: u64,
    /// The generation of data key that it is sealed under.
    pub generation: u32,
    /// The hash of its header, which names the segment before it.
    pub digest: Digest,
}

/// The end of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// The segment that holds the batch.
    pub segment: Segment,
    /// The number of payload bytes in the journal, up to here.
    pub sequence: u64,
    /// The hash chain, up to here.
    pub hash: Digest,
}

/// A head that is on the host's disk, for the keeper to record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commit {
    /// The enclave's own count. Replies wait for the keeper to give it back.
    pub ticket: u64,
    /// With none, nothing was ever written, and the enclave only asks whether it may still serve.
    pub head: Option<Head>,
    /// The enclave will serve nothing after this.
    pub last: bool,
}

impl Term {
    const PARTITION_SHIFT: u32 = 56;

    /// The term before a lineage's first start.
    pub fn first(partition: PartitionId, begun: u64) -> Self {
        Self { lineage: u64::from(partition) << Self::PARTITION_SHIFT | begun, epoch: 0 }
    }

    /// Whose term it is. So no enclave and no folder of one partition passes for another's.
    pub fn partition(&self) -> PartitionId {
        (self.lineage >> Self::PARTITION_SHIFT) as PartitionId
    }

    /// When its lineage began.
    pub fn begun(&self) -> u64 {
        self.lineage % (1 << Self::PARTITION_SHIFT)
    }
}

impl Record {
    /// The sequence number at which its head ends.
    pub fn sequence(&self) -> u64 {
        self.head.map_or(0, |head| head.end.sequence)
    }
}

impl Position {
    /// Whether a journal that reaches here is known to include `other`. A segment has one history,
    /// so that holds within one. Of another segment, it says nothing.
    pub fn covers(&self, other: &Self) -> bool {
        self.segment == other.segment && self.sequence >= other.sequence
    }
}

impl Head {
    /// The payload bytes that recovery reads.
    pub fn bytes(&self) -> u64 {
        self.end.sequence.saturating_sub(self.manifest.first)
    }
}
