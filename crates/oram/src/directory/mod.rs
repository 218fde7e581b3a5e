//! Oblivious maps from names of a fixed length to numbers. Zero means that a name is absent.

mod hashed;
mod node;
mod ordered;

pub(crate) use hashed::Hashed;
pub(crate) use ordered::Ordered;

use crate::Fault;
use crate::secret::Choice;

pub(crate) enum Directory {
    Hashed(Box<Hashed>),
    Ordered(Ordered),
}

impl Directory {
    /// Replaces the number under `name`. `change` is also told whether an absent name has room.
    pub fn update(
        &mut self,
        name: &[u8],
        change: impl FnOnce(u64, Choice) -> Result<u64, Fault>,
    ) -> Result<(), Fault> {
        match self {
            Self::Hashed(hashed) => hashed.update(name, change),
            Self::Ordered(ordered) => ordered.update(name, |old| change(old, !Choice::NO)),
        }
    }
}
