//! Background work: lazy freeing, active expiry, compaction, and returning memory to the host.

use crate::error::Error;
use crate::partition::Partition;
use crate::shards::Shards;

impl Partition {
    /// Does a little background work, in the shards that `worker`, one of `workers`, maintains.
    /// Returns true if more is waiting.
    pub fn maintain(&self, worker: usize, workers: usize) -> bool {
        let (mut keyspace, mut more) = (self.keyspace(), false);
        for (number, gauge) in self.gauges.iter().enumerate().skip(worker).step_by(workers) {
            keyspace.hold(Shards::only(number));
            let now = keyspace.now();
            let (shard, journal) = keyspace.shard_and_journal(number);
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
