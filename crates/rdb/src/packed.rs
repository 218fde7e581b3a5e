//! The compact forms of small collections: listpacks, ziplists and sets of integers.

use std::borrow::Cow;

use sealkv_budget::{Budget, Buffer};

use crate::{Error, require};

pub(crate) const END: u8 = 0xff;

/// A string as those forms keep it.
#[derive(Clone, Copy, Debug)]
pub enum Item<'a> {
    /// Its own bytes.
    Bytes(&'a [u8]),
    /// The number that it spells.
    Integer(i64),
}

/// Takes the items out of one such form.
pub(crate) type Unpack = for<'a> fn(&'a [u8], &Budget) -> Result<Buffer<Item<'a>>, Error>;

impl<'a> Item<'a> {
    /// The string.
    pub fn text(self) -> Cow<'a, [u8]> {
        match self {
            Self::Bytes(bytes) => bytes.into(),
            Self::Integer(number) => number.to_string().into_bytes().into(),
        }
    }

    pub(crate) fn integer(self) -> Result<i64, Error> {
        if let Self::Integer(number) = self { Ok(number) } else { Err(Error::Damaged) }
    }
}

pub(crate) fn listpack<'a>(bytes: &'a [u8], budget: &Budget) -> Result<Buffer<Item<'a>>, Error> {
    items(bytes, 6, budget, |rest| {
        let before = rest.len();
        let item = match *rest.split_off_first()? {
            first @ ..0x80 => Item::Integer(first.into()),
            first @ 0x80..0xc0 => string(rest, (first & 0x3f).into())?,
            first @ 0xc0..0xe0 => Item::Integer(
                (i16::from_be_bytes([first, *rest.split_off_first()?]) << 3 >> 3).into(),
            ),
            first @ 0xe0..0xf0 => {
                let len = u16::from_be_bytes([first & 0xf, *rest.split_off_first()?]);
                string(rest, len.into())?
            }
            0xf0 => {
                let len = signed(rest, 4)?.try_into().ok()?;
                string(rest, len)?
            }
            first @ 0xf1..0xf4 => Item::Integer(signed(rest, usize::from(first - 0xef))?),
            0xf4 => Item::Integer(signed(rest, 8)?),
            _ => return None,
        };
        // Its length follows, for those who read backwards. In Redis, some lengths get a needless zero first.
        let groups = (before - rest.len()).ilog2() as usize / 7 + 1;
        rest.split_off(..groups + usize::from(*rest.first()? == 0)).map(|_| item)
    })
}

pub(crate) fn ziplist<'a>(bytes: &'a [u8], budget: &Budget) -> Result<Buffer<Item<'a>>, Error> {
    items(bytes, 10, budget, |rest| {
        // The length of the item before.
        rest.split_off(..if *rest.first()? == 0xfe { 5 } else { 1 })?;
        let (high, more) = match *rest.split_off_first()? {
            first @ ..0x80 => (first & 0x3f, first >> 6),
            0x80 => (0, 4),
            first @ 0xf1..0xfe => return Some(Item::Integer((first - 0xf1).into())),
            first => {
                let widths = [(0xc0, 2), (0xd0, 4), (0xe0, 8), (0xf0, 3), (0xfe, 1)];
                return signed(rest, widths.iter().find(|it| it.0 == first)?.1).map(Item::Integer);
            }
        };
        let len = rest
            .split_off(..more.into())?
            .iter()
            .fold(high.into(), |len, &byte| len << 8 | usize::from(byte));
        string(rest, len)
    })
}

pub(crate) fn integers<'a>(
    mut bytes: &'a [u8],
    budget: &Budget,
) -> Result<Buffer<Item<'a>>, Error> {
    let (width, count) = signed(&mut bytes, 4).zip(signed(&mut bytes, 4)).ok_or(Error::Damaged)?;
    require([2, 4, 8].contains(&width) && width * count == bytes.len() as i64)?;
    let mut items = Buffer::new(budget);
    while let Some(number) = signed(&mut bytes, width as usize) {
        items.push(Item::Integer(number))?;
    }
    Ok(items)
}

/// Both lists begin with their length, and have a marker at their end.
fn items<'a>(
    bytes: &'a [u8],
    header_len: usize,
    budget: &Budget,
    next: impl Fn(&mut &'a [u8]) -> Option<Item<'a>>,
) -> Result<Buffer<Item<'a>>, Error> {
    require(signed(&mut { bytes }, 4) == Some(bytes.len() as i64))?;
    let (mut rest, mut items) =
        (bytes.get(header_len..).ok_or(Error::Damaged)?, Buffer::new(budget));
    while rest != [END] {
        items.push(next(&mut rest).ok_or(Error::Damaged)?)?;
    }
    Ok(items)
}

fn string<'a>(rest: &mut &'a [u8], len: usize) -> Option<Item<'a>> {
    rest.split_off(..len).map(Item::Bytes)
}

/// A little-endian number of `width` bytes.
fn signed(rest: &mut &[u8], width: usize) -> Option<i64> {
    let mut bytes = [0; 8];
    bytes[8 - width..].copy_from_slice(rest.split_off(..width)?);
    Some(i64::from_le_bytes(bytes) >> (64 - 8 * width))
}
