//! A plugin for LLVM's hardening against Load Value Injection, which chooses where the fences go.
//!
//! LLVM finds each *gadget*: a load whose value can reach an address or a branch. A fence must lie
//! on every path from the one to the other. By default LLVM puts one after each such load. This
//! puts each as late as it can, so that one fence serves all the loads before it.
//!
//! It cannot weaken the hardening. It is told the gadgets and does not choose them, and LLVM checks
//! its answer, and asks again for as long as any gadget is left open. None of it runs in the enclave.

mod graph;
mod placement;

use std::slice;

/// The entry point that `-x86-lvi-load-opt-plugin` looks for. Sets `cuts[e]` for each edge `e` that
/// gets a fence.
///
/// # Safety
///
/// `starts` must hold `nodes + 1` items, and the other three arrays `edges` items.
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn optimize_cut(
    starts: *const u32,
    nodes: u32,
    targets: *const u32,
    values: *const i32,
    cuts: *mut i32,
    edges: u32,
) -> i32 {
    let (nodes, edges) = (nodes as usize, edges as usize);
    // SAFETY: the caller gives these lengths, and LLVM allocates each array apart.
    let (starts, targets, values, cuts) = unsafe {
        (
            slice::from_raw_parts(starts, nodes + 1),
            slice::from_raw_parts(targets, edges),
            slice::from_raw_parts(values, edges),
            slice::from_raw_parts_mut(cuts, edges),
        )
    };
    let fenced = placement::place(&graph::Graph::new(starts, targets, values));
    for (span, fenced) in starts.windows(2).zip(fenced) {
        for edge in span[0] as usize..span[1] as usize {
            cuts[edge] = i32::from(fenced && values[edge] != graph::GADGET);
        }
    }
    0
}
