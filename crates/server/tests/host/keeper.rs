//! A keeper that checks no evidence, and does what a test tells it.

use rcgen::{CertificateParams, Issuer, PublicKeyData, SerialNumber, SignatureAlgorithm};
use rustls::server::ParsedCertificate;
use sealkv_attest::{EVIDENCE_NAME, Key};
use sealkv_policy::Policy;
use sealkv_policy::message::{self, DataKey, Nonce, ToEnclave, ToKeeper};

use super::{Host, Id, tls};

pub struct Keeper {
    pub key: Key,
    pub time: u64,
    /// The connection that it attends to.
    pub link: Option<Id>,
    /// It leaves challenges unanswered.
    pub silent: bool,
    /// The challenge that awaits an answer.
    pub challenge: Option<Nonce>,
    /// All else that the enclave has said.
    pub heard: Vec<ToKeeper>,
}

impl Keeper {
    pub fn new() -> Self {
        let (key, time) = (Key::generate().unwrap(), 1_800_000_000_000);
        Self { key, time, link: None, silent: false, challenge: None, heard: Vec::new() }
    }
}

impl Host {
    /// Dials as the keeper and provisions. The new link is the one attended to.
    pub fn provision(&mut self, policy: Policy) -> Id {
        let link = self.open_as_keeper();
        self.settle();
        (self.keeper.link, self.keeper.challenge) = (Some(link), None);
        self.say(link, &self.provisions(link, policy));
        link
    }

    pub fn open_as_keeper(&mut self) -> Id {
        self.open(tls(Some((&self.keeper.key, &self.keeper.key))), EVIDENCE_NAME)
    }

    /// The first message for the enclave at the other end of `link`.
    pub fn provisions(&self, link: Id, policy: Policy) -> ToEnclave {
        let data_keys = vec![DataKey { generation: 1, secret: [9; 32] }];
        ToEnclave::Provision { data_keys, policy, certificate: vec![self.issue(link)] }
    }

    /// A new certificate for the key that the server showed on `link`.
    pub fn issue(&self, link: Id) -> Vec<u8> {
        let shown = ParsedCertificate::try_from(self.peers[link].certificate()).unwrap();
        certify(&Point(*shown.subject_public_key_info().last_chunk().unwrap()), &self.keeper.key)
    }

    /// Offers a policy, and returns the enclave's answer.
    pub fn change_policy(&mut self, policy: Policy) -> ToKeeper {
        self.say(self.keeper.link.unwrap(), &ToEnclave::Policy(policy));
        self.keeper.heard.pop().unwrap()
    }

    pub fn say(&mut self, link: Id, message: &ToEnclave) {
        self.peers[link].write(&message::encode(message).unwrap());
        self.settle();
    }

    /// Reads the link, and answers a challenge. Returns whether it did.
    pub(super) fn attend_as_keeper(&mut self) -> bool {
        let keeper = &mut self.keeper;
        let Some(peer) = keeper.link.map(|link| &mut self.peers[link]) else { return false };
        while let Ok(Some((message, len))) = message::decode(&peer.plaintext) {
            peer.plaintext.drain(..len);
            match message {
                ToKeeper::Challenge(nonce) => keeper.challenge = Some(nonce),
                other => keeper.heard.push(other),
            }
        }
        let Some(nonce) = keeper.challenge.take_if(|_| !keeper.silent) else { return false };
        let heartbeat = ToEnclave::Heartbeat { nonce, unix_millis: keeper.time };
        peer.write(&message::encode(&heartbeat).unwrap());
        true
    }
}

/// A DER certificate for `subject`.
pub fn certify(subject: &impl PublicKeyData, issuer: &Key) -> Vec<u8> {
    let mut params = CertificateParams::default();
    params.serial_number = Some(SerialNumber::from(fastrand::u64(..)));
    params.signed_by(subject, &Issuer::from_params(&params, issuer)).unwrap().der().to_vec()
}

/// An uncompressed P-256 point.
struct Point([u8; 65]);

impl PublicKeyData for Point {
    fn der_bytes(&self) -> &[u8] {
        &self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &rcgen::PKCS_ECDSA_P256_SHA256
    }
}
