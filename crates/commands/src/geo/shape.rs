//! The areas that a search can cover.

use std::f64::consts::FRAC_PI_2;

use sealkv_budget::Buffer;

use super::point::{EARTH, Point};
use crate::double;
use crate::prelude::*;

/// Each place that is looked at is compared with every edge.
const MOST_VERTICES: usize = 10_000;

/// Lengths are in metres.
pub(super) enum Shape {
    Circle(f64),
    /// Its width and its height.
    Box(f64, f64),
    Polygon(Buffer<Point>),
}

/// How many metres a unit has.
pub(super) fn unit(word: &[u8]) -> Outcome<f64> {
    match Word::of(word).get() {
        b"m" => Ok(1.0),
        b"km" => Ok(1000.0),
        b"ft" => Ok(0.3048),
        b"mi" => Ok(1609.34),
        _ => Err(Failure::Fixed("ERR unsupported unit provided. please use M, KM, FT, MI")),
    }
}

impl Shape {
    /// Each of these reads its arguments from `at` on. This and the next also return the unit.
    pub fn circle(call: &Call<'_, '_>, at: usize) -> Outcome<(Self, f64)> {
        let radius = length(call, at, "ERR need numeric radius")?;
        refuse_if(radius < 0.0, Failure::Fixed("ERR radius cannot be negative"))?;
        unit(call.args.at(at + 1)).map(|unit| (Self::Circle(radius * unit), unit))
    }

    pub fn rectangle(call: &Call<'_, '_>, at: usize) -> Outcome<(Self, f64)> {
        let (width, height) = (
            length(call, at, "ERR need numeric width")?,
            length(call, at + 1, "ERR need numeric height")?,
        );
        refuse_if(
            width.min(height) < 0.0,
            Failure::Fixed("ERR height or width cannot be negative"),
        )?;
        unit(call.args.at(at + 2)).map(|unit| (Self::Box(width * unit, height * unit), unit))
    }

    /// Also returns its middle, and how many arguments it has.
    pub fn polygon(call: &Call<'_, '_>, at: usize) -> Outcome<(Self, Point, usize)> {
        let count = call.integer(at).ok().and_then(|count| i32::try_from(count).ok());
        let count = count.ok_or(Failure::Fixed("ERR invalid number of vertices"))?;
        let count = usize::try_from(count)
            .ok()
            .filter(|count| (3..=(call.args.len() - at - 1) / 2).contains(count));
        let count =
            count.ok_or(Failure::Fixed("ERR GEOSEARCH BYPOLYGON must have at least 3 vertices"))?;
        refuse_if(count > MOST_VERTICES, Failure::limit("ERR a polygon may have 10000 vertices"))?;
        let (mut vertices, [mut x, mut y, mut z]) = (Buffer::new(call.budget()), [0.0; 3]);
        for number in 0..count {
            let vertex = Point::parse(call, at + 1 + 2 * number)?;
            let [longitude, latitude] = [vertex.longitude, vertex.latitude].map(f64::to_radians);
            [x, y, z] = [
                x + latitude.cos() * longitude.cos(),
                y + latitude.cos() * longitude.sin(),
                z + latitude.sin(),
            ];
            vertices.push(vertex)?;
        }
        let middle = Point {
            longitude: y.atan2(x).to_degrees(),
            latitude: z.atan2(x.hypot(y)).to_degrees(),
        };
        Ok((Self::Polygon(vertices), middle, 1 + 2 * count))
    }

    /// The south-west and north-east corners of an area that holds it.
    pub fn corners(&self, center: Point) -> [Point; 2] {
        let (across, along) = match self {
            Self::Circle(radius) => (*radius, *radius),
            Self::Box(width, height) => (width / 2.0, height / 2.0),
            Self::Polygon(vertices) => {
                return [f64::min, f64::max].map(|pick| {
                    vertices.iter().fold(vertices[0], |a, b| Point {
                        longitude: pick(a.longitude, b.longitude),
                        latitude: pick(a.latitude, b.latitude),
                    })
                });
            }
        };
        let height = (along / EARTH).to_degrees();
        // A distance spans most longitude where it is nearest to a pole.
        let narrowest = (center.latitude.abs() + height).min(90.0).to_radians().cos();
        let width = 2.0
            * ((across / EARTH / 2.0).min(FRAC_PI_2).sin() / narrowest)
                .min(1.0)
                .asin()
                .to_degrees();
        [-1.0, 1.0].map(|sign| Point {
            longitude: center.longitude + sign * width,
            latitude: center.latitude + sign * height,
        })
    }

    pub fn contains(&self, center: Point, point: Point) -> bool {
        match self {
            Self::Circle(radius) => center.distance(point) <= *radius,
            Self::Box(width, height) => {
                let corner = Point { longitude: center.longitude, ..point };
                center.distance(corner) <= height / 2.0 && point.distance(corner) <= width / 2.0
            }
            Self::Polygon(vertices) => {
                sealkv_budget::work::note(vertices.len());
                let is_crossed = |(a, b): &(&Point, &Point)| {
                    (a.latitude > point.latitude) != (b.latitude > point.latitude)
                        && point.longitude
                            < a.longitude
                                + (b.longitude - a.longitude) * (point.latitude - a.latitude)
                                    / (b.latitude - a.latitude)
                };
                vertices.iter().zip(vertices.iter().cycle().skip(1)).filter(is_crossed).count() % 2
                    == 1
            }
        }
    }
}

fn length(call: &Call<'_, '_>, position: usize, error: &'static str) -> Outcome<f64> {
    double::parse(call.args.at(position)).ok_or(Failure::Fixed(error))
}
