//! Background work: lazy freeing, active expiry, dropping lost slots, compaction, and returning memory to the host.

use std::sync::atomic::Ordering::SeqCst;

use crate::error::Error;
use crate::partition::Partition;
use crate::shards::Shards;

impl Partition {
    /// Does a little background work, in the shards that `worker`, one of `workers`, maintains.
    /// Returns true if more is waiting.
    pub fn maintain(&self, worker: usize, workers: usize) -> bool {
        // A lack of memory only puts it off, and a failed check stops the store by itself.
        let _is_tidy = (worker == 0).then(|| self.tidy());
        let (mut keyspace, mut more) = (self.keyspace(), false);
        for (number, gauge) in self.gauges.iter().enumerate().skip(worker).step_by(workers) {
            keyspace.hold(Shards::only(number));
            let now = keyspace.now();
            let (shard, mut journal) = keyspace.shard_and_journal(number);
            let purged = shard.purge(journal.as_deref_mut());
            if purged == Ok(true) {
                self.purging_shards.fetch_sub(1, SeqCst);
            }
            more |= purged.is_ok() && shard.purge.is_some();
            match shard.maintain(now, journal) {
                Ok(waiting) => more |= waiting,
                Err(Error::Stopped(fault)) => self.stop(fault),
                Err(_) => {}
            }
            shard.publish(gauge);
        }
        more && self.fault.get().is_none()
    }
}
