//! A bucket: a block of eight links, and for the rest, a chain of small overflow parts.
//!
//! A link is 128 bits, little-endian: the item's handle (92), the caller's marks (3), an overflow
//! flag (1) and the key's hash (32). Links are packed from the front, and zero is no link. When
//! more follow, the last link has the overflow flag and names the next overflow part.

use sealkv_secure_cache::{
    BLOCK_LEN, Block, BlockArray, Error, Handle, SecureCache, Slot, UnsealBuffer,
};

const LINK_LEN: usize = 16;
const BLOCK_LINKS: usize = BLOCK_LEN / LINK_LEN;
const OVERFLOW_LINKS: usize = 4;
/// All overflow parts are one size, so an insertion needs at most one slot of a known class.
pub(crate) const OVERFLOW_LEN: usize = OVERFLOW_LINKS * LINK_LEN;

const OVERFLOW_FLAG: u128 = 1 << (Handle::BITS + 3);
const HASH_SHIFT: u32 = 96;

/// Three bits that the caller keeps with a key, and can see in a scan without opening its item.
pub type Marks = u8;

/// A bucket's reference to one key's item.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Link(u128);

impl Link {
    const NONE: Self = Self(0);

    pub(crate) fn new(hash: u32, marks: Marks, item: Handle) -> Self {
        Self(
            u128::from(hash) << HASH_SHIFT | u128::from(marks & 7) << Handle::BITS | item.to_bits(),
        )
    }

    /// The key's hash.
    pub fn hash(self) -> u32 {
        (self.0 >> HASH_SHIFT) as u32
    }

    /// The marks that were stored with the key.
    pub fn marks(self) -> Marks {
        (self.0 >> Handle::BITS) as u8 & 7
    }

    /// The handle of the item.
    pub fn handle(self) -> Handle {
        Handle::from_bits(self.0)
    }

    /// Whether it is a key's link, and has this hash.
    pub(crate) fn matches(self, hash: u32) -> bool {
        self.hash() == hash && self != Self::NONE && !self.is_overflow()
    }

    pub(crate) fn is_overflow(self) -> bool {
        self.0 & OVERFLOW_FLAG != 0
    }
}

/// A bucket in the enclave, with its whole chain.
#[derive(Default)]
pub(crate) struct Bucket {
    pub links: Vec<Link>,
    overflow: Vec<Slot>,
    buffer: UnsealBuffer,
}

impl Bucket {
    pub fn clear(&mut self) {
        self.links.clear();
        self.overflow.clear();
    }

    #[inline]
    pub fn load(
        &mut self,
        cache: &mut SecureCache,
        blocks: &BlockArray,
        number: usize,
    ) -> Result<(), Error> {
        self.clear();
        self.links.extend(links_in(cache.view_block(blocks, number)?));
        while let Some(next) = self.links.pop_if(|link| link.is_overflow()) {
            self.overflow.push(next.handle().slot());
            let part = cache.read_sealed(next.handle(), &mut self.buffer)?;
            self.links.extend(links_in(&part[..OVERFLOW_LEN]));
        }
        Ok(())
    }

    /// The position of one of its links.
    pub fn position_of(&self, link: Link) -> usize {
        self.links.iter().rposition(|&other| other == link).expect("it was found there")
    }

    /// Allocates what one more link needs, so that [`Self::store`] cannot run out of memory.
    pub fn make_room(&mut self, cache: &mut SecureCache) -> Result<(), Error> {
        if overflow_for(self.links.len() + 1) > self.overflow.len() {
            self.overflow.push(cache.allocate(OVERFLOW_LEN)?);
        }
        Ok(())
    }

    /// Seals the chain from its tail, since each part holds the handle of the next.
    #[inline]
    pub fn store(
        &mut self,
        cache: &mut SecureCache,
        blocks: &BlockArray,
        number: usize,
    ) -> Result<(), Error> {
        self.trim_overflow(cache, overflow_for(self.links.len()))?;
        let (mut links, mut next) = (&self.links[..], None);
        for (depth, &slot) in self.overflow.iter().enumerate().rev() {
            let (before, own) = links.split_at(BLOCK_LINKS - 1 + depth * (OVERFLOW_LINKS - 1));
            let part = cache.write_sealed(slot, &[&encode::<OVERFLOW_LEN>(own, next)])?;
            (links, next) = (before, Some(Link(OVERFLOW_FLAG | part.to_bits())));
        }
        cache.write_block(blocks, number, &encode(links, next))
    }

