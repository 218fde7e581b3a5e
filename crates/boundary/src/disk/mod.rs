//! The host's files, as the journal sees them.
//!
//! The host may do anything with them. Nothing read here is trusted until it is verified, and a
//! host that lies about a sync only makes a later start fail.

#[cfg(not(target_env = "sgx"))]
mod host;

use std::fmt;

#[cfg(not(target_env = "sgx"))]
pub use host::decode_read;

/// The most that one read returns, or one append brings.
pub const MAX_LEN: usize = 1 << 20;

/// What a replica's host shows to the primary's, to be sent its files. It keeps strangers out, and
/// the promise does not rest on it.
pub type Pass = [u8; 16];

/// The host's data folder.
pub trait Disk: Send + Sync {
    /// Fills as much of `into`, up to [`MAX_LEN`] bytes, as the file has from `offset` on.
    fn read(&self, file: File, offset: u64, into: &mut [u8]) -> Result<usize, ReadError>;

    /// Queues a request. The host carries them out in order.
    fn submit(&self, request: Request<'_>);
}

/// Names a file. It prints as its name in the folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum File {
    /// A copy of the newest head that the keeper has confirmed.
    Receipt,
    /// A segment: the sequence number that it starts at, and a few bytes of its digest.
    Segment(u64, u64),
}

/// Why a file gave no bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadError {
    /// There is no such file.
    Missing,
    /// The host cannot read it.
    Failed,
}

/// A change to the folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request<'a> {
    /// Starts a new segment. Appends go to it from now on.
    Create(File),
    /// Adds to the newest segment.
    Append(&'a [u8]),
    /// Makes all before it durable, then sends `worker` a [`DiskStatus`] with this ticket.
    Sync {
        /// Greater than that of any earlier sync.
        ticket: u64,
        /// The worker to tell.
        worker: u64,
        /// Says how far the journal has come. The host passes it on to replicas, after the bytes.
        mark: &'a [u8],
    },
    /// Replaces [`File::Receipt`] at once, ahead of the queue.
    Receipt(&'a [u8]),
    /// Removes the segments that start before this sequence number, and all those that this enclave
    /// has neither read nor created.
    Prune(u64),
    /// Sends the segments to the hosts that show one of these passes, and to no others.
    Feed {
        /// The passes.
        passes: &'a [Pass],
        /// Stands in for the mark of a sync, until there is one.
        mark: &'a [u8],
    },
    /// Copies segments from the primary's host, in place of any earlier copying.
    Fetch(Fetch<'a>),
    /// Ends the copying, and makes all that was copied durable.
    StopFetching,
}

/// Asks for one segment from an offset on, and for all later ones, for as long as they grow. Nothing
/// before that place may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fetch<'a> {
    /// Greater than that of any earlier fetch.
    pub number: u64,
    /// The worker to send each [`Copied`] to.
    pub worker: u64,
    /// The segment.
    pub file: File,
    /// The offset.
    pub offset: u64,
    /// The primary's `HOST:PORT`.
    pub source: &'a str,
    /// What to show there.
    pub pass: Pass,
}

/// What the host claims about a [`Fetch`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Copied<'a> {
    /// The fetch's number.
    pub number: u64,
    /// The bytes that it has brought.
    pub bytes: u64,
    /// It will bring no more.
    pub has_ended: bool,
    /// The last mark that came, or nothing. All that came before it is durable.
    pub mark: &'a [u8],
}

/// What the host claims about its disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DiskStatus {
    /// The ticket of the last sync that is done.
    pub synced: u64,
    /// The bytes that are free. Zero means that writes should be refused.
    pub free: u64,
}

impl File {
    fn to_words(self) -> [u64; 2] {
        match self {
            Self::Receipt => [u64::MAX; 2],
            Self::Segment(first, tag) => [first, tag],
        }
    }
}

impl fmt::Display for File {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Receipt => out.write_str("receipt"),
            Self::Segment(first, tag) => write!(out, "{first:020}-{tag:016x}.log"),
        }
    }
}

impl Request<'_> {
    /// Passes its kind and its payload to `send`.
    pub fn encode<T>(self, send: impl FnOnce(u64, &[u8]) -> T) -> T {
        match self {
            Self::Create(file) => send(1, &bytes_of(&file.to_words())),
            Self::Append(bytes) => send(2, bytes),
            Self::Sync { ticket, worker, mark } => {
                send(3, &[&bytes_of(&[ticket, worker]), mark].concat())
            }
            Self::Receipt(bytes) => send(4, bytes),
            Self::Prune(before) => send(5, &before.to_le_bytes()),
            Self::Feed { passes, mark } => {
                send(6, &[&bytes_of(&[mark.len() as u64]), mark, passes.as_flattened()].concat())
            }
            Self::Fetch(Fetch { number, worker, file, offset, source, pass }) => {
                let [first, tag] = file.to_words();
                let words = bytes_of(&[number, worker, first, tag, offset]);
                send(7, &[&words, &pass[..], source.as_bytes()].concat())
            }
            Self::StopFetching => send(8, &[]),
        }
    }
}

/// The request for a read.
pub fn encode_read(file: File, offset: u64, len: usize) -> Vec<u8> {
    let [first, tag] = file.to_words();
    bytes_of(&[first, tag, offset, len as u64])
}

pub(crate) fn bytes_of(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

pub(crate) fn words<const COUNT: usize>(bytes: &[u8]) -> Option<[u64; COUNT]> {
    let (words, []) = bytes.as_chunks() else { return None };
    Some(<[[u8; 8]; COUNT]>::try_from(words).ok()?.map(u64::from_le_bytes))
}

/// The first words, and the bytes after them.
pub(crate) fn split_words<const COUNT: usize>(bytes: &[u8]) -> Option<([u64; COUNT], &[u8])> {
    let (first, rest) = bytes.split_at_checked(8 * COUNT)?;
    Some((words(first)?, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_names_that_are_made_are_parsed() {
        for file in [File::Receipt, File::Segment(0, 0), File::Segment(1 << 60, u64::MAX)] {
            assert_eq!(File::parse(&file.to_string()), Some(file));
        }
        for name in ["", "notes.txt", "1-2.log", "receipt.bak", "sealkv.mem"] {
            assert_eq!(File::parse(name), None);
        }
    }
}
