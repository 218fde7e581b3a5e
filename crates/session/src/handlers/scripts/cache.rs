//! The scripts that `EVALSHA` can name. As in Redis, they do not survive a restart.
//!
//! A script's text can hold secrets, so each user has its own. Only those that a user with every
//! right brings with `SCRIPT LOAD` are for all.

use std::collections::BTreeMap;
use std::sync::Arc;

use sealkv_authority::{User, UserId};
use sealkv_script::{Digest, Source};
use sealkv_sync::lock;

use super::Code;
use crate::handlers::prelude::*;
use crate::limits::CODE_SHARE;

/// The script's user, unless it is for all, and its digest.
type Name = (Option<UserId>, Digest);
/// Whether `SCRIPT LOAD` brought it, and when it was last used. The lowest is forgotten first.
type Priority = (bool, u64);

#[derive(Default)]
pub(super) struct Cache {
    scripts: BTreeMap<Name, (Arc<Code>, Priority)>,
    by_priority: BTreeMap<Priority, Name>,
    uses: u64,
    size: usize,
}

impl Cache {
    pub fn totals(&self) -> (usize, usize) {
        (self.scripts.len(), self.size)
    }

    pub fn has(&self, user: &User, digest: Digest) -> bool {
        self.find(user, digest).is_some()
    }

    /// The user's own, or if it has every right, one that is for all.
    pub fn readable(&self, user: &User, digest: Digest) -> Option<Arc<Code>> {
        let shared = self.scripts.get(&(None, digest)).filter(|_| user.has_every_right());
        shared.or(self.scripts.get(&(Some(user.id()), digest))).map(|(code, _)| code.clone())
    }

    /// Counts as a use.
    pub fn get(&mut self, user: &User, digest: Digest) -> Option<Arc<Code>> {
        self.touch(self.find(user, digest)?, false)
    }

    /// Forgets the user's own scripts, or if it has every right, all.
    pub fn flush(&mut self, user: &User) {
        let goes =
            |_: &Priority, name: &mut Name| user.has_every_right() || name.0 == Some(user.id());
        for (_, name) in Vec::from_iter(self.by_priority.extract_if(.., goes)) {
            self.forget(name);
        }
    }

    fn find(&self, user: &User, digest: Digest) -> Option<Name> {
        [(None, digest), (Some(user.id()), digest)]
            .into_iter()
            .find(|it| self.scripts.contains_key(it))
    }

    fn touch(&mut self, name: Name, is_loaded: bool) -> Option<Arc<Code>> {
        let (code, priority) = self.scripts.get_mut(&name)?;
        self.by_priority.remove(priority);
        self.uses += 1;
        *priority = (priority.0 || is_loaded, self.uses);
        self.by_priority.insert(*priority, name);
        Some(code.clone())
    }

    fn forget(&mut self, name: Name) {
        if let Some((code, priority)) = self.scripts.remove(&name) {
            self.by_priority.remove(&priority);
            self.size -= code.size();
        }
    }
}

/// Keeps a script, and forgets others to make room. Clients load a forgotten one again.
pub(super) fn remember(cx: &Context<'_, '_>, source: Source<'_>, is_loaded: bool) -> Outcome {
    let (cache, most) = (&mut *lock(&cx.shared.scripts.cache), cx.budget().limit() / CODE_SHARE);
    let user = cx.state.user()?;
    let own = (Some(user.id()), source.digest);
    let name = if is_loaded && user.has_every_right() {
        cache.forget(own);
        (None, source.digest)
    } else {
        cache.find(user, source.digest).unwrap_or(own)
    };
    if cache.touch(name, is_loaded).is_some() {
        return Ok(());
    }
    let code = Code::new(cx, source)?;
    let room = most.checked_sub(code.size()).ok_or(ENCLAVE_FULL)?;
    while cache.size > room
        && let Some((_, least)) = cache.by_priority.pop_first()
    {
        cache.forget(least);
    }
    cache.size += code.size();
    cache.scripts.insert(name, (Arc::new(code), (is_loaded, 0)));
    cache.touch(name, is_loaded);
    Ok(())
}
