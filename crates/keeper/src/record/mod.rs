//! The record of a store's term and head, which takes the place of a monotonic counter.
//!
//! Every change is a compare-and-swap, and is on stable storage before it is reported.

mod embedded;
mod etcd;
mod stored;
#[cfg(test)]
mod tests;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use sealkv_protocol::record::{Commit, Head, Record, Term};

use embedded::Embedded;
pub use etcd::EtcdConfig;
use stored::Stored;
pub use stored::{Placement, PolicyVersion};

pub use crate::error::RecordError;
use crate::error::StoreError;
use crate::files::{create_file, sync_folder};

const EMBEDDED_FILE: &str = "record.redb";
/// If this is there, the record is in etcd.
const ETCD_FILE: &str = "record.toml";

/// Reads and updates a store's record in its [`Backend`].
pub struct RecordClient {
    backend: Box<dyn Backend>,
    /// The value last read or written. It may be stale: only a successful swap confirms it.
    last: Option<Stored>,
}

/// The result of a call to a [`Backend`].
pub type BackendResult<T> = Result<T, Box<dyn std::error::Error>>;

/// Durable storage for one value, with compare-and-swap: a local file, or etcd.
pub trait Backend: Send {
    /// Where the record is, for messages.
    fn name(&self) -> String;

    /// The value as it is now.
    fn get(&mut self) -> BackendResult<Option<Vec<u8>>>;

    /// Stores `new` if `old` is there, and says whether it was.
    fn swap(&mut self, old: Option<&[u8]>, new: &[u8]) -> BackendResult<bool>;

    /// Leaves the policy with this number for other keepers, or with none, removes it. A backend that
    /// only one keeper can use keeps nothing.
    fn put_policy(&mut self, _number: u64, _sealed: Option<&[u8]>) -> BackendResult<()> {
        Ok(())
    }
    /// What was left under that number.
    fn get_policy(&mut self, _number: u64) -> BackendResult<Option<Vec<u8>>> {
        Ok(None)
    }
    /// Takes or renews the lead, and says whether this keeper has it. Safety never depends on this.
    fn lead(&mut self) -> BackendResult<bool> {
        Ok(true)
    }

    /// Gives up the lead, if this keeper has it, so that another can take it at once.
    fn resign(&mut self) -> BackendResult<()> {
        Ok(())
    }
}

impl RecordClient {
    /// Opens the record of the store with this id, whose owner's folder is `folder`.
    pub(crate) fn open(folder: &Path, store: [u8; 16]) -> Result<Self, StoreError> {
        let etcd = folder.join(ETCD_FILE);
        Ok(if etcd.exists() {
            etcd::open(&EtcdConfig::read(&etcd)?, store)?
        } else {
            Self::at(Embedded::at(folder.join(EMBEDDED_FILE)))
        })
    }

    /// Makes the record of a new store in `folder`.
    pub(crate) fn create(folder: &Path) -> Result<(), RecordError> {
        Self::at(Embedded::at(folder.join(EMBEDDED_FILE))).restore(None, 0).map(drop)
    }

    /// The record in `backend`.
    pub fn at(backend: impl Backend + 'static) -> Self {
        Self { backend: Box::new(backend), last: None }
    }

    /// Where the record is, for messages.
    pub fn name(&self) -> String {
        self.backend.name()
    }

    /// The record as it is now.
    pub fn read(&mut self) -> Result<Record, RecordError> {
        self.load().map(|stored| stored.record)
    }

    /// The newest policy that a keeper has put in force, as of the last read or write.
    pub fn policy(&mut self) -> Result<Option<PolicyVersion>, RecordError> {
        self.cached().map(|stored| stored.policy)
    }

    /// Where the data is, as of the last read or write.
    pub fn placement(&mut self) -> Result<Option<&Placement>, RecordError> {
        self.cached().map(|stored| stored.placement.as_ref())
    }

    /// The record, as of the last read or write.
    pub(crate) fn recent(&mut self) -> Result<Record, RecordError> {
        self.cached().map(|stored| stored.record)
    }

    /// As [`Backend::put_policy`].
    pub(crate) fn put_policy(
        &mut self,
        number: u64,
        sealed: Option<&[u8]>,
    ) -> Result<(), RecordError> {
        self.backend.put_policy(number, sealed).map_err(|error| self.unusable(error))
    }

    /// As [`Backend::get_policy`].
    pub(crate) fn get_policy(&mut self, number: u64) -> Result<Option<Vec<u8>>, RecordError> {
        self.backend.get_policy(number).map_err(|error| self.unusable(error))
    }

