//! The record's bytes, as `docs/formats.md` specifies them.

use sealkv_policy::Digest;
use sealkv_protocol::record::Record;
use serde::{Deserialize, Serialize};

use super::BackendResult;

/// One policy that a keeper put in force.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PolicyVersion {
    /// When that was, in Unix milliseconds. Each is greater than the last, whatever the clock says.
    pub number: u64,
    /// The hash of what its file says.
    pub digest: Digest,
}

/// Where a store with replicas has its data. Each is a `HOST:PORT` from the policy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    /// The host whose enclave has the record's term.
    pub primary: String,
    /// The other hosts that said they had the head, when it was recorded.
    pub holders: Vec<String>,
    /// How many hosts must hold each write. It reaches the policy's count once enough have the data.
    pub copies: usize,
}

/// The stored value: the record that enclaves are sent, and what only keepers use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Stored {
    pub record: Record,
    /// There is none until a keeper first leads.
    pub policy: Option<PolicyVersion>,
    /// There is none unless the policy lists hosts.
    pub placement: Option<Placement>,
}

impl Stored {
    /// Gives back the very bytes that were decoded, since a swap compares those.
    pub fn encode(&self) -> Vec<u8> {
        let Self { record, policy, placement } = self;
        let bytes = match (policy, placement) {
            (None, None) => postcard::to_extend(record, vec![1]),
            (Some(policy), None) => postcard::to_extend(&(record, policy), vec![2]),
            (_, Some(placement)) => postcard::to_extend(&(record, policy, placement), vec![3]),
        };
        bytes.expect("a vector can grow")
    }

    pub fn decode(bytes: &[u8]) -> BackendResult<Self> {
        let (record, policy, placement) = match bytes.split_first().unwrap_or((&0, &[])) {
            (1, fields) => (postcard::from_bytes(fields)?, None, None),
            (2, fields) => {
                postcard::from_bytes(fields).map(|(it, policy)| (it, Some(policy), None))?
            }
            (3, fields) => {
                let (record, policy, placement) = postcard::from_bytes(fields)?;
                (record, policy, Some(placement))
            }
            (other, _) => {
                return Err(format!(
                    "it has format {other}, and this release reads formats 1 to 3"
                )
                .into());
            }
        };
        Ok(Self { record, policy, placement })
    }
}
