//! Lists a server's databases and keys.

use std::collections::BTreeMap;

use crate::command::{cmd, decimal};
use crate::connection::Connection;
use crate::error::Error;
use crate::outcome::{KeyError, Reason};

/// How many keys are scanned for, and then worked on, together.
const SCAN_COUNT: usize = 256;

/// A SCAN of the selected database.
pub struct Scan {
    /// `None` after the last page.
    cursor: Option<u64>,
}

impl Scan {
    pub fn new() -> Self {
        Self { cursor: Some(0) }
    }

    async fn has_any(mut self, connection: &mut Connection) -> Result<bool, Error> {
        while let Some(page) = self.next_page(connection).await? {
            if !page.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub async fn next_page(
        &mut self,
        connection: &mut Connection,
    ) -> Result<Option<Vec<Vec<u8>>>, Error> {
        let Some(cursor) = self.cursor else { return Ok(None) };
        let scan = cmd("SCAN", &[&decimal(cursor), b"COUNT", &decimal(SCAN_COUNT)]);
        let page = connection.call(scan).await?.tuple().and_then(|[next, keys]| {
            let next = String::from_utf8_lossy(&next.bytes()?).parse::<u64>();
            Ok((next.map_err(|_| Reason::Unreadable)?, keys.strings()?))
        });
        let (next, mut keys) = page.map_err(|error: KeyError| error.during("list keys"))?;
        self.cursor = (next != 0).then_some(next);
        keys.sort_unstable();
        keys.dedup();
        Ok(Some(keys))
    }
}

/// The number of keys in each database that has any. It refuses a server that does not hold all the
/// current data.
pub async fn databases(
    connection: &mut Connection,
    is_cluster: bool,
) -> Result<BTreeMap<u32, u64>, Error> {
    let info = connection.call(cmd("INFO", &[])).await?.bytes();
    let info = info.map_err(|error| error.during("list databases with INFO"))?;
    let mut databases = BTreeMap::new();
    let refuse = |what| Err(Error::Usage(format!("{} {what}", connection.server())));
    for field in String::from_utf8_lossy(&info).lines().filter_map(|it| it.split_once(':')) {
        match field {
            ("cluster_enabled", "1") if !is_cluster => {
                return refuse(
                    "is a node of a cluster, and refuses CLUSTER SLOTS: allow its user that",
                );
            }
            ("redis_mode" | "server_mode", "sentinel") => {
                return refuse("is a Sentinel, which holds no data: name its primary");
            }
            ("master_link_status", "down") => {
                return refuse("is a replica that is out of date: name its primary");
            }
            (name, counts) => {
                let db = name.strip_prefix("db").and_then(|db| db.parse::<u32>().ok());
                let keys = counts.split(',').find_map(|it| it.strip_prefix("keys="));
                databases.extend(db.zip(keys.and_then(|keys| keys.parse::<u64>().ok())));
            }
        }
    }
    // Some proxies leave the databases out of INFO.
    for db in
        (0..sealkv_engine::DATABASES as u32).take(if databases.is_empty() { usize::MAX } else { 0 })
    {
        match connection.select(db).await {
            Err(KeyError::Fatal(error)) => return Err(error),
            Err(KeyError::Failed(Reason::Refused(_, why))) if why.starts_with("ERR") => break,
            // It may have keys, so the refusal must be reported.
            Err(_) => _ = databases.insert(db, 0),
            Ok(()) => databases.extend(Scan::new().has_any(connection).await?.then_some((db, 0))),
        }
    }
    Ok(databases)
}
