//! Puts the status together from the keeper's members.

use std::sync::PoisonError;

use sealkv_config::policy::Replication;

use super::{Copies, HostReport, SharedStatus, State, Status};
use crate::member::Member;
use crate::replication::is_up;
use crate::shared::Shared;

impl SharedStatus {
    pub(crate) fn describe(&self, members: &[Member], keeper: &Shared) {
        let Shared { env, watcher, record, counts, .. } = keeper;
        let named = record.last_placement().map(|placement| &placement.primary);
        let primary = (members.iter().find(|it| it.is_primary()))
            .or(members.iter().find(|it| Some(&it.address) == named))
            .or(members.first());
        let enclave =
            primary.filter(|it| it.is_primary()).and_then(Member::session).map(|it| it.describe());
        let has_replica = members.iter().any(|it| it.session().is_some());
        let (state, interruption) = match (&enclave, primary.and_then(|it| it.setback.clone())) {
            (Some(it), _) if it.figures.is_some_and(|it| it.is_serving) => (State::Serving, None),
            (Some(_), _) => (State::Starting, None),
            (None, _) if has_replica => (State::Starting, Some(NO_PRIMARY.into())),
            (None, Some((state, cause))) => (state, Some(cause)),
            (None, None) => (State::Connecting, None),
        };
        let mut status = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        // A standby does not follow the record.
        let seen = record.last_seen().or(status.record).filter(|_| state != State::Standby);
        let replication = keeper.replication().filter(|_| state != State::Standby);
        let sequence = seen.map_or(0, |record| record.sequence());
        let hosts = replication
            .iter()
            .flat_map(|it| members.iter().map(|member| host(member, it, sequence)));
        *status = Status {
            updated: Some(env.time()),
            state,
            interruption,
            address: primary.map(|member| member.address.clone()).unwrap_or_default(),
            hosts: hosts.collect(),
            copies: replication.map(|it| Copies {
                wanted: it.copies,
                in_force: record.last_placement().map_or(1, |placement| placement.copies),
            }),
            enclave,
            record: seen,
            is_policy_refused: watcher.is_outdated(),
            counts: *counts,
        };
    }
}

const NO_PRIMARY: &str = "there is no primary, and no replica has loaded all that is recorded";

fn host(member: &Member, replication: &Replication, recorded: u64) -> HostReport {
    let (session, is_up) = (member.session(), is_up(member, replication.failover_after));
    let (standing, figures) =
        (session.and_then(|it| it.standing()), session.and_then(|it| it.figures));
    let is_loading = session.is_some() && member.silence < replication.failover_after && !is_up;
    let role = match (is_up, member.is_primary()) {
        (true, true) => HostReport::PRIMARY,
        (true, false) => HostReport::REPLICA,
        _ if is_loading && figures.is_none_or(|it| !it.has_ended) => HostReport::LOADING,
        _ => HostReport::DOWN,
    };
    let reason = (member.setback.as_ref().map(|(_, cause)| cause.clone()))
        .or(standing.and_then(|standing| standing.trouble.clone()))
        .or(figures.filter(|it| it.is_disk_full).map(|_| "its disk is full".into()))
        .or((role == HostReport::DOWN && session.is_some())
            .then(|| "it is silent, or has stopped".into()));
    let applied =
        if member.is_primary() { Some(recorded) } else { standing.and_then(|it| it.applied) };
    HostReport {
        address: member.address.clone(),
        role: role.into(),
        lag_bytes: applied.map(|applied| recorded.saturating_sub(applied)),
        loaded_percent: standing
            .filter(|_| role == HostReport::LOADING)
            .map(|standing| standing.percent),
        mrenclave: session.map(|it| hex::encode(it.describe().quote.report.mrenclave)),
        reason,
    }
}
