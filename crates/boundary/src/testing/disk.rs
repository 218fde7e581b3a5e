//! A disk in memory, which does each request only when it is told to, and can lose power.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};

use crate::disk::{Copied, Disk, DiskStatus, File, Pass, ReadError, Request};

/// The contents of a data folder.
pub type Files = BTreeMap<File, Vec<u8>>;

/// One run of a host's disk.
#[derive(Default)]
pub struct TestDisk(Mutex<DiskState>);

/// What a test can see and change of a [`TestDisk`].
#[derive(Default)]
pub struct DiskState {
    /// What a reader sees.
    pub files: Files,
    /// No request that needs space is done, and reports say so.
    pub full: bool,
    /// Every read fails.
    pub unreadable: bool,
    /// A sync is reported as done, and is not.
    pub skips_syncs: bool,
    /// The copying that its enclave has asked for.
    pub fetch: Option<Fetching>,
    /// How much of each file is synced. A file that is not here may vanish.
    durable: BTreeMap<File, usize>,
    queue: VecDeque<(u64, Vec<u8>)>,
    known: BTreeSet<File>,
    newest: Option<File>,
    /// The passes that it feeds, and the last mark.
    passes: Vec<Pass>,
    mark: Option<Vec<u8>>,
    synced: u64,
    reported: Option<DiskStatus>,
}

/// A fetch that is under way.
pub struct Fetching {
    /// The address that it is from.
    pub source: String,
    /// What the enclave is told.
    pub has_ended: bool,
    /// The same.
    pub mark: Vec<u8>,
    number: u64,
    pass: Pass,
    first: File,
    /// How far each file has been copied.
    lens: BTreeMap<File, usize>,
    reported: Option<(u64, bool, Vec<u8>)>,
}

impl TestDisk {
    /// A disk that durably holds `files`.
    pub fn with(files: Files) -> Arc<Self> {
        let durable = files.iter().map(|(&file, bytes)| (file, bytes.len())).collect();
        Arc::new(Self(Mutex::new(DiskState { files, durable, ..DiskState::default() })))
    }

    /// Its state.
    pub fn state(&self) -> MutexGuard<'_, DiskState> {
        self.0.lock().expect("no test has panicked")
    }
}

impl DiskState {
    /// Does the oldest request. Returns false if there is none that can be done.
    pub fn step(&mut self) -> bool {
        let full = self.full;
        let Some((kind, payload)) = self.queue.pop_front_if(|_| !full) else { return false };
        match Request::decode(kind, &payload).expect("it was encoded here") {
            Request::Create(file) => {
                assert!(self.files.insert(file, Vec::new()).is_none(), "{file} is made twice");
                self.newest = Some(file);
            }
            Request::Append(bytes) => {
                let newest = self.newest.and_then(|file| self.files.get_mut(&file));
                newest.expect("a segment is open").extend(bytes);
            }
            Request::Sync { ticket, mark, .. } => {
                self.sync();
                (self.synced, self.mark) = (ticket, Some(mark.into()));
            }
            Request::Feed { passes, mark } => {
                self.passes = passes.into();
                self.mark.get_or_insert(mark.into());
            }
            Request::Fetch(fetch) => {
                self.fetch = Some(Fetching {
                    source: fetch.source.into(),
                    has_ended: false,
                    mark: Vec::new(),
                    number: fetch.number,
                    pass: fetch.pass,
                    first: fetch.file,
                    lens: [(fetch.file, fetch.offset as usize)].into(),
                    reported: None,
                })
            }
            Request::StopFetching => {
                self.fetch = None;
                self.sync();
            }
            Request::Prune(before) => self.files.retain(|file, _| match file {
                File::Segment(first, _) => *first >= before && self.known.contains(file),
                File::Receipt => true,
            }),
            Request::Receipt(_) => unreachable!("receipts are not queued"),
        }
        true
    }