    /// Takes other slots for the overflow parts that lie in sparse pages. If it returns true, the
    /// bucket must be stored.
    pub fn move_overflow(&mut self, cache: &mut SecureCache) -> Result<bool, Error> {
        let mut has_moved = false;
        for slot in &mut self.overflow {
            if cache.should_move(*slot) {
                let new = cache.allocate(OVERFLOW_LEN)?;
                cache.free(std::mem::replace(slot, new))?;
                has_moved = true;
            }
        }
        Ok(has_moved)
    }

    /// Moves the links whose hash has `bit` set to `other`. Two halves never need more overflow
    /// parts than the whole had.
    pub fn split_into(&mut self, other: &mut Self, bit: u32) {
        other.clear();
        other.links.extend(self.links.extract_if(.., |link| link.hash() & bit != 0));
        other.overflow.extend(self.overflow.drain(..overflow_for(other.links.len())));
    }

    /// Takes over `other`'s links, unless that would need memory.
    pub fn absorb(&mut self, other: &mut Self) -> bool {
        let fits = overflow_for(self.links.len() + other.links.len())
            <= self.overflow.len() + other.overflow.len();
        if fits {
            self.links.append(&mut other.links);
            self.overflow.append(&mut other.overflow);
        }
        fits
    }

    pub fn trim_overflow(&mut self, cache: &mut SecureCache, keep: usize) -> Result<(), Error> {
        self.overflow.drain(keep..).try_for_each(|slot| cache.free(slot))
    }
}

/// The first link of `block` with this hash, or else its overflow link. With neither, no key in
/// the bucket has the hash.
pub(crate) fn candidate(block: &Block, hash: u32) -> Option<Link> {
    let link = Link(u128::from_le_bytes(block.as_chunks().0[first_or_last(block, hash)]));
    // An empty link reads as hash zero. Links are packed from the front, so none follows it.
    (link.matches(hash) || link.is_overflow()).then_some(link)
}

/// Replaces the first link in `block` that has the same hash. There must be one.
pub(crate) fn relink(block: &mut Block, link: Link) {
    let position = first_or_last(block, link.hash());
    block.as_chunks_mut().0[position] = link.0.to_le_bytes();
}

/// The position of the first link with this hash, or else the last position. The match is at a
/// random position, so this compares all eight rather than mispredict a loop's exit.
fn first_or_last(block: &Block, hash: u32) -> usize {
    let mut matches = 1u32 << (BLOCK_LINKS - 1);
    for (position, link) in block.as_chunks().0.iter().enumerate() {
        matches |= u32::from(Link(u128::from_le_bytes(*link)).hash() == hash) << position;
    }
    matches.trailing_zeros() as usize
}

/// How many overflow parts a bucket of this many links has.
fn overflow_for(links: usize) -> usize {
    links.saturating_sub(BLOCK_LINKS).div_ceil(OVERFLOW_LINKS - 1)
}

/// The links in a block or an overflow part.
pub(crate) fn links_in(bytes: &[u8]) -> impl Iterator<Item = Link> {
    let all = bytes.as_chunks().0.iter().map(|&link| Link(u128::from_le_bytes(link)));
    all.take_while(|&link| link != Link::NONE)
}

#[inline]
fn encode<const LEN: usize>(links: &[Link], next: Option<Link>) -> [u8; LEN] {
    let mut bytes = [0; LEN];
    let places = bytes.as_chunks_mut().0;
    for (place, link) in places.iter_mut().zip(links) {
        *place = link.0.to_le_bytes();
    }
    if let Some(next) = next {
        places[links.len()] = next.0.to_le_bytes();
    }
    bytes
}
