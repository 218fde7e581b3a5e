//! Trees against a sorted list, and against the hash index where the two overlap.

mod grove;

use std::convert::identity;
use std::ops::Bound;
use std::sync::Arc;

use fastrand::Rng;
use grove::Grove;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sealkv_boundary::testing::TestMemory;
use sealkv_btree_index::{Copier, Copies, Direction, Forest, MAX_LEN, OpenEntry, PIECE_LEN, Tree};
use sealkv_budget::Budget;
use sealkv_hash_index::{HashIndex, Key, Scratch};
use sealkv_secure_cache::{Config, Error, MAX_SEALED_LEN, Need, RootKey, SecureCache};

fn cache_on(memory: &Arc<TestMemory>) -> SecureCache {
    let config = Config { tree_bytes: 2000, block_bytes: 0, arity: 8 };
    SecureCache::new(&RootKey::new([5; 16]), 0, memory.clone(), config)
}

fn groves() -> impl Strategy<Value = (usize, usize)> {
    (prop::sample::select(vec![512, 512, 512, 1024, 4096]), prop::sample::select(vec![1, 3, 40]))
}

/// Families of keys, each hard in its own way.
#[derive(Clone, Copy, Debug)]
enum Keys {
    /// Zeros and prefixes of each other, which padded heads do not tell apart.
    Tiny,
    Numbered,
    /// Runs with long prefixes, which collapse when a stranger joins a node.
    Clustered,
    /// Alike up to about as much as a node holds of a key.
    Long,
    Mixed,
}

fn families() -> impl Strategy<Value = Keys> {
    prop::sample::select(vec![Keys::Tiny, Keys::Numbered, Keys::Clustered, Keys::Long, Keys::Mixed])
}

impl Keys {
    fn draw(self, rng: &mut Rng) -> Vec<u8> {
        let number = |rng: &mut Rng, below| format!("{:04}", rng.u32(..below)).into_bytes();
        match self {
            Self::Tiny => (0..rng.usize(..9)).map(|_| [0, 0, 1, 255][rng.usize(..4)]).collect(),
            Self::Numbered => [b"key:00000000", &number(rng, 3000)[..]].concat(),
            Self::Clustered => {
                let run = rng.u8(..12).min(rng.u8(..12));
                [vec![run; 10 + 9 * run as usize], number(rng, 400)].concat()
            }
            Self::Long => {
                let len = [38, 40, 44, 45, 126, 128, 255, 300][rng.usize(..8)];
                [vec![b'x'; len], number(rng, 300)[..rng.usize(..20).min(4)].into()].concat()
            }
            Self::Mixed if rng.u8(..) == 0 => {
                [vec![b'x'; PIECE_LEN - 2], number(rng, 9999)[..rng.usize(..5)].into()].concat()
            }
            Self::Mixed => {
                [Self::Tiny, Self::Numbered, Self::Clustered, Self::Long][rng.usize(..4)].draw(rng)
            }
        }
    }
}

fn value_len(rng: &mut Rng) -> usize {
    match rng.u16(..1000) {
        0 => rng.usize(PIECE_LEN - 1..PIECE_LEN + 2),
        1 => rng.usize(..3 * PIECE_LEN),
        2..400 => rng.usize(..4),
        400..900 => rng.usize(..70),
        _ => rng.usize(..200),
    }
}

fn direction(rng: &mut Rng) -> Direction {
    if rng.bool() { Direction::Forward } else { Direction::Backward }
}

fn bound<'a>(rng: &mut Rng, key: &'a [u8]) -> Bound<&'a [u8]> {
    [Bound::Included(key), Bound::Excluded(key), Bound::Unbounded][rng.usize(..3)]
}

/// Takes all the pages that are not reserved, from a host that gives no more.
fn exhaust(memory: &TestMemory, cache: &mut SecureCache) {
    memory.limit(0);
    while cache.allocate_if_spare(MAX_SEALED_LEN).is_ok() {}
}

