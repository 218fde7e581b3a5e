//! The host's half: reading the enclave's requests, and the names of its files. The image lacks it.

use super::{Fetch, File, MAX_LEN, Request, split_words, words};

impl File {
    /// The file with this name.
    pub fn parse(name: &str) -> Option<Self> {
        let segment = name.strip_suffix(".log").and_then(|stem| stem.split_once('-'));
        let file = match segment {
            Some((first, tag)) => {
                Self::Segment(first.parse().ok()?, u64::from_str_radix(tag, 16).ok()?)
            }
            None => Self::Receipt,
        };
        (file.to_string() == name).then_some(file)
    }

    fn from_words(first: u64, tag: u64) -> Self {
        if first == u64::MAX { Self::Receipt } else { Self::Segment(first, tag) }
    }
}

impl<'a> Request<'a> {
    /// The reverse of [`Self::encode`].
    pub fn decode(kind: u64, payload: &'a [u8]) -> Option<Self> {
        match kind {
            1 => words(payload).map(|[first, tag]| Self::Create(File::from_words(first, tag))),
            2 => Some(Self::Append(payload)),
            3 => split_words(payload).map(|([ticket, worker], mark)| Self::Sync {
                ticket,
                worker,
                mark,
            }),
            4 => Some(Self::Receipt(payload)),
            5 => words(payload).map(|[before]| Self::Prune(before)),
            6 => {
                let ([len], rest) = split_words(payload)?;
                let (mark, passes) = rest.split_at_checked(len as usize)?;
                Some(Self::Feed { passes: passes.as_chunks().0, mark })
            }
            7 => {
                let ([number, worker, first, tag, offset], rest) = split_words(payload)?;
                let (file, (&pass, source)) =
                    (File::from_words(first, tag), rest.split_first_chunk()?);
                let source = str::from_utf8(source).ok()?;
                Some(Self::Fetch(Fetch { number, worker, file, offset, source, pass }))
            }
            8 => Some(Self::StopFetching),
            _ => None,
        }
    }
}

/// The reverse of [`encode_read`](super::encode_read).
pub fn decode_read(payload: &[u8]) -> Option<(File, u64, usize)> {
    let [first, tag, offset, len] = words(payload)?;
    Some((File::from_words(first, tag), offset, (len as usize).min(MAX_LEN)))
}
