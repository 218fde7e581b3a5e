//! The `table` table.

use rilua::LuaResult;
use rilua::vm::execute::val_to_string_bytes;
use rilua::vm::value::Val;

use crate::environment::Functions;
use crate::frame::{Frame, Returns};
use crate::heap::{Heap, TableRef};

pub(crate) const FUNCTIONS: Functions = &[
    ("concat", concat),
    ("foreach", foreach),
    ("foreachi", foreachi),
    ("getn", |frame| frame.give_number(frame.lua.gc.len(frame.table(1)?) as f64)),
    ("insert", insert),
    ("maxn", maxn),
    ("remove", remove),
    ("setn", |frame| frame.table(1).and(Err(frame.error("'setn' is obsolete")))),
    ("sort", sort),
];

fn concat(frame: &mut Frame) -> Returns {
    let (separator, table) = (frame.optional_text(2)?, frame.table(1)?);
    let (first, last) = (frame.int_or(3, 1)?, frame.int_or(4, frame.lua.gc.len(table))?);
    let mut joined = frame.scratch();
    for at in first..=last {
        let item = frame.lua.gc.get_at(table, at);
        if !matches!(item, Val::Str(_) | Val::Num(_)) {
            let kind = item.type_name();
            return Err(
                frame.error(format!("invalid value ({kind}) at index {at} in table for 'concat'"))
            );
        }
        val_to_string_bytes(item, frame.lua.gc, &mut joined)?;
        joined.extend(separator.as_deref().filter(|_| at < last).unwrap_or_default())?;
    }
    frame.give_string(&joined)
}

fn insert(frame: &mut Frame) -> Returns {
    let table = frame.table(1)?;
    let end = frame.lua.gc.len(table) + 1;
    let at = match frame.count {
        2 => end,
        3 => frame.int(2)?,
        _ => return Err(frame.error("wrong number of arguments to 'insert'")),
    };
    let (value, gc) = (frame.arg(frame.count), &mut *frame.lua.gc);
    (at..end).rev().try_for_each(|from| gc.set_at(table, from + 1, gc.get_at(table, from)))?;
    gc.set_at(table, at, value).map(|()| 0)
}

fn remove(frame: &mut Frame) -> Returns {
    let table = frame.table(1)?;
    let last = frame.lua.gc.len(table);
    let at = frame.int_or(2, last)?;
    if !(1..=last).contains(&at) {
        return Ok(0);
    }
    let gc = &mut *frame.lua.gc;
    let removed = gc.get_at(table, at);
    (at..last).try_for_each(|to| gc.set_at(table, to, gc.get_at(table, to + 1)))?;
    gc.set_at(table, last, Val::Nil)?;
    frame.give(&[removed])
}

fn maxn(frame: &mut Frame) -> Returns {
    let most = frame.lua.gc.entries(frame.table(1)?).try_fold(0.0, |most: f64, entry| {
        entry.map(|(key, _)| most.max(key.as_number().unwrap_or(0.0)))
    })?;
    frame.give_number(most)
}

fn foreach(frame: &mut Frame) -> Returns {
    let (table, function, slot) = (frame.table(1)?, frame.function(2)?, frame.lua.top);
    frame.push(Val::Nil)?;
    while let Some((key, value)) = frame.lua.gc.next(table, frame.lua.stack_get(slot))? {
        frame.lua.stack_set(slot, key);
        match frame.call(function, &[key, value])? {
            Val::Nil => {}
            result => return frame.give(&[result]),
        }
    }
    Ok(0)
}

fn foreachi(frame: &mut Frame) -> Returns {
    let (table, function) = (frame.table(1)?, frame.function(2)?);
    for at in 1..=frame.lua.gc.len(table) {
        match frame.call(function, &[Val::Num(at as f64), frame.lua.gc.get_at(table, at)])? {
            Val::Nil => {}
            result => return frame.give(&[result]),
        }
    }
    Ok(0)
}

fn sort(frame: &mut Frame) -> Returns {
    let table = frame.table(1)?;
    let order = if frame.arg(2).is_nil() { None } else { Some(frame.function(2)?) };
    Sorter { table, order }.sort(frame, 1, frame.lua.gc.len(table)).map(|()| 0)
}

/// A quicksort with the median of three. It makes Lua's choices, so equal items end as in Redis.
struct Sorter {
    table: TableRef,
    order: Option<Val>,
}

impl Sorter {
    fn sort(&self, frame: &mut Frame, mut low: i64, mut high: i64) -> LuaResult<()> {
        while low < high {
            self.order_pair(frame, low, high)?;
            let middle = (low + high) / 2;
            if high - low > 1 && !self.order_pair(frame, low, middle)? {
                self.order_pair(frame, middle, high)?;
            }
            if high - low <= 2 {
                break;
            }
            let split = self.partition(frame, low, middle, high)?;
            // Only the smaller side recurses, so the depth is logarithmic.
            if split - low < high - split {
                self.sort(frame, low, split - 1)?;
                low = split + 1;
            } else {
                self.sort(frame, split + 1, high)?;
                high = split - 1;
            }
        }
        Ok(())
    }

    /// Returns where the item that was in the `middle` now is.
    fn partition(&self, frame: &mut Frame, low: i64, middle: i64, high: i64) -> LuaResult<i64> {
        let pivot = self.item(frame, middle);
        frame.push(pivot)?;
        self.swap(frame, middle, high - 1)?;
        let (mut up, mut down) = (low, high - 1);
        loop {
            up += 1;
            while self.is_less(frame, self.item(frame, up), pivot)? {
                up = within(frame, up, up <= high)? + 1;
            }
            down -= 1;
            while self.is_less(frame, pivot, self.item(frame, down))? {
                down = within(frame, down, down >= low)? - 1;
            }
            if down < up {
                frame.lua.pop();
                return self.swap(frame, high - 1, up).map(|()| up);
            }
            self.swap(frame, up, down)?;
        }
    }

    /// Says whether the two had to be swapped.
    fn order_pair(&self, frame: &mut Frame, first: i64, second: i64) -> LuaResult<bool> {
        let is_reversed = self.is_less(frame, self.item(frame, second), self.item(frame, first))?;
        if is_reversed {
            self.swap(frame, first, second)?;
        }
        Ok(is_reversed)
    }

    fn is_less(&self, frame: &mut Frame, left: Val, right: Val) -> LuaResult<bool> {
        frame.spend(1)?;
        match self.order {
            Some(order) => frame.call(order, &[left, right]).map(Val::is_truthy),
            None => frame.lua.api_lessthan(left, right),
        }
    }

    fn swap(&self, frame: &mut Frame, first: i64, second: i64) -> LuaResult<()> {
        let items = (self.item(frame, first), self.item(frame, second));
        frame.lua.gc.set_at(self.table, first, items.1)?;
        frame.lua.gc.set_at(self.table, second, items.0)
    }

    fn item(&self, frame: &Frame, at: i64) -> Val {
        frame.lua.gc.get_at(self.table, at)
    }
}

fn within(frame: &Frame, at: i64, is_within: bool) -> LuaResult<i64> {
    if is_within { Ok(at) } else { Err(frame.error("invalid order function for sorting")) }
}
