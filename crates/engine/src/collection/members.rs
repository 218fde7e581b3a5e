//! Rows by their member: all of hashes, sets and streams, and look-ups in sorted sets.

use std::ops::{Bound, ControlFlow};

use sealkv_btree_index::{Direction, Entry, Tree};

use super::{Collection, Rows, join};
use crate::batch::Batch;
use crate::effect::{Effect, Op};
use crate::error::{Error, Result};
use crate::keyspace::Keyspace;
use crate::payload::{HASH_LEN, Kind};
use crate::score::Score;
use crate::shard::Shard;
use crate::storage::Storage;
use crate::storage::packed::Packed;

impl Collection<'_> {
    /// Passes the value of `member`, if it is present, to `read`.
    pub fn get<T>(
        &self,
        keyspace: &mut Keyspace<'_>,
        member: &[u8],
        read: impl FnOnce(&[u8]) -> T,
    ) -> Result<Option<T>> {
        self.note_search(keyspace);
        Ok(match &self.rows {
            Rows::Packed(packed) => packed.find(member).map(|row| read(row.value)),
            Rows::Trees(trees) => {
                keyspace.shard(self.key).member(self.kind, trees.main, member)?.value()?.map(read)
            }
        })
    }

    /// The length of the value of `member`, if it is present. The value is not opened.
    #[inline]
    pub fn value_len(&self, keyspace: &mut Keyspace<'_>, member: &[u8]) -> Result<Option<usize>> {
        self.note_search(keyspace);
        Ok(match &self.rows {
            Rows::Packed(packed) => packed.find(member).map(|row| row.value.len()),
            Rows::Trees(trees) => keyspace
                .shard(self.key)
                .member(self.kind, trees.main, member)?
                .item()
                .map(|item| item.value_len()),
        })
    }

    /// Adds a row to a hash, a set or a stream, or replaces its value and keeps any deadline. Returns true if it is new.
    #[inline]
    pub fn put(
        &mut self,
        keyspace: &mut Keyspace<'_>,
        member: &[u8],
        value: &[u8],
    ) -> Result<bool> {
        self.unpack_for(keyspace, |packed| packed.find(member).is_none(), member, value)?;
        self.save_member(keyspace, member)?;
        let is_set = self.kind == Kind::Set;
        let is_new = match &mut self.rows {
            Rows::Packed(packed) => {
                let span = match (packed.find(member), integer(member).filter(|_| is_set)) {
                    (Some(_), _) if is_set => return Ok(false),
                    (Some(row), _) => row.span(),
                    (None, Some(number)) if all_integers(packed) => {
                        packed.gap_before(|row| integer(row.member) > Some(number))
                    }
                    (None, _) => packed.gap_before(|_| false),
                };
                packed.write(span.clone(), member, value);
                span.is_empty()
            }
            Rows::Trees(trees) => {
                let entry = keyspace.shard(self.key).member(self.kind, trees.main, member)?;
                let is_new = !entry.is_present();
                if is_set && !is_new {
                    return Ok(false);
                }
                entry.put(0, [value, &[]])?;
                is_new
            }
        };
        self.note_change(is_new.into(), 0);
        self.journal_change(keyspace, Effect::row(Op::PutRow, member, value));
        Ok(is_new)
    }

    /// Removes `member`, and says whether it was present.
    pub fn remove(&mut self, keyspace: &mut Keyspace<'_>, member: &[u8]) -> Result<bool> {
        self.note_search(keyspace);
        if self.is_timed() {
            self.set_field_deadline(keyspace, member, None)?;
        }
        self.save_member(keyspace, member)?;
        match &mut self.rows {
            Rows::Packed(packed) => {
                let Some(row) = packed.find(member) else { return Ok(false) };
                packed.remove(row.span(), 1);
            }
            Rows::Trees(trees) => {
                let shard = keyspace.shard(self.key);
                let mut entry = shard.member(self.kind, trees.main, member)?;
                let score =
                    if trees.by_score.is_some() { entry.value()?.map(Score::of) } else { None };
                if !entry.remove()? {
                    return Ok(false);
                }
                if let Some((tree, score)) = trees.by_score.zip(score) {
                    shard.scored(tree, score, member)?.remove()?;
                }
            }
        }
        self.note_change(0, 1);
        self.journal_change(keyspace, Effect::row(Op::DropRow, member, &[]));
        Ok(true)
    }

    /// Copies about `count` members from `cursor` on into `batch`, each followed by its value.
    /// Returns the next cursor, or zero at the end. A scan from zero meets every member that is
    /// present throughout.
    pub fn scan(
        &self,
        keyspace: &mut Keyspace<'_>,
        cursor: u64,
        count: usize,
        batch: &mut Batch,
    ) -> Result<u64> {
        let tree = match &self.rows {
            Rows::Packed(packed) => {
                return packed
                    .rows()
                    .try_for_each(|row| batch.push(row.member).and_then(|()| batch.push(row.value)))
                    .map(|()| 0);
            }
            Rows::Trees(trees) => trees.main,
        };
        let Ok(from) = u32::try_from(cursor) else { return Ok(0) };
        let Storage { cache, forest, .. } = &mut keyspace.shard(self.key).storage;
        let ranks =
            forest.ranks(cache, tree, Bound::Included(&from.to_be_bytes()), Bound::Unbounded)?;
        let (mut last, mut next) = (from, 0);
        forest.scan(cache, tree, ranks, Direction::Forward, |item| {
            let hash = item.key_piece(0)?.first_chunk().map_or(0, |&hash| u32::from_be_bytes(hash));
            // A cursor cannot point between members that share a hash.
            if hash != last && (batch.len() >= 2 * count || batch.size() >= super::ranks::BATCH_LEN)
            {
                next = hash;
                return Ok(ControlFlow::Break(()));
            }
            let (key, value, _) = item.parts()?;
            batch.push(&key[HASH_LEN..])?;
            last = hash;
            batch.push(value).map(ControlFlow::Continue)
        })?;
        Ok::<_, Error>(next.into())
    }
}

impl Shard {
    /// Looks `member` up in the main tree of a collection of this kind.
    pub(super) fn member<'a>(
        &'a mut self,
        kind: Kind,
        tree: Tree,
        member: &'a [u8],
    ) -> Result<Entry<'a>> {
        let key = if kind == Kind::Stream {
            member
        } else {
            let hash = self.hashes.members.hash(member) as u32;
            join(&mut self.tree_key, &hash.to_be_bytes(), member)?
        };
        Ok(self.storage.forest.entry(&mut self.storage.cache, tree, key)?)
    }
}

/// The integer that `member` is the plain form of.
pub(super) fn integer(member: &[u8]) -> Option<i64> {
    let plain =
        matches!(member, b"0" | [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..]) && member.len() <= 20;
    str::from_utf8(plain.then_some(member)?).ok()?.parse().ok()
}

/// Whether a set is one that Redis would keep sorted.
pub(super) fn all_integers(packed: &Packed) -> bool {
    packed.rows().all(|row| integer(row.member).is_some())
}
