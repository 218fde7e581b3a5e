//! What Redis Cluster's clients ask. The keeper says who has which slot, so nothing here changes that.

use std::fmt::Write;
use std::ops::{Bound, ControlFlow};
use std::sync::Arc;

use sealkv_commands::Output;
use sealkv_engine::{Direction, Walk};
use sealkv_policy::roster::{Host, Nodes, Roster};
use sealkv_policy::slots::{SLOTS, Slot, SlotMap, slot_of};
use sealkv_resp::Header;

use super::prelude::*;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    Command::new("asking", 1, FAST, &[], asking, "").within(&[Category::Connection]),
    Command::parent("cluster"),
    Command::new("cluster|slots", 2, 0, &[], slots, ""),
    Command::new("cluster|shards", 2, 0, &[], shards, ""),
    Command::new("cluster|nodes", 2, 0, &[], nodes, ""),
    Command::new("cluster|info", 2, 0, &[], info, ""),
    Command::new("cluster|myid", 2, 0, &[], own_id, ""),
    Command::new("cluster|keyslot", 3, 0, &[], keyslot, "key"),
    Command::new("cluster|countkeysinslot", 3, ALL_SHARDS, &[], count_keys, "slot"),
    Command::new("cluster|getkeysinslot", 4, ALL_SHARDS, &[], get_keys, "slot count"),
    Command::help("cluster|help"),
];

/// The cluster as this host knows it.
struct Cluster {
    map: SlotMap,
    version: u64,
    nodes: Arc<Nodes>,
    store: [u8; 16],
    /// This host's address.
    own: String,
}

impl Cluster {
    fn of(cx: &Context<'_, '_>) -> Outcome<Self> {
        let (authority, store) = (&cx.shared.authority, cx.shared.committer.store());
        let (assignment, roster) = (authority.holdings.assignment(), authority.role.roster());
        let map = assignment.map.clone();
        let map = map.ok_or(Failure::Fixed("ERR This instance has cluster support disabled"))?;
        let own =
            roster.and_then(|it| Some(it.hosts.get(it.own)?.address.clone())).unwrap_or_default();
        Ok(Self { map, version: assignment.version, nodes: authority.role.nodes(), store, own })
    }

    /// Each run of slots whose partition has hosts.
    fn runs(&self) -> impl Iterator<Item = ([Slot; 2], &Roster)> + Clone {
        self.map.runs().filter_map(|(run, owner)| Some((run, self.nodes.get(&owner)?)))
    }
}

/// The primary first, and each with whether it is that.
fn hosts(roster: &Roster) -> impl Iterator<Item = (&Host, bool)> + Clone {
    let primary = roster.announced();
    let others = roster.hosts.iter().filter(move |&host| Some(host) != primary);
    primary.map(|host| (host, true)).into_iter().chain(others.map(|host| (host, false)))
}

fn port(host: &Host) -> i64 {
    host.name_and_port().1.parse().unwrap_or(0)
}

/// Slots move whole, so no client is ever sent `ASK`.
fn asking(cx: &mut Context<'_, '_>) -> Outcome {
    Cluster::of(cx).map(|_| cx.out.ok())
}

fn slots(cx: &mut Context<'_, '_>) -> Outcome {
    let cluster = Cluster::of(cx)?;
    cx.out.array(cluster.runs().count());
    for (run, roster) in cluster.runs() {
        let listed = hosts(roster).filter(|&(host, is_primary)| is_primary || host.is_up);
        cx.out.array(2 + listed.clone().count());
        run.into_iter().for_each(|slot| cx.out.integer(slot.into()));
        for (host, _) in listed {
            cx.out.array(4);
            cx.out.bulks([host.name_and_port().0]);
            cx.out.integer(port(host));
            cx.out.bulks([host.id(cluster.store)]);
            cx.out.map(0);
        }
    }
    Ok(())
}

fn shards(cx: &mut Context<'_, '_>) -> Outcome {
    let cluster = Cluster::of(cx)?;
    cx.out.array(cluster.nodes.len());
    for (&partition, roster) in &*cluster.nodes {
        let slots = cluster.map.slots_of(partition);
        cx.out.map(2);
        cx.out.bulk(b"slots");
        cx.out.array(2 * slots.ranges().len());
        slots.ranges().as_flattened().iter().for_each(|&slot| cx.out.integer(slot.into()));
        cx.out.bulk(b"nodes");
        cx.out.array(roster.hosts.len());
        hosts(roster).for_each(|(host, is_primary)| describe(cx.out, &cluster, host, is_primary));
    }
    Ok(())
}

fn describe(out: &mut Output, cluster: &Cluster, host: &Host, is_primary: bool) {
    let (name, role) = (host.name_and_port().0, if is_primary { "master" } else { "replica" });
    out.map(7);
    out.bulks(["id", &host.id(cluster.store), "tls-port"]);
    out.integer(port(host));
    out.bulks(["ip", name, "endpoint", name, "role", role, "replication-offset"]);
    out.integer(0);
    out.bulks(["health", if host.is_up { "online" } else { "fail" }]);
}

