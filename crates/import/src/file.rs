//! An RDB file as a source. All of it is checked before anything is written.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::io::{BufReader, ErrorKind, Read, Seek};
use std::path::{Path, PathBuf};

use sealkv_budget::Budget;
use sealkv_rdb::{File, Part, Record, Source};

use crate::digest::fingerprint;
use crate::error::Error;
use crate::functions;
use crate::outcome::KeyResult;
use crate::read::{KeyInfo, WholeValue, now};
use crate::stored::Stored;

/// Room for the longest string that Redis has, while it is read.
const MEMORY: usize = 2 << 30;

/// What a file holds, less the values.
pub struct Contents {
    path: PathBuf,
    /// It stays open, since a server may put another file in its place.
    file: fs::File,
    /// How many keys each database has.
    pub sizes: BTreeMap<u32, u64>,
    pub libraries: BTreeMap<Vec<u8>, Vec<u8>>,
    keys: HashSet<u64>,
}

/// One pass over a file's keys.
pub struct Pass<'a> {
    path: &'a Path,
    file: File<Reader<'a>>,
}

struct Reader<'a>(BufReader<&'a fs::File>);

/// A key's database and name, and what it holds.
pub type Loaded = (u32, Vec<u8>, KeyResult<(KeyInfo, WholeValue)>);

impl Contents {
    pub fn read(path: &Path) -> Result<Self, Error> {
        // A name that cannot be opened is not shown, since it may be a URL with a password and no scheme.
        let file = fs::File::open(path).map_err(|error| {
            Error::Usage(format!(
                "the source must start with redis:// or rediss://, or be an RDB file: {error}"
            ))
        })?;
        let (mut sizes, mut libraries, mut keys) =
            (BTreeMap::new(), BTreeMap::new(), HashSet::new());
        let mut pass = Pass::begin(path, &file)?;
        while let Some(record) = pass.file.next_record().map_err(unusable(path))? {
            match record {
                Record::Library(code) => {
                    _ = libraries.insert(functions::name_of(&code), code.to_vec())
                }
                Record::Key { db, name, deadline } => {
                    let mut has_parts = false;
                    let note = |part: Part<'_>| {
                        has_parts |=
                            !matches!(part, Part::Field(.., deadline) if !is_live(deadline));
                    };
                    pass.file.read_value(note).map_err(unusable(path))?;
                    if has_parts && is_live(deadline) {
                        *sizes.entry(number(db)).or_default() += 1;
                        keys.insert(fingerprint((number(db), &*name)));
                    }
                }
            }
        }
        Ok(Self { path: path.into(), file, sizes, libraries, keys })
    }

    pub fn has(&self, db: u32, name: &[u8]) -> bool {
        self.keys.contains(&fingerprint((db, name)))
    }

    /// It spoils any pass that is still under way.
    pub fn pass(&self) -> Result<Pass<'_>, Error> {
        Pass::begin(&self.path, &self.file)
    }
}

impl<'a> Pass<'a> {
    fn begin(path: &'a Path, mut file: &'a fs::File) -> Result<Self, Error> {
        file.rewind().map_err(unusable(path))?;
        let file = File::open(Reader(BufReader::new(file)), &Budget::new(MEMORY))
            .map_err(unusable(path))?;
        Ok(Self {
            path,
            file: file.ok_or_else(|| {
                unusable(path)("it is no RDB file; if it is compressed, unpack it")
            })?,
        })
    }

    /// The next key that is `wanted` and has not expired.
    pub fn next_key(
        &mut self,
        wanted: impl Fn(u32, &[u8]) -> bool,
    ) -> Result<Option<Loaded>, Error> {
        while let Some(record) = self.file.next_record().map_err(unusable(self.path))? {
            let Record::Key { db, name, deadline } = record else { continue };
            let mut stored = (is_live(deadline) && wanted(number(db), &name)).then(Stored::default);
            self.file
                .read_value(|part| stored.iter_mut().for_each(|it| it.add(part)))
                .map_err(unusable(self.path))?;
            if let Some(stored) = stored {
                return Ok(Some((number(db), name.to_vec(), stored.finish(&name, deadline))));
            }
        }
        Ok(None)
    }
}

impl Source for Reader<'_> {
    fn fill(&mut self, bytes: &mut [u8]) -> Result<(), sealkv_rdb::Error> {
        self.0.read_exact(bytes).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => sealkv_rdb::Error::Short,
            _ => sealkv_rdb::Error::Unreadable(error.to_string()),
        })
    }
}

fn is_live(deadline: Option<u64>) -> bool {
    deadline.is_none_or(|deadline| deadline as i64 > now())
}

fn number(db: u64) -> u32 {
    db.try_into().unwrap_or(u32::MAX)
}

fn unusable<E: std::fmt::Display>(path: &Path) -> impl Fn(E) -> Error {
    move |error| Error::Usage(format!("cannot import {}: {error}", path.display()))
}
