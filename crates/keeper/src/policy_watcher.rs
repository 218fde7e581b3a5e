//! Reloads the policy file when it changes.
//!
//! The state machine polls it between messages, so that an edit is ordered with the decisions that
//! depend on it, such as releasing a key.

use std::time::{Duration, Instant};

use sealkv_config::policy::{Settings, digest, with_own_collateral};
use sealkv_config::watched::WRITER_TIMEOUT;
use sealkv_config::{Document, FileError};
use sealkv_policy::Digest;

use crate::environment::Environment;

/// A change counts once two reads this far apart agree, which skips the intermediate states of a save that
/// closes the file more than once.
const INTERVAL: Duration = Duration::from_millis(200);
const BEING_WRITTEN: &str =
    "the policy file is being written, and counts once its writer has closed it or saved it again";

/// With no document, the file is being written.
type Contents = Result<Option<Document>, FileError>;

/// The last good policy, and the file that may replace it.
pub(crate) struct PolicyWatcher {
    pub settings: Settings,
    /// The file that the settings came from, and its digest.
    pub document: Document,
    pub digest: Digest,
    /// Counts the times that it has read new settings.
    pub revision: u64,
    /// The contents that were last parsed, and whether they had an error.
    parsed_from: Contents,
    is_refused: bool,
    /// Whether the enclave rejected the settings.
    pub is_rejected: bool,
    seen: Contents,
    seen_at: Instant,
    /// Whether the last two reads found the file being written.
    is_stalled: bool,
}

impl PolicyWatcher {
    /// Waits for any writer to finish.
    pub fn new(env: &dyn Environment) -> Result<Self, FileError> {
        let mut warn_at = Some(env.instant() + WRITER_TIMEOUT);
        let document = loop {
            if let Some(document) = env.policy()? {
                break document;
            }
            if warn_at.take_if(|at| env.instant() >= *at).is_some() {
                tracing::warn!(event = "policy", "waiting to start: {BEING_WRITTEN}");
            }
            env.wait(INTERVAL);
        };
        let (settings, digest) = parse(env, &document)?;
        Ok(Self {
            settings,
            document: document.clone(),
            digest,
            revision: 0,
            parsed_from: Ok(Some(document.clone())),
            is_refused: false,
            is_rejected: false,
            seen: Ok(Some(document)),
            seen_at: env.instant(),
            is_stalled: false,
        })
    }

    /// Whether the settings are what the file says at this moment.
    pub fn is_current(&self, env: &dyn Environment) -> bool {
        !self.is_refused && env.policy() == self.parsed_from
    }

    /// Whether an older policy is in force, since the file's is invalid, rejected or half written.
    pub fn is_outdated(&self) -> bool {
        self.is_refused || self.is_rejected || self.is_stalled
    }

    /// When a [`Self::poll`] will have parsed a change that was saved while nobody was polling.
    pub fn settles_at(&mut self, env: &dyn Environment) -> Instant {
        self.poll(env);
        env.instant() + if self.seen == self.parsed_from { Duration::ZERO } else { INTERVAL }
    }

    /// Reads the file if a read is due.
    pub fn poll(&mut self, env: &dyn Environment) {
        if env.instant() - self.seen_at < INTERVAL {
            return;
        }
        let before = std::mem::replace(&mut self.seen, env.policy());
        self.seen_at = env.instant();
        let is_stalled = self.seen == Ok(None) && self.seen == before;
        if !std::mem::replace(&mut self.is_stalled, is_stalled) && is_stalled {
            tracing::warn!(event = "policy", "the old policy stays for now: {BEING_WRITTEN}");
        }
        if self.seen != before || self.seen == self.parsed_from {
            return;
        }
        let Some(read) = before.transpose() else { return };
        let parsed = read.and_then(|document| Ok((parse(env, &document)?, document)));
        self.parsed_from = self.seen.clone();
        (self.is_refused, self.is_rejected) = (parsed.is_err(), false);
        match parsed {
            Ok((parsed, document)) => {
                let users = parsed.0.policy.users.len();
                tracing::info!(event = "policy", users, "read the changed policy");
                self.replace(parsed, document);
            }
            Err(error) => tracing::error!(event = "policy", "keeping the old policy: {error}"),
        }
    }

    /// Writes another keeper's policy, which must have this digest, in place of the file.
    pub fn adopt(
        &mut self,
        env: &dyn Environment,
        text: &str,
        digest: Digest,
    ) -> Result<(), String> {
        let document = self.document.with_text(&with_own_collateral(text, &self.document));
        let parsed = parse(env, &document).map_err(|error| error.to_string())?;
        (parsed.1 == digest).then_some(()).ok_or("it is not the one in the record")?;
        env.save_policy(document.text()).map_err(|error| error.to_string())?;
        self.seen = Ok(Some(document.clone()));
        (self.parsed_from, self.is_refused, self.is_rejected) = (self.seen.clone(), false, false);
        self.replace(parsed, document);
        Ok(())
    }

    fn replace(&mut self, (settings, digest): (Settings, Digest), document: Document) {
        (self.settings, self.digest, self.document) = (settings, digest, document);
        self.revision += 1;
    }
}

fn parse(env: &dyn Environment, policy: &Document) -> Result<(Settings, Digest), FileError> {
    Ok((env.settings(policy)?, digest(policy)?))
}
