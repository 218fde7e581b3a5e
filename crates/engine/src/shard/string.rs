//! Strings: short ones in the key's payload, long ones in extents.

use std::ops::Range;

use sealkv_authority::UnixMillis;
use sealkv_secure_cache::{Need, SecureCache, UnsealBuffer};

use super::entry::{Context, Entry, New, body_of};
use crate::effect::{Effect, Op, encode_deadline};
use crate::error::{Error, Result};
use crate::payload::{Head, Layout, MAX_HEAD_LEN};
use crate::storage::extents::{self, EXTENT_LEN, Extents};
use crate::undo::Undo;

/// The longest string. Its handles must fit a sealed value, beside the longest key.
pub const MAX_STRING_LEN: usize = 64 << 20;
/// A replay holds an effect whole, so a longer string is journaled in two.
const MAX_EFFECT_LEN: usize = MAX_STRING_LEN / 2;
pub(crate) const MAX_SHORT_LEN: usize = EXTENT_LEN;

/// A string, ready to be read in whole or in part.
pub struct Text<'a>(Source<'a>);

enum Source<'a> {
    Short(&'a [u8]),
    Long(Extents<'a>, &'a mut SecureCache, &'a mut UnsealBuffer),
}

impl<'a> Text<'a> {
    pub(crate) fn new(
        layout: Layout,
        body: &'a [u8],
        cache: &'a mut SecureCache,
        buffer: &'a mut UnsealBuffer,
    ) -> Result<Self> {
        match layout {
            Layout::ShortString => Ok(Self(Source::Short(body))),
            Layout::LongString => Ok(Self(Source::Long(Extents::new(body), cache, buffer))),
            Layout::Packed(_) | Layout::Trees(_) => Err(Error::WrongKind),
        }
    }

    /// Its length.
    pub fn len(&self) -> usize {
        match &self.0 {
            Source::Short(bytes) => bytes.len(),
            Source::Long(extents, ..) => extents.len(),
        }
    }

    /// Whether it is empty.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The whole string, if it is short enough to lie in the payload, as every number is.
    pub fn short(&self) -> Option<&'a [u8]> {
        match self.0 {
            Source::Short(bytes) => Some(bytes),
            Source::Long(..) => None,
        }
    }

    /// Appends all of it to `buffer`.
    pub fn copy_to(&mut self, buffer: &mut sealkv_budget::Buffer) -> Result<()> {
        buffer.reserve(self.len())?;
        self.read(0..self.len(), |bytes| _ = buffer.extend_within_capacity(bytes))
    }

    /// Passes the bytes of `range`, which must lie within the string, to `sink` in order.
    pub fn read(&mut self, range: Range<usize>, mut sink: impl FnMut(&[u8])) -> Result<()> {
        match &mut self.0 {
            Source::Short(bytes) => sink(&bytes[range]),
            Source::Long(extents, cache, buffer) => extents.read(cache, buffer, range, sink)?,
        }
        Ok(())
    }
}

impl<'a> From<&'a [u8]> for Text<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self(Source::Short(bytes))
    }
}

