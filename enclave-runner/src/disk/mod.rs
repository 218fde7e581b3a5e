//! The enclave's files. Workers queue their writes, and one thread executes them in order.
//!
//! Other threads copy them from the primary's host to its replicas'.

mod cleanup;
mod feed;
mod fetch;
mod folder;
mod segment;
#[cfg(test)]
mod tests;
mod wire;
mod writer;

use std::collections::{BTreeSet, VecDeque};
use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use sealkv_boundary::disk::{Disk, DiskStatus, File, ReadError, Request};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

pub use folder::Folder;
pub(crate) use wire::Greeting;

use crate::stats::{JournalStats, Stats};
use crate::waker::{WakeReason, Wakers};
use crate::{StartError, Status, StatusSender, lock};
use feed::Feeds;
use fetch::Fetches;
use writer::JournalWriter;

/// With this many bytes queued, a worker blocks until the writer has caught up.
const QUEUE_LEN: usize = 64 << 20;

/// A server's data folder.
#[derive(Debug)]
pub struct DataDir {
    folder: Folder,
    queue: Mutex<Queue>,
    queued: Condvar,
    drained: Condvar,
    disk_status: Mutex<DiskStatus>,
    /// The segments that the enclave has read or made.
    known: Mutex<BTreeSet<File>>,
    receipt: Mutex<Receipt>,
    feeds: Feeds,
    fetches: Fetches,
    writes: JournalStats,
    status: StatusSender,
}

#[derive(Debug, Default)]
struct Queue {
    /// Each request's kind and payload.
    requests: VecDeque<(u64, Vec<u8>)>,
    len: usize,
    /// The writer is waiting for disk space. Workers must not block then, since they also serve reads.
    stuck: bool,
}

#[derive(Debug, Default)]
struct Receipt {
    file: Option<Arc<fs::File>>,
    /// Bytes that could not be written yet.
    unwritten: Option<Vec<u8>>,
    unsynced: bool,
}

impl DataDir {
    /// Takes the folder for this server alone. No file changes until the enclave asks.
    pub fn claim(path: &std::path::Path, status: StatusSender) -> Result<Arc<Self>, StartError> {
        let folder = Folder::claim(path)?;
        Ok(Arc::new(Self {
            disk_status: Mutex::new(DiskStatus { synced: 0, free: folder.room() }),
            folder,
            queue: Mutex::default(),
            queued: Condvar::new(),
            drained: Condvar::new(),
            known: Mutex::default(),
            receipt: Mutex::default(),
            feeds: Feeds::default(),
            fetches: Fetches::default(),
            writes: JournalStats::default(),
            status,
        }))
    }

    /// Starts the journal's writer, which reports to these workers, and the cleanup task.
    pub fn start(self: &Arc<Self>, wakers: Wakers, runtime: &Handle) -> Result<(), StartError> {
        // SAFETY: it installs no handler. A write past `ulimit -f` now fails like one to a full disk.
        unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
        let (prune, prunes) = mpsc::unbounded_channel();
        runtime.spawn(cleanup::run(Arc::clone(self), prunes));
        let files = Arc::clone(self);
        let work = move || {
            let Err(cause) = JournalWriter::new(Arc::clone(&files), wakers, prune).run();
            files.fail(&cause);
        };
        let thread = thread::Builder::new().name("disk".into());
        thread.spawn(work).map(drop).map_err(StartError::system("start a thread"))
    }

    pub fn status(&self) -> DiskStatus {
        *lock(&self.disk_status)
    }

    /// The disk's part of the statistics.
    pub fn stats(&self) -> Stats {
        let queued_bytes = lock(&self.queue).len as u64;
        Stats {
            journal_bytes: self.writes.bytes.get(),
            queued_bytes,
            syncs: self.writes.syncs.get(),
            sync_time: Duration::from_micros(self.writes.sync_micros.get()),
            disk_room: self.status().free,
            ..Stats::default()
        }
    }

    /// Makes the newest receipt durable. Until then, an older one may be what a backup finds.
    pub fn sync_receipt(&self) -> io::Result<()> {
        let mut receipt = lock(&self.receipt);
        self.write_receipt(&mut receipt)?;
        let file = receipt.file.clone().filter(|_| std::mem::take(&mut receipt.unsynced));
        drop(receipt);
        file.map_or(Ok(()), |file| file.sync_all())
    }

