//! The thread that writes the journal.
//!
//! Every call that it makes blocks, and commits wait for it. So it is a thread that workers wake
//! directly: a task would put a hand-off to tokio's blocking pool before and after each sync.
//!
//! A write that fails for lack of space is retried until it succeeds. Any other failure is fatal, as
//! is every failed sync: the kernel may have dropped the dirty pages, and reports that only once.

use std::convert::Infallible;
use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use sealkv_boundary::disk::Request;
use tokio::sync::mpsc::UnboundedSender;

use super::DataDir;
use crate::lock;
use crate::waker::{WakeReason, Wakers};

/// How often the free space is checked, and a write that found none is retried.
const SPACE_CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// Blocks are preallocated this far ahead, so that writes in flight succeed even if another program
/// fills the disk. The file is as long as they are, so that most syncs need not write its length.
const RESERVE: u64 = 1 << 20;

pub struct JournalWriter {
    files: Arc<DataDir>,
    wakers: Wakers,
    segment: Option<Segment>,
    space_checked: Instant,
    /// The bytes appended since then.
    appended: u64,
    /// Passes [`Request::Prune`] on to the cleanup task.
    prune: UnboundedSender<u64>,
}

struct Segment {
    file: fs::File,
    len: u64,
    reserved: u64,
    /// Whether the folder's entry for it is durable.
    is_listed: bool,
}

impl JournalWriter {
    pub fn new(files: Arc<DataDir>, wakers: Wakers, prune: UnboundedSender<u64>) -> Self {
        Self { files, wakers, segment: None, space_checked: Instant::now(), appended: 0, prune }
    }

    /// Returns only on failure.
    pub fn run(mut self) -> io::Result<Infallible> {
        self.wakers[0].wake(WakeReason::Disk);
        loop {
            if let Some((kind, payload)) = self.files.next_request(SPACE_CHECK_INTERVAL) {
                self.execute(Request::decode(kind, &payload).ok_or(ErrorKind::InvalidInput)?)?;
            }
            if self.space_checked.elapsed() >= SPACE_CHECK_INTERVAL || self.appended >= RESERVE / 4
            {
                (self.space_checked, self.appended) = (Instant::now(), 0);
                self.set_free(self.files.folder.room());
            }
        }
    }

    fn execute(&mut self, request: Request<'_>) -> io::Result<()> {
        match request {
            Request::Create(name) => {
                self.sync()?;
                // This frees the old segment's padding.
                self.segment.take().map(|old| old.file.set_len(old.len));
                let path = self.files.folder.path_of(name);
                let file =
                    self.retry(|| OpenOptions::new().write(true).create_new(true).open(&path))?;
                self.segment = Some(Segment { file, len: 0, reserved: 0, is_listed: false });
            }
            Request::Append(bytes) => {
                let mut segment = self.segment.take().ok_or(ErrorKind::InvalidInput)?;
                self.retry(|| segment.file.write_all_at(bytes, segment.len))?;
                segment.len += bytes.len() as u64;
                self.files.writes.bytes.add(bytes.len() as u64);
                segment.reserve();
                (self.segment, self.appended) = (Some(segment), self.appended + bytes.len() as u64);
            }
            Request::Sync { ticket, worker } => {
                self.sync()?;
                lock(&self.files.disk_status).synced = ticket;
                self.wakers[worker as usize % self.wakers.len()].wake(WakeReason::Disk);
            }
            Request::Prune(before) => self.prune.send(before).map_err(io::Error::other)?,
            Request::Receipt(_) => {}
        }
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        let Some(segment) = &mut self.segment else { return Ok(()) };
        let failed = |cause| io::Error::other(format!("fsync failed: {cause}"));
        let began = Instant::now();
        segment.file.sync_data().map_err(failed)?;
        self.files.writes.syncs.add(1);
        self.files.writes.sync_micros.add(began.elapsed().as_micros() as u64);
        if !std::mem::replace(&mut segment.is_listed, true) {
            self.files.folder.sync().map_err(failed)?;
        }
        Ok(())
    }

    fn retry<T>(&self, mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        let mut result = attempt();
        if result.as_ref().is_err_and(is_shortage) {
            self.set_free(0);
            self.files.set_stuck(true);
            while result.as_ref().is_err_and(is_shortage) {
                thread::sleep(SPACE_CHECK_INTERVAL);
                result = attempt();
            }
            self.files.set_stuck(false);
        }
        result
    }

    fn set_free(&self, free: u64) {
        let before = std::mem::replace(&mut lock(&self.files.disk_status).free, free);
        if (before == 0) != (free == 0) {
            let state = if free == 0 { "is full: writes are refused" } else { "has room again" };
            self.files.warn(format!("the disk of {} {state}", self.files.folder.path().display()));
        }
        // Small changes can wait for the next sync.
        if before.abs_diff(free) > before.min(free) / 16 {
            self.wakers[0].wake(WakeReason::Disk);
        }
    }
}

impl Segment {
    fn reserve(&mut self) {
        if self.len + RESERVE / 2 > self.reserved {
            // SAFETY: the descriptor is open. A failure only loses the preallocation.
            unsafe { libc::fallocate(self.file.as_raw_fd(), 0, self.len as i64, RESERVE as i64) };
            self.reserved = self.len + RESERVE;
        }
    }
}

/// Whether the error is a lack of space or of descriptors, which may be temporary.
fn is_shortage(error: &io::Error) -> bool {
    use libc::{EDQUOT, EFBIG, EMFILE, ENFILE, ENOSPC};
    matches!(error.raw_os_error(), Some(ENOSPC | EDQUOT | EFBIG | EMFILE | ENFILE))
}
