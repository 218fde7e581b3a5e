//! Applying the journal to the data, in steps: at a start, and on a replica.

use sealkv_journal::{Reader, Refusal};

use crate::data::{Data, ReplayError};

/// What one turn reads of the journal, which takes some milliseconds.
pub(crate) const STEP_BYTES: u64 = 1 << 20;

pub(crate) struct Replay {
    pub reader: Reader,
    /// The bytes that it has read.
    pub read: u64,
    /// What the last step left of a batch.
    rest: Vec<u8>,
    /// No more may be applied until the data has done what follows the last bytes.
    is_finishing: bool,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failed {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the data cannot be loaded: {0}")]
    Replay(#[from] ReplayError),
    /// All is applied, but does not suit the policy. More of the journal, or another policy, may
    /// put that right.
    #[error("the data cannot be loaded: {0}")]
    Misfit(ReplayError),
}

impl Replay {
    pub fn new(reader: Reader) -> Self {
        Self { reader, read: 0, rest: Vec::new(), is_finishing: false }
    }

    /// Returns true once the data is as the end that the reader is aimed at leaves it.
    pub fn step(&mut self, data: &dyn Data) -> Result<bool, Failed> {
        if self.is_finishing {
            return self.finish(data).map(|_| false);
        }
        let goal = self.read + STEP_BYTES;
        self.rest = data.apply(&self.rest)?.to_vec();
        while self.read < goal && self.rest.is_empty() {
            let Some(bytes) = self.reader.next_batch()? else { return self.finish(data) };
            self.read += bytes.len() as u64;
            self.rest = data.apply(bytes)?.to_vec();
        }
        Ok(false)
    }

    fn finish(&mut self, data: &dyn Data) -> Result<bool, Failed> {
        let outcome = data.finish_replay();
        self.is_finishing = outcome == Ok(false);
        // A check may have failed in a prefetch, which reports nothing.
        match data.fault().map_or(outcome, |fault| Err(ReplayError::Stopped(fault))) {
            Err(misfit @ ReplayError::Misfit(_)) => Err(Failed::Misfit(misfit)),
            other => Ok(other?),
        }
    }
}
