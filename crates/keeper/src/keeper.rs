//! The service: dial, attest, attend, and start over.

use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};
use std::{io, thread};

use rustls::sign::CertifiedKey;
use sealkv_attest::verify::{Presented, Refusal, Verifier};
use sealkv_policy::message::{BadMessage, DataKey};
use sealkv_policy::{Digest, Durability};

use crate::certificates::CertificateError;
use crate::document::FileError;
use crate::record::{RecordBook, RecordError};
use crate::session::Session;
use crate::settings::Context;
use crate::watch::Watch;
use crate::{Store, StoreError};

/// How often the keeper wakes to look at the policy and at its deadlines.
pub(crate) const TICK: Duration = Duration::from_millis(50);
/// The pause before dialling again doubles from the first of these to the second.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// Each try may have cost the collateral service four requests.
const LONGEST_PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(10);
const STANDBY_PAUSE: Duration = Duration::from_millis(500);
/// A cause that persists is logged again this often.
const REMINDER: Duration = Duration::from_mins(1);

/// Attends one store's enclave.
pub struct Keeper {
    /// The newest generation of data key that an enclave may have, and the newest held back.
    released: u32,
    withheld: u32,
    pub(crate) store: Store,
    pub(crate) watch: Watch,
    pub(crate) book: RecordBook,
    credential: Arc<CertifiedKey>,
    _lock: File,
}

/// What `sealkv dev` decides in place of the policy.
#[derive(Clone, Copy, Debug, Default)]
pub struct Overrides {
    /// The measurement to allow if the policy lists none.
    pub default_mrenclave: Option<Digest>,
    /// The durability, whatever the policy says.
    pub durability: Option<Durability>,
}

/// Why the keeper is not attending an enclave just now.
#[derive(Debug, thiserror::Error)]
pub enum Interruption {
    /// The host cannot be reached, or the connection broke.
    #[error("no connection to the enclave: {0}")]
    Connection(#[from] io::Error),
    /// The evidence does not pass, or no longer does.
    #[error("refused the enclave: {0}")]
    Refused(#[from] Refusal),
    /// The enclave cannot work with the policy.
    #[error("the enclave rejected the policy: {}", .0.escape_debug())]
    Rejected(String),
    /// The enclave is of another release, or out of order.
    #[error("cannot talk to the enclave: {0}")]
    Protocol(#[from] BadMessage),
    /// The enclave cannot be given a certificate.
    #[error(transparent)]
    Certificate(#[from] CertificateError),
    /// The record is out of reach, or names another enclave.
    #[error(transparent)]
    Record(#[from] RecordError),
    /// The data keys cannot be read.
    #[error(transparent)]
    Keys(#[from] FileError),
    /// The enclave found that the host's files are not what the record says.
    #[error("the enclave refused the host's files: {}", .0.escape_debug())]
    Files(String),
}

impl Keeper {
    /// Reads the store's policy, and takes its folder for this keeper alone.
    ///
    /// See [`Context`] for `is_command`.
    pub fn new(
        store: Store,
        is_command: fn(&str) -> bool,
        overrides: Overrides,
    ) -> Result<Self, StoreError> {
        let context = Context { admits: store.admits(), is_command, overrides };
        let released = store.data_keys()?.len() as u32;
        let watch = Watch::new(store.policy_file(), context)?;
        if watch.settings.policy.users.is_empty() {
            tracing::warn!("the policy has no users, so nobody can log in");
        }
        let (_lock, mut book) = (store.lock()?, RecordBook::open(&store)?);
        // One that is only out of reach may come back.
        if let Err(missing @ RecordError::Missing(_)) = book.read() {
            return Err(missing.into());
        }
        Ok(Self {
            _lock,
            credential: store.keeper_credential()?,
            book,
            watch,
            store,
            released,
            withheld: 0,
        })
    }

    /// Attends the enclave at `HOST:PORT` for ever. Each interruption is logged unless it repeats
    /// the last, and tried again after a pause or a change of policy.
    pub fn run(mut self, address: &str) -> ! {
        let mut pause = FIRST_PAUSE;
        let mut logged = (String::new(), Instant::now());
        loop {
            let began = Instant::now();
            let interruption = match self.provision(address) {
                Ok(session) => {
                    logged.0.clear();
                    let interruption = session.attend(&mut self);
                    if began.elapsed() > LONGEST_PAUSE {
                        pause = FIRST_PAUSE;
                    }
                    interruption
                }
                Err(interruption) => interruption,
            };
            let cause = interruption.to_string();
            if cause != logged.0 || logged.1.elapsed() > REMINDER {
                tracing::warn!("{cause}");
                logged = (cause, Instant::now());
            }
            pause = pause.min(match interruption {
                Interruption::Refused(_) => LONGEST_PAUSE_AFTER_REFUSAL,
                Interruption::Record(RecordError::Standby) => STANDBY_PAUSE,
                _ => LONGEST_PAUSE,
            });
            self.rest(pause);
            pause *= 2;
        }
    }

    /// Provisions the enclave once, for a caller that would rather fail than wait, then attends it
    /// on a new thread as [`Self::run`] does.
    pub fn spawn(mut self, address: String) -> Result<(), Interruption> {
        let session = self.provision(&address)?;
        thread::spawn(move || {
            tracing::warn!("{}", session.attend(&mut self));
            self.run(&address)
        });
        Ok(())
    }

    /// What evidence must meet under the policy in force.
    pub(crate) fn verifier(&self) -> Verifier {
        let identity = self.store.identity();
        Verifier {
            store: Some(identity.store),
            keeper: Some(identity.keeper),
            rules: self.watch.settings.rules.clone(),
            collateral: self.watch.settings.collateral.clone(),
        }
    }

    fn provision(&mut self, address: &str) -> Result<Session, Interruption> {
        self.book.lead()?;
        let presented = Presented::dial(address, Some(self.credential.clone()))?;
        let channel = presented.verify(&self.verifier(), SystemTime::now())?;
        // The host can drag the handshake out, and the owner may have revoked it meanwhile.
        self.watch.settle();
        self.watch.settings.rules.check(channel.evidence().quote())?;
        self.book.lead()?;
        Session::open(channel, self)
    }

    /// The data keys that an enclave may have. A new one waits until the policy on disk is the one
    /// in force, since the owner may have rotated to shut out an image that it no longer allows.
    pub(crate) fn releasable_keys(&mut self) -> Result<Vec<DataKey>, FileError> {
        // Before the look at the policy, so that an edit made ahead of the rotation is seen.
        let mut keys = self.store.data_keys()?;
        let newest = keys.len() as u32;
        if newest > self.released && self.watch.is_current() {
            self.released = newest;
        } else if newest > self.released && std::mem::replace(&mut self.withheld, newest) < newest {
            tracing::warn!("key generation {newest} waits until the changed policy is in force");
        }
        keys.truncate(self.released as usize);
        Ok(keys)
    }

    fn rest(&mut self, pause: Duration) {
        let until = Instant::now() + pause;
        while Instant::now() < until && self.watch.poll().is_none() {
            thread::sleep(TICK);
        }
    }
}
