//! Function libraries, which belong to no database.

use std::collections::BTreeMap;

use crate::command::cmd;
use crate::connection::Connection;
use crate::outcome::KeyResult;
use crate::reply::Reply;

/// Each library's code, by its name.
pub async fn list(connection: &mut Connection) -> KeyResult<BTreeMap<Vec<u8>, Vec<u8>>> {
    let reply = connection.call(cmd("FUNCTION LIST WITHCODE", &[])).await?;
    // Functions came with Redis 7.
    if reply.is_unknown_command() {
        return Ok(BTreeMap::new());
    }
    let library = |mut library: Reply| {
        let name = library.take_field("library_name").bytes()?;
        Ok((name, library.take_field("library_code").bytes()?))
    };
    reply.items()?.into_iter().map(library).collect()
}

pub async fn load(store: &mut Connection, code: &[u8], overwrite: bool) -> KeyResult {
    let name = if overwrite { "FUNCTION LOAD REPLACE" } else { "FUNCTION LOAD" };
    store.call(cmd(name, &[code])).await?.checked().map(drop)
}

pub async fn delete(store: &mut Connection, name: &[u8]) -> KeyResult {
    store.call(cmd("FUNCTION DELETE", &[name])).await?.checked().map(drop)
}

/// The name in a library's first line, such as `#!lua name=tools`.
pub fn name_of(code: &[u8]) -> Vec<u8> {
    let first = code.split(|&byte| byte == b'\n').next().unwrap_or_default();
    first
        .split(u8::is_ascii_whitespace)
        .find_map(|word| word.strip_prefix(b"name="))
        .unwrap_or_default()
        .into()
}
