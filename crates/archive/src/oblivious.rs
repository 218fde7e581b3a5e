//! The commands that recreate an oblivious database.
//!
//! An export runs on the owner's machine, so it need not hide its access pattern.

use std::io::Write;

use sealkv_authority::Admitted;
use sealkv_engine::oram::{self, Entry};
use sealkv_engine::{Direction, Keyspace, Kind, indexes_key};

use crate::output::{Outcome, write};

/// Writes its search indexes and its keys, if it has any, and returns how many keys there are.
pub fn write_database(
    keyspace: &mut Keyspace<'_>,
    owner: &Admitted,
    out: &mut impl Write,
) -> Outcome<u64> {
    let db = owner.db();
    let (bytes, now, mut count) = (indexes_key(db).into_bytes(), keyspace.now(), 0);
    let key = keyspace.partition().system_key(owner, &bytes);
    let indexes = keyspace.collection(key, &[Kind::Hash])?;
    let reach = keyspace.read_oblivious(owner, |table| Ok(table.max_id()))?;
    if reach.is_some() || !indexes.is_empty() {
        write(out, &[b"SELECT", db.to_string().as_bytes()])?;
    }
    indexes.visit(keyspace, 0..indexes.len(), Direction::Forward, |name, lines| -> Outcome {
        // So a server that has no search goes on with no error.
        write(out, &[b"CLIENT", b"REPLY", b"SKIP"])?;
        let start = [b"FT.CREATE", name].into_iter();
        Ok(write(out, &Vec::from_iter(start.chain(lines.split(|&byte| byte == b'\n'))))?)
    })?;
    for id in 1..=reach.unwrap_or(0) {
        let written = keyspace.read_oblivious(owner, |table| {
            let entry = table.entry_at(id)?;
            Ok(entry.is_live(now).then(|| write_entry(&entry, out)))
        })?;
        count += written.flatten().transpose()?.map_or(0, |()| 1);
    }
    Ok(count)
}

fn write_entry(entry: &Entry<'_>, out: &mut impl Write) -> Outcome {
    if entry.kind() == Some(oram::Kind::String) {
        write(out, &[b"SET", entry.key(), entry.value()])?;
    } else {
        write(out, &[b"DEL", entry.key()])?;
        let fields = entry.fields().flat_map(<[_; 2]>::from);
        write(out, &Vec::from_iter([b"HSET", entry.key()].into_iter().chain(fields)))?;
    }
    if let Some(deadline) = entry.deadline() {
        write(out, &[b"PEXPIREAT", entry.key(), deadline.to_string().as_bytes()])?;
    }
    Ok(())
}
