//! The longest common subsequence of two strings.

use sealkv_budget::Buffer;
use sealkv_engine::Error;

use super::prelude::*;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &Command::all_in(Category::String, [
    Command::new("lcs", -3, READ, &[Keys::At(1, Read), Keys::At(2, Read)], lcs, "key1 key2 [LEN] [IDX] [MINMATCHLEN n] [WITHMATCHLEN]"),
]);

/// The table has a cell for each pair of positions. Redis's cells take four bytes, and its table
/// may be as large as a value. This bounds the memory, and the time to fill it.
const MAX_CELLS: usize = sealkv_engine::MAX_STRING_LEN / 4;

/// Bytes that match one after another: where they start in each string, and how many they are.
#[derive(Clone, Copy)]
struct Run {
    starts: [usize; 2],
    len: usize,
}

fn lcs(call: &mut Call<'_, '_>) -> Outcome {
    let mut operand = |position| match call.copy_string(position) {
        Err(Failure::Engine(Error::WrongKind)) => {
            Err(Failure::Fixed("ERR The specified keys must contain string values"))
        }
        other => other,
    };
    let (a, b) = (operand(1)?, operand(2)?);
    let (mut len_only, mut indexes, mut with_len, mut shortest) = (false, false, false, 0);
    let mut args = call.args.from(3);
    while let Some(arg) = args.next() {
        match Word::of(arg).get() {
            b"len" => len_only = true,
            b"idx" => indexes = true,
            b"withmatchlen" => with_len = true,
            b"minmatchlen" => shortest = integer(args.next().ok_or(SYNTAX)?)?.max(0) as usize,
            _ => return Err(SYNTAX),
        }
    }
    if len_only && indexes {
        return Err(Failure::Fixed(
            "ERR If you want both the length and indexes, please just use IDX.",
        ));
    }

    let runs = common_runs(call, &a, &b)?;
    let (out, total) = (&mut *call.out, runs.iter().map(|run| run.len).sum());
    if len_only {
        out.count(total);
    } else if indexes {
        let listed = || runs.iter().filter(|run| run.len >= shortest);
        out.map(2);
        out.bulk(b"matches");
        out.array(listed().count());
        for run in listed() {
            out.array(2 + usize::from(with_len));
            for start in run.starts {
                out.array(2);
                out.count(start);
                out.count(start + run.len - 1);
            }
            if with_len {
                out.count(run.len);
            }
        }
        out.bulk(b"len");
        out.count(total);
    } else {
        out.begin_bulk(total);
        runs.iter().rev().for_each(|run| out.raw(&a[run.starts[0]..][..run.len]));
        out.end_bulk();
    }
    Ok(())
}

/// The runs of one longest common subsequence, last first. Ties are broken as Redis breaks them.
fn common_runs(call: &mut Call<'_, '_>, a: &[u8], b: &[u8]) -> Outcome<Buffer<Run>> {
    let width = b.len() + 1;
    let cells = (a.len() + 1) * width;
    if cells > MAX_CELLS {
        return Err(Failure::limit(
            "ERR Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len",
        ));
    }
    call.keyspace.note_work(cells);
    // The shorter string has under 2^12 bytes, so a length fits.
    let mut lens = Buffer::<u16>::new(call.budget());
    lens.resize(cells, 0)?;
    for (i, left) in a.iter().enumerate() {
        let (above, row) = lens[i * width..].split_at_mut(width);
        for (j, right) in b.iter().enumerate() {
            row[j + 1] = if left == right { above[j] + 1 } else { above[j + 1].max(row[j]) };
        }
    }

    let (mut runs, mut i, mut j) = (Buffer::<Run>::new(call.budget()), a.len(), b.len());
    while i > 0 && j > 0 {
        if a[i - 1] == b[j - 1] {
            match runs.last_mut() {
                Some(run) if run.starts == [i, j] => {
                    *run = Run { starts: [i - 1, j - 1], len: run.len + 1 }
                }
                _ => runs.push(Run { starts: [i - 1, j - 1], len: 1 })?,
            }
            (i, j) = (i - 1, j - 1);
        } else if lens[(i - 1) * width + j] > lens[i * width + j - 1] {
            i -= 1;
        } else {
            j -= 1;
        }
    }
    Ok(runs)
}
