//! What the core needs of the data that it keeps. The engine's `Partition` provides it.

use sealkv_authority::UnixMillis;
use sealkv_policy::slots::Slots;
use sealkv_protocol::record::Segment;
use sealkv_secure_cache::Fault;

use crate::tickets::Journal;

/// Takes the next bytes of a journal, which may be cut anywhere, and adds those to keep to a list.
pub type Sieve = Box<dyn FnMut(&[u8], &mut Vec<u8>) -> Result<(), ReplayError> + Send>;

/// Data whose changes go to a journal, and that can be rebuilt from it.
pub trait Data: Send + Sync {
    /// Applies the next bytes of a journal, which may be cut anywhere. If that takes long, it stops
    /// early, and returns the bytes that are left.
    fn apply<'b>(&self, bytes: &'b [u8]) -> Result<&'b [u8], ReplayError>;

    /// Does a step of what follows the last bytes. Call it until it returns true.
    fn finish_replay(&self) -> Result<bool, ReplayError>;

    /// Has the data change only by [`Self::apply`], until it has a journal. It then hides the keys
    /// that had expired when its head was `recorded`, and removes none.
    fn follow(&self, recorded: UnixMillis);

    /// Has every later change written to `journal`. Unless it follows, call this before the time
    /// first moves.
    fn attach_journal(&self, journal: Journal);

    /// That journal.
    fn journal(&self) -> Option<&Journal>;

    /// Begins to restate all the data in the journal. Returns the segment in which that starts.
    fn begin_checkpoint(&self) -> Option<Segment>;

    /// Restates about `bytes` more. Returns whether all is restated, or none if it must start over.
    fn continue_checkpoint(&self, manifest: Segment, bytes: u64) -> Option<bool>;

    /// About what a checkpoint takes.
    fn checkpoint_bytes(&self) -> u64;

    /// The time that keys expire by.
    fn now(&self) -> UnixMillis;

    /// Moves that time on. It never moves back, so an expired key stays expired.
    fn advance(&self, now: UnixMillis);

    /// Calls `change` while no request can run.
    fn exclusively(&self, change: &mut dyn FnMut());
    /// What picks the effects on these slots out of its journal.
    fn sieve(&self, slots: Slots) -> Sieve;
    /// Makes ready for the arriving slots. Returns false while it still has keys of slots that are
    /// not its own.
    fn begin_import(&self) -> bool;
    /// Applies and journals what another partition's sieve has let through.
    fn import(&self, bytes: &[u8]) -> Result<(), ReplayError>;
    /// Whether it is still removing keys of slots that are not its own.
    fn has_strays(&self) -> bool;

    /// Why the data can never be used again, if that is so.
    fn fault(&self) -> Option<Fault>;
}

/// Why a replay cannot go on. The host is shown the text, so none holds a key or a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReplayError {
    /// The bytes are genuine, so this is a flaw in the release that wrote them or in this one.
    #[error("the journal holds an effect that this release cannot apply")]
    Malformed,
    /// A database has keys that do not suit its index, or the shape that is wanted for it.
    #[error(
        "database {0} holds keys that do not fit what the policy now says of it; put its settings back, or make them larger"
    )]
    Misfit(usize),
    /// The host's limit has been lowered far below the data.
    #[error("it is more than twice the host's memory_limit; raise that")]
    TooLarge,
    /// The arriving slots do not fit the owner's limit.
    #[error("it would pass maxmemory")]
    OverLimit,
    /// The host refused more memory.
    #[error("out of untrusted memory")]
    OutOfMemory,
    /// The enclave has no room.
    #[error("out of enclave memory")]
    OverBudget,
    /// A check of untrusted memory has failed.
    #[error(transparent)]
    Stopped(Fault),
}
