//! `sealkv rotate`: a new generation of the data key.

use std::path::PathBuf;

use sealkv_keeper::Store;

use crate::failure::Failure;
use crate::flags;

/// Add a data key. The running store moves its data to it, with no downtime
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealkv rotate --dir store")]
pub struct Args {
    /// The store's folder, from `sealkv init`
    #[arg(long)]
    dir: PathBuf,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let owner = args.dir.join(flags::OWNER);
    let generation = Store::open(&owner)?.rotate()?;
    crate::print(&format!(
        "Added key generation {generation}. The keeper logs when all data is under it.\n\
         Back up {} now, and copy it to any standby keeper.",
        owner.join("data-keys.toml").display()
    ))
}
