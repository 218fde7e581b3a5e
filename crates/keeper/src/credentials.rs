//! A store's identity: its id, its certificate authority, and its keeper's key.

use std::sync::Arc;
use std::time::SystemTime;

use graviola::hashing::Sha256;
use graviola::hashing::hmac::Hmac;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::sign::CertifiedKey;
use sealkv_attest::{Identity, Key, KeyError, sha256, tls_provider};
use sealkv_config::store::Admits;
use sealkv_protocol::record::Term;
use zeroize::Zeroizing;

use crate::certificates::{Authority, CertificateError, client_certificate};

/// What all keepers of one store share.
pub struct Credentials {
    id: [u8; 16],
    pub(crate) authority: Authority,
    pub(crate) keeper_key: Key,
    /// The hash of that key's secret part, from which others are derived.
    root_secret: Zeroizing<[u8; 32]>,
}

impl Credentials {
    /// New keys, for the store with this id.
    pub fn generate(id: [u8; 16], admits: Admits) -> Result<Self, KeyError> {
        Ok(Self::new(id, admits, Key::generate()?, Key::generate()?))
    }

    pub(crate) fn new(id: [u8; 16], admits: Admits, ca_key: Key, keeper_key: Key) -> Self {
        let authority = Authority { key: ca_key, name: ca_name(id, admits) };
        Self { id, authority, root_secret: Zeroizing::new(sha256(&keeper_key.pkcs8())), keeper_key }
    }

    /// What an enclave of this store must be started with. It is no secret.
    pub fn identity(&self) -> Identity {
        Identity { store: self.id, keeper: sha256(self.keeper_key.spki()) }
    }

    /// A self-signed DER certificate for the authority, for clients to trust from `now` on.
    pub fn root(&self, now: SystemTime) -> Result<Vec<u8>, CertificateError> {
        self.authority.root(now)
    }

    /// A secret that every keeper of this store can work out, and nobody else.
    pub(crate) fn derive(&self, purpose: &str) -> Zeroizing<[u8; 32]> {
        let mut mac = Hmac::<Sha256>::new(&self.root_secret[..]);
        mac.update(purpose);
        Zeroizing::new(*mac.finish().as_ref().first_chunk().expect("SHA-256 is that long"))
    }

    /// What the host at `address` shows to the primary of `term`, to be sent the journal.
    pub(crate) fn pass(&self, term: Term, address: &str) -> [u8; 16] {
        let secret = self.derive(&format!("sealkv pass {} {} {address}", term.lineage, term.epoch));
        secret.as_chunks().0[0]
    }

    /// The certificate and the key that the keeper shows to an enclave.
    pub(crate) fn for_keeper(&self) -> Result<Arc<CertifiedKey>, CertificateError> {
        let certificate = client_certificate("sealkv keeper", &self.keeper_key)?;
        let key = PrivatePkcs8KeyDer::from(self.keeper_key.pkcs8().to_vec());
        Ok(Arc::new(CertifiedKey::from_der(vec![certificate.into()], key.into(), &tls_provider())?))
    }
}

/// Clients that trust the CA can see from its name what its store admits.
fn ca_name(id: [u8; 16], admits: Admits) -> String {
    let kind = match (admits.simulated, admits.debug) {
        (false, false) => "store",
        (true, false) => "INSECURE simulated",
        (false, true) => "INSECURE debug",
        (true, true) => "INSECURE simulated debug",
    };
    format!("sealkv {kind} {}", hex::encode(id))
}
