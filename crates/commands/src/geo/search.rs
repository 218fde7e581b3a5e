//! Finding the members within an area.

use std::ops::Bound::{Excluded, Included};

use sealkv_budget::Buffer;
use sealkv_engine::Direction::{self, Backward, Forward};
use sealkv_engine::Kind::SortedSet;
use sealkv_engine::{Batch, Collection, Score};

use super::place_of;
use super::point::{Point, cells};
use super::shape::Shape;
use crate::prelude::*;
use crate::spec::geo_destination;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    /// Options give its area.
    Search,
    AroundPoint,
    AroundMember,
}

/// Where a search is centred.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    Point,
    Member,
    Polygon,
}

#[derive(Default)]
struct Query {
    origin: Option<Origin>,
    center: Option<Point>,
    /// With the unit of distances.
    shape: Option<(Shape, f64)>,
    order: Option<Direction>,
    count: Option<usize>,
    takes_any: bool,
    with_distance: bool,
    with_hash: bool,
    with_point: bool,
    stores_distance: bool,
}

pub(super) fn search(call: &mut Call<'_, '_>, form: Form, may_store: bool) -> Outcome {
    let first = match form {
        Form::Search => 2 + usize::from(may_store),
        Form::AroundPoint => 6,
        Form::AroundMember => 5,
    };
    let (source, destination) = if form == Form::Search {
        (first - 1, Some(1))
    } else {
        (1, geo_destination(call.args, first))
    };
    let (set, destination) = (call.read(source, SortedSet)?, destination.filter(|_| may_store));
    let mut query = Query::default();
    if form == Form::AroundPoint {
        (query.center, query.shape) = (Some(Point::parse(call, 2)?), Some(Shape::circle(call, 4)?));
    } else if form == Form::AroundMember && !set.is_empty() {
        (query.center, query.shape) = (member(call, &set, 2)?, Some(Shape::circle(call, 3)?));
    }
    let mut at = first;
    while at < call.args.len() {
        at += 1 + query.read_option(call, &set, at, form, may_store)?;
    }
    query.check(call, form, destination.is_some())?;

    let (found, mut row) = (query.find(call, &set)?, Batch::new(call.budget()));
    let mut result = destination.map(|position| Collection::new(call.key(position), SortedSet));
    result.is_none().then(|| call.out.array(found.len()));
    for &(distance, rank) in found.iter() {
        set.next_batch(call.keyspace, &mut (rank..rank + 1), &mut row)?;
        let (member, score) = (row.at(0), Score::of(row.at(1)));
        match &mut result {
            Some(result) => {
                let new = Score::new(distance).filter(|_| query.stores_distance).unwrap_or(score);
                result.set_score(call.keyspace, member, None, new)?;
            }
            None => query.write(call, member, distance, score.get())?,
        }
    }
    let Some((result, position)) = result.zip(destination) else { return Ok(()) };
    let key = call.key(position);
    call.replace(
        key,
        result,
        if form == Form::Search { "geosearchstore" } else { "georadiusstore" },
    )
}

/// Where the member at `position` is. There is none if the key is missing.
fn member(
    call: &mut Call<'_, '_>,
    set: &Collection<'_>,
    position: usize,
) -> Outcome<Option<Point>> {
    let name = call.args.at(position);
    match place_of(call, set, name)? {
        None if !set.is_empty() => Err(quoting("ERR member ", name, " does not exist")),
        place => Ok(place),
    }
}

