//! Random operations on values of every kind. One that runs out of memory must change nothing.

use std::collections::BTreeMap;
use std::ops::{Bound, ControlFlow};

use fastrand::Rng;
use sealkv_boundary::testing::TestMemory;
use sealkv_engine::{
    Direction, Error, Key, Keyspace, Kind, Partition, Result, Score, Transfer, Walk,
};

use crate::{HASHED, ORDERED, assert_empties, hold, key, name, owner, partition_on};

pub const KEYS: usize = 12;
const KINDS: [Kind; 5] = [Kind::String, Kind::List, Kind::Set, Kind::SortedSet, Kind::Hash];

/// A string is one row. Hashes and sets are sorted by member.
pub type Rows = Vec<(Vec<u8>, Vec<u8>)>;
pub type Model = BTreeMap<(usize, Vec<u8>), (Kind, Rows)>;

pub fn read(keyspace: &mut Keyspace<'_>, key: Key<'_>) -> Result<Option<(Kind, Rows)>> {
    let mut entry = keyspace.entry(key)?;
    let (Some(kind), mut rows) = (entry.kind(), Rows::new()) else { return Ok(None) };
    if let Ok(Some(mut text)) = entry.string() {
        let mut bytes = Vec::new();
        text.read(0..text.len(), |piece| bytes.extend_from_slice(piece))?;
        return Ok(Some((kind, vec![(bytes, Vec::new())])));
    }
    let collection = keyspace.collection(key, &[kind])?;
    collection.visit(keyspace, 0..collection.len(), Direction::Forward, |member, value| {
        rows.push((member.to_vec(), value.to_vec()));
        Ok::<_, Error>(())
    })?;
    if matches!(kind, Kind::Set | Kind::Hash) {
        rows.sort();
    }
    Ok(Some((kind, rows)))
}

/// Mostly short, from few enough values that they repeat. Some need records of their own.
fn item(random: &mut Rng) -> Vec<u8> {
    let number = random.u32(..600);
    let rarity = [10, 100, 300].into_iter().filter(|&step| number.is_multiple_of(step)).count();
    number.to_string().repeat([1, 30, 3000, 50_000][rarity]).into_bytes()
}

fn change_string(
    keyspace: &mut Keyspace<'_>,
    key: Key<'_>,
    string: &mut Vec<u8>,
    random: &mut Rng,
) -> Result<()> {
    let bytes = vec![random.u8(1..); 1 + (random.usize(..60_000) >> random.usize(..12))];
    if random.bool() {
        keyspace.entry(key)?.set_string(&bytes, None)?;
        *string = bytes;
    } else {
        let offset = random.usize(..100_000) >> random.usize(..8);
        string.resize(string.len().max(offset + bytes.len()), 0);
        string[offset..][..bytes.len()].copy_from_slice(&bytes);
        assert_eq!(keyspace.entry(key)?.write_string(offset, &bytes)?, string.len());
    }
    Ok(())
}

fn change_collection(
    keyspace: &mut Keyspace<'_>,
    key: Key<'_>,
    kind: Kind,
    rows: &mut Rows,
    random: &mut Rng,
) -> Result<()> {
    let mut collection = keyspace.collection(key, &[kind])?;
    if random.u8(..3) > 0 || rows.is_empty() {
        let value = |random: &mut Rng| match kind {
            Kind::Hash => item(random),
            Kind::SortedSet => Score::new(random.i8(..).into()).unwrap().to_bytes().to_vec(),
            _ => Vec::new(),
        };
        let new: Rows = (0..=random.usize(..120) >> random.usize(..6))
            .map(|_| (item(random), value(random)))
            .collect();
        collection
            .reserve(keyspace, new.iter().map(|(member, value)| (member.len(), value.len())))?;
        for (member, value) in new {
            let mut rank = random.usize(..=rows.len());
            match kind {
                Kind::List => collection.insert(keyspace, rank, &member)?,
                Kind::SortedSet => {
                    let old = collection.score(keyspace, &member)?;
                    collection.set_score(keyspace, &member, old, Score::of(&value))?;
                }
                _ => assert_eq!(
                    collection.put(keyspace, &member, &value)?,
                    rows.iter().all(|row| row.0 != member)
                ),
            }
            if kind != Kind::List {
                rows.retain(|row| row.0 != member);
                rank = rows.partition_point(|row| {
                    if kind == Kind::SortedSet {
                        (&row.1, &row.0) < (&value, &member)
                    } else {
                        row.0 < member
                    }
                });
            }
            rows.insert(rank, (member, value));
        }
    } else if matches!(kind, Kind::List | Kind::SortedSet) && random.bool() {
        let start = random.usize(..rows.len()) >> random.usize(..8);
        let ranks = start..random.usize(start..=rows.len());
        collection.remove_ranks(keyspace, ranks.clone())?;
        rows.drain(ranks);
    } else if kind == Kind::List {
        let (rank, element) = (random.usize(..rows.len()), item(random));
        assert_eq!(
            collection.position(keyspace, &element, 0..rows.len(), Direction::Backward)?,
            rows.iter().rposition(|row| row.0 == element)
        );
        collection.replace(keyspace, rank, &element)?;
        rows[rank].0 = element;
    } else {
        assert!(collection.remove(keyspace, &rows.remove(random.usize(..rows.len())).0)?);
    }
    collection.save(keyspace)
}

