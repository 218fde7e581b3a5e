//! The rounds of an import: compare, copy what differs, and delete what the source lacks.

use std::collections::BTreeSet;
use std::io::Write;

use sealkv_policy::slots::{Slots, slot_of};

use crate::command::cmd;
use crate::connection::Connection;
use crate::cursor::CHUNK_LEN;
use crate::error::Error;
use crate::functions;
use crate::keyspace::{Scan, databases};
use crate::outcome::{KeyError, KeyResult, Reason};
use crate::progress::{Action, Item, Progress, RoundStats};
use crate::read::{CLOCK_SKEW_MILLIS, KeyInfo, MAX_CHUNK_ELEMENTS, Reader};
use crate::reply::exactly;
use crate::write::{Target, copy_large, write_small};

/// Small keys are read together up to this many bytes.
const BATCH_SIZE: usize = 8 * CHUNK_LEN;

/// What an import may do.
#[derive(Clone, Copy)]
pub struct Options {
    /// Overwrite keys and libraries that this import did not write.
    pub replace: bool,
    /// Delete every key and library that the source lacks.
    pub prune: bool,
    /// The most times to go over the data.
    pub max_rounds: u32,
}

/// Counts of keys and function libraries, at the end of an import.
#[derive(Default)]
pub struct Report {
    /// The same on both sides.
    pub matched: u64,
    /// Not copied. Each has a line in the output.
    pub failed: usize,
    /// Not in the source, and left in the store.
    pub only_in_store: u64,
}

/// What falls to one pair of servers.
pub struct Share {
    pub slots: Slots,
    pub from_cluster: bool,
    pub to_cluster: bool,
    /// Each primary of the store gets the libraries from one of the source's.
    pub has_libraries: bool,
}

pub struct Importer<'a> {
    share: Share,
    source: Reader,
    store: Reader,
    options: Options,
    progress: Progress<'a>,
    /// Every database that has had keys in some round.
    databases: BTreeSet<u32>,
    has_had_libraries: bool,
    /// The database that is selected on both sides.
    db: u32,
}

impl<'a> Importer<'a> {
    pub async fn new(
        mut source: Connection,
        store: Connection,
        options: Options,
        share: Share,
        out: &'a mut dyn Write,
    ) -> Result<Self, Error> {
        Ok(Self {
            databases: databases(&mut source, share.from_cluster).await?.into_keys().collect(),
            source: Reader::source(source).await?,
            store: Reader::store(store),
            options,
            share,
            progress: Progress::new(out),
            has_had_libraries: false,
            db: 0,
        })
    }

    /// Runs rounds until one changes nothing, or none is left.
    pub async fn run(mut self) -> Result<Report, Error> {
        let mut number = 1;
        loop {
            let is_last = number >= self.options.max_rounds;
            let RoundStats { matched, changed, only_in_store, .. } =
                self.round(number, is_last).await?;
            if changed == 0 || is_last {
                return Ok(Report { matched, failed: self.progress.failed(), only_in_store });
            }
            number += 1;
        }
    }

    async fn round(&mut self, number: u32, is_last: bool) -> Result<RoundStats, Error> {
        let sizes = databases(&mut self.source.connection, self.share.from_cluster).await?;
        self.progress.begin_round(number, is_last, sizes.values().sum());
        self.databases.extend(sizes.keys());
        if self.options.prune {
            self.databases
                .extend(databases(&mut self.store.connection, self.share.to_cluster).await?.keys());
        }
        if self.share.has_libraries
            && let Err(error) = self.sync_libraries().await
        {
            self.progress.note(Item::LibraryList, Err(error))?;
        }
        for db in self.databases.clone() {
            self.sync_database(db).await?;
        }
        Ok(self.progress.end_round())
    }

