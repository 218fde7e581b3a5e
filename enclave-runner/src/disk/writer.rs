//! The thread that writes the journal.
//!
//! Every call that it makes blocks, and commits wait for it. So it is a thread that workers wake
//! directly: a task would put a hand-off to tokio's blocking pool before and after each sync.
//!
//! A write that fails for lack of space is retried until it succeeds. Any other failure is fatal.

use std::convert::Infallible;
use std::fs::OpenOptions;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use sealkv_boundary::disk::{File, Request};
use tokio::sync::mpsc::UnboundedSender;

use super::DataDir;
use super::segment::{RESERVE, Segment};
use crate::lock;
use crate::waker::{WakeReason, Wakers};

/// How often the free space is checked, and a write that found none is retried.
const SPACE_CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub struct JournalWriter {
    files: Arc<DataDir>,
    wakers: Wakers,
    segment: Option<(File, Segment)>,
    space_checked: Instant,
    /// The bytes appended since then.
    appended: u64,
    /// Passes [`Request::Prune`] on to the cleanup task.
    prune: UnboundedSender<u64>,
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
                self.files.set_free(self.files.folder.room(), &self.wakers);
            }
        }
    }

    fn execute(&mut self, request: Request<'_>) -> io::Result<()> {
        match request {
            Request::Create(name) => {
                self.segment.take().map_or(Ok(()), |(_, mut old)| old.close(&self.files))?;
                // First, so that no feed takes the new file for one that is complete.
                self.files.feeds.note_written(name, 0);
                let path = self.files.folder.path_of(name);
                let file =
                    self.retry(|| OpenOptions::new().write(true).create_new(true).open(&path))?;
                self.segment = Some((name, Segment::at(file, 0)?));
            }
            Request::Append(bytes) => {
                let (name, mut segment) = self.segment.take().ok_or(ErrorKind::InvalidInput)?;
                self.retry(|| segment.append(bytes, &self.files))?;
                self.files.feeds.note_written(name, segment.len);
                self.segment = Some((name, segment));
                self.appended += bytes.len() as u64;
            }
            Request::Sync { ticket, worker, mark } => {
                self.files.feeds.note_mark(mark);
                self.segment.iter_mut().try_for_each(|(_, segment)| segment.sync(&self.files))?;
                lock(&self.files.disk_status).synced = ticket;
                self.wakers[worker as usize % self.wakers.len()].wake(WakeReason::Disk);
            }
            Request::Prune(before) => self.prune.send(before).map_err(io::Error::other)?,
            Request::Feed { passes, mark } => self.files.feeds.admit(passes, mark),
            Request::Fetch(fetch) => self.files.fetch(fetch, &self.wakers)?,
            Request::StopFetching => self.files.stop_fetching()?,
            Request::Receipt(_) => {}
        }
        Ok(())
    }

    fn retry<T>(&self, mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        let mut result = attempt();
        if result.as_ref().is_err_and(is_shortage) {
            self.files.set_free(0, &self.wakers);
            self.files.set_stuck(true);
            while result.as_ref().is_err_and(is_shortage) {
                thread::sleep(SPACE_CHECK_INTERVAL);
                result = attempt();
            }
            self.files.set_stuck(false);
        }
        result
    }
}

/// Whether the error is a lack of space or of descriptors, which may be temporary.
fn is_shortage(error: &io::Error) -> bool {
    use libc::{EDQUOT, EFBIG, EMFILE, ENFILE, ENOSPC};
    matches!(error.raw_os_error(), Some(ENOSPC | EDQUOT | EFBIG | EMFILE | ENFILE))
}