fn assert_nothing_leaks(mut grove: Grove) {
    grove.audit().unwrap();
    grove.destroy_step().unwrap();
    assert_eq!(grove.cache.stats().used_bytes, 128 << 10, "only the free maps remain");
    assert_eq!(grove.forest.stats().cached_bytes, 0);
}

/// A tree of up to 1,500 entries, of which some have been removed again.
fn grown(
    memory: &Arc<TestMemory>,
    (node_len, frames): (usize, usize),
    keys: Keys,
    rng: &mut Rng,
) -> Grove {
    let mut grove = Grove::new(cache_on(memory), node_len, frames);
    for _ in 0..rng.usize(..1500) {
        grove.put(&keys.draw(rng), value_len(rng)).unwrap();
        if rng.u8(..4) == 0 {
            grove.remove(&grove.model[rng.usize(..grove.model.len())].key.clone()).unwrap();
        }
    }
    grove
}

fn get_each(grove: &mut Grove) {
    grove.audit().unwrap();
    (0..grove.model.len()).for_each(|rank| grove.get(&grove.model[rank].key.clone()).unwrap());
}

fn destroy(grove: &mut Grove, tree: Tree) {
    while grove.forest.destroy_step(&mut grove.cache, tree, |_| Ok::<_, Error>(())).unwrap() {}
}

/// Copies from one grove to another, and pauses at random.
struct Between<'a>(&'a mut Grove, &'a mut Grove, &'a mut Rng);

