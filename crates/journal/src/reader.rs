//! Reading back all that a head covers.
//!
//! The head names its segment by hash, and each header names the one before. So every header is
//! verified before any payload is, and no listing of the folder is ever trusted.

use std::sync::Arc;

use sealkv_boundary::disk::{Disk, File};
use sealkv_boundary::speculation::barrier;
use sealkv_protocol::message::DataKey;
use sealkv_protocol::record::{Head, Position, Segment};

use crate::Refusal;
use crate::seal::{BATCH_LEN, PREFIX_LEN, SegmentCipher, TAG_LEN, find_key};
use crate::segment::{HEADER_LEN, Header, file_of, start_of};

/// The most that is read at a time.
const WINDOW_LEN: usize = 2 * BATCH_LEN;
/// A read takes in the framing of this many batches, beyond their payload.
const BATCHES_PER_READ: usize = 64;

/// Gives the payload of each batch in turn. All of it is genuine and in order, but it is only
/// known to be complete at the end, and a batch may end in the middle of a transaction.
///
/// A refusal leaves it where it was, so that it can go on once the files are mended.
#[derive(Clone)]
pub struct Reader {
    disk: Arc<dyn Disk>,
    keys: Vec<DataKey>,
    /// The first segment to read. With none, it is the first that the store ever had.
    manifest: Option<Segment>,
    /// The segments still to open, newest first, each with where it must end.
    segments: Vec<(Header, Position)>,
    open: Option<Open>,
    /// Bytes of the open segment, of which the first `used` have been returned.
    window: Vec<u8>,
    used: usize,
}

/// The segment being read.
#[derive(Clone)]
struct Open {
    cipher: Arc<SegmentCipher>,
    at: Position,
    end: Position,
    /// Where the next batch lies in the file.
    offset: u64,
}

impl Reader {
    /// Checks that every segment of `head` is there, and that `keys` can open it.
    pub fn new(disk: Arc<dyn Disk>, keys: Vec<DataKey>, head: &Head) -> Result<Self, Refusal> {
        let mut reader = Self { manifest: Some(head.manifest), ..Self::empty(disk) };
        reader.aim(head.end, keys, usize::MAX).map(|()| reader)
    }

    /// For a journal that has no byte yet.
    pub fn empty(disk: Arc<dyn Disk>) -> Self {
        let (keys, segments, window) = Default::default();
        Self { disk, keys, manifest: None, segments, open: None, window, used: 0 }
    }

    /// Has it read on to `end`, by way of at most `most` new segments. This fails unless the journal
    /// that ends there includes all that it has read so far.
    pub fn aim(&mut self, end: Position, keys: Vec<DataKey>, most: usize) -> Result<(), Refusal> {
        let at = self.open.as_ref().map(|open| open.at);
        let (segments, rest) = chain(&*self.disk, end, at, self.manifest, most)?;
        segments.iter().try_for_each(|(header, _)| find_key(&keys, header.generation).map(drop))?;
        if let Some((open, end)) = self.open.as_mut().zip(rest) {
            open.end = end;
        }
        // What was read past the old end may not have been written yet.
        (self.segments, self.keys, self.used) = (segments, keys, self.window.len());
        Ok(())
    }

    /// How many segments are not yet begun.
    pub fn segments_left(&self) -> usize {
        self.segments.len()
    }

    /// The sequence number of the next byte.
    pub fn sequence(&self) -> u64 {
        self.open.as_ref().map_or(self.manifest.map_or(0, |it| it.first), |open| open.at.sequence)
    }

    /// The file and the offset before which all is verified.
    pub fn place(&self) -> (File, u64) {
        match &self.open {
            Some(open) => (file_of(open.at.segment), open.offset),
            None => (self.manifest.map_or(File::Segment(0, 0), file_of), 0),
        }
    }

