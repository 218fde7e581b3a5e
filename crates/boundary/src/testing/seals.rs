//! Finding a key and nonce that seal twice.
//!
//! The tag for an empty message depends on the key and the nonce alone. So that tag stands for
//! the pair, and no key has to leave its cipher.

use std::cell::RefCell;

thread_local! {
    static SEALS: RefCell<Option<Vec<u128>>> = const { RefCell::new(None) };
}

/// How many seals were made, and how many of them reused a key and nonce.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seals {
    /// All of them.
    pub made: usize,
    /// Those whose pair was used before.
    pub repeated: usize,
}

/// Does `work`, and counts the seals that it makes on this thread.
pub fn count_seals<T>(work: impl FnOnce() -> T) -> (T, Seals) {
    SEALS.set(Some(Vec::new()));
    let (outcome, mut pairs) = (work(), SEALS.take().unwrap_or_default());
    let made = pairs.len();
    pairs.sort_unstable();
    pairs.dedup();
    (outcome, Seals { made, repeated: made - pairs.len() })
}

/// Called for each seal. `empty_tag` is not called unless seals are being counted.
pub fn note_seal(empty_tag: impl FnOnce() -> [u8; 16]) {
    SEALS.with_borrow_mut(|pairs| {
        if let Some(pairs) = pairs {
            pairs.push(u128::from_ne_bytes(empty_tag()));
        }
    });
}
