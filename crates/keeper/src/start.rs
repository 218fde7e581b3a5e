//! Makes an enclave the primary.

use sealkv_policy::Durability;
use sealkv_protocol::message::ToEnclave;
use sealkv_protocol::record::{Record, Term};

use crate::error::Interruption;
use crate::link::Link;
use crate::record::unix_millis;
use crate::shared::Shared;

/// Gives an enclave the term that the record has just begun.
pub(crate) fn start(
    link: &mut Link,
    [before, record]: [Record; 2],
    keeper: &Shared,
) -> Result<Term, Interruption> {
    let policy = &keeper.watcher.settings.policy;
    let has_hosts = keeper.replication(record.term.partition()).is_some();
    let recovers = record.head.filter(|_| policy.durability != Durability::None);
    // A key that the last enclave reported expired must have expired by the time this one serves.
    let must_wait = recovers.is_some() && !before.stopped;
    // A primary that is only cut off may still serve under its lease, which lasts twice the cap.
    let outwaits_lease = has_hosts && policy.durability != Durability::Strict;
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
    let ((mrenclave, platform), epoch) = (link.identity(), record.term.epoch);
    match recovers.map(|head| head.bytes()) {
        _ if has_hosts => {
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
