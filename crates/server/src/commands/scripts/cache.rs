//! The scripts that `EVALSHA` can name. As in Redis, they do not survive a restart.

use std::collections::BTreeMap;
use std::sync::Arc;

use sealkv_engine::lock;
use sealkv_script::{Digest, Source};

use super::Code;
use crate::commands::prelude::*;
use crate::limits::CODE_SHARE;

/// Whether `SCRIPT LOAD` brought it, and when it was last used. The lowest is forgotten first.
type Worth = (bool, u64);

#[derive(Default)]
pub(super) struct Cache {
    scripts: BTreeMap<Digest, (Arc<Code>, Worth)>,
    by_worth: BTreeMap<Worth, Digest>,
    uses: u64,
    size: usize,
}

impl Cache {
    pub fn totals(&self) -> (usize, usize) {
        (self.scripts.len(), self.size)
    }

    pub fn has(&self, digest: Digest) -> bool {
        self.scripts.contains_key(&digest)
    }

    /// Counts as a use.
    pub fn get(&mut self, digest: Digest, is_loaded: bool) -> Option<Arc<Code>> {
        let (code, worth) = self.scripts.get_mut(&digest)?;
        self.by_worth.remove(worth);
        self.uses += 1;
        *worth = (worth.0 || is_loaded, self.uses);
        self.by_worth.insert(*worth, digest);
        Some(code.clone())
    }
}

/// Keeps a script, and forgets others to make room. Clients load a forgotten one again.
pub(super) fn remember(call: &Call<'_, '_>, source: Source<'_>, is_loaded: bool) -> Outcome {
    let (cache, most) =
        (&mut *lock(&call.server.scripts.cache), call.budget().limit() / CODE_SHARE);
    if cache.get(source.digest, is_loaded).is_some() {
        return Ok(());
    }
    let code = Code::new(call, source)?;
    let room = most.checked_sub(code.size()).ok_or(ENCLAVE_FULL)?;
    while cache.size > room
        && let Some((_, digest)) = cache.by_worth.pop_first()
    {
        cache.size -= cache.scripts.remove(&digest).map_or(0, |(code, _)| code.size());
    }
    cache.size += code.size();
    cache.scripts.insert(source.digest, (Arc::new(code), (is_loaded, 0)));
    cache.get(source.digest, is_loaded);
    Ok(())
}
