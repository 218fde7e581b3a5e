//! Deserializing a TOML file, and wording its errors.
//!
//! The errors of `toml` and `serde` quote the line or the value, which may be a password that was
//! put in the wrong place. So they are never shown as they are.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::{DeserializeOwned, IntoDeserializer};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::error::FileError;
use crate::value::{Invalid, Optional, one_of};

const UNKNOWN_KEY: &str = "unknown key";

/// The text of a file.
#[derive(Clone, PartialEq, Eq)]
pub struct Document {
    file: PathBuf,
    text: String,
}

/// The key that every file has. Its error comes first, since a later format may have other keys.
#[derive(Deserialize)]
struct Versioned {
    version: Optional<i128>,
}

impl Document {
    /// Reads a file in UTF-8, or in UTF-16 with a byte order mark.
    pub fn read(file: &Path) -> Result<Self, FileError> {
        Self::read_from(file, &Self::open(file)?)
    }

    pub(crate) fn open(file: &Path) -> Result<File, FileError> {
        File::open(file).map_err(|cause| unreadable(file, cause))
    }

    pub(crate) fn read_from(file: &Path, opened: &File) -> Result<Self, FileError> {
        let text = sealkv_text::read_from(opened).map_err(|cause| unreadable(file, cause))?;
        Ok(Self::new(file, &text))
    }

    /// Takes `text` as what `file` holds.
    pub fn new(file: &Path, text: &str) -> Self {
        Self { file: file.into(), text: text.replace("\r\n", "\n").replace('\r', "\n") }
    }

    /// The text, with `\n` at the ends of lines.
    pub fn into_text(self) -> String {
        self.text
    }

    /// The same, borrowed.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The same file, if it held `text`.
    pub fn with_text(&self, text: &str) -> Self {
        Self::new(&self.file, text)
    }

    /// The folder that relative paths in the file start from.
    pub(crate) fn folder(&self) -> &Path {
        self.file.parent().unwrap_or(Path::new(""))
    }

    /// Checks the version, deserializes the file as an `F`, and has `validate` convert that.
    pub(crate) fn parse<F: DeserializeOwned, T>(
        &self,
        validate: impl FnOnce(F) -> Result<T, Invalid>,
    ) -> Result<T, FileError> {
        let table = DeTable::parse(&self.text).map_err(|error| self.syntax_error(&error))?;
        let root = Spanned::new(table.span(), DeValue::Table(table.into_inner()));
        let parsed = deserialize(&root)
            .and_then(|versioned: Versioned| versioned.check(deserialize(&root)))
            .and_then(validate);
        parsed.map_err(|Invalid { span, key, problem }| {
            let key = key.unwrap_or_else(|| locate(&root, &span).unwrap_or_default().0.join("."));
            FileError::new(&self.file, problem).at(self.line(span.start), &key)
        })
    }

    /// The file as plain TOML, with no check of its keys.
    pub(crate) fn table(&self) -> Result<toml::Table, FileError> {
        self.text.parse().map_err(|error| self.syntax_error(&error))
    }

    /// Quotes nothing of the line but its key, and names the usual slips of pasting.
    fn syntax_error(&self, error: &toml::de::Error) -> FileError {
        let line = self.line(error.span().map_or(0, |span| span.start));
        let text = self.text.lines().nth(line - 1).unwrap_or_default();
        let is_bare =
            |key: &str| key.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
        let key = text.split_once('=').map(|(key, _)| key.trim()).filter(|key| is_bare(key));
        let is_pasted = |c: char| !c.is_ascii() && (c.is_whitespace() || "“”‘’".contains(c));
        let problem = match text.chars().find(|&c| is_pasted(c)) {
            Some(c) => format!("{c:?} is not TOML; retype the line with plain spaces and quotes"),
            None if text.starts_with("```") => "a Markdown fence is not TOML; remove it".into(),
            None if error.message().contains("must be quoted") => {
                "put the value in quotes, as in \"64MB\"".into()
            }
            None => error.message().into(),
        };
        FileError::new(&self.file, problem).at(line, key.unwrap_or_default())
    }

    fn line(&self, offset: usize) -> usize {
        1 + self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
    }
}

impl Versioned {
    /// Passes on `file` if the version is right.
    fn check<F>(self, file: Result<F, Invalid>) -> Result<F, Invalid> {
        match (self.version, file) {
            (Some(version), file) if *version.get_ref() == 1 => file,
            (Some(other), _) => {
                Err(Invalid::at(&other, format!("this release reads version 1, not {other}")))
            }
            // It may be `version`, misspelt.
            (None, Err(invalid)) if invalid.problem.starts_with(UNKNOWN_KEY) => Err(invalid),
            (None, _) => {
                let problem = "this key is missing; start the file with `version = 1`";
                Err(Invalid::named("version", &(0..0), problem))
            }
        }
    }
}

fn unreadable(file: &Path, cause: io::Error) -> FileError {
    match cause.kind() {
        io::ErrorKind::InvalidData => FileError::new(file, cause),
        _ => FileError::new(
            file,
            format!("cannot read it: {cause}; check the path and its permissions"),
        ),
    }
}

fn deserialize<F: DeserializeOwned>(root: &Spanned<DeValue<'_>>) -> Result<F, Invalid> {
    F::deserialize(root.clone().into_deserializer()).map_err(|error| reword(&error, root))
}

/// Puts serde's standard messages in TOML's terms, and drops the value that they quote.
fn reword(error: &toml::de::Error, root: &Spanned<DeValue<'_>>) -> Invalid {
    let (message, span) = (error.message(), error.span().unwrap_or(0..0));
    let (mut path, value) = locate(root, &span).unwrap_or_default();
    let expected = message.rsplit_once(", expected ").map_or("", |(_, expected)| expected);
    let problem = if message.starts_with("invalid type: ") {
        let found = value.map_or("another type", DeValue::type_str);
        format!("expected {}, found {found}", toml_term(expected))
    } else if let Some(DeValue::Datetime(_)) = value {
        // `toml` presents one to serde as a table with a private key.
        "expected a table, found datetime".into()
    } else if message.starts_with("unknown field ") {
        let names = Vec::from_iter(expected.split('`').skip(1).step_by(2));
        format!("{UNKNOWN_KEY}; expected {}", one_of(&names))
    } else if let Some(name) = message.strip_prefix("missing field ") {
        path.push(name.trim_matches('`'));
        "this key is missing".into()
    } else {
        message.into()
    };
    Invalid { span, key: Some(path.join(".")), problem }
}

fn toml_term(serde_term: &str) -> &str {
    match serde_term {
        "a boolean" => "true or false",
        "a sequence" => "a list in [brackets]",
        // The key of a `Map`, where the file has a datetime.
        "a spanned value" => "a table",
        "a string" => "a string in quotes",
        "i128" => "a whole number",
        other => other,
    }
}

/// The path of keys to the key or value at `span`, and the value if it is one.
fn locate<'a>(
    value: &'a Spanned<DeValue<'a>>,
    span: &Range<usize>,
) -> Option<(Vec<&'a str>, Option<&'a DeValue<'a>>)> {
    match value.get_ref() {
        found if value.span() == *span => Some((Vec::new(), Some(found))),
        DeValue::Array(items) => items.iter().find_map(|item| locate(item, span)),
        DeValue::Table(table) => table.iter().find_map(|(key, value)| {
            let is_key = key.span() == *span;
            let (mut path, found) = locate(value, span).or(is_key.then(Default::default))?;
            path.insert(0, key.get_ref());
            Some((path, found))
        }),
        _ => None,
    }
}
