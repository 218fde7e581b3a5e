//! Untrusted memory that a test can limit, watch and corrupt, and a disk likewise.

mod disk;
mod seals;

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

pub use crate::memory::Access;
use crate::memory::{
    CHUNK_LEN, Chunk, ChunkSource, PAGE_LEN, PageSet, Refused, WORD_LEN, copy_in, copy_out,
};
pub use disk::{DiskState, Fetching, Files, TestDisk};
pub use seals::{Seals, count_seals, note_seal};

/// Where an access falls. Offsets count through the chunks in the order they were handed out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    /// The first byte.
    pub offset: usize,
    /// The number of bytes.
    pub len: usize,
}

type Observer = Box<dyn FnMut(&TestMemory, Access, Span) + Send>;

/// A host's memory, under the control of a test.
pub struct TestMemory {
    chunks: Mutex<Vec<Chunk>>,
    limit: AtomicUsize,
    observer: Mutex<Option<Observer>>,
}

impl TestMemory {
    /// Memory with no limit and no observer.
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            chunks: Mutex::default(),
            limit: usize::MAX.into(),
            observer: Mutex::default(),
        })
    }

    /// Refuses to hand out more than `chunks` in all.
    pub fn limit(&self, chunks: usize) {
        self.limit.store(chunks, Ordering::Relaxed);
    }

    /// How many chunks were handed out.
    pub fn chunks(&self) -> usize {
        self.chunks.lock().unwrap().len()
    }

    /// A chunk that was handed out before, as if the host had mapped it at a second address.
    pub fn alias(&self, number: usize) -> Chunk {
        self.chunks.lock().unwrap()[number].clone()
    }

    /// Calls `observer` before every access from now on.
    pub fn watch(&self, observer: impl FnMut(&Self, Access, Span) + Send + 'static) {
        *self.observer.lock().unwrap() = Some(Box::new(observer));
    }

    /// The bytes in `span`.
    pub fn peek(&self, span: Span) -> Vec<u8> {
        let mut bytes = vec![0; span.len];
        self.at(span.offset, |words| copy_in(words, &mut bytes));
        bytes
    }

    /// Overwrites whole words at `offset`.
    pub fn poke(&self, offset: usize, bytes: &[u8]) {
        self.at(offset, |words| copy_out(bytes, words));
    }

    /// A copy of every chunk.
    pub fn snapshot(&self) -> Vec<Vec<u8>> {
        (0..self.chunks())
            .map(|chunk| self.peek(Span { offset: chunk * CHUNK_LEN, len: CHUNK_LEN }))
            .collect()
    }

    /// Rolls memory back to a snapshot.
    pub fn restore(&self, snapshot: &[Vec<u8>]) {
        for (chunk, bytes) in snapshot.iter().enumerate() {
            self.poke(chunk * CHUNK_LEN, bytes);
        }
    }

    fn at(&self, offset: usize, access: impl FnOnce(&[AtomicU64])) {
        let chunks = self.chunks.lock().unwrap();
        access(&chunks[offset / CHUNK_LEN].words()[offset % CHUNK_LEN / WORD_LEN..]);
    }

    fn span_of(&self, words: &[AtomicU64]) -> Span {
        let chunks = self.chunks.lock().unwrap();
        let offset = chunks.iter().enumerate().find_map(|(number, chunk)| {
            let within = words.as_ptr().addr().wrapping_sub(chunk.words().as_ptr().addr());
            (within < CHUNK_LEN).then(|| number * CHUNK_LEN + within)
        });
        Span {
            offset: offset.expect("an access to a chunk of this memory"),
            len: size_of_val(words),
        }
    }
}

impl ChunkSource for TestMemory {
    fn chunk(&self) -> Result<Chunk, Refused> {
        let mut chunks = self.chunks.lock().unwrap();
        if chunks.len() >= self.limit.load(Ordering::Relaxed) {
            return Err(Refused);
        }
        let chunk = Chunk::on_heap();
        chunks.push(chunk.clone());
        Ok(chunk)
    }

    /// Spoils those pages, as a host that takes them back does.
    fn set_unused(&self, chunk: &Chunk, pages: PageSet) {
        let all = chunk.words().chunks(PAGE_LEN / WORD_LEN).enumerate();
        let unused = all.filter(|(page, _)| pages >> page & 1 == 1).flat_map(|(_, words)| words);
        unused.for_each(|word| word.store(0, Ordering::Relaxed));
    }

    fn observe(&self, access: Access, words: &[AtomicU64]) {
        if let Some(observer) = self.observer.lock().unwrap().as_mut() {
            observer(self, access, self.span_of(words));
        }
    }
}
