//! Places on the Earth, and the scores that stand for them.

use std::ops::Range;

use crate::double;
use crate::prelude::*;

/// The radius that Redis takes the Earth to have, in metres.
pub(super) const EARTH: f64 = 6_372_797.560_856;
/// The Web Mercator map ends here.
const MOST_LATITUDE: f64 = 85.051_128_78;
/// A score has this many bits of each coordinate, in turn.
const BITS: u32 = 26;
const STEPS: f64 = (1 << BITS) as f64;

/// In degrees.
#[derive(Clone, Copy)]
pub(super) struct Point {
    pub longitude: f64,
    pub latitude: f64,
}

impl Point {
    /// The two arguments at `position`.
    pub fn parse(call: &Call<'_, '_>, position: usize) -> Outcome<Self> {
        let number = |at| double::parse(call.args.at(at)).ok_or(NOT_FLOAT);
        let (longitude, latitude) = (number(position)?, number(position + 1)?);
        if longitude.abs() > 180.0 || latitude.abs() > MOST_LATITUDE {
            return Err(format!(
                "ERR invalid longitude,latitude pair {longitude:.6},{latitude:.6}"
            )
            .into());
        }
        Ok(Self { longitude, latitude })
    }

    /// The middle of a score's cell.
    pub fn of(score: f64) -> Self {
        let middle = |bits: u64, most: f64| {
            let step = (0..32).fold(0, |step, bit| step | (bits >> (2 * bit) & 1) << bit) as f64;
            let edge = |step: f64| -most + step / STEPS * (2.0 * most);
            ((edge(step) + edge(step + 1.0)) / 2.0).clamp(-most, most)
        };
        Self {
            longitude: middle(score as u64 >> 1, 180.0),
            latitude: middle(score as u64, MOST_LATITUDE),
        }
    }

    pub fn score(self) -> f64 {
        interleave(step(self.longitude, 180.0), step(self.latitude, MOST_LATITUDE)) as f64
    }

    /// The standard form, whose latitudes go to the poles.
    pub fn geohash(self) -> [u8; 11] {
        let bits = interleave(step(self.longitude, 180.0), step(self.latitude, 90.0));
        let digit =
            |place: usize| 47usize.checked_sub(5 * place).map_or(0, |shift| bits >> shift & 31);
        std::array::from_fn(|place| b"0123456789bcdefghjkmnpqrstuvwxyz"[digit(place) as usize])
    }

    /// Along a great circle, in metres.
    pub fn distance(self, other: Self) -> f64 {
        let [from, to] = [self, other].map(|it| it.latitude.to_radians());
        let across = ((other.longitude.to_radians() - self.longitude.to_radians()) / 2.0).sin();
        if across == 0.0 {
            return EARTH * (to - from).abs();
        }
        let along = ((to - from) / 2.0).sin();
        2.0 * EARTH
            * (along * along + from.cos() * to.cos() * across * across).sqrt().min(1.0).asin()
    }
}

/// Up to nine ranges of scores that cover all between two corners. Longitudes may go round past ±180.
pub(super) fn cells(corners: [Point; 2]) -> Vec<Range<u64>> {
    let [west, east] = corners.map(|it| step(it.longitude, 180.0));
    let [south, north] =
        corners.map(|it| step(it.latitude.clamp(-MOST_LATITUDE, MOST_LATITUDE), MOST_LATITUDE));
    let fits = |&shift: &u32| {
        ((east >> shift) - (west >> shift)).max((north >> shift) - (south >> shift)) < 3
    };
    let shift = (0..BITS).find(fits).unwrap_or(BITS);
    let column = |x: i64| {
        (south >> shift..=north >> shift)
            .map(move |y| interleave(x.rem_euclid(1 << (BITS - shift)), y))
    };
    let mut cells = Vec::from_iter((west >> shift..=east >> shift).flat_map(column));
    cells.sort_unstable();
    cells.dedup();
    cells.into_iter().map(|cell| cell << (2 * shift)..(cell + 1) << (2 * shift)).collect()
}

fn step(degrees: f64, most: f64) -> i64 {
    ((degrees + most) / (2.0 * most) * STEPS).floor() as i64
}

fn interleave(longitude: i64, latitude: i64) -> u64 {
    let spread =
        |step: i64| (0..=BITS).fold(0, |bits, bit| bits | (step as u64 >> bit & 1) << (2 * bit));
    spread(longitude) << 1 | spread(latitude)
}
