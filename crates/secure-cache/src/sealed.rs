//! Sealed values of any size, in heap slots.

use sealkv_boundary::memory::WORD_LEN;
use sealkv_boundary::prefetch::Prefetches;

use crate::Fault;
use crate::blocks::BlockStore;
use crate::heap::Slot;
use crate::seal::{PLACE_BITS, Place, TAG_LEN, VERSION_BITS};

/// How much of a value is prefetched for a later request: five cache lines or so.
const PREFETCH_LEN: usize = 320;
/// A word-by-word copy has few cache misses in flight, so a read of more than this prefetches first.
const LONG: usize = 512;

/// A slot, and the version that a value was sealed with there. It opens no other value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handle {
    pub(crate) slot: Slot,
    pub(crate) version: u64,
}

impl Handle {
    /// How many bits a handle takes.
    pub const BITS: u32 = PLACE_BITS + VERSION_BITS;

    /// Where the value lies.
    pub fn slot(self) -> Slot {
        self.slot
    }

    /// The handle in the low [`Self::BITS`] bits. It is never zero.
    pub fn to_bits(self) -> u128 {
        u128::from(self.slot.to_bits()) << VERSION_BITS | u128::from(self.version)
    }

    /// The reverse of [`Self::to_bits`], for bits from verified storage. Higher bits are ignored.
    pub fn from_bits(bits: u128) -> Self {
        Self {
            slot: Slot::from_bits((bits >> VERSION_BITS) as u64 & ((1 << PLACE_BITS) - 1)),
            version: bits as u64 & ((1 << VERSION_BITS) - 1),
        }
    }
}

/// Enclave memory to unseal a value into. It grows to the largest value that it has held.
#[derive(Default)]
pub struct UnsealBuffer(Vec<u8>);

impl UnsealBuffer {
    /// The whole buffer, which starts with the value last read into it.
    pub fn contents(&self) -> &[u8] {
        &self.0
    }

    pub(crate) fn copy_of(&mut self, value: &[u8]) -> &[u8] {
        let copy = self.take(value.len());
        copy.copy_from_slice(value);
        copy
    }

    fn take(&mut self, len: usize) -> &mut [u8] {
        if self.0.len() < len {
            self.0.resize(len.next_power_of_two(), 0);
        }
        &mut self.0[..len]
    }
}

/// Lays out a value for [`write()`].
#[inline(always)]
pub(crate) fn join(buffer: &mut UnsealBuffer, slot: Slot, parts: &[&[u8]]) {
    let mut rest = buffer.take(slot.sealed_len());
    for part in parts {
        match (rest.split_off_mut(..part.len()).expect("the parts fit the slot"), part) {
            ([place], [byte]) => *place = *byte,
            (place, _) => place.copy_from_slice(part),
        }
    }
    // The padding is usually shorter than a word, and the tag's place follows it.
    match rest.len().checked_sub(TAG_LEN).expect("the parts fit the slot") {
        ..=WORD_LEN => rest[..WORD_LEN].fill(0),
        padding => rest[..padding].fill(0),
    }
}

pub(crate) fn write(
    store: &mut BlockStore,
    buffer: &mut UnsealBuffer,
    slot: Slot,
) -> Result<Handle, Fault> {
    let sealed = buffer.take(slot.sealed_len());
    let version = store.sealer.seal(Place::Slot(slot.to_bits()), sealed)?;
    store.pages.region.write(slot.offset(), sealed);
    Ok(Handle { slot, version })
}

pub(crate) fn read<'a>(
    store: &BlockStore,
    buffer: &'a mut UnsealBuffer,
    Handle { slot, version }: Handle,
) -> Result<&'a [u8], Fault> {
    if slot.sealed_len() > LONG {
        store.pages.region.prefetch(
            &mut Prefetches::<1>::default(),
            slot.offset(),
            slot.sealed_len().min(8 * LONG),
        );
    }
    let sealed = store.pages.region.read(slot.offset(), buffer.take(slot.sealed_len()));
    store.sealer.open(Place::Slot(slot.to_bits()), version, sealed)
}

pub(crate) fn prefetch<const N: usize>(
    store: &BlockStore,
    handles: impl IntoIterator<Item = Handle>,
) {
    let ahead = &mut Prefetches::<N>::default();
    for Handle { slot, .. } in handles {
        store.pages.region.prefetch(ahead, slot.offset(), slot.sealed_len().min(PREFETCH_LEN));
    }
}
