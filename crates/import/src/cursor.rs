//! Reads one value in chunks, and turns each chunk into the commands that recreate it.

use sealkv_resp::MAX_VALUE_LEN;

use crate::command::{KeyCommand, decimal};
use crate::digest::Digest;
use crate::outcome::{KeyResult, Reason};
use crate::reply::Reply;
use crate::stream::StreamCursor;

/// The size of a chunk: exactly for a string, and roughly for a collection.
pub const CHUNK_LEN: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum KeyType {
    String,
    List,
    Set,
    SortedSet,
    Hash,
    Stream,
}

/// How far a value has been read.
pub struct ValueCursor {
    key_type: KeyType,
    /// Bytes or elements read.
    count: usize,
    /// For SSCAN and HSCAN.
    scan_cursor: Vec<u8>,
    stream: StreamCursor,
    is_done: bool,
    digest: Digest,
}

impl KeyType {
    /// From the reply to TYPE.
    pub fn from_name(name: &[u8]) -> Option<Self> {
        Some(match name {
            b"string" => Self::String,
            b"list" => Self::List,
            b"set" => Self::Set,
            b"zset" => Self::SortedSet,
            b"hash" => Self::Hash,
            b"stream" => Self::Stream,
            _ => return None,
        })
    }

    /// The command that counts a value's bytes or elements.
    pub fn len_command(self) -> &'static str {
        match self {
            Self::String => "STRLEN",
            Self::List => "LLEN",
            Self::Set => "SCARD",
            Self::SortedSet => "ZCARD",
            Self::Hash => "HLEN",
            Self::Stream => "XLEN",
        }
    }
}

impl ValueCursor {
    pub fn new(key_type: KeyType) -> Self {
        let (stream, digest) = Default::default();
        Self { key_type, count: 0, scan_cursor: b"0".into(), stream, is_done: false, digest }
    }

    /// The command that reads the next chunk, of about `elements` elements.
    pub fn next_read(&self, elements: usize) -> KeyCommand {
        let range = |len: usize| [decimal(self.count), decimal(self.count + len - 1)];
        let scan = || vec![self.scan_cursor.clone(), b"COUNT".into(), decimal(elements)];
        let (name, arguments) = match self.key_type {
            KeyType::String => ("GETRANGE", range(CHUNK_LEN).into()),
            KeyType::List => ("LRANGE", range(elements).into()),
            KeyType::SortedSet => {
                ("ZRANGE", [&range(elements)[..], &[b"WITHSCORES".into()]].concat())
            }
            KeyType::Set => ("SSCAN", scan()),
            KeyType::Hash => ("HSCAN", scan()),
            KeyType::Stream => return self.stream.next_read(elements),
        };
        KeyCommand { name, arguments }
    }

    /// Takes the reply to that command, for a value of `len` bytes or elements.
    pub fn advance(&mut self, reply: Reply, len: usize) -> KeyResult<Vec<KeyCommand>> {
        let before = self.count;
        let commands = match self.key_type {
            KeyType::String if len > sealkv_engine::MAX_STRING_LEN => {
                return Err(Reason::LongValue.into());
            }
            KeyType::String => {
                let bytes = reply.bytes()?;
                self.digest.add((before, &bytes));
                self.count += bytes.len();
                let name = if before == 0 { "SET" } else { "APPEND" };
                vec![KeyCommand { name, arguments: vec![bytes] }]
            }
            KeyType::List => self.add_elements("RPUSH", 1, reply.strings()?),
            KeyType::SortedSet => self.add_elements("ZADD", 2, scores_first(reply.strings()?)?),
            KeyType::Set | KeyType::Hash => {
                let [cursor, words] = reply.tuple()?;
                self.scan_cursor = cursor.bytes()?;
                let (name, width) =
                    if self.key_type == KeyType::Set { ("SADD", 1) } else { ("HSET", 2) };
                self.add_elements(name, width, words.strings()?)
            }
            KeyType::Stream => self.stream.advance(reply, len, &mut self.digest)?,
        };
        self.is_done = match self.key_type {
            KeyType::Set | KeyType::Hash => self.scan_cursor == b"0",
            KeyType::Stream => self.stream.is_done(),
            _ => self.count >= len || self.count == before,
        };
        if commands.iter().flat_map(|it| &it.arguments).any(|word| word.len() > MAX_VALUE_LEN) {
            return Err(Reason::LongValue.into());
        }
        Ok(commands)
    }

    /// Takes in a deadline, or none, for each field that `commands` set, and adds the commands that set those.
    pub fn add_field_deadlines(
        &mut self,
        commands: &mut Vec<KeyCommand>,
        deadlines: Vec<Option<i64>>,
    ) {
        let timed = Vec::from_iter(
            fields(commands)
                .zip(deadlines)
                .filter_map(|(field, deadline)| Some((field.to_vec(), deadline?))),
        );
        for (field, deadline) in timed {
            self.digest.add((&field, deadline));
            commands.push(KeyCommand::new(
                "HPEXPIREAT",
                &[&decimal(deadline), b"FIELDS", b"1", &field],
            ));
        }
    }

    pub fn is_done(&self) -> bool {
        self.is_done
    }

    /// The digest of the value, and that of a stream's counters if the server has those.
    pub fn digests(&self) -> (Digest, Option<Digest>) {
        (self.digest, self.stream.counters())
    }

    /// Each element is `width` words. A command ends once it holds a chunk's worth of bytes.
    fn add_elements(
        &mut self,
        name: &'static str,
        width: usize,
        words: Vec<Vec<u8>>,
    ) -> Vec<KeyCommand> {
        for element in words.chunks(width) {
            self.digest.add(((self.key_type == KeyType::List).then_some(self.count), element));
            self.count += 1;
        }
        let (mut commands, mut arguments, mut len) = (Vec::new(), Vec::new(), 0);
        let mut words = words.into_iter().peekable();
        while let Some(word) = words.next() {
            len += word.len();
            arguments.push(word);
            if words.peek().is_none() || (len >= CHUNK_LEN && arguments.len() % width == 0) {
                commands.push(KeyCommand { name, arguments: std::mem::take(&mut arguments) });
                len = 0;
            }
        }
        commands
    }
}

/// The fields of some HSET commands.
pub fn fields(commands: &[KeyCommand]) -> impl Iterator<Item = &[u8]> {
    commands.iter().flat_map(|it| it.arguments.iter().step_by(2)).map(Vec::as_slice)
}

/// Turns members and scores into ZADD's arguments, with one spelling for each number.
fn scores_first(mut words: Vec<Vec<u8>>) -> KeyResult<Vec<Vec<u8>>> {
    for element in words.chunks_exact_mut(2) {
        let score = String::from_utf8_lossy(&element[1]).parse::<f64>();
        // Adding 0 turns -0 into 0, as a store does.
        element[1] = format!("{:?}", score.map_err(|_| Reason::Unreadable)? + 0.0).into();
        element.swap(0, 1);
    }
    Ok(words)
}
