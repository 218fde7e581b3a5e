//! A replica's side of copying: a thread that writes what the primary's host sends.
//!
//! That host may be hostile. The enclave verifies every byte, and this only keeps it from changing
//! what the enclave has verified: it writes only from the place that the enclave asked for, and each byte
//! once. From that place on, the enclave is shown only what it has written and synced.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, OpenOptions};
use std::io::{self, BufReader, ErrorKind, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use sealkv_boundary::disk::{Copied, Fetch, File};
use sealkv_boundary::exchange::{Event, Frames};

use super::DataDir;
use super::segment::{Segment, sync_failed};
use super::wire::{Frame, Greeting, PIECE_LEN, is_later};
use crate::lock;
use crate::waker::{WakeReason, Wakers};

/// For connecting, and for silence.
const TIMEOUT: Duration = Duration::from_secs(2);
/// Progress is reported, and room on the disk checked, after this many bytes with no mark.
const REPORT_LEN: u64 = 4 << 20;

#[derive(Debug, Default)]
pub struct Fetches {
    /// The number of the fetch that may write. It is held during each write, so an older fetch changes
    /// nothing once a newer one has begun.
    current: Mutex<Option<u64>>,
    report: Mutex<Report>,
    shown: Mutex<Option<Shown>>,
    /// Why the last fetch ended, so that a lasting cause is logged once.
    cause: Mutex<String>,
}

/// What may be read of the segments that a fetch could still write.
#[derive(Debug)]
struct Shown {
    number: u64,
    first: File,
    lens: BTreeMap<File, u64>,
}

#[derive(Debug, Default)]
struct Report {
    number: u64,
    bytes: u64,
    has_ended: bool,
    mark: Vec<u8>,
}

struct Fetcher {
    files: Arc<DataDir>,
    wakers: Wakers,
    worker: usize,
    number: u64,
    greeting: Greeting,
    bytes: u64,
    /// The segments that it has begun, and the last of them. That is opened with its first bytes.
    begun: BTreeSet<File>,
    place: (File, u64),
    segment: Option<Segment>,
}

/// Why a fetch has ended.
enum End {
    Replaced,
    Broken(io::Error),
    DiskFailed(io::Error),
}

impl Fetches {
    /// Hides all that this fetch could write. Call it before the enclave reads again.
    pub fn expect(&self, &Fetch { number, file, offset, .. }: &Fetch<'_>) {
        *lock(&self.shown) = Some(Shown { number, first: file, lens: [(file, offset)].into() });
    }

    /// For an enclave that has been promoted, and has nothing more to verify.
    pub fn show_all(&self) {
        *lock(&self.shown) = None;
    }

    /// How much of a file may be read, if any.
    pub fn shown_len(&self, file: File) -> Option<u64> {
        match &*lock(&self.shown) {
            Some(it) if file == it.first || is_later(file, it.first) => it.lens.get(&file).copied(),
            _ => Some(u64::MAX),
        }
    }
}

impl DataDir {
    /// Starts to copy, in place of any earlier fetch.
    pub(super) fn fetch(self: &Arc<Self>, fetch: Fetch<'_>, wakers: &Wakers) -> io::Result<()> {
        let Fetch { number, worker, file, offset, source, pass } = fetch;
        self.stop_fetching()?;
        *lock(&self.fetches.current) = Some(number);
        *lock(&self.fetches.report) = Report { number, ..Report::default() };
        let fetcher = Fetcher {
            files: Arc::clone(self),
            wakers: Arc::clone(wakers),
            worker: worker as usize % wakers.len(),
            number,
            greeting: Greeting { pass, file, offset },
            bytes: 0,
            begun: BTreeSet::new(),
            place: (file, offset),
            segment: None,
        };
        let source = source.to_owned();
        thread::Builder::new().name("fetch".into()).spawn(move || fetcher.run(&source)).map(drop)
    }

    /// Ends any fetch, and syncs what it or an earlier process may have left unsynced.
    pub(super) fn stop_fetching(&self) -> io::Result<()> {
        *lock(&self.fetches.current) = None;
        let known = lock(&self.known).clone();
        for file in known.into_iter().filter_map(|it| fs::File::open(self.folder.path_of(it)).ok())
        {
            file.sync_data().map_err(sync_failed)?;
        }
        self.folder.sync().map_err(sync_failed)
    }

    /// Adds the event that says how far the last fetch has come.
    pub fn report_copied(&self, events: &mut Frames) {
        let Report { number, bytes, has_ended, ref mark } = *lock(&self.fetches.report);
        events.event(Event::Copied(Copied { number, bytes, has_ended, mark }));
    }
}

impl Fetcher {
    fn run(mut self, source: &str) {
        let Err(end) = self.copy(source);
        lock(&self.files.fetches.shown).take_if(|shown| shown.number == self.number);
        self.report(|report| report.has_ended = true);
        match end {
            End::Replaced => {}
            End::DiskFailed(cause) => self.files.fail(&cause),
            End::Broken(cause) => {
                let cause = match cause.kind() {
                    ErrorKind::UnexpectedEof => "it closed the connection".into(),
                    ErrorKind::WouldBlock => "it has gone silent".into(),
                    _ => cause.to_string(),
                };
                let line = format!("cannot copy the journal from {source}: {cause}");
                if std::mem::replace(&mut *lock(&self.files.fetches.cause), line.clone()) != line {
                    self.files.warn(line);
                }
            }
        }
    }

    fn copy(&mut self, source: &str) -> Result<std::convert::Infallible, End> {
        let mut stream =
            BufReader::with_capacity(PIECE_LEN, self.dial(source).map_err(End::Broken)?);
        let (files, mut buffer, mut is_synced) = (Arc::clone(&self.files), Vec::new(), true);
        let mut mark = Vec::new();
        loop {
            let frame = Frame::read(&mut stream, &mut buffer).map_err(End::Broken)?;
            let current = lock(&files.fetches.current);
            (*current == Some(self.number)).then_some(()).ok_or(End::Replaced)?;
            match frame {
                Frame::Segment(file) => self.begin(file)?,
                Frame::Bytes(bytes) => {
                    self.append(bytes).map_err(End::Broken)?;
                    is_synced = false;
                }
                Frame::Mark(new) => {
                    if let Some(segment) = self.segment.as_mut().filter(|_| !is_synced) {
                        segment.sync(&files).map_err(End::DiskFailed)?;
                    }
                    is_synced = true;
                    self.show();
                    if mark != new {
                        mark = new.into();
                        lock(&files.fetches.cause).clear();
                        self.report(|report| report.mark.clone_from(&mark));
                    }
                }
            }
        }
    }

    fn dial(&self, source: &str) -> io::Result<TcpStream> {
        let mut outcome = Err(io::Error::other("the name has no address"));
        for address in source.to_socket_addrs()? {
            outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, TIMEOUT));
        }
        let mut stream = outcome?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.write_all(&self.greeting.encode()).map(|()| stream)
    }

    fn begin(&mut self, file: File) -> Result<(), End> {
        if !is_later(file, self.greeting.file) || !self.begun.insert(file) {
            return Err(End::Broken(io::Error::other("it sent a segment that was not asked for")));
        }
        if let Some(old) = &mut self.segment {
            old.close(&self.files).map_err(End::DiskFailed)?;
        }
        self.show();
        (self.place, self.segment) = ((file, 0), None);
        Ok(())
    }

    /// Lets the enclave read the last segment, which has been synced.
    fn show(&self) {
        let mut shown = lock(&self.files.fetches.shown);
        if let Some((shown, segment)) = shown.as_mut().zip(self.segment.as_ref())
            && shown.number == self.number
        {
            shown.lens.insert(self.place.0, segment.len);
        }
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let before = self.bytes;
        self.bytes += bytes.len() as u64;
        if self.files.status().free == 0 {
            return Err(io::Error::other("this host's disk is full"));
        } else if before / REPORT_LEN < self.bytes / REPORT_LEN {
            self.report(|_| ());
            self.files.set_free(self.files.folder.room(), &self.wakers);
        }
        let segment = match self.segment.take() {
            Some(segment) => segment,
            None => {
                let (file, offset) = self.place;
                lock(&self.files.known).insert(file);
                let mut options = OpenOptions::new();
                let opened = options.write(true).create(true).open(self.files.folder.path_of(file));
                Segment::at(opened?, offset)?
            }
        };
        self.segment.insert(segment).append(bytes, &self.files)
    }

    fn report(&self, change: impl FnOnce(&mut Report)) {
        let mut report = lock(&self.files.fetches.report);
        if report.number == self.number {
            report.bytes = self.bytes;
            change(&mut report);
            self.wakers[self.worker].wake(WakeReason::Copied);
        }
    }
}
