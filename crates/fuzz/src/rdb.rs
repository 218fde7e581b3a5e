//! Values in Redis's format. They are put in a file with no checksum, which would refuse every change.

use sealkv_budget::Budget;
use sealkv_rdb::{File, Form, Item, Part, Record, Writer};

pub fn check(value: &[u8]) -> bool {
    let Some((kind, value)) = value.split_first() else { return false };
    let budget = Budget::new(1 << 20);
    let read = |header: &str| {
        let bytes = [header.as_bytes(), &[*kind, 1, b'k'], value, &[0xff], &[0; 8]].concat();
        let mut file = File::open(&bytes[..], &budget)?.expect("the header is right");
        while let Some(record) = file.next_record()? {
            let mut top = 0;
            let take = |part: Part<'_>| match part {
                Part::Scored(_, score) => assert!(!score.is_nan()),
                Part::Field(.., deadline) => assert!(deadline <= Some(i64::MAX as u64)),
                Part::Entry(id, strings) => {
                    assert!(std::mem::replace(&mut top, id) < id && strings.len().is_multiple_of(2))
                }
                Part::History { last, .. } => assert!(top <= last),
                _ => {}
            };
            matches!(record, Record::Key { .. }).then(|| file.read_value(take)).transpose()?;
        }
        Ok::<_, sealkv_rdb::Error>(())
    };
    let is_accepted = read("REDIS0014").is_ok() | read("VALKEY080").is_ok();
    assert_eq!(budget.used(), 0);
    is_accepted
}

pub fn seeds() -> Vec<Vec<u8>> {
    let written = |form, write: &dyn Fn(&mut Writer)| {
        let mut writer = Writer::new(&Budget::new(1 << 20), Some(form));
        writer.number(1);
        write(&mut writer);
        let payload = writer.finish().expect("it is short");
        payload[..payload.len() - 10].to_vec()
    };
    vec![
        written(Form::SortedSet, &|it| it.part(Part::Scored(b"member", 1.5))),
        written(Form::TimedHash, &|it| it.part(Part::Field(b"field", b"value", Some(5)))),
        written(Form::Stream, &|it| {
            it.part(Part::Entry(7, &[Item::Bytes(&[b'f'; 70]), Item::Integer(-9)]));
            it.history(1, [7, 7, 0], 1);
            let (name, time) = (b"name", 5);
            for part in [
                Part::Group { name, last: 7, read: None },
                Part::Pending { id: 7, time, deliveries: 1 },
                Part::Consumer { name, seen: time, active: None },
            ] {
                it.number(1);
                it.part(part);
            }
            it.number(1);
            it.owned(7);
        }),
        // A compressed string, a set of integers, and a hash as a ziplist.
        b"\0\xc3\x04\x04\0a\x20\0".into(),
        b"\x0b\x0c\x02\0\0\0\x02\0\0\0\x01\0\x02\0".into(),
        b"\x0d\x10\x10\0\0\0\x0d\0\0\0\x02\0\0\x01a\x03\xf2\xff".into(),
    ]
}
