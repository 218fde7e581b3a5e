//! What a worker and its host thread tell each other, once a turn.
//!
//! The host gathers events from all its ready sockets, crosses into the enclave once, and carries
//! out the actions that come back. Both are sequences of frames:
//!
//! | Bytes | Field |
//! |---|---|
//! | 1 | kind |
//! | 3 | length of the payload, little-endian |
//! | 4 | connection, or else worker or notice, little-endian |
//! | the length | payload |
//!
//! Events are hostile. Connection bytes are protected by TLS alone, and the enclave must survive
//! any sequence of events, however senseless.

#[cfg(not(target_env = "sgx"))]
mod host;

use std::ops::RangeInclusive;

#[cfg(not(target_env = "sgx"))]
pub use host::actions;

use crate::disk::{self, Copied, DiskStatus};
use crate::memory::CHUNK_LEN;
use crate::speculation::barrier;

/// The most that one turn carries in either direction.
pub const MAX_LEN: usize = CHUNK_LEN;
/// The length of a frame before its payload.
pub const HEADER_LEN: usize = 8;

/// The host's name for a connection. It may be reused once the enclave has sent [`Action::Close`].
pub type ConnectionId = u32;

/// From the host to the enclave.
#[derive(Debug, PartialEq, Eq)]
pub enum Event<'a> {
    /// The host's monotonic clock, in milliseconds. It leads every turn.
    Clock(u64),
    /// A peer connected. The payload is its address and the listener's, as `PEER LOCAL`.
    Open(ConnectionId, &'a [u8]),
    /// Bytes from the peer. Mutable, so that TLS can decrypt them in place.
    Data(ConnectionId, &'a mut [u8]),
    /// The peer will send no more, but may still read.
    End(ConnectionId),
    /// The connection broke.
    Reset(ConnectionId),
    /// The peer is not reading its replies: run no more of its commands.
    Stall(ConnectionId),
    /// The peer has caught up.
    Flow(ConnectionId),
    /// The disk's status changed.
    Disk(DiskStatus),
    /// The host asks the store to shut down cleanly.
    Shutdown,
    /// The copying of the primary's files has moved on.
    Copied(Copied<'a>),
}

/// From the enclave to the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action<'a> {
    /// Write these bytes to the peer.
    Send(ConnectionId, &'a [u8]),
    /// Close the connection once all is written. Every connection ends with this.
    Close(ConnectionId),
    /// Stop reading from the peer: the enclave has a backlog of its commands.
    Pause(ConnectionId),
    /// Read from the peer again.
    Resume(ConnectionId),
    /// There is more to do: begin the next turn without waiting.
    Again,
    /// This other worker has something to do: begin its next turn without waiting.
    Wake(u32),
    /// A line for the host's log. It never depends on a key or a value.
    Log(&'a str),
    /// The store's state changed. The text may be empty, and never depends on a key or a value.
    Notice(Notice, &'a str),
}

/// All that the enclave tells the host about itself. No notice depends on a key or a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// The store holds a lease from the keeper, and serves clients.
    Serving = 1,
    /// The lease ran out, or the keeper is known to be away. The store refuses commands until the keeper returns.
    LeaseExpired = 2,
    /// Untrusted memory failed a check. The store has stopped for good.
    Tampered = 3,
    /// A shard has used all its nonces. The store has stopped for good.
    NoncesSpent = 4,
    /// It was asked to stop, and all that it acknowledged is stored.
    Stopped = 5,
    /// A newer enclave has taken the store over.
    Fenced = 6,
    /// The files are older than the keeper's record, so the store did not start.
    RolledBack = 7,
    /// A file fails its integrity check, so the store did not start.
    Damaged = 8,
    /// The host could not read a file, so the store did not start.
    Unreadable = 9,
    /// The files are not for this store, its keys, this release or this much memory.
    Unsuited = 10,
    /// An oblivious database's stash has overflowed. The store has stopped for good.
    Overflowed = 11,
    /// The host refused the memory to undo a transaction. The store has stopped for good.
    UndoRefused = 12,
    /// This enclave has ended. The host should start another, which will join as a replica.
    Rejoin = 13,
}

/// A frame is cut short or of no known kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed exchange frame")]
pub struct Malformed;

mod kind {
    pub const CLOCK: u8 = 1;
    pub const OPEN: u8 = 2;
    pub const DATA: u8 = 3;
    pub const END: u8 = 4;
    pub const RESET: u8 = 5;
    pub const STALL: u8 = 6;
    pub const FLOW: u8 = 7;
    pub const DISK: u8 = 8;
    pub const SHUTDOWN: u8 = 9;
    pub const COPIED: u8 = 10;
    pub const SEND: u8 = 129;
    pub const CLOSE: u8 = 130;
    pub const PAUSE: u8 = 131;
    pub const RESUME: u8 = 132;
    pub const AGAIN: u8 = 133;
    pub const NOTICE: u8 = 134;
    pub const WAKE: u8 = 135;
    pub const LOG: u8 = 136;
}

/// Builds the frames of one turn. The caller checks [`Self::room`] before it adds one.
pub struct Frames {
    /// Only ever grows, so that payloads can be written in place with no zeroing.
    bytes: Vec<u8>,
    len: usize,
}

impl Default for Frames {
    fn default() -> Self {
        Self { bytes: Vec::with_capacity(MAX_LEN), len: 0 }
    }
}

impl Frames {
    /// The frames so far.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    /// Starts a new turn.
    pub fn clear(&mut self) {
        self.len = 0;
    }

    /// How many more bytes fit in this turn.
    pub fn room(&self) -> usize {
        MAX_LEN.saturating_sub(self.len)
    }

    /// Adds an action.
    pub fn action(&mut self, action: Action<'_>) {
        match action {
            Action::Send(id, bytes) => self.push(kind::SEND, id, bytes),
            Action::Close(id) => self.push(kind::CLOSE, id, &[]),
            Action::Pause(id) => self.push(kind::PAUSE, id, &[]),
            Action::Resume(id) => self.push(kind::RESUME, id, &[]),
            Action::Again => self.push(kind::AGAIN, 0, &[]),
            Action::Wake(worker) => self.push(kind::WAKE, worker, &[]),
            Action::Log(text) => self.push(kind::LOG, 0, text.as_bytes()),
            Action::Notice(notice, text) => self.push(kind::NOTICE, notice as u32, text.as_bytes()),
        }
    }

    /// Adds an [`Action::Send`] of up to `most` bytes that `fill` writes in place and counts.
    pub fn send_with<E>(
        &mut self,
        id: ConnectionId,
        most: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<usize, E>,
    ) -> Result<usize, E> {
        self.push_with(kind::SEND, id, most, fill)
    }

    fn push(&mut self, kind: u8, id: ConnectionId, payload: &[u8]) {
        self.payload(payload.len()).copy_from_slice(payload);
        self.finish(kind, id, payload.len());
    }

    fn push_with<E>(
        &mut self,
        kind: u8,
        id: ConnectionId,
        most: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<usize, E>,
    ) -> Result<usize, E> {
        let len = fill(self.payload(most))?;
        if len > 0 {
            self.finish(kind, id, len);
        }
        Ok(len)
    }

    fn payload(&mut self, len: usize) -> &mut [u8] {
        let start = self.len + HEADER_LEN;
        if self.bytes.len() < start + len {
            self.bytes.resize(start + len, 0);
        }
        &mut self.bytes[start..start + len]
    }

    fn finish(&mut self, kind: u8, id: ConnectionId, len: usize) {
        let header = u64::from(kind) | (len as u64) << 8 | u64::from(id) << 32;
        self.bytes[self.len..][..HEADER_LEN].copy_from_slice(&header.to_le_bytes());
        self.len += HEADER_LEN + len;
    }
}

/// Reads the events of a turn. It ends after the first error.
pub fn events(mut bytes: &mut [u8]) -> impl Iterator<Item = Result<Event<'_>, Malformed>> {
    std::iter::from_fn(move || {
        let frames = std::mem::take(&mut bytes);
        (!frames.is_empty()).then(|| {
            let (kind, id, end) = header(frames, kind::CLOCK..=kind::COPIED)?;
            let (frame, rest) = frames.split_at_mut(end);
            let payload = &mut frame[HEADER_LEN..];
            let event = match kind {
                kind::CLOCK => {
                    Event::Clock(u64::from_le_bytes(payload.try_into().map_err(|_| Malformed)?))
                }
                kind::OPEN => Event::Open(id, payload),
                kind::DATA => Event::Data(id, payload),
                kind::END => Event::End(id),
                kind::RESET => Event::Reset(id),
                kind::STALL => Event::Stall(id),
                kind::FLOW => Event::Flow(id),
                kind::DISK => {
                    let [synced, free] = disk::words(payload).ok_or(Malformed)?;
                    Event::Disk(DiskStatus { synced, free })
                }
                kind::SHUTDOWN => Event::Shutdown,
                kind::COPIED => {
                    let ([number, bytes, ended], mark) =
                        disk::split_words(payload).ok_or(Malformed)?;
                    Event::Copied(Copied { number, bytes, has_ended: ended != 0, mark })
                }
                _ => return Err(Malformed),
            };
            bytes = rest;
            Ok(event)
        })
    })
}

/// The first frame's kind and connection, and where it ends. The kind is checked here, before
/// the speculation barrier, since a `match` on it may index a jump table.
fn header(
    frames: &[u8],
    kinds: RangeInclusive<u8>,
) -> Result<(u8, ConnectionId, usize), Malformed> {
    let header = u64::from_le_bytes(*frames.first_chunk().ok_or(Malformed)?);
    let end = HEADER_LEN + (header as u32 >> 8) as usize;
    if end > frames.len() || !kinds.contains(&(header as u8)) {
        return Err(Malformed);
    }
    barrier();
    Ok((header as u8, (header >> 32) as u32, end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn actions_round_trip() {
        let sent = [
            Action::Send(7, b"abc"),
            Action::Pause(u32::MAX),
            Action::Notice(Notice::Damaged, "at byte 9"),
            Action::Wake(3),
            Action::Again,
        ];
        let mut frames = Frames::default();
        sent.iter().for_each(|&action| frames.action(action));
        assert_eq!(actions(frames.bytes()).collect::<Result<Vec<_>, _>>().unwrap(), sent);
    }

    #[test]
    fn a_frame_cut_anywhere_is_one_error() {
        let mut frames = Frames::default();
        frames.event(Event::Open(3, b"1.2.3.4:5 6.7.8.9:10"));
        for len in 1..frames.bytes().len() {
            assert_eq!(
                events(&mut frames.bytes_mut()[..len]).collect::<Vec<_>>(),
                [Err(Malformed)]
            );
        }
        assert_eq!(
            events(frames.bytes_mut()).next(),
            Some(Ok(Event::Open(3, b"1.2.3.4:5 6.7.8.9:10")))
        );
    }
}
