//! AEGIS-128L (RFC 10032) over everything in untrusted memory.
//!
//! The nonce is `kind (4 bits) | place (44) | version (48)`, so a seal opens only as the kind, at the
//! place and with the version that it was made for. Versions come from one counter in the enclave
//! that never repeats, so no nonce does, whatever happens to untrusted memory.

use aegis::aegis128l::Aegis128L;
use sealkv_boundary::memory::{Checked, Unverified};

use crate::Fault;

#[cfg(all(target_env = "sgx", not(target_feature = "aes")))]
compile_error!("without the CPU's AES instructions, the cipher would fall back to software");

pub(crate) const TAG_LEN: usize = 16;
pub(crate) const VERSION_BITS: u32 = 48;
pub(crate) const PLACE_BITS: u32 = 44;

#[derive(Clone, Copy)]
pub(crate) enum Place {
    /// A block, by the number of its counter.
    Block(u64),
    /// A sealed value, by its slot's offset and size class.
    Slot(u64),
    /// A large block, by the number of its counter.
    LargeBlock(u64),
    /// A cell, by its index.
    Cell(u64),
}

pub(crate) struct Sealer {
    key: [u8; 16],
    last_version: u64,
}

impl Sealer {
    pub fn new(key: [u8; 16]) -> Self {
        Self { key, last_version: 0 }
    }

    /// Encrypts `buffer`, a whole number of words, in place, with the tag in its last bytes. Returns
    /// the version, never zero.
    pub fn seal(&mut self, place: Place, buffer: &mut [u8]) -> Result<u64, Fault> {
        let version = self.last_version + 1;
        if version >> VERSION_BITS != 0 {
            return Err(Fault::NoncesSpent);
        }
        self.last_version = version;
        self.encrypt(nonce(place, version), buffer);
        Ok(version)
    }

    /// Verifies and decrypts in place. Returns the plaintext. Bytes that fail are wiped, so that
    /// the caller cannot use them by mistake.
    pub fn open<'a>(
        &self,
        place: Place,
        version: u64,
        sealed: Unverified<'a>,
    ) -> Result<&'a [u8], Fault> {
        let opened = sealed.verify(|bytes| self.decrypt(nonce(place, version), bytes));
        opened.map(|bytes| &bytes[..bytes.len() - TAG_LEN]).ok_or(Fault::Tampered)
    }

    /// As [`Self::open`], for one of several.
    pub fn check(&self, place: Place, version: u64, sealed: Unverified<'_>) -> Checked {
        sealed.check(|bytes| self.decrypt(nonce(place, version), bytes))
    }

    // Neither is inlined, so that both keep the vector width that the image gives this crate.
    #[inline(never)]
    fn decrypt(&self, nonce: u128, bytes: &mut [u8]) -> bool {
        let (body, tag) = bytes.split_last_chunk_mut().expect("room for a tag");
        self.cipher(nonce).decrypt_in_place(body, tag, &[]).inspect_err(|_| bytes.fill(0)).is_ok()
    }

    #[inline(never)]
    fn encrypt(&self, nonce: u128, bytes: &mut [u8]) {
        let encrypt = |body: &mut [u8]| self.cipher(nonce).encrypt_in_place(body, &[]);
        #[cfg(feature = "testing")]
        sealkv_boundary::testing::note_seal(|| encrypt(&mut []));
        let (body, tag) = bytes.split_last_chunk_mut().expect("room for a tag");
        *tag = encrypt(body);
    }

    fn cipher(&self, nonce: u128) -> Aegis128L<TAG_LEN> {
        Aegis128L::new(&self.key, &nonce.to_le_bytes())
    }
}

#[inline]
fn nonce(place: Place, version: u64) -> u128 {
    let (kind, id) = match place {
        Place::Block(counter) => (1u128, counter),
        Place::Slot(slot) => (2, slot),
        Place::LargeBlock(counter) => (3, counter),
        Place::Cell(index) => (4, index),
    };
    (kind << PLACE_BITS | u128::from(id)) << VERSION_BITS | u128::from(version)
}

#[cfg(test)]
mod tests {
    use sealkv_boundary::memory::Region;
    use sealkv_boundary::testing::TestMemory;

    use super::*;
    use crate::RootKey;
    use crate::keys::Purpose;

    fn sealer(shard: u32) -> Sealer {
        Sealer::new(RootKey::new([9; 16]).derive(Purpose::Seal, shard))
    }

    #[test]
    fn a_seal_opens_only_at_its_own_place_and_version() {
        let mut region = Region::new(TestMemory::new());
        region.grow_to(1).unwrap();
        let mut buffer = [5; 48];
        let version = sealer(0).seal(Place::Block(7), &mut buffer).unwrap();
        region.write(0, &buffer);
        let mut open = |shard, place, version| {
            sealer(shard).open(place, version, region.read(0, &mut buffer)).map(<[u8]>::to_vec)
        };
        assert_eq!(open(0, Place::Block(7), version), Ok(vec![5; 32]));
        assert_eq!(open(1, Place::Block(7), version), Err(Fault::Tampered));
        assert_eq!(open(0, Place::Slot(7), version), Err(Fault::Tampered));
        assert_eq!(open(0, Place::LargeBlock(7), version), Err(Fault::Tampered));
        assert_eq!(open(0, Place::Block(8), version), Err(Fault::Tampered));
        assert_eq!(open(0, Place::Block(7), version + 1), Err(Fault::Tampered));
        assert_eq!(buffer, [0; 48], "bytes that failed the check are gone");
    }

    #[test]
    fn a_seal_of_any_length_opens_and_covers_every_byte() {
        let mut sealer = sealer(0);
        for len in (0..200).step_by(8) {
            let mut sealed = vec![7; len + TAG_LEN];
            let nonce = nonce(Place::Cell(1), sealer.seal(Place::Cell(1), &mut sealed).unwrap());
            assert!(!sealed.as_chunks().0.contains(&[7; 8]));
            for at in 0..sealed.len() {
                let mut changed = sealed.clone();
                changed[at] ^= 1;
                assert!(!sealer.decrypt(nonce, &mut changed), "byte {at} of {len}");
            }
            assert!(sealer.decrypt(nonce, &mut sealed) && sealed[..len] == vec![7; len]);
        }
    }

    /// The first two test vectors for AEGIS-128L in RFC 10032.
    #[test]
    fn the_cipher_gives_the_known_answers() {
        let sealer = Sealer::new((0x1001u128 << 112).to_be_bytes());
        let nonce = (0x1000_0200u128 << 96).swap_bytes();
        let (mut zeros, mut empty) = ([0; 16 + TAG_LEN], [0; TAG_LEN]);
        sealer.encrypt(nonce, &mut zeros);
        sealer.encrypt(nonce, &mut empty);
        let answers = [0xc1c0e58bd913006feba00f4b3cc3594e, 0xabe0ece80c24868a226a35d16bdae37a];
        assert_eq!(zeros.as_chunks().0, answers.map(u128::to_be_bytes));
        assert_eq!(u128::from_be_bytes(empty), 0xc2b879a67def9d74e6c14f708bbcc9b4);
    }

    #[test]
    fn sealing_stops_rather_than_reuse_a_nonce() {
        let mut sealer = sealer(0);
        sealer.last_version = (1 << VERSION_BITS) - 2;
        assert_eq!(sealer.seal(Place::Block(0), &mut [0; 32]), Ok((1 << VERSION_BITS) - 1));
        assert_eq!(sealer.seal(Place::Block(0), &mut [0; 32]), Err(Fault::NoncesSpent));
    }
}
