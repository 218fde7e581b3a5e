//! What the keeper decides for a store with replicas: how many hosts must hold a write, which is the
//! primary, and what each is told of the others.
//!
//! Safety rests on the record alone. All that is judged here, from silences and from hosts' claims,
//! bears only on whether the store is available.

mod failover;

use std::time::Duration;

use sealkv_config::policy::Replication;
use sealkv_policy::roster::{Host, Roster};
use sealkv_protocol::record::Term;

use crate::error::Interruption;
use crate::member::Member;
use crate::record::Placement;
use crate::session::{Claim, Session};
use crate::shared::Shared;
pub(crate) use failover::Failover;

/// What each replica says that it holds.
pub(crate) fn claims(members: &[Member]) -> Vec<Claim> {
    let claim = |member: &Member| {
        Some(Claim { held: member.session()?.standing()?.held?, address: member.address.clone() })
    };
    members.iter().filter_map(claim).collect()
}

/// Has the record name the primary at `address`, and returns how many hosts must hold its next write.
///
/// That is the policy's count. But a store that has data goes on with its old count until more hosts
/// have caught up, so that adding some does not stop it.
pub(crate) fn place(
    keeper: &mut Shared,
    term: Term,
    address: &str,
    claims: &[Claim],
) -> Result<usize, Interruption> {
    let partition = term.partition();
    let (wanted, record) =
        (keeper.replication(partition).map(|it| it.copies), keeper.record.recent(partition)?);
    let old = keeper.record.placement(partition)?;
    let caught_up = || claims.iter().filter(|claim| claim.held.sequence >= record.sequence());
    let before = old.map_or(1, |it| it.copies);
    let reached =
        if record.head.is_none() { usize::MAX } else { before.max(1 + caught_up().count()) };
    let copies = wanted.map(|wanted| wanted.min(reached));
    if old.map(|it| (&*it.primary, it.copies)) != copies.map(|copies| (address, copies)) {
        let holders = caught_up().map(|claim| claim.address.clone()).collect();
        let new = copies.map(|copies| Placement { primary: address.into(), holders, copies });
        keeper.record.place(term, new.as_ref())?;
        if let Some(copies) = copies.filter(|&copies| copies != before) {
            tracing::info!(copies, "each write now waits for this many hosts");
        }
    }
    Ok(copies.unwrap_or(1))
}

/// Tells each enclave who the hosts are, and the primary what its replicas will show. Returns that list.
pub(crate) fn announce(
    members: &mut [Member],
    keeper: &mut Shared,
    failover: &Failover,
) -> Option<Roster> {
    let roster = roster(members, keeper, failover);
    for own in 0..members.len() {
        let passes = match members[own].session().and_then(Session::term) {
            Some(term) => {
                let others = members.iter().filter(|it| it.address != members[own].address);
                others.map(|it| keeper.credentials.pass(term, &it.address)).collect()
            }
            None => Vec::new(),
        };
        let roster = roster.clone().map(|roster| Roster { own, ..roster });
        members[own].in_session(keeper, |session, _, _| session.tell(roster, passes));
    }
    roster
}

fn roster(members: &[Member], keeper: &mut Shared, failover: &Failover) -> Option<Roster> {
    let partition = members.first()?.partition;
    let replication = keeper.replication(partition)?.clone();
    let host = |member: &Member| Host {
        address: member.address.clone(),
        is_up: is_up(member, replication.failover_after),
        held: member.session().and_then(|it| it.standing()?.held).map_or(0, |held| held.sequence),
    };
    let mut hosts = Vec::from_iter(members.iter().map(host));
    let (record, placement) =
        (keeper.record.last_seen(partition), keeper.record.last_placement(partition));
    let primary = members.iter().position(Member::is_primary);
    let named = placement.and_then(|it| hosts.iter().position(|host| host.address == it.primary));
    if primary.is_none() {
        hosts[named.unwrap_or(0)].is_up = false;
    }
    let able = able_replicas(members, &replication);
    let copies = placement.map_or(1, |it| it.copies).min(replication.copies);
    Some(Roster {
        name: replication.name.clone(),
        own: 0,
        primary: primary.or(named).unwrap_or(0),
        successor: failover
            .successor()
            .and_then(|it| hosts.iter().position(|host| host.address == it)),
        epoch: record.map_or(0, |record| record.term.epoch),
        copies,
        lacks_replicas: 1 + able.count() < copies && !failover.expects_replica(),
        hosts,
    })
}

/// Whether its enclave has the data, and was heard within `patience`.
pub(crate) fn is_up(member: &Member, patience: Duration) -> bool {
    let has_data =
        |it: &Session| it.term().is_some() || it.standing().is_some_and(|it| it.applied.is_some());
    let is_sound = |it: &Session| has_data(it) && it.figures.is_none_or(|it| !it.has_ended);
    member.silence < patience && member.session().is_some_and(is_sound)
}

/// The replicas that could hold a new write.
fn able_replicas<'m>(
    members: &'m [Member],
    replication: &Replication,
) -> impl Iterator<Item = &'m Member> {
    members
        .iter()
        .filter(|it| !it.is_primary() && is_up(it, replication.failover_after) && has_room(it))
}

fn has_room(member: &Member) -> bool {
    member.session().and_then(|session| session.figures).is_none_or(|it| !it.is_disk_full)
}
