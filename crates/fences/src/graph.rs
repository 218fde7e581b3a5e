//! One function, as LLVM describes it. Its nodes are instructions.

/// The value of an edge from a load to what can leak it. Any other edge is a step of control flow,
/// and its value is how many loops it lies in.
pub const GADGET: i32 = -1;

#[derive(Clone, Default)]
pub struct Node {
    pub next: Vec<usize>,
    pub previous: Vec<usize>,
    /// The instructions that can leak what this one loads.
    pub sinks: Vec<usize>,
    pub depth: i32,
}

pub struct Graph(pub Vec<Node>);

impl Graph {
    /// From compressed rows: the edges of node `n` are those from `starts[n]` to `starts[n + 1]`.
    pub fn new(starts: &[u32], targets: &[u32], values: &[i32]) -> Self {
        let mut nodes = vec![Node::default(); starts.len() - 1];
        for (from, span) in starts.windows(2).enumerate() {
            for edge in span[0] as usize..span[1] as usize {
                let to = targets[edge] as usize;
                if values[edge] == GADGET {
                    nodes[from].sinks.push(to);
                } else {
                    nodes[from].next.push(to);
                    nodes[from].depth = values[edge];
                    nodes[to].previous.push(from);
                }
            }
        }
        Self(nodes)
    }

    /// Every node, each after those that lead to it, but for the edges that close loops.
    pub fn in_flow_order(&self) -> Vec<usize> {
        let (mut seen, mut order) = (vec![false; self.0.len()], Vec::new());
        let entries = (0..self.0.len()).filter(|&node| self.0[node].previous.is_empty());
        for root in entries.chain(0..self.0.len()) {
            let mut path = Vec::from_iter((!seen[root]).then_some((root, 0)));
            seen[root] = true;
            while let Some((node, taken)) = path.pop() {
                let Some(&next) = self.0[node].next.get(taken) else {
                    order.push(node);
                    continue;
                };
                path.push((node, taken + 1));
                if !std::mem::replace(&mut seen[next], true) {
                    path.push((next, 0));
                }
            }
        }
        order.reverse();
        order
    }
}