    /// Copies what `source` has for the fetch that is under way, and passes it through `carry`. With
    /// no source, or one that does not feed it, the fetch ends.
    pub fn copy_from(&mut self, source: Option<&Self>, mut carry: impl FnMut(&mut [u8])) {
        let Some(fetch) = self.fetch.as_mut().filter(|it| !it.has_ended) else { return };
        let Some(source) = source.filter(|it| it.passes.contains(&fetch.pass) && !self.full) else {
            return fetch.has_ended = true;
        };
        let File::Segment(first, _) = fetch.first else { panic!("only segments are fetched") };
        for (&file, bytes) in source.files.range(File::Segment(first, 0)..) {
            let (len, own) =
                (fetch.lens.entry(file).or_default(), self.files.entry(file).or_default());
            if *len < bytes.len() {
                own.resize(own.len().max(bytes.len()), 0);
                own[*len..bytes.len()].copy_from_slice(&bytes[*len..]);
                carry(&mut own[*len..bytes.len()]);
                *len = bytes.len();
            }
            self.known.insert(file);
        }
        fetch.mark = source.mark.clone().unwrap_or_default();
        self.sync();
    }

    /// The report on the fetch, if it has changed since the last.
    pub fn copy_news(&mut self) -> Option<Copied<'_>> {
        let Fetching { has_ended, mark, number, lens, reported, .. } = self.fetch.as_mut()?;
        let (bytes, has_ended) = (lens.values().sum::<usize>() as u64, *has_ended);
        let is_news = reported.replace((bytes, has_ended, mark.clone())) != *reported;
        is_news.then_some(Copied { number: *number, bytes, has_ended, mark })
    }

    fn sync(&mut self) {
        if !self.skips_syncs {
            self.durable = self.files.iter().map(|(&file, it)| (file, it.len())).collect();
        }
    }

    /// Whether any request waits.
    pub fn is_busy(&self) -> bool {
        !self.queue.is_empty()
    }

    /// The report, if it has changed since the last.
    pub fn news(&mut self) -> Option<DiskStatus> {
        let report = DiskStatus { synced: self.synced, free: if self.full { 0 } else { 1 << 40 } };
        (self.reported.replace(report) != Some(report)).then_some(report)
    }

    /// What is left after a loss of power. `below` picks a number under its argument: what is not
    /// synced is kept, dropped, cut short or torn.
    pub fn after_power_loss(&self, mut below: impl FnMut(usize) -> usize) -> Files {
        let mut files = self.files.clone();
        files.retain(|file, bytes| {
            let durable = self.durable.get(file).filter(|_| *file != File::Receipt);
            let safe = durable.copied().unwrap_or(0).min(bytes.len());
            let cut = safe + below(bytes.len() - safe + 1);
            match below(4) {
                0 => bytes.truncate(safe),
                1 => bytes.truncate(cut),
                2 => bytes[safe..cut].fill(0),
                _ => {}
            }
            durable.is_some() || below(3) > 0
        });
        files
    }
}

impl Disk for TestDisk {
    fn read(&self, file: File, offset: u64, into: &mut [u8]) -> Result<usize, ReadError> {
        let mut state = self.state();
        if state.unreadable {
            return Err(ReadError::Failed);
        }
        state.known.insert(file);
        let bytes = state.files.get(&file).ok_or(ReadError::Missing)?;
        let rest = bytes.get(offset as usize..).unwrap_or_default();
        let len = rest.len().min(into.len()).min(crate::disk::MAX_LEN);
        into[..len].copy_from_slice(&rest[..len]);
        Ok(len)
    }

    fn submit(&self, request: Request<'_>) {
        let mut state = self.state();
        match request {
            Request::Receipt(bytes) => {
                return drop(state.files.insert(File::Receipt, bytes.into()));
            }
            Request::Create(file) => drop(state.known.insert(file)),
            _ => {}
        }
        request.encode(|kind, payload| state.queue.push_back((kind, payload.into())));
    }
}
