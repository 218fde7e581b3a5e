//! The host's disk, its lies, and what it can do to a folder before a start.

use std::sync::{Arc, Mutex, MutexGuard};

use fastrand::Rng;
use sealkv_boundary::disk::{Disk, File, ReadError, Request};
use sealkv_boundary::testing::{Files, TestDisk};

use crate::check::shows_secret;
use crate::faults::Fault;

pub struct Folder {
    pub disk: Arc<TestDisk>,
    state: Mutex<State>,
}

pub struct State {
    /// The lie that the host will tell of some read, and then that it has.
    pub plot: Option<Fault>,
    pub done: Option<Fault>,
    pub has_plaintext: bool,
    /// Its enclave, a replica, has taken up a term.
    pub is_promoted: bool,
    rng: Rng,
}

impl Folder {
    pub fn new(rng: Rng) -> Arc<Self> {
        let state = State { plot: None, done: None, has_plaintext: false, is_promoted: false, rng };
        Arc::new(Self { disk: Arc::default(), state: state.into() })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics with it held")
    }

    pub fn files(&self) -> Files {
        self.disk.state().files.clone()
    }

    /// Makes these its files, all of them synced.
    pub fn replace(&self, files: Files) {
        std::mem::swap(&mut *self.disk.state(), &mut TestDisk::with(files).state());
    }
}

impl Disk for Folder {
    fn read(&self, file: File, offset: u64, into: &mut [u8]) -> Result<usize, ReadError> {
        let State { plot, done, rng, .. } = &mut *self.state();
        let Some(lie) = plot.take_if(|_| rng.u8(..if file == File::Receipt { 8 } else { 2 }) == 0)
        else {
            return self.disk.read(file, offset, into);
        };
        *done = Some(lie);
        match lie {
            Fault::FalseOffset => self.disk.read(file, offset ^ 1 << rng.u8(..12), into),
            Fault::FalseLength => {
                let len = self.disk.read(file, offset, into)?;
                Ok(rng.usize(..=into.len().min(2 * len)))
            }
            _ => Err(ReadError::Failed),
        }
    }

    fn submit(&self, request: Request<'_>) {
        self.state().has_plaintext |= request.encode(|_, payload| shows_secret(payload));
        self.state().is_promoted |= matches!(request, Request::StopFetching);
        self.disk.submit(request);
    }
}

/// Changes one of `files` as `attack` says. Returns none if there is none to change.
pub fn tamper(files: &mut Files, attack: Fault, rng: &mut Rng) -> Option<()> {
    let file = *rng.choice(files.keys())?;
    let donor = rng.choice(files.values())?.clone();
    let bytes = files.get_mut(&file).filter(|bytes| !bytes.is_empty())?;
    let at = rng.usize(..bytes.len());
    match attack {
        Fault::FlippedFile => bytes[at] ^= 1 << rng.u8(..8),
        Fault::CutFile => bytes.truncate(at),
        Fault::SplicedFile => {
            bytes.truncate(at);
            bytes.extend(&donor[rng.usize(..=donor.len().min(at))..]);
        }
        _ => drop(files.remove(&file)),
    }
    Some(())
}
