//! Keys and values that are too long for a node.
//!
//! A blob of up to [`PIECE_LEN`] bytes is one sealed value. A longer one is cut into pieces of that
//! size, and one more sealed value lists their handles.

use std::cmp::Ordering;

use sealkv_secure_cache::{Error, Handle, MAX_SEALED_LEN, Need, SecureCache, Slot, UnsealBuffer};

/// Keys and values up to this long are read at once. Longer ones come in pieces of this size.
pub const PIECE_LEN: usize = MAX_SEALED_LEN;
/// The size of a blob's handle in a node, and of a piece's in a list.
pub(crate) const BLOB_LEN: usize = 16;
const LEN_SHIFT: u32 = 96;

/// A handle, and above it the blob's length.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Blob(u128);

impl Blob {
    /// Stores the two parts, joined. Out of memory, it keeps nothing.
    pub fn write(cache: &mut SecureCache, parts: [&[u8]; 2]) -> Result<Self, Error> {
        let len = parts[0].len() + parts[1].len();
        if len > PIECE_LEN {
            return Self::write_pieces(cache, parts, len);
        }
        let slot = cache.allocate(len)?;
        Self::write_in(cache, slot, parts)
    }

    /// Stores the two parts, joined, in a slot that holds them.
    pub fn write_in(cache: &mut SecureCache, slot: Slot, parts: [&[u8]; 2]) -> Result<Self, Error> {
        Ok(Self::new(cache.write_sealed(slot, &parts)?, parts[0].len() + parts[1].len()))
    }

    /// Adds what [`Self::write`] allocates for `len` bytes.
    pub fn need(need: &mut Need, len: usize) {
        if len <= PIECE_LEN {
            return need.sealed_values(len, 1);
        }
        let pieces = len.div_ceil(PIECE_LEN);
        need.sealed_values(PIECE_LEN, pieces - 1);
        need.sealed_values(len - (pieces - 1) * PIECE_LEN, 1);
        need.sealed_values(pieces * BLOB_LEN, 1);
    }

    /// Moves it if that helps to empty a page. Of one with pieces, only the list is moved.
    pub fn relocate(
        self,
        cache: &mut SecureCache,
        reader: &mut Reader,
    ) -> Result<Option<Self>, Error> {
        Ok(cache.relocate(self.handle(), &mut reader.piece)?.map(|new| Self::new(new, self.len())))
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(u128::from_le_bytes(*bytes.first_chunk().expect("a blob's handle")))
    }

    pub fn to_bytes(self) -> [u8; BLOB_LEN] {
        self.0.to_le_bytes()
    }

    pub fn len(self) -> usize {
        (self.0 >> LEN_SHIFT) as usize
    }

    /// The handle of its only piece, or of its list of pieces.
    pub fn handle(self) -> Handle {
        Handle::from_bits(self.0)
    }

    pub fn has_pieces(self) -> bool {
        self.len() > PIECE_LEN
    }

    pub fn new(handle: Handle, len: usize) -> Self {
        Self(handle.to_bits() | (len as u128) << LEN_SHIFT)
    }

    #[cold]
    fn write_pieces(cache: &mut SecureCache, parts: [&[u8]; 2], len: usize) -> Result<Self, Error> {
        let mut list = Vec::with_capacity(len.div_ceil(PIECE_LEN) * BLOB_LEN);
        let mut write_all = |[mut head, mut body]: [&[u8]; 2]| {
            while head.len() + body.len() > 0 {
                let (first, second);
                (first, head) = head.split_at(head.len().min(PIECE_LEN));
                (second, body) = body.split_at(body.len().min(PIECE_LEN - first.len()));
                list.extend(Self::write(cache, [first, second])?.to_bytes());
            }
            Ok(Self::new(Self::write(cache, [&list, &[]])?.handle(), len))
        };
        write_all(parts).or_else(|error| free_listed(cache, &list).and(Err(error)))
    }
}

/// Buffers to read blobs with.
#[derive(Default)]
pub(crate) struct Reader {
    piece: UnsealBuffer,
    list: List,
}

impl Reader {
    /// A piece of a blob, or past its end, nothing.
    pub fn piece(
        &mut self,
        cache: &mut SecureCache,
        blob: Blob,
        number: usize,
    ) -> Result<&[u8], Error> {
        let piece = match number {
            0 if !blob.has_pieces() => blob,
            _ if number >= blob.len().div_ceil(PIECE_LEN) => return Ok(&[]),
            _ => Blob::from_bytes(&self.list.open(cache, blob.handle())?[number * BLOB_LEN..]),
        };
        Ok(&cache.read_sealed(piece.handle(), &mut self.piece)?[..piece.len()])
    }

    /// The buffer that starts with the piece last opened.
    pub fn last_piece(&self) -> &[u8] {
        self.piece.contents()
    }

    /// Orders a blob against `bytes`, reading no piece after the first that differs.
    pub fn compare(
        &mut self,
        cache: &mut SecureCache,
        blob: Blob,
        bytes: &[u8],
    ) -> Result<Ordering, Error> {
        for (number, chunk) in bytes.chunks(PIECE_LEN).enumerate() {
            let order = self.piece(cache, blob, number)?.cmp(chunk);
            if order.is_ne() {
                return Ok(order);
            }
        }
        Ok(blob.len().cmp(&bytes.len()))
    }

    /// Frees a blob, if there is one. This needs no memory.
    pub fn free(&mut self, cache: &mut SecureCache, blob: Option<Blob>) -> Result<(), Error> {
        let Some(blob) = blob else { return Ok(()) };
        if blob.has_pieces() {
            let list = self.list.open(cache, blob.handle())?;
            free_listed(cache, &list[..blob.len().div_ceil(PIECE_LEN) * BLOB_LEN])?;
        }
        cache.free(blob.handle().slot())
    }
}

/// The list of pieces that was opened last. A handle includes a version, so a cached list with the
/// same handle is current.
#[derive(Default)]
struct List {
    handle: Option<Handle>,
    buffer: UnsealBuffer,
}

impl List {
    #[cold]
    fn open(&mut self, cache: &mut SecureCache, handle: Handle) -> Result<&[u8], Error> {
        if self.handle != Some(handle) {
            self.handle = None;
            cache.read_sealed(handle, &mut self.buffer)?;
            self.handle = Some(handle);
        }
        Ok(self.buffer.contents())
    }
}

pub(crate) fn free_listed(cache: &mut SecureCache, list: &[u8]) -> Result<(), Error> {
    list.chunks(BLOB_LEN).try_for_each(|piece| cache.free(Blob::from_bytes(piece).handle().slot()))
}
