//! How the cost of one element grows with its collection: short values that lie in the nodes,
//! uniform picks, and 32 MB for nodes whatever the size.

use std::cell::LazyCell;
use std::hint::black_box;

use criterion::Criterion;
use fastrand::Rng;
use sealkv_benches::{cache, criterion, forest, key, shuffled};

const VALUE: [&[u8]; 2] = [&[], b"8 bytes."];
const NODE_CACHE: usize = 32_000_000;

fn main() {
    let mut criterion = criterion().configure_from_args();
    for len in [10_000, 1_000_000] {
        map(&mut criterion, len);
        list(&mut criterion, len);
    }
    criterion.final_summary();
}

fn map(criterion: &mut Criterion, len: u32) {
    let mut rng = Rng::with_seed(1);
    let mut loaded = LazyCell::new(|| {
        let (mut cache, mut forest) = (cache(1 << 20), forest(NODE_CACHE, None));
        let tree = forest.create(&mut cache).unwrap();
        for number in shuffled(len, 2) {
            forest.entry(&mut cache, tree, &key(number)).unwrap().put(0, VALUE).unwrap();
        }
        (cache, forest, tree)
    });
    criterion.bench_function(&format!("map/replace/{len}"), |bencher| {
        let (cache, forest, tree) = &mut *loaded;
        bencher.iter(|| {
            forest.entry(cache, *tree, &key(rng.u32(..len))).unwrap().put(0, VALUE).unwrap()
        });
    });
    criterion.bench_function(&format!("map/rank/{len}"), |bencher| {
        let (cache, forest, tree) = &mut *loaded;
        bencher.iter(|| forest.entry(cache, *tree, &key(rng.u32(..len))).unwrap().rank().unwrap());
    });
    criterion.bench_function(&format!("map/remove-and-insert/{len}"), |bencher| {
        let (cache, forest, tree) = &mut *loaded;
        bencher.iter(|| {
            let key = key(rng.u32(..len));
            forest.entry(cache, *tree, &key).unwrap().remove().unwrap();
            forest.entry(cache, *tree, &key).unwrap().put(0, VALUE).unwrap()
        });
    });
}

fn list(criterion: &mut Criterion, len: u32) {
    let (mut rng, len) = (Rng::with_seed(1), u64::from(len));
    let mut loaded = LazyCell::new(|| {
        let (mut cache, mut forest) = (cache(1 << 20), forest(NODE_CACHE, None));
        let list = forest.create(&mut cache).unwrap();
        (0..len).for_each(|rank| forest.insert_at(&mut cache, list, rank, 0, VALUE).unwrap());
        (cache, forest, list)
    });
    criterion.bench_function(&format!("list/index/{len}"), |bencher| {
        let (cache, forest, list) = &mut *loaded;
        bencher.iter(|| {
            let mut entry = forest.entry_at(cache, *list, rng.u64(..len)).unwrap().unwrap();
            black_box(entry.value().unwrap());
        });
    });
    criterion.bench_function(&format!("list/push-and-pop/{len}"), |bencher| {
        let (cache, forest, list) = &mut *loaded;
        bencher.iter(|| {
            forest.insert_at(cache, *list, 0, 0, VALUE).unwrap();
            forest.entry_at(cache, *list, len).unwrap().unwrap().remove().unwrap()
        });
    });
}
