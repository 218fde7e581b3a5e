//! A cap on untrusted memory, and reuse of chunks that were only borrowed.

use std::sync::{Arc, Mutex};

use crate::memory::{Chunk, ChunkSource, Refused};

/// All the chunks of one enclave. The enclave keeps some bookkeeping for each, so however many the
/// host offers, it takes no more than it has room to track.
pub struct Pool {
    source: Arc<dyn ChunkSource>,
    state: Mutex<State>,
}

struct State {
    spare: Vec<Chunk>,
    allowance: usize,
}

impl Pool {
    /// A pool that takes at most `most` chunks from `source`.
    pub fn new(source: Arc<dyn ChunkSource>, most: usize) -> Arc<Self> {
        Arc::new(Self { source, state: Mutex::new(State { spare: Vec::new(), allowance: most }) })
    }

    /// A source whose chunks return to the pool once it, and all that holds it, is dropped.
    pub fn lend(self: &Arc<Self>) -> Arc<dyn ChunkSource> {
        Arc::new(Loan { pool: self.clone(), chunks: Mutex::default() })
    }
}

impl ChunkSource for Pool {
    fn chunk(&self) -> Result<Chunk, Refused> {
        let mut state = self.state.lock().map_err(|_| Refused)?;
        if let Some(chunk) = state.spare.pop() {
            return Ok(chunk);
        }
        let allowance = state.allowance.checked_sub(1).ok_or(Refused)?;
        let chunk = self.source.chunk()?;
        state.allowance = allowance;
        Ok(chunk)
    }

    #[cfg(feature = "testing")]
    fn observe(&self, access: crate::testing::Access, words: &[std::sync::atomic::AtomicU64]) {
        self.source.observe(access, words);
    }
}

struct Loan {
    pool: Arc<Pool>,
    chunks: Mutex<Vec<Chunk>>,
}

impl ChunkSource for Loan {
    fn chunk(&self) -> Result<Chunk, Refused> {
        let chunk = self.pool.chunk()?;
        self.chunks.lock().map_err(|_| Refused)?.push(chunk.clone());
        Ok(chunk)
    }

    #[cfg(feature = "testing")]
    fn observe(&self, access: crate::testing::Access, words: &[std::sync::atomic::AtomicU64]) {
        self.pool.observe(access, words);
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if let (Ok(mut state), Ok(chunks)) = (self.pool.state.lock(), self.chunks.get_mut()) {
            state.spare.append(chunks);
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
        drop(loan);
        assert!(pool.chunk().is_ok() && pool.chunk().is_err());
    }
}
