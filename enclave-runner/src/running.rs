//! A server that has started: its state, its statistics, and its shutdown.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use sealkv_boundary::exchange::Notice;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::{select, task, time};

use crate::disk::DataDir;
use crate::error::RunError;
use crate::stats::{Gauge, Stats, WorkerStats};
use crate::waker::{WakeReason, Wakers};
use crate::{Status, lock};

/// Between a fatal notice and the exit, so that clients get the error replies.
const DELAY_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// Between a clean stop and the exit, so that the last replies go out.
const DELAY_AFTER_STOP: Duration = Duration::from_millis(100);
/// How long a stop waits for the disk and the keeper.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

/// A server that has started. It runs until the process ends, even if this is dropped.
#[derive(Debug)]
pub struct Running {
    pub(crate) address: SocketAddr,
    pub(crate) statuses: tokio::sync::Mutex<UnboundedReceiver<Status>>,
    pub(crate) state: Mutex<State>,
    pub(crate) wakers: Wakers,
    pub(crate) files: Arc<DataDir>,
    pub(crate) worker_stats: Vec<Arc<WorkerStats>>,
    pub(crate) memory_bytes: Arc<Gauge>,
}

/// The enclave's state, according to its notices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    /// It has no lease from the keeper.
    #[default]
    Locked,
    /// It answers clients.
    Serving,
    /// It is shutting down, and will not serve again.
    Stopping,
    /// It has stopped on an error, and will not serve again.
    Failed,
}

/// How a server has ended, if not with an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Ending {
    /// It was asked to stop.
    Stopped,
    /// Another host has taken over. A new server should be started here, to join as a replica.
    Rejoin,
}

impl State {
    /// Every state.
    pub const ALL: [Self; 4] = [Self::Locked, Self::Serving, Self::Stopping, Self::Failed];

    /// Its name in metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Locked => "locked",
            Self::Serving => "serving",
            Self::Stopping => "stopping",
            Self::Failed => "failed",
        }
    }
}

impl Running {
    /// The address that the server listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The enclave's state. Only [`Self::supervise`] updates it.
    pub fn state(&self) -> State {
        *lock(&self.state)
    }

    /// The host's counters, as they are now.
    pub fn stats(&self) -> Stats {
        let mut stats = Stats { memory_bytes: self.memory_bytes.get(), ..self.files.stats() };
        self.worker_stats.iter().for_each(|worker| worker.add_to(&mut stats));
        stats
    }

    /// Blocks until the server reports something. It is for callers that have no async runtime.
    pub fn next_status(&self) -> Status {
        self.statuses.blocking_lock().blocking_recv().unwrap_or_else(no_workers)
    }

    /// Logs what the server reports until it has stopped. `on_ready` runs when it first serves.
    ///
    /// Once `stop` completes, the enclave is asked to commit its last writes and shut down.
    pub async fn supervise(
        &self,
        stop: impl Future<Output = ()>,
        on_ready: impl FnOnce(),
    ) -> Result<Ending, RunError> {
        let mut stopped = pin!(self.follow_statuses(on_ready));
        select! {
            outcome = &mut stopped => return outcome,
            () = stop => {}
        }
        self.set_state(State::Stopping);
        self.wakers[0].wake(WakeReason::Shutdown);
        let outcome = time::timeout(STOP_TIMEOUT, stopped).await;
        outcome.unwrap_or(Err(RunError::StopTimedOut)).map(|_| Ending::Stopped)
    }

    async fn follow_statuses(&self, on_ready: impl FnOnce()) -> Result<Ending, RunError> {
        let (mut statuses, mut on_ready) = (self.statuses.lock().await, Some(on_ready));
        loop {
            match statuses.recv().await.unwrap_or_else(no_workers) {
                Status::Notice(Notice::Serving, _) => {
                    self.set_state(State::Serving);
                    tracing::info!("serving: the keeper has granted a lease");
                    if let Some(on_ready) = on_ready.take() {
                        on_ready();
                    }
                }
                Status::Notice(Notice::LeaseExpired, _) => {
                    self.set_state(State::Locked);
                    tracing::warn!(
                        "locked: the lease ran out or the keeper is away, and the data waits for the keeper"
                    );
                }
                Status::Notice(Notice::Stopped, _) => {
                    self.finish_stop().await;
                    tracing::info!("stopped in good order");
                    return Ok(Ending::Stopped);
                }
                Status::Notice(Notice::Rejoin, _) => {
                    self.finish_stop().await;
                    return Ok(Ending::Rejoin);
                }
                Status::Notice(notice, detail) => {
                    self.set_state(State::Failed);
                    time::sleep(DELAY_AFTER_FAILURE).await;
                    return Err(RunError::from_notice(notice, detail));
                }
                Status::Log(line) => tracing::info!("{line}"),
                Status::Warning(line) => tracing::warn!("{line}"),
                Status::DiskFailed(cause) => return Err(RunError::WriteFailed(cause)),
                Status::Failed(cause) => return Err(RunError::Aborted(cause)),
            }
        }
    }

    /// Syncs the last receipt, so that the data folder is a complete backup.
    async fn finish_stop(&self) {
        self.set_state(State::Stopping);
        let files = Arc::clone(&self.files);
        if let Ok(Err(error)) = task::spawn_blocking(move || files.sync_receipt()).await {
            tracing::warn!("cannot write the receipt, so a backup may lag: {error}");
        }
        time::sleep(DELAY_AFTER_STOP).await;
    }

    fn set_state(&self, next: State) {
        let mut state = lock(&self.state);
        if matches!(*state, State::Locked | State::Serving) || next == State::Failed {
            *state = next;
        }
    }
}

fn no_workers() -> Status {
    Status::Failed("every worker has stopped".into())
}
