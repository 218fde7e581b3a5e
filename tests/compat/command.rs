//! One request.

use std::fmt;

/// A name and its arguments.
#[derive(Clone)]
pub struct Command(pub Vec<Vec<u8>>);

impl Command {
    /// The words of `line`, where `''` is the empty word and `␣` is a space.
    pub fn parse(line: &str) -> Self {
        Self(
            line.split_whitespace()
                .map(|word| word.replace("''", "").replace('␣', " ").into())
                .collect(),
        )
    }

    pub fn of(words: &[&[u8]]) -> Self {
        Self(words.iter().map(|word| word.to_vec()).collect())
    }

    /// In upper case.
    pub fn name(&self) -> String {
        String::from_utf8_lossy(&self.0[0]).to_uppercase()
    }

    /// Whether its name is among the words of `names`.
    pub fn is(&self, names: &str) -> bool {
        names.split(' ').any(|name| name.as_bytes().eq_ignore_ascii_case(&self.0[0]))
    }

    pub fn has(&self, option: &str) -> bool {
        self.0.iter().any(|word| word.eq_ignore_ascii_case(option.as_bytes()))
    }

    /// Where its cursor is, if it is a scan.
    pub fn cursor(&self) -> Option<usize> {
        let position = if self.is("SCAN") { 1 } else { 2 };
        (self.is("SCAN HSCAN SSCAN ZSCAN") && position < self.0.len()).then_some(position)
    }

    pub fn integer(&self, position: usize) -> Option<i64> {
        str::from_utf8(self.0.get(position)?).ok()?.parse().ok()
    }
}

/// As it would be typed to `redis-cli`, but with long words and long commands cut short.
impl fmt::Display for Command {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for word in self.0.iter().take(24) {
            match word.len() {
                41.. => write!(out, "\"{}\"({} bytes) ", word[..16].escape_ascii(), word.len())?,
                1.. if word.iter().all(u8::is_ascii_graphic) => {
                    write!(out, "{} ", String::from_utf8_lossy(word))?;
                }
                _ => write!(out, "\"{}\" ", word.escape_ascii())?,
            }
        }
        if self.0.len() > 24 { write!(out, "({} words) ", self.0.len()) } else { Ok(()) }
    }
}
