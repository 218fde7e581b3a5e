//! A segment's header. Its hash is the segment's name, so whoever knows the name can check it.

use sealkv_attest::sha256;
use sealkv_boundary::disk::{Disk, File};
use sealkv_protocol::record::{Position, Segment, Term};
use serde::{Deserialize, Serialize};

use crate::{Refusal, StoreId, after_preamble, preamble};

const MAGIC: &[u8; 8] = b"sealkv-J";
/// The length of a segment's header, which is padded with zeros.
pub const HEADER_LEN: usize = 256;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Header {
    pub store: StoreId,
    pub term: Term,
    pub generation: u32,
    pub salt: [u8; 32],
    /// Where the segment before it ends, whatever else that file holds.
    pub previous: Option<Position>,
}

impl Header {
    /// Its bytes, and the position before the segment's first batch.
    pub fn encode(&self) -> (Vec<u8>, Position) {
        let mut bytes = postcard::to_extend(self, preamble(MAGIC)).expect("a vector can grow");
        bytes.resize(HEADER_LEN, 0);
        let segment = Segment {
            first: self.previous.map_or(0, |previous| previous.sequence),
            generation: self.generation,
            digest: sha256(&bytes),
        };
        (bytes, start_of(segment))
    }

    /// The header of `segment`, verified.
    pub fn read(disk: &dyn Disk, segment: Segment) -> Result<Self, Refusal> {
        let (file, mut bytes) = (file_of(segment), [0; HEADER_LEN]);
        let len = disk.read(file, 0, &mut bytes).map_err(|error| Refusal::reading(file, error))?;
        if len < HEADER_LEN {
            return Err(Refusal::Short(file));
        }
        let genuine = sha256(&bytes) == segment.digest;
        let body = genuine.then(|| after_preamble(file, MAGIC, &bytes)).transpose()?.flatten();
        body.and_then(|body| postcard::from_bytes(body).ok()).ok_or(Refusal::Damaged(file, 0))
    }
}

pub(crate) fn start_of(segment: Segment) -> Position {
    Position { segment, sequence: segment.first, hash: segment.digest }
}

/// The file that holds a segment.
pub fn file_of(segment: Segment) -> File {
    File::Segment(segment.first, u64::from_be_bytes(segment.digest.as_chunks().0[0]))
}