/// One random operation. The model changes only if it succeeds.
pub fn step(partition: &Partition, model: &mut Model, random: &mut Rng) -> Result<()> {
    step_in(&mut hold(partition), model, random)
}

pub fn step_in(keyspace: &mut Keyspace<'_>, model: &mut Model, random: &mut Rng) -> Result<()> {
    let partition = keyspace.partition();
    let [from, to] = [(); 2].map(|()| (random.usize(HASHED..=ORDERED), name(random.usize(..KEYS))));
    let own = key(partition, from.0, &from.1);
    match random.u8(..20) {
        0 => assert_eq!(keyspace.entry(own)?.remove()?, model.remove(&from).is_some()),
        1 | 2 if from != to => {
            let how = if random.bool() { Transfer::Copy } else { Transfer::Move };
            assert_eq!(
                keyspace.transfer(own, key(partition, to.0, &to.1), how, None)?,
                Some(model.contains_key(&from))
            );
            let value =
                if how == Transfer::Copy { model.get(&from).cloned() } else { model.remove(&from) };
            model.extend(value.map(|value| (to.clone(), value)));
        }
        _ => {
            let (kind, mut rows) = model
                .get(&from)
                .cloned()
                .unwrap_or((KINDS[random.usize(..KINDS.len())], Rows::new()));
            if kind == Kind::String {
                rows.resize(1, Default::default());
                change_string(keyspace, own, &mut rows[0].0, random)?;
            } else {
                change_collection(keyspace, own, kind, &mut rows, random)?;
            }
            if rows.is_empty() {
                model.remove(&from)
            } else {
                model.insert(from.clone(), (kind, rows))
            };
        }
    }
    Ok(())
}

/// Compares every key, and the ordered database's keys both ways.
pub fn compare(partition: &Partition, model: &Model) -> Result<()> {
    let keyspace = &mut hold(partition);
    for place in (HASHED..=ORDERED).flat_map(|db| (0..KEYS).map(move |number| (db, name(number)))) {
        assert!(
            read(keyspace, key(partition, place.0, &place.1))?.as_ref() == model.get(&place),
            "{place:?}"
        );
    }
    let mut expected: Vec<_> =
        model.keys().filter(|(db, _)| *db == ORDERED).map(|(_, key)| key.clone()).collect();
    assert_eq!(keyspace.count(ORDERED), expected.len() as u64);
    for direction in [Direction::Forward, Direction::Backward] {
        let (walk, mut keys) = (
            Walk { min: Bound::Unbounded, max: Bound::Unbounded, direction, values: true },
            Vec::new(),
        );
        keyspace.walk(&owner(ORDERED), walk, |found| {
            keys.push(found.key.to_vec());
            Ok::<_, Error>(ControlFlow::Continue(()))
        })?;
        assert_eq!(keys, expected);
        expected.reverse();
    }
    Ok(())
}

#[test]
fn every_change_is_whole_or_not_made_and_nothing_leaks() {
    let mut refusals = 0;
    for seed in 0..8 {
        let (memory, mut random, mut model) =
            (TestMemory::new(), Rng::with_seed(seed), Model::new());
        let partition = partition_on(&memory, if seed == 0 { 2 } else { 1 }, 16 << 10);
        if seed % 2 == 1 {
            memory.limit(2 + seed as usize / 4);
        }
        for number in 0..500 {
            let result = step(&partition, &mut model, &mut random);
            assert!(matches!(result, Ok(()) | Err(Error::OutOfMemory)), "seed {seed}: {result:?}");
            refusals += usize::from(result.is_err());
            if number % 50 == 49 || (result.is_err() && number % 4 == 0) {
                compare(&partition, &model).unwrap();
            }
        }
        compare(&partition, &model).unwrap();
        assert_empties(&partition, seed);
    }
    assert!(refusals > 30, "{refusals}");
}
