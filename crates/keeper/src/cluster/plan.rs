//! Which slots a rebalance moves.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use sealkv_policy::slots::{Move, PartitionId, SLOTS, Slot, SlotMap, Slots};

/// Moves the fewest slots, so that `takers` have equal shares and no other partition has any.
pub fn plan(map: &SlotMap, takers: &[PartitionId]) -> Vec<Move> {
    let (mut takers, count) = (takers.to_vec(), |partition| map.slots_of(partition).count());
    // Those that have the most keep the odd ones.
    takers.sort_by_key(|&partition| Reverse(count(partition)));
    let share = |partition| {
        let (all, rank) = (usize::from(SLOTS), takers.iter().position(|&it| it == partition));
        rank.map_or(0, |rank| all / takers.len() + usize::from(rank < all % takers.len()))
    };
    let mut wants = takers.iter().flat_map(|&it| (count(it)..share(it)).map(move |_| it));
    let mut moves = BTreeMap::<_, BTreeSet<Slot>>::new();
    for from in BTreeSet::from_iter(map.runs().map(|(_, owner)| owner)) {
        for (slot, to) in map.slots_of(from).iter().skip(share(from)).zip(&mut wants) {
            moves.entry((from, to)).or_default().insert(slot);
        }
    }
    let each = |((from, to), slots): (_, BTreeSet<_>)| Move {
        from,
        to,
        slots: Slots::from_fn(|it| slots.contains(&it)),
    };
    moves.into_iter().map(each).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_evens_the_shares_and_moves_no_more_than_it_must() {
        let mut map = SlotMap::default();
        for (takers, least) in [(&[0, 1, 2][..], 10_922), (&[0, 1, 2, 3], 4_096), (&[1, 3], 8_192)]
        {
            let moves = plan(&map, takers);
            assert_eq!(moves.iter().map(|it| it.slots.count()).sum::<usize>(), least);
            map = moves.iter().fold(map, |map, moving| map.after(moving));
            let share = usize::from(SLOTS) / takers.len();
            assert!(
                takers.iter().all(|&it| (share..=share + 1).contains(&map.slots_of(it).count()))
            );
            assert_eq!(plan(&map, takers), []);
        }
    }
}