impl Query {
    /// Returns how many arguments the option at `at` has.
    fn read_option(
        &mut self,
        call: &mut Call<'_, '_>,
        set: &Collection<'_>,
        at: usize,
        form: Form,
        may_store: bool,
    ) -> Outcome<usize> {
        let (word, left, is_search) =
            (Word::of(call.args.at(at)), call.args.len() - at - 1, form == Form::Search);
        let shape = self.shape.as_ref().map(|(shape, _)| shape);
        let mut starts_from = |origin| is_search && *self.origin.get_or_insert(origin) == origin;
        let mut len = 0;
        match (word.get(), left) {
            (b"withdist", _) => self.with_distance = true,
            (b"withhash", _) => self.with_hash = true,
            (b"withcoord", _) => self.with_point = true,
            (b"any", _) => self.takes_any = true,
            (b"asc", _) => self.order = Some(Forward),
            (b"desc", _) => self.order = Some(Backward),
            (b"count", 1..) => {
                let count = usize::try_from(call.integer(at + 1)?).ok().filter(|&count| count > 0);
                (self.count, len) =
                    (Some(count.ok_or(Failure::Fixed("ERR COUNT must be > 0"))?), 1);
            }
            (b"storedist", _) if may_store && is_search => self.stores_distance = true,
            (word @ (b"store" | b"storedist"), 1..) if may_store && !is_search => {
                (self.stores_distance, len) = (word == b"storedist", 1)
            }
            (b"frommember", 1..) if starts_from(Origin::Member) => {
                (self.center, len) = (member(call, set, at + 1)?, 1)
            }
            (b"fromlonlat", 2..) if starts_from(Origin::Point) => {
                (self.center, len) = (Some(Point::parse(call, at + 1)?), 2)
            }
            (b"byradius", 2..) if is_search && matches!(shape, None | Some(Shape::Circle(_))) => {
                (self.shape, len) = (Some(Shape::circle(call, at + 1)?), 2)
            }
            (b"bybox", 3..) if is_search && matches!(shape, None | Some(Shape::Box(..))) => {
                (self.shape, len) = (Some(Shape::rectangle(call, at + 1)?), 3)
            }
            (b"bypolygon", 2..)
                if matches!(shape, None | Some(Shape::Polygon(_)))
                    && starts_from(Origin::Polygon) =>
            {
                let (shape, center, count) = Shape::polygon(call, at + 1)?;
                (self.shape, self.center, len) = (Some((shape, 1.0)), Some(center), count);
            }
            _ => return Err(SYNTAX),
        }
        Ok(len)
    }

    fn check(&self, call: &Call<'_, '_>, form: Form, stores: bool) -> Outcome {
        let lacks = |what| {
            Err(quoting(
                &format!("ERR exactly one of {what} can be specified for "),
                call.args.at(0),
                "",
            ))
        };
        if stores && (self.with_distance || self.with_hash || self.with_point) {
            let name =
                if form == Form::Search { "GEOSEARCHSTORE" } else { "STORE option in GEORADIUS" };
            Err(format!(
                "ERR {name} is not compatible with WITHDIST, WITHHASH and WITHCOORD options"
            )
            .into())
        } else if form == Form::Search && self.origin.is_none() {
            lacks("FROMMEMBER or FROMLONLAT")
        } else if form == Form::Search && self.shape.is_none() {
            lacks("BYRADIUS, BYBOX and BYPOLYGON")
        } else {
            refuse_if(
                self.takes_any && self.count.is_none(),
                Failure::Fixed("ERR the ANY argument requires COUNT argument"),
            )
        }
    }

    /// The distance and the rank of each member that is wanted, in order.
    fn find(&self, call: &mut Call<'_, '_>, set: &Collection<'_>) -> Outcome<Buffer<(f64, usize)>> {
        let (mut found, mut batch) = (Buffer::new(call.budget()), Batch::new(call.budget()));
        let Some(((shape, unit), center)) = self.shape.as_ref().zip(self.center) else {
            return Ok(found);
        };
        let (count, score) =
            (self.count.unwrap_or(usize::MAX), |bits| Score::new(bits as f64).ok_or(NOT_FLOAT));
        let enough = if self.takes_any { count } else { usize::MAX };
        for cell in cells(shape.corners(center)) {
            let mut ranks = set.ranks_by_score(
                call.keyspace,
                Included(score(cell.start)?),
                Excluded(score(cell.end)?),
            )?;
            while found.len() < enough && set.next_batch(call.keyspace, &mut ranks, &mut batch)? {
                for ((_, score), rank) in batch.pairs().zip(ranks.start - batch.len() / 2..) {
                    let point = Point::of(Score::of(score).get());
                    shape
                        .contains(center, point)
                        .then(|| found.push((center.distance(point) / unit, rank)))
                        .transpose()?;
                }
            }
        }
        match self.order.or((self.count.is_some() && !self.takes_any).then_some(Forward)) {
            Some(Forward) => found.sort_unstable_by(|a, b| a.0.total_cmp(&b.0)),
            Some(Backward) => found.sort_unstable_by(|a, b| b.0.total_cmp(&a.0)),
            None => {}
        }
        found.truncate(count);
        Ok(found)
    }

    fn write(&self, call: &mut Call<'_, '_>, member: &[u8], distance: f64, score: f64) -> Outcome {
        let (out, more) = (&mut *call.out, [self.with_distance, self.with_hash, self.with_point]);
        more.contains(&true).then(|| out.array(1 + more.iter().filter(|&&it| it).count()));
        out.bulk(member);
        self.with_distance.then(|| out.distance(distance));
        self.with_hash.then(|| out.integer(score as i64));
        self.with_point.then(|| out.point(Point::of(score)));
        Ok(out.check()?)
    }
}