    /// Makes `new` the newest policy, if `old` still is.
    pub(crate) fn replace_policy(
        &mut self,
        old: Option<PolicyVersion>,
        new: PolicyVersion,
    ) -> Result<(), RecordError> {
        let replace = |stored: Stored| {
            Ok(if stored.policy == old { Stored { policy: Some(new), ..stored } } else { stored })
        };
        self.update_stored(replace).map(drop)
    }

    pub(crate) fn last_seen(&self) -> Option<Record> {
        self.last.as_ref().map(|stored| stored.record)
    }

    pub(crate) fn last_placement(&self) -> Option<&Placement> {
        self.last.as_ref()?.placement.as_ref()
    }

    /// Fails unless this keeper leads.
    pub(crate) fn lead(&mut self) -> Result<(), RecordError> {
        let leads = self.backend.lead().map_err(|error| self.unusable(error))?;
        leads.then_some(()).ok_or(RecordError::Standby)
    }

    /// Lets another keeper lead.
    pub(crate) fn resign(&mut self) -> Result<(), RecordError> {
        self.backend.resign().map_err(|error| self.unusable(error))
    }

    /// Raises the epoch, which fences every older enclave. Returns the record before and after.
    pub(crate) fn begin_term(&mut self, clock_cap_millis: u64) -> Result<[Record; 2], RecordError> {
        self.update_stored(|old| {
            Ok(Stored { record: next_term(old.record, clock_cap_millis), placement: None, ..old })
        })
    }

    /// The same for a replica that has applied all of `judged`. Returns none, and changes nothing, if
    /// the record has moved on from that.
    pub(crate) fn promote(
        &mut self,
        judged: Record,
        placement: &Placement,
        clock_cap_millis: u64,
    ) -> Result<Option<[Record; 2]>, RecordError> {
        let [before, after] = self.update_stored(|old| {
            if (old.record.term, old.record.head) != (judged.term, judged.head) {
                return Ok(old);
            }
            let record = next_term(old.record, clock_cap_millis);
            Ok(Stored { record, placement: Some(placement.clone()), ..old })
        })?;
        Ok((before != after).then_some([before, after]))
    }

    /// Says where the data is, if `term` is the newest.
    pub(crate) fn place(
        &mut self,
        term: Term,
        placement: Option<&Placement>,
    ) -> Result<(), RecordError> {
        let place = |old: Stored| {
            in_term(old.record, term).map(|_| Stored { placement: placement.cloned(), ..old })
        };
        self.update_stored(place).map(drop)
    }

    /// Fails unless `term` is the newest.
    pub(crate) fn check(&mut self, term: Term) -> Result<Record, RecordError> {
        self.read().and_then(|record| in_term(record, term))
    }

    /// Records how far the host's clock may advance the enclave's, before the enclave is told.
    pub(crate) fn raise_cap(&mut self, term: Term, millis: u64) -> Result<(), RecordError> {
        let raise =
            |old: Record| Record { clock_cap_millis: old.clock_cap_millis.max(millis), ..old };
        self.update(|old| in_term(old, term).map(raise)).map(drop)
    }

    /// Records a commit and the replicas that hold it, unless it or a later one is there. Returns the
    /// record before and after.
    pub fn commit(
        &mut self,
        term: Term,
        commit: &Commit,
        holders: &[String],
    ) -> Result<[Record; 2], RecordError> {
        let progress = |head: Option<Head>| head.map(|it| (it.end.sequence, it.manifest.first));
        self.update_stored(|stored| {
            let old = in_term(stored.record, term)?;
            let is_newer = progress(commit.head) > progress(old.head)
                || (commit.last && progress(commit.head) == progress(old.head));
            let record = Record { head: commit.head, stopped: commit.last, ..old };
            let placement =
                stored.placement.clone().map(|it| Placement { holders: holders.into(), ..it });
            Ok(if is_newer { Stored { record, placement, ..stored } } else { stored })
        })
    }

