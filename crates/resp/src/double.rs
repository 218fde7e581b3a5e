//! Doubles, printed as Redis does.

/// Redis prints whole numbers up to this size as integers.
const LARGEST_PLAIN: f64 = (i64::MAX / 2) as f64;

/// The shortest digits that read back as `number`, laid out by Redis's rules.
pub fn format_double(number: f64) -> String {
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