    async fn sync_libraries(&mut self) -> KeyResult {
        let originals = functions::list(&mut self.source.connection).await?;
        // With no libraries to copy, the store's user needs no permission to list them.
        if originals.is_empty() && !self.options.prune && !self.has_had_libraries {
            return Ok(());
        }
        self.has_had_libraries = true;
        let mut copies = functions::list(&mut self.store.connection).await?;
        for (name, code) in &originals {
            let (item, copy) = (Item::Library(name), copies.remove(name));
            let result = match copy {
                _ if self.progress.has_failed(item) => continue,
                Some(copy) if copy == *code => Ok(Action::Matched),
                Some(_) if !self.may_overwrite(item) => Err(Reason::Exists.into()),
                _ => functions::load(&mut self.store.connection, code, copy.is_some())
                    .await
                    .map(|()| Action::Written),
            };
            self.progress.note(item, result)?;
        }
        for name in copies.keys() {
            let result = if self.may_delete(Item::Library(name)) {
                functions::delete(&mut self.store.connection, name).await.map(|()| Action::Deleted)
            } else {
                Ok(Action::LeftInStore)
            };
            self.progress.note(Item::Library(name), result)?;
        }
        Ok(())
    }

    async fn sync_database(&mut self, db: u32) -> Result<(), Error> {
        self.db = db;
        let step = format!("select database {db}");
        self.source.connection.select(db).await.map_err(|error| error.during(&step))?;
        // If the store lacks the database, each of its keys is reported.
        let refusal = match self.store.connection.select(db).await {
            Err(KeyError::Failed(reason)) => Some(reason),
            selected => selected.map(|()| None).map_err(|error| error.during(&step))?,
        };
        let mut scan = Scan::new();
        while let Some(mut names) = scan.next_page(&mut self.source.connection).await? {
            self.progress.stats.seen += names.len() as u64;
            names.retain(|name| self.share.slots.contains(slot_of(name)));
            names.retain(|name| !self.progress.has_failed(Item::Key(db, name)));
            match &refusal {
                Some(it) => names.iter().try_for_each(|name| self.fail(name, it.clone()))?,
                None => self.sync_keys(&names).await?,
            }
            self.progress.log();
        }
        let mut scan = Scan::new();
        while refusal.is_none()
            && let Some(mut names) = scan.next_page(&mut self.store.connection).await?
        {
            names.retain(|name| self.share.slots.contains(slot_of(name)));
            self.delete_missing(&names).await?;
            self.progress.log();
        }
        Ok(())
    }

    async fn sync_keys(&mut self, names: &[Vec<u8>]) -> Result<(), Error> {
        let (mut batch, mut size) = (Vec::new(), 0);
        for (name, key) in names.iter().zip(self.source.inspect(names).await?) {
            match key {
                Ok(key) if key.size > CHUNK_LEN => self.sync_large(&key).await?,
                Ok(key) => {
                    size += key.size;
                    batch.push(key);
                }
                Err(error) => self.fail(name, error)?,
            }
            if size >= BATCH_SIZE {
                self.sync_small(&std::mem::take(&mut batch)).await?;
                size = 0;
            }
        }
        self.sync_small(&batch).await
    }

    async fn sync_small(&mut self, keys: &[KeyInfo]) -> Result<(), Error> {
        let originals = self.source.read_small(keys).await?;
        let copies = self.store.read_small(keys).await?;
        let (mut writes, mut large) = (Vec::new(), Vec::new());
        for (key, pair) in keys.iter().zip(originals.into_iter().zip(copies)) {
            match pair {
                (Err(KeyError::NeedsChunks(_)), _) | (Ok(_), Err(KeyError::NeedsChunks(_))) => {
                    large.push(key)
                }
                (Err(error), _) => self.fail(&key.name, error)?,
                (Ok(original), copy) => {
                    let is_same = copy.map(|copy| original.summary.is_matched_by(&copy.summary));
                    match self.plan_write(key, is_same) {
                        Ok(Some(target)) => writes.push((target, original)),
                        other => self.note(&key.name, other.map(|_| Action::Matched))?,
                    }
                }
            }
        }
        let results = write_small(&mut self.store.connection, &writes).await?;
        for ((target, original), result) in writes.iter().zip(results) {
            let expires_soon = original.summary.metadata.expires_soon && !target.overwrite;
            let result = match result {
                Ok(()) if expires_soon => Ok(Action::WrittenExpiring),
                // By the store's clock it has expired.
                Err(KeyError::Changed) if expires_soon => Err(KeyError::Absent),
                result => result.map(|()| Action::Written),
            };
            self.note(&target.key.name, result)?;
        }
        for key in large {
            self.sync_large(key).await?;
        }
        Ok(())
    }

