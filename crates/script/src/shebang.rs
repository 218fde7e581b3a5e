//! The first line of a script or a library.

use sealkv_resp::next_word;

use crate::Failure;
use crate::limits::{NAME_LEN, SHEBANG_LEN};

/// Redis says this of a function's name too.
pub(crate) const BAD_NAME: &str = "Library names can only contain letters, numbers, or \
    underscores(_) and must be at least one character long";

/// What a script or a function declares about itself. The caller enforces these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags {
    /// It only reads.
    pub no_writes: bool,
    /// It may run when memory is full.
    pub allow_oom: bool,
    /// It may run on a stale replica.
    pub allow_stale: bool,
    /// It may not run in a cluster.
    pub no_cluster: bool,
    /// Its keys may lie in several slots.
    pub allow_cross_slot_keys: bool,
}

impl Flags {
    /// The names of those that are set, in Redis's order.
    pub fn names(mut self) -> impl Iterator<Item = &'static str> {
        self.all().map(|(name, flag)| flag.then_some(name)).into_iter().flatten()
    }

    /// Sets the flag whose name `matches`, if there is one.
    pub(crate) fn set(&mut self, matches: impl Fn(&[u8]) -> bool) -> Option<()> {
        *self.all().into_iter().find(|(name, _)| matches(name.as_bytes()))?.1 = true;
        Some(())
    }

    /// One bit for each flag.
    pub(crate) fn bits(mut self) -> u8 {
        self.all().into_iter().zip(0..).map(|((_, flag), bit)| u8::from(*flag) << bit).sum()
    }

    pub(crate) fn from_bits(bits: u8) -> Self {
        let mut flags = Self::default();
        flags.all().into_iter().zip(0..).for_each(|((_, flag), bit)| *flag = bits >> bit & 1 == 1);
        flags
    }

    fn all(&mut self) -> [(&'static str, &mut bool); 5] {
        [
            ("no-writes", &mut self.no_writes),
            ("allow-oom", &mut self.allow_oom),
            ("allow-stale", &mut self.allow_stale),
            ("no-cluster", &mut self.no_cluster),
            ("allow-cross-slot-keys", &mut self.allow_cross_slot_keys),
        ]
    }
}

/// A script's flags if it has a shebang, and its code.
pub(crate) fn of_script(text: &[u8]) -> Result<(Option<Flags>, &[u8]), Failure> {
    if !text.starts_with(b"#!") {
        return Ok((None, text));
    }
    let (line, code) = split(text).ok_or_else(|| invalid("Invalid script shebang"))?;
    let words = words(line).ok_or_else(|| invalid("Invalid engine in script shebang"))?;
    if words[0] != b"#!lua" {
        return Err(Failure::invalid("Unexpected engine in script shebang: ", &words[0]));
    }
    let mut flags = Flags::default();
    for word in &words[1..] {
        let Some(list) = word.strip_prefix(b"flags=") else {
            return Err(Failure::invalid("Unknown lua shebang option: ", word));
        };
        for flag in list.split(|&byte| byte == b',').filter(|_| !list.is_empty()) {
            let unknown = || Failure::invalid("Unexpected flag in script shebang: ", flag);
            flags.set(|name| name == flag).ok_or_else(unknown)?;
        }
    }
    Ok((Some(flags), code))
}

/// A library's name and its code.
pub(crate) fn of_library(text: &[u8]) -> Result<(String, &[u8]), Failure> {
    if !text.starts_with(b"#!") {
        return Err(invalid("Missing library metadata"));
    }
    let parts = split(text).and_then(|(line, code)| Some((words(line)?, code)));
    let (words, code) = parts.ok_or_else(|| invalid("Invalid library metadata"))?;
    let mut name = None;
    for word in &words[1..] {
        let pair = word.split_at_checked(5).filter(|(key, _)| key.eq_ignore_ascii_case(b"name="));
        let Some((_, value)) = pair else {
            return Err(Failure::invalid("Invalid metadata value given: ", word));
        };
        if name.replace(value).is_some() {
            return Err(invalid("Invalid metadata value, name argument was given multiple times"));
        }
    }
    let name = name.ok_or_else(|| invalid("Library name was not given"))?;
    let name = valid_name(name).ok_or_else(|| invalid(BAD_NAME))?;
    match &words[0][2..] {
        engine if engine.eq_ignore_ascii_case(b"lua") => Ok((name.into(), code)),
        engine => Err(Failure::invalid("Engine '", &[engine, b"' not found"].concat())),
    }
}

/// `name`, if a library or a function may have it.
pub(crate) fn valid_name(name: &[u8]) -> Option<&str> {
    let is_valid = (1..=NAME_LEN).contains(&name.len())
        && name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_');
    is_valid.then(|| str::from_utf8(name).ok())?
}

/// The code keeps the line's end, so that its lines keep their numbers.
fn split(text: &[u8]) -> Option<(&[u8], &[u8])> {
    Some(text.split_at(text.iter().take(SHEBANG_LEN).position(|&byte| byte == b'\n')?))
}

/// The first word keeps the line's `#!`.
fn words(line: &[u8]) -> Option<Vec<Vec<u8>>> {
    let (mut line, mut at, mut words) = (line.to_vec(), 0, Vec::new());
    while let Some(word) = next_word(&mut line, &mut at).ok()? {
        words.push(line[word].to_vec());
    }
    Some(words)
}

fn invalid(text: &str) -> Failure {
    Failure::invalid(text, b"")
}
