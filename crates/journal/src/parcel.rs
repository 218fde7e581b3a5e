//! The seal on data that moves between partitions. Parcels are chained as a segment's batches are.

use sealkv_policy::Digest;
use sealkv_protocol::message::DataKey;
use sealkv_protocol::moves::Parcel;
use sealkv_protocol::record::{Position, Segment};

use crate::StoreId;
use crate::seal::{PREFIX_LEN, SegmentCipher};

/// Seals, or opens, the parcels of one move in their order.
pub struct Parcels {
    cipher: SegmentCipher,
    /// Its segment holds the key's generation and the salt.
    end: Position,
}

impl Parcels {
    /// For the move that began at `version`. The source draws a new salt for each.
    pub fn new(key: &DataKey, store: &StoreId, salt: [u8; 32], version: u64) -> Self {
        let segment = Segment { first: 0, generation: key.generation, digest: salt };
        let hash = sealkv_attest::sha256(&version.to_le_bytes());
        Self {
            cipher: SegmentCipher::for_parcels(key, store, &salt),
            end: Position { segment, sequence: 0, hash },
        }
    }

    /// The last parcel has the source's time.
    pub fn seal(&mut self, effects: &[u8], last: Option<u64>) -> Parcel {
        // So no payload is empty, which would repeat a nonce.
        let trailer = last.map_or(0, |millis| millis.max(1)).to_le_bytes();
        let mut sealed = [&[0; PREFIX_LEN], effects, &trailer].concat();
        self.cipher.seal(&mut self.end, &mut sealed);
        Parcel { generation: self.end.segment.generation, salt: self.end.segment.digest, sealed }
    }

    /// What [`Self::seal`] was given, if this is the next parcel.
    pub fn open<'p>(&mut self, parcel: &'p mut Parcel) -> Option<(&'p [u8], Option<u64>)> {
        let (payload, tag) = parcel.sealed.get_mut(PREFIX_LEN..)?.split_last_chunk_mut()?;
        self.cipher.open(&mut self.end, payload, tag).then_some(())?;
        let (effects, trailer) = payload.split_last_chunk()?;
        Some((effects, Some(u64::from_le_bytes(*trailer)).filter(|&millis| millis > 0)))
    }

    /// The hash chain so far.
    pub fn digest(&self) -> Digest {
        self.end.hash
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parcel_opens_only_in_its_own_move_and_place() {
        let key = DataKey { generation: 1, secret: [1; 32] };
        let new = |version| Parcels::new(&key, &[2; 16], [3; 32], version);
        let (mut source, mut target) = (new(7), new(7));
        let [first, second] = [source.seal(b"effects", None), source.seal(b"", Some(5))];
        assert!(!first.sealed.windows(7).any(|part| part == b"effects"));
        assert_eq!(new(9).open(&mut first.clone()), None);
        assert_eq!(target.open(&mut second.clone()), None);
        assert_eq!(target.open(&mut first.clone()), Some((&b"effects"[..], None)));
        assert_eq!(target.open(&mut first.clone()), None);
        assert_eq!(target.open(&mut second.clone()), Some((&b""[..], Some(5))));
        assert_eq!(source.digest(), target.digest());
    }
}
