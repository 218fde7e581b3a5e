//! The host's monitor. It shows only what the host sees anyway: sockets, files, memory and notices.

use std::time::Duration;

use sealkv_runner::{Running, State};

use crate::Monitored;
use crate::metrics::Metric;

/// A worker that begins no turn for this long is stuck.
const STUCK_AFTER: Duration = Duration::from_mins(1);

impl Monitored for Running {
    fn health(&self) -> Result<(), String> {
        match (self.state(), self.stats().longest_since_turn) {
            (State::Failed, _) => Err("the store has stopped for good".into()),
            (_, elapsed) if elapsed > STUCK_AFTER => {
                Err(format!("a worker has been stuck for {} s", elapsed.as_secs()))
            }
            _ => Ok(()),
        }
    }

    fn readiness(&self) -> Result<(), String> {
        match self.state() {
            State::Serving => Ok(()),
            State::Locked => Err("the store is locked until its keeper gives it a lease".into()),
            State::Stopping | State::Failed => Err("the store is stopping".into()),
        }
    }

    #[rustfmt::skip]
    fn metrics(&self) -> Vec<Metric> {
        let (it, states) = (self.stats(), State::ALL.map(State::name));
        vec![
            Metric::state("sealkv_host_state", "What the enclave last said of itself", &states, self.state().name()),
            Metric::gauge("sealkv_host_connections", "Open sockets, with the keeper's", it.connections as f64),
            Metric::counter("sealkv_host_accepted_connections", "Sockets accepted", it.accepted as f64),
            Metric::counter("sealkv_host_received_bytes", "Bytes read from sockets", it.received_bytes as f64),
            Metric::counter("sealkv_host_sent_bytes", "Bytes that the enclave gave for sockets", it.sent_bytes as f64),
            Metric::counter("sealkv_host_turns", "Crossings into the enclave", it.turns as f64),
            Metric::gauge("sealkv_host_memory_bytes", "Untrusted memory supplied for data, and not given back", it.memory_bytes as f64),
            Metric::counter("sealkv_host_journal_written_bytes", "Bytes appended to the journal", it.journal_bytes as f64),
            Metric::gauge("sealkv_host_journal_queued_bytes", "Bytes that wait for the disk", it.queued_bytes as f64),
            Metric::counter("sealkv_host_journal_syncs", "Syncs of the journal", it.syncs as f64),
            Metric::counter("sealkv_host_journal_sync_seconds", "Time spent on them", it.sync_time.as_secs_f64()),
            Metric::gauge("sealkv_host_disk_room_bytes", "Room on the disk before writes are refused", it.disk_room as f64),
        ]
    }
}
