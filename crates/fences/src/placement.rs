//! Choosing the nodes that a fence follows.
//!
//! A sink is *threatened* at a node if a load that it can leak leads there with no fence between.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::graph::Graph;

struct Placement<'a> {
    graph: &'a Graph,
    fenced: Vec<bool>,
    /// The sinks that are threatened just after each node, before any fence that follows it.
    threatened: Vec<BTreeSet<usize>>,
}

/// Whether a fence follows each node. No gadget is left open.
pub fn place(graph: &Graph) -> Vec<bool> {
    let (count, order) = (graph.0.len(), graph.in_flow_order());
    let mut placement = Placement { graph, fenced: vec![false; count], threatened: Vec::new() };
    placement.forget_threats();
    while order.iter().fold(false, |changed, &node| placement.defend(node) | changed) {}

    // A fence that was needed when it was placed may have been made needless by a later one.
    placement.forget_threats();
    while order.iter().fold(false, |changed, &node| placement.gather(node) | changed) {}
    let mut fences: Vec<_> = order.into_iter().filter(|&node| placement.fenced[node]).collect();
    fences.sort_by_key(|&node| Reverse(graph.0[node].depth));
    fences.into_iter().for_each(|node| placement.remove_if_needless(node));
    placement.fenced
}

impl Placement<'_> {
    fn forget_threats(&mut self) {
        self.threatened =
            self.graph.0.iter().map(|node| node.sinks.iter().copied().collect()).collect();
    }

    /// Fences each way into `node` that threatens it, or that would bring a threat into a loop.
    /// Returns whether anything changed.
    fn defend(&mut self, node: usize) -> bool {
        let (nodes, mut changed) = (&self.graph.0, false);
        for &from in &nodes[node].previous {
            let threats = &self.threatened[from];
            let enters_loop = nodes[node].depth > nodes[from].depth
                && threats.iter().any(|&sink| nodes[sink].depth >= nodes[node].depth);
            if threats.contains(&node) || enters_loop {
                changed |= !std::mem::replace(&mut self.fenced[from], true);
            }
        }
        self.gather(node) | changed
    }

    /// Takes in the threats of the nodes before. Returns whether any is new.
    fn gather(&mut self, node: usize) -> bool {
        let mut threats = std::mem::take(&mut self.threatened[node]);
        let known = threats.len();
        for &from in self.graph.0[node].previous.iter().filter(|&&from| !self.fenced[from]) {
            threats.extend(&self.threatened[from]);
        }
        self.threatened[node] = threats;
        self.threatened[node].len() > known
    }

    fn remove_if_needless(&mut self, fence: usize) {
        let (mut reached, mut edge) = (BTreeSet::new(), vec![fence]);
        while let Some(node) = edge.pop() {
            for &next in &self.graph.0[node].next {
                if self.threatened[fence].contains(&next) {
                    return;
                }
                if reached.insert(next) && !self.fenced[next] {
                    edge.push(next);
                }
            }
        }
        let threats = self.threatened[fence].clone();
        reached.into_iter().for_each(|node| self.threatened[node].extend(&threats));
        self.fenced[fence] = false;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::GADGET;

    /// From edges of a source, a target and a value.
    fn graph(count: u32, mut edges: Vec<(u32, u32, i32)>) -> Graph {
        edges.sort_unstable();
        let starts: Vec<_> =
            (0..=count).map(|node| edges.partition_point(|edge| edge.0 < node) as u32).collect();
        let (targets, values): (Vec<_>, Vec<_>) = edges.iter().map(|edge| (edge.1, edge.2)).unzip();
        Graph::new(&starts, &targets, &values)
    }

    fn has_open_gadget(graph: &Graph, fenced: &[bool]) -> bool {
        (0..fenced.len()).any(|load| {
            let (mut reached, mut edge) = (BTreeSet::new(), vec![load]);
            while let Some(node) = edge.pop() {
                let onward = graph.0[node].next.iter().filter(|_| !fenced[node]);
                edge.extend(onward.filter(|&&next| reached.insert(next)));
            }
            graph.0[load].sinks.iter().any(|sink| reached.contains(sink))
        })
    }

    #[test]
    fn loads_in_a_row_share_a_fence_and_a_loop_keeps_one_out() {
        let line = (0..3).map(|node| (node, node + 1, 0));
        let gadgets = (0..3).map(|load| (load, 3, GADGET));
        assert_eq!(place(&graph(4, line.chain(gadgets).collect())), [false, false, true, false]);
        let looping = vec![(0, 1, 0), (1, 2, 1), (2, 1, 1), (0, 2, GADGET)];
        assert_eq!(place(&graph(3, looping)), [true, false, false]);
    }

    #[test]
    fn every_gadget_is_closed_and_every_fence_is_needed() {
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let count = random.u32(1..20);
            let mut edges: Vec<_> = (1..count).map(|node| (node - 1, node, 0)).collect();
            for _ in 0..random.usize(..20) {
                edges.push((
                    random.u32(..count),
                    random.u32(..count),
                    random.i32(-3..3).max(GADGET),
                ));
            }
            let graph = graph(count, edges);
            let fenced = place(&graph);
            assert!(!has_open_gadget(&graph, &fenced), "seed {seed}");
            for node in (0..fenced.len()).filter(|&node| fenced[node]) {
                let fewer: Vec<_> = (0..fenced.len()).map(|it| fenced[it] && it != node).collect();
                assert!(has_open_gadget(&graph, &fewer), "seed {seed}");
            }
        }
    }
}
