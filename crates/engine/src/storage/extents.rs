//! A long string, split into sealed values, its extents, so that an operation unseals only the
//! parts that it touches.
//!
//! The body is the string's length (4 bytes), then a handle (12 bytes) for each extent. A zero
//! handle stands for an extent of zeros, and so does whatever lies past the end of an extent's
//! sealed value.

use std::ops::Range;

use sealkv_secure_cache::{Handle, Need, SecureCache, UnsealBuffer};

use crate::error::Result;

/// With its tag, an extent fills a 16 KiB slot.
pub(crate) const EXTENT_LEN: usize = (16 << 10) - 16;
const PREFIX_LEN: usize = 4;
const HANDLE_LEN: usize = Handle::BITS.div_ceil(8) as usize;

static ZEROS: [u8; EXTENT_LEN] = [0; EXTENT_LEN];

/// A view of a verified body.
#[derive(Clone, Copy)]
pub(crate) struct Extents<'a> {
    len: usize,
    handles: &'a [[u8; HANDLE_LEN]],
}

impl<'a> Extents<'a> {
    /// An empty `body` is an empty string.
    pub fn new(body: &'a [u8]) -> Self {
        let (len, handles) = body.split_first_chunk().unwrap_or((&[0; PREFIX_LEN], &[]));
        Self { len: u32::from_le_bytes(*len) as usize, handles: handles.as_chunks().0 }
    }

    pub fn len(self) -> usize {
        self.len
    }

    pub fn count(self) -> usize {
        self.handles.len()
    }

    /// The untrusted memory that the extents take.
    pub fn size(self) -> usize {
        self.stored_handles().map(|handle| handle.slot().capacity()).sum()
    }

    /// Passes the bytes of `range`, which lies within the string, to `sink` in order.
    pub fn read(
        self,
        cache: &mut SecureCache,
        buffer: &mut UnsealBuffer,
        range: Range<usize>,
        mut sink: impl FnMut(&[u8]),
    ) -> Result<()> {
        for (number, part) in parts(range) {
            let (stored, zeros) = split(self.open(cache, buffer, number)?, part);
            cache.count_access(zeros.len());
            sink(stored);
            sink(zeros);
        }
        Ok(())
    }

    /// Whether nothing was ever written to the extents that `range` touches.
    pub fn is_hole(self, range: Range<usize>) -> bool {
        parts(range).all(|(number, _)| self.handle(number).is_none())
    }

    pub fn free(self, cache: &mut SecureCache) -> Result<()> {
        self.stored_handles().try_for_each(|handle| Ok(cache.free(handle.slot())?))
    }

    /// Adds to `need` what [`write()`] allocates for `range`.
    pub fn need_for_write(self, need: &mut Need, range: Range<usize>) {
        for (number, part) in parts(range) {
            if self.handle(number).is_none_or(|handle| handle.slot().capacity() < part.end) {
                need.sealed_values(part.end, 1);
            }
        }
    }

    fn open<'b>(
        self,
        cache: &mut SecureCache,
        buffer: &'b mut UnsealBuffer,
        number: usize,
    ) -> Result<&'b [u8]> {
        self.handle(number).map_or(Ok(&[]), |handle| Ok(cache.read_sealed(handle, buffer)?))
    }

    fn stored_handles(self) -> impl Iterator<Item = Handle> {
        (0..self.count()).filter_map(move |number| self.handle(number))
    }

    fn handle(self, number: usize) -> Option<Handle> {
        let mut bits = [0; 16];
        bits[..HANDLE_LEN].copy_from_slice(self.handles.get(number)?);
        (bits != [0; 16]).then(|| Handle::from_bits(u128::from_le_bytes(bits)))
    }
}

/// The length of the body for a string of `len` bytes.
pub(crate) fn body_len(len: usize) -> usize {
    PREFIX_LEN + len.div_ceil(EXTENT_LEN) * HANDLE_LEN
}

/// Overwrites or extends the string at `offset`. The memory must have been reserved.
pub(crate) fn write(
    body: &mut Vec<u8>,
    cache: &mut SecureCache,
    buffer: &mut UnsealBuffer,
    offset: usize,
    mut bytes: &[u8],
) -> Result<()> {
    let len = Extents::new(body).len.max(offset + bytes.len());
    body.resize(body_len(len), 0);
    body[..PREFIX_LEN].copy_from_slice(&(len as u32).to_le_bytes());
    for (number, part) in parts(offset..offset + bytes.len()) {
        let extents = Extents::new(body);
        let old =
            if part.len() == EXTENT_LEN { &[] } else { extents.open(cache, buffer, number)? };
        let old_slot = extents.handle(number).map(Handle::slot);
        let slot = match old_slot {
            Some(slot) if slot.capacity() >= part.end => slot,
            _ => cache.allocate(part.end)?,
        };
        let (before, gap) = split(old, 0..part.start);
        let new = bytes.split_off(..part.len()).unwrap_or_default();
        let handle = cache
            .write_sealed(slot, &[before, gap, new, old.get(part.end..).unwrap_or_default()])?;
        set_handle(body, number, handle);
        if let Some(old_slot) = old_slot.filter(|&old_slot| old_slot != slot) {
            cache.free(old_slot)?;
        }
    }
    Ok(())
}

/// Cuts the string down to `len` bytes. This needs no memory.
pub(crate) fn truncate(
    body: &mut Vec<u8>,
    cache: &mut SecureCache,
    buffer: &mut UnsealBuffer,
    len: usize,
) -> Result<()> {
    let (extents, kept, last) = (Extents::new(body), len.div_ceil(EXTENT_LEN), len / EXTENT_LEN);
    Extents { handles: &extents.handles[kept..], ..extents }.free(cache)?;
    // What lies past the end must read as zeros if the string grows again.
    if let Some(handle) = extents.handle(last).filter(|_| last < kept) {
        let (before, _) = split(cache.read_sealed(handle, buffer)?, 0..len % EXTENT_LEN);
        set_handle(body, last, cache.write_sealed(handle.slot(), &[before])?);
    }
    body.truncate(body_len(len));
    body[..PREFIX_LEN].copy_from_slice(&(len as u32).to_le_bytes());
    Ok(())
}

/// Moves the extents that lie in sparsely used pages.
pub(crate) fn relocate(
    body: &mut [u8],
    cache: &mut SecureCache,
    buffer: &mut UnsealBuffer,
) -> Result<()> {
    for number in 0..Extents::new(body).count() {
        if let Some(old) = Extents::new(body).handle(number)
            && let Some(new) = cache.relocate(old, buffer)?
        {
            set_handle(body, number, new);
        }
    }
    Ok(())
}

fn set_handle(body: &mut [u8], number: usize, handle: Handle) {
    body[PREFIX_LEN + number * HANDLE_LEN..][..HANDLE_LEN]
        .copy_from_slice(&handle.to_bits().to_le_bytes()[..HANDLE_LEN]);
}

/// Each extent that `range` touches, and the part of it.
fn parts(range: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
    let numbers = if range.is_empty() {
        0..0
    } else {
        range.start / EXTENT_LEN..range.end.div_ceil(EXTENT_LEN)
    };
    numbers.map(move |number| {
        let base = number * EXTENT_LEN;
        (number, range.start.saturating_sub(base)..(range.end - base).min(EXTENT_LEN))
    })
}

/// Splits a part of an extent into the bytes that are stored and the implied zeros after them.
fn split(extent: &[u8], part: Range<usize>) -> (&[u8], &'static [u8]) {
    let stored = &extent[part.start.min(extent.len())..part.end.min(extent.len())];
    (stored, &ZEROS[..part.len() - stored.len()])
}
