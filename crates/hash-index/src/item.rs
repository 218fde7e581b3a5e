//! A key and its payload in one sealed value: both lengths as LEB128, the key, then the payload.

use std::ops::Range;

use sealkv_secure_cache::{Error, Handle, MAX_SEALED_LEN, SecureCache, Slot, UnsealBuffer};

use crate::Link;

const MAX_HEADER_LEN: usize = 6;
/// The most that a key and its payload may take together.
pub const MAX_ITEM_LEN: usize = MAX_SEALED_LEN - MAX_HEADER_LEN;

/// A key and its payload, verified.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    /// The key.
    pub key: &'a [u8],
    /// What was stored under it.
    pub payload: &'a [u8],
}

impl<'a> Item<'a> {
    /// Opens the item behind a link.
    pub fn open(
        cache: &mut SecureCache,
        buffer: &'a mut UnsealBuffer,
        link: Link,
    ) -> Result<Self, Error> {
        let item = cache.read_sealed(link.handle(), buffer)?;
        let (key, payload) = spans(item);
        Ok(Self { key: &item[key], payload: &item[payload] })
    }
}

/// Where the key and the payload lie in a verified item.
pub(crate) fn spans(item: &[u8]) -> (Range<usize>, Range<usize>) {
    let (key_len, at) = read_len(item, 0);
    let (payload_len, key_start) = read_len(item, at);
    let key_end = key_start + key_len;
    (key_start..key_end, key_end..key_end + payload_len)
}

pub(crate) fn encoded_len(key_len: usize, payload_len: usize) -> usize {
    digits(key_len) + digits(payload_len) + key_len + payload_len
}

pub(crate) fn write(
    cache: &mut SecureCache,
    slot: Slot,
    key: &[u8],
    [head, body]: [&[u8]; 2],
) -> Result<Handle, Error> {
    let mut header = [0; MAX_HEADER_LEN];
    let at = write_len(&mut header, 0, key.len());
    let end = write_len(&mut header, at, head.len() + body.len());
    cache.write_sealed(slot, &[&header[..end], key, head, body])
}

/// Writes `len` as LEB128 from `at` on. Returns where it ends.
fn write_len(header: &mut [u8], mut at: usize, mut len: usize) -> usize {
    while len >= 0x80 {
        header[at] = len as u8 | 0x80;
        (at, len) = (at + 1, len >> 7);
    }
    header[at] = len as u8;
    at + 1
}

/// Reads a length as LEB128 from `at` on. Returns it, and where it ends.
fn read_len(item: &[u8], mut at: usize) -> (usize, usize) {
    let (mut len, mut shift) = (0, 0);
    while item[at] >= 0x80 {
        len |= usize::from(item[at] & 0x7f) << shift;
        (at, shift) = (at + 1, shift + 7);
    }
    (len | usize::from(item[at]) << shift, at + 1)
}

/// How many bytes LEB128 takes for a length below 2^21.
fn digits(len: usize) -> usize {
    1 + usize::from(len >= 1 << 7) + usize::from(len >= 1 << 14)
}
