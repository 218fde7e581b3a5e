//! When to replace the primary, and with which replica.

use std::time::Duration;

use sealkv_config::policy::Replication;
use sealkv_protocol::record::Record;

use super::{able_replicas, has_room, is_up};
use crate::member::Member;
use crate::record::Placement;
use crate::request::FailoverRequest;
use crate::session::Session;
use crate::shared::Shared;

/// After a handover, writes wait this long for the old primary to rejoin, if they need it.
const REJOIN_TIME: Duration = Duration::from_secs(10);

/// Each duration counts only the time in which the keeper could have heard the hosts.
#[derive(Default)]
pub(crate) struct Failover {
    /// How long no primary has been heard.
    vacancy: Duration,
    /// How long the primary has been unable to commit.
    trouble: Duration,
    handover: Option<Handover>,
    rejoining: Duration,
    /// The owner's, until the next step.
    pub request: Option<FailoverRequest>,
    has_news: bool,
}

struct Handover {
    /// The epoch that is to end.
    epoch: u64,
    successor: String,
    age: Duration,
}

impl Failover {
    /// The host that the primary is handing over to.
    pub fn successor(&self) -> Option<&str> {
        self.handover.as_ref().map(|handover| &*handover.successor)
    }

    /// Whether a host that has handed over should soon be back.
    pub fn expects_replica(&self) -> bool {
        !self.rejoining.is_zero()
    }

    /// Whether the hosts should be told of a change at once.
    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    /// Begins a handover or promotes a replica, if either is due. The keeper has listened for `passed`
    /// since the last call.
    pub fn tend(&mut self, members: &mut [Member], keeper: &mut Shared, passed: Duration) {
        let Some(partition) = members.first().map(|it| it.partition) else { return };
        let is_held_up = |it: &Member| it.interruption.as_ref().is_some_and(|it| it.is_own());
        let is_listening = members.iter().any(|it| it.session().is_some());
        let record = keeper.record.last_seen(partition).filter(|_| is_listening);
        let Some((replication, record)) = keeper.replication(partition).zip(record) else {
            return self.vacancy = Duration::ZERO;
        };
        let (primary, named) =
            (members.iter().find(|it| it.is_primary()), keeper.record.last_placement(partition));
        let named = named.map_or(&replication.hosts[0], |placement| &placement.primary);
        let named = members.iter().find(|member| member.address == *named);
        self.vacancy = match primary {
            Some(primary) => primary.silence,
            None if named.is_some_and(is_held_up) => Duration::ZERO,
            None => self.vacancy + passed,
        };
        let figures = primary.and_then(|it| it.session()?.figures);
        let is_troubled = figures.is_some_and(|it| it.is_disk_full || it.is_lagging);
        self.trouble = if is_troubled { self.trouble + passed } else { Duration::ZERO };
        self.rejoining = self.rejoining.saturating_sub(passed);
        self.follow_handover(members, (replication, record), passed);

        let ready = Vec::from_iter(members.iter().filter(|it| is_ready(it, replication, record)));
        let is_lost = match (primary, named) {
            (Some(_), _) => record.stopped || figures.is_some_and(|it| it.has_ended),
            (None, Some(named)) => named.is_unreachable || is_ready(named, replication, record),
            (None, None) => record.stopped,
        };
        // Those that lag can catch up from the new primary.
        let could_commit = || able_replicas(members, replication).count() >= replication.copies;
        let is_overdue = |time| time >= replication.failover_after;
        let has_handed_over = self.handover.is_some() && record.stopped;
        if !(is_lost
            || has_handed_over
            || is_overdue(self.vacancy)
            || (is_overdue(self.trouble) && could_commit()))
        {
            return;
        }
        // Clients are already being sent to the successor.
        let is_wanted =
            |it: &&&Member| self.successor().is_none_or(|successor| it.address == successor);
        let rank =
            |it: &&&Member| (!has_room(it), named.is_none_or(|named| named.address != it.address));
        let Some(chosen) = ready.iter().filter(is_wanted).min_by_key(rank) else { return };
        let others = ready.iter().map(|it| it.address.clone()).filter(|it| *it != chosen.address);
        let copies = match record.head {
            Some(_) => keeper
                .record
                .last_placement(partition)
                .map_or(1, |it| it.copies)
                .min(replication.copies),
            None => replication.copies,
        };
        let placement =
            Placement { primary: chosen.address.clone(), holders: others.collect(), copies };
        for member in members.iter_mut().filter(|member| member.address == placement.primary) {
            member.in_session(keeper, |session, keeper, _| {
                session.promote(keeper, record, &placement)
            });
        }
        // The old primary is told that it is fenced.
        for member in members.iter_mut().filter(|member| member.is_primary()) {
            member.in_session(keeper, |session, keeper, _| session.check_term(keeper));
        }
        if keeper.record.last_seen(partition).is_some_and(|new| new.term != record.term) {
            let rejoining = if self.handover.is_some() { REJOIN_TIME } else { Duration::ZERO };
            *self = Self { rejoining, has_news: true, ..Self::default() };
        }
    }

    /// One begins when the owner asks, or when the policy no longer lists the primary.
    fn follow_handover(
        &mut self,
        members: &[Member],
        (replication, record): (&Replication, Record),
        passed: Duration,
    ) {
        let epoch = record.term.epoch;
        self.handover.iter_mut().for_each(|handover| handover.age += passed);
        let is_void = |it: &mut Handover| it.epoch != epoch || it.age > replication.failover_after;
        self.has_news |= self.handover.take_if(is_void).is_some();
        let request = self.request.take().filter(|request| request.epoch == epoch);
        let Some(primary) = members.iter().find(|it| it.is_primary()) else { return };
        if self.handover.is_some() {
            return;
        }
        let mut able = able_replicas(members, replication);
        let successor = match request {
            Some(request) => able.find(|member| member.address == request.to),
            None if replication.hosts.contains(&primary.address) => None,
            // The others must be enough to go on without it.
            None => able.nth(replication.copies - 1),
        };
        if let Some(Member { address, .. }) = successor {
            tracing::warn!(event = "failover", from = %primary.address, to = %address, "handing over");
            self.handover =
                Some(Handover { epoch, successor: address.clone(), age: Duration::ZERO });
            self.has_news = true;
        }
    }
}

/// Whether it is a replica that has applied all of `record`.
fn is_ready(member: &Member, replication: &Replication, record: Record) -> bool {
    let applied =
        member.session().and_then(Session::standing).and_then(|standing| standing.applied);
    applied == Some(record.sequence()) && is_up(member, replication.failover_after)
}
