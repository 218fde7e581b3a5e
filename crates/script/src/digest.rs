//! The names of scripts.

use std::fmt;

use sha1::{Digest as _, Sha1};

/// A SHA-1 digest, in lowercase hexadecimal.
///
/// One author can make two scripts with the same digest, but none with the digest of another's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest([u8; 40]);

impl Digest {
    /// The digest of `text`.
    pub fn of(text: &[u8]) -> Self {
        Self::from_bytes(Sha1::digest(text).into())
    }

    /// A digest that the caller has made, perhaps with a stronger hash.
    pub fn from_bytes(bytes: [u8; 20]) -> Self {
        let nibble = |at: usize| bytes[at / 2] >> (4 - at % 2 * 4) & 15;
        Self(std::array::from_fn(|at| b"0123456789abcdef"[usize::from(nibble(at))]))
    }

    /// Reads 40 hexadecimal digits, in either case.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let digits = <[u8; 40]>::try_from(text).ok()?.map(|digit| digit.to_ascii_lowercase());
        digits.iter().all(u8::is_ascii_hexdigit).then_some(Self(digits))
    }

    /// The digits.
    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default()
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}
