//! Taking what is in a session's inbox into its output.

use sealkv_authority::Uptime;
use sealkv_resp::Reply;

use super::batch::Job;
use super::{Progress, Session};
use crate::Shared;
use crate::inbox::WaitStatus;
use crate::limits::OUTPUT_HIGH_WATER;
use crate::state::Blocked;
use crate::stats::{Count, Counters};

impl Session {
    /// Takes a share of the messages, and ends a wait that is over. Says if the session must stop.
    #[cold]
    pub(super) fn read_inbox(
        &mut self,
        shared: &Shared,
        now: Uptime,
        counters: &mut Counters,
    ) -> Option<Progress> {
        self.state.take_messages(shared, &mut self.output, OUTPUT_HIGH_WATER);
        let blocked = self.state.blocked?;
        let is_due = blocked.until().is_some_and(|until| now >= until);
        let inbox = self.state.registration.inbox.clone();
        if let Blocked::OnKeys { .. } = blocked {
            if !is_due && inbox.is_waiting() {
                return Some(Progress::Parked);
            }
        } else if inbox.is_waiting() {
            return None;
        }
        let start = self.output.len();
        let wait = self.state.unblock(shared);
        let has_run = matches!(wait, WaitStatus::Answered(..));
        match (wait, blocked) {
            (WaitStatus::Answered(mut reply, needs), _) => {
                self.output.append(&mut reply);
                self.state.await_changes(shared, needs, &mut self.output);
            }
            (WaitStatus::Failed, _) => {
                self.output.error(b"UNBLOCKED client unblocked via CLIENT UNBLOCK")
            }
            (_, Blocked::OnCommit { goal, .. }) => {
                self.state.blocked = Some(Blocked::OnCommit { until: Some(0), goal });
                return None;
            }
            _ => self.output.null_array(),
        }
        if let Some(row) = self.batch.get(self.done).and_then(Job::row) {
            counters.count(row, Count::Calls, (!has_run).into());
        }
        self.state.closing |= self.output.check().is_err();
        if self.state.replies.finish() || self.state.closing {
            self.output.roll_back(start);
        }
        self.done += 1;
        self.state.end_request();
        self.state.closing.then_some(Progress::Closing)
    }
}
