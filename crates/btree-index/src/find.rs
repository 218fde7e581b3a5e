//! Going down a tree, by key or by rank.

use std::ops::{Bound, Index, Range};

use sealkv_secure_cache::{Error, LargeBlock, SecureCache};

use crate::node::{Node, Probe};
use crate::pool::{Frame, Pool};
use crate::{Entry, Forest, Item, Tree};

/// The nodes from a root to a leaf, by level, and the row taken in each.
pub(crate) struct Path {
    steps: [Step; 256],
    /// The root's level.
    pub height: u8,
}

#[derive(Clone, Copy)]
pub(crate) struct Step {
    pub node: LargeBlock,
    /// The frame that held the node. It may have been evicted since.
    pub frame: Frame,
    index: u16,
    rows: u16,
}

impl Step {
    pub fn index(self) -> usize {
        self.index.into()
    }

    pub fn rows(self) -> usize {
        self.rows.into()
    }
}

impl Path {
    pub fn new() -> Self {
        let unused =
            Step { node: LargeBlock::from_bits(1), frame: Frame::default(), index: 0, rows: 0 };
        Self { steps: [unused; _], height: 0 }
    }

    pub fn root(&self) -> LargeBlock {
        self[self.height].node
    }

    /// Whether it leads to before the first entry.
    pub fn is_at_start(&self) -> bool {
        (0..=self.height).all(|level| self[level].index == 0)
    }

    /// Whether it leads to after the last entry.
    pub fn is_at_end(&self) -> bool {
        (0..=self.height).all(|level| self[level].index + u16::from(level > 0) == self[level].rows)
    }

    /// Follows the rows that `choose` picks, and returns the leaf.
    #[inline]
    pub fn descend(
        &mut self,
        pool: &mut Pool,
        cache: &mut SecureCache,
        Tree(mut name): Tree,
        mut choose: impl FnMut(&mut SecureCache, Node<'_>) -> Result<usize, Error>,
    ) -> Result<Frame, Error> {
        cache.check()?;
        self.height = 0;
        loop {
            let (frame, node) = pool.visit(cache, name)?;
            let index = choose(cache, node)?;
            self.height = self.height.max(node.level());
            self.steps[usize::from(node.level())] =
                Step { node: name, frame, index: index as u16, rows: node.rows() as u16 };
            if node.level() == 0 {
                return Ok(frame);
            }
            name = node.child(index);
        }
    }
}

impl Index<u8> for Path {
    type Output = Step;

    fn index(&self, level: u8) -> &Step {
        &self.steps[usize::from(level)]
    }
}

impl Forest {
    /// Looks a key up, to read, write or remove it.
    pub fn entry<'a>(
        &'a mut self,
        cache: &'a mut SecureCache,
        tree: Tree,
        key: &'a [u8],
    ) -> Result<Entry<'a>, Error> {
        let (leaf, found) = self.find_key(cache, tree, key)?;
        let index = self.path[0].index();
        Ok(Entry::new(Item::new(self, cache, leaf, index), found, key))
    }

    /// The entry that has `rank` entries before it, if there are so many.
    pub fn entry_at<'a>(
        &'a mut self,
        cache: &'a mut SecureCache,
        tree: Tree,
        rank: u64,
    ) -> Result<Option<Entry<'a>>, Error> {
        let leaf = self.find_rank(cache, tree, rank)?;
        let step = self.path[0];
        let found = step.index < step.rows;
        Ok(found.then(|| Entry::new(Item::new(self, cache, leaf, step.index()), true, &[])))
    }

    /// The ranks of the keys between two bounds. The range starts at the rank of `min` even if it
    /// is empty.
    pub fn ranks(
        &mut self,
        cache: &mut SecureCache,
        tree: Tree,
        min: Bound<&[u8]>,
        max: Bound<&[u8]>,
    ) -> Result<Range<u64>, Error> {
        let len = self.len(cache, tree)?;
        let mut rank_of = |key, after: bool| {
            let (_, found) = self.find_key(cache, tree, key)?;
            Ok::<_, Error>(self.rank_of_path(cache)? + u64::from(found && after))
        };
        let start = match min {
            Bound::Included(key) => rank_of(key, false)?,
            Bound::Excluded(key) => rank_of(key, true)?,
            Bound::Unbounded => 0,
        };
        let end = match max {
            Bound::Included(key) => rank_of(key, true)?,
            Bound::Excluded(key) => rank_of(key, false)?,
            Bound::Unbounded => len,
        };
        Ok(start..end.max(start))
    }

    /// The number of entries before the path's end.
    pub(crate) fn rank_of_path(&mut self, cache: &mut SecureCache) -> Result<u64, Error> {
        let mut rank = self.path[0].index as u64;
        for level in 1..self.path.height + 1 {
            let step = self.path[level];
            rank += u64::from(self.pool.read(cache, step.node)?.entries_before(step.index()));
        }
        Ok(rank)
    }

    /// Sets the path to where `key` is or would be, and says whether it is there.
    pub(crate) fn find_key(
        &mut self,
        cache: &mut SecureCache,
        tree: Tree,
        key: &[u8],
    ) -> Result<(Frame, bool), Error> {
        let (probe, mut found) = (Probe::new(&self.shape, key), false);
        let Self { pool, path, keys, .. } = self;
        let leaf = path.descend(pool, cache, tree, |cache, node| {
            let index;
            (index, found) = node.search(&probe, |blob| keys.compare(cache, blob, key))?;
            Ok(index - usize::from(node.level() > 0 && !found))
        })?;
        Ok((leaf, found))
    }

    /// Sets the path to the entry at `rank`, or if there is none, to after the last.
    pub(crate) fn find_rank(
        &mut self,
        cache: &mut SecureCache,
        tree: Tree,
        rank: u64,
    ) -> Result<Frame, Error> {
        let mut rank = u32::try_from(rank).unwrap_or(u32::MAX);
        self.path.descend(&mut self.pool, cache, tree, |_, node| {
            if node.level() == 0 {
                return Ok(node.rows().min(rank as usize));
            }
            let index;
            (index, rank) = node.select(rank);
            Ok(index)
        })
    }
}
