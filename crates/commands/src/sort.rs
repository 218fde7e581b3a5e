//! `SORT`. It sorts in the enclave, so the elements and their weights must fit there.

use std::ops::Range;

use sealkv_budget::Buffer;
use sealkv_engine::{Batch, Collection, Direction, Error, Kind, MAX_KEY_LEN, Score};

use super::double;
use super::prelude::*;

const KINDS: &[Kind] = &[Kind::List, Kind::Set, Kind::SortedSet];
const CATEGORIES: &[Category] = &[Category::Set, Category::SortedSet, Category::List];

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    Command::new("sort", -2, WRITE | GROWS | RISKY | ALL_SHARDS, &[Keys::At(1, Read), Keys::Stored], |call| sort(call, true), "key [BY pattern] [LIMIT offset count] [GET pattern]... [ASC|DESC] [ALPHA] [STORE destination]").within(CATEGORIES),
    Command::new("sort_ro", -2, READ | RISKY | ALL_SHARDS, &[Keys::At(1, Read), Keys::Patterns], |call| sort(call, false), "key [BY pattern] [LIMIT offset count] [GET pattern]... [ASC|DESC] [ALPHA]").within(CATEGORIES),
];

struct Options<'a> {
    by: Option<&'a [u8]>,
    /// `BY` names a pattern with no `*`.
    unsorted: bool,
    get: Buffer<&'a [u8]>,
    offset: i64,
    count: i64,
    descending: bool,
    alpha: bool,
    /// The position of the destination.
    store: Option<usize>,
}

/// An element, and what it is sorted by.
#[derive(Clone, Copy)]
struct Sortable {
    element: usize,
    score: Option<Score>,
    /// With `BY` and `ALPHA`, where its weight is, if it has one.
    weight: Option<usize>,
}

impl<'a> Options<'a> {
    fn parse(call: &Call<'a, '_>, may_store: bool) -> Outcome<Self> {
        let get = Buffer::new(call.budget());
        let mut options = Self {
            by: None,
            unsorted: false,
            get,
            offset: 0,
            count: -1,
            descending: false,
            alpha: false,
            store: None,
        };
        // A pattern can name any key.
        let check = |option: &str| match call.user.may_read_all() {
            _ if call.keyspace.partition().is_cluster() => {
                Err(Failure::from(format!("ERR {option} option of SORT denied in Cluster mode.")))
            }
            true => Ok(()),
            false => Err(Failure::from(format!(
                "ERR {option} option of SORT denied due to insufficient ACL permissions."
            ))),
        };
        let mut args = call.args.from(2);
        while let Some(option) = args.next() {
            match Word::of(option).get() {
                word @ (b"asc" | b"desc") => options.descending = word == b"desc",
                b"alpha" => options.alpha = true,
                b"limit" if args.len() >= 2 => {
                    options.offset = integer(args.next().ok_or(SYNTAX)?)?;
                    options.count = integer(args.next().ok_or(SYNTAX)?)?;
                }
                b"store" if may_store && args.next().is_some() => {
                    options.store = crate::spec::sort_destination(call.args)
                }
                b"by" => {
                    options.unsorted |=
                        !options.by.insert(args.next().ok_or(SYNTAX)?).contains(&b'*');
                    check("BY")
                        .or_else(|denied| if options.unsorted { Ok(()) } else { Err(denied) })?;
                }
                b"get" => {
                    let pattern = args.next().ok_or(SYNTAX)?;
                    options.get.push(pattern)?;
                    if pattern != b"#" || !call.user.may_read_all() {
                        check("GET")?;
                    }
                }
                _ => return Err(SYNTAX),
            }
        }
        Ok(options)
    }

    fn limit(&self, len: usize) -> Range<usize> {
        let start = (self.offset.max(0) as usize).min(len);
        start..start.saturating_add(usize::try_from(self.count).unwrap_or(usize::MAX)).min(len)
    }
}