impl Copier for Between<'_> {
    fn source(&mut self) -> (&mut Forest, &mut SecureCache) {
        (&mut self.0.forest, &mut self.0.cache)
    }

    fn target(&mut self) -> (&mut Forest, &mut SecureCache) {
        (&mut self.1.forest, &mut self.1.cache)
    }

    fn should_pause(&mut self) -> bool {
        self.2.u8(..8) == 0
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 32, failure_persistence: None, ..Default::default() })]

    #[test]
    fn behaves_as_an_ordered_map((node_len, frames) in groves(), keys in families(), seed: u64) {
        let (rng, mut grove) = (&mut Rng::with_seed(seed), Grove::new(cache_on(&TestMemory::new()), node_len, frames));
        // The tree fills, drains to nothing and fills again.
        for puts in [9, 5, 0, 8] {
            for _ in 0..1200 {
                let mut key = keys.draw(rng);
                if rng.u8(..10) < puts {
                    grove.put(&key, value_len(rng)).unwrap();
                } else {
                    if let Some(last) = grove.model.len().checked_sub(1).filter(|_| rng.u8(..) > 20) {
                        key = grove.model[[0, last / 2, rng.usize(..=last)][seed as usize % 3]].key.clone();
                    }
                    grove.remove(&key).unwrap();
                }
                grove.get(&key).unwrap();
                if rng.u8(..40) == 0 {
                    let other = keys.draw(rng);
                    let ranks = grove.ranks(bound(rng, &key), bound(rng, &other)).unwrap();
                    grove.scan(ranks, direction(rng), rng.usize(1..50)).unwrap();
                }
            }
            grove.audit().unwrap();
            (0..grove.model.len()).for_each(|rank| grove.get(&grove.model[rank].key.clone()).unwrap());
            if grove.model.is_empty() {
                prop_assert_eq!(grove.forest.node_bytes(&mut grove.cache, grove.tree), Ok(node_len as u64));
            }
        }
        assert_nothing_leaks(grove);
    }

    #[test]
    fn behaves_as_a_list((node_len, frames) in groves(), seed: u64) {
        let (rng, mut grove) = (&mut Rng::with_seed(seed), Grove::new(cache_on(&TestMemory::new()), node_len, frames));
        for inserts in [9, 4, 0, 7] {
            for _ in 0..1000 {
                let len = grove.model.len();
                let rank = [0, len, len.saturating_sub(1), rng.usize(..len + 2)][rng.usize(..4)];
                let new = grove.fresh(&[], value_len(rng));
                let (Grove { forest, cache, tree, model, .. }, value) = (&mut grove, [&[], &new.value[..]]);
                if rng.u8(..10) < inserts {
                    forest.insert_at(cache, *tree, rank as u64, new.marks, value).unwrap();
                    model.insert(rank.min(len), new);
                    continue;
                }
                let entry = forest.entry_at(cache, *tree, rank as u64).unwrap();
                prop_assert_eq!(entry.is_some(), rank < len);
                let Some(mut entry) = entry else { continue };
                model[rank].check(entry.item().unwrap()).unwrap();
                if rng.u8(..4) == 0 {
                    prop_assert_eq!(entry.put(new.marks, value), Ok(false));
                    model[rank] = new;
                } else {
                    prop_assert_eq!(entry.remove(), Ok(true));
                    model.remove(rank);
                }
            }
            grove.scan(0..u64::MAX, direction(rng), 77).unwrap();
        }
        assert_nothing_leaks(grove);
    }

    #[test]
    fn removing_ranks_takes_nothing_else(shape in groves(), keys in families(), seed: u64) {
        let rng = &mut Rng::with_seed(seed);
        let mut grove = grown(&TestMemory::new(), shape, keys, rng);
        while !grove.model.is_empty() {
            let len = grove.model.len();
            let start = [0, rng.usize(..len)][rng.usize(..3).min(1)];
            let end = [len, rng.usize(start..=len)][rng.usize(..3).min(1)];
            let (mut detached, used) = (Vec::new(), grove.cache.stats().used_bytes);
            let Grove { forest, cache, tree, model, .. } = &mut grove;
            forest.remove_ranks(cache, *tree, start as u64..end as u64, |it| detached.push(it)).unwrap();
            prop_assert!(cache.stats().used_bytes <= used);
            let gone = Vec::from_iter(model.drain(start..end));
            detached.into_iter().for_each(|tree| destroy(&mut grove, tree));
            get_each(&mut grove);
            // What is left takes changes as any tree does.
            for entry in gone.iter().step_by(9).skip(1) {
                grove.put(&entry.key, 3).unwrap();
            }
        }
        prop_assert_eq!(grove.forest.nodes(&mut grove.cache, grove.tree), Ok(1));
        assert_nothing_leaks(grove);
    }

    #[test]
    fn a_copy_in_steps_is_whole_or_leaves_nothing(shape in groves(), keys in families(), seed: u64) {
        let (rng, memory) = (&mut Rng::with_seed(seed), TestMemory::new());
        let mut source = grown(&TestMemory::new(), shape, keys, rng);
        let mut target = Grove::new(cache_on(&memory), shape.0, shape.1);
        let (mut taken, trees, mut copies) = (Vec::new(), [source.tree], Copies::default());
        if seed.is_multiple_of(2) {
            memory.limit(0);
            taken.extend(std::iter::from_fn(|| target.cache.allocate(MAX_SEALED_LEN).ok()));
            taken.drain(..rng.usize(..taken.len())).for_each(|it| target.cache.free(it).unwrap());
        }
        let outcome = loop {
            match copies.advance(&mut Between(&mut source, &mut target, rng), &trees) {
                Ok(false) => {}
                outcome => break outcome,
            }
        };
        taken.into_iter().for_each(|slot| target.cache.free(slot).unwrap());
        let mut made = Vec::from_iter(copies.into_trees());
        if outcome.is_ok() {
            std::mem::swap(&mut made[0], &mut target.tree);
            target.model = source.model.clone();
        } else {
            prop_assert_eq!((outcome, seed % 2), (Err(Error::OutOfMemory), 0));
        }
        made.into_iter().for_each(|tree| destroy(&mut target, tree));
        assert_nothing_leaks(source);
        get_each(&mut target);
        // Each key that a separator borrows must be the copy's own.
        while target.model.len() > 9 {
            target.remove(&target.model[rng.usize(..target.model.len())].key.clone()).unwrap();
        }
        assert_nothing_leaks(target);
    }

    #[test]
    fn compaction_changes_no_entry(shape in groves(), keys in families(), seed: u64) {
        let (rng, memory) = (&mut Rng::with_seed(seed), TestMemory::new());
        let mut grove = Grove::new(cache_on(&memory), shape.0, shape.1);
        // Others take most of each page, and then leave.
        let (mut slots, mut nodes) = (Vec::new(), Vec::new());
        for _ in 0..600 {
            let key = keys.draw(rng);
            grove.put(&key, 300).unwrap();
            slots.extend([300, key.len().min(300)].repeat(8).into_iter().map(|len| grove.cache.allocate(len).unwrap()));
            nodes.extend([(); 3].map(|()| grove.cache.allocate_large(shape.0).unwrap()));
        }
        slots.into_iter().for_each(|slot| grove.cache.free(slot).unwrap());
        nodes.into_iter().for_each(|node| grove.cache.free_large(node).unwrap());
        memory.limit(0);
        let (waste, mut next) = (grove.cache.fragmented_bytes(), Some(0));
        while let Some(rank) = next {
            next = grove.forest.compact(&mut grove.cache, &mut grove.tree, rank).unwrap();
        }
        prop_assert!(grove.cache.fragmented_bytes() < waste / 2);
        get_each(&mut grove);
        assert_nothing_leaks(grove);
    }

    #[test]
    fn both_indexes_give_the_same_answers((node_len, frames) in groves(), keys in families(), seed: u64) {
        let (rng, mut grove) = (&mut Rng::with_seed(seed), Grove::new(cache_on(&TestMemory::new()), node_len, frames));
        let (mut table, mut scratch) = (HashIndex::default(), Scratch::default());
        let (mut model, hash) = (std::collections::HashMap::new(), RootKey::new([1; 16]).keyed_hash());
        let mut keys: Vec<_> = (0..300).map(|_| keys.draw(rng)).collect();
        keys.retain(|key| key.len() < 1000);
        for _ in 0..1500 {
            let (bytes, kind) = (&keys[rng.usize(..keys.len())], rng.u8(..8));
            let new = grove.fresh(bytes, value_len(rng).min(17 << 10));
            // The two kinds of entry share a cache.
            macro_rules! apply {
                ($entry:expr, $to_change:expr) => {{
                    let mut entry = $entry.unwrap();
                    prop_assert!(entry.payload() == model.get(bytes).map(Vec::as_slice));
                    prop_assert!(entry.parts().0 == model.get(bytes).map(Vec::as_slice));
                    match kind {
                        0..4 => _ = $to_change(entry).put(new.marks, [&new.value, &[]]).unwrap(),
                        4 => _ = $to_change(entry.vacate().unwrap()).put(new.marks, [&[], &new.value]).unwrap(),
                        _ => _ = $to_change(entry).remove().unwrap(),
                    }
                }};
            }
            apply!(table.entry(&mut grove.cache, &mut scratch, Key { bytes, hash: hash.hash(bytes) as u32 }), identity);
            apply!(grove.forest.entry(&mut grove.cache, grove.tree, bytes).unwrap().open(), OpenEntry::into_entry);
            if kind <= 4 { model.insert(bytes, new.value) } else { model.remove(bytes) };
            prop_assert_eq!(table.len(), model.len() as u64);
            prop_assert_eq!(grove.forest.len(&mut grove.cache, grove.tree), Ok(table.len()));
        }
    }

    #[test]
    fn refused_memory_changes_nothing((node_len, frames) in groves(), keys in families(), seed: u64) {
        let (rng, memory) = (&mut Rng::with_seed(seed), TestMemory::new());
        let mut grove = Grove::new(cache_on(&memory), node_len, frames);
        (0..rng.usize(..600)).for_each(|_| grove.put(&keys.draw(rng), value_len(rng)).unwrap());
        memory.limit(0);
        let (mut pages, mut nodes) = (Vec::new(), Vec::new());
        pages.extend(std::iter::from_fn(|| grove.cache.allocate(MAX_SEALED_LEN).ok()));
        nodes.extend(std::iter::from_fn(|| grove.cache.allocate_large(node_len).ok()));
        let mut refusals = 0;
        for _ in 0..1000 {
            let (key, len, used) = (keys.draw(rng), value_len(rng), grove.cache.stats().used_bytes);
            let old_len = grove.place_of(&key).map(|place| grove.model[place].value.len());
            if let Err(error) = grove.put(&key, len) {
                prop_assert_eq!((error, grove.cache.stats().used_bytes), (Error::OutOfMemory, used));
                prop_assert!(!old_len.is_ok_and(|old_len| len <= old_len && old_len <= PIECE_LEN));
                refusals += 1;
            }
            grove.get(&key).unwrap();
            // Now and then one node comes free, so that some splits get part of what they need.
            match rng.u8(..40) {
                0 => nodes.pop().into_iter().for_each(|node| grove.cache.free_large(node).unwrap()),
                1..4 => grove.remove(&keys.draw(rng)).unwrap(),
                _ => {}
            }
        }
        prop_assert!(refusals > 0);
        pages.into_iter().for_each(|slot| grove.cache.free(slot).unwrap());
        nodes.into_iter().for_each(|node| grove.cache.free_large(node).unwrap());
        assert_nothing_leaks(grove);
    }

    #[test]
    fn a_need_covers_its_batch((node_len, frames) in groves(), keys in families(), seed: u64) {
        let rng = &mut Rng::with_seed(seed);
        let memory = TestMemory::new();
        let mut grove = Grove::new(cache_on(&memory), node_len, frames);
        for size in [3, 20, 1, 300, 2, 1000, 10] {
            let mut batch: Vec<_> = (0..size).map(|_| (keys.draw(rng), value_len(rng))).collect();
            // Loading in order leaves nodes full, and so as ready to split as can be.
            if rng.bool() {
                batch.sort();
            }
            let (mut need, lens) = (Need::default(), batch.iter().map(|(key, len)| (key.len(), *len)));
            grove.forest.need_for_puts(&mut grove.cache, &mut need, Some(grove.tree), lens).unwrap();
            memory.limit(usize::MAX);
            grove.cache.reserve(&need).unwrap();
            exhaust(&memory, &mut grove.cache);
            // Pages round a reservation up, so the bytes are checked too.
            let used = grove.cache.stats().used_bytes;
            for (key, len) in batch {
                let (mut one, before) = (Need::default(), grove.cache.stats().used_bytes);
                grove.forest.entry(&mut grove.cache, grove.tree, &key).unwrap().need_for_put(&mut one, len);
                grove.put(&key, len).unwrap();
                prop_assert!(grove.cache.stats().used_bytes <= (before + one.bytes()).min(used + need.bytes()));
            }
            grove.cache.release();
        }
    }
}

