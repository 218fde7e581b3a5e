use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use sealkv_oram::{Refusal, entry};

use super::*;

const WORDS: [&str; 7] = ["ant", "Bee", "cat", "d_g", "émù", "fox", "9"];

#[test]
fn a_search_finds_what_a_plain_index_does() {
    let (mut random, mut model) = (Rng::with_seed(1), BTreeMap::new());
    let mut table = table(&TestMemory::new(), 1, Shape { capacity: 30, ..SEARCHED });
    let (mut found, mut refusals) = (0, BTreeSet::new());
    for _ in 0..300 {
        let key = vec![random.u8(..45)];
        let text = Vec::from_iter((0..random.u8(..5)).map(|_| random.choice(WORDS).unwrap()));
        let (text, action) = (text.join(", "), random.u8(..10));
        let change = table.access(&key, 0, |entry| match action {
            0 => entry.set_string(b"ant"),
            1 => entry.set_fields([].into_iter()),
            _ => entry.set_fields([(&b"fox"[..], text.as_bytes())].into_iter()),
        });
        match change.unwrap() {
            Err(why) => _ = refusals.insert(format!("{why:?}")),
            Ok(()) if action < 2 => _ = model.remove(&key),
            Ok(()) => _ = model.insert(key, BTreeSet::from_iter(entry::words(text.as_bytes()))),
        }

        let words = [(); 3].map(|()| random.choice(WORDS).unwrap().to_ascii_lowercase().into());
        let having = |word| model.iter().filter(move |(_, words)| words.contains(word));
        let rows = table.search(&words, (PADDING, &budget()), |counts| {
            assert_eq!(counts[..3], words.each_ref().map(|word| having(word).count() as u64));
            0b101
        });
        let mut rows = rows.unwrap();
        let mut expected =
            Vec::from_iter(having(&words[0]).chain(having(&words[2])).map(|it| it.0));
        let mut keys =
            Vec::from_iter(rows.entries().filter_map(|it| it.kind().map(|_| it.key().to_vec())));
        expected.sort();
        keys.sort();
        assert_eq!(Vec::from_iter(&keys), expected);
        assert_eq!(rows.entries().count(), PADDING.fit(keys.len()));
        found += keys.len();
    }
    assert!(found > 1000, "{found}");
    assert_eq!(refusals, [Refusal::Full, Refusal::TooManyWords].map(|it| format!("{it:?}")).into());
}

#[test]
fn words_are_runs_of_letters_digits_and_underscores_in_lower_case() {
    let words = Vec::from_iter(entry::words(" It's a_B-2,\tnaÏve ".as_bytes()));
    assert_eq!(words, ["it", "s", "a_b", "2", "naÏve"].map(str::as_bytes));
}
