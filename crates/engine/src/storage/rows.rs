//! Journaling a collection's rows straight from storage. It needs no reservation, so it fails only on
//! a fault.

use std::ops::{ControlFlow, Range};

use sealkv_btree_index::{Direction, Item, PIECE_LEN, Tree};
use sealkv_commit::Writer;

use super::Storage;
use super::packed::Packed;
use crate::effect::{Effect, Op, header};
use crate::error::{Error, Result};
use crate::payload::{BY_FIELD, HASH_LEN, Kind};

/// What the rows of a tree become in the journal.
#[derive(Clone, Copy)]
pub(crate) struct Form {
    op: Op,
    /// How much of each key comes before its member.
    prefix_len: usize,
}

impl Form {
    /// For the second half of a hash's timers.
    pub const TIMERS: Self = Self { op: Op::Timer, prefix_len: BY_FIELD.len() + HASH_LEN };

    /// For a collection's main tree.
    pub fn of(kind: Kind) -> Self {
        Self {
            op: if kind == Kind::List { Op::SetAt } else { Op::PutRow },
            prefix_len: kind.hash_len(),
        }
    }
}

/// Writes every row of a packed collection.
pub(crate) fn write_packed(writer: &mut Writer, kind: Kind, packed: &Packed) {
    for (rank, row) in packed.rows().enumerate() {
        let effect = match kind {
            Kind::List => Effect::at(Op::SetAt, rank, row.member),
            _ => Effect::row(Op::PutRow, row.member, row.value),
        };
        effect.write_to(writer);
    }
}

/// Writes the rows of a tree, from the rank `from` on, until the journal has
/// reached `limit`. Returns the next row, if any is left: its rank, and the start of its key.
pub(crate) fn write_tree(
    Storage { cache, forest, .. }: &mut Storage,
    writer: &mut Writer,
    (Form { op, prefix_len }, tree): (Form, Tree),
    from: u64,
    limit: u64,
) -> Result<Option<(u64, Vec<u8>)>> {
    let (mut rank, mut next) = (from, None);
    // The first piece of the key of the row that reached the limit. A later call resumes by first
    // piece, so rows that share this one must be written now.
    let mut last: Option<Vec<u8>> = None;
    forest.scan(cache, tree, from..u64::MAX, Direction::Forward, |item| {
        if let Some(last) = &last
            && (op == Op::SetAt || item.key_piece(0)? != last)
        {
            next = Some((rank, item.key_piece(0)?.to_vec()));
            return Ok(ControlFlow::Break(()));
        }
        let (key_len, value_len) = (item.key_len(), item.value_len());
        if op == Op::SetAt {
            writer.append(header(op, [rank, 0], [value_len, 0], &mut [0; _]));
        } else {
            writer.append(header(op, [0; 2], [key_len - prefix_len, value_len], &mut [0; _]));
            write_key(writer, item, prefix_len)?;
        }
        for number in 0..value_len.div_ceil(PIECE_LEN) {
            writer.append(item.value_piece(number)?);
        }
        if writer.sequence() >= limit {
            last = Some(item.key_piece(0)?.to_vec());
        }
        rank += 1;
        Ok::<_, Error>(ControlFlow::Continue(()))
    })?;
    Ok(next)
}

/// Writes the removal of the rows at these ranks of a collection's ranked tree. There must be some.
pub(crate) fn write_removals(
    storage: &mut Storage,
    writer: &mut Writer,
    (kind, tree): (Kind, Tree),
    ranks: Range<usize>,
) -> Result<()> {
    let mut each = |ranks, visit: &mut dyn FnMut(&mut Item<'_>) -> Result<()>| {
        storage
            .scan((tree, ranks, Direction::Forward), |it| visit(it).map(ControlFlow::Continue))
            .map(drop)
    };
    // The order of the others is that of a hash, which differs at each start.
    if !matches!(kind, Kind::Stream | Kind::SortedSet) {
        return each(ranks, &mut |item| {
            let lens = [item.key_len() - kind.hash_len(), 0];
            writer.append(header(Op::DropRow, [0; 2], lens, &mut [0; _]));
            write_key(writer, item, kind.hash_len())
        });
    }
    let (ends, mut lens) = ([ranks.start, ranks.end - 1].map(|rank| rank..rank + 1), [0; 2]);
    for (end, len) in ends.iter().zip(&mut lens) {
        each(end.clone(), &mut |item| {
            *len = item.key_len();
            Ok(())
        })?;
    }
    writer.append(header(Op::DropRange, [0; 2], lens, &mut [0; _]));
    ends.into_iter().try_for_each(|end| each(end, &mut |item| write_key(writer, item, 0)))
}

fn write_key(writer: &mut Writer, item: &mut Item<'_>, mut skip: usize) -> Result<()> {
    for number in 0..item.key_len().div_ceil(PIECE_LEN) {
        writer.append(&item.key_piece(number)?[std::mem::take(&mut skip)..]);
    }
    Ok(())
}
