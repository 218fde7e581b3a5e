//! A key and its payload in one record: both lengths as LEB128, the key, then the payload.

use sealkv_secure_cache::{Error, MAX_RECORD_LEN, Record, RecordBuffer, SecureCache, Slot};

use crate::Link;

const MAX_HEADER_LEN: usize = 6;
/// The most that a key and its payload may take together.
pub const MAX_ITEM_LEN: usize = MAX_RECORD_LEN - MAX_HEADER_LEN;

/// A key and its payload, verified.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    /// The key.
    pub key: &'a [u8],
    /// What was stored under it.
    pub payload: &'a [u8],
}

impl<'a> Item<'a> {
    /// Opens the record behind a link.
    #[inline]
    pub fn open(
        cache: &mut SecureCache,
        buffer: &'a mut RecordBuffer,
        link: Link,
    ) -> Result<Self, Error> {
        cache.read_record(link.record(), buffer).map(Self::decode)
    }

    /// `record` has been verified, so it is one that [`write`] made.
    #[inline]
    pub(crate) fn decode(record: &'a [u8]) -> Self {
        let (key_len, rest) = take_len(record);
        let (payload_len, rest) = take_len(rest);
        let (key, rest) = rest.split_at(key_len);
        Self { key, payload: &rest[..payload_len] }
    }
}

#[inline]
pub(crate) fn encoded_len(key_len: usize, payload_len: usize) -> usize {
    let digits = |len: usize| 1 + usize::from(len >= 1 << 7) + usize::from(len >= 1 << 14);
    digits(key_len) + digits(payload_len) + key_len + payload_len
}

#[inline]
pub(crate) fn write(
    cache: &mut SecureCache,
    slot: Slot,
    key: &[u8],
    [head, body]: [&[u8]; 2],
) -> Result<Record, Error> {
    let (mut header, mut used) = ([0; MAX_HEADER_LEN], 0);
    for mut len in [key.len(), head.len() + body.len()] {
        while len >= 0x80 {
            header[used] = len as u8 | 0x80;
            (len, used) = (len >> 7, used + 1);
        }
        header[used] = len as u8;
        used += 1;
    }
    cache.write_record(slot, &[&header[..used], key, head, body])
}

#[inline]
fn take_len(bytes: &[u8]) -> (usize, &[u8]) {
    let (mut len, mut used) = (0, 0);
    loop {
        let byte = bytes[used];
        len |= usize::from(byte & 0x7f) << (7 * used);
        used += 1;
        if byte < 0x80 {
            return (len, &bytes[used..]);
        }
    }
}
