//! Geospatial indexes, which are sorted sets whose scores stand for places.

mod point;
mod search;
mod shape;

use sealkv_budget::Buffer;
use sealkv_engine::Kind::SortedSet;
use sealkv_engine::{Collection, Score};

use super::prelude::*;
use super::sorted_sets::{Options, add_all};
use crate::output::Output;
use point::Point;
use search::{Form, search};

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &Command::all_in(Category::Geo, [
    Command::new("geoadd", -5, WRITE | GROWS, &[Keys::At(1, Write)], geoadd, "key [NX|XX] [CH] longitude latitude member [longitude latitude member]..."),
    Command::new("geopos", -2, READ, &[Keys::At(1, Read)], |call| each(call, Output::point, Output::null_array), "key [member...]"),
    Command::new("geohash", -2, READ, &[Keys::At(1, Read)], |call| each(call, |out, it| out.bulk(&it.geohash()), Output::null), "key [member...]"),
    Command::new("geodist", -4, READ, &[Keys::At(1, Read)], geodist, "key member member [M|KM|FT|MI]"),
    Command::new("geosearch", -7, READ, &[Keys::At(1, Read)], |call| search(call, Form::Search, false), "key area [ASC|DESC] [COUNT count [ANY]] [WITHCOORD] [WITHDIST] [WITHHASH]"),
    Command::new("geosearchstore", -8, WRITE | GROWS, &[Keys::At(1, Write), Keys::At(2, Read)], |call| search(call, Form::Search, true), "destination key area [ASC|DESC] [COUNT count [ANY]] [STOREDIST]"),
    Command::new("georadius", -6, WRITE | GROWS, &[Keys::At(1, Read), Keys::GeoStored(6)], |call| search(call, Form::AroundPoint, true), "key longitude latitude radius unit [option...] [STORE key|STOREDIST key]"),
    Command::new("georadius_ro", -6, READ, &[Keys::At(1, Read)], |call| search(call, Form::AroundPoint, false), "key longitude latitude radius unit [option...]"),
    Command::new("georadiusbymember", -5, WRITE | GROWS, &[Keys::At(1, Read), Keys::GeoStored(5)], |call| search(call, Form::AroundMember, true), "key member radius unit [option...] [STORE key|STOREDIST key]"),
    Command::new("georadiusbymember_ro", -5, READ, &[Keys::At(1, Read)], |call| search(call, Form::AroundMember, false), "key member radius unit [option...]"),
]);

fn geoadd(call: &mut Call<'_, '_>) -> Outcome {
    let (mut options, mut first) = (Options::default(), 2);
    for arg in call.args.from(2) {
        *match Word::of(arg).get() {
            b"nx" => &mut options.nx,
            b"xx" => &mut options.xx,
            b"ch" => &mut options.ch,
            _ => break,
        } = true;
        first += 1;
    }
    let left = call.args.len() - first;
    refuse_if(left == 0 || !left.is_multiple_of(3) || (options.nx && options.xx), SYNTAX)?;
    let mut scores = Buffer::new(call.budget());
    for position in (first..call.args.len()).step_by(3) {
        scores.push(Point::parse(call, position)?.score())?;
    }
    add_all(call, options, call.args.from(first + 2).step_by(3), scores.iter())
}

fn place_of(
    call: &mut Call<'_, '_>,
    set: &Collection<'_>,
    member: &[u8],
) -> Outcome<Option<Point>> {
    Ok(set.score(call.keyspace, member)?.map(Score::get).map(Point::of))
}

fn each(
    call: &mut Call<'_, '_>,
    write: fn(&mut Output, Point),
    write_missing: fn(&mut Output),
) -> Outcome {
    let set = call.read(1, SortedSet)?;
    call.out.array(call.args.len() - 2);
    for member in call.args.from(2) {
        match place_of(call, &set, member)? {
            Some(point) => write(call.out, point),
            None => write_missing(call.out),
        }
    }
    Ok(())
}

fn geodist(call: &mut Call<'_, '_>) -> Outcome {
    refuse_if(call.args.len() > 5, SYNTAX)?;
    let (unit, set) = (call.args.get(4).map_or(Ok(1.0), shape::unit)?, call.read(1, SortedSet)?);
    match place_of(call, &set, call.args.at(2))?.zip(place_of(call, &set, call.args.at(3))?) {
        Some((from, to)) => call.out.distance(from.distance(to) / unit),
        None => call.out.null(),
    }
    Ok(())
}

impl Output {
    fn point(&mut self, point: Point) {
        self.array(2);
        for degrees in [point.longitude, point.latitude] {
            self.double(format!("{degrees:.17}").trim_end_matches('0').trim_end_matches('.'));
        }
    }

    fn distance(&mut self, distance: f64) {
        self.bulk(format!("{distance:.4}").as_bytes());
    }
}