    /// Overwrites it in place, which is safe since it fits one sector and has its own hash.
    fn write_receipt(&self, receipt: &mut Receipt) -> io::Result<()> {
        let Some(bytes) = &receipt.unwritten else { return Ok(()) };
        let file = match &receipt.file {
            Some(file) => file,
            None => {
                let mut options = OpenOptions::new();
                let file =
                    options.write(true).create(true).open(self.folder.path_of(File::Receipt));
                receipt.file.insert(Arc::new(file?))
            }
        };
        file.write_all_at(bytes, 0)?;
        (receipt.unwritten, receipt.unsynced) = (None, true);
        Ok(())
    }

    /// The oldest request, if one comes in time.
    fn next_request(&self, timeout: Duration) -> Option<(u64, Vec<u8>)> {
        let is_empty = |queue: &mut Queue| queue.requests.is_empty();
        let waited = self.queued.wait_timeout_while(lock(&self.queue), timeout, is_empty);
        let mut queue = waited.unwrap_or_else(PoisonError::into_inner).0;
        let request = queue.requests.pop_front()?;
        if queue.len >= QUEUE_LEN {
            self.drained.notify_all();
        }
        queue.len -= request.1.len();
        Some(request)
    }

    fn set_stuck(&self, stuck: bool) {
        lock(&self.queue).stuck = stuck;
        self.drained.notify_all();
    }

    fn set_free(&self, free: u64, wakers: &Wakers) {
        let before = std::mem::replace(&mut lock(&self.disk_status).free, free);
        if (before == 0) != (free == 0) {
            let state = if free == 0 { "is full: writes are refused" } else { "has room again" };
            self.warn(format!("the disk of {} {state}", self.folder.path().display()));
        }
        // Small changes can wait for the next sync.
        if before.abs_diff(free) > before.min(free) / 16 {
            wakers[0].wake(WakeReason::Disk);
        }
    }

    fn fail(&self, cause: &io::Error) {
        let _ = self
            .status
            .send(Status::DiskFailed(format!("{}: {cause}", self.folder.path().display())));
    }

    fn warn(&self, line: String) {
        let _ = self.status.send(Status::Warning(line));
    }
}

impl Disk for DataDir {
    fn read(&self, file: File, offset: u64, into: &mut [u8]) -> Result<usize, ReadError> {
        lock(&self.known).insert(file);
        let left = self.fetches.shown_len(file).ok_or(ReadError::Missing)?.saturating_sub(offset);
        let len = (into.len() as u64).min(left) as usize;
        self.folder.read_at(file, offset, &mut into[..len]).map_err(|error| {
            let why = folder::read_error(&error);
            if why == ReadError::Failed {
                self.warn(format!("cannot read {}: {error}", self.folder.path_of(file).display()));
            }
            why
        })
    }

    fn submit(&self, request: Request<'_>) {
        match request {
            Request::Receipt(bytes) => {
                let mut receipt = lock(&self.receipt);
                receipt.unwritten = Some(bytes.into());
                // After a failure it is tried again, and reported, when it is next synced.
                return drop(self.write_receipt(&mut receipt));
            }
            Request::Fetch(fetch) => self.fetches.expect(&fetch),
            Request::StopFetching => self.fetches.show_all(),
            Request::Create(file) => drop(lock(&self.known).insert(file)),
            _ => {}
        }
        let (kind, payload) = request.encode(|kind, payload| (kind, payload.to_vec()));
        let is_long = |queue: &mut Queue| queue.len >= QUEUE_LEN && !queue.stuck;
        let waited = self.drained.wait_while(lock(&self.queue), is_long);
        let mut queue = waited.unwrap_or_else(PoisonError::into_inner);
        queue.len += payload.len();
        queue.requests.push_back((kind, payload));
        // A commit ends with a short append and then a sync. Waking the writer for the sync alone
        // saves a context switch.
        let may_wait = matches!(request, Request::Append(_)) && queue.len < 64 << 10;
        drop(queue);
        if !may_wait {
            self.queued.notify_one();
        }
    }
}