impl Entry<'_> {
    /// The string, if there is a value.
    #[inline(always)]
    pub fn string(&mut self) -> Result<Option<Text<'_>>> {
        let Some(head) = self.head else { return Ok(None) };
        let (payload, cache) = self.lookup.parts();
        Text::new(
            head.layout,
            body_of(payload, self.head),
            cache,
            &mut self.context.state.extent_buffer,
        )
        .map(Some)
    }

    /// Replaces whatever the key holds.
    #[inline(always)]
    pub fn set_string(self, bytes: &[u8], deadline: Option<UnixMillis>) -> Result<()> {
        if bytes.len() > MAX_EFFECT_LEN {
            return self.set_in_two_effects(bytes, deadline);
        }
        self.journaled(
            Op::String,
            encode_deadline(deadline),
            bytes,
            #[inline(always)]
            |entry| {
                if bytes.len() <= MAX_SHORT_LEN {
                    entry.put(Head::new(Layout::ShortString, deadline), bytes, New::Own)
                } else {
                    entry.set_long_string(bytes, deadline)
                }
            },
        )
    }

    /// Overwrites the string at `offset`, first extending it with zeros if need be. A missing key
    /// counts as an empty string. Returns the new length.
    pub fn write_string(self, offset: usize, bytes: &[u8]) -> Result<usize> {
        self.journaled(Op::Patch, offset as u64, bytes, |entry| entry.patch(offset, bytes))
    }

    fn patch(mut self, offset: usize, bytes: &[u8]) -> Result<usize> {
        let old_len = self.string()?.map_or(0, |text| text.len());
        let end = offset
            .checked_add(bytes.len())
            .filter(|&end| end <= MAX_STRING_LEN)
            .ok_or(Error::TooLong)?;
        let (len, deadline) = (old_len.max(end), self.deadline());
        self.save_for_patch(offset..end, old_len)?;
        if len <= MAX_SHORT_LEN {
            self.rebuild(Head::new(Layout::ShortString, deadline), |body, _, _| {
                body.resize(len, 0);
                body[offset..end].copy_from_slice(bytes);
                Ok(())
            })?;
            return Ok(len);
        }

        let head = Head::new(Layout::LongString, deadline);
        let was_long = old_len > MAX_SHORT_LEN;
        let mut need = Need::default();
        Extents::new(if was_long { self.body() } else { &[] })
            .need_for_write(&mut need, offset..end);
        if !was_long {
            // Written whole, so that the write that follows finds the first extent large enough.
            need.sealed_values(EXTENT_LEN, 1);
        }
        self.reserve(need, head.len() + extents::body_len(len))?;
        self.rebuild(head, |body, cache, state| {
            if !was_long {
                let mut first = std::mem::take(body);
                first.resize(EXTENT_LEN, 0);
                extents::write(body, cache, &mut state.extent_buffer, 0, &first)?;
            }
            extents::write(body, cache, &mut state.extent_buffer, offset, bytes)
        })?;
        Ok(len)
    }

    /// In a transaction, notes what `range` holds of a string of `len` bytes. Undoing that does no
    /// harm if the patch then fails.
    fn save_for_patch(&mut self, range: Range<usize>, len: usize) -> Result<()> {
        let (Context { key, state, .. }, (payload, cache)) =
            (&mut self.context, self.lookup.parts());
        let Some(log) = &mut state.undo else { return Ok(()) };
        if len <= MAX_SHORT_LEN {
            return log.save_payload(*key, payload, true, range.end <= MAX_SHORT_LEN).map(drop);
        }
        let (range, mut old) = (range.start.min(len)..range.end.min(len), log.rows.1.empty());
        let undo = Undo::Patch { db: key.db, offset: range.start as u32, len: len as u32 };
        old.reserve(range.len())?;
        let extents = Extents::new(body_of(payload, self.head));
        extents.read(cache, &mut state.extent_buffer, range, |it| {
            _ = old.extend_within_capacity(it)
        })?;
        log.stack.push(undo, key.bytes, &old)
    }

    /// Undoes a patch to a long string: restores the bytes at `offset`, and the length.
    pub(crate) fn unpatch(mut self, offset: usize, bytes: &[u8], len: usize) -> Result<()> {
        let head = Head::new(Layout::LongString, self.deadline());
        let mut need = Need::default();
        Extents::new(self.body()).need_for_write(&mut need, offset..offset + bytes.len());
        self.reserve(need, head.len() + extents::body_len(len))?;
        self.rebuild(head, |body, cache, state| {
            extents::write(body, cache, &mut state.extent_buffer, offset, bytes)?;
            extents::truncate(body, cache, &mut state.extent_buffer, len)
        })
    }

    #[cold]
    fn set_in_two_effects(mut self, bytes: &[u8], deadline: Option<UnixMillis>) -> Result<()> {
        let (key, journal) = (self.context.key, self.context.journal.take());
        self.set_long_string(bytes, deadline)?;
        if let Some(journal) = journal {
            let (start, end) = bytes.split_at(MAX_EFFECT_LEN);
            journal.write(Effect::on(Op::String, key, encode_deadline(deadline), start));
            journal.change(key, Effect::on(Op::Patch, key, MAX_EFFECT_LEN as u64, end));
        }
        Ok(())
    }

    fn set_long_string(mut self, bytes: &[u8], deadline: Option<UnixMillis>) -> Result<()> {
        if bytes.len() > MAX_STRING_LEN {
            return Err(Error::TooLong);
        }
        let head = Head::new(Layout::LongString, deadline);
        let (mut need, mut body) = (Need::default(), Vec::new());
        Extents::new(&[]).need_for_write(&mut need, 0..bytes.len());
        self.reserve(need, head.len() + extents::body_len(bytes.len()))?;
        // Once the extents are written, the put must not fail.
        let (old_len, Context { key, state, .. }) =
            (self.lookup.payload().map_or(0, <[u8]>::len), &mut self.context);
        state.undo.iter_mut().try_for_each(|log| log.stack.reserve(key.bytes.len() + old_len))?;
        extents::write(
            &mut body,
            self.lookup.parts().1,
            &mut self.context.state.extent_buffer,
            0,
            bytes,
        )?;
        self.put(head, &body, New::Own)
    }

    /// Sets aside `need`, and room for a payload of this length.
    pub(crate) fn reserve(&mut self, mut need: Need, payload_len: usize) -> Result<()> {
        self.lookup.need_for_put(&mut need, payload_len)?;
        Ok(self.lookup.parts().1.reserve(&need)?)
    }
}

/// Adds to `need` the extents of a string of `len` bytes, if it has any.
pub(crate) fn need_for_extents(need: &mut Need, len: usize) {
    if len > MAX_SHORT_LEN {
        Extents::new(&[]).need_for_write(need, 0..len);
    }
}

/// The length of the payload for a string of `len` bytes with no deadline.
pub(crate) fn payload_len(len: usize) -> usize {
    MAX_HEAD_LEN - size_of::<UnixMillis>()
        + if len <= MAX_SHORT_LEN { len } else { extents::body_len(len) }
}