#[test]
fn a_guard_notices_each_kind_of_change_to_its_trees_and_no_other() {
    let changes: [fn(&mut Grove); 6] = [
        |grove| grove.put(b"new", 1).unwrap(),
        |grove| grove.put(&[0; 4], 8).unwrap(),
        |grove| grove.remove(&[0; 4]).unwrap(),
        |it| it.forest.remove_ranks(&mut it.cache, it.tree, 30..60, drop).unwrap(),
        |it| _ = it.forest.compact(&mut it.cache, &mut it.tree, 0).unwrap(),
        |it| destroy(it, it.tree),
    ];
    for (change, is_guarded) in changes.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        let mut grove = Grove::new(cache_on(&TestMemory::new()), 512, 8);
        (0..300u32).for_each(|number| grove.put(&number.to_be_bytes(), 8).unwrap());
        let trees =
            [if is_guarded { grove.tree } else { grove.forest.create(&mut grove.cache).unwrap() }];
        grove.forest.guard(&trees);
        get_each(&mut grove);
        assert!(grove.forest.end_guard(&trees), "reading is no change");
        grove.forest.guard(&trees);
        change(&mut grove);
        assert_eq!(grove.forest.end_guard(&trees), !is_guarded);
    }
}

#[test]
fn a_need_is_within_a_few_times_what_is_used() {
    let mut grove = Grove::new(cache_on(&TestMemory::new()), 1024, 1000);
    let rng = &mut Rng::with_seed(1);
    for (tree, most) in [(None, 4), (Some(grove.tree), 12)] {
        let (mut need, used) = (Need::default(), grove.cache.stats().used_bytes);
        grove.forest.need_for_puts(&mut grove.cache, &mut need, tree, [(16, 8); 10_000]).unwrap();
        (0..10_000).for_each(|_| grove.put(&rng.u128(..).to_be_bytes(), 8).unwrap());
        assert!(need.bytes() <= most * (grove.cache.stats().used_bytes - used));
    }
}

