//! Copying a tree node by node, within a forest or to another.

use sealkv_secure_cache::{Error, LargeBlock, SecureCache};

use crate::blob::{Blob, PIECE_LEN, free_listed};
use crate::node::{NodeMut, flag};
use crate::{Forest, Tree};

/// Where a tree is copied from and to. The two may be the same, so they are lent one at a time.
pub trait Copier {
    /// What holds the tree.
    fn source(&mut self) -> (&mut Forest, &mut SecureCache);
    /// What will hold its copy. Its nodes must be of the same size.
    fn target(&mut self) -> (&mut Forest, &mut SecureCache);
    /// Takes a part of a copy that has failed, which must be destroyed.
    fn abandon(&mut self, part: Tree);
}

impl Tree {
    /// A tree with the same entries. Their values must refer to no other storage.
    pub fn copy(self, copier: &mut impl Copier) -> Result<Self, Error> {
        copier.source().1.check()?;
        copy_subtree(copier, self.0).map(|(root, _)| Self(root))
    }
}

/// Returns the copy, and the blob of its first entry's key, which a separator may borrow.
fn copy_subtree(
    copier: &mut impl Copier,
    top: LargeBlock,
) -> Result<(LargeBlock, Option<Blob>), Error> {
    let (forest, cache) = copier.source();
    let mut bytes = forest.pool.read(cache, top)?.bytes().to_vec();
    let name = copier.target().1.allocate_large(bytes.len())?;
    let (mut node, mut first_key) = (NodeMut(&mut bytes), None);
    let rows = node.view().rows();
    let failure = (0..rows).find_map(|index| match copy_row(copier, &mut node, index) {
        Ok(key) => {
            first_key = if index == 0 { key } else { first_key };
            None
        }
        Err(error) => Some((index, error)),
    });
    // The rows that were not copied still name the source's storage.
    match failure {
        Some((0, _)) => node.clear(),
        Some((failed, _)) => (failed..rows).rev().for_each(|index| node.remove(index)),
        None => {}
    }
    copier.target().1.write_large(name, &mut bytes)?;
    let Some((_, error)) = failure else { return Ok((name, first_key)) };
    copier.abandon(Tree(name));
    Err(error)
}

/// Copies all that a row names, or nothing. Returns the blob of the first key in or below it.
#[inline]
fn copy_row(
    copier: &mut impl Copier,
    node: &mut NodeMut<'_>,
    index: usize,
) -> Result<Option<Blob>, Error> {
    let (view, flags) = (node.view(), node.view().flags(index));
    if view.level() == 0 && flags & (flag::LONG_KEY | flag::LONG_VALUE) == 0 {
        return Ok(None);
    }
    let (key, value) = (view.cell(index).own_key_blob(), view.cell(index).value_blob());
    let key = key.map(|key| copy_blob(copier, key)).transpose()?;
    let first_key = match value {
        Some(value) => {
            copy_blob(copier, value).map(|it| node.set_value_blob(index, it)).map(|()| key)
        }
        None if view.level() == 0 => Ok(key),
        None => copy_subtree(copier, view.child(index)).map(|(child, first_key)| {
            node.set_child(index, child);
            first_key
        }),
    };
    let first_key = first_key.or_else(|error| {
        let (forest, cache) = copier.target();
        forest.keys.free(cache, key).and(Err(error))
    })?;
    if let Some(key) = if flags & flag::BORROWED != 0 { first_key } else { key } {
        node.set_key_blob(index, key);
    }
    Ok(first_key)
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
