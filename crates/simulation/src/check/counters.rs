//! Reads on replicas, and all requests in a cluster: each shows whole transactions, misses nothing that was stored before it was
//! sent, and shows nothing that is later lost.

use sealkv_policy::Durability;
use sealkv_testkit::Value;

use super::{Operation, needs_keeper};
use crate::Checked;
use crate::workload::COUNTER_DATABASE;

pub fn check(durability: Durability, operations: &[Operation]) -> Checked {
    let mut counts = Vec::new();
    for operation in operations.iter().filter(|it| it.request.db == COUNTER_DATABASE) {
        match shown(operation)[..] {
            [] => {}
            [first, ref others @ ..] if others.iter().all(|&it| it == first) => {
                counts.push((operation, first))
            }
            _ => return Err(format!("it shows half a transaction: {operation}")),
        }
    }
    let writes = |it: &Operation| *it.request.commands[0][0] == *"INCRBY";
    let is_stored = |it: &Operation| it.is_from_replica || durability != Durability::EverySecond;
    let is_fresh = |it: &Operation| it.is_on_replica || needs_keeper(durability, it);
    for &(later, count) in counts.iter().filter(|(it, _)| is_fresh(it)) {
        let found = count - i64::from(writes(later));
        let is_missed = |&&(it, other): &&(&Operation, i64)| {
            // Two owners of a slot would give the same count twice.
            let is_repeated = writes(it) && writes(later) && other == count && it.sent < later.sent;
            let is_same_key = it.request.commands[0][1] == later.request.commands[0][1];
            is_same_key
                && is_stored(it)
                && (is_repeated || (it.ended < later.sent && other > found))
        };
        if let Some((earlier, _)) = counts.iter().find(is_missed) {
            return Err(format!("{later} is older than {earlier}"));
        }
    }
    Ok(())
}

/// The counters in its answer.
fn shown(operation: &Operation) -> Vec<i64> {
    let read = |value: &Value| match value {
        Value::NullBulk => 0,
        text => text.text().parse().expect("it is a counter"),
    };
    let counts = operation.steps().flat_map(|(_, reply)| match reply {
        Some(Value::Integer(count)) => vec![*count],
        Some(Value::Array(values)) => values.iter().map(read).collect(),
        _ => Vec::new(),
    });
    counts.collect()
}
