//! What the long-running subcommands share: signals, and following a server to its end.

use std::time::Duration;
use std::{process, thread};

use sealkv_boundary::exchange::Notice;
use sealkv_runner::{Running, Status};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::failure::{Code, Failure};

/// Between a fatal notice and the exit, so that clients are told why.
const LAST_WORDS: Duration = Duration::from_secs(1);

/// Makes SIGINT and SIGTERM end the process with code 0. Nothing is stored, so nothing needs saving.
pub fn exit_on_signals() -> Result<(), Failure> {
    let mut signals = Signals::new([SIGINT, SIGTERM])
        .map_err(|error| Failure::other(format!("cannot handle signals: {error}")))?;
    thread::spawn(move || {
        if signals.forever().next().is_some() {
            tracing::info!("stopping");
            process::exit(0);
        }
    });
    Ok(())
}

/// Logs a server's news until it fails. `on_ready` runs when it first serves.
pub fn supervise(server: &Running, on_ready: impl FnOnce()) -> Failure {
    let mut on_ready = Some(on_ready);
    let failure = loop {
        match server.next_status() {
            Status::Notice(Notice::Serving) => {
                tracing::info!("serving: the keeper has granted a lease");
                if let Some(on_ready) = on_ready.take() {
                    on_ready();
                }
            }
            Status::Notice(Notice::LeaseExpired) => {
                tracing::warn!("locked: the lease ran out, and the data waits for the keeper");
            }
            Status::Notice(Notice::Tampered) => {
                let cause = "untrusted memory was tampered with, so the store has stopped";
                break Failure::new(Code::Tampered, cause);
            }
            Status::Notice(Notice::NoncesSpent) => {
                let cause = "the enclave has used all its nonces: restart it, to draw new keys";
                break Failure::new(Code::NoncesSpent, cause);
            }
            Status::Failed(cause) => return Failure::new(Code::Aborted, cause),
        }
    };
    thread::sleep(LAST_WORDS);
    failure
}
