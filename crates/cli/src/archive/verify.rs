//! `sealkv verify`: checks a backup offline.

use super::Source;
use crate::failure::Failure;

/// Check every byte of a backup with the owner's keys. It changes nothing
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealkv verify --dir store /backups/monday")]
pub struct Args {
    #[command(flatten)]
    source: Source,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let archive = args.source.open()?;
    let number = archive.receipt().term.partition();
    let slots = archive
        .verify()?
        .map(|slots| format!(" It is of partition {number}, with {} slots.", slots.count()));
    crate::print(&format!(
        "{} is whole. It holds store {} {}.{}",
        args.source.backup.display(),
        hex::encode(archive.receipt().store),
        sealkv_archive::describe(&archive.receipt().head),
        slots.unwrap_or_default(),
    ))
}
