//! The Redis commands that recreate a store's data.

use std::io::Write;

use sealkv_authority::Admitted;
use sealkv_budget::Budget;
use sealkv_engine::{
    Batch, DATABASES, Direction, Error, Key, Keyspace, Kind, LIBRARIES, Partition, Score,
};

use crate::output::{Outcome, write};

/// A collection is written in commands of this many rows, or fewer if they are long.
const ROWS: usize = 512;
const ROWS_LEN: usize = 1 << 20;

/// Writes commands that replace each function library and each key, and returns how many keys there are.
pub fn write_all(partition: &Partition, out: &mut impl Write) -> Outcome<u64> {
    let (mut keyspace, mut count) = (partition.lock_all(), 0);
    let key = partition.system_key(&Admitted::owner(0), LIBRARIES);
    let libraries = keyspace.collection(key, &[Kind::Hash])?;
    libraries.visit(
        &mut keyspace,
        0..libraries.len(),
        Direction::Forward,
        |_, source| -> Outcome { Ok(write(out, &[b"FUNCTION", b"LOAD", b"REPLACE", source])?) },
    )?;
    for db in 0..DATABASES {
        let owner = &Admitted::owner(db);
        count += crate::oblivious::write_database(&mut keyspace, owner, out)?;
        let mut cursor = (keyspace.count(db) > 0).then_some(0);
        if cursor.is_some() {
            write(out, &[b"SELECT", db.to_string().as_bytes()])?;
        }
        while let Some(from) = cursor {
            let mut found = Vec::new();
            let next = keyspace.scan(owner, from, |key, kind| -> Outcome {
                found.push((key.to_vec(), kind));
                Ok(())
            })?;
            for (bytes, kind) in &found {
                write_key(&mut keyspace, partition.key(owner, bytes, None), *kind, out)?;
            }
            (cursor, count) = ((next != 0).then_some(next), count + found.len() as u64);
        }
    }
    Ok(count)
}

fn write_key(
    keyspace: &mut Keyspace<'_>,
    key: Key<'_>,
    kind: Kind,
    out: &mut impl Write,
) -> Outcome {
    let mut entry = keyspace.entry(key)?;
    let deadline = entry.deadline();
    match kind {
        Kind::String => {
            let mut value = Vec::new();
            if let Some(mut text) = entry.string()? {
                text.read(0..text.len(), |bytes| value.extend(bytes))?;
            }
            let (start, rest) = value.split_at(value.len().min(sealkv_engine::MAX_STRING_LEN / 2));
            write(out, &[b"SET", key.bytes, start])?;
            (!rest.is_empty()).then(|| write(out, &[b"APPEND", key.bytes, rest])).transpose()?;
        }
        Kind::List => write_rows(keyspace, key, (kind, "RPUSH"), out)?,
        Kind::Set => write_rows(keyspace, key, (kind, "SADD"), out)?,
        Kind::SortedSet => write_rows(keyspace, key, (kind, "ZADD"), out)?,
        Kind::Hash => write_rows(keyspace, key, (kind, "HSET"), out)?,
        Kind::Stream => crate::streams::write_stream(keyspace, key, out)?,
    }
    if let Some(deadline) = deadline {
        write(out, &[b"PEXPIREAT", key.bytes, deadline.to_string().as_bytes()])?;
    }
    Ok(())
}

fn write_rows(
    keyspace: &mut Keyspace<'_>,
    key: Key<'_>,
    (kind, name): (Kind, &str),
    out: &mut impl Write,
) -> Outcome {
    write(out, &[b"DEL", key.bytes])?;
    let rows = loop {
        match keyspace.collection(key, &[kind]) {
            Err(Error::Unfinished) => {}
            opened => break opened?,
        }
    };
    let start = || vec![name.as_bytes().to_vec(), key.bytes.to_vec()];
    let (mut command, mut seen, mut len) = (start(), 0, 0);
    rows.visit(keyspace, 0..rows.len(), Direction::Forward, |member, value| -> Outcome {
        if kind == Kind::SortedSet {
            // The shortest form that reads back as the same number.
            command.push(format!("{:?}", Score::of(value).get()).into());
        }
        command.push(member.into());
        command.extend((kind == Kind::Hash).then(|| value.into()));
        (seen, len) = (seen + 1, len + member.len() + value.len());
        if seen % ROWS == 0 || seen == rows.len() || len >= ROWS_LEN {
            let whole = std::mem::replace(&mut command, start());
            write(out, &whole.iter().map(Vec::as_slice).collect::<Vec<_>>())?;
            len = 0;
        }
        Ok(())
    })?;
    let (mut ranks, mut batch) =
        (0..if rows.is_timed() { rows.len() } else { 0 }, Batch::new(&Budget::new(usize::MAX)));
    while rows.next_batch(keyspace, &mut ranks, &mut batch)? {
        for (field, _) in batch.pairs() {
            if let Some(deadline) = rows.field_deadline(keyspace, field)? {
                write(
                    out,
                    &[
                        b"HPEXPIREAT",
                        key.bytes,
                        deadline.to_string().as_bytes(),
                        b"FIELDS",
                        b"1",
                        field,
                    ],
                )?;
            }
        }
    }
    Ok(())
}
