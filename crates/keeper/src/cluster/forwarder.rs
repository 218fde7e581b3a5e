//! Carries published messages from each partition to every host of the others.
//!
//! A primary sends one batch at a time, and each host is sent one at a time. So a flood slows its
//! publishers, and fills nobody's memory.

use std::time::{Duration, Instant};

use sealkv_policy::slots::PartitionId;
use sealkv_protocol::message::Messages;

use crate::group::{Group, Groups};
use crate::member::Member;
use crate::shared::Shared;

/// A host that takes longer than this over one batch misses the next.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Forwarder {
    /// Oldest first.
    batches: Vec<Batch>,
}

struct Batch {
    from: PartitionId,
    messages: Messages,
    since: Instant,
    /// The hosts that have been sent it.
    served: Vec<String>,
}

impl Forwarder {
    pub fn tend(&mut self, groups: &mut Groups, keeper: &mut Shared) {
        for (&from, group) in &mut *groups {
            let published = group
                .primary_mut()
                .and_then(Member::session_mut)
                .and_then(|it| it.cluster.published.take());
            let batch = |messages| Batch {
                from,
                messages,
                since: keeper.env.instant(),
                served: Vec::new(),
            };
            self.batches.extend(published.map(batch));
        }
        self.batches.retain_mut(|batch| {
            let is_waiting =
                !batch.send(groups, keeper) && keeper.env.instant() - batch.since < PATIENCE;
            let source =
                groups.get_mut(&batch.from).and_then(Group::primary_mut).filter(|_| !is_waiting);
            source
                .and_then(|it| it.in_session(keeper, |session, _, _| session.confirm_forwarding()));
            is_waiting
        });
    }
}

impl Batch {
    /// Returns whether all have it now.
    fn send(&mut self, groups: &mut Groups, keeper: &mut Shared) -> bool {
        let mut is_done = true;
        let members = groups.values_mut().flat_map(|group| &mut group.members);
        for member in members.filter(|it| it.partition != self.from && it.silence < PATIENCE) {
            match member.session().filter(|_| !self.served.contains(&member.address)) {
                Some(session) if session.cluster.is_hearing || !session.may_hear(keeper) => {
                    is_done = false
                }
                Some(_) => {
                    member.in_session(keeper, |session, _, _| session.hear(self.messages.clone()));
                    self.served.push(member.address.clone());
                }
                None => {}
            }
        }
        is_done
    }
}
