//! Replays a backup into an engine, and writes its data as commands for any Redis.

use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use sealkv_authority::Holdings;
use sealkv_engine::Data;
use sealkv_policy::slots::{Assignment, SlotMap};
use sealkv_protocol::CoreOnly;

use crate::archive::Archive;
use crate::commands;
use crate::error::Error;

/// Writes all the data to `out`, unsealed, and returns how many keys there are. The data is first
/// loaded into memory, or into sealed files in `memory_dir`.
pub fn export(archive: &Archive, memory_dir: Option<&Path>, out: impl Write) -> Result<u64, Error> {
    let partition = archive.load(memory_dir, None)?;
    if let Some(slots) =
        partition.stored_slots().map_err(|error| Error::Replay(error.to_string()))?
    {
        // It may still have keys of other slots, which are another backup's to give.
        let (holdings, map) =
            (Holdings::default(), SlotMap::from_fn(|slot| (!slots.contains(slot)).into()));
        holdings.install(Assignment { map: Some(map), ..Assignment::default() }, CoreOnly);
        partition.set_holdings(holdings.into());
    }
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    partition.advance(archive.receipt().head.unix_millis.max(now.as_millis() as u64));

    let mut out = BufWriter::new(out);
    let written = commands::write_all(&partition, &mut out)
        .and_then(|keys| Ok(out.flush().map(|()| keys)?));
    written.map_err(|error| Error::Export(error.to_string()))
}
