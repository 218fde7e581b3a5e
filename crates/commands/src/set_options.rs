//! The options of `SET` and `GETEX`, and of their kin for several keys and for fields.

use sealkv_engine::UnixMillis;

use super::expiry::{Unit, invalid_time};
use super::prelude::*;

/// What a command takes beside a time.
pub(super) mod takes {
    /// `NX` and `XX`.
    pub const KEY_CONDITION: u8 = 1;
    /// `FNX` and `FXX`.
    pub const FIELD_CONDITION: u8 = 2;
    /// `GET` and `IFEQ`.
    pub const OLD_VALUE: u8 = 4;
    /// `KEEPTTL`.
    pub const KEEP: u8 = 8;
    pub const PERSIST: u8 = 16;
}

#[derive(Default)]
pub(super) struct Options<'a> {
    /// Whether the key must exist, or must not.
    pub exists: Option<bool>,
    /// The same for every field.
    pub fields_exist: Option<bool>,
    /// What the key must hold.
    pub equals: Option<&'a [u8]>,
    pub get: bool,
    pub expiry: Option<Expiry>,
    pub time: &'a [u8],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Expiry {
    Keep,
    Persist,
    In(Unit),
    At(Unit),
}

impl<'a> Options<'a> {
    /// An option may be repeated, but not contradicted.
    #[inline(always)]
    pub fn parse(mut args: impl Iterator<Item = &'a [u8]>, known: u8) -> Outcome<Self> {
        fn choose<T: PartialEq + Copy>(choice: &mut Option<T>, value: T) -> Outcome {
            refuse_if(*choice.get_or_insert(value) != value, SYNTAX)
        }
        let (mut options, takes) = (Self::default(), |option| known & option != 0);
        while let Some(arg) = args.next() {
            match Word::of(arg).get() {
                word @ (b"nx" | b"xx")
                    if takes(takes::KEY_CONDITION) && options.equals.is_none() =>
                {
                    choose(&mut options.exists, word == b"xx")?
                }
                word @ (b"fnx" | b"fxx") if takes(takes::FIELD_CONDITION) => {
                    choose(&mut options.fields_exist, word == b"fxx")?
                }
                b"ifeq"
                    if takes(takes::OLD_VALUE)
                        && options.equals.is_none()
                        && options.exists.is_none() =>
                {
                    options.equals = Some(args.next().ok_or(SYNTAX)?)
                }
                b"get" if takes(takes::OLD_VALUE) => options.get = true,
                b"keepttl" if takes(takes::KEEP) => choose(&mut options.expiry, Expiry::Keep)?,
                b"persist" if takes(takes::PERSIST) => {
                    choose(&mut options.expiry, Expiry::Persist)?
                }
                word => {
                    let expiry = match word {
                        b"ex" => Expiry::In(Unit::Seconds),
                        b"px" => Expiry::In(Unit::Millis),
                        b"exat" => Expiry::At(Unit::Seconds),
                        b"pxat" => Expiry::At(Unit::Millis),
                        _ => return Err(SYNTAX),
                    };
                    choose(&mut options.expiry, expiry)?;
                    options.time = args.next().ok_or(SYNTAX)?;
                }
            }
        }
        Ok(options)
    }

    /// The time that was given must be at least `least`.
    pub fn deadline(&self, now: i64, least: i64, command: &str) -> Outcome<Option<UnixMillis>> {
        let (unit, base) = match self.expiry {
            Some(Expiry::In(unit)) => (unit, now),
            Some(Expiry::At(unit)) => (unit, 0),
            _ => return Ok(None),
        };
        let deadline = Some(integer(self.time)?)
            .filter(|&time| time >= least)
            .and_then(|time| unit.after(base, time));
        Ok(Some(deadline.ok_or_else(|| invalid_time(command))? as UnixMillis))
    }
}
