//! Replies, in RESP2 and RESP3. This parser shares no code with the server.

use std::fmt;
use std::io::{self, BufRead, ErrorKind};

/// A reply. Every type on the wire has its own variant, so equal values had equal types.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Value {
    /// `+`
    Simple(String),
    /// `-`
    Error(String),
    /// `:`
    Integer(i64),
    /// `$`
    Bulk(Vec<u8>),
    /// `*`
    Array(Vec<Value>),
    /// `$-1`
    NullBulk,
    /// `*-1`
    NullArray,
    /// `_`
    Null,
    /// `#`
    Boolean(bool),
    /// `,`, as it was written.
    Double(String),
    /// `(`
    BigNumber(String),
    /// `!`
    BulkError(Vec<u8>),
    /// `=`, with its prefix such as `txt:`.
    Verbatim(Vec<u8>),
    /// `%`, in the order sent.
    Map(Vec<(Value, Value)>),
    /// `~`, in the order sent.
    Set(Vec<Value>),
    /// `>`
    Push(Vec<Value>),
}

impl Value {
    /// `+OK`
    pub fn ok() -> Self {
        Self::simple("OK")
    }

    /// A simple string.
    pub fn simple(text: &str) -> Self {
        Self::Simple(text.into())
    }

    /// A bulk string.
    pub fn bulk(bytes: impl AsRef<[u8]>) -> Self {
        Self::Bulk(bytes.as_ref().to_vec())
    }

    /// An array of bulk strings.
    pub fn bulks(items: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        Self::Array(items.into_iter().map(Self::bulk).collect())
    }

    /// The first word of an error, such as `ERR` or `NOPERM`.
    pub fn error_word(&self) -> Option<&str> {
        let Self::Error(message) = self else { return None };
        message.split(' ').next()
    }

    /// The bytes of a string of any kind.
    #[track_caller]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Simple(text) => text.as_bytes(),
            Self::Bulk(bytes) => bytes,
            Self::Verbatim(bytes) => &bytes[4..],
            other => panic!("expected a string, found {other:?}"),
        }
    }

    /// The text of a string of any kind.
    #[track_caller]
    pub fn text(&self) -> &str {
        str::from_utf8(self.bytes()).expect("the string is text")
    }

    /// The number in an integer.
    #[track_caller]
    pub fn integer(&self) -> i64 {
        let Self::Integer(number) = self else { panic!("expected an integer, found {self:?}") };
        *number
    }

    /// The items of an array, a set or a push.
    #[track_caller]
    pub fn items(&self) -> &[Value] {
        match self {
            Self::Array(items) | Self::Set(items) | Self::Push(items) => items,
            other => panic!("expected an array, found {other:?}"),
        }
    }

    /// The same with its items sorted, for replies that have no order.
    pub fn sorted(mut self) -> Self {
        match &mut self {
            Self::Array(items) | Self::Set(items) => items.sort(),
            Self::Map(pairs) => pairs.sort(),
            _ => {}
        }
        self
    }

    /// Reads one reply.
    pub fn read(from: &mut impl BufRead) -> io::Result<Self> {
        let mut line = Vec::new();
        from.read_until(b'\n', &mut line)?;
        let malformed = || invalid(format!("not RESP: {}", line.escape_ascii()));
        let [kind, rest @ .., b'\r', b'\n'] = &line[..] else {
            return Err(if line.ends_with(b"\n") {
                malformed()
            } else {
                ErrorKind::UnexpectedEof.into()
            });
        };
        let text = String::from_utf8_lossy(rest).into_owned();
        let len = || text.parse::<usize>().map_err(|_| malformed());
        Ok(match (kind, rest) {
            (b'$', b"-1") => Self::NullBulk,
            (b'*', b"-1") => Self::NullArray,
            (b'_', b"") => Self::Null,
            (b'#', b"t" | b"f") => Self::Boolean(rest == b"t"),
            (b'+', _) => Self::Simple(text),
            (b'-', _) => Self::Error(text),
            (b',', _) => Self::Double(text),
            (b'(', _) => Self::BigNumber(text),
            (b':', _) => Self::Integer(text.parse().map_err(|_| malformed())?),
            (b'$', _) => Self::Bulk(read_bytes(from, len()?)?),
            (b'!', _) => Self::BulkError(read_bytes(from, len()?)?),
            (b'=', _) => Self::Verbatim(read_bytes(from, len()?)?),
            (b'*', _) => Self::Array(read_items(from, len()?)?),
            (b'~', _) => Self::Set(read_items(from, len()?)?),
            (b'>', _) => Self::Push(read_items(from, len()?)?),
            (b'%', _) => {
                let pairs = (0..len()?).map(|_| Ok((Self::read(from)?, Self::read(from)?)));
                Self::Map(pairs.collect::<io::Result<_>>()?)
            }
            _ => return Err(malformed()),
        })
    }
}

