//! The interface that the indexes use: one shard's blocks and sealed values.

mod large;

use std::sync::Arc;

use sealkv_boundary::memory::ChunkSource;

use crate::blocks::{BLOCK_LEN, Block, BlockArray, BlockStore};
use crate::config::Config;
use crate::error::{Error, Fault};
use crate::heap::{Heap, Need, Slot};
use crate::keys::RootKey;
use crate::recent::Recent;
use crate::sealed::{self, Handle, UnsealBuffer};
use crate::tree::TreeStats;
pub use large::LargeBlock;

/// The steps that [`SecureCache::work`] counts for each access, whatever its size.
const ACCESS_STEPS: usize = 48;
/// An access counts one more step for each this many bytes.
const BYTES_PER_STEP: usize = 8;

/// One shard's sealed storage.
pub struct SecureCache {
    store: BlockStore,
    heap: Heap,
    recent: Box<Recent>,
    /// Where a value is encrypted before it is copied out.
    sealing: UnsealBuffer,
    fault: Option<Fault>,
    work: usize,
}

/// Figures about a cache. None depends on a key or a value.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stats {
    /// The counter tree and its cache.
    pub tree: TreeStats,
    /// Enclave bytes that plaintext blocks take.
    pub plaintext_bytes: usize,
    /// Untrusted bytes taken from the host, and not returned.
    pub mapped_bytes: usize,
    /// Untrusted bytes that hold blocks and sealed values.
    pub used_bytes: usize,
}

impl SecureCache {
    /// An empty cache. `shard` must differ between caches that share `key`.
    pub fn new(key: &RootKey, shard: u32, memory: Arc<dyn ChunkSource>, config: Config) -> Self {
        Self {
            store: BlockStore::new(key, shard, memory, config),
            heap: Heap::new(),
            recent: Recent::new(),
            sealing: UnsealBuffer::default(),
            fault: None,
            work: 0,
        }
    }

    /// Sets aside memory, so that allocating what `need` lists cannot fail until [`Self::release`].
    ///
    /// Reservations do not add up: the cache keeps the larger of two. So a step can reserve again
    /// what was reserved for the whole operation, and that cannot fail. List in one `need` all that
    /// must succeed together.
    pub fn reserve(&mut self, need: &Need) -> Result<(), Error> {
        self.guard(|cache| cache.heap.reserve(&mut cache.store, need))
    }

    /// Ends all reservations.
    pub fn release(&mut self) {
        self.heap.release();
    }

    /// Makes `array` hold at least `len` blocks. Write a new block before reading it.
    pub fn grow_blocks(&mut self, array: &mut BlockArray, len: usize) -> Result<(), Error> {
        self.guard(|cache| cache.heap.grow_blocks(&mut cache.store, array, len, false))
    }

    /// As [`Self::grow_blocks`], for work that can wait: it leaves reserved memory alone.
    pub fn grow_blocks_if_spare(
        &mut self,
        array: &mut BlockArray,
        len: usize,
    ) -> Result<(), Error> {
        self.guard(|cache| cache.heap.grow_blocks(&mut cache.store, array, len, true))
    }

    /// Frees what `array` does not need for `len` blocks.
    pub fn shrink_blocks(&mut self, array: &mut BlockArray, len: usize) {
        self.store.shrink(array, len);
    }

    /// The latest contents of a block.
    pub fn read_block(&mut self, array: &BlockArray, index: usize) -> Result<Block, Error> {
        self.view_block(array, index).copied()
    }

    /// As [`Self::read_block`], without a copy.
    pub fn view_block(&mut self, array: &BlockArray, index: usize) -> Result<&Block, Error> {
        self.check()?;
        self.count_access(BLOCK_LEN);
        self.store.read(array, index).map_err(|fault| stop(&mut self.fault, fault))
    }

    /// Replaces a block. It is sealed under a new version before it leaves the enclave.
    pub fn write_block(
        &mut self,
        array: &BlockArray,
        index: usize,
        block: &Block,
    ) -> Result<(), Error> {
        self.count_access(BLOCK_LEN);
        self.guard(|cache| Ok(cache.store.write(array, index, block)?))
    }

    /// As [`Self::write_block`], for a change to the current contents.
    pub fn edit_block(
        &mut self,
        array: &BlockArray,
        index: usize,
        edit: impl FnOnce(&mut Block),
    ) -> Result<(), Error> {
        self.guard(|cache| Ok(cache.store.edit(array, index, edit)?))
    }

    /// Whether there is room in the enclave for every block.
    pub fn has_all_blocks(&self) -> bool {
        self.store.has_all_blocks()
    }

    /// Prefetches blocks and their versions, `N` addresses at a time.
    pub fn prefetch_blocks<const N: usize>(
        &self,
        array: &BlockArray,
        indexes: impl IntoIterator<Item = usize>,
    ) {
        self.store.prefetch::<N>(array, indexes.into_iter());
    }

    /// Finds room for a value of `len` bytes, at most [`MAX_SEALED_LEN`](crate::MAX_SEALED_LEN).
    pub fn allocate(&mut self, len: usize) -> Result<Slot, Error> {
        self.guard(|cache| cache.heap.allocate(&mut cache.store, len))
    }

    /// As [`Self::allocate`], for work that can wait: it leaves reserved memory alone.
    pub fn allocate_if_spare(&mut self, len: usize) -> Result<Slot, Error> {
        self.guard(|cache| cache.heap.allocate_spare(&mut cache.store, len))
    }