    /// The next batch's payload, or none once the end is reached.
    pub fn next_batch(&mut self) -> Result<Option<&[u8]>, Refusal> {
        let unfinished = self.open.clone().filter(|open| open.at != open.end);
        let is_new = unfinished.is_none();
        let mut open = match unfinished {
            Some(open) => open,
            None => {
                let Some(&(header, end)) = self.segments.last() else { return Ok(None) };
                let key = find_key(&self.keys, header.generation)?;
                let cipher = Arc::new(SegmentCipher::new(key, &header.store, &header.salt));
                self.used = self.window.len();
                Open { cipher, at: start_of(end.segment), end, offset: HEADER_LEN as u64 }
            }
        };
        let len = self.open_batch(&mut open).inspect_err(|_| self.used = self.window.len())?;
        // Only now, since a header is known to be genuine only by a batch, if a host has named the end.
        self.segments.pop_if(|_| is_new);
        let whole = PREFIX_LEN + len + TAG_LEN;
        open.offset += whole as u64;
        (self.open, self.used) = (Some(open), self.used + whole);
        Ok(Some(&self.window[self.used - TAG_LEN - len..][..len]))
    }

    /// Verifies and decrypts the next batch in the window, and returns the length of its payload.
    fn open_batch(&mut self, open: &mut Open) -> Result<usize, Refusal> {
        let file = file_of(open.end.segment);
        let damaged = Refusal::Damaged(file, open.offset);
        let left = open.end.sequence.saturating_sub(open.at.sequence);
        let prefix = self.fill(open, PREFIX_LEN, left)?;
        let len = u32::from_le_bytes(prefix.as_chunks().0[0]) as usize;
        if len == 0 {
            // A host may pad a file with zeros, ahead of its writes.
            return Err(Refusal::Short(file));
        } else if len > BATCH_LEN || len as u64 > left {
            return Err(damaged);
        }
        barrier();
        let batch = &mut self.fill(open, PREFIX_LEN + len + TAG_LEN, left)?[PREFIX_LEN..];
        let (payload, tag) = batch.split_last_chunk_mut().ok_or(damaged)?;
        // A segment's last batch must also end at the hash that the head or the next header names.
        if !open.cipher.open(&mut open.at, payload, tag)
            || (len as u64 == left && open.at != open.end)
        {
            return Err(damaged);
        }
        barrier();
        Ok(len)
    }

    /// The next `len` bytes of a segment that has `left` bytes of payload to go.
    fn fill(&mut self, open: &Open, len: usize, left: u64) -> Result<&mut [u8], Refusal> {
        let file = file_of(open.end.segment);
        if self.window.len() - self.used < len {
            self.window.drain(..std::mem::take(&mut self.used));
            let (kept, framing) = (self.window.len(), BATCHES_PER_READ * (PREFIX_LEN + TAG_LEN));
            self.window.resize((left as usize).min(WINDOW_LEN - framing) + framing, 0);
            let read = self.disk.read(file, open.offset + kept as u64, &mut self.window[kept..]);
            self.window.truncate(kept + read.map_err(|error| Refusal::reading(file, error))?);
        }
        self.window[self.used..].get_mut(..len).ok_or(Refusal::Short(file))
    }
}

/// The segments that `head` needs, newest first. This takes no key.
pub fn files(disk: &dyn Disk, head: &Head) -> Result<Vec<File>, Refusal> {
    let (segments, _) = chain(disk, head.end, None, Some(head.manifest), usize::MAX)?;
    Ok(segments.iter().map(|(_, end)| file_of(end.segment)).collect())
}

/// Segments, newest first, each with where it ends. Then where the segment before them ends.
type Chain = (Vec<(Header, Position)>, Option<Position>);

/// Verifies the headers from `end` back to the segment of `at`, or with none, to `manifest`.
fn chain(
    disk: &dyn Disk,
    mut end: Position,
    at: Option<Position>,
    manifest: Option<Segment>,
    most: usize,
) -> Result<Chain, Refusal> {
    let mut segments = Vec::new();
    loop {
        let astray = Refusal::Damaged(file_of(end.segment), 0);
        match at {
            Some(at) if end == at || (end.covers(&at) && end.sequence > at.sequence) => {
                return Ok((segments, Some(end)));
            }
            Some(at) if end.sequence <= at.sequence => return Err(astray),
            _ if segments.len() >= most => return Err(astray),
            _ => {}
        }
        let header = Header::read(disk, end.segment)?;
        segments.push((header, end));
        let is_first = manifest.map_or(header.previous.is_none(), |it| it == end.segment);
        if is_first && at.is_none() {
            return Ok((segments, None));
        }
        end = header.previous.ok_or(astray)?;
    }
}
