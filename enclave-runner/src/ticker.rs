//! The thread that moves the enclave's [`Ticker`], and rests while no worker has anything to do.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use sealkv_boundary::memory::CHUNK_LEN;
use sealkv_boundary::ticker::Ticker;

use crate::{StartError, memory};

const PERIOD: Duration = Duration::from_millis(1);
/// If this thread is kept waiting, whichever command runs next must not get all the blame.
const LONGEST_STEP: Duration = Duration::from_millis(4);
/// After this many periods with no turn, it rests.
const IDLE_PERIODS: usize = 8;

pub struct Clockwork {
    pub ticker: Ticker,
    /// How many workers are in a turn.
    turning: AtomicUsize,
    has_turned: AtomicBool,
    is_resting: AtomicBool,
    thread: OnceLock<Thread>,
}

impl Clockwork {
    pub fn start() -> Result<Arc<Self>, StartError> {
        // The enclave checks a whole chunk before it reads any of it.
        let start = memory::anonymous(CHUNK_LEN).map_err(StartError::system("map memory"))?;
        // SAFETY: the mapping is aligned, zeroed and never unmapped, and only used atomically.
        let ticker = Ticker(unsafe { AtomicU64::from_ptr(memory::pointer(start).cast()) });
        let clockwork = Arc::new(Self {
            ticker,
            turning: 0.into(),
            has_turned: false.into(),
            is_resting: false.into(),
            thread: OnceLock::new(),
        });
        let own = Arc::clone(&clockwork);
        let thread = thread::Builder::new().name("ticker".into()).spawn(move || own.run());
        let thread = thread.map_err(StartError::system("start a thread"))?;
        clockwork.thread.get_or_init(|| thread.thread().clone());
        Ok(clockwork)
    }

    pub fn address(&self) -> u64 {
        self.ticker.0.as_ptr().expose_provenance() as u64
    }

    pub fn begin_turn(&self) {
        self.turning.fetch_add(1, SeqCst);
        self.has_turned.store(true, Relaxed);
        if self.is_resting.load(SeqCst) && self.is_resting.swap(false, SeqCst) {
            self.thread.get().inspect(|thread| thread.unpark());
        }
    }

    pub fn end_turn(&self) {
        self.turning.fetch_sub(1, SeqCst);
    }

    fn run(&self) {
        loop {
            let (mut last, mut idle) = (Instant::now(), 0);
            while idle < IDLE_PERIODS {
                thread::sleep(PERIOD);
                let step = std::mem::replace(&mut last, Instant::now()).elapsed();
                self.ticker.0.fetch_add(step.min(LONGEST_STEP).as_micros() as u64, Relaxed);
                let is_used = self.has_turned.swap(false, Relaxed) || self.turning.load(SeqCst) > 0;
                idle = if is_used { 0 } else { idle + 1 };
            }
            self.is_resting.store(true, SeqCst);
            if self.turning.load(SeqCst) == 0 {
                thread::park();
            }
        }
    }
}
