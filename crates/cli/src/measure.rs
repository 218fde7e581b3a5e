//! `sealkv measure`: an image's `MRENCLAVE`.

use std::path::PathBuf;

use crate::failure::Failure;

const EXAMPLE: &str = "\
Example:
  sealkv measure target/enclave/sealkv.sgxs";

/// Print an image's measurement (MRENCLAVE), for a policy to allow
#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// The .sgxs file
    image: PathBuf,
}

pub fn run(args: Args) -> Result<(), Failure> {
    crate::print(&hex::encode(sealkv_runner::measure(&args.image)?))
}
