//! Copying a large collection's trees. It may pause, so that others are served meanwhile: nothing
//! changes for them until the copy is whole.

use sealkv_btree_index::{Copier, Copies, Forest, Tree};
use sealkv_secure_cache::SecureCache;

use super::Keyspace;
use crate::error::Result;
use crate::key::Key;
use crate::shards::Shards;
use crate::storage::Storage;

/// The work between two pauses: some hundred nodes.
const STEP: usize = 1 << 15;

/// Unfinished copies. Pass it to [`Keyspace::transfer`] again, or else to [`Keyspace::abandon`].
/// A shard is the source of at most one.
pub struct PausedCopy {
    /// The numbers of the two shards.
    from: usize,
    to: usize,
    copies: Copies,
    /// The untrusted memory that they take. Until they are a key's, it is no cause to evict.
    bytes: usize,
}

/// Where a transfer that may pause keeps its progress.
pub type Pause<'a> = Option<&'a mut Option<Box<PausedCopy>>>;

struct Step<'a, 's> {
    keyspace: &'a mut Keyspace<'s>,
    from: usize,
    to: usize,
    /// It pauses when the keyspace's work has reached this.
    limit: Option<usize>,
}

impl Keyspace<'_> {
    /// Copies trees from the shard of `from` to that of `to`. The copies are freed when the command
    /// ends, unless they are marked as saved. Returns none if it has paused.
    pub(crate) fn copy_trees(
        &mut self,
        trees: &[Tree],
        [from, to]: [Key<'_>; 2],
        mut pause: Pause<'_>,
    ) -> Result<Option<Vec<Tree>>> {
        let (from, to) = (self.number_of(from), self.number_of(to));
        let (mut copies, mut bytes) = (Copies::default(), 0);
        if let Some(paused) = pause.as_mut().and_then(|it| it.take()) {
            if self.end_pause(&paused, trees) {
                (copies, bytes) = (paused.copies, paused.bytes);
            } else {
                self.discard(*paused);
                // Starting again in steps might never end.
                pause = None;
            }
        }
        let pause = pause.filter(|_| !self.shard_at(from).storage.forest.has_guard());
        let used = |keyspace: &mut Self| keyspace.shard_at(to).storage.cache.stats().used_bytes;
        let (before, limit) = (used(self), pause.is_some().then(|| self.work() + STEP));
        let outcome = copies.advance(&mut Step { keyspace: self, from, to, limit }, trees);
        if let (Ok(false), Some(pause)) = (outcome, pause) {
            bytes += used(self).saturating_sub(before);
            self.shard_at(from).storage.forest.guard(trees);
            self.shard_at(to).uncounted_bytes += bytes;
            *pause = Some(Box::new(PausedCopy { from, to, copies, bytes }));
            return Ok(None);
        }
        let copies = Vec::from_iter(copies.into_trees());
        self.unsaved_trees.extend(copies.iter().map(|&tree| (to, tree)));
        Ok(outcome.map(|_| Some(copies))?)
    }

    /// Frees unfinished copies. Unless their shards are held, it changes which are.
    pub fn abandon(&mut self, paused: Box<PausedCopy>) {
        let shards = Shards::only(paused.from) | Shards::only(paused.to);
        if !self.held.covers(shards) {
            self.hold(shards);
        }
        self.end_pause(&paused, &[]);
        self.discard(*paused);
    }

    fn discard(&mut self, paused: PausedCopy) {
        let lazy_free = &mut self.shard_at(paused.to).state.lazy_free;
        paused.copies.into_trees().for_each(|tree| lazy_free.push_tree(tree));
    }

    /// Returns whether the copies are of `trees` as they are now.
    fn end_pause(&mut self, paused: &PausedCopy, trees: &[Tree]) -> bool {
        self.shard_at(paused.to).uncounted_bytes -= paused.bytes;
        self.shard_at(paused.from).storage.forest.end_guard(trees)
    }
}

impl Step<'_, '_> {
    fn parts(&mut self, number: usize) -> (&mut Forest, &mut SecureCache) {
        let Storage { forest, cache, .. } = &mut self.keyspace.shard_at(number).storage;
        (forest, cache)
    }
}

impl Copier for Step<'_, '_> {
    fn source(&mut self) -> (&mut Forest, &mut SecureCache) {
        self.parts(self.from)
    }

    fn target(&mut self) -> (&mut Forest, &mut SecureCache) {
        self.parts(self.to)
    }

    fn should_pause(&mut self) -> bool {
        self.limit.is_some_and(|limit| self.keyspace.work() >= limit)
    }
}