fn sort(call: &mut Call<'_, '_>, may_store: bool) -> Outcome {
    let (mut options, key) = (Options::parse(call, may_store)?, call.key(1));
    let source = call.keyspace.collection(key, KINDS)?;
    if options.unsorted && options.store.is_some() && source.kind() == Kind::Set {
        // A set has no order of its own to store.
        (options.unsorted, options.alpha, options.by) = (false, true, None);
    }
    let (len, mut wanted) = (source.len(), options.limit(source.len()));
    let (ranks, direction) = match options.unsorted {
        true if options.descending && source.kind() != Kind::Set => {
            (len - wanted.end..len - wanted.start, Direction::Backward)
        }
        true => (wanted.clone(), Direction::Forward),
        false => (0..len, Direction::Forward),
    };
    let mut elements = Batch::new(call.budget());
    source.visit(call.keyspace, ranks, direction, |element, _| elements.push(element))?;
    let order = order(call, &elements, &options)?;
    if options.unsorted {
        wanted = 0..order.len();
    }

    let target = options.store.map(|position| call.key(position));
    let mut result = target.map(|key| Collection::new(key, Kind::List));
    let (patterns, mut value) = (
        if options.get.is_empty() { &[&b"#"[..]] } else { &options.get[..] },
        Buffer::new(call.budget()),
    );
    let total = wanted.len() * patterns.len();
    if result.is_none() {
        call.out.array(total);
    }
    for (sortable, pattern) in order[wanted]
        .iter()
        .flat_map(|sortable| patterns.iter().map(move |pattern| (sortable, pattern)))
    {
        match (look_up(call, pattern, elements.at(sortable.element), &mut value)?, &mut result) {
            (_, Some(result)) => result.add(call.keyspace, &value, &[])?,
            (true, None) => call.out.bulk(&value),
            (false, None) => call.out.null(),
        }
        call.out.check()?;
    }
    target.zip(result).map_or(Ok(()), |(key, result)| call.replace(key, result, "sortstore"))
}

fn order(
    call: &mut Call<'_, '_>,
    elements: &Batch,
    options: &Options<'_>,
) -> Outcome<Buffer<Sortable>> {
    let (mut order, mut weights, mut value) =
        (Buffer::new(call.budget()), Batch::new(call.budget()), Buffer::new(call.budget()));
    for (index, element) in elements.iter().enumerate() {
        let mut sortable = Sortable { element: index, score: None, weight: None };
        if !options.unsorted && (options.by.is_some() || !options.alpha) {
            let found = look_up(call, options.by.unwrap_or(b"#"), element, &mut value)?;
            if !options.alpha {
                let number = if found { double::parse(&value) } else { Some(0.0) };
                sortable.score = Some(number.and_then(Score::new).ok_or(Failure::Fixed(
                    "ERR One or more scores can't be converted into double",
                ))?);
            } else if found {
                sortable.weight = Some(weights.len());
                weights.push(&value)?;
            }
        }
        order.push(sortable)?;
    }
    if !options.unsorted {
        let (len, bytes) = (order.len(), elements.size() + weights.size());
        call.keyspace.note_work((4 * len + bytes / 64) * len.max(1).ilog2() as usize);
        let by_weight = options.alpha && options.by.is_some();
        let key = |sortable: &Sortable| match by_weight {
            true => (None, sortable.weight.map(|weight| weights.at(weight))),
            false => (sortable.score, Some(elements.at(sortable.element))),
        };
        order.sort_unstable_by(|a, b| {
            if options.descending { key(b).cmp(&key(a)) } else { key(a).cmp(&key(b)) }
                .then(a.element.cmp(&b.element))
        });
    }
    Ok(order)
}

/// Puts in `value` what `pattern` names for an element: the element itself for `#`, or the string,
/// or after `->` the field, at the key with the element in place of `*`. Says whether there is one.
fn look_up(
    call: &mut Call<'_, '_>,
    pattern: &[u8],
    element: &[u8],
    value: &mut Buffer,
) -> Outcome<bool> {
    value.truncate(0);
    if pattern == b"#" {
        return Ok(value.extend(element).map(|()| true)?);
    }
    let Some(star) = pattern.iter().position(|&byte| byte == b'*') else { return Ok(false) };
    let (before, after) = (&pattern[..star], &pattern[star + 1..]);
    let arrow =
        after.windows(2).position(|pair| pair == b"->").filter(|arrow| arrow + 2 < after.len());
    let (after, field) =
        arrow.map_or((after, None), |arrow| (&after[..arrow], Some(&after[arrow + 2..])));
    if before.len() + element.len() + after.len() > MAX_KEY_LEN {
        return Ok(false);
    }
    let bytes = &[before, element, after].concat();
    let key = call.keyspace.partition().key(call.admitted, bytes, None);
    let found = match field {
        Some(field) => call.keyspace.collection(key, &[Kind::Hash]).and_then(|hash| {
            Ok(hash.get(call.keyspace, field, |bytes| value.extend(bytes))?.transpose()?)
        }),
        None => call
            .keyspace
            .entry(key)
            .and_then(|mut entry| entry.string()?.map(|mut text| text.copy_to(value)).transpose()),
    };
    match found {
        Err(Error::WrongKind) => Ok(false),
        found => Ok(found?.is_some()),
    }
}
