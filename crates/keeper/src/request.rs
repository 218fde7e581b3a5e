//! How `sealkv failover` and `sealkv rebalance` reach the keeper: a file in the owner's folder.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use sealkv_policy::slots::Move;
use serde::{Deserialize, Serialize};

const NAME: &str = "request.json";

/// What the owner asks of a running keeper.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// Another primary.
    Failover(FailoverRequest),
    /// A move, which is void unless the slots are still of this version.
    Move(u64, Move),
}

/// The owner's wish for another primary.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FailoverRequest {
    /// The epoch of the primary that is to hand over. In any other, the request is void.
    pub epoch: u64,
    /// The `HOST:PORT` of its successor.
    pub to: String,
}

impl Request {
    /// Leaves it for the keeper whose owner's folder this is.
    pub fn leave(&self, folder: &Path) -> io::Result<()> {
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(&serde_json::to_vec(self)?)?;
        Ok(draft.persist(folder.join(NAME)).map(drop)?)
    }

    /// Takes the one that was left there.
    pub fn take(folder: &Path) -> Option<Self> {
        let text = fs::read(folder.join(NAME)).ok()?;
        fs::remove_file(folder.join(NAME)).ok()?;
        serde_json::from_slice(&text).ok()
    }
}
