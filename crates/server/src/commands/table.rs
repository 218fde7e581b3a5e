//! Finding a command by its name.

use std::sync::LazyLock;

use sealkv_resp::Args;

use super::call::Word;
use super::{Command, GROUPS};

/// A few times the number of commands, so that nearly every look-up takes one probe.
const SLOT_BITS: u32 = 10;

/// A command, with its place in the table.
pub(crate) struct Listed {
    pub command: Command,
    pub index: usize,
    pub group: &'static str,
    /// The indexes of its subcommands, whose rows follow its own.
    pub subcommands: std::ops::Range<usize>,
}

struct Table {
    rows: Vec<Listed>,
    /// Top-level commands, by open addressing.
    slots: [Option<(u128, usize)>; 1 << SLOT_BITS],
}

static TABLE: LazyLock<Box<Table>> = LazyLock::new(|| {
    let mut table = Box::new(Table { rows: Vec::new(), slots: [None; _] });
    let mut parent = 0;
    let rows = GROUPS
        .iter()
        .flat_map(|&(group, commands)| commands.iter().map(move |&command| (group, command)));
    for (index, (group, command)) in rows.enumerate() {
        table.rows.push(Listed { command, index, group, subcommands: index + 1..index + 1 });
        if command.family() == command.name {
            let name = Word::of(command.name.as_bytes()).bits();
            let slot = probes(name)
                .find(|&slot| table.slots[slot].is_none())
                .expect("there are more slots than commands");
            (table.slots[slot], parent) = (Some((name, index)), index);
        } else {
            table.rows[parent].subcommands.end = index + 1;
        }
    }
    table
});

/// Every command and subcommand.
pub(crate) fn all() -> &'static [Listed] {
    &TABLE.rows
}

/// The command or subcommand that a request names.
#[inline]
pub(crate) fn find(args: Args<'_>) -> Option<&'static Listed> {
    let listed = top_level(args.at(0))?;
    match args.get(1).filter(|_| !listed.subcommands.is_empty()) {
        Some(name) => listed
            .subcommands()
            .iter()
            .find(|child| name.eq_ignore_ascii_case(child.own_name().as_bytes())),
        None => Some(listed),
    }
}

#[inline]
pub(super) fn top_level(name: &[u8]) -> Option<&'static Listed> {
    let (table, bits) = (&**TABLE, Word::of(name).bits());
    let (_, index) =
        probes(bits).map_while(|slot| table.slots[slot]).find(|&(listed, _)| listed == bits)?;
    Some(&table.rows[index]).filter(|listed| listed.command.name.len() == name.len())
}

/// The command of this full name, in any case.
pub(super) fn named(name: &[u8]) -> Option<&'static Listed> {
    all().iter().find(|listed| name.eq_ignore_ascii_case(listed.command.name.as_bytes()))
}

/// Whether `name` is a command, or as `parent|child`, a subcommand.
pub fn is_command(name: &str) -> bool {
    named(name.as_bytes()).is_some()
}

impl Listed {
    pub fn subcommands(&self) -> &'static [Listed] {
        &all()[self.subcommands.clone()]
    }

    pub fn is_top_level(&self) -> bool {
        self.command.family() == self.command.name
    }

    /// Its name without its parent's.
    pub fn own_name(&self) -> &'static str {
        self.command.name.rsplit('|').next().unwrap_or_default()
    }
}

#[inline]
fn probes(name: u128) -> impl Iterator<Item = usize> {
    let first = ((name as u64 ^ (name >> 64) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        >> (64 - SLOT_BITS)) as usize;
    (first..).map(|slot| slot % (1 << SLOT_BITS))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_is_found_under_its_parent_and_only_by_its_name() {
        for listed in all() {
            let parent = top_level(listed.command.family().to_uppercase().as_bytes())
                .expect(listed.command.name);
            assert!(
                parent.index == listed.index || parent.subcommands.contains(&listed.index),
                "{}",
                listed.command.name
            );
        }
        for name in [&b""[..], b"get\0", b"ge", b"\x07et", &[b'a'; 17]] {
            assert!(top_level(name).is_none());
        }
    }
}
