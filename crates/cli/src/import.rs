//! `sealkv import`: copies a Redis, a Valkey or an RDB file into a store.

use std::io;
use std::path::PathBuf;

use sealkv_import::{Endpoint, Error, Options, Report, Selection};

use crate::failure::Failure;

const EXAMPLE: &str = "\
Example:
  sealkv import redis://old.example.com:6379 --to rediss://admin@kv.example.com:6379 \\
    --ca ca.crt --password-file admin.password

Each key that is not copied is named on standard output, and the exit code is then 1.";

/// Copy a Redis, a Valkey or an RDB file into a running store, and compare the two
#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    // The URLs are parsed later, and spare words are caught here, since clap's errors would quote
    // them, passwords included.
    /// What to copy: `redis[s]://[USER[:PASSWORD]@]HOST[:PORT][/DB]`, or an RDB file
    #[arg(value_name = "URL|FILE")]
    source: String,
    #[arg(hide = true)]
    spare: Vec<String>,
    /// The store, as `rediss://[USER[:PASSWORD]@]HOST[:PORT][/DB]`
    #[arg(long, value_name = "URL")]
    to: String,
    /// The store's CA certificate
    #[arg(long, value_name = "FILE")]
    ca: PathBuf,
    /// The password for the store [default: the URL's, or $SEALKV_PASSWORD]
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// A client certificate for the store
    #[arg(long, value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
    /// The CA to trust for the source, in place of the public ones
    #[arg(long, value_name = "FILE")]
    source_ca: Option<PathBuf>,
    /// The password for the source [default: the URL's, or $SEALKV_SOURCE_PASSWORD]
    #[arg(long, value_name = "FILE")]
    source_password_file: Option<PathBuf>,
    /// A client certificate for the source
    #[arg(long, value_name = "FILE", requires = "source_key")]
    source_cert: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE", requires = "source_cert")]
    source_key: Option<PathBuf>,
    /// Only these databases of the source
    #[arg(long, value_name = "N", value_delimiter = ',')]
    db: Vec<u32>,
    /// Only keys that match this pattern; it may be repeated
    #[arg(long = "match", value_name = "PATTERN")]
    patterns: Vec<String>,
    /// Put the source's database FROM into the store's database TO
    #[arg(long, value_name = "FROM=TO", value_delimiter = ',', value_parser = database_pair)]
    map_db: Vec<(u32, u32)>,
    /// Change nothing, and say how much would be copied and deleted
    #[arg(long)]
    dry_run: bool,
    /// Overwrite keys and function libraries that the store already has
    #[arg(long)]
    replace: bool,
    /// Delete from the store every key and function library that the source lacks
    #[arg(long)]
    prune: bool,
    /// The most times to go over the data; the first copies, and the others compare and mend
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u32).range(2..=100))]
    rounds: u32,
}

pub fn run(args: Args) -> Result<(), Failure> {
    if !args.spare.is_empty() {
        return Err(Failure::usage("expected one source; name the store with --to"));
    }
    let source = Endpoint {
        url: args.source,
        password_file: args.source_password_file,
        ca: args.source_ca,
        identity: args.source_cert.zip(args.source_key),
    };
    let store = Endpoint {
        url: args.to,
        password_file: args.password_file,
        ca: Some(args.ca),
        identity: args.cert.zip(args.key),
    };
    let selection = Selection {
        databases: args.db.into_iter().collect(),
        patterns: args.patterns,
        targets: args.map_db.into_iter().collect(),
    };
    let options = Options {
        selection,
        is_dry_run: args.dry_run,
        replace: args.replace,
        prune: args.prune,
        max_rounds: args.rounds,
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(Failure::other)?;
    let report =
        runtime.block_on(sealkv_import::import(&source, &store, options, &mut io::stdout()))?;
    if report.only_in_store > 0 {
        tracing::warn!("left alone, and only in the store: {}", report.only_in_store);
    }
    let Report { matched, copied, deleted, .. } = report;
    let changes = format!(
        "{} {copied}, and {} {deleted}",
        if args.dry_run { "this would copy" } else { "it copied" },
        if args.dry_run { "delete" } else { "deleted" }
    );
    match report.failed {
        0 if args.dry_run => {
            crate::print(&format!("{matched} keys and libraries match; {changes}"))
        }
        0 => crate::print(&format!("all {matched} keys and libraries match; {changes}")),
        failed => Err(Failure::other(format!(
            "{matched} keys and libraries match, and {failed} do not; {changes}; standard output names those that do not, and why"
        ))),
    }
}

fn database_pair(text: &str) -> Result<(u32, u32), &'static str> {
    let numbers =
        text.split_once('=').and_then(|(from, to)| from.parse().ok().zip(to.parse().ok()));
    numbers.ok_or("expected two numbers, as in 3=0")
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Usage(_) => Self::usage(error),
            Error::Server(_) | Error::Output(_) => Self::other(error),
        }
    }
}
