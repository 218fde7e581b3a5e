//! Whether a batch of requests may run: under the lease, or once the keeper has vouched for it.
//!
//! | Durability | What needs the keeper to vouch for it |
//! |---|---|
//! | `strict` | Every request |
//! | `durable` | What may write, and all that is done in an oblivious database |
//! | `everysec` | The same, while commits lag or the keeper is away |
//! | any | Every request on a replica, or once the lease has run out |
//!
//! This comes before a request runs. So one that is refused has changed nothing, and can be sent again.

use sealkv_policy::Durability;

use crate::Authority;
use crate::challenges::{Challenge, ListeningTime};

/// How long a request waits for the keeper once its client has hung up.
const HUNG_UP_WAIT_MILLIS: u64 = 250;

/// Proof that the lease or the keeper covers a batch of requests.
#[derive(Clone, Copy)]
pub struct Fresh {
    /// It was the primary that they were covered for.
    pub(crate) may_write: bool,
}

/// What one connection has asked the keeper to vouch for.
#[derive(Default)]
pub struct Freshness {
    asked: Option<Asked>,
    is_awaiting: bool,
}

/// The input that had arrived when a challenge was asked for. It is run or refused as a whole, so a
/// client that sends a refused pipeline again repeats no write.
struct Asked {
    len: usize,
    challenge: Challenge,
    since: ListeningTime,
    is_refused: bool,
}

/// The requests that a connection is about to run.
pub struct Batch<'a> {
    /// How many there are.
    pub count: usize,
    /// Where the last of them ends in the connection's input.
    pub end: usize,
    /// How much input has arrived.
    pub arrived: usize,
    /// Whether the client has closed its side of the connection.
    pub has_hung_up: bool,
    /// Whether a replica is part of the way from one recorded head to the next.
    pub is_data_changing: bool,
    /// Whether none can write or use an oblivious database. The host sees each challenge, so there a
    /// read must be treated as a write is.
    pub only_reads: &'a dyn Fn() -> bool,
}

/// What a batch may do.
pub enum Verdict {
    /// It may run.
    Granted(Fresh),
    /// Only its requests that need no lease may run.
    Refused,
    /// It must wait until the keeper has answered this.
    Awaiting(Challenge),
    /// It must wait until the replica has reached a recorded head.
    AwaitingData,
}

impl Freshness {
    /// Decides on a batch. After [`Verdict::Awaiting`], ask again for the same one.
    pub fn decide(&mut self, authority: &Authority, batch: Batch<'_>) -> Verdict {
        let Authority { lease, challenges, .. } = authority;
        if !lease.has_begun() || lease.is_surrendered() {
            return Verdict::Refused;
        }
        // An answer covers only the input that came before it was asked for. Nor does it hold once
        // the keeper has gone, since a write could then not be committed.
        let is_away = challenges.is_keeper_away();
        self.asked.take_if(|it| {
            it.len < batch.end
                || (is_away && !it.is_refused && challenges.is_answered(it.challenge))
        });
        let fresh = || Fresh { may_write: !authority.role.is_replica() };
        if self.asked.is_none()
            && fresh().may_write
            && may_use_lease(authority, &batch, is_away)
            && lease.admit(batch.count)
        {
            return Verdict::Granted(fresh());
        }
        let asked = self.asked.get_or_insert_with(|| Asked {
            len: batch.arrived,
            challenge: challenges.want(),
            since: challenges.listening_time(),
            is_refused: false,
        });
        // A client that has given up waiting may well send the same on another connection.
        asked.is_refused |= batch.has_hung_up
            && self.is_awaiting
            && challenges.millis_since(asked.since) >= HUNG_UP_WAIT_MILLIS;
        let is_answered = challenges.is_answered(asked.challenge);
        let is_vouched = is_answered && !batch.is_data_changing;
        asked.is_refused |= !is_vouched && challenges.is_overdue(asked.since);
        self.is_awaiting = !is_vouched && !asked.is_refused;
        if asked.is_refused {
            Verdict::Refused
        } else if is_vouched {
            lease.count(batch.count);
            Verdict::Granted(fresh())
        } else if is_answered {
            Verdict::AwaitingData
        } else {
            Verdict::Awaiting(asked.challenge)
        }
    }

    /// Notes that the first `len` bytes of the input have been run and removed.
    pub fn consume(&mut self, len: usize) {
        self.asked.take_if(|it| it.len <= len);
        self.asked.iter_mut().for_each(|it| it.len -= len);
    }

    /// Whether a batch has waited for the keeper as long as it will.
    pub fn has_timed_out(&self, authority: &Authority) -> bool {
        self.is_awaiting
            && self.asked.as_ref().is_some_and(|it| authority.challenges.is_overdue(it.since))
    }
}

fn may_use_lease(authority: &Authority, batch: &Batch<'_>, is_keeper_away: bool) -> bool {
    match authority.durability() {
        Durability::Strict => false,
        Durability::None => true,
        Durability::EverySecond if !is_keeper_away && !authority.is_lagging() => true,
        Durability::Durable | Durability::EverySecond => (batch.only_reads)(),
    }
}
