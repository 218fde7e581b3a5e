//! Hashes, lists, sets, sorted sets and streams.
//!
//! Each is a sequence of rows, and a row is a member and a value. A small collection is [`Packed`]
//! into its key's payload. A large one lies in trees, and the payload holds only their handles:
//!
//! | Kind | A tree's key | Its value |
//! |---|---|---|
//! | hash, set | 4 bytes of the member's keyed hash, then the member | the value |
//! | sorted set | the same | the score |
//! | and in its second tree | the score, then the member | nothing |
//! | a hash's `timers`, if any | a deadline, then the field | nothing |
//! | and after those | `BY_FIELD`, the field's hash, then the field | the deadline |
//! | list | nothing | the element |
//! | [`stream`], never packed | the member | the value |
//!
//! The hash gives scans a cursor that needs no state, and hides the order of members from the host.

mod changes;
mod list;
mod members;
mod ranks;
mod sorted;
pub mod stream;
mod timers;
mod undo;

use sealkv_authority::UnixMillis;
use sealkv_btree_index::Tree;
use sealkv_secure_cache::Need;

use crate::error::{Error, Result};
use crate::key::Key;
use crate::keyspace::Keyspace;
use crate::payload::{Head, Kind, Layout};
use crate::score::Score;
use crate::shard::entry::New;
use crate::storage::Storage;
use crate::storage::packed::Packed;
use changes::Changes;
pub(crate) use timers::FIELDS_PER_STEP;

/// Redis's bounds for its own compact forms. Within them, rows keep the order that they have there.
const PACKED_ROWS: usize = 128;
const PACKED_INTEGERS: usize = 512;
const PACKED_ITEM_LEN: usize = 64;
/// Longer items are packed too while the whole is this small, since a tree would take more.
const SMALL_BODY_LEN: usize = 4 << 10;
/// What goes before a member in a tree's key, at most.
const PREFIX_LEN: usize = 8;

/// A key's collection, open for one command. Its shard must stay held, and changes take effect only
/// once it is saved.
///
/// One change either happens or fails whole. Before several, call [`Self::reserve`].
pub struct Collection<'k> {
    key: Key<'k>,
    kind: Kind,
    pub(crate) deadline: Option<UnixMillis>,
    rows: Rows,
    len: usize,
    /// If the trees are the key's own, changes to them are made in place. Otherwise all changes are
    /// to a copy, which is dropped unless it is saved.
    changes: Changes,
    changed: bool,
}

enum Rows {
    Packed(Packed),
    Trees(Trees),
}

#[derive(Clone, Copy)]
struct Trees {
    main: Tree,
    by_score: Option<Tree>,
    timers: Option<Tree>,
}

impl Trees {
    /// The one whose order gives ranks.
    fn ranked(self) -> Tree {
        self.by_score.unwrap_or(self.main)
    }

    fn all(self) -> impl Iterator<Item = Tree> {
        std::iter::once(self.main).chain(self.by_score).chain(self.timers)
    }
}

impl Keyspace<'_> {
    /// The collection at `key`, which must be of one of these kinds. If there is none, it is an
    /// empty one of the first.
    #[inline(always)]
    pub fn collection<'k>(&mut self, key: Key<'k>, kinds: &[Kind]) -> Result<Collection<'k>> {
        let collection = self.open_collection(key, kinds)?;
        if collection.is_timed() {
            self.without_expired_fields(collection, kinds)
        } else {
            Ok(collection)
        }
    }

    /// The same, with any fields that have expired.
    #[inline(always)]
    fn open_collection<'k>(&mut self, key: Key<'k>, kinds: &[Kind]) -> Result<Collection<'k>> {
        let entry = self.entry(key)?;
        let Some(Head { layout, deadline, is_timed }) = entry.head else {
            let changes = Changes::Pending(Vec::new());
            return Ok(Collection { changed: false, changes, ..Collection::new(key, kinds[0]) });
        };
        let (rows, len) = match layout {
            Layout::Packed(kind) if kinds.contains(&kind) => {
                let packed = Packed::from_body(entry.body());
                let len = packed.len();
                (Rows::Packed(packed), len)
            }
            Layout::Trees(kind) if kinds.contains(&kind) => {
                let roots = entry.body().as_chunks().0;
                let second = roots.get(1).copied().map(Tree::from_bytes);
                let trees = Trees {
                    main: Tree::from_bytes(roots[0]),
                    by_score: second.filter(|_| !is_timed),
                    timers: second.filter(|_| is_timed),
                };
                let Storage { cache, forest, .. } = &mut self.shard(key).storage;
                (Rows::Trees(trees), forest.len(cache, trees.main)? as usize)
            }
            _ => return Err(Error::WrongKind),
        };
        Ok(Collection {
            key,
            kind: layout.kind(),
            deadline,
            changes: match rows {
                Rows::Packed(_) => Changes::Pending(Vec::new()),
                Rows::Trees(_) => Changes::InPlace(None),
            },
            rows,
            len,
            changed: false,
        })
    }
}