fn nodes(cx: &mut Context<'_, '_>) -> Outcome {
    let (cluster, mut text) = (Cluster::of(cx)?, String::new());
    for (&partition, roster) in &*cluster.nodes {
        let primary = roster.announced().map(|host| host.id(cluster.store)).unwrap_or_default();
        for (host, is_primary) in hosts(roster) {
            let (id, (name, port)) = (host.id(cluster.store), host.name_and_port());
            let own = if host.address == cluster.own { "myself," } else { "" };
            let (role, follows) = if is_primary { ("master", "-") } else { ("slave", &*primary) };
            let (health, link) =
                if host.is_up { ("", "connected") } else { (",fail", "disconnected") };
            let slots =
                if is_primary { cluster.map.slots_of(partition) } else { Default::default() };
            let epoch = roster.epoch;
            let line = format!(
                "{id} {name}:{port}@{port} {own}{role}{health} {follows} 0 0 {epoch} {link} {slots}"
            );
            _ = writeln!(text, "{}", line.trim_end());
        }
    }
    cx.out.verbatim(text.as_bytes());
    Ok(())
}

fn info(cx: &mut Context<'_, '_>) -> Outcome {
    let cluster = Cluster::of(cx)?;
    let is_served = |(_, roster): &(_, &Roster)| roster.announced().is_some_and(|host| host.is_up);
    let served: Slot =
        cluster.runs().filter(is_served).map(|([first, last], _)| last - first + 1).sum();
    let known: usize = cluster.nodes.values().map(|roster| roster.hosts.len()).sum();
    let size = cluster.nodes.keys().filter(|&&it| cluster.map.slots_of(it).count() > 0).count();
    let (state, version) = (if served == SLOTS { "ok" } else { "fail" }, cluster.version);
    let text = format!(
        "cluster_state:{state}\r\ncluster_slots_assigned:{SLOTS}\r\ncluster_slots_ok:{served}\r\n\
         cluster_slots_pfail:0\r\ncluster_slots_fail:{}\r\ncluster_known_nodes:{known}\r\n\
         cluster_size:{size}\r\ncluster_current_epoch:{version}\r\ncluster_my_epoch:{version}\r\n",
        SLOTS - served
    );
    cx.out.verbatim(text.as_bytes());
    Ok(())
}

fn own_id(cx: &mut Context<'_, '_>) -> Outcome {
    let Cluster { own: address, store, .. } = Cluster::of(cx)?;
    cx.out.bulks([Host { address, is_up: true, held: 0 }.id(store)]);
    Ok(())
}

fn keyslot(cx: &mut Context<'_, '_>) -> Outcome {
    Cluster::of(cx).map(|_| cx.out.integer(slot_of(cx.args.at(2)).into()))
}

fn count_keys(cx: &mut Context<'_, '_>) -> Outcome {
    let count = visit_keys(cx, usize::MAX, |_, _| ())?;
    cx.out.count(count);
    Ok(())
}

fn get_keys(cx: &mut Context<'_, '_>) -> Outcome {
    let most = usize::try_from(integer(cx.args.at(3))?);
    let most = most.map_err(|_| Failure::Fixed("ERR Invalid slot or number of keys"))?;
    cx.out.leave_gap();
    let count = visit_keys(cx, most, |out, key| out.bulk(key))?;
    cx.out.fill_gap(Header::array(count));
    Ok(())
}

/// Visits the user's keys in the slot that the request names, and counts them. No index goes by slot,
/// so like `KEYS` this may look at every key.
fn visit_keys(
    cx: &mut Context<'_, '_>,
    most: usize,
    visit: fn(&mut Output, &[u8]),
) -> Outcome<usize> {
    Cluster::of(cx)?;
    let slot = Slot::try_from(integer(cx.args.at(2))?).ok().filter(|&slot| slot < SLOTS);
    let slot = slot.ok_or(Failure::Fixed("ERR Invalid slot"))?;
    let Context { keyspace, out, state, admitted, shared, .. } = cx;
    let (user, db) = (state.user()?, admitted.db());
    refuse_if(!user.may_use(db), NO_DATABASE)?;
    if keyspace.partition().is_oblivious(db) || !shared.authority.holdings.of(slot).is_held() {
        return Ok(0);
    }
    let mut count = 0;
    let mut offer = |key: &[u8]| {
        if count < most && slot_of(key) == slot && user.may_access(key, Any) {
            visit(out, key);
            count += 1;
        }
        if count < most { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    if keyspace.is_ordered(db) {
        let (min, max) = (Bound::Unbounded, Bound::Unbounded);
        let walk = Walk { min, max, direction: Direction::Forward, values: false };
        keyspace.walk(admitted, walk, |found| Ok::<_, Failure>(offer(found.key)))?;
    } else {
        let (mut cursor, mut is_full) = (0, false);
        loop {
            cursor = keyspace.scan(admitted, cursor, |key, _| {
                is_full |= offer(key).is_break();
                Ok::<_, Failure>(())
            })?;
            if cursor == 0 || is_full {
                break;
            }
        }
    }
    Ok(count)
}
