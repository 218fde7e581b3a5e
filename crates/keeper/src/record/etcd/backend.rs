//! A store's keys in etcd. Reads there are linearizable.
//!
//! The keeper that holds the key `leader`, under an etcd lease, is the one that leads.

use std::time::{Duration, Instant};

use etcd_client::{Compare, CompareOp, Error, KeyValue, PutOptions, Txn, TxnOp, TxnOpResponse};

use super::EtcdConfig;
use super::connection::Connection;
use crate::error::StoreError;
use crate::record::{Backend, BackendResult};

/// A standby takes over this long after the leader falls silent.
const LEASE_SECONDS: i64 = 3;
const RENEWAL: Duration = Duration::from_millis(500);
/// etcd's answer when somebody else has compacted further.
const ALREADY_COMPACTED: &str = "required revision has been compacted";

pub(super) struct Etcd {
    connection: Connection,
    record_key: String,
    leader_key: String,
    policy_prefix: String,
    /// This keeper's etcd lease, and when it was last found to lead.
    lease: Option<i64>,
    led: Option<Instant>,
    history: i64,
    /// The cluster's revision when this keeper last compacted.
    compacted_at: i64,
}

impl Etcd {
    pub fn new(config: &EtcdConfig, store: [u8; 16]) -> Result<Self, StoreError> {
        let key = |name| format!("sealkv/{}/{name}", hex::encode(store));
        Ok(Self {
            connection: Connection::new(config)?,
            record_key: key("record"),
            leader_key: key("leader"),
            policy_prefix: key("policy/"),
            lease: None,
            led: None,
            history: config.history.into(),
            compacted_at: i64::MAX,
        })
    }

    /// A lease that has just been granted or renewed.
    fn live_lease(&mut self) -> BackendResult<i64> {
        let old = self.lease;
        let id = self.connection.call(async |etcd| {
            if let Some(id) = old {
                match etcd.lease_keep_alive(id).await {
                    Err(Error::LeaseKeepAliveError(_has_expired)) => {}
                    renewed => return renewed.map(|_| id),
                }
            }
            Ok(etcd.lease_grant(LEASE_SECONDS, None).await?.id())
        })?;
        Ok(*self.lease.insert(id))
    }

    fn get_key(&mut self, key: &str) -> BackendResult<Option<Vec<u8>>> {
        let answer = self.connection.call(async |etcd| etcd.get(key, None).await)?;
        Ok(answer.kvs().first().map(|found| found.value().to_vec()))
    }

    /// Changes `key` if `condition` holds. Returns whether it did, and what the key then has.
    fn put_if(
        &mut self,
        condition: Compare,
        key: &str,
        put: TxnOp,
    ) -> BackendResult<(bool, Option<KeyValue>)> {
        let get = TxnOp::get(key, None);
        let txn = Txn::new().when([condition]).and_then([put, get.clone()]).or_else([get]);
        let answer = self.connection.call(async |etcd| etcd.txn(txn.clone()).await)?;
        let found = match answer.op_responses().pop() {
            Some(TxnOpResponse::Get(got)) => got.kvs().first().cloned(),
            _ => None,
        };
        Ok((answer.succeeded(), found))
    }

    /// etcd keeps every old value until it is told not to, and refuses writes once they fill its quota.
    ///
    /// Compaction affects every key in the cluster, so only history from before the previous
    /// compaction is dropped. The key's own version says when to compact, so restarts do not matter.
    fn bound_history(&mut self, record: &KeyValue) {
        if record.version().checked_rem(self.history) != Some(0) {
            return;
        }
        let now = record.mod_revision();
        let before = std::mem::replace(&mut self.compacted_at, now).min(now - self.history);
        let outcome = self.connection.call(async |etcd| match etcd.compact(before, None).await {
            Err(Error::GRpcStatus(it)) if it.message().ends_with(ALREADY_COMPACTED) => Ok(()),
            other => other.map(drop),
        });
        if let Err(reason) = outcome {
            tracing::warn!(
                "cannot compact etcd, which will fill unless something else does: {reason}; allow \
                 this user to, or have etcd compact itself and set history = 0 in record.toml"
            );
        }
    }
}

impl Backend for Etcd {
    fn name(&self) -> String {
        format!("etcd at {}", self.connection.endpoint())
    }

    fn get(&mut self) -> BackendResult<Option<Vec<u8>>> {
        self.get_key(&self.record_key.clone())
    }

    fn swap(&mut self, old: Option<&[u8]>, new: &[u8]) -> BackendResult<bool> {
        let key = &*self.record_key.clone();
        let is_old = old.map_or(is_absent(key), |old| Compare::value(key, CompareOp::Equal, old));
        let (swapped, record) = self.put_if(is_old, key, TxnOp::put(key, new, None))?;
        if let Some(record) = record.filter(|_| swapped) {
            self.bound_history(&record);
        }
        Ok(swapped)
    }

    fn put_policy(&mut self, number: u64, sealed: Option<&[u8]>) -> BackendResult<()> {
        let key = &*format!("{}{number}", self.policy_prefix);
        self.connection.call(async |etcd| match sealed {
            Some(sealed) => etcd.put(key, sealed, None).await.map(drop),
            None => etcd.delete(key, None).await.map(drop),
        })
    }

    fn get_policy(&mut self, number: u64) -> BackendResult<Option<Vec<u8>>> {
        self.get_key(&format!("{}{number}", self.policy_prefix))
    }

    fn lead(&mut self) -> BackendResult<bool> {
        if self.led.is_some_and(|when| when.elapsed() < RENEWAL) {
            return Ok(true);
        }
        let (lease, key) = (self.live_lease()?, &*self.leader_key.clone());
        let claim = TxnOp::put(key, "", Some(PutOptions::new().with_lease(lease)));
        let (_, holder) = self.put_if(is_absent(key), key, claim)?;
        self.led = holder.is_some_and(|holder| holder.lease() == lease).then(Instant::now);
        Ok(self.led.is_some())
    }

    fn resign(&mut self) -> BackendResult<()> {
        match (self.lease.take(), self.led.take()) {
            (Some(id), Some(_)) => {
                self.connection.call(async |it| it.lease_revoke(id).await).map(drop)
            }
            _ => Ok(()),
        }
    }
}

fn is_absent(key: &str) -> Compare {
    Compare::create_revision(key, CompareOp::Equal, 0)
}
