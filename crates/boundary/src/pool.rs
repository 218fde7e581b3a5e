//! A cap on untrusted memory, and reuse of chunks that were lent for a while.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};

use crate::memory::{CHUNK_LEN, Chunk, ChunkSource, PageSet, Refused};

/// This many spare chunks keep their memory, so that a run of long replies need not ask for it again.
const WARM_CHUNKS: usize = 8;

/// All the chunks of one enclave. The enclave keeps some bookkeeping for each, so however many the
/// host offers, it takes no more than it has room to track.
///
/// It also enforces the operator's limit, except on work that must not fail: recovery, and undoing
/// a transaction. Those lay the same data out differently, and may need more memory than before.
pub struct Pool {
    source: Arc<dyn ChunkSource>,
    max_chunks: usize,
    limit_bytes: usize,
    /// How many threads are in [`Pool::ignoring_limit`].
    ignoring: AtomicUsize,
    is_exceeded: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Chunks whose loans have ended.
    spare: Vec<Chunk>,
    /// More of those, whose memory went back to the host.
    returned: Vec<Chunk>,
    /// All chunks taken from the host.
    taken: usize,
    /// Chunks that were taken permanently, and not on loan.
    kept: usize,
}

impl Pool {
    /// A pool that takes at most `max_chunks` chunks from `source`.
    pub fn new(source: Arc<dyn ChunkSource>, max_chunks: usize) -> Arc<Self> {
        Self::with_limit(source, max_chunks, usize::MAX)
    }

    /// As [`Self::new`], with the operator's limit.
    pub fn with_limit(
        source: Arc<dyn ChunkSource>,
        max_chunks: usize,
        limit_bytes: usize,
    ) -> Arc<Self> {
        Arc::new(Self {
            source,
            max_chunks,
            limit_bytes,
            ignoring: 0.into(),
            is_exceeded: false.into(),
            state: Mutex::new(State::default()),
        })
    }

    /// Lets `work` take chunks beyond the operator's limit.
    pub fn ignoring_limit<T>(&self, work: impl FnOnce() -> T) -> T {
        self.ignoring.fetch_add(1, Relaxed);
        let result = work();
        self.ignoring.fetch_sub(1, Relaxed);
        result
    }

    /// The operator's limit, if it has been exceeded. The pool then holds more than the limit, so
    /// the caller must keep the data within it.
    pub fn exceeded_limit(&self) -> Option<usize> {
        self.is_exceeded.load(Relaxed).then_some(self.limit_bytes)
    }

    /// A source whose chunks return to the pool once it, and all that holds it, is dropped.
    pub fn lend(self: &Arc<Self>) -> Arc<dyn ChunkSource> {
        Arc::new(Loan { pool: self.clone(), chunks: Mutex::default() })
    }

    /// The memory that was taken permanently, and not on loan.
    pub fn kept_bytes(&self) -> usize {
        self.state.lock().map_or(0, |state| state.kept * CHUNK_LEN)
    }

    fn take(&self, is_permanent: bool) -> Result<Chunk, Refused> {
        let mut state = self.state.lock().map_err(|_| Refused)?;
        let spare = state.spare.pop();
        let reuse = || state.returned.pop().inspect(|chunk| self.source.set_unused(chunk, 0));
        let chunk = match spare.or_else(reuse) {
            Some(chunk) => chunk,
            None => {
                let is_beyond = state.taken >= self.limit_bytes / CHUNK_LEN;
                if state.taken == self.max_chunks || (is_beyond && self.ignoring.load(Relaxed) == 0)
                {
                    return Err(Refused);
                }
                let chunk = self.source.chunk()?;
                state.taken += 1;
                self.is_exceeded.store(is_beyond, Relaxed);
                chunk
            }
        };
        state.kept += usize::from(is_permanent);
        Ok(chunk)
    }
}

impl ChunkSource for Pool {
    fn chunk(&self) -> Result<Chunk, Refused> {
        self.take(true)
    }

    fn set_unused(&self, chunk: &Chunk, pages: PageSet) {
        self.source.set_unused(chunk, pages);
    }

    #[cfg(feature = "testing")]
    fn observe(&self, access: crate::memory::Access, words: &[std::sync::atomic::AtomicU64]) {
        self.source.observe(access, words);
    }
}

struct Loan {
    pool: Arc<Pool>,
    chunks: Mutex<Vec<Chunk>>,
}

impl ChunkSource for Loan {
    fn chunk(&self) -> Result<Chunk, Refused> {
        let chunk = self.pool.take(false)?;
        self.chunks.lock().map_err(|_| Refused)?.push(chunk.clone());
        Ok(chunk)
    }

    #[cfg(feature = "testing")]
    fn observe(&self, access: crate::memory::Access, words: &[std::sync::atomic::AtomicU64]) {
        self.pool.observe(access, words);
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if let (Ok(mut state), Ok(chunks)) = (self.pool.state.lock(), self.chunks.get_mut()) {
            let mut excess = chunks.split_off(chunks.len().min(WARM_CHUNKS - state.spare.len()));
            excess.iter().for_each(|chunk| self.pool.set_unused(chunk, PageSet::MAX));
            state.spare.append(chunks);
            state.returned.append(&mut excess);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Endless;

    impl ChunkSource for Endless {
        fn chunk(&self) -> Result<Chunk, Refused> {
            Ok(Chunk::on_heap())
        }
    }

    #[test]
    fn a_loan_counts_against_the_cap_until_it_ends() {
        let pool = Pool::new(Arc::new(Endless), 2);
        let loan = pool.lend();
        assert!(pool.chunk().is_ok() && loan.chunk().is_ok());
        assert!(pool.chunk().is_err());
        assert_eq!(pool.kept_bytes(), CHUNK_LEN);
        drop(loan);
        assert!(pool.chunk().is_ok() && pool.chunk().is_err());
    }

    #[test]
    fn the_limit_can_be_ignored_and_the_cap_cannot() {
        let pool = Pool::with_limit(Arc::new(Endless), 3, CHUNK_LEN + 100);
        assert!(pool.chunk().is_ok() && pool.chunk().is_err());
        assert_eq!(pool.exceeded_limit(), None);
        assert!(pool.ignoring_limit(|| pool.chunk()).is_ok() && pool.chunk().is_err());
        assert_eq!(pool.exceeded_limit(), Some(CHUNK_LEN + 100));
        assert!(pool.ignoring_limit(|| pool.chunk().is_ok() && pool.chunk().is_err()));
    }
}
