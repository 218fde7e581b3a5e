//! Sending challenges on one of the keeper's connections, and taking the heartbeats that answer them.

use std::collections::VecDeque;

use sealkv_protocol::CoreOnly;
use sealkv_protocol::message::Nonce;

use crate::Authority;
use crate::challenges::{Challenge, ListeningTime};
use crate::lease::{Moment, UnixMillis};

/// The most challenges that await an answer.
const OPEN_CHALLENGES: usize = 32;
/// The least time between two that do. A keeper that is near answers sooner, so it gets one at a time.
const CHALLENGE_GAP_MILLIS: u64 = 2;

/// The challenges that were sent on one connection. Only through this is a lease granted.
pub struct Heartbeats {
    /// Those that await an answer, oldest first.
    open: VecDeque<Open>,
    last_sent: Option<Moment>,
}

/// What a heartbeat lets the enclave do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Grant {
    /// It only tells the time.
    Nothing,
    /// It vouches for reads on a replica.
    Reads,
    /// It vouches for the primary.
    All,
}

struct Open {
    challenge: Challenge,
    nonce: Nonce,
    asked: Moment,
    since: ListeningTime,
}

impl Heartbeats {
    /// For a connection whose peer has proved the keeper's key.
    pub fn new(_: CoreOnly) -> Self {
        Self { open: VecDeque::new(), last_sent: None }
    }

    /// Whether a challenge should be sent now, for a request or for the lease. If the oldest is
    /// overdue, the keeper counts as away from now on.
    pub fn is_due(&self, authority: &Authority) -> bool {
        let Authority { challenges, lease, .. } = authority;
        let Some(last) = self.last_sent else { return true };
        if self.open.front().is_some_and(|oldest| challenges.is_overdue(oldest.since)) {
            challenges.note_keeper_away();
        }
        let is_wanted = challenges.unsent().is_some();
        match self.open.len() {
            0 => is_wanted || authority.settings().is_some_and(|it| lease.is_due(last, it.lease)),
            OPEN_CHALLENGES.. => false,
            _ => is_wanted && lease.uptime() - last.uptime >= CHALLENGE_GAP_MILLIS,
        }
    }

    /// Notes a challenge that is about to be sent. Its nonce must be new and random.
    pub fn open(&mut self, authority: &Authority, nonce: Nonce) {
        let Authority { challenges, lease, .. } = authority;
        let (asked, challenge) = (lease.moment(), challenges.next());
        self.open.push_back(Open { challenge, nonce, asked, since: challenges.listening_time() });
        self.last_sent = Some(asked);
    }

    /// Takes the keeper's time from a heartbeat, and passes it to `advance`. If it grants anything,
    /// it then renews the lease. Returns none if the heartbeat answers no open challenge.
    pub fn accept(
        &mut self,
        authority: &Authority,
        (nonce, time): (Nonce, UnixMillis),
        grant: Grant,
        advance: impl FnOnce(UnixMillis),
    ) -> Option<()> {
        let at = self.open.iter().position(|open| open.nonce == nonce)?;
        let Open { challenge, asked, .. } = self.open.drain(..=at).next_back()?;
        let (lease, terms) = (&authority.lease, authority.settings()?.lease);
        // The time first, so that no request is served without it.
        lease.set_time(time, terms);
        advance(lease.time());
        if grant == Grant::All {
            authority.role.become_primary();
        }
        if grant != Grant::Nothing {
            lease.renew(asked, terms);
            authority.challenges.note_answer(challenge);
        }
        Some(())
    }
}
