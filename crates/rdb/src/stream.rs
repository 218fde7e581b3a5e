//! A stream. Each later type of them adds something to the one before.

use sealkv_budget::Buffer;

use crate::input::{Input, Source};
use crate::packed::{Item, listpack};
use crate::{Error, Part, require};

const WITH_COUNTS: u8 = 19;
const WITH_ACTIVE_TIMES: u8 = 21;
const WITH_PRODUCERS: u8 = 26;
const WITH_RETURNED_ENTRIES: u8 = 27;

/// An entry's flags.
const DELETED: i64 = 1;
const SAME_FIELDS: i64 = 2;

/// A group's pending entries in order, each with its time and count until some consumer has it.
type Unowned = Buffer<(u128, Option<(u64, i64)>)>;

pub(crate) fn read<E: From<Error>>(
    input: &mut Input<impl Source>,
    kind: u8,
    take: &mut impl FnMut(Part<'_>) -> Result<(), E>,
) -> Result<(), E> {
    let (mut top, mut len) = (0, 0);
    for _ in 0..input.number()? {
        node(input, &mut |id, strings| {
            require(std::mem::replace(&mut top, id) < id)?;
            len += 1;
            take(Part::Entry(id, strings))
        })?;
    }
    require(input.number()? == len)?;
    let (last, mut counters) = (id(input)?, None);
    if kind >= WITH_COUNTS {
        input.skip_numbers(2)?;
        counters = Some((id(input)?, input.number()? as i64));
    }
    require(top <= last)?;
    take(Part::History { last, counters })?;
    (0..input.number()?).try_for_each(|_| group(input, kind, take))?;
    Ok(if kind >= WITH_PRODUCERS { skip_producers(input) } else { Ok(()) }?)
}

/// Entries whose ids count from one id, and which may share its first entry's fields.
fn node<E: From<Error>>(
    input: &mut Input<impl Source>,
    take: &mut impl FnMut(u128, &[Item<'_>]) -> Result<(), E>,
) -> Result<(), E> {
    let base = u128::from_be_bytes((*input.string()?).try_into().map_err(|_| Error::Damaged)?);
    let bytes = input.string()?;
    let (items, mut strings) = (listpack(&bytes, &input.budget)?, Buffer::new(&input.budget));
    let mut rest = items.get(2..).ok_or(Error::Damaged)?;
    let names = counted(&mut rest, 1)?;
    integer(&mut rest)?;
    while !rest.is_empty() {
        let flags = integer(&mut rest)?;
        let millis = ((base >> 64) as u64).wrapping_add_signed(integer(&mut rest)?);
        let sequence = (base as u64).wrapping_add_signed(integer(&mut rest)?);
        strings.truncate(0);
        if flags & SAME_FIELDS == 0 {
            strings.extend(counted(&mut rest, 2)?).map_err(Error::from)?;
        } else {
            for (&name, &value) in
                names.iter().zip(rest.split_off(..names.len()).ok_or(Error::Damaged)?)
            {
                input.spend(name.text().len() as u64, 0)?;
                strings.extend(&[name, value]).map_err(Error::from)?;
            }
        }
        integer(&mut rest)?;
        if flags & DELETED == 0 {
            require(!strings.is_empty())?;
            take(u128::from(millis) << 64 | u128::from(sequence), &strings)?;
        }
    }
    Ok(())
}

fn group<E: From<Error>>(
    input: &mut Input<impl Source>,
    kind: u8,
    take: &mut impl FnMut(Part<'_>) -> Result<(), E>,
) -> Result<(), E> {
    let (name, last) = (input.string()?, id(input)?);
    let read = if kind >= WITH_COUNTS { input.number()?.try_into().ok() } else { None };
    take(Part::Group { name: &name, last, read })?;
    let mut unowned = Unowned::new(&input.budget);
    for _ in 0..input.number()? {
        let id = u128::from_be_bytes(input.array()?);
        require(unowned.last().is_none_or(|&(before, _)| before < id))?;
        let delivery = (input.time()?.unwrap_or(0), input.number()? as i64);
        unowned.push((id, Some(delivery))).map_err(Error::from)?;
    }
    for _ in 0..input.number()? {
        let (name, seen) = (input.string()?, input.time()?.unwrap_or(0));
        let active = if kind >= WITH_ACTIVE_TIMES { input.time()? } else { Some(seen) };
        take(Part::Consumer { name: &name, seen, active })?;
        (0..input.number()?).try_for_each(|_| take(pending(input, &mut unowned)?))?;
    }
    // Redis shows those that were handed back under a consumer with no name.
    for number in 0..if kind >= WITH_RETURNED_ENTRIES { input.number()? } else { 0 } {
        if number == 0 {
            take(Part::Consumer { name: b"", seen: 0, active: None })?;
        }
        take(pending(input, &mut unowned)?)?;
    }
    Ok(require(unowned.iter().all(|(_, delivery)| delivery.is_none()))?)
}

fn pending(input: &mut Input<impl Source>, unowned: &mut Unowned) -> Result<Part<'static>, Error> {
    let id = u128::from_be_bytes(input.array()?);
    let place = unowned.binary_search_by_key(&id, |it| it.0).map_err(|_| Error::Damaged)?;
    let (time, deliveries) = unowned[place].1.take().ok_or(Error::Damaged)?;
    Ok(Part::Pending { id, time, deliveries })
}

/// What Redis keeps for `XADD IDMP`, which Valkey lacks.
fn skip_producers(input: &mut Input<impl Source>) -> Result<(), Error> {
    input.skip_numbers(2)?;
    for _ in 0..input.number()? {
        input.string()?;
        (0..input.number()?)
            .try_for_each(|_| input.string().and_then(|_| input.skip_numbers(2)))?;
    }
    input.skip_numbers(2)
}

fn id(input: &mut Input<impl Source>) -> Result<u128, Error> {
    Ok(u128::from(input.number()?) << 64 | u128::from(input.number()?))
}

fn integer(rest: &mut &[Item<'_>]) -> Result<i64, Error> {
    rest.split_off_first().ok_or(Error::Damaged)?.integer()
}

/// A count, and `width` items for each.
fn counted<'l, 'a>(rest: &mut &'l [Item<'a>], width: usize) -> Result<&'l [Item<'a>], Error> {
    let len = usize::try_from(integer(rest)?).ok().and_then(|count| count.checked_mul(width));
    len.and_then(|len| rest.split_off(..len)).ok_or(Error::Damaged)
}
