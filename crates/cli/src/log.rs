//! The log, on standard error. No key or value ever reaches it.

use std::io;
use std::sync::OnceLock;

use clap::ValueEnum;
use tracing::Level;

static STARTED_WITH: OnceLock<Args> = OnceLock::new();

#[derive(Clone, clap::Args)]
#[group(id = "log")]
#[command(next_help_heading = "Logging")]
pub struct Args {
    /// Lines for people, or one JSON object for each event
    #[arg(
        long,
        global = true,
        value_name = "FORMAT",
        default_value = "text",
        env = "SEALKV_LOG_FORMAT"
    )]
    log_format: Format,
    /// The least severe events to log
    #[arg(
        long,
        global = true,
        value_name = "LEVEL",
        default_value = "info",
        env = "SEALKV_LOG_LEVEL"
    )]
    log_level: Severity,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Severity {
    Error,
    Warn,
    Info,
}

pub fn start(args: &Args) {
    let level = match args.log_level {
        Severity::Error => Level::ERROR,
        Severity::Warn => Level::WARN,
        Severity::Info => Level::INFO,
    };
    // A log that cannot be written must not stop a server.
    let log = tracing_subscriber::fmt().with_writer(io::stderr).with_max_level(level);
    let log = log.with_target(false).log_internal_errors(false);
    match args.log_format {
        Format::Text => log.init(),
        Format::Json => log.json().flatten_event(true).init(),
    }
    STARTED_WITH.get_or_init(|| args.clone());
}

/// Whether every line on standard error must be JSON.
pub fn is_json() -> bool {
    STARTED_WITH.get().is_some_and(|args| args.log_format == Format::Json)
}

/// What makes another `sealkv` log as this one does.
pub fn flags() -> Vec<String> {
    let Some(args) = STARTED_WITH.get() else { return Vec::new() };
    let format = args.log_format.to_possible_value().map(|value| ("format", value));
    let level = args.log_level.to_possible_value().map(|value| ("level", value));
    let flags = format.into_iter().chain(level);
    flags.map(|(name, value)| format!("--log-{name}={}", value.get_name())).collect()
}
