//! Finds the primaries of a cluster, and the slots of each.

use std::collections::BTreeMap;

use sealkv_policy::slots::{CHECKSUM, SLOTS, Slot, Slots, slot_of};

use crate::command::cmd;
use crate::connection::Connection;
use crate::endpoint::Server;
use crate::error::Error;
use crate::outcome::{KeyResult, Reason};
use crate::reply::Reply;

/// Each primary's name and port, with its slots. A server that is in no cluster has all, as `None`.
pub type Primaries = BTreeMap<(String, u16), Option<Slots>>;

pub async fn primaries(connection: &mut Connection) -> Result<Primaries, Error> {
    let Server { host, port, .. } = connection.server();
    let own = (host.to_str().into_owned(), *port);
    let (reply, server) = (connection.call(cmd("CLUSTER SLOTS", &[])).await?, connection.server());
    // If a node refuses to say, its `INFO` gives it away.
    if reply.error().is_some() {
        return Ok([(own, None)].into());
    }
    let runs =
        reply.items().and_then(|runs| runs.into_iter().map(run).collect::<KeyResult<Vec<_>>>());
    let runs = runs.map_err(|error| error.during("list the cluster's slots"))?;
    let owner =
        |slot| runs.iter().find(|(range, _)| (range[0]..=range[1]).contains(&slot)).map(|it| &it.1);
    if let Some(slot) = (0..SLOTS).find(|&slot| owner(slot).is_none()) {
        return Err(Error::Usage(format!(
            "{server} is a node of a cluster in which nobody serves slot {slot}"
        )));
    }
    let owners = Vec::from_iter((0..SLOTS).map(owner));
    let each = |(_, address): &(_, (String, u16))| {
        let slots = Slots::from_fn(|slot| owners[usize::from(slot)] == Some(address));
        // A node that does not know its own name leaves it out.
        (
            (if address.0.is_empty() { own.0.clone() } else { address.0.clone() }, address.1),
            Some(slots),
        )
    };
    Ok(runs.iter().map(each).collect())
}

fn run(reply: Reply) -> KeyResult<([Slot; 2], (String, u16))> {
    let mut parts = reply.items()?.into_iter();
    let mut next = || parts.next().ok_or(Reason::Unreadable);
    let (range, mut primary) = ([number(next()?)?, number(next()?)?], next()?.items()?.into_iter());
    let mut next = || primary.next().ok_or(Reason::Unreadable);
    let name = String::from_utf8_lossy(&next()?.bytes().unwrap_or_default()).into();
    Ok((range, (name, number(next()?)?)))
}

fn number(reply: Reply) -> KeyResult<u16> {
    Ok(reply.integer()?.try_into().map_err(|_| Reason::Unreadable)?)
}

/// The slots that two primaries share. There is no answer if there are none.
pub fn overlap(a: &Option<Slots>, b: &Option<Slots>) -> Option<Slots> {
    let has = |slots: &Option<Slots>, slot| slots.as_ref().is_none_or(|it| it.contains(slot));
    Some(Slots::from_fn(|slot| has(a, slot) && has(b, slot))).filter(|slots| slots.count() > 0)
}

/// Gives `name` the slot of `key`. Two more bytes can bring a checksum to any value.
pub fn move_beside(name: &mut Vec<u8>, key: &[u8]) {
    let (slot, mut start) = (slot_of(key), CHECKSUM.digest());
    start.update(name);
    let fits = |end: &[u8; 2]| {
        let mut whole = start.clone();
        whole.update(end);
        whole.finalize() % SLOTS == slot && slot_of(&[name, &end[..]].concat()) == slot
    };
    let end =
        (slot_of(name) != slot).then(|| (0..=u16::MAX).map(u16::to_be_bytes).find(fits)).flatten();
    name.extend(end.into_iter().flatten());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_longer_name_can_be_given_any_keys_slot() {
        for key in ["plain", "a{tag}b", "open{", "{}empty", "}"] {
            let mut name = format!("{key}:temporary").into_bytes();
            move_beside(&mut name, key.as_bytes());
            assert_eq!(slot_of(&name), slot_of(key.as_bytes()), "{key}");
        }
    }
}