impl<'k> Collection<'k> {
    /// An empty collection. Saving it replaces whatever `key` holds.
    pub fn new(key: Key<'k>, kind: Kind) -> Self {
        Self {
            key,
            kind,
            deadline: None,
            rows: Rows::Packed(Packed::EMPTY),
            len: 0,
            changes: Changes::Whole,
            changed: true,
        }
    }

    /// Its kind.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has none, as when the key is missing.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether it is a hash in which some field has, or has had, a deadline.
    pub fn is_timed(&self) -> bool {
        self.timers().is_some()
    }

    fn timers(&self) -> Option<Tree> {
        if let Rows::Trees(trees) = &self.rows { trees.timers } else { None }
    }

    /// Whether saving it would change anything.
    pub fn is_changed(&self) -> bool {
        self.changed
    }

    /// Sets aside memory, so that adding or replacing rows with these lengths of member and value
    /// cannot fail while the shard is held.
    #[inline]
    pub fn reserve(
        &mut self,
        keyspace: &mut Keyspace<'_>,
        lens: impl ExactSizeIterator<Item = (usize, usize)> + Clone,
    ) -> Result<()> {
        let (true, 2.., Rows::Trees(trees)) = (self.in_place(), lens.len(), &self.rows) else {
            return Ok(());
        };
        let (trees, mut need) = (*trees, Need::default());
        let is_list = self.kind == Kind::List;
        if !is_list {
            self.reserve_for_removal(keyspace, lens.clone().map(|(member, _)| member))?;
        }
        let Storage { cache, forest, .. } = &mut keyspace.shard(self.key).storage;
        let rows = lens.clone().map(|(member, value)| {
            if is_list { (0, member) } else { (self.kind.hash_len() + member, value) }
        });
        forest.need_for_puts(cache, &mut need, Some(trees.main), rows)?;
        if trees.by_score.is_some() {
            forest.need_for_puts(
                cache,
                &mut need,
                trees.by_score,
                lens.map(|(member, _)| (Score::LEN + member, 0)),
            )?;
        }
        Ok(cache.reserve(&need)?)
    }

    /// Sets aside memory for removing members of these lengths, which takes only enclave memory.
    pub fn reserve_for_removal(
        &self,
        keyspace: &mut Keyspace<'_>,
        lens: impl Iterator<Item = usize>,
    ) -> Result<()> {
        let tree_key = &mut keyspace.shard(self.key).tree_key;
        tree_key.truncate(0);
        Ok(tree_key.reserve(if self.in_place() {
            PREFIX_LEN + lens.max().unwrap_or(0)
        } else {
            0
        })?)
    }

    /// Saves the changes. An empty collection is removed. Out of memory, nothing changes, and after
    /// removals alone that cannot happen.
    #[inline]
    pub fn save(self, keyspace: &mut Keyspace<'_>) -> Result<()> {
        match &self.rows {
            _ if !self.changed => {}
            _ if self.len == 0 => _ = keyspace.entry(self.key)?.remove()?,
            _ if self.in_place() => keyspace.shard(self.key).state.touch(self.key),
            _ => self.put_value(keyspace).and_then(|()| self.journal_saved(keyspace))?,
        }
        Ok(())
    }

