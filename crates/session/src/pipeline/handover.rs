//! Closing a client's connection so that it asks for the primary again, as Sentinel does.
//!
//! A client that finds its connection closed between two requests dials anew, and reports no error.
//! So in a handover, the close goes out with a reply.

use super::{Progress, Session};
use crate::Local;
use crate::limits::DISMISSAL_MILLIS;

/// What a client's last requests were.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Errand {
    /// They used the data.
    Data,
    /// They were refused, since the keeper is not heard. Another host may be the primary by now.
    Refused,
    /// Such as a login, after which a close would count as a failure to connect.
    Other,
}

impl Session {
    /// Whether to close the connection once its replies are sent. `input` is how much has arrived.
    pub(super) fn should_go_elsewhere(
        &mut self,
        progress: Progress,
        input: usize,
        local: &Local,
    ) -> bool {
        let (role, errand) =
            (&local.shared.authority.role, std::mem::replace(&mut self.errand, Errand::Other));
        if !role.has_roster() || self.state.long_run.is_some() || progress == Progress::Delayed {
            return false;
        }
        let is_done = progress == Progress::Idle && self.parsed == input;
        let is_between =
            is_done && self.state.transaction.is_none() && self.state.watches.is_empty();
        match role.handover() {
            Some(since) if local.now.saturating_sub(since) >= DISMISSAL_MILLIS => {
                matches!(progress, Progress::Idle | Progress::Parked | Progress::Blocked(_))
            }
            Some(_) if errand == Errand::Data => is_between,
            _ => errand == Errand::Refused && is_done,
        }
    }
}
