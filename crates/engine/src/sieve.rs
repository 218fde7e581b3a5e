//! Picking the effects on some keys out of a journal, without holding any whole.

use sealkv_commit::{ReplayError, Sieve};

use crate::effect::{Decoded, Op, decode_header};
use crate::key::{Database, MAX_KEY_LEN};

/// Keeps the changes to the keys that `keeps` accepts. It is asked with no key about a change to a whole
/// database, which is an error if it accepts that.
pub fn sieve(keeps: impl Fn(Database, Option<&[u8]>) -> bool + Send + 'static) -> Sieve {
    // What has come of the next effect's header and key; then what is to come of the last effect.
    let (mut pending, mut left, mut is_kept, mut are_rows_kept) = (Vec::new(), 0, false, false);
    Box::new(move |more, kept| {
        pending.extend_from_slice(more);
        let mut bytes = &pending[..];
        loop {
            let part = bytes.split_off(..left.min(bytes.len())).unwrap_or_default();
            kept.extend_from_slice(if is_kept { part } else { &[] });
            left -= part.len();
            let (op, [db, _, first, second], at) = match decode_header(bytes) {
                Ok(header) => header,
                Err(Decoded::Wants(_)) => break,
                Err(_) => return Err(ReplayError::Malformed),
            };
            is_kept = match op {
                Op::Flush | Op::Swap if keeps(db as Database, None) => {
                    return Err(ReplayError::Malformed);
                }
                _ if op == Op::Event || !op.names_key() => op.is_row() && are_rows_kept,
                _ if first > MAX_KEY_LEN as u64 => return Err(ReplayError::Malformed),
                _ => match bytes.get(at..at + first as usize) {
                    Some(key) => keeps(db as Database, Some(key)),
                    None => break,
                },
            };
            are_rows_kept = if op == Op::Open { is_kept } else { are_rows_kept };
            left = at + (first + second) as usize;
        }
        pending.drain(..pending.len() - bytes.len());
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::effect::Effect;

    #[test]
    fn rows_go_with_their_collection_wherever_the_bytes_are_cut() {
        let effects = [
            (Op::Open, "in", true),
            (Op::String, "out", false),
            (Op::PutRow, "out", true),
            (Op::Event, "in", false),
            (Op::Open, "out", false),
            (Op::PutRow, "in", false),
            (Op::Mark, "", false),
            (Op::Remove, "in", true),
        ];
        let (mut all, mut wanted) = (Vec::<u8>::new(), Vec::<u8>::new());
        for (op, first, is_kept) in effects {
            Effect { op, numbers: [0; 2], strings: [first.as_bytes(), &[7; 200]] }.encode(
                |bytes| {
                    all.extend(bytes);
                    wanted.extend(bytes.iter().filter(|_| is_kept));
                },
            );
        }
        for len in [1, 2, 7, 209, all.len()] {
            let (mut sieve, mut kept) =
                (sieve(|_, key| key.is_none_or(|it| it == b"in")), Vec::new());
            all.chunks(len).for_each(|bytes| sieve(bytes, &mut kept).unwrap());
            assert_eq!(kept, wanted, "{len}");
            assert_eq!(
                sieve(&[Op::Flush as u8, 0, 0, 0, 0], &mut kept),
                Err(ReplayError::Malformed)
            );
        }
    }
}
