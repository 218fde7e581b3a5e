//! Redis's glob patterns: `*`, `?`, `[a-z]`, `[^a]` and `\` to escape.

use crate::limits::GLOB_STEPS;

/// Matching would take more than [`GLOB_STEPS`] steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TooCostly;

/// Whether `pattern` matches all of `text`. Only the last `*` is ever retried, so there is no
/// recursion and no exponential case.
pub(crate) fn matches(mut pattern: &[u8], mut text: &[u8]) -> Result<bool, TooCostly> {
    let (mut retry, mut steps) = (None, 0);
    // Stars take no step below, but are passed over for each text.
    if pattern.len() > GLOB_STEPS {
        return Err(TooCostly);
    }
    while let [byte, after @ ..] = text {
        let (matched, rest) = match pattern {
            [b'*'] => return Ok(true),
            [b'*', rest @ ..] => {
                (retry, pattern) = (Some((rest, text)), rest);
                continue;
            }
            [] => (false, pattern),
            [b'?', rest @ ..] => (true, rest),
            [b'[', b'^', rest @ ..] => in_class(rest, *byte, false),
            [b'[', rest @ ..] => in_class(rest, *byte, true),
            [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (literal == byte, rest),
        };
        steps += 1 + pattern.len() - rest.len();
        if steps > GLOB_STEPS {
            return Err(TooCostly);
        }
        (pattern, text) = match retry {
            _ if matched => (rest, after),
            Some((pattern, [_, text @ ..])) => *retry.insert((pattern, text)),
            _ => return Ok(false),
        };
    }
    Ok(pattern.iter().all(|&byte| byte == b'*'))
}

/// Whether `byte` being in the class is as `wanted`, and the pattern after the class.
fn in_class(mut class: &[u8], byte: u8, wanted: bool) -> (bool, &[u8]) {
    let mut found = false;
    loop {
        let (low, high, rest) = match class {
            [b'\\', literal, rest @ ..] => (*literal, *literal, rest),
            [b']', rest @ ..] | rest @ [] => return (found == wanted, rest),
            [from, b'-', to, rest @ ..] => (*from.min(to), *from.max(to), rest),
            [literal, rest @ ..] => (*literal, *literal, rest),
        };
        (found, class) = (found || (low..=high).contains(&byte), rest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_as_in_redis() {
        let cases = [
            ("h?llo", "hello", "hllo"),
            ("h*l*o", "heelxlo", "heelxl"),
            ("h[ae]llo", "hallo", "hillo"),
            ("h[^e]llo", "hallo", "hello"),
            ("h[c-a]llo", "hbllo", "hdllo"),
            (r"a\*[\]]", "a*]", "ab]"),
            ("a[bc", "ac", "a["),
            ("a\\", "a\\", "a"),
            ("**a**", "a", ""),
        ];
        for (pattern, hit, miss) in cases {
            assert_eq!(
                [hit, miss].map(|text| matches(pattern.as_bytes(), text.as_bytes())),
                [Ok(true), Ok(false)],
                "{pattern}"
            );
        }
    }

    #[test]
    fn many_stars_are_cheap_and_a_quadratic_match_is_cut_short() {
        assert_eq!(
            matches(format!("{}b", "a*".repeat(500)).as_bytes(), &[b'a'; 60_000]),
            Ok(false)
        );
        assert_eq!(
            matches(format!("*{}b", "a".repeat(30_000)).as_bytes(), &[b'a'; 60_000]),
            Err(TooCostly)
        );
    }
}
