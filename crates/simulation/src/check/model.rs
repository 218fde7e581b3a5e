//! One database, as Redis would have it. It shares no code with the server.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use sealkv_testkit::Value;

use super::stream::Stream;
use crate::workload::Word;

/// Copies share what they have not changed.
#[derive(Clone, Default)]
pub struct Database(BTreeMap<Word, Rc<Entry>>);

/// A key keeps to one type, so it uses only one of the first four fields.
#[derive(Clone, Default)]
struct Entry {
    string: String,
    list: VecDeque<Word>,
    /// Fields and their values, or members and their scores, which in a set are empty.
    map: BTreeMap<Word, Word>,
    stream: Option<Stream>,
    deadline: Option<u64>,
    digest: u64,
}

impl Database {
    /// Equal for equal contents, and all but surely not otherwise.
    pub fn digest(&self) -> u64 {
        digest(self.0.iter().map(|(key, entry)| (key, entry.digest)).collect::<Vec<_>>())
    }

    pub fn deadlines(&self) -> impl Iterator<Item = u64> {
        self.0.values().filter_map(|entry| entry.deadline)
    }

    /// Runs a command at the time `now`. A reply with no order of its own comes out [`in_order`].
    pub fn apply(&mut self, command: &[Word], now: u64) -> Value {
        self.0.retain(|_, entry| entry.deadline.is_none_or(|deadline| now <= deadline));
        let words: Vec<&str> = command.iter().map(|word| &**word).collect();
        let items = command.get(2..).unwrap_or_default();
        match words[..] {
            ["GET", key] => self.string(key),
            ["MGET", ref keys @ ..] => array(keys.iter().map(|key| self.string(key))),
            ["SET", key, _, "NX"] if self.0.contains_key(key) => Value::NullBulk,
            ["SET", key, value] | ["SET", key, value, "NX"] => self.set(key, value, None),
            ["SET", key, value, "PXAT", at] => self.set(key, value, Some(number(at))),
            ["MSET", a, first, b, second] => {
                self.set(a, first, None);
                self.set(b, second, None)
            }
            ["GETDEL", key] => self.edit(key, |it| nonempty(&std::mem::take(&mut it.string))),
            ["APPEND", key, more] => self.edit(key, |it| {
                it.string.push_str(more);
                count(it.string.len())
            }),
            ["INCRBY", key, by] => self.edit(key, |it| {
                let sum = it.string.parse().unwrap_or(0) + number(by);
                it.string = sum.to_string();
                count(sum as usize)
            }),

            ["RPUSH", key, ..] => self.edit(key, |it| {
                it.list.extend(items.iter().cloned());
                count(it.list.len())
            }),
            ["LPUSH", key, ..] => self.edit(key, |it| {
                items.iter().for_each(|item| it.list.push_front(item.clone()));
                count(it.list.len())
            }),
            ["LPOP", key] => {
                self.edit(key, |it| nonempty(&it.list.pop_front().unwrap_or_default()))
            }
            // One that waits takes effect when it pops, and one that gives up, when it found nothing.
            ["BLPOP", key, _] => match self.edit(key, |it| it.list.pop_front()) {
                Some(item) => bulks([&command[1], &item]),
                None => Value::NullBulk,
            },
            ["LMOVE" | "BLMOVE", from, to, "LEFT", "RIGHT", ..] => {
                let item = self.view(from, |it| it.list.front().cloned());
                if let Some(item) = &item {
                    self.edit(to, |it| it.list.push_back(item.clone()));
                    self.edit(from, |it| it.list.pop_front());
                }
                nonempty(&item.unwrap_or_default())
            }
            ["LTRIM", key, "1", "-2"] => {
                self.edit(key, |it| (it.list.pop_front(), it.list.pop_back()));
                Value::ok()
            }
            ["LRANGE", key, "0", "-1"] => self.view(key, |it| bulks(&it.list)),

            ["HSET", key, ..] => self.add(key, items.chunks(2).map(|it| (&it[0], it[1].clone()))),
            ["ZADD", key, ..] => self.add(key, items.chunks(2).map(|it| (&it[1], it[0].clone()))),
            ["SADD", key, ..] => self.add(key, items.iter().map(|it| (it, Word::default()))),
            ["HDEL" | "SREM", key, ..] => self
                .edit(key, |it| count(items.iter().filter_map(|item| it.map.remove(item)).count())),
            ["HGETALL", key] => self.view(key, |it| bulks(it.map.iter().flat_map(|(a, b)| [a, b]))),
            ["SMEMBERS", key] => self.view(key, |it| bulks(it.map.keys())),
            ["ZRANGE", key, "0", "-1", "WITHSCORES"] => {
                self.view(key, |it| bulks(it.by_score().as_flattened()))
            }
            ["ZPOPMIN", key] => self.edit(key, |it| {
                let least = it.by_score().into_iter().next();
                bulks(least.iter().inspect(|[member, _]| drop(it.map.remove(member))).flatten())
            }),

            ["XRANGE", key, "-", "+"] => self.view(key, |it| Stream::range(it.stream.as_ref())),
            ["XADD" | "XTRIM", key, ..] | ["XGROUP", _, key, ..] | ["XREADGROUP", .., key, ">"] => {
                self.edit(key, |it| Stream::apply(&mut it.stream, &words))
            }

            ["DEL", key] => count(self.0.remove(key).iter().len()),
            ["RENAME", from, to] => match self.0.remove(from) {
                Some(entry) => {
                    self.0.insert(to.into(), entry);
                    Value::ok()
                }
                None => Value::Error("ERR".into()),
            },
            ["COPY", from, to, "REPLACE"] => {
                let copy = self.0.get(from).cloned();
                count(copy.map(|entry| self.0.insert(to.into(), entry)).iter().len())
            }
            ["PEXPIREAT" | "PERSIST", key, ..] if !self.0.contains_key(key) => count(0),
            ["PEXPIREAT", key, at] if number(at) <= now => count(self.0.remove(key).iter().len()),
            ["PEXPIREAT", key, at] => {
                self.edit(key, |it| it.deadline = Some(number(at)));
                count(1)
            }
            ["PERSIST", key] => self.edit(key, |it| count(it.deadline.take().iter().len())),
            ["PEXPIRETIME", key] => Value::Integer(
                self.0.get(key).map_or(-2, |it| it.deadline.map_or(-1, |at| at as i64)),
            ),
            ["KEYS", "*"] | ["RANGE", "-", "+"] => bulks(self.0.keys()),
            ["RANGE", "-", "+", "WITHVALUES"] => {
                array(self.0.keys().flat_map(|key| [nonempty(key), self.string(key)]))
            }
            ["RANGE", after, "+", "REV", "LIMIT", most] => {
                let keys = self.0.keys().rev().filter(|key| key[..] > after[1..]);
                bulks(keys.take(number(most) as usize))
            }
            ["FLUSHDB"] => {
                self.0.clear();
                Value::ok()
            }
            _ => unreachable!("the model lacks {}", words[0]),
        }
    }

