//! The host's half of the exchange: it writes events, and reads actions. The image lacks it.

use super::{Action, ConnectionId, Event, Frames, HEADER_LEN, Malformed, Notice, header, kind};
use crate::disk::{self, Copied, DiskStatus};

impl Frames {
    /// The frames so far, for a reader that works in place.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[..self.len]
    }

    /// Adds an event.
    pub fn event(&mut self, event: Event<'_>) {
        match event {
            Event::Clock(millis) => self.push(kind::CLOCK, 0, &millis.to_le_bytes()),
            Event::Open(id, addresses) => self.push(kind::OPEN, id, addresses),
            Event::Data(id, bytes) => self.push(kind::DATA, id, bytes),
            Event::End(id) => self.push(kind::END, id, &[]),
            Event::Reset(id) => self.push(kind::RESET, id, &[]),
            Event::Stall(id) => self.push(kind::STALL, id, &[]),
            Event::Flow(id) => self.push(kind::FLOW, id, &[]),
            Event::Disk(DiskStatus { synced, free }) => {
                self.push(kind::DISK, 0, &disk::bytes_of(&[synced, free]))
            }
            Event::Shutdown => self.push(kind::SHUTDOWN, 0, &[]),
            Event::Copied(Copied { number, bytes, has_ended, mark }) => {
                let words = disk::bytes_of(&[number, bytes, has_ended.into()]);
                self.push(kind::COPIED, 0, &[&words, mark].concat())
            }
        }
    }

    /// Adds an [`Event::Data`] of up to `most` bytes that `fill` writes in place and counts.
    pub fn data_with<E>(
        &mut self,
        id: ConnectionId,
        most: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<usize, E>,
    ) -> Result<usize, E> {
        self.push_with(kind::DATA, id, most, fill)
    }
}

/// Reads the actions of a turn. It ends after the first error.
pub fn actions(mut bytes: &[u8]) -> impl Iterator<Item = Result<Action<'_>, Malformed>> {
    std::iter::from_fn(move || {
        let frames = std::mem::take(&mut bytes);
        (!frames.is_empty()).then(|| {
            let (kind, id, end) = header(frames, kind::SEND..=kind::LOG)?;
            let text = |payload| str::from_utf8(payload).map_err(|_| Malformed);
            let action = match (kind, &frames[HEADER_LEN..end]) {
                (kind::SEND, payload) => Action::Send(id, payload),
                (kind::CLOSE, _) => Action::Close(id),
                (kind::PAUSE, _) => Action::Pause(id),
                (kind::RESUME, _) => Action::Resume(id),
                (kind::AGAIN, _) => Action::Again,
                (kind::WAKE, _) => Action::Wake(id),
                (kind::LOG, payload) => Action::Log(text(payload)?),
                (kind::NOTICE, payload) => {
                    Action::Notice(Notice::from_code(id).ok_or(Malformed)?, text(payload)?)
                }
                _ => return Err(Malformed),
            };
            bytes = &frames[end..];
            Ok(action)
        })
    })
}

impl Notice {
    fn from_code(code: u32) -> Option<Self> {
        use Notice::*;
        let all = [
            RolledBack,
            Damaged,
            Unreadable,
            Unsuited,
            Serving,
            LeaseExpired,
            Tampered,
            NoncesSpent,
            Stopped,
            Fenced,
            Overflowed,
            UndoRefused,
            Rejoin,
        ];
        all.into_iter().find(|&notice| notice as u32 == code)
    }
}
