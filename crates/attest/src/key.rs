//! The one kind of signing key that sealkv makes.

use graviola::hashing::Sha256;
use graviola::signing::ecdsa::{P256, SigningKey};
use zeroize::Zeroizing;

/// The length of an uncompressed P-256 point, which ends a `SubjectPublicKeyInfo`.
const POINT_LEN: usize = 65;
/// Room for any DER encoding of a P-256 key or signature.
const DER_ROOM: usize = 256;

/// An ECDSA key on P-256.
pub struct Key {
    private: SigningKey<P256>,
    spki: Vec<u8>,
}

/// Why there is no key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyError {
    /// The source of randomness failed.
    #[error("no random numbers are available for a new key")]
    Random,
    /// The bytes are not a key of this kind.
    #[error("not a P-256 private key in PKCS #8 form")]
    Format,
}

impl Key {
    /// Draws a new key.
    pub fn generate() -> Result<Self, KeyError> {
        Self::new(SigningKey::generate().map_err(|_| KeyError::Random)?)
    }

    /// Reads a key from PKCS #8 DER.
    pub fn from_pkcs8(der: &[u8]) -> Result<Self, KeyError> {
        Self::new(SigningKey::from_pkcs8_der(der).map_err(|_| KeyError::Format)?)
    }

    /// The private key, as PKCS #8 DER.
    pub fn pkcs8(&self) -> Zeroizing<Vec<u8>> {
        let mut room = Zeroizing::new([0; DER_ROOM]);
        let der = self.private.to_pkcs8_der(&mut *room).expect("a P-256 key has a fixed length");
        Zeroizing::new(der.to_vec())
    }

    /// The public key, as a DER `SubjectPublicKeyInfo`.
    pub fn spki(&self) -> &[u8] {
        &self.spki
    }

    fn new(private: SigningKey<P256>) -> Result<Self, KeyError> {
        let spki = private.to_spki_der(&mut [0; DER_ROOM]).map_err(|_| KeyError::Format)?.to_vec();
        Ok(Self { private, spki })
    }
}

impl rcgen::PublicKeyData for Key {
    fn der_bytes(&self) -> &[u8] {
        &self.spki[self.spki.len() - POINT_LEN..]
    }

    fn algorithm(&self) -> &'static rcgen::SignatureAlgorithm {
        &rcgen::PKCS_ECDSA_P256_SHA256
    }
}

impl rcgen::SigningKey for Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        self.private
            .sign_asn1::<Sha256>(&[message], &mut [0; DER_ROOM])
            .map(<[u8]>::to_vec)
            .map_err(|_| rcgen::Error::RemoteKeyError)
    }
}

#[cfg(test)]
mod tests {
    use rcgen::PublicKeyData;

    use super::*;

    #[test]
    fn a_key_survives_pkcs8() {
        let key = Key::generate().unwrap();
        assert_eq!(Key::from_pkcs8(&key.pkcs8()).unwrap().spki(), key.spki());
        assert_eq!(Key::from_pkcs8(key.spki()).err(), Some(KeyError::Format));
    }

    #[test]
    fn certificates_hold_the_public_key_that_evidence_hashes() {
        let key = Key::generate().unwrap();
        assert_eq!(key.subject_public_key_info(), key.spki());
    }
}
