//! The handle to untrusted memory.
//!
//! The host may change this memory at any moment, so it is only ever seen as atomic words, and
//! only ever copied. Every access is an aligned 8-byte one, which is also what Intel's mitigations
//! for its stale-data flaws (INTEL-SA-00615, INTEL-SA-00657) require.

use std::collections::BTreeSet;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::prefetch::Prefetches;
use crate::speculation::barrier;

/// The unit in which the host supplies memory: one huge page.
pub const CHUNK_LEN: usize = 2 << 20;
/// Offsets and lengths in untrusted memory are multiples of this.
pub const WORD_LEN: usize = 8;

/// The unit in which memory goes back to the host: a sixteenth of a chunk.
pub const PAGE_LEN: usize = CHUNK_LEN / PageSet::BITS as usize;

/// Some of a chunk's pages, with a bit for each.
pub type PageSet = u16;

const CHUNK_WORDS: usize = CHUNK_LEN / WORD_LEN;

/// Supplies untrusted memory.
pub trait ChunkSource: Send + Sync {
    /// A chunk that overlaps no other. Its contents are arbitrary.
    fn chunk(&self) -> Result<Chunk, Refused>;

    /// Says which of a chunk's pages hold nothing now, so that the host can take their memory. The
    /// others, which an earlier call may have named, are about to be used.
    fn set_unused(&self, _chunk: &Chunk, _pages: PageSet) {}

    /// Lets a test see, and interfere with, each access before it happens.
    #[cfg(feature = "testing")]
    fn observe(&self, _access: Access, _words: &[AtomicU64]) {}
}

/// The direction of an access that a test observes.
#[cfg(feature = "testing")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// The enclave is about to copy the bytes in.
    Read,
    /// The enclave is about to overwrite the bytes.
    Write,
}

/// The host supplied no more memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the host refused more memory")]
pub struct Refused;

/// Chunks joined into one range of offsets, which grows at its end.
///
/// An access must be word-aligned and lie within one chunk. Offsets come from trusted state only,
/// so a bad one is a bug, and panics.
pub struct Region {
    chunks: Vec<Chunk>,
    source: Arc<dyn ChunkSource>,
}

impl Region {
    /// An empty region.
    pub fn new(source: Arc<dyn ChunkSource>) -> Self {
        Self { chunks: Vec::new(), source }
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.chunks.len() * CHUNK_LEN
    }

    /// Adds chunks until there are at least `size` bytes.
    pub fn grow_to(&mut self, size: usize) -> Result<(), Refused> {
        while self.size() < size {
            self.chunks.push(self.source.chunk()?);
        }
        Ok(())
    }

    /// As [`ChunkSource::set_unused`], for the chunk of this number.
    pub fn set_unused(&self, chunk: usize, pages: PageSet) {
        self.source.set_unused(&self.chunks[chunk], pages);
    }

    /// Copies bytes into the enclave. Each word is read once, so the host cannot change what is
    /// checked before it is used.
    pub fn read<'a>(&self, offset: usize, into: &'a mut [u8]) -> Unverified<'a> {
        let words = self.words(offset, into.len());
        #[cfg(feature = "testing")]
        self.source.observe(Access::Read, words);
        copy_in(words, into);
        Unverified(into)
    }

    /// Copies bytes out. The host can read them.
    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        let words = self.words(offset, bytes.len());
        #[cfg(feature = "testing")]
        self.source.observe(Access::Write, words);
        copy_out(bytes, words);
    }

    /// Asks the CPU to fetch bytes that will soon be read.
    pub fn prefetch<const N: usize>(&self, ahead: &mut Prefetches<N>, offset: usize, len: usize) {
        ahead.add(self.words(offset, len));
    }

    fn words(&self, offset: usize, len: usize) -> &[AtomicU64] {
        debug_assert!(offset.is_multiple_of(WORD_LEN) && len.is_multiple_of(WORD_LEN));
        let first = offset % CHUNK_LEN / WORD_LEN;
        &self.chunks[offset / CHUNK_LEN].words()[first..first + len / WORD_LEN]
    }
}

/// A private copy of bytes from the host, which cannot be used until it passes a check.
#[must_use]
pub struct Unverified<'a>(&'a mut [u8]);

/// The outcome of a check, which only [`verify_all`] can read.
#[must_use]
pub struct Checked(bool);

impl<'a> Unverified<'a> {
    /// Releases the bytes if `check`, which may decrypt them in place, accepts them.
    pub fn verify(self, check: impl FnOnce(&mut [u8]) -> bool) -> Option<&'a mut [u8]> {
        verify_all([Checked(check(self.0))]).then_some(self.0)
    }

    /// As [`Self::verify`], for one of several whose checks should overlap.
    pub fn check(self, check: impl FnOnce(&mut [u8]) -> bool) -> Checked {
        Checked(check(self.0))
    }
}

/// Whether all have passed. It stops at the first that has not. A speculation barrier follows, so the
/// CPU cannot use forged bytes ahead of their check.
pub fn verify_all(checks: impl IntoIterator<Item = Checked>) -> bool {
    checks.into_iter().all(|check| check.0).then(barrier).is_some()
}

