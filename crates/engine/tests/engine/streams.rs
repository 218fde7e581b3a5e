//! Streams against a model. A change that runs out of memory must leave no trace.

use std::collections::BTreeMap;

use fastrand::Rng;
use sealkv_boundary::testing::TestMemory;
use sealkv_engine::stream::{Id, Stream};
use sealkv_engine::{Data, Direction, Error, Key, Keyspace, Partition, Result, Transfer};

use crate::journal::{journaled, recover};
use crate::{HASHED, ORDERED, assert_empties, hold, key, name, partition_on};

const KEYS: usize = 4;

#[derive(Clone, Default, PartialEq)]
struct Model {
    last_id: Id,
    entries: BTreeMap<Id, Vec<u8>>,
    groups: BTreeMap<Vec<u8>, Group>,
}

#[derive(Clone, Default, PartialEq)]
struct Group {
    last_id: Id,
    /// Each one's pending entries, with their deliveries.
    consumers: BTreeMap<Vec<u8>, BTreeMap<Id, i64>>,
}

type Models = [Option<Model>; KEYS];

fn with_key<T>(partition: &Partition, number: usize, then: impl FnOnce(Key<'_>) -> T) -> T {
    then(key(partition, [HASHED, ORDERED][number % 2], &name(number)))
}

fn read(keyspace: &mut Keyspace<'_>, key: Key<'_>) -> Result<Option<Model>> {
    let Some(stream) = keyspace.stream(key)? else { return Ok(None) };
    let mut model = Model { last_id: stream.history().last_id, ..Model::default() };
    stream.visit(keyspace, 0..stream.len(), Direction::Forward, |id, fields| {
        fields.read(|bytes| model.entries.entry(id).or_default().extend(bytes))
    })?;
    for place in stream.groups(keyspace)? {
        let (group, mut consumers) = (stream.group_at(keyspace, place)?, BTreeMap::new());
        for place in stream.consumers(keyspace, &group)? {
            let (consumer, mut own) =
                (stream.consumer_at(keyspace, &group, place)?, BTreeMap::new());
            let mut cursor = consumer.pending().from(Id::MIN);
            while let Some(pending) = cursor.next(keyspace, &stream)? {
                assert!(stream.owner(keyspace, pending)? == consumer.name());
                own.insert(pending.id, pending.deliveries);
            }
            consumers.insert(consumer.name().to_vec(), own);
        }
        let pending = stream.count_pending(keyspace, group.pending(), Id::MIN..=Id::MAX)?;
        assert_eq!(pending, consumers.values().map(BTreeMap::len).sum::<usize>());
        model.groups.insert(group.name().to_vec(), Group { last_id: group.last_id, consumers });
    }
    Ok(Some(model))
}

#[track_caller]
fn compare(partition: &Partition, models: &Models) {
    for (number, model) in models.iter().enumerate() {
        assert!(
            with_key(partition, number, |key| read(&mut hold(partition), key)).unwrap() == *model
        );
    }
}

/// One of a few. Some need records of their own, and differ only at their ends.
fn some_name(random: &mut Rng) -> Vec<u8> {
    let number = random.usize(..4) >> random.usize(..2);
    [vec![0xff; [0, 200, 20_000, 20_000][number]], vec![number as u8]].concat()
}

/// One random change. As in a command, only its first step may fail.
fn change(
    keyspace: &mut Keyspace<'_>,
    stream: &mut Stream<'_>,
    model: &mut Model,
    random: &mut Rng,
) -> Result<()> {
    let some_id = Id::new(random.u64(..=model.last_id.millis), u64::MAX);
    match random.u8(..20) {
        0..10 => {
            model.last_id = Id::new(model.last_id.millis + 1, u64::MAX);
            let fields = vec![random.u8(..); 1 + (random.usize(..100_000) >> random.usize(..24))];
            stream.add(keyspace, model.last_id, &fields)?;
            model.entries.insert(model.last_id, fields);
        }
        10 => assert_eq!(
            stream.delete(keyspace, some_id),
            Ok(model.entries.remove(&some_id).is_some())
        ),
        11 => {
            let count = random.usize(..=stream.len()) >> random.usize(..6);
            stream.trim(keyspace, count).unwrap();
            (0..count).for_each(|_| _ = model.entries.pop_first());
        }
        _ => change_group(keyspace, stream, model, some_id, random)?,
    }
    Ok(())
}

fn change_group(
    keyspace: &mut Keyspace<'_>,
    stream: &mut Stream<'_>,
    model: &mut Model,
    id: Id,
    random: &mut Rng,
) -> Result<()> {
    let [group_name, name] = [(); 2].map(|()| some_name(random));
    let Some(mut group) = stream.group(keyspace, &group_name)? else {
        model.groups.insert(group_name.clone(), Group::default());
        return stream.add_group(keyspace, &group_name, Id::MIN, None);
    };
    let (known, new) =
        (stream.consumer(keyspace, &group, &name)?, stream.ranks_after(keyspace, group.last_id)?);
    let claims = stream.claims(keyspace, known.is_none().then_some(&name), new.len() + 1);
    keyspace.reserve_claims(&mut [claims])?;
    let consumer = known.unwrap_or_else(|| stream.add_consumer(keyspace, &group, &name).unwrap());
    let Group { last_id, consumers } = model.groups.get_mut(&group_name).unwrap();
    let mut own = consumers.remove(&name).unwrap_or_default();
    let mut release = |id| consumers.values_mut().for_each(|other| _ = other.remove(&id));
    match random.u8(..30) {
        0 => {
            stream.remove_group(keyspace, group).unwrap();
            model.groups.remove(&group_name);
            return Ok(());
        }
        1 => {
            assert_eq!(stream.remove_consumer(keyspace, consumer), Ok(own.len()));
            return Ok(());
        }
        2..10 => {
            stream.claim(keyspace, &consumer, id, 0, 7).unwrap();
            release(id);
            own.insert(id, 7);
        }
        10..18 => {
            let pending = stream.pending(keyspace, &group, id).unwrap();
            pending.inspect(|&pending| stream.acknowledge(keyspace, pending).unwrap());
            release(id);
            own.remove(&id);
        }
        _ => {
            stream.deliver(keyspace, &mut group, new, Some(&consumer)).unwrap();
            for (&id, _) in model.entries.range(last_id.next().unwrap()..) {
                release(id);
                own.insert(id, 1);
                *last_id = id;
            }
        }
    }
    consumers.insert(name, own);
    Ok(())
}

fn step(partition: &Partition, models: &mut Models, random: &mut Rng) -> Result<()> {
    let ([from, to], keyspace) = ([(); 2].map(|()| random.usize(..KEYS)), &mut hold(partition));
    with_key(partition, from, |own| {
        if random.u8(..100) == 0 && from != to && models[from].is_some() {
            let how = if random.bool() { Transfer::Copy } else { Transfer::Move };
            with_key(partition, to, |other| keyspace.transfer(own, other, how, None))?;
            models[to] =
                if how == Transfer::Copy { models[from].clone() } else { models[from].take() };
            return Ok(());
        }
        let mut model = models[from].clone().unwrap_or_default();
        let mut stream = keyspace.stream(own)?.map_or_else(|| Stream::new(keyspace, own), Ok)?;
        change(keyspace, &mut stream, &mut model, random)?;
        stream.save(keyspace).map(|()| models[from] = Some(model))
    })
}

#[test]
fn every_change_is_whole_or_not_made_and_nothing_leaks() {
    let mut refusals = 0;
    for seed in 0..4 {
        let (memory, mut random) = (TestMemory::new(), Rng::with_seed(seed));
        let (partition, mut models) =
            (partition_on(&memory, if seed == 0 { 2 } else { 1 }, 16 << 10), Models::default());
        if seed > 0 {
            memory.limit(1 + seed as usize);
        }
        for number in 0..1200 {
            let result = step(&partition, &mut models, &mut random);
            assert!(matches!(result, Ok(()) | Err(Error::OutOfMemory)), "seed {seed}: {result:?}");
            refusals += usize::from(result.is_err());
            if number % 200 == 199 {
                compare(&partition, &models);
            }
        }
        assert_empties(&partition, seed);
    }
    assert!(refusals > 100, "{refusals}");
}

#[test]
fn a_replay_matches_the_model_at_any_point_of_a_checkpoint() {
    let mut checkpoints = 0;
    for seed in 0..4 {
        let (partition, disk) = journaled(&TestMemory::new(), 1 + seed as usize % 2);
        let (mut random, mut models, mut manifest) =
            (Rng::with_seed(seed), Models::default(), None);
        for number in 0..600 {
            step(&partition, &mut models, &mut random).unwrap();
            manifest = manifest.or_else(|| partition.begin_checkpoint());
            if partition.continue_checkpoint(manifest.unwrap(), 500 << seed).unwrap() {
                (manifest, checkpoints) = (None, checkpoints + 1);
            }
            if number % 200 == 199 {
                compare(&recover(&partition, &disk, &mut random), &models);
            }
        }
    }
    assert!(checkpoints > 10, "{checkpoints}");
}