    /// Makes a copy the key's value, and leaves the journal to the caller.
    #[inline]
    fn put_value(&self, keyspace: &mut Keyspace<'_>) -> Result<()> {
        let (entry, head) = (keyspace.entry(self.key)?, |layout| Head {
            layout,
            deadline: self.deadline,
            is_timed: self.is_timed(),
        });
        match &self.rows {
            Rows::Packed(packed) => {
                entry.put(head(Layout::Packed(self.kind)), packed.body(), New::Own)?
            }
            Rows::Trees(trees) => {
                let body: Vec<_> = trees.all().flat_map(Tree::to_bytes).collect();
                entry.put(head(Layout::Trees(self.kind)), &body, New::Own)?;
                trees.all().for_each(|tree| keyspace.mark_tree_saved(self.key, tree));
            }
        }
        Ok(())
    }

    /// What `OBJECT ENCODING` replies: the name of the closest Redis encoding.
    pub fn encoding(&self) -> &'static str {
        let compact = |packed: &Packed| {
            packed.rows().all(|row| row.member.len().max(row.value.len()) <= PACKED_ITEM_LEN)
        };
        match (&self.rows, self.kind) {
            (Rows::Packed(packed), Kind::Set) if members::all_integers(packed) => "intset",
            (Rows::Packed(packed), kind) if kind == Kind::List || compact(packed) => "listpack",
            (_, Kind::List) => "quicklist",
            (_, Kind::Stream) => "stream",
            (_, Kind::SortedSet) => "skiplist",
            _ => "hashtable",
        }
    }

    /// Adds a row as its kind would: at the end of a list, or under its member.
    pub fn add(&mut self, keyspace: &mut Keyspace<'_>, member: &[u8], value: &[u8]) -> Result<()> {
        match self.kind {
            Kind::List => self.insert(keyspace, self.len, member),
            Kind::SortedSet => self.set_score(keyspace, member, None, Score::of(value)),
            _ => self.put(keyspace, member, value).map(drop),
        }
    }

    /// Moves the rows into trees if one more, of this member and value, may not be packed.
    #[inline]
    fn unpack_for(
        &mut self,
        keyspace: &mut Keyspace<'_>,
        is_new: impl FnOnce(&Packed) -> bool,
        member: &[u8],
        value: &[u8],
    ) -> Result<()> {
        self.note_search(keyspace);
        let Rows::Packed(packed) = &self.rows else { return Ok(()) };
        let short = member.len().max(value.len()) <= PACKED_ITEM_LEN
            || packed.body().len() + member.len() + value.len() <= SMALL_BODY_LEN;
        let integers = || {
            self.kind == Kind::Set
                && self.len < PACKED_INTEGERS
                && members::integer(member).is_some()
                && members::all_integers(packed)
        };
        let packs = short && self.kind != Kind::Stream;
        if packs && (self.len < PACKED_ROWS || !is_new(packed) || integers()) {
            Ok(())
        } else {
            self.unpack(keyspace)
        }
    }

    #[cold]
    fn unpack(&mut self, keyspace: &mut Keyspace<'_>) -> Result<()> {
        let main = keyspace.create_tree(self.key)?;
        let by_score =
            (self.kind == Kind::SortedSet).then(|| keyspace.create_tree(self.key)).transpose()?;
        let mut large = Self {
            deadline: self.deadline,
            rows: Rows::Trees(Trees { main, by_score, timers: None }),
            ..Self::new(self.key, self.kind)
        };
        if let Rows::Packed(packed) = &self.rows {
            packed.rows().try_for_each(|row| large.add(keyspace, row.member, row.value))?;
        }
        *self = large;
        Ok(())
    }

    /// Counts a pass over packed rows as work. Trees count their own.
    fn note_search(&self, keyspace: &mut Keyspace<'_>) {
        if matches!(self.rows, Rows::Packed(_)) {
            keyspace.note_work(self.len);
        }
    }

    fn note_change(&mut self, added: usize, removed: usize) {
        (self.len, self.changed) = (self.len + added - removed, true);
    }
}

/// A tree's key: `prefix`, then `member`.
fn join<'a>(
    tree_key: &'a mut sealkv_budget::Buffer,
    prefix: &[u8],
    member: &[u8],
) -> Result<&'a [u8]> {
    tree_key.truncate(0);
    tree_key.reserve(PREFIX_LEN + member.len())?;
    tree_key.extend(prefix)?;
    tree_key.extend(member)?;
    Ok(tree_key)
}
