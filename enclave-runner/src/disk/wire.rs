//! What two hosts say to each other, to copy the journal. It is sealed already, so there is no TLS.
//!
//! A replica's host dials the primary's port, and sends a [`Greeting`] in place of a TLS hello. From
//! then on it only reads frames: a kind (1 byte), a length (4 bytes, little-endian), and a payload.

use std::io::{self, ErrorKind, Read};

use sealkv_boundary::disk::{File, Pass};

const MAGIC: &[u8; 8] = b"\0sealkv1";
/// The most bytes of a segment in one frame.
pub const PIECE_LEN: usize = 256 << 10;

/// Asks for a segment from an offset on, and for all later ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Greeting {
    pub pass: Pass,
    pub file: File,
    pub offset: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame<'a> {
    /// The bytes that follow are this segment's, from its start. Before any, they are the greeting's.
    Segment(File),
    Bytes(&'a [u8]),
    /// The primary's last mark, after all the bytes that it covers. It is repeated when all is quiet.
    Mark(&'a [u8]),
}

impl Greeting {
    pub fn encode(&self) -> Vec<u8> {
        let name = self.file.to_string();
        [&MAGIC[..], &self.pass, &self.offset.to_le_bytes(), name.as_bytes()].concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (&pass, rest) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
        let (&offset, name) = rest.split_first_chunk()?;
        Some(Self { pass, file: segment_named(name)?, offset: u64::from_le_bytes(offset) })
    }
}

impl<'a> Frame<'a> {
    pub fn encode(self, into: &mut Vec<u8>) {
        let name;
        let (kind, payload) = match self {
            Self::Segment(file) => {
                name = file.to_string();
                (1, name.as_bytes())
            }
            Self::Bytes(bytes) => (2, bytes),
            Self::Mark(mark) => (3, mark),
        };
        into.push(kind);
        into.extend((payload.len() as u32).to_le_bytes());
        into.extend(payload);
    }

    /// The next frame, whose payload it leaves in `buffer`.
    pub fn read(from: &mut impl Read, buffer: &'a mut Vec<u8>) -> io::Result<Self> {
        let malformed =
            || io::Error::new(ErrorKind::InvalidData, "it does not speak as a primary does");
        let mut header = [0; 5];
        from.read_exact(&mut header)?;
        let [kind, len @ ..] = header;
        let (len, most) =
            (u32::from_le_bytes(len) as usize, if kind == 2 { PIECE_LEN } else { 1 << 10 });
        if !(1..=3).contains(&kind) || len > most {
            return Err(malformed());
        }
        buffer.resize(len, 0);
        from.read_exact(buffer)?;
        match kind {
            1 => segment_named(buffer).map(Self::Segment).ok_or_else(malformed),
            2 => Ok(Self::Bytes(buffer)),
            _ => Ok(Self::Mark(buffer)),
        }
    }
}

fn segment_named(name: &[u8]) -> Option<File> {
    File::parse(str::from_utf8(name).ok()?).filter(|file| *file != File::Receipt)
}

/// Whether `file` starts no earlier in the journal than `from`, and is another.
pub fn is_later(file: File, from: File) -> bool {
    matches!((file, from), (File::Segment(first, _), File::Segment(least, _)) if first >= least)
        && file != from
}
