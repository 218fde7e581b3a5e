//! The model's streams, each with one group at most.

use std::collections::VecDeque;

use sealkv_testkit::Value;

#[derive(Clone, Default, Hash)]
pub struct Stream {
    entries: VecDeque<(u64, Value)>,
    last: u64,
    /// The last id that the group was given.
    delivered: Option<u64>,
}

impl Stream {
    pub fn range(stream: Option<&Self>) -> Value {
        Value::Array(stream.iter().flat_map(|it| &it.entries).map(|it| it.1.clone()).collect())
    }

    /// Runs a command that may change a stream, or make it.
    pub fn apply(stream: &mut Option<Self>, words: &[&str]) -> Value {
        match (words, &mut *stream) {
            (&["XADD", _, id, field, value], _) => {
                let it = stream.get_or_insert_default();
                let number = id.trim_end_matches("-0").parse().expect("the workload made the id");
                if number <= it.last {
                    return Value::Error("ERR".into());
                }
                let entry = Value::Array(vec![Value::bulk(id), Value::bulks([field, value])]);
                it.entries.push_back((number, entry));
                it.last = number;
                Value::bulk(id)
            }
            (["XTRIM", _, "MAXLEN", "2"], it) => {
                let trim = |it: &mut Self| it.entries.drain(..it.entries.len().max(2) - 2).count();
                Value::Integer(it.as_mut().map_or(0, trim) as i64)
            }
            (["XGROUP", ..], Some(Self { delivered: Some(_), .. })) => {
                Value::Error("BUSYGROUP".into())
            }
            (["XGROUP", "CREATE", _, _, "0", "MKSTREAM"], _) => {
                stream.get_or_insert_default().delivered = Some(0);
                Value::ok()
            }
            (&["XREADGROUP", .., key, ">"], Some(Self { entries, delivered: Some(last), .. })) => {
                let Some((id, entry)) = entries.iter().find(|(id, _)| id > last) else {
                    return Value::NullBulk;
                };
                *last = *id;
                let read = vec![Value::bulk(key), Value::Array(vec![entry.clone()])];
                Value::Array(vec![Value::Array(read)])
            }
            (["XREADGROUP", ..], _) => Value::Error("NOGROUP".into()),
            _ => unreachable!("the model lacks {}", words[0]),
        }
    }
}
