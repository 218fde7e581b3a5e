//! Gives an attested enclave its keys, policy and certificate, and then starts or resumes its term,
//! or leaves it to be a replica.

use std::ops::ControlFlow;
use std::time::Duration;

use sealkv_policy::slots::PartitionId;
use sealkv_protocol::message::{BadMessage, DataKey, ToEnclave, ToKeeper};
use sealkv_protocol::record::Term;
use sealkv_verifier::Channel;

use crate::error::Interruption;
use crate::link::Link;
use crate::session::Session;
use crate::shared::Shared;
use crate::start::start;

/// How long the enclave may take to set up its cache and answer the first message.
const PROVISION_TIMEOUT: Duration = Duration::from_secs(30);

/// A connection whose enclave has been sent the keys, the policy and a certificate.
pub(crate) struct Provisioning {
    link: Link,
    partition: PartitionId,
    /// The newest data key that it was sent.
    generation: u32,
    /// The revision of the settings that it was sent.
    revision: u64,
}

impl Provisioning {
    pub fn begin(
        channel: Channel,
        partition: PartitionId,
        keeper: &mut Shared,
    ) -> Result<Self, Interruption> {
        let data_keys = keys_in_use(partition, keeper)?;
        let (policy, certificate) =
            (&keeper.watcher.settings.policy, &keeper.watcher.settings.certificate_for(partition));
        let (authority, now) = (&keeper.credentials.authority, keeper.env.time());
        let certificate = vec![authority.issue(channel.evidence(), certificate, now)?];
        let mut link = Link::new(channel, keeper.env.instant());
        let generation = data_keys.last().map_or(0, |key| key.generation);
        let (policy, version) = (policy.clone(), keeper.base.version());
        link.send(&ToEnclave::Provision { data_keys, policy, version, certificate })?;
        Ok(Self { link, partition, generation, revision: keeper.watcher.revision })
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
        let (link, partition) = (&mut self.link, self.partition);
        link.read(keeper.env.instant(), PROVISION_TIMEOUT)?;
        let term = match link.next_message()? {
            None => return Ok(ControlFlow::Continue(self)),
            Some(ToKeeper::Provisioned { term: Some(term) }) if term.partition() != partition => {
                return Err(Interruption::Misplaced(term.partition()));
            }
            Some(ToKeeper::Provisioned { term: Some(term) }) => Some(resume(link, keeper, term)?),
            Some(ToKeeper::Provisioned { term: None })
                if keeper.replication(partition).is_some() =>
            {
                let (mrenclave, platform) = link.identity();
                tracing::info!(%mrenclave, %platform, "provisioned a replica");
                None
            }
            Some(ToKeeper::Provisioned { term: None }) => {
                let cap = keeper.watcher.settings.policy.lease.clock_cap_millis;
                Some(start(link, keeper.record.begin_term(partition, cap)?, keeper)?)
            }
            Some(ToKeeper::Refused { reason }) => return Err(Interruption::Rejected(reason)),
            Some(_) => return Err(BadMessage::Malformed.into()),
        };
        Ok(ControlFlow::Break(Session::new(self.link, partition, term, self.generation, keeper)))
    }
}

/// The generations that the recorded data needs, and all later ones.
fn keys_in_use(partition: PartitionId, keeper: &mut Shared) -> Result<Vec<DataKey>, Interruption> {
    let (record, mut keys) = (keeper.record.read(partition)?, keeper.releasable_keys()?);
    keys.retain(|key| record.head.is_none_or(|head| key.generation >= head.manifest.generation));
    Ok(keys)
}

/// Resumes an enclave that already has a term, if that term is still the newest.
fn resume(link: &mut Link, keeper: &mut Shared, term: Term) -> Result<Term, Interruption> {
    let checked =
        keeper.record.raise_cap(term, keeper.watcher.settings.policy.lease.clock_cap_millis);
    checked.map_err(|error| link.report_if_fenced(error.into()))?;
    let (mrenclave, platform) = link.identity();
    tracing::info!(%mrenclave, %platform, epoch = term.epoch, "resumed the enclave, which kept its data");
    Ok(term)
}