    fn string(&self, key: &str) -> Value {
        self.view(key, |it| nonempty(&it.string))
    }

    fn set(&mut self, key: &str, value: &str, deadline: Option<u64>) -> Value {
        self.0.remove(key);
        self.edit(key, |it| (it.string, it.deadline) = (value.into(), deadline));
        Value::ok()
    }

    fn add<'a>(&mut self, key: &str, pairs: impl Iterator<Item = (&'a Word, Word)>) -> Value {
        self.edit(key, |it| {
            let before = it.map.len();
            it.map.extend(pairs.map(|(member, value)| (member.clone(), value)));
            count(it.map.len() - before)
        })
    }

    /// A key that is missing counts as empty.
    fn view<T>(&self, key: &str, look: impl FnOnce(&Entry) -> T) -> T {
        look(self.0.get(key).map_or(&Entry::default(), |entry| entry))
    }

    /// And one that is left empty is removed.
    fn edit<T>(&mut self, key: &str, change: impl FnOnce(&mut Entry) -> T) -> T {
        let mut it = Rc::unwrap_or_clone(self.0.remove(key).unwrap_or_default());
        let outcome = change(&mut it);
        if it.string.len() + it.list.len() + it.map.len() > 0 || it.stream.is_some() {
            it.digest = digest((&it.string, &it.list, &it.map, &it.stream, it.deadline));
            self.0.insert(key.into(), Rc::new(it));
        }
        outcome
    }
}

impl Entry {
    fn by_score(&self) -> Vec<[Word; 2]> {
        let mut pairs: Vec<_> = self.map.iter().map(|(a, b)| [a.clone(), b.clone()]).collect();
        pairs.sort_by_cached_key(|[_, score]| number(score));
        pairs
    }
}

/// The server's reply to `command`, sorted if its order means nothing, with one kind of null, and
/// with only the first word of an error.
pub fn in_order(command: &[Word], mut reply: Value) -> Value {
    match (&*command[0], &mut reply) {
        ("HGETALL", Value::Array(items)) => items.as_chunks_mut::<2>().0.sort(),
        ("SMEMBERS" | "KEYS", Value::Array(items)) => items.sort(),
        ("BLPOP" | "BLMOVE" | "XREADGROUP", Value::NullArray) => return Value::NullBulk,
        // It depends on whether the stream went before the reader came, or while it waited.
        ("XREADGROUP", Value::Error(text)) if text.starts_with("UNBLOCKED") => {
            *text = "NOGROUP".into()
        }
        (_, Value::Error(text)) => text.truncate(text.find(' ').unwrap_or(text.len())),
        _ => {}
    }
    reply
}

/// The deadline that `command` sets, if any.
pub fn deadline_of(command: &[Word]) -> Option<u64> {
    let sets_one = command.iter().take(4).any(|word| matches!(&**word, "PEXPIREAT" | "PXAT"));
    command.last().filter(|_| sets_one).map(|at| number(at))
}

/// Whether `command` never changes anything.
pub fn only_reads(command: &[Word]) -> bool {
    let reads =
        "GET MGET LLEN LRANGE HGETALL SMEMBERS ZRANGE XRANGE PEXPIRETIME KEYS RANGE PUBLISH";
    reads.split(' ').any(|name| *command[0] == *name)
}

/// Whether it always does.
pub fn surely_writes(command: &[Word]) -> bool {
    matches!(&*command[0], "MSET" | "APPEND" | "INCRBY" | "RPUSH" | "LPUSH")
}

fn digest(contents: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    contents.hash(&mut hasher);
    hasher.finish()
}

fn number(word: &str) -> u64 {
    word.parse().expect("the workload put a number there")
}

fn count(number: usize) -> Value {
    Value::Integer(number as i64)
}

/// No value of the workload is empty.
fn nonempty(text: &str) -> Value {
    if text.is_empty() { Value::NullBulk } else { Value::bulk(text) }
}

fn array(items: impl Iterator<Item = Value>) -> Value {
    Value::Array(items.collect())
}

fn bulks<'a>(words: impl IntoIterator<Item = &'a Word>) -> Value {
    Value::bulks(words.into_iter().map(|word| word.as_bytes()))
}
