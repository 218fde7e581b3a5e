//! What the host sees of ranges and searches. The server's tests watch whole requests.

use std::ops::Bound;
use std::sync::Mutex;

use sealkv_boundary::testing::Access;

use super::*;

/// The lengths of the cells that `work` writes, in order. Each was read just before, if it had
/// ever been written.
fn writes(memory: &TestMemory, work: impl FnOnce()) -> Vec<usize> {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    memory.watch(move |_, access, span| {
        log.lock().unwrap().extend((access == Access::Write).then_some(span.len));
    });
    work();
    std::mem::take(&mut seen.lock().unwrap())
}

#[test]
fn a_range_shows_only_its_padded_size() {
    let memory = TestMemory::new();
    let mut table = table(&memory, 1, ORDERED);
    (0..90).for_each(|key| set(&mut table, &[key], &vec![0; usize::from(key) % 40]));
    let mut trace = |min: u8, max: u8, is_backward| {
        let bounds = (Bound::Included(&[min][..]), Bound::Excluded(&[max][..]));
        writes(&memory, || {
            table.range(bounds, is_backward, (PADDING, &budget()), |_| false).unwrap();
        })
    };
    let (empty, nine) = (trace(200, 100, false), trace(0, 9, false));
    assert!(empty == trace(3, 7, true) && empty == trace(88, 255, false));
    assert!(nine == trace(40, 56, true) && nine == trace(77, 200, true));
    assert!(empty.len() < nine.len() && nine.len() < trace(40, 57, false).len());
}

#[test]
fn a_search_shows_only_its_padded_size() {
    let memory = TestMemory::new();
    let mut table = table(&memory, 1, SEARCHED);
    for key in 0..15u8 {
        let text = format!("all half{} fifth{}", key % 2, key % 5);
        let fields = [(&b"text"[..], text.as_bytes())].into_iter();
        table.access(&[key], 0, |entry| entry.set_fields(fields)).unwrap().unwrap();
    }
    let mut trace = |query: &str| {
        let words: Vec<_> = query.split(' ').map(Vec::from).collect();
        writes(&memory, || _ = table.search(&words, (PADDING, &budget()), |_| u32::MAX).unwrap())
    };
    let (none, all) = (trace("absent"), trace("all"));
    assert!(none == trace("fifth2") && none == trace("a b c d e fifth0"));
    assert!(all == trace("half0 half1") && all == trace("fifth1 fifth2 fifth4"));
    assert!(none.len() < trace("half1").len() && trace("half1").len() < all.len());
}
