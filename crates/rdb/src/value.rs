//! A value of any type.

use crate::input::{Input, Source};
use crate::packed::{Item, Unpack, integers, listpack, ziplist};
use crate::{Error, Part, VALKEY_VERSION, require, stream};

/// What the items of a compact form are.
#[derive(Clone, Copy)]
enum Rows {
    Elements,
    Members,
    Scored,
    Fields,
    TimedFields,
}

/// Reads a value whose type has this number.
pub(crate) fn read<E: From<Error>>(
    input: &mut Input<impl Source>,
    kind: u8,
    take: &mut impl FnMut(Part<'_>) -> Result<(), E>,
) -> Result<(), E> {
    let is_valkey = input.version >= VALKEY_VERSION;
    match kind {
        0 => take(Part::String(&input.string()?)),
        1..=5 | 14 | 18 => (0..input.number()?).try_for_each(|_| row(input, kind, 0, take)),
        7 => input.skip_module().map_err(E::from).and_then(|()| take(Part::Module)),
        10 => packed(input, ziplist, Rows::Elements, take),
        11 => packed(input, integers, Rows::Members, take),
        12 => packed(input, ziplist, Rows::Scored, take),
        13 => packed(input, ziplist, Rows::Fields, take),
        16 => packed(input, listpack, Rows::Fields, take),
        17 => packed(input, listpack, Rows::Scored, take),
        20 => packed(input, listpack, Rows::Members, take),
        15 | 19 | 21 => stream::read(input, kind, take),
        22 if is_valkey => (0..input.number()?).try_for_each(|_| row(input, kind, 0, take)),
        24 if !is_valkey => {
            let earliest = input.time()?.unwrap_or(0);
            (0..input.number()?).try_for_each(|_| row(input, kind, earliest, take))
        }
        25 if !is_valkey => {
            input.time()?;
            packed(input, listpack, Rows::TimedFields, take)
        }
        26 | 27 if !is_valkey => stream::read(input, kind, take),
        _ => Err(Error::Unknown(kind).into()),
    }
}

/// One row of a plain form, or one node of a list. Redis counts fields' deadlines from the `earliest`.
fn row<E: From<Error>>(
    input: &mut Input<impl Source>,
    kind: u8,
    earliest: u64,
    take: &mut impl FnMut(Part<'_>) -> Result<(), E>,
) -> Result<(), E> {
    const PACKED_NODE: u64 = 2;
    match kind {
        14 => packed(input, ziplist, Rows::Elements, take),
        18 if input.number()? == PACKED_NODE => packed(input, listpack, Rows::Elements, take),
        1 | 18 => take(Part::Element(&input.string()?)),
        2 => take(Part::Member(&input.string()?)),
        3 => {
            let member = input.string()?;
            let score = match input.byte()? {
                0xfe => f64::INFINITY,
                0xff => f64::NEG_INFINITY,
                len => score(&input.bytes(len.into())?)?,
            };
            take(Part::Scored(&member, score))
        }
        5 => {
            let (member, score) = (input.string()?, f64::from_le_bytes(input.array()?));
            require(!score.is_nan())?;
            take(Part::Scored(&member, score))
        }
        24 => {
            let deadline =
                input.number()?.checked_sub(1).map(|later| earliest.saturating_add(later));
            require(deadline <= Some(i64::MAX as u64))?;
            take(Part::Field(&input.string()?, &input.string()?, deadline))
        }
        _ => take(Part::Field(
            &input.string()?,
            &input.string()?,
            if kind == 22 { input.time()? } else { None },
        )),
    }
}

fn packed<E: From<Error>>(
    input: &mut Input<impl Source>,
    unpack: Unpack,
    rows: Rows,
    take: &mut impl FnMut(Part<'_>) -> Result<(), E>,
) -> Result<(), E> {
    let bytes = input.string()?;
    let width = match rows {
        Rows::Elements | Rows::Members => 1,
        Rows::Scored | Rows::Fields => 2,
        Rows::TimedFields => 3,
    };
    let items = unpack(&bytes, &input.budget)?;
    require(items.len().is_multiple_of(width))?;
    items.chunks(width).try_for_each(|row: &[Item<'_>]| match rows {
        Rows::Elements => take(Part::Element(&row[0].text())),
        Rows::Members => take(Part::Member(&row[0].text())),
        Rows::Scored => take(Part::Scored(&row[0].text(), score(&row[1].text())?)),
        Rows::Fields | Rows::TimedFields => {
            let deadline = row.get(2).map(|it| it.integer()).transpose()?.filter(|&it| it > 0);
            take(Part::Field(&row[0].text(), &row[1].text(), deadline.map(|it| it as u64)))
        }
    })
}

fn score(text: &[u8]) -> Result<f64, Error> {
    let number = str::from_utf8(text).ok().and_then(|text| text.parse::<f64>().ok());
    number.filter(|number| !number.is_nan()).ok_or(Error::Damaged)
}
