//! A copy of the keeper's head, kept beside the segments.
//!
//! It makes a data folder a backup. The host can replay an old one, so the enclave never starts from
//! it. At a start it can only cause a refusal.

use sealkv_attest::sha256;
use sealkv_boundary::disk::{Disk, File, ReadError};
use sealkv_policy::Digest;
use sealkv_protocol::message::DataKey;
use sealkv_protocol::record::{Head, Record, Term};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use crate::seal::{find_key, receipt_tag};
use crate::{Refusal, StoreId, after_preamble, preamble};

const MAGIC: &[u8; 8] = b"sealkv-R";
/// The fields, padded with zeros. With their hash and a tag they fill one sector.
const BODY_LEN: usize = 448;
const LEN: usize = BODY_LEN + 64;

/// Says that the keeper recorded this head.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    /// The store.
    pub store: StoreId,
    /// The enclave that wrote it.
    pub term: Term,
    /// The head.
    pub head: Head,
}

impl Receipt {
    /// The file's bytes. `key` must be that of the head's last segment.
    pub fn seal(&self, key: &DataKey) -> Vec<u8> {
        let mut body = postcard::to_extend(self, preamble(MAGIC)).expect("a vector can grow");
        body.resize(BODY_LEN, 0);
        let hash = sha256(&body);
        [&body[..], &hash, &receipt_tag(key, &self.store, &hash)].concat()
    }

    /// What a folder's receipt claims, and its bytes, unless it is missing or torn.
    pub fn read_unverified(disk: &dyn Disk) -> Result<Option<(Self, [u8; LEN])>, Refusal> {
        let mut bytes = [0; LEN];
        if disk.read(File::Receipt, 0, &mut bytes) == Err(ReadError::Failed) {
            return Err(Refusal::Unreadable(File::Receipt));
        }
        let (body, hash, _) = parts(&bytes);
        let fields = after_preamble(File::Receipt, MAGIC, body)?.filter(|_| sha256(body) == *hash);
        Ok(fields.and_then(|fields| postcard::from_bytes(fields).ok()).map(|it| (it, bytes)))
    }

    /// A folder's receipt, which an enclave of this store must have made.
    pub fn read(disk: &dyn Disk, store: &StoreId, keys: &[DataKey]) -> Result<Self, Refusal> {
        let damaged = Refusal::Damaged(File::Receipt, 0);
        let (receipt, bytes) = Self::read_unverified(disk)?.ok_or(damaged)?;
        if receipt.store != *store {
            return Err(Refusal::Foreign(receipt.store));
        }
        let (key, (_, hash, tag)) =
            (find_key(keys, receipt.head.end.segment.generation)?, parts(&bytes));
        bool::from(receipt_tag(key, store, hash).ct_eq(tag)).then_some(receipt).ok_or(damaged)
    }

    /// Guards against the owner's mistakes: another store's or partition's folder, or an old copy of the record.
    /// With either, the enclave would prune segments that are still needed.
    pub fn check_folder(disk: &dyn Disk, store: &StoreId, record: &Record) -> Result<(), Refusal> {
        let Some((receipt, _)) = Self::read_unverified(disk)? else { return Ok(()) };
        let recorded = (record.term.lineage, record.head.map_or(0, |head| head.end.sequence));
        if receipt.store != *store {
            Err(Refusal::Foreign(receipt.store))
        } else if receipt.term.partition() != record.term.partition() {
            Err(Refusal::OtherPartition(receipt.term.partition()))
        } else if (receipt.term.lineage, receipt.head.end.sequence) > recorded {
            Err(Refusal::RecordBehind)
        } else {
            Ok(())
        }
    }
}

/// The body, its hash and the tag.
fn parts(bytes: &[u8; LEN]) -> (&[u8], &Digest, &[u8; 32]) {
    let (body, rest) = bytes.split_at(BODY_LEN);
    let halves = rest.as_chunks().0;
    (body, &halves[0], &halves[1])
}
