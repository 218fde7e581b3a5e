//! Whether one database's history, on one enclave, is linearizable.
//!
//! It tries every order that the clients' clocks and pipelines allow, as Wing and Gong did, and
//! merges orders that have placed the same operations and reached the same data, as Lowe did. It
//! does not stop at the first that fits, since the next enclave may start from any that does.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;

use super::model::{self, Database};
use super::operation::{Answer, Operation};
use crate::Checked;

/// No sound history has come near this.
const MOST_POINTS: usize = 300_000;
/// How many operations before and after the first that fits nowhere are shown.
const CONTEXT: (usize, usize) = (14, 4);

/// Data that the store may have held, each by its digest.
pub type States = BTreeMap<u64, Database>;

/// An operation, and what else is known of it.
pub struct Task<'a> {
    pub operation: &'a Operation,
    /// What the store's time may have been.
    pub times: RangeInclusive<u64>,
    /// Whether the next enclave must start from after it.
    pub must_survive: bool,
}

/// Some of the tasks, placed in some order.
struct Point {
    placed: Vec<bool>,
    data: Database,
    /// The points that lead here by one more.
    sources: Vec<usize>,
}

/// What the next enclave may start from, if this one started from one of `starts`. `tasks` are in
/// the order that they were sent.
pub fn successors(starts: States, tasks: &[Task<'_>]) -> Checked<States> {
    let start = |data| Point { placed: vec![false; tasks.len()], data, sources: Vec::new() };
    let mut points: Vec<_> = starts.into_values().map(start).collect();
    let mut layer = 0..points.len();
    for _ in tasks {
        let mut known = HashMap::new();
        for source in layer.clone() {
            for task in placeable(&points[source].placed, tasks) {
                let mut placed = points[source].placed.clone();
                placed[task] = true;
                for data in outcomes(&points[source].data, &tasks[task]) {
                    let at = *known.entry((placed.clone(), data.digest())).or_insert_with(|| {
                        points.push(Point { placed: placed.clone(), data, sources: Vec::new() });
                        points.len() - 1
                    });
                    points[at].sources.push(source);
                }
            }
        }
        if known.is_empty() {
            return Err(explain(&points[layer.start].placed, tasks));
        } else if points.len() > MOST_POINTS {
            return Err("the history has too many possible orders to check".into());
        }
        layer = layer.end..points.len();
    }

    // Only a point on the way to a whole order is one that the store can have passed through.
    let mut is_viable = vec![false; points.len()];
    is_viable[layer].fill(true);
    let mut states = States::new();
    for (at, Point { placed, data, sources }) in points.into_iter().enumerate().rev() {
        if is_viable[at] && tasks.iter().zip(placed).all(|(it, placed)| placed || !it.must_survive)
        {
            states.insert(data.digest(), data);
            sources.into_iter().for_each(|source| is_viable[source] = true);
        }
    }
    Ok(states)
}

/// The tasks that could come next: none that is left ended before them, or is ahead in their pipeline.
fn placeable(placed: &[bool], tasks: &[Task<'_>]) -> Vec<usize> {
    let (mut found, mut links, mut first_end) = (Vec::new(), Vec::new(), u64::MAX);
    for (at, Task { operation, .. }) in tasks.iter().enumerate().filter(|&(at, _)| !placed[at]) {
        if operation.sent.order > first_end {
            break;
        } else if !links.contains(&operation.link) {
            found.push(at);
            links.push(operation.link);
        }
        first_end = first_end.min(operation.ended.order);
    }
    found
}

/// What `data` may become, if the task runs on it and gets the replies that it got.
fn outcomes(data: &Database, Task { operation, times, .. }: &Task<'_>) -> Vec<Database> {
    // Only which deadlines have passed can matter.
    let new = operation.steps().filter_map(|(command, _)| model::deadline_of(command));
    let turning = data.deadlines().map(|at| at + 1).chain(new.flat_map(|at| [at, at + 1]));
    let moments = turning.filter(|at| times.contains(at)).chain([*times.start()]);
    let run = |now| {
        let mut data = data.clone();
        let fits = operation.steps().all(|(command, given)| {
            let reply = data.apply(command, now);
            given.is_none_or(|given| *given == reply)
        });
        fits.then_some(data)
    };
    let skipped =
        (operation.answer == Answer::Unknown && !operation.is_announced).then(|| data.clone());
    moments.filter_map(run).chain(skipped).collect()
}

fn explain(placed: &[bool], tasks: &[Task<'_>]) -> String {
    let stuck = placed.iter().position(|placed| !placed).unwrap_or(0);
    let shown = tasks.iter().zip(placed).take(stuck + CONTEXT.1);
    let lines = shown.skip(stuck.saturating_sub(CONTEXT.0)).map(|(task, &placed)| {
        format!("\n  {} {}", if placed { " " } else { "?" }, task.operation)
    });
    format!("no order explains the replies marked `?`:{}", lines.collect::<String>())
}
