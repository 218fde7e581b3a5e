//! Reading back all that a head covers.
//!
//! The head names its segment by hash, and each header names the one before. So every header is
//! verified before any payload is, and no listing of the folder is ever trusted.

use std::sync::Arc;

use sealkv_boundary::disk::{self, Disk, File};
use sealkv_boundary::speculation::barrier;
use sealkv_protocol::message::DataKey;
use sealkv_protocol::record::{Head, Position};

use crate::Refusal;
use crate::seal::{BATCH_LEN, PREFIX_LEN, SegmentCipher, TAG_LEN, find_key};
use crate::segment::{HEADER_LEN, Header, file_of, start_of};

/// Gives the payload of each batch in turn. All of it is genuine and in order, but it is only
/// known to be complete at the end, and a batch may end in the middle of a transaction.
pub struct Reader {
    disk: Arc<dyn Disk>,
    keys: Vec<DataKey>,
    /// The segments still to open, newest first, each with where it must end.
    segments: Vec<(Header, Position)>,
    open: Option<Open>,
    /// Bytes of the open segment, of which the first `used` have been returned.
    window: Vec<u8>,
    used: usize,
}

/// The segment being read.
struct Open {
    cipher: SegmentCipher,
    at: Position,
    end: Position,
    /// Where the next batch lies in the file.
    offset: u64,
}

impl Reader {
    /// Checks that every segment of `head` is there, and that `keys` can open it.
    pub fn new(disk: Arc<dyn Disk>, keys: Vec<DataKey>, head: &Head) -> Result<Self, Refusal> {
        let segments = chain(&*disk, head)?;
        segments.iter().try_for_each(|(header, _)| find_key(&keys, header.generation).map(drop))?;
        Ok(Self { disk, keys, segments, open: None, window: Vec::new(), used: 0 })
    }

    /// How many segments are not yet begun.
    pub fn segments_left(&self) -> usize {
        self.segments.len()
    }

    /// The next batch's payload, or none once the head is reached.
    pub fn next_batch(&mut self) -> Result<Option<&[u8]>, Refusal> {
        let mut open = match self.open.take().filter(|open| open.at != open.end) {
            Some(open) => open,
            None => {
                let Some((header, end)) = self.segments.pop() else { return Ok(None) };
                let key = find_key(&self.keys, header.generation)?;
                let cipher = SegmentCipher::new(key, &header.store, &header.salt);
                self.used = self.window.len();
                Open { cipher, at: start_of(end.segment), end, offset: HEADER_LEN as u64 }
            }
        };
        let file = file_of(open.end.segment);
        let damaged = Refusal::Damaged(file, open.offset);
        let prefix = self.fill(file, open.offset, PREFIX_LEN)?;
        let len = u32::from_le_bytes(prefix.as_chunks().0[0]) as usize;
        let left = open.end.sequence.saturating_sub(open.at.sequence);
        if len == 0 {
            // A host may pad a file with zeros, ahead of its writes.
            return Err(Refusal::Short(file));
        } else if len > BATCH_LEN || len as u64 > left {
            return Err(damaged);
        }
        barrier();
        let whole = PREFIX_LEN + len + TAG_LEN;
        let batch = &mut self.fill(file, open.offset, whole)?[PREFIX_LEN..];
        let (payload, tag) = batch.split_last_chunk_mut().ok_or(damaged)?;
        // A segment's last batch must also end at the hash that the head or the next header names.
        if !open.cipher.open(&mut open.at, payload, tag)
            || (len as u64 == left && open.at != open.end)
        {
            return Err(damaged);
        }
        barrier();
        open.offset += whole as u64;
        (self.open, self.used) = (Some(open), self.used + whole);
        Ok(Some(&self.window[self.used - TAG_LEN - len..][..len]))
    }

    /// The `len` bytes at `offset`, which is where the unused part of the window starts.
    fn fill(&mut self, file: File, offset: u64, len: usize) -> Result<&mut [u8], Refusal> {
        if self.window.len() - self.used < len {
            self.window.drain(..std::mem::take(&mut self.used));
            let kept = self.window.len();
            self.window.resize(disk::MAX_LEN, 0);
            let read = self.disk.read(file, offset + kept as u64, &mut self.window[kept..]);
            self.window.truncate(kept + read.map_err(|error| Refusal::reading(file, error))?);
        }
        self.window[self.used..].get_mut(..len).ok_or(Refusal::Short(file))
    }
}

/// The segments that `head` needs, newest first. This takes no key.
pub fn files(disk: &dyn Disk, head: &Head) -> Result<Vec<File>, Refusal> {
    Ok(chain(disk, head)?.iter().map(|(_, end)| file_of(end.segment)).collect())
}

/// Verifies the headers from the head back to its manifest. Each comes with where its segment ends.
fn chain(disk: &dyn Disk, head: &Head) -> Result<Vec<(Header, Position)>, Refusal> {
    let (mut segments, mut end) = (Vec::new(), head.end);
    loop {
        let header = Header::read(disk, end.segment)?;
        segments.push((header, end));
        if end.segment == head.manifest {
            return Ok(segments);
        }
        end = header.previous.ok_or(Refusal::Damaged(file_of(end.segment), 0))?;
    }
}