    async fn sync_large(&mut self, key: &KeyInfo) -> Result<(), Error> {
        let mut max_elements = MAX_CHUNK_ELEMENTS;
        loop {
            match self.sync_in_chunks(key, max_elements).await {
                Err(KeyError::NeedsChunks(fewer)) => max_elements = fewer,
                result => return self.note(&key.name, result),
            }
        }
    }

    async fn sync_in_chunks(&mut self, key: &KeyInfo, max_elements: usize) -> KeyResult<Action> {
        // A comparison needs only the summaries.
        let mut discard = async |_| {
            self.progress.log();
            Ok(())
        };
        let is_same = match self.store.read_large(key, max_elements, &mut discard).await {
            Ok(copy) => {
                Ok(self.source.read_large(key, max_elements, discard).await?.is_matched_by(&copy))
            }
            Err(error) => Err(error),
        };
        let Some(target) = self.plan_write(key, is_same)? else { return Ok(Action::Matched) };
        let (source, store) = (&mut self.source, &mut self.store.connection);
        copy_large(source, store, target, max_elements, || self.progress.log()).await?;
        Ok(Action::Written)
    }

    /// Decides whether to write a key, from the result of comparing the store's copy with it.
    fn plan_write<'k>(
        &self,
        key: &'k KeyInfo,
        is_same: KeyResult<bool>,
    ) -> KeyResult<Option<Target<'k>>> {
        match is_same {
            Ok(true) => Ok(None),
            Err(KeyError::Absent) => {
                Ok(Some(Target { key, overwrite: false, has_slot: self.share.to_cluster }))
            }
            Ok(false) | Err(KeyError::Changed) => {
                if self.may_overwrite(Item::Key(self.db, &key.name)) {
                    Ok(Some(Target { key, overwrite: true, has_slot: self.share.to_cluster }))
                } else {
                    Err(Reason::Exists.into())
                }
            }
            Err(error) => Err(error),
        }
    }

    /// Deletes those of the store's keys that the source lacks, where that is allowed.
    async fn delete_missing(&mut self, names: &[Vec<u8>]) -> Result<(), Error> {
        let exists = names.iter().map(|name| cmd("EXISTS", &[name])).collect();
        let mut missing = Vec::new();
        for (name, reply) in names.iter().zip(self.source.connection.pipeline(exists).await?) {
            match (reply.integer(), self.may_delete(Item::Key(self.db, name))) {
                (Ok(0), true) => missing.push(name),
                (Ok(0), false) => self.note(name, Ok(Action::LeftInStore))?,
                (Err(error), true) => self.fail(name, error)?,
                _ => {}
            }
        }
        let delete = |name: &&Vec<u8>| vec![cmd("PTTL", &[name]), cmd("DEL", &[name])];
        let replies = self.store.connection.batch(missing.iter().map(delete).collect()).await?;
        for (name, replies) in missing.into_iter().zip(replies) {
            let result = exactly(replies).and_then(|[ttl, deleted]| {
                Ok(match (ttl.integer()?, deleted.integer()?) {
                    (0..CLOCK_SKEW_MILLIS, _) | (_, 0) => Action::DeletedExpiring,
                    _ => Action::Deleted,
                })
            });
            self.note(name, result)?;
        }
        Ok(())
    }

    fn may_overwrite(&self, item: Item) -> bool {
        self.options.replace || self.progress.has_written(item)
    }

    fn may_delete(&self, item: Item) -> bool {
        self.options.prune || self.progress.has_written(item)
    }

    fn note(&mut self, name: &[u8], result: KeyResult<Action>) -> Result<(), Error> {
        self.progress.note(Item::Key(self.db, name), result)
    }

    fn fail(&mut self, name: &[u8], error: impl Into<KeyError>) -> Result<(), Error> {
        self.note(name, Err(error.into()))
    }
}
