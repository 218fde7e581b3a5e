//! Reads a backup with the owner's keys.

use std::path::Path;
use std::sync::Arc;

use sealkv_boundary::pool::Pool;
use sealkv_budget::Budget;
use sealkv_engine::{Config, Data, OWNED_SLOTS, Partition, SYSTEM, SealedMemory, Sieve};
use sealkv_journal::{Reader, Receipt};
use sealkv_keeper::{Store, StoreError};
use sealkv_policy::slots::Slots;
use sealkv_protocol::message::DataKey;
use sealkv_runner::Folder;

use crate::backup::open_folder;
use crate::error::Error;

/// A backup or data folder whose receipt is authentic. Its journal is verified as it is read.
pub struct Archive {
    pub(crate) store: Store,
    pub(crate) folder: Arc<Folder>,
    keys: Vec<DataKey>,
    receipt: Receipt,
}

impl Archive {
    /// Opens `backup` with the keys in the owner's folder.
    pub fn open(owner_dir: &Path, backup: &Path) -> Result<Self, Error> {
        let store = Store::open(owner_dir)?;
        let keys = store.data_keys().map_err(StoreError::from)?;
        let folder = Arc::new(open_folder(backup)?);
        let receipt = Receipt::read(&*folder, &store.identity().store, &keys)?;
        let generation = receipt.head.manifest.generation;
        if keys.last().is_some_and(|newest| newest.generation > generation) {
            tracing::warn!(
                "this backup rests on the retired key generation {generation}: if that key has \
                 leaked, the backup may be forged"
            );
        }
        Ok(Self { store, folder, keys, receipt })
    }

    /// Names the store, and the journal head that the folder reaches.
    pub fn receipt(&self) -> &Receipt {
        &self.receipt
    }

    /// Checks every byte of the journal, and returns the slots that it holds, if it is of a cluster.
    pub fn verify(&self) -> Result<Option<Slots>, Error> {
        let sieve = sealkv_engine::sieve(|db, key| db == SYSTEM && key == Some(OWNED_SLOTS));
        self.load(None, Some(sieve))?
            .stored_slots()
            .map_err(|error| Error::Replay(error.to_string()))
    }

    /// Loads what passes `sieve`, or all, into memory or into sealed files in `memory_dir`.
    pub(crate) fn load(
        &self,
        memory_dir: Option<&Path>,
        mut sieve: Option<Sieve>,
    ) -> Result<Partition, Error> {
        let memory = Pool::new(sealkv_runner::host_memory(memory_dir)?, usize::MAX);
        let config = Config { workers: 1, cache_bytes: 64 << 20 };
        let partition = Partition::new(
            &SealedMemory::new(memory, random),
            &Budget::new(isize::MAX as usize),
            config,
        );

        let replay_error = |error| Error::Replay(format!("{error}"));
        self.read(|bytes| {
            let mut kept = Vec::new();
            let mut bytes = bytes;
            if let Some(sieve) = &mut sieve {
                sieve(bytes, &mut kept).map_err(replay_error)?;
                bytes = &kept;
            }
            while !bytes.is_empty() {
                bytes = partition.apply(bytes).map_err(replay_error)?;
            }
            Ok(())
        })?;
        while !partition.finish_replay().map_err(replay_error)? {}
        Ok(partition)
    }

    /// Passes on the journal's bytes in order. They are known to be complete only when this returns.
    fn read(&self, mut take: impl FnMut(&[u8]) -> Result<(), Error>) -> Result<(), Error> {
        let mut reader = Reader::new(self.folder.clone(), self.keys.clone(), &self.receipt.head)?;
        while let Some(bytes) = reader.next_batch()? {
            take(bytes)?;
        }
        Ok(())
    }
}

fn random(bytes: &mut [u8]) {
    getrandom::fill(bytes).expect("the kernel supplies randomness");
}
