//! Gives an attested enclave its keys, policy and certificate, and then starts or resumes its term,
//! or leaves it to be a replica.

use std::ops::ControlFlow;
use std::time::Duration;

use sealkv_config::policy::Settings;
use sealkv_policy::Durability;
use sealkv_protocol::message::{BadMessage, DataKey, ToEnclave, ToKeeper};
use sealkv_protocol::record::{Record, Term};
use sealkv_verifier::Channel;

use crate::error::Interruption;
use crate::link::Link;
use crate::record::unix_millis;
use crate::session::Session;
use crate::shared::Shared;

/// How long the enclave may take to set up its cache and answer the first message.
const PROVISION_TIMEOUT: Duration = Duration::from_secs(30);

/// A connection whose enclave has been sent the keys, the policy and a certificate.
pub(crate) struct Provisioning {
    link: Link,
    /// The newest data key that it was sent.
    generation: u32,
    /// The revision of the settings that it was sent.
    revision: u64,
}

impl Provisioning {
    pub fn begin(channel: Channel, keeper: &mut Shared) -> Result<Self, Interruption> {
        let data_keys = keys_in_use(keeper)?;
        let Settings { policy, certificate, .. } = &keeper.watcher.settings;
        let (authority, now) = (&keeper.credentials.authority, keeper.env.time());
        let certificate = vec![authority.issue(channel.evidence(), certificate, now)?];
        let mut link = Link::new(channel, keeper.env.instant());
        let generation = data_keys.last().map_or(0, |key| key.generation);
        let (policy, version) = (policy.clone(), keeper.base.version());
        link.send(&ToEnclave::Provision { data_keys, policy, version, certificate })?;
        Ok(Self { link, generation, revision: keeper.watcher.revision })
    }

    /// Whether the keeper's settings are no longer those that were sent.
    pub fn is_outdated(&self, keeper: &Shared) -> bool {
        self.revision != keeper.watcher.revision
    }

    /// Sees whether the enclave has accepted, and then starts it if it is new and alone.
    pub fn advance(
        mut self,
        keeper: &mut Shared,
    ) -> Result<ControlFlow<Session, Self>, Interruption> {
        let link = &mut self.link;
        link.read(keeper.env.instant(), PROVISION_TIMEOUT)?;
        let term = match link.next_message()? {
            None => return Ok(ControlFlow::Continue(self)),
            Some(ToKeeper::Provisioned { term: Some(term) }) => Some(resume(link, keeper, term)?),
            Some(ToKeeper::Provisioned { term: None }) if keeper.replication().is_some() => {
                let (mrenclave, platform) = describe(link);
                tracing::info!(%mrenclave, %platform, "provisioned a replica");
                None
            }
            Some(ToKeeper::Provisioned { term: None }) => {
                let cap = keeper.watcher.settings.policy.lease.clock_cap_millis;
                Some(start(link, keeper.record.begin_term(cap)?, keeper)?)
            }
            Some(ToKeeper::Refused { reason }) => return Err(Interruption::Rejected(reason)),
            Some(_) => return Err(BadMessage::Malformed.into()),
        };
        Ok(ControlFlow::Break(Session::new(self.link, term, self.generation, keeper)))
    }
}

/// The generations that the recorded data needs, and all later ones.
fn keys_in_use(keeper: &mut Shared) -> Result<Vec<DataKey>, Interruption> {
    let (record, mut keys) = (keeper.record.read()?, keeper.releasable_keys()?);
    keys.retain(|key| record.head.is_none_or(|head| key.generation >= head.manifest.generation));
    Ok(keys)
}

/// Gives an enclave the term that the record has just begun.
pub(crate) fn start(
    link: &mut Link,
    [before, record]: [Record; 2],
    keeper: &Shared,
) -> Result<Term, Interruption> {
    let policy = &keeper.watcher.settings.policy;
    let recovers = record.head.filter(|_| policy.durability != Durability::None);
    // A key that the last enclave reported expired must have expired by the time this one serves.
    let must_wait = recovers.is_some() && !before.stopped;
    // A primary that is only cut off may still serve under its lease, which lasts twice the cap.
    let outwaits_lease = keeper.replication().is_some() && policy.durability != Durability::Strict;
    let wait = before.clock_cap_millis * if outwaits_lease { 2 } else { 1 };
    let not_before_millis = if must_wait { unix_millis(keeper.env.time()) + wait } else { 0 };
    link.send(&ToEnclave::Start { record, not_before_millis })?;

    if let Some(head) = before.head.filter(|_| before.term.epoch == 0) {
        let (lineage, sequence) = (record.term.lineage, head.end.sequence);
        tracing::warn!(
            event = "restore",
            lineage,
            sequence,
            "starting from a backup that the owner restored"
        );
    }
    let ((mrenclave, platform), epoch) = (describe(link), record.term.epoch);
    match recovers.map(|head| head.bytes()) {
        _ if keeper.replication().is_some() => {
            tracing::warn!(event = "failover", %mrenclave, %platform, epoch, "made this host the primary")
        }
        Some(bytes) => {
            tracing::info!(%mrenclave, %platform, epoch, bytes, "provisioned a new enclave, to recover")
        }
        None => {
            tracing::warn!(%mrenclave, %platform, epoch, "provisioned a new enclave, which started empty")
        }
    }
    if recovers.is_none() && record.head.is_some() {
        tracing::warn!("durability is none: the stored data is left unread until it is not");
    }
    Ok(record.term)
}

/// Resumes an enclave that already has a term, if that term is still the newest.
fn resume(link: &mut Link, keeper: &mut Shared, term: Term) -> Result<Term, Interruption> {
    let checked =
        keeper.record.raise_cap(term, keeper.watcher.settings.policy.lease.clock_cap_millis);
    checked.map_err(|error| link.report_if_fenced(error.into()))?;
    let (mrenclave, platform) = describe(link);
    tracing::info!(%mrenclave, %platform, epoch = term.epoch, "resumed the enclave, which kept its data");
    Ok(term)
}

/// The enclave's measurement and platform, for the log.
fn describe(link: &Link) -> (String, String) {
    let quote = link.channel.evidence().quote();
    (hex::encode(quote.report.mrenclave), quote.platform.to_string())
}
