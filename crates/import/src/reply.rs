//! Takes replies apart. An error reply, or a reply of another shape, ends the work on one key.

use redis::Value;

use crate::endpoint::Side;
use crate::outcome::{KeyError, KeyResult, Reason};

/// Errors which show that a key was deleted or replaced after its type was read.
const SIGNS_OF_CHANGE: [&str; 3] = ["WRONGTYPE", "NOGROUP", "ERR no such key"];
/// An error's text is cut here.
const MAX_ERROR_LEN: usize = 300;

/// A RESP2 value, and the server that sent it.
pub struct Reply {
    side: Side,
    value: Value,
}

impl Reply {
    pub fn new(side: Side, value: Value) -> Self {
        Self { side, value }
    }

    /// An error's text, safe to print. The arguments that it quotes may be values or passwords, so
    /// they are left out.
    pub fn error(&self) -> Option<String> {
        let Value::ServerError(error) = &self.value else { return None };
        let code = error.code();
        let text = error.details().map_or_else(|| code.into(), |rest| format!("{code} {rest}"));
        let cause = text.split(", with args").next().unwrap_or_default();
        let printable = |c: char| if c.is_ascii_graphic() { c } else { ' ' };
        Some(cause.chars().take(MAX_ERROR_LEN).map(printable).collect())
    }

    /// An error's first word.
    pub fn error_code(&self) -> Option<String> {
        self.error()?.split(' ').next().map(String::from)
    }

    pub fn is_unknown_command(&self) -> bool {
        self.error().is_some_and(|text| text.starts_with("ERR unknown command"))
    }

    pub fn is_nil(&self) -> bool {
        matches!(self.value, Value::Nil)
    }

    pub fn is_array(&self) -> bool {
        matches!(self.value, Value::Array(_))
    }

    pub fn as_integer(&self) -> Option<i64> {
        if let Value::Int(number) = self.value { Some(number) } else { None }
    }

    /// Fails if it is an error.
    pub fn checked(self) -> KeyResult<Self> {
        match self.error() {
            Some(text) if SIGNS_OF_CHANGE.iter().any(|sign| text.starts_with(sign)) => {
                Err(KeyError::Changed)
            }
            Some(text) => Err(Reason::Refused(self.side, text).into()),
            None => Ok(self),
        }
    }

    /// A bulk string or a simple string.
    pub fn bytes(self) -> KeyResult<Vec<u8>> {
        match self.checked()?.value {
            Value::BulkString(bytes) => Ok(bytes),
            Value::SimpleString(text) => Ok(text.into()),
            _ => Err(Reason::Unreadable.into()),
        }
    }

    pub fn integer(self) -> KeyResult<i64> {
        Ok(self.checked()?.as_integer().ok_or(Reason::Unreadable)?)
    }

    pub fn items(self) -> KeyResult<Vec<Self>> {
        let Self { side, value: Value::Array(items) } = self.checked()? else {
            return Err(Reason::Unreadable.into());
        };
        Ok(items.into_iter().map(|value| Self { side, value }).collect())
    }

    pub fn strings(self) -> KeyResult<Vec<Vec<u8>>> {
        self.items()?.into_iter().map(Self::bytes).collect()
    }

    /// The items of an array that has `N`.
    pub fn tuple<const N: usize>(self) -> KeyResult<[Self; N]> {
        exactly(self.items()?)
    }

    /// Itself, as the last page of a scan.
    pub fn into_last_page(self) -> Self {
        Self { value: Value::Array(vec![Value::BulkString(b"0".into()), self.value]), ..self }
    }

    /// Takes a value out of an array of names and values. It is nil if the name is not there.
    pub fn take_field(&mut self, name: &str) -> Self {
        let items =
            if let Value::Array(items) = &mut self.value { &mut items[..] } else { &mut [] };
        let pair = items.chunks_exact_mut(2).find(|pair| match &pair[0] {
            Value::BulkString(found) => found == name.as_bytes(),
            Value::SimpleString(found) => found == name,
            _ => false,
        });
        let value = pair.map_or(Value::Nil, |pair| std::mem::replace(&mut pair[1], Value::Nil));
        Self { side: self.side, value }
    }
}

pub fn exactly<const N: usize>(replies: Vec<Reply>) -> KeyResult<[Reply; N]> {
    replies.try_into().map_err(|_| Reason::Unreadable.into())
}

/// The last of some replies, or the first error among them. For a transaction, the error for a
/// queued command says more than the EXECABORT that follows it.
pub fn last(replies: impl IntoIterator<Item = Reply>) -> KeyResult<Reply> {
    let last = replies.into_iter().try_fold(None, |_, reply| reply.checked().map(Some))?;
    Ok(last.ok_or(Reason::Unreadable)?)
}
