//! Which databases and keys an import covers, and where they go.

use std::collections::{BTreeMap, BTreeSet};

use crate::error::Error;

/// By default it is everything, each in the database of its own number.
#[derive(Clone, Default)]
pub struct Selection {
    /// The source's databases. With none, all.
    pub databases: BTreeSet<u32>,
    /// Glob patterns, one of which a key must match. With none, any key will do.
    pub patterns: Vec<String>,
    /// The store's database for each of the source's that goes elsewhere.
    pub targets: BTreeMap<u32, u32>,
}

impl Selection {
    /// Takes in the databases that the two URLs name.
    pub(crate) fn with_urls(
        mut self,
        source: Option<u32>,
        store: Option<u32>,
    ) -> Result<Self, Error> {
        let mistake = |text: &str| Err(Error::Usage(text.into()));
        if source.is_some() && !self.databases.is_empty() {
            return mistake("name the source's database in its URL or with --db, and not both");
        }
        self.databases.extend(source);
        match (store, Vec::from_iter(&self.databases).as_slice()) {
            (None, _) => Ok(self),
            (Some(to), &[&from]) if self.targets.is_empty() => {
                Ok(Self { targets: [(from, to)].into(), ..self })
            }
            _ => mistake(
                "the store's URL may name a database only for one of the source's, and with no --map-db",
            ),
        }
    }

    /// Whether it covers what is in no database.
    pub(crate) fn is_whole(&self) -> bool {
        self.databases.is_empty() && self.patterns.is_empty()
    }

    pub(crate) fn has_database(&self, db: u32) -> bool {
        self.databases.is_empty() || self.databases.contains(&db)
    }

    pub(crate) fn has_key(&self, name: &[u8]) -> bool {
        let matches = |pattern: &String| {
            sealkv_authority::glob::matches(pattern.as_bytes(), name) == Ok(true)
        };
        self.patterns.is_empty() || self.patterns.iter().any(matches)
    }

    /// For each of the store's databases, the source's that goes there. Those `in_use` must not meet.
    /// With `is_pruning`, all the others follow.
    pub(crate) fn sources(
        &self,
        in_use: &BTreeSet<u32>,
        is_pruning: bool,
    ) -> Result<BTreeMap<u32, u32>, Error> {
        let (mut sources, target) =
            (BTreeMap::new(), |db| self.targets.get(&db).copied().unwrap_or(db));
        for &db in in_use.iter().filter(|&&db| self.has_database(db)) {
            if let Some(other) = sources.insert(target(db), db) {
                return Err(Error::Usage(format!(
                    "the source's databases {other} and {db} would both go to {}; import them in turn",
                    target(db)
                )));
            }
        }
        let others = self.targets.keys().copied().chain(0..sealkv_engine::DATABASES as u32);
        for db in others.filter(|&db| is_pruning && self.has_database(db)) {
            sources.entry(target(db)).or_insert(db);
        }
        Ok(sources)
    }
}
