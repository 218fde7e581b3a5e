//! HyperLogLog: counting distinct elements, in strings of Redis's own format.

mod estimate;
mod sketch;
mod sparse;

use sealkv_budget::Buffer;
use sealkv_engine::Entry;

use super::prelude::*;
use sketch::Sketch;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &Command::all_in(Category::HyperLogLog, [
    Command::new("pfadd", -2, WRITE | GROWS | FAST, &[Keys::At(1, Write)], pfadd, "key [element ...]"),
    Command::new("pfcount", -2, READ | CACHES, &[Keys::From(1, 1, Read)], pfcount, "key [key ...]"),
    Command::new("pfmerge", -2, WRITE | GROWS, &[Keys::At(1, Both), Keys::From(2, 1, Read)], pfmerge, "destination [source ...]"),
]);

const REGISTERS: usize = 1 << 14;
const CORRUPT: Failure = Failure::Fixed("INVALIDOBJ Corrupted HLL object detected");
const FEW_ELEMENTS: usize = 64;

fn pfadd(call: &mut Call<'_, '_>) -> Outcome {
    let old = load(call.entry(1)?.0)?;
    let (mut sketch, mut changed) = (old.clone().unwrap_or_default(), old.is_none());
    // Finding a register in the sparse form takes a scan, which few of many elements need.
    let mut known = Vec::new();
    if call.args.len() > FEW_ELEMENTS && !sketch.is_dense() {
        known.resize(REGISTERS, 0);
        sketch.merge_into(&mut known)?;
    }
    let scans = if sketch.is_dense() { 0 } else { call.args.len().min(REGISTERS) };
    call.keyspace.note_work(known.len() + scans * sketch.bytes().len());
    for element in call.args.from(2) {
        let (register, value) = estimate::place(element);
        if known.get(register).is_none_or(|&known| value > known) {
            changed |= sketch.raise(register, value)?;
            known.get_mut(register).into_iter().for_each(|known| *known = value);
        }
    }
    if changed {
        save(call, old, sketch)?;
    }
    call.out.integer(changed.into());
    Ok(())
}

fn pfcount(call: &mut Call<'_, '_>) -> Outcome {
    let count = match call.args.len() {
        2 => load(call.lookup(1)?.0)?.map_or(Ok(0), |sketch| count_one(call, sketch))?,
        _ => estimate::count(&union(call)?.0),
    };
    call.out.integer(count);
    Ok(())
}

fn pfmerge(call: &mut Call<'_, '_>) -> Outcome {
    let (registers, any_dense) = union(call)?;
    let old = load(call.entry(1)?.0)?;
    let mut sketch = old.clone().unwrap_or_default();
    if any_dense {
        sketch.make_dense()?;
    }
    for (register, &value) in registers.iter().enumerate().filter(|&(_, &value)| value > 0) {
        call.keyspace.note_work(if sketch.is_dense() { 1 } else { sketch.bytes().len() });
        sketch.raise(register, value)?;
    }
    save(call, old, sketch).map(|()| call.out.ok())
}

/// As in Redis, the count is kept in the string until the next change. But a user who may not write
/// changes nothing, and want of room is no reason to fail a read.
fn count_one(call: &mut Call<'_, '_>, old: Sketch) -> Outcome<i64> {
    if let Some(count) = old.cached_count() {
        return Ok(count);
    }
    call.keyspace.note_work(REGISTERS);
    let (mut registers, mut sketch) = (vec![0; REGISTERS], old.clone());
    sketch.merge_into(&mut registers)?;
    let count = estimate::count(&registers);
    if call.user.may_access(call.args.at(1), Write) && call.may_store() {
        sketch.cache_count(count);
        match store(call.entry(1)?.0, old.bytes(), sketch.bytes()) {
            Err(sealkv_engine::Error::OutOfMemory) => {}
            stored => stored?,
        }
    }
    Ok(count)
}

/// The greatest value of each register among all the keys, and whether any of them is dense.
fn union(call: &mut Call<'_, '_>) -> Outcome<(Vec<u8>, bool)> {
    let (mut registers, mut any_dense) = (vec![0; REGISTERS], false);
    // A short request could otherwise have one key read a million times.
    let (args, mut positions) = (call.args, Buffer::new(call.budget()));
    (1..args.len()).try_for_each(|position| positions.push(position))?;
    positions.sort_unstable_by_key(|&position| (args.at(position), position));
    for same in positions.chunk_by_mut(|&a, &b| args.at(a) == args.at(b)) {
        same[1..].fill(0);
    }
    positions.sort_unstable();
    for &position in positions.iter().filter(|&&position| position > 0) {
        call.keyspace.note_work(REGISTERS);
        if let Some(sketch) = load(call.lookup(position)?.0)? {
            sketch.merge_into(&mut registers)?;
            any_dense |= sketch.is_dense();
        }
    }
    Ok((registers, any_dense))
}

fn load(mut entry: Entry<'_>) -> Outcome<Option<Sketch>> {
    let Some(mut text) = entry.string()? else { return Ok(None) };
    // One byte too many is enough to refuse it.
    let (mut bytes, len) = (Vec::new(), text.len().min(sketch::MAX_LEN + 1));
    text.read(0..len, |piece| bytes.extend_from_slice(piece))?;
    Sketch::from_bytes(bytes).map(Some)
}

fn save(call: &mut Call<'_, '_>, old: Option<Sketch>, mut sketch: Sketch) -> Outcome {
    sketch.forget_count();
    store(call.entry(1)?.0, old.as_ref().map_or(&[], Sketch::bytes), sketch.bytes())?;
    call.notify(Class::STRING, "pfadd", 1);
    Ok(())
}

/// Writes only the part that differs, so that the journal does not get 12 KiB for each element.
fn store(entry: Entry<'_>, old: &[u8], new: &[u8]) -> sealkv_engine::Result<()> {
    if new.len() != old.len() {
        let deadline = entry.deadline();
        return entry.set_string(new, deadline);
    }
    let pairs = || old.iter().zip(new);
    let start = pairs().position(|(old, new)| old != new).unwrap_or(0);
    let last = pairs().rposition(|(old, new)| old != new).unwrap_or(0);
    entry.write_string(start, &new[start..=last]).map(drop)
}
