//! In a cluster: whether a request belongs here, and if not, where.

use sealkv_authority::Holding;
use sealkv_commands::failure::{Failure, Outcome};
use sealkv_commands::spec::flag;
use sealkv_policy::slots::{Slot, slot_of};

use super::Dispatcher;
use crate::Shared;
use crate::table::Request;

const CROSS_SLOT: Failure = Failure::Fixed("CROSSSLOT Keys in request don't hash to the same slot");
const DOWN: Failure = Failure::Fixed("CLUSTERDOWN The cluster is down");
/// A client would send a redirected script again, so one that has begun is taken back.
const NOT_LOCAL: Failure =
    Failure::limit("ERR Script attempted to access a non local key in a cluster node");

impl Dispatcher<'_, '_> {
    /// Fails unless these requests have one slot at most, which this host may serve. The answer holds for as
    /// long as a shard is held.
    pub fn route<'r>(&self, requests: impl IntoIterator<Item = Request<'r>>) -> Outcome {
        let (authority, mut slot) = (&self.shared.authority, None);
        let (mut may_use_replica, mut uses_data) = (self.state.reads_from_replica, false);
        for request in requests {
            may_use_replica &= !request.row.profile.needs_primary;
            uses_data |= request.row.profile.uses_database;
            for own in names(request).map(slot_of) {
                (*slot.get_or_insert(own) == own).then_some(()).ok_or(CROSS_SLOT)?;
            }
        }
        let is_replica = authority.role.is_replica();
        let is_incomplete =
            is_replica && self.shared.committer.recorded() < authority.holdings.complete_from();
        match slot.map(|slot| (slot, authority.holdings.of(slot))) {
            Some((slot, holding)) if !holding.is_held() || (is_replica && !may_use_replica) => {
                Err(if self.state.is_atomic() { NOT_LOCAL } else { self.shared.redirect(slot) })
            }
            Some((_, Holding::Frozen)) => Err(Failure::Moving),
            // With no key, it could show those of any slot.
            None if uses_data && authority.holdings.is_frozen() => Err(Failure::Moving),
            _ if is_incomplete && uses_data => Err(Failure::Moving),
            _ => Ok(()),
        }
    }
}

/// What gives a request its slot.
fn names(request: Request<'_>) -> impl Iterator<Item = &[u8]> {
    let count = match (request.has(flag::SHARD_CHANNELS), request.has(flag::PUSHES)) {
        (true, true) if request.has(flag::CHANNELS) => request.args.len(),
        (true, false) => 1,
        // A client may leave a channel wherever that has gone.
        _ => 0,
    };
    request
        .row
        .command
        .keys(request.args)
        .map(|(key, _)| key)
        .chain(request.args.from(1).take(count))
}

impl Shared {
    /// The address of a slot's primary. It is the policy's, so a host cannot send clients elsewhere.
    fn redirect(&self, slot: Slot) -> Failure {
        let (assignment, nodes) =
            (self.authority.holdings.assignment(), self.authority.role.nodes());
        let roster = assignment.map.as_ref().and_then(|map| nodes.get(&map.owner(slot)));
        let primary = roster.and_then(|roster| roster.announced()).filter(|host| host.is_up);
        primary.map_or(DOWN, |host| {
            let (name, port) = host.name_and_port();
            format!("MOVED {slot} {name}:{port}").into()
        })
    }

    /// Sends away those who wait or listen on slots that are no longer this partition's.
    pub fn follow_slots(&self) {
        let holdings = &self.authority.holdings;
        if let Some(partition) = self.partition.get().filter(|_| holdings.is_cluster()) {
            partition.lock_all().wake_all();
            sealkv_engine::Observer::note_all_changed(&*self.tracker);
            self.broker.drop_shard_subscribers(|channel| !holdings.of_key(channel).is_held());
        }
    }
}
