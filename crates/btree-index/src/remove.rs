//! Removing entries and whole trees, with no need for memory.
//!
//! Underfull nodes are merged and empty ones dropped. Rows are never redistributed between siblings,
//! because a longer separator could split their parent.

use std::ops::Range;

use sealkv_secure_cache::{Error, LargeBlock, SecureCache};

use crate::find::Step;
use crate::node::{Node, flag};
use crate::{Forest, Item, Tree};

impl Forest {
    /// Frees one leaf of a tree, after passing each of its entries to `dispose`, which frees
    /// whatever the value refers to. Returns false once nothing is left, the root included. After
    /// the first call, only this method may be used on the tree.
    ///
    /// If `dispose` fails, the next call starts again with the same entry.
    pub fn destroy_step<E: From<Error>>(
        &mut self,
        cache: &mut SecureCache,
        tree: Tree,
        mut dispose: impl FnMut(&mut Item<'_>) -> Result<(), E>,
    ) -> Result<bool, E> {
        let last_row = |_: &mut _, node: Node<'_>| Ok(node.rows().saturating_sub(1));
        let leaf = self.path.descend(&mut self.pool, cache, tree, last_row)?;
        self.note_change();
        let step = self.path[0];
        for index in (0..step.rows()).rev() {
            let mut item = Item::new(self, cache, leaf, index);
            item.next = index.checked_sub(1);
            dispose(&mut item)?;
            self.remove_row(cache, step.node, index)?;
        }
        self.pool.free(cache, step.node)?;
        for level in 1..self.path.height + 1 {
            let step = self.path[level];
            self.remove_row(cache, step.node, step.index())?;
            if step.index() > 0 {
                return Ok(true);
            }
            self.pool.free(cache, step.node)?;
        }
        Ok(false)
    }

    /// Removes the entries at these ranks, which must exist. Most leave as whole subtrees, each of
    /// which is passed to `detached` and must be destroyed. This needs no memory.
    pub fn remove_ranks(
        &mut self,
        cache: &mut SecureCache,
        tree: Tree,
        mut ranks: Range<u64>,
        mut detached: impl FnMut(Tree),
    ) -> Result<(), Error> {
        while !ranks.is_empty() {
            // The largest subtrees lie in the middle. At the edges, merges would keep undoing them.
            let middle = ranks.start.midpoint(ranks.end);
            self.find_rank(cache, tree, middle)?;
            let room = [middle - ranks.start, ranks.end - middle];
            let Some((level, entries)) = self.highest_within(cache, room)? else {
                self.remove_at_path(cache)?;
                ranks.end -= 1;
                continue;
            };
            self.note_change();
            let subtree = self.path[level].node;
            let nodes = self.nodes_below(cache, subtree, level)?;
            self.count_nodes(cache, nodes.wrapping_neg() as i32)?;
            self.count_entries(cache, level + 1, entries.wrapping_neg() as i32)?;
            self.unlink(cache, level)?;
            self.rebalance(cache, level + 1)?;
            detached(Tree(subtree));
            ranks.end -= u64::from(entries);
        }
        Ok(())
    }

    /// The level and the size of the path's highest subtree that has at most `before` entries before
    /// the path's own, and at most `from` from that on. The root does not count.
    fn highest_within(
        &mut self,
        cache: &mut SecureCache,
        [before, from]: [u64; 2],
    ) -> Result<Option<(u8, u32)>, Error> {
        let (mut offset, mut highest) = (self.path[0].index() as u32, None);
        for level in 0..self.path.height {
            let step = self.path[level + 1];
            let parent = self.pool.read(cache, step.node)?;
            let (entries, earlier) =
                (parent.count(step.index()), parent.entries_before(step.index()));
            if u64::from(offset) > before || u64::from(entries - offset) > from {
                break;
            }
            // The key of its first entry must not be lent to a separator that stays.
            if step.index() > 0 || self.borrower(cache, level + 1)?.is_none() {
                highest = Some((level, entries));
            }
            offset += earlier;
        }
        Ok(highest)
    }

    /// Counts a subtree's nodes, without reading its leaves.
    fn nodes_below(
        &mut self,
        cache: &mut SecureCache,
        top: LargeBlock,
        level: u8,
    ) -> Result<u32, Error> {
        if level == 0 {
            return Ok(1);
        }
        (0..self.pool.read(cache, top)?.rows()).try_fold(1, |nodes, index| {
            let child = self.pool.read(cache, top)?.child(index);
            Ok(nodes + self.nodes_below(cache, child, level - 1)?)
        })
    }

    pub(crate) fn remove_at_path(&mut self, cache: &mut SecureCache) -> Result<(), Error> {
        cache.check()?;
        self.note_change();
        let step = self.path[0];
        let mut leaf = self.pool.edit(cache, step.node)?;
        let cell = leaf.view().cell(step.index());
        let (key, value) = (cell.key_blob(), cell.value_blob());
        leaf.remove(step.index());
        self.values.free(cache, value)?;
        if key.is_some() {
            match if step.index() == 0 { self.borrower(cache, 1)? } else { None } {
                Some(it) => self.pool.edit(cache, it.node)?.set_flags(it.index(), flag::LONG_KEY),
                None => self.keys.free(cache, key)?,
            }
        }
        self.count_entries(cache, 1, -1)?;
        self.rebalance(cache, 0)
    }

    /// Drops or merges the path's nodes that have lost too many rows, from `lowest` up.
    fn rebalance(&mut self, cache: &mut SecureCache, lowest: u8) -> Result<(), Error> {
        for level in lowest..self.path.height {
            let node = self.pool.read(cache, self.path[level].node)?;
            let (rows, weight) = (node.rows(), node.weight());
            if rows == 0 {
                self.pool.free(cache, self.path[level].node)?;
                self.unlink(cache, level)?;
            } else if weight >= self.shape.room / 3 || !self.merge(cache, level, weight)? {
                return Ok(());
            }
            self.count_nodes(cache, -1)?;
        }
        self.lower_root(cache)
    }

    /// The nearest separator on the path, from `lowest` up, if it borrows its key.
    pub(crate) fn borrower(
        &mut self,
        cache: &mut SecureCache,
        lowest: u8,
    ) -> Result<Option<Step>, Error> {
        let mut steps = (lowest..self.path.height + 1).map(|level| self.path[level]);
        let Some(step) = steps.find(|step| step.index() > 0) else { return Ok(None) };
        let flags = self.pool.read(cache, step.node)?.flags(step.index());
        Ok((flags & flag::BORROWED != 0).then_some(step))
    }

    /// Takes the path's node at `level` out of its parent.
    fn unlink(&mut self, cache: &mut SecureCache, level: u8) -> Result<(), Error> {
        let step = self.path[level + 1];
        if step.index() > 0 || step.rows() == 1 {
            return self.remove_row(cache, step.node, step.index());
        }
        // The second child becomes the first, and so loses its separator.
        let mut parent = self.pool.edit(cache, step.node)?;
        parent.set_child(0, parent.view().child(1));
        parent.set_count(0, parent.view().count(1));
        self.remove_row(cache, step.node, 1)
    }

    /// Joins the path's node at `level`, which has `weight`, with a sibling, if the two fit a node.
    fn merge(&mut self, cache: &mut SecureCache, level: u8, weight: usize) -> Result<bool, Error> {
        let step = self.path[level + 1];
        let siblings = [step.index().wrapping_sub(1), step.index() + 1];
        for index in siblings.into_iter().filter(|&index| index < step.rows()) {
            let (parent, second) = (self.pool.read(cache, step.node)?, index.max(step.index()));
            let sibling = parent.child(index);
            let separator = if level > 0 { parent.cell(second).separator_weight() } else { 0 };
            if weight + separator + self.pool.read(cache, sibling)?.weight() <= self.shape.room {
                self.merge_children(cache, step.node, second)?;
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Moves the rows of `parent`'s child `second` into the child before it.
    fn merge_children(
        &mut self,
        cache: &mut SecureCache,
        parent: LargeBlock,
        second: usize,
    ) -> Result<(), Error> {
        let mut node = self.pool.edit(cache, parent)?;
        let view = node.view();
        let (left, right, are_leaves) =
            (view.child(second - 1), view.child(second), view.level() == 1);
        node.set_count(second - 1, view.count(second - 1) + view.count(second));

        let mut draft = self.drafts.pop().unwrap_or_default();
        draft.load(self.pool.read(cache, left)?);
        if are_leaves {
            self.remove_row(cache, parent, second)?;
        } else {
            // The separator moves down, to the row that had none.
            let mut node = self.pool.edit(cache, parent)?;
            draft.append(node.view(), second..second + 1);
            node.remove(second);
            let node = self.pool.read(cache, right)?;
            draft.set_child(draft.rows() - 1, node.child(0).to_bits(), node.count(0));
        }
        let node = self.pool.read(cache, right)?;
        draft.append(node, usize::from(!are_leaves)..node.rows());
        self.pool.free(cache, right)?;
        draft.write(&self.shape, 0..draft.rows(), self.pool.overwrite(cache, left)?);
        self.drafts.push(draft);
        Ok(())
    }

    /// While the root has one child, takes over that child's rows.
    fn lower_root(&mut self, cache: &mut SecureCache) -> Result<(), Error> {
        loop {
            let root = self.pool.read(cache, self.path.root())?;
            if root.level() == 0 || root.rows() > 1 {
                return Ok(());
            }
            let (child, mut draft) = (root.child(0), self.drafts.pop().unwrap_or_default());
            draft.load(self.pool.read(cache, child)?);
            self.pool.free(cache, child)?;
            draft.write(&self.shape, 0..draft.rows(), self.pool.edit(cache, self.path.root())?);
            self.drafts.push(draft);
            self.count_nodes(cache, -1)?;
        }
    }

    /// Removes a row, and frees the blobs that it owns.
    fn remove_row(
        &mut self,
        cache: &mut SecureCache,
        name: LargeBlock,
        index: usize,
    ) -> Result<(), Error> {
        let mut node = self.pool.edit(cache, name)?;
        let cell = node.view().cell(index);
        let (key, value) = (cell.own_key_blob(), cell.value_blob());
        node.remove(index);
        self.keys.free(cache, key)?;
        self.values.free(cache, value)
    }
}