/// [`CHUNK_LEN`] bytes of untrusted memory.
#[derive(Clone)]
pub struct Chunk {
    start: NonNull<AtomicU64>,
    _owner: Option<Arc<dyn Send + Sync>>,
}

// SAFETY: a chunk is a shared reference to atomics, kept alive by `_owner` or for ever.
unsafe impl Send for Chunk {}
// SAFETY: as for `Send`.
unsafe impl Sync for Chunk {}

impl Chunk {
    /// A chunk from this process's own allocator, for runs with no enclave.
    pub fn on_heap() -> Self {
        // SAFETY: zero is a valid `AtomicU64`.
        let words: Arc<Box<[AtomicU64]>> =
            Arc::new(unsafe { Box::new_zeroed_slice(CHUNK_WORDS).assume_init() });
        Self { start: NonNull::from(&words[..]).cast(), _owner: Some(words) }
    }

    /// Wraps mapped memory.
    ///
    /// # Safety
    ///
    /// `start` must be word-aligned and begin [`CHUNK_LEN`] bytes that hold no Rust object, for as
    /// long as the chunk lives.
    pub unsafe fn from_raw(start: NonNull<u8>) -> Self {
        Self { start: start.cast(), _owner: None }
    }

    /// The memory itself.
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: both constructors guarantee `CHUNK_WORDS` aligned words that outlive `self`.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), CHUNK_WORDS) }
    }
}

/// Checks the addresses that the host offers as chunks.
pub struct ChunkGate {
    enclave: Range<u64>,
    admitted: BTreeSet<u64>,
}

impl ChunkGate {
    /// A gate for an enclave that occupies these addresses.
    pub const fn new(enclave: Range<u64>) -> Self {
        Self { enclave, admitted: BTreeSet::new() }
    }

    /// Accepts a chunk at `start` only if it is aligned, lies outside the enclave, and overlaps no
    /// chunk accepted before.
    pub fn admit(&mut self, start: u64) -> Result<(), Refused> {
        let len = CHUNK_LEN as u64;
        let end = start.checked_add(len).ok_or(Refused)?;
        let is_valid = start != 0
            && start.is_multiple_of(WORD_LEN as u64)
            && (end <= self.enclave.start || start >= self.enclave.end)
            && self.admitted.range(start.saturating_sub(len - 1)..end).next().is_none();
        if !is_valid {
            return Err(Refused);
        }
        self.admitted.insert(start);
        Ok(())
    }
}

/// Fills `into` from the start of `words`, reading each word once.
#[inline]
pub fn copy_in(words: &[AtomicU64], into: &mut [u8]) {
    let (whole, rest) = into.as_chunks_mut::<WORD_LEN>();
    for (bytes, word) in whole.iter_mut().zip(words) {
        *bytes = word.load(Ordering::Relaxed).to_ne_bytes();
    }
    if !rest.is_empty() {
        let last = words[whole.len()].load(Ordering::Relaxed).to_ne_bytes();
        rest.copy_from_slice(&last[..rest.len()]);
    }
}

/// Writes `bytes` to the start of `words`, padding the last word with zeros.
#[inline]
pub fn copy_out(bytes: &[u8], words: &[AtomicU64]) {
    let (whole, rest) = bytes.as_chunks::<WORD_LEN>();
    for (bytes, word) in whole.iter().zip(words) {
        word.store(u64::from_ne_bytes(*bytes), Ordering::Relaxed);
    }
    if !rest.is_empty() {
        let mut last = [0; WORD_LEN];
        last[..rest.len()].copy_from_slice(rest);
        words[whole.len()].store(u64::from_ne_bytes(last), Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEN: u64 = CHUNK_LEN as u64;

    #[test]
    fn the_gate_refuses_chunks_that_touch_the_enclave_or_each_other() {
        let mut gate = ChunkGate::new(100 * LEN..200 * LEN);
        assert_eq!(gate.admit(10 * LEN), Ok(()));
        let null_unaligned_wrapping = [0, 20 * LEN + 4, u64::MAX - 7];
        let in_enclave = [99 * LEN + 8, 100 * LEN, 200 * LEN - 8];
        let overlapping = [9 * LEN + 8, 10 * LEN, 11 * LEN - 8];
        for start in [null_unaligned_wrapping, in_enclave, overlapping].concat() {
            assert_eq!(gate.admit(start), Err(Refused), "{start:#x}");
        }
        for adjacent in [9 * LEN, 11 * LEN, 99 * LEN, 200 * LEN] {
            assert_eq!(gate.admit(adjacent), Ok(()), "{adjacent:#x}");
        }
    }

    #[test]
    fn copies_keep_a_partial_last_word() {
        let chunk = Chunk::on_heap();
        copy_out(b"eleven byte", chunk.words());
        let mut back = [0xff; 13];
        copy_in(chunk.words(), &mut back);
        assert_eq!(&back, b"eleven byte\0\0");
    }
}
