//! The keeper's state that outlives a connection, and that every phase of one uses.

use std::sync::Arc;

use sealkv_config::FileError;
use sealkv_config::policy::Replication;
use sealkv_policy::slots::PartitionId;
use sealkv_protocol::message::DataKey;
use sealkv_verifier::{Evidence, Quote, Verifier};

use crate::credentials::Credentials;
use crate::environment::Environment;
use crate::error::{RecordError, StoreError};
use crate::policy_base::PolicyBase;
use crate::policy_watcher::PolicyWatcher;
use crate::record::{Layout, PolicyVersion, RecordClient};
use crate::status::Counts;

pub(crate) struct Shared {
    pub credentials: Arc<Credentials>,
    pub env: Box<dyn Environment>,
    pub watcher: PolicyWatcher,
    pub base: PolicyBase,
    /// The last version of the policy that it has left for other keepers, or taken from one.
    pub shared_policy: Option<PolicyVersion>,
    pub record: RecordClient,
    pub counts: Counts,
    /// Whether its caller will report the next interruption, so that the log need not.
    pub is_quiet: bool,
    /// The newest generation of data key that an enclave may have.
    released: u32,
    /// The newest generation that was logged as held back.
    withheld: u32,
}

impl Shared {
    pub fn new(
        credentials: Arc<Credentials>,
        mut record: RecordClient,
        env: Box<dyn Environment>,
    ) -> Result<Self, StoreError> {
        let released = env.data_keys()?.len() as u32;
        // The base is read first, since it must be no newer than the policy file.
        let (base, watcher) = (env.policy_base(), PolicyWatcher::new(&*env)?);
        if watcher.settings.policy.users.is_empty() {
            tracing::warn!("the policy has no users, so nobody can log in");
        }
        // A missing record is fatal. One that is only unreachable may come back.
        if let Err(missing @ RecordError::Missing(_)) = record.read(0) {
            return Err(missing.into());
        }
        let counts = Counts::default();
        Ok(Self {
            credentials,
            env,
            watcher,
            base,
            shared_policy: None,
            record,
            counts,
            is_quiet: false,
            released,
            withheld: 0,
        })
    }

    /// What the policy in force says of a partition's hosts, if it lists any.
    pub fn replication(&self, partition: PartitionId) -> Option<&Replication> {
        self.watcher.settings.partitions.get(&partition)
    }

    /// Whether keys have slots. A policy with no partitions cannot undo that while others have some.
    pub fn is_cluster(&self, Layout { map, moving, .. }: &Layout) -> bool {
        self.watcher.settings.is_cluster
            || moving.is_some()
            || map.runs().any(|(_, owner)| owner != 0)
    }

    /// Logs and counts evidence that has passed.
    pub fn log_attestation(&mut self, evidence: &Evidence) {
        let Quote { report, platform, .. } = evidence.quote();
        let [mrenclave, mrsigner] = [report.mrenclave, report.mrsigner].map(hex::encode);
        tracing::info!(event = "attestation", %mrenclave, %mrsigner, svn = report.svn, %platform, "the evidence passed");
        self.counts.attestations += 1;
    }

    /// What evidence must meet under the policy in force.
    pub fn verifier(&self) -> Verifier {
        let identity = self.credentials.identity();
        Verifier {
            store: Some(identity.store),
            keeper: Some(identity.keeper),
            rules: self.watcher.settings.rules.clone(),
            collateral: self.watcher.settings.collateral.clone(),
        }
    }

    /// The data keys that an enclave may have. A new one waits until the policy on disk is the one
    /// in force, since the owner may have rotated to shut out an image that it no longer allows.
    pub fn releasable_keys(&mut self) -> Result<Vec<DataKey>, FileError> {
        // The keys are read before the policy, so that an edit made before the rotation is seen.
        let mut keys = self.env.data_keys()?;
        let newest = keys.len() as u32;
        if newest > self.released && self.watcher.is_current(&*self.env) {
            self.released = newest;
        } else if newest > self.released && std::mem::replace(&mut self.withheld, newest) < newest {
            tracing::warn!("key generation {newest} waits until the changed policy is in force");
        }
        keys.truncate(self.released as usize);
        Ok(keys)
    }
}