    /// Finds the best slot for a value of `len` bytes that replaces the one in `old`. That may be
    /// `old`; if not, the caller frees `old`. A value that fits `old` needs no memory.
    #[inline]
    pub fn reallocate(&mut self, old: Slot, len: usize) -> Result<Slot, Error> {
        if old.suits(len) {
            return Ok(old);
        }
        if len > old.capacity() {
            return self.allocate(len);
        }
        match self.allocate_if_spare(len) {
            Err(Error::OutOfMemory) => Ok(old),
            other => other,
        }
    }

    /// Free bytes in partly used pages, which only values of the same size class can reuse.
    pub fn fragmented_bytes(&self) -> usize {
        self.heap.fragmented_bytes()
    }

    /// Whether moving its value helps to empty its page. If so, allocating another needs no memory.
    pub fn should_move(&self, slot: Slot) -> bool {
        self.heap.should_move(slot)
    }

    /// Tells the host of some pages that have lain free for a while, by this clock. Returns
    /// true if there are more.
    pub fn return_free_pages(&mut self, now_millis: u64) -> bool {
        self.store.pages.return_some(now_millis)
    }

    /// Moves a sealed value if that helps to empty its page, and returns the handle that replaces
    /// `handle`. This needs no memory.
    pub fn relocate(
        &mut self,
        handle: Handle,
        buffer: &mut UnsealBuffer,
    ) -> Result<Option<Handle>, Error> {
        if !self.heap.should_move(handle.slot()) {
            return Ok(None);
        }
        let bytes = self.read_sealed(handle, buffer)?;
        let slot = self.allocate(bytes.len())?;
        let moved = self.write_sealed(slot, &[bytes])?;
        self.free(handle.slot()).map(|()| Some(moved))
    }

    /// Gives a slot back. This needs no memory.
    pub fn free(&mut self, slot: Slot) -> Result<(), Error> {
        self.guard(|cache| Ok(cache.heap.free(&mut cache.store, slot)?))
    }

    /// Seals `parts`, joined and padded with zeros, into `slot`. The caller must discard any
    /// earlier handle to the slot: the host could restore the old bytes, and it would accept them.
    #[inline]
    pub fn write_sealed(&mut self, slot: Slot, parts: &[&[u8]]) -> Result<Handle, Error> {
        sealed::join(&mut self.sealing, slot, parts);
        self.count_access(slot.capacity());
        self.guard(|cache| Ok(sealed::write(&mut cache.store, &mut cache.sealing, slot)?))
    }

    /// Verifies and decrypts a value, padding included, into `buffer`.
    pub fn read_sealed<'a>(
        &mut self,
        handle: Handle,
        buffer: &'a mut UnsealBuffer,
    ) -> Result<&'a [u8], Error> {
        self.check()?;
        self.count_access(handle.slot().capacity());
        if let Some(value) = self.recent.get(handle) {
            return Ok(buffer.copy_of(value));
        }
        sealed::read(&self.store, buffer, handle).map_err(|fault| stop(&mut self.fault, fault))
    }

    /// Prepares for reading a few values, so that their cache misses and their checks overlap.
    pub fn open_ahead(&mut self, handles: &[Handle]) -> Result<(), Error> {
        self.guard(|cache| Ok(cache.recent.open(&cache.store, handles)?))
    }

    /// A value that was opened ahead, if it is still here.
    pub fn opened(&self, handle: Handle) -> Option<&[u8]> {
        self.recent.get(handle).filter(|_| self.fault.is_none())
    }

    /// Prefetches the start of each sealed value. The CPU's own prefetcher takes over on a long one.
    pub fn prefetch_values(&self, handles: impl IntoIterator<Item = Handle>) {
        sealed::prefetch::<8>(&self.store, handles);
    }

    /// Why the cache stopped, if it has.
    pub fn fault(&self) -> Option<Fault> {
        self.fault
    }

    /// Fails if the cache has stopped. An index calls this before it answers from enclave memory
    /// alone, since a fault may have left that halfway through an update.
    pub fn check(&self) -> Result<(), Error> {
        self.fault.map_or(Ok(()), |fault| Err(fault.into()))
    }

    /// The work done so far, in steps of a few nanoseconds. Callers use it to bound a long task.
    pub fn work(&self) -> usize {
        self.work
    }

    /// Adds an access of `len` bytes to [`Self::work`].
    pub fn count_access(&mut self, len: usize) {
        self.work += ACCESS_STEPS + len / BYTES_PER_STEP;
    }

    /// The current figures.
    pub fn stats(&self) -> Stats {
        let tree = self.store.tree.stats();
        Stats {
            tree,
            plaintext_bytes: self.store.plaintext_bytes(),
            mapped_bytes: self.store.pages.held_bytes() + tree.mapped_bytes,
            used_bytes: self.store.used_bytes() + self.heap.used_bytes(),
        }
    }

    /// Runs `operation` unless the cache has stopped, and stops the cache if it meets a fault. A
    /// fault can leave an update half done, so nothing may run after one.
    fn guard<T>(
        &mut self,
        operation: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.check()?;
        operation(self).map_err(|error| match error {
            Error::Stopped(fault) => stop(&mut self.fault, fault),
            other => other,
        })
    }
}

/// Stops the cache, where a borrowed result rules out [`SecureCache::guard`].
#[cold]
fn stop(stopped: &mut Option<Fault>, fault: Fault) -> Error {
    *stopped = Some(fault);
    fault.into()
}