#[test]
fn loading_in_order_fills_nodes_and_removing_merges_them() {
    for descending in [false, true] {
        let mut grove = Grove::new(cache_on(&TestMemory::new()), 1024, 16);
        let key = |number: u32| if descending { !number } else { number }.to_be_bytes();
        let nodes = |grove: &mut Grove| {
            grove.forest.node_bytes(&mut grove.cache, grove.tree).unwrap() / 1024
        };
        (0..6200).for_each(|number| grove.put(&key(number), 8).unwrap());
        assert_eq!(nodes(&mut grove), 100 + 2 + 1, "62 rows of 16 bytes to a node");
        (0..6200)
            .filter(|number| number % 20 > 0)
            .for_each(|number| grove.remove(&key(number)).unwrap());
        assert!(nodes(&mut grove) <= 16, "310 rows in leaves that are a third full");
        let leaves = nodes(&mut grove) as usize - 1;
        assert_eq!(grove.destroy_step(), Ok(leaves));
    }
}

#[test]
fn a_node_is_resealed_only_when_it_leaves_changed() {
    let mut grove = Grove::new(cache_on(&TestMemory::new()), 1024, 8);
    (0..300u32).for_each(|number| grove.put(&number.to_be_bytes(), 8).unwrap());
    assert_eq!(grove.forest.stats().written, 0, "it all fits");
    (300..3000u32).for_each(|number| grove.put(&number.to_be_bytes(), 8).unwrap());
    let before = grove.forest.stats();
    (0..20).for_each(|_| grove.audit().unwrap());
    let after = grove.forest.stats();
    assert!(after.misses > before.misses + 500 && after.written <= before.written + 8);
    assert_eq!(after.cached_bytes, 8 * 1024);
}

