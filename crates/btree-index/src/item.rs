//! Reading one entry.

use sealkv_budget::{Budget, Buffer};
use sealkv_secure_cache::{Error, SecureCache};

use crate::blob::{Blob, PIECE_LEN, Reader};
use crate::node::{Cell, flag};
use crate::pool::Frame;
use crate::{Forest, Marks};

/// An entry in a verified leaf. The blobs of its key and value are opened only when asked for.
///
/// A key or value longer than [`PIECE_LEN`] is joined in memory from the forest's budget, and is
/// [`Error::OutOfMemory`] if that is refused. Reading by pieces needs none.
pub struct Item<'a> {
    pub(crate) forest: &'a mut Forest,
    pub(crate) cache: &'a mut SecureCache,
    pub(crate) leaf: Frame,
    pub(crate) index: usize,
    /// The row that a scan visits next.
    pub(crate) next: Option<usize>,
    key: Opened,
    value: Opened,
}

/// Where the bytes of a key or value are.
enum Opened {
    /// In the leaf, or for a key, joined in the forest's buffer.
    Inline,
    /// In a reader, with this length.
    Read(usize),
    /// Joined from several pieces.
    Joined(Box<Buffer>),
}

impl<'a> Item<'a> {
    pub(crate) fn new(
        forest: &'a mut Forest,
        cache: &'a mut SecureCache,
        leaf: Frame,
        index: usize,
    ) -> Self {
        Self { forest, cache, leaf, index, next: None, key: Opened::Inline, value: Opened::Inline }
    }

    /// The marks that were stored with the entry.
    pub fn marks(&self) -> Marks {
        self.cell().flags & flag::MARKS
    }

    /// The length of the key.
    pub fn key_len(&self) -> usize {
        self.cell().whole_key_len()
    }

    /// The length of the value.
    pub fn value_len(&self) -> usize {
        let cell = self.cell();
        cell.value_blob().map_or(cell.stored_value().len(), Blob::len)
    }

    /// The whole key.
    pub fn key(&mut self) -> Result<&[u8], Error> {
        self.open_key()?;
        Ok(self.key.bytes(&self.forest.keys, || &self.forest.key))
    }

    /// The whole value.
    pub fn value(&mut self) -> Result<&[u8], Error> {
        self.open_value()?;
        Ok(self.opened_value())
    }

    /// The whole key, the whole value, and the cache for sealed values that they refer to.
    pub fn parts(&mut self) -> Result<(&[u8], &[u8], &mut SecureCache), Error> {
        self.open_key()?;
        self.open_value()?;
        let key = self.key.bytes(&self.forest.keys, || &self.forest.key);
        Ok((key, value_in(self.forest, self.leaf, self.index, &self.value), self.cache))
    }

    /// Up to [`PIECE_LEN`] bytes of the key, from `number` times that on. Empty past the end.
    pub fn key_piece(&mut self, number: usize) -> Result<&[u8], Error> {
        match self.cell().key_blob() {
            Some(blob) => self.forest.keys.piece(self.cache, blob, number),
            None if number == 0 => self.key(),
            None => Ok(&[]),
        }
    }

    /// The same for the value.
    pub fn value_piece(&mut self, number: usize) -> Result<&[u8], Error> {
        match self.cell().value_blob() {
            Some(blob) if blob.has_pieces() => self.forest.values.piece(self.cache, blob, number),
            _ if number == 0 => self.value(),
            _ => Ok(&[]),
        }
    }

    pub(crate) fn cell(&self) -> Cell<'_> {
        self.forest.pool.node(self.leaf).cell(self.index)
    }

    pub(crate) fn open_value(&mut self) -> Result<(), Error> {
        let Forest { pool, values, budget, .. } = &mut *self.forest;
        let leaf = pool.node(self.leaf);
        let Some(blob) = leaf.cell(self.index).value_blob() else { return Ok(()) };
        if let Some(next) = self.next.and_then(|next| leaf.cell(next).value_blob()) {
            self.cache.prefetch_values([next.handle()]);
        }
        self.value.open(self.cache, blob, values, budget)
    }

    /// The value, after [`Self::open_value`].
    pub(crate) fn opened_value(&self) -> &[u8] {
        value_in(self.forest, self.leaf, self.index, &self.value)
    }

    pub(crate) fn opened_value_and_cache(&mut self) -> (&[u8], &mut SecureCache) {
        (value_in(self.forest, self.leaf, self.index, &self.value), self.cache)
    }

    #[inline]
    fn open_key(&mut self) -> Result<(), Error> {
        let Forest { pool, keys, key, budget, .. } = &mut *self.forest;
        let leaf = pool.node(self.leaf);
        if let Some(blob) = leaf.cell(self.index).key_blob() {
            self.key.open(self.cache, blob, keys, budget)?;
        } else {
            key.clear();
            leaf.append_key(self.index, key);
        }
        Ok(())
    }
}

impl Opened {
    #[inline]
    fn open(
        &mut self,
        cache: &mut SecureCache,
        blob: Blob,
        reader: &mut Reader,
        budget: &Budget,
    ) -> Result<(), Error> {
        if let Self::Inline = self {
            *self = if blob.has_pieces() {
                Self::Joined(join(cache, blob, reader, budget)?)
            } else {
                Self::Read(reader.piece(cache, blob, 0)?.len())
            };
        }
        Ok(())
    }

    fn bytes<'a>(&'a self, reader: &'a Reader, inline: impl FnOnce() -> &'a [u8]) -> &'a [u8] {
        match self {
            Self::Inline => inline(),
            Self::Read(len) => &reader.last_piece()[..*len],
            Self::Joined(buffer) => buffer,
        }
    }
}

#[cold]
fn join(
    cache: &mut SecureCache,
    blob: Blob,
    reader: &mut Reader,
    budget: &Budget,
) -> Result<Box<Buffer>, Error> {
    let mut buffer = Box::new(Buffer::new(budget));
    buffer.reserve(blob.len()).map_err(|_| Error::OutOfMemory)?;
    for number in 0..blob.len().div_ceil(PIECE_LEN) {
        buffer.extend(reader.piece(cache, blob, number)?).map_err(|_| Error::OutOfMemory)?;
    }
    Ok(buffer)
}

fn value_in<'a>(forest: &'a Forest, leaf: Frame, index: usize, value: &'a Opened) -> &'a [u8] {
    value.bytes(&forest.values, || forest.pool.node(leaf).cell(index).stored_value())
}