    /// Starts a new lineage from `head`, later than the record's and than `after`. It works even
    /// if the record is missing. Every running enclave is fenced. The policy does not go back.
    pub fn restore(&mut self, head: Option<Head>, after: u64) -> Result<Record, RecordError> {
        loop {
            let stored = match self.load() {
                Err(RecordError::Missing(_)) => None,
                other => Some(other?),
            };
            let (old, policy) =
                (stored.as_ref().map(|it| it.record), stored.as_ref().and_then(|it| it.policy));
            let placement = stored.as_ref().and_then(|it| it.placement.clone());
            let placement = placement.map(|it| Placement { holders: Vec::new(), ..it });
            let lineage = unix_millis(SystemTime::now())
                .max(after.max(old.map_or(0, |it| it.term.lineage)) + 1);
            let latest = old.and_then(|old| old.head).map_or(0, |head| head.unix_millis);
            let new = Record {
                term: Term { lineage, epoch: 0 },
                head: head.map(|it| Head { unix_millis: it.unix_millis.max(latest), ..it }),
                stopped: old.is_none_or(|old| old.stopped),
                clock_cap_millis: old.map_or(0, |old| old.clock_cap_millis),
            };
            if self.swap(stored.as_ref(), Stored { record: new, policy, placement })? {
                return Ok(new);
            }
        }
    }

    /// Copies the record to etcd, notes that in `folder`, and only then removes the local one.
    pub(crate) fn move_to_etcd(
        mut self,
        folder: &Path,
        store: [u8; 16],
        config: &EtcdConfig,
    ) -> Result<Self, StoreError> {
        let [embedded, file]: [PathBuf; 2] = [EMBEDDED_FILE, ETCD_FILE].map(|it| folder.join(it));
        if file.exists() {
            return Err(StoreError::Exists(file));
        }
        let (record, mut etcd) = (self.load()?, etcd::open(config, store)?);
        if !etcd.swap(None, record.clone())? && etcd.load()? != record {
            return Err(etcd.unusable("it already holds another record for this store").into());
        }
        create_file(&file, 0o600, &config.render())?;
        let removed = sync_folder(folder).and_then(|()| fs::remove_file(embedded));
        removed.map_err(|error| self.unusable(error))?;
        Ok(etcd)
    }

    fn update(
        &mut self,
        change: impl Fn(Record) -> Result<Record, RecordError>,
    ) -> Result<[Record; 2], RecordError> {
        self.update_stored(|old| Ok(Stored { record: change(old.record)?, ..old }))
    }

    fn update_stored(
        &mut self,
        change: impl Fn(Stored) -> Result<Stored, RecordError>,
    ) -> Result<[Record; 2], RecordError> {
        // A swap from the cached value saves a read. If it fails, or there is nothing to swap, the
        // cache may be stale, so the record is read again.
        if let Some(old) = self.last.take()
            && let Ok(new) = change(old.clone())
            && new != old
            && self.swap(Some(&old), new.clone())?
        {
            return Ok([old.record, new.record]);
        }
        loop {
            let old = self.load()?;
            let new = change(old.clone())?;
            let records = [old.record, new.record];
            if new == old || self.swap(Some(&old), new)? {
                return Ok(records);
            }
        }
    }

    fn cached(&mut self) -> Result<&Stored, RecordError> {
        let stored = self.last.take().map_or_else(|| self.load(), Ok)?;
        Ok(self.last.insert(stored))
    }

    fn load(&mut self) -> Result<Stored, RecordError> {
        self.last = None;
        let bytes = self.backend.get().map_err(|error| self.unusable(error))?;
        let stored = Stored::decode(&bytes.ok_or_else(|| RecordError::Missing(self.name()))?);
        stored.inspect(|it| self.last = Some(it.clone())).map_err(|error| self.unusable(error))
    }

    fn swap(&mut self, old: Option<&Stored>, new: Stored) -> Result<bool, RecordError> {
        self.last = None;
        let swapped = self.backend.swap(old.map(Stored::encode).as_deref(), &new.encode());
        swapped.inspect(|&done| self.last = done.then_some(new)).map_err(|it| self.unusable(it))
    }

    fn unusable(&self, cause: impl ToString) -> RecordError {
        RecordError::Unusable(self.name(), cause.to_string())
    }
}

/// An enclave that did not stop cleanly may have run its clock ahead by its own cap. That cap is kept,
/// in case the new enclave ends before it has waited it out.
fn next_term(old: Record, clock_cap_millis: u64) -> Record {
    let earlier = if old.stopped { 0 } else { old.clock_cap_millis };
    let term = Term { epoch: old.term.epoch + 1, ..old.term };
    Record { term, stopped: false, clock_cap_millis: clock_cap_millis.max(earlier), ..old }
}

pub(crate) fn in_term(record: Record, term: Term) -> Result<Record, RecordError> {
    let fenced = RecordError::Fenced { enclave: term, record: record.term };
    (record.term == term).then_some(record).ok_or(fenced)
}

pub(crate) fn unix_millis(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}
