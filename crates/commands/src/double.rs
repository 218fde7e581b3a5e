//! Doubles, read and printed as Redis does.

use rustc_apfloat::Float;
use rustc_apfloat::ieee::Double;
use sealkv_engine::Score;
pub(super) use sealkv_resp::format_double as format;
use sealkv_resp::{Protocol, Reply};

use super::strtod::{Parsed, strtod};
use crate::output::Output;

/// A number within range, or an infinity.
pub(super) fn parse(text: &[u8]) -> Option<f64> {
    parse_any(text).filter(|parsed| parsed.is_in_range).map(|parsed| parsed.value)
}

/// With no check of the range, which is how the bounds of one are read.
pub(super) fn parse_leniently(text: &[u8]) -> Option<f64> {
    if text.is_empty() { Some(0.0) } else { Some(parse_any(text)?.value) }
}

/// The standard library is much faster, and reads the usual numbers alike.
fn parse_any(text: &[u8]) -> Option<Parsed<f64>> {
    match str::from_utf8(text).ok()?.parse::<f64>() {
        Ok(value) if value.is_normal() || text == b"0" => Some(Parsed { value, is_in_range: true }),
        // Valkey reads only a `long double` in hexadecimal.
        _ if text.iter().any(|byte| byte.eq_ignore_ascii_case(&b'x')) => None,
        _ => strtod::<Double>(text).map(|Parsed { value, is_in_range }| Parsed {
            value: f64::from_bits(value.to_bits() as u64),
            is_in_range,
        }),
    }
}

impl Output {
    /// A score: a double in RESP3, and a string in RESP2.
    pub(super) fn score(&mut self, score: Score) {
        self.double(&format(score.get()));
    }

    /// A number that has been printed: a double in RESP3, and a string in RESP2.
    pub fn double(&mut self, text: &str) {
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
