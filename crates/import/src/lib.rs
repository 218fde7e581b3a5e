//! Copies a live Redis or Valkey into a store, as an ordinary client of both. The source may be an RDB file too.
//!
//! It works in rounds. Each round compares every key and copies those that differ, and the import
//! is done once a round has found nothing to copy. A key appears in the store complete or not at all.
//!
//! Either side may be a cluster. Each two primaries that share slots then have an import of their own.
//!
//! `importer` decides what to do with each key, `read` and `write` move it, and `connection` talks
//! to a server through the `redis` crate.
#![forbid(unsafe_code)]

mod cluster;
mod command;
mod connection;
mod cursor;
mod digest;
mod endpoint;
mod error;
mod file;
mod functions;
mod importer;
mod keyspace;
mod outcome;
mod progress;
mod read;
mod reply;
mod selection;
mod socket;
mod stored;
mod stream;
#[cfg(test)]
mod tests;
mod write;

use std::io::Write;

use connection::{Connection, Limits};
pub use endpoint::Endpoint;
use endpoint::{Server, Side};
pub use error::Error;
use file::Contents;
use importer::{Importer, Share, Source};
pub use importer::{Options, Report};
use read::Reader;
pub use selection::Selection;

/// Runs an import. Each key or library that is not copied gets a line in `out`, with the reason.
///
/// It needs a tokio runtime with I/O and timers.
pub async fn import(
    source: &Endpoint,
    store: &Endpoint,
    options: Options,
    out: &mut dyn Write,
) -> Result<Report, Error> {
    let server =
        source.url.contains("://").then(|| Server::new(Side::Source, source)).transpose()?;
    let store = Server::new(Side::Store, store)?;
    let selection = options.selection.with_urls(server.as_ref().and_then(|it| it.db), store.db)?;
    let (options, file) = (
        Options { selection, ..options },
        server.is_none().then(|| Contents::read(source.url.as_ref())).transpose()?,
    );
    let primaries = async |server: Option<&Server>| match server {
        Some(server) => {
            cluster::primaries(&mut Connection::open(server.clone(), Limits::DEFAULT).await?).await
        }
        None => Ok([Default::default()].into()),
    };
    let sides = async || {
        Ok::<_, Error>([primaries(server.as_ref()).await?, primaries(Some(&store)).await?])
    };
    let (before, mut total) = (sides().await?, Report::default());
    for (to, held) in &before[1] {
        let shares = before[0]
            .iter()
            .filter_map(|(from, own)| Some((from, own, cluster::overlap(own, held)?)));
        for (count, (from, own, slots)) in shares.enumerate() {
            let source = match (&server, &file) {
                (Some(server), _) => Source::Server(Box::new(
                    Reader::source(Connection::open(server.at(from)?, Limits::DEFAULT).await?)
                        .await?,
                )),
                (None, file) => {
                    Source::File(file.as_ref().expect("a source that is no server is a file"))
                }
            };
            let store = Connection::open(store.at(to)?, Limits::DEFAULT).await?;
            let share = Share {
                slots,
                from_cluster: own.is_some(),
                to_cluster: held.is_some(),
                has_libraries: count == 0,
            };
            let report = Importer::new(source, store, &options, share, out).run().await?;
            total.copied += report.copied;
            total.deleted += report.deleted;
            total.matched += report.matched;
            total.failed += report.failed;
            total.only_in_store += report.only_in_store;
        }
    }
    if before.iter().flat_map(|it| it.values()).any(Option::is_some) && sides().await? != before {
        return Err(Error::Server(
            "a cluster has changed meanwhile, so keys may be missing; import again".into(),
        ));
    }
    Ok(total)
}
