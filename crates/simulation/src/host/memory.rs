//! Untrusted memory, which is searched for plaintext and forged on request.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard};

use fastrand::Rng;
use sealkv_boundary::memory::{
    CHUNK_LEN, Chunk, ChunkGate, ChunkSource, PageSet, Refused, WORD_LEN,
};
use sealkv_boundary::testing::{Access, Span, TestMemory};

use crate::check::shows_secret;
use crate::faults::Fault;
use crate::{Checked, Violation};

const LEN: u64 = CHUNK_LEN as u64;
/// Where the enclave is said to lie. Honest chunks follow it, end to end.
const ENCLAVE: Range<u64> = 4 * LEN..8 * LEN;

pub struct Memory {
    pub chunks: Arc<TestMemory>,
    state: Arc<Mutex<State>>,
}

pub struct State {
    /// What the host will do at the next chance, and what it has done since it was last asked.
    pub plot: Option<Fault>,
    pub done: Vec<Fault>,
    /// The enclave has copied in bytes other than those that it wrote.
    pub was_deceived: bool,
    pub has_refused: bool,
    is_pristine: bool,
    violation: Option<Violation>,
    gate: ChunkGate,
    /// The last write, which is searched once it is done.
    unsearched: Option<Span>,
    /// Each span that was written, and what it held before, if that too was written.
    earlier: BTreeMap<Span, Option<Vec<u8>>>,
    /// What was overwritten since a rollback was plotted.
    undo: Vec<(usize, Vec<u8>)>,
    rng: Rng,
}

impl Memory {
    /// Only a hostile host keeps old bytes.
    pub fn new(rng: Rng, is_hostile: bool) -> Arc<Self> {
        let state = Arc::new(Mutex::new(State {
            plot: None,
            done: Vec::new(),
            was_deceived: false,
            has_refused: false,
            is_pristine: true,
            violation: None,
            gate: ChunkGate::new(ENCLAVE),
            unsearched: None,
            earlier: BTreeMap::new(),
            undo: Vec::new(),
            rng,
        }));
        let memory = Self { chunks: TestMemory::new(), state: state.clone() };
        memory.chunks.watch(move |chunks, access, span| {
            let mut state = state.lock().expect("nothing panics with it held");
            state.search(chunks);
            match access {
                Access::Read => state.forge(chunks, span),
                Access::Write if is_hostile => state.remember(chunks, span),
                Access::Write => {}
            }
            state.unsearched = (access == Access::Write).then_some(span);
        });
        Arc::new(memory)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics with it held")
    }

    /// Call it after each turn.
    pub fn check(&self) -> Checked {
        let mut state = self.state();
        state.search(&self.chunks);
        state.violation.take().map_or(Ok(()), Err)
    }
}

impl ChunkSource for Memory {
    fn chunk(&self) -> Result<Chunk, Refused> {
        let (state, count) = (&mut *self.state(), self.chunks.chunks());
        let is_for_now =
            |plot: &mut _| matches!(plot, Fault::OverlappingChunk | Fault::AliasedChunk);
        let plot = state.plot.take_if(|plot| count > 0 && is_for_now(plot));
        state.done.extend(plot);
        let fresh = ENCLAVE.end + count as u64 * LEN;
        let chunk = match plot {
            Some(Fault::OverlappingChunk) => {
                let word = WORD_LEN as u64;
                let start = state.rng.u64((ENCLAVE.start - LEN) / word + 1..fresh / word) * word;
                if state.gate.admit(start).is_ok() {
                    state.violation = Some(format!("the chunk at {start:#x} overlaps, and passed"));
                }
                Err(Refused)
            }
            // The host owns the page tables, so no check of addresses can see this.
            Some(_) => {
                state.is_pristine = false;
                Ok(self.chunks.alias(state.rng.usize(..count)))
            }
            None => self.chunks.chunk().and_then(|chunk| state.gate.admit(fresh).map(|()| chunk)),
        };
        chunk.inspect_err(|_| state.has_refused = true)
    }

    fn set_unused(&self, chunk: &Chunk, pages: PageSet) {
        self.chunks.set_unused(chunk, pages);
    }

    fn observe(&self, access: Access, words: &[AtomicU64]) {
        self.chunks.observe(access, words);
    }
}

impl State {
    fn search(&mut self, chunks: &TestMemory) {
        if let Some(span) = self.unsearched.take().filter(|&span| shows_secret(&chunks.peek(span)))
        {
            self.violation = Some(format!("plaintext was written to memory, at {span:?}"));
        }
    }

    fn remember(&mut self, chunks: &TestMemory, span: Span) {
        self.earlier.entry(span).and_modify(|old| *old = Some(chunks.peek(span))).or_default();
        if self.plot == Some(Fault::RolledBackMemory) {
            self.undo.push((span.offset, chunks.peek(span)));
        }
    }

    /// Carries out the plot, if this read is a chance to.
    fn forge(&mut self, chunks: &TestMemory, read: Span) {
        // Not always the first, or it would seldom be any but a command's first.
        let Some(plot) = self.plot.filter(|_| self.rng.u8(..4) == 0) else { return };
        let genuine = chunks.peek(read);
        let mut spans = self.earlier.keys().copied();
        let forgeries = match plot {
            Fault::FlippedRead => vec![self.flipped(chunks, read)],
            Fault::FlippedMemory => {
                let span = self.rng.choice(spans).unwrap_or(read);
                vec![self.flipped(chunks, span)]
            }
            Fault::ReplayedRead => {
                let old = self.earlier.get(&read).cloned().flatten();
                Vec::from_iter(old.map(|old| (read.offset, old)))
            }
            Fault::MovedRead => {
                let other = spans.find(|&other| other.len == read.len && other != read);
                Vec::from_iter(other.map(|other| (read.offset, chunks.peek(other))))
            }
            Fault::RolledBackMemory => std::mem::take(&mut self.undo),
            _ => return,
        };
        if forgeries.is_empty() {
            return;
        }
        forgeries.iter().rev().for_each(|(offset, bytes)| chunks.poke(*offset, bytes));
        // A second forgery could undo a first.
        self.was_deceived |= std::mem::take(&mut self.is_pristine) && chunks.peek(read) != genuine;
        self.done.extend(self.plot.take());
    }

    fn flipped(&mut self, chunks: &TestMemory, span: Span) -> (usize, Vec<u8>) {
        let mut bytes = chunks.peek(span);
        bytes[self.rng.usize(..span.len)] ^= 1 << self.rng.u8(..8);
        (span.offset, bytes)
    }
}