#[test]
fn the_longest_keys_differ_in_their_last_byte() {
    let memory = TestMemory::new();
    let mut cache = cache_on(&memory);
    let mut forest = Forest::new(sealkv_btree_index::Config::with_budget(0), &Budget::new(1 << 20));
    let (cache, mut key) = (&mut cache, vec![7; MAX_LEN]);
    let tree = forest.create(cache).unwrap();
    for last in [9, 5] {
        key[MAX_LEN - 1] = last;
        let value = &key[if last == 9 { 1 } else { MAX_LEN }..];
        assert_eq!(forest.entry(cache, tree, &key).unwrap().put(0, [b"v", value]), Ok(true));
    }
    for (last, rank, present) in [(4, 0, false), (5, 0, true), (7, 1, false), (9, 1, true)] {
        key[MAX_LEN - 1] = last;
        let mut entry = forest.entry(cache, tree, &key).unwrap();
        assert_eq!((entry.rank(), entry.is_present()), (Ok(rank), present));
    }

    let mut entry = forest.entry_at(cache, tree, 1).unwrap().unwrap();
    let item = entry.item().unwrap();
    assert_eq!(item.key().err(), Some(Error::OutOfMemory), "the budget is smaller than the key");
    for (number, piece) in key.chunks(PIECE_LEN).chain([&[][..]]).enumerate() {
        assert!(item.key_piece(number).unwrap() == piece);
        let value = item.value_piece(number).unwrap();
        assert!(if number == 0 {
            value[0] == b'v' && value[1..] == piece[1..]
        } else {
            value == piece
        });
    }
}
