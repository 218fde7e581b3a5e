//! Doubles, read and printed as Redis does.

use rustc_apfloat::Float;
use rustc_apfloat::ieee::Double;
use sealkv_engine::Score;
use sealkv_resp::{Protocol, Reply};

use super::strtod::{Parsed, strtod};
use crate::output::Output;

/// Redis prints whole numbers up to this size as integers.
const LARGEST_PLAIN: f64 = (i64::MAX / 2) as f64;

/// A number within range, or an infinity.
pub(super) fn parse(text: &[u8]) -> Option<f64> {
    parse_any(text).filter(|parsed| parsed.is_in_range).map(|parsed| parsed.value)
}

/// As `strtod` with no check of the range, which is how Redis reads the bounds of one.
pub(super) fn parse_leniently(text: &[u8]) -> Option<f64> {
    if text.is_empty() { Some(0.0) } else { Some(parse_any(text.trim_ascii_start())?.value) }
}

/// The standard library is much faster, and reads the usual numbers alike.
fn parse_any(text: &[u8]) -> Option<Parsed<f64>> {
    match str::from_utf8(text).ok()?.parse::<f64>() {
        Ok(value) if value.is_normal() || text == b"0" => Some(Parsed { value, is_in_range: true }),
        _ => strtod::<Double>(text).map(|Parsed { value, is_in_range }| Parsed {
            value: f64::from_bits(value.to_bits() as u64),
            is_in_range,
        }),
    }
}

/// The shortest digits that read back as `number`, laid out by Redis's rules.
pub(super) fn format(number: f64) -> String {
    if number.abs() <= LARGEST_PLAIN && number as i64 as f64 == number {
        return itoa::Buffer::new().format(number as i64).into();
    }
    let scientific = format!("{number:e}");
    let Some((mantissa, exponent)) = scientific.split_once('e') else { return scientific };
    let (digits, exponent) = (
        mantissa.bytes().filter(u8::is_ascii_digit).count() as i32,
        exponent.parse::<i32>().unwrap_or(0),
    );
    // The power of ten of the last digit.
    let last = exponent - digits + 1;
    match if last >= 0 { exponent < digits + 7 } else { last > -7 || exponent.abs() < 4 } {
        true => number.to_string(),
        false => format!("{mantissa}e{exponent:+}"),
    }
}

impl Output {
    /// A score: a double in RESP3, and a string in RESP2.
    pub(super) fn score(&mut self, score: Score) {
        let text = format(score.get());
        match self.protocol {
            Protocol::Resp2 => self.bulk(text.as_bytes()),
            Protocol::Resp3 => {
                [b",", text.as_bytes(), b"\r\n"].iter().for_each(|part| self.raw(part))
            }
        }
    }

    pub(super) fn optional_score(&mut self, score: Option<Score>) {
        match score {
            Some(score) => self.score(score),
            None => self.null(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_print_as_in_redis() {
        for text in [
            "0",
            "-3",
            "1.5",
            "0.000001",
            "1e-7",
            "1.2345e-5",
            "1000000000000000000",
            "1e+19",
            "1.5e+300",
            "inf",
            "-inf",
        ] {
            assert_eq!(format(parse(text.as_bytes()).unwrap()), text);
        }
        assert_eq!(
            ["1e999", "1e-999", "nan", " 1", ""].map(|text| parse(text.as_bytes())),
            [None; 5]
        );
    }
}
