//! Blocks, large blocks, records and the allocator under a dishonest host.

mod host;

use fastrand::Rng;
use host::{Kind, Workload};
use sealkv_boundary::testing::{Access, TestMemory};
use sealkv_secure_cache::{
    BLOCK_LEN, BlockArray, Error, Handle, LargeBlock, Need, SecureCache, UnsealBuffer,
};

const BLOCKS: usize = 40;
const LARGE_LEN: usize = 512;
/// Sixteen to a page, so that pages fill and their maps go outside.
const RECORD_LEN: usize = 8192 - 16;
const KINDS: [Kind; 5] = [
    Kind::TreeNode,
    Kind::FreeMap,
    Kind::Sealed(BLOCK_LEN + 16),
    Kind::Sealed(LARGE_LEN),
    Kind::Sealed(RECORD_LEN + 16),
];

/// Each thing is filled with one byte, which the model keeps.
struct Storage {
    cache: SecureCache,
    rng: Rng,
    array: BlockArray,
    blocks: [Option<u8>; BLOCKS],
    large: [Option<(LargeBlock, u8)>; 20],
    records: [Option<(Handle, u8)>; 60],
}

impl Storage {
    fn read(&mut self, number: usize) -> Result<(), Error> {
        if let Some(fill) = self.blocks[number % BLOCKS] {
            assert_eq!(self.cache.read_block(&self.array, number % BLOCKS)?, [fill; BLOCK_LEN]);
        }
        if let Some((block, fill)) = self.large[number % self.large.len()] {
            let mut buffer = [0; LARGE_LEN];
            self.cache.read_large(block, &mut buffer)?;
            assert!(buffer.starts_with(&[fill; LARGE_LEN - LargeBlock::TAG_LEN]));
        }
        if let Some((record, fill)) = self.records[number] {
            assert!(
                self.cache.read_sealed(record, &mut UnsealBuffer::default())? == [fill; RECORD_LEN]
            );
        }
        Ok(())
    }
}

impl Workload for Storage {
    const STEPS: usize = 600;

    fn new(mut cache: SecureCache) -> Self {
        let mut array = BlockArray::default();
        cache.grow_blocks(&mut array, BLOCKS).unwrap();
        let rng = Rng::with_seed(1);
        Self { cache, rng, array, blocks: [None; _], large: [None; _], records: [None; _] }
    }

    fn step(&mut self) -> Result<(), Error> {
        let (number, fill) = (self.rng.usize(..self.records.len()), self.rng.u8(..));
        match self.rng.u8(..6) {
            0 => {
                self.cache.write_block(&self.array, number % BLOCKS, &[fill; BLOCK_LEN])?;
                self.blocks[number % BLOCKS] = Some(fill);
            }
            1 => {
                let place = &mut self.large[number % self.large.len()];
                if let Some((old, _)) = place {
                    self.cache.free_large(*old)?;
                }
                let block = self.cache.allocate_large(LARGE_LEN)?;
                self.cache.write_large(block, &mut [fill; LARGE_LEN])?;
                *place = Some((block, fill));
            }
            2..5 => {
                let slot = self.cache.allocate(RECORD_LEN)?;
                let record = self.cache.write_sealed(slot, &[&[fill; RECORD_LEN]])?;
                if let Some((old, _)) = self.records[number].replace((record, fill)) {
                    self.cache.free(old.slot())?;
                }
            }
            _ => [number, number / 2].into_iter().try_for_each(|number| self.read(number))?,
        }
        Ok(())
    }

    fn audit(&mut self) -> Result<(), Error> {
        (0..self.records.len()).try_for_each(|number| self.read(number))?;
        self.cache.reserve(&Need::default())
    }
}

#[test]
fn every_forged_read_is_detected() {
    host::every_forged_read_is_detected::<Storage>(&KINDS);
}

#[test]
fn forgeries_at_rest_give_no_wrong_answer() {
    host::forgeries_at_rest_give_no_wrong_answer::<Storage>(&KINDS);
}

#[test]
fn no_plaintext_is_copied_out() {
    const SECRET: &[u8] = b"ssssssss";
    let memory = TestMemory::new();
    host::forbid(&memory, SECRET);
    let mut storage = Storage::new(host::tiny_cache(&memory));
    let Storage { cache, array, .. } = &mut storage;
    let (slot, block) = (cache.allocate(64).unwrap(), cache.allocate_large(LARGE_LEN).unwrap());
    cache.write_block(array, 0, &[b's'; BLOCK_LEN]).unwrap();
    cache.write_large(block, &mut [b's'; LARGE_LEN]).unwrap();
    let record = cache.write_sealed(slot, &[SECRET, SECRET]).unwrap();
    assert!(cache.read_sealed(record, &mut UnsealBuffer::default()).unwrap().starts_with(SECRET));
}

#[test]
fn values_that_are_opened_ahead_are_checked_and_never_stale() {
    for forged in [None, Some(0), Some(7), Some(15)] {
        let memory = TestMemory::new();
        let mut cache = host::tiny_cache(&memory);
        let handles: [Handle; 16] = std::array::from_fn(|fill| {
            let slot = cache.allocate(64).unwrap();
            cache.write_sealed(slot, &[&[fill as u8; 64]]).unwrap()
        });
        let mut reads = 0..;
        memory.watch(move |memory, access, span| {
            if access == Access::Read && reads.next() == forged {
                memory.poke(span.offset, &[0xff; 8]);
            }
        });
        if forged.is_some() {
            assert_eq!(cache.open_ahead(&handles), Err(host::TAMPERED));
            assert!(handles.iter().all(|&handle| cache.opened(handle).is_none()));
            let outcome = cache.read_sealed(handles[1], &mut UnsealBuffer::default()).map(drop);
            assert_eq!(outcome, Err(host::TAMPERED));
            continue;
        }
        cache.open_ahead(&handles).unwrap();
        for (fill, handle) in (0..).zip(handles) {
            assert_eq!(cache.opened(handle), Some(&[fill; 64][..]));
            let newer = cache.write_sealed(handle.slot(), &[&[99; 64]]).unwrap();
            assert_eq!(cache.read_sealed(newer, &mut UnsealBuffer::default()).unwrap(), [99; 64]);
        }
    }
}
