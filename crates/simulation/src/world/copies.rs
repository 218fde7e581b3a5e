//! Copying the journal between machines, and counting who holds it.

use std::collections::BTreeSet;

use sealkv_boundary::exchange::Event;
use sealkv_journal::{Mark, file_of};
use sealkv_protocol::record::Head;

use super::World;
use crate::Checked;
use crate::faults::Fault;
use crate::host::Host;
use crate::owner::machine_at;

impl World {
    pub(super) fn step_copies(&mut self) {
        for at in 0..self.hosts.len() {
            let host = &self.hosts[at];
            if self.time.has_reached(host.copy_due.max(host.paused_until)) {
                self.copy(at);
            }
        }
    }

    fn copy(&mut self, at: usize) {
        let (number, folder) = (self.hosts[at].number, self.hosts[at].folder.clone());
        let mut disk = folder.disk.state();
        let Some(machine) = disk.fetch.as_ref().map(|fetch| machine_at(&fetch.source)) else {
            return;
        };
        let is_other = |host: &&Host| host.machine == machine && host.number != number;
        let source =
            self.hosts.iter().filter(is_other).min_by_key(|it| !it.folder.state().is_promoted);
        if source.is_some_and(|it| !self.time.has_reached(it.paused_until.max(it.copy_due))) {
            return;
        }
        let (source, plot) = (source.map(|it| it.folder.clone()), self.hosts[at].copy_plot);
        let source = source.as_ref().filter(|_| plot != Some(Fault::BrokenCopy));
        let (mut has_struck, rng) = (plot == Some(Fault::BrokenCopy), &mut self.time.rng);
        disk.copy_from(source.map(|it| it.disk.state()).as_deref(), |bytes| {
            if plot == Some(Fault::ForgedCopy) {
                bytes[rng.usize(..bytes.len())] ^= 1;
                has_struck = true;
            }
        });
        if let Some(fetch) = disk.fetch.as_mut().filter(|_| plot == Some(Fault::FalseMark))
            && let Some(Mark { term, head: Some(mut head) }) = Mark::decode(&fetch.mark)
        {
            head.end.sequence += rng.u64(1..1_000);
            (fetch.mark, has_struck) = (Mark { term, head: Some(head) }.encode(), true);
        }
        if let Some(news) = disk.copy_news() {
            self.hosts[at].tell(self.time.rng.usize(..), Event::Copied(news));
            self.hosts[at].copy_due = self.time.within(self.plan.disk_millis);
            self.time.linger();
        }
        if let Some(fault) = self.hosts[at].copy_plot.take_if(|_| has_struck) {
            self.fire(fault, number);
        }
    }

    /// Enough machines must have had the end of a head that the record has moved to.
    pub(super) fn check_copies(&self, head: Head, primary: usize) -> Checked {
        // A host that passes for two has only its own copy.
        if self.plan.copies == 1 || self.misrouted_until.is_some() {
            return Ok(());
        }
        // The payload is shorter than what holds it, so this much at least must be alike.
        let (file, len) = (file_of(head.end.segment), head.end.sequence - head.end.segment.first);
        let part = |enclave| {
            let disk = self.storage.folder(enclave).1.disk.state();
            Some(disk.files.get(&file)?.get(..len as usize)?.to_vec())
        };
        let own = part(primary);
        let holders = (0..self.history.enclaves.len()).filter(|&enclave| part(enclave) == own);
        let machines = BTreeSet::from_iter(holders.map(|enclave| self.storage.folder(enclave).0));
        if machines.len() < self.plan.copies {
            return Err(format!("only machines {machines:?} held what was recorded: {head:?}"));
        }
        Ok(())
    }
}