/// Much as on the wire, with long strings cut short.
impl fmt::Debug for Value {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut string = |kind, bytes: &[u8]| match bytes.split_at_checked(400) {
            Some((start, _)) => {
                write!(out, "{kind}\"{}\"... of {}", start.escape_ascii(), bytes.len())
            }
            None => write!(out, "{kind}\"{}\"", bytes.escape_ascii()),
        };
        match self {
            Self::Bulk(bytes) => string('$', bytes),
            Self::BulkError(bytes) => string('!', bytes),
            Self::Verbatim(bytes) => string('=', bytes),
            Self::Simple(text) => write!(out, "+{text}"),
            Self::Error(text) => write!(out, "-{text}"),
            Self::Integer(number) => write!(out, ":{number}"),
            Self::Double(text) => write!(out, ",{text}"),
            Self::BigNumber(text) => write!(out, "({text}"),
            Self::Boolean(truth) => write!(out, "#{truth}"),
            Self::NullBulk => out.write_str("$-1"),
            Self::NullArray => out.write_str("*-1"),
            Self::Null => out.write_str("_"),
            Self::Array(items) => write!(out, "*{items:?}"),
            Self::Set(items) => write!(out, "~{items:?}"),
            Self::Push(items) => write!(out, ">{items:?}"),
            Self::Map(pairs) => write!(out, "%{pairs:?}"),
        }
    }
}

fn read_bytes(from: &mut impl BufRead, len: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; len + 2];
    from.read_exact(&mut bytes)?;
    if bytes.split_off(len) != b"\r\n" {
        return Err(invalid(format!("no CRLF after a string of {len} bytes")));
    }
    Ok(bytes)
}

fn read_items(from: &mut impl BufRead, len: usize) -> io::Result<Vec<Value>> {
    (0..len).map(|_| Value::read(from)).collect()
}

fn invalid(message: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(mut bytes: &[u8]) -> Result<Value, ErrorKind> {
        Value::read(&mut bytes).map_err(|error| error.kind())
    }

    #[test]
    fn null_types_stay_apart() {
        let nulls = Value::Array(vec![Value::NullBulk, Value::NullArray, Value::Null]);
        assert_eq!(read(b"*3\r\n$-1\r\n*-1\r\n_\r\n"), Ok(nulls));
    }

    #[test]
    fn strings_are_binary_and_aggregates_nest() {
        let set = Value::Set(vec![Value::Integer(-1), Value::Boolean(true)]);
        let map = Value::Map(vec![(Value::bulk("\r\n"), set)]);
        assert_eq!(read(b"%1\r\n$2\r\n\r\n\r\n~2\r\n:-1\r\n#t\r\n"), Ok(map));
    }

    #[test]
    fn a_short_reply_differs_from_a_wrong_one() {
        assert_eq!(read(b"*2\r\n+OK\r\n"), Err(ErrorKind::UnexpectedEof));
        assert_eq!(read(b"+OK\n"), Err(ErrorKind::InvalidData));
        assert_eq!(read(b"$1\r\nabc\r\n"), Err(ErrorKind::InvalidData));
    }
}
