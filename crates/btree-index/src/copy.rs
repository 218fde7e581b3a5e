//! Copying trees node by node, within a forest or to another, at once or in steps.

use sealkv_secure_cache::{Error, LargeBlock, SecureCache};

use crate::blob::{Blob, PIECE_LEN, free_listed};
use crate::node::{NodeMut, flag};
use crate::{Forest, Tree};

/// Where trees are copied from and to. The two may be the same, so they are lent one at a time.
pub trait Copier {
    /// What holds the trees.
    fn source(&mut self) -> (&mut Forest, &mut SecureCache);
    /// What will hold their copies. Its nodes must be of the same size.
    fn target(&mut self) -> (&mut Forest, &mut SecureCache);
    /// Whether to stop for now. It is asked before each node that is not yet begun.
    fn should_pause(&mut self) -> bool;
}

/// Copies of some trees, as far as they are made. Their values must refer to no other storage.
#[derive(Default)]
pub struct Copies {
    /// The subtrees that are whole, in order. A parent takes the place of its children.
    made: Vec<Subtree>,
}

struct Subtree {
    source: LargeBlock,
    copy: LargeBlock,
    /// The blob of the copy's first key, which a separator may borrow.
    first_key: Option<Blob>,
}

/// Trees that are being copied in steps, and whether any has changed since that began.
pub(crate) struct Guard {
    trees: Vec<Tree>,
    is_broken: bool,
}

impl Copies {
    /// Goes on, and returns whether all of `trees` are copied. They must be as they were at the first
    /// call: see [`Forest::guard`].
    pub fn advance(&mut self, copier: &mut impl Copier, trees: &[Tree]) -> Result<bool, Error> {
        copier.source().1.check()?;
        for (at, tree) in trees.iter().enumerate() {
            if !self.copy_subtree(copier, tree.0, at)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The copies, or if they are unfinished, parts that must be destroyed.
    pub fn into_trees(self) -> impl Iterator<Item = Tree> {
        self.made.into_iter().map(|subtree| Tree(subtree.copy))
    }

    /// Has `made[at]` be the copy of `top`, unless it pauses first.
    fn copy_subtree(
        &mut self,
        copier: &mut impl Copier,
        top: LargeBlock,
        at: usize,
    ) -> Result<bool, Error> {
        if self.made.get(at).is_some_and(|made| made.source == top) {
            return Ok(true);
        } else if self.made.len() == at && copier.should_pause() {
            return Ok(false);
        }
        let (forest, cache) = copier.source();
        let mut bytes = forest.pool.read(cache, top)?.bytes().to_vec();
        let mut node = NodeMut(&mut bytes);
        for index in 0..if node.view().level() > 0 { node.view().rows() } else { 0 } {
            if !self.copy_subtree(copier, node.view().child(index), at + index)? {
                return Ok(false);
            }
            node.set_child(index, self.made[at + index].copy);
        }
        let (children, mut blobs) = (&self.made[at..], Vec::new());
        let copy = copy_blobs(copier, &mut node, children, &mut blobs)
            .and_then(|()| copier.target().1.allocate_large(node.0.len()))
            .or_else(|error| {
                let (forest, cache) = copier.target();
                blobs
                    .into_iter()
                    .try_for_each(|it| forest.values.free(cache, Some(it)))
                    .and(Err(error))
            })?;
        let first_key = match children.first() {
            Some(child) => child.first_key,
            None => (node.view().rows() > 0).then(|| node.view().cell(0).key_blob()).flatten(),
        };
        copier.target().1.write_large(copy, &mut bytes)?;
        self.made.truncate(at);
        self.made.push(Subtree { source: top, copy, first_key });
        Ok(true)
    }
}

impl Forest {
    /// Begins to notice any change to these trees. Only one set is guarded at a time.
    pub fn guard(&mut self, trees: &[Tree]) {
        self.guard = Some(Guard { trees: trees.into(), is_broken: false });
    }

    /// Whether some trees are guarded.
    pub fn has_guard(&self) -> bool {
        self.guard.is_some()
    }

    /// Ends the guard. Returns whether it was on these very trees, and none has changed.
    pub fn end_guard(&mut self, trees: &[Tree]) -> bool {
        self.guard.take().is_some_and(|guard| !guard.is_broken && guard.trees == trees)
    }

    /// Notes that the path's tree is about to change.
    pub(crate) fn note_change(&mut self) {
        if let Some(guard) = &mut self.guard {
            guard.is_broken |= guard.trees.contains(&Tree(self.path.root()));
        }
    }
}

/// Has `node` name copies of its blobs, and notes each in `blobs`.
fn copy_blobs(
    copier: &mut impl Copier,
    node: &mut NodeMut<'_>,
    children: &[Subtree],
    blobs: &mut Vec<Blob>,
) -> Result<(), Error> {
    let mut copy = |blob| copy_blob(copier, blob).inspect(|&copy| blobs.push(copy));
    for index in 0..node.view().rows() {
        if node.view().flags(index) & (flag::LONG_KEY | flag::LONG_VALUE) == 0 {
            continue;
        }
        let cell = node.view().cell(index);
        let (key, value) = (cell.own_key_blob(), cell.value_blob());
        if cell.flags & flag::BORROWED != 0 {
            let lent = children.get(index).and_then(|child| child.first_key);
            node.set_key_blob(index, lent.expect("its first entry lends it"));
        } else if let Some(key) = key {
            node.set_key_blob(index, copy(key)?);
        }
        if let Some(value) = value {
            node.set_value_blob(index, copy(value)?);
        }
    }
    Ok(())
}

/// Out of memory, it keeps nothing.
fn copy_blob(copier: &mut impl Copier, blob: Blob) -> Result<Blob, Error> {
    fn copy_piece(copier: &mut impl Copier, blob: Blob, number: usize) -> Result<Blob, Error> {
        let (forest, cache) = copier.source();
        let piece = forest.values.piece(cache, blob, number)?.to_vec();
        Blob::write(copier.target().1, [&piece, &[]])
    }
    if !blob.has_pieces() {
        return copy_piece(copier, blob, 0);
    }
    let mut list = Vec::new();
    (0..blob.len().div_ceil(PIECE_LEN))
        .try_for_each(|number| {
            copy_piece(copier, blob, number).map(|it| list.extend(it.to_bytes()))
        })
        .and_then(|()| Blob::write(copier.target().1, [&list, &[]]))
        .map(|listed| Blob::new(listed.handle(), blob.len()))
        .or_else(|error| free_listed(copier.target().1, &list).and(Err(error)))
}
