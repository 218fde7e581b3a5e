//! The command table, and finding a command in it by name.

use std::ops::Range;

use sealkv_authority::{Access, Profile, Scope};
use sealkv_commands::arguments::Word;
use sealkv_commands::failure::Outcome;
use sealkv_commands::spec::{Command, flag};
use sealkv_policy::Category;
use sealkv_resp::Args;

use crate::{Context, TABLE};

/// A few times the number of commands, so that nearly every look-up takes one probe.
const SLOT_BITS: u32 = 10;

/// The body of a command that needs the connection or the server.
pub(crate) type SessionHandler = fn(&mut Context<'_, '_>) -> Outcome;

/// Each group, as `COMMAND DOCS` names it, with its commands.
pub(crate) type Groups<H> = &'static [(&'static str, &'static [Command<H>])];

#[derive(Clone, Copy)]
pub(crate) enum Handler {
    Data(sealkv_commands::Handler),
    Session(SessionHandler),
}

/// A command, with its place in the table.
pub(crate) struct Row {
    pub command: Command<Handler>,
    pub handler: Handler,
    pub profile: Profile,
    pub group: &'static str,
    /// As [`Command::first_key`].
    pub first_key: Option<usize>,
    /// The indexes of its subcommands, whose rows follow its own.
    subcommands: Range<usize>,
}

/// A request that names a command, with the right number of arguments.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub row: &'static Row,
    pub args: Args<'a>,
    /// The position of its first key, and that key's hash, if that has been worked out already.
    pub hashed: Option<(usize, u64)>,
}

/// Every command, and the means to find one.
pub(crate) struct Table {
    rows: &'static [Row],
    /// Top-level commands, by open addressing.
    slots: Box<[Slot; 1 << SLOT_BITS]>,
}

#[derive(Clone, Copy, Default)]
struct Slot {
    name: u128,
    len: u8,
    row: Option<&'static Row>,
}

impl Table {
    /// `help` serves the rows that have no handler.
    pub fn new(
        data: Groups<sealkv_commands::Handler>,
        session: Groups<SessionHandler>,
        help: SessionHandler,
    ) -> Self {
        let (mut rows, mut parent) = (Vec::new(), 0);
        let commands = flatten(data, Handler::Data).chain(flatten(session, Handler::Session));
        for (index, (group, command)) in commands.enumerate() {
            rows.push(Row {
                handler: command.handler.unwrap_or(Handler::Session(help)),
                profile: profile(&command, index),
                first_key: command.first_key(),
                subcommands: index + 1..index + 1,
                command,
                group,
            });
            if rows[index].is_top_level() {
                parent = index;
            } else {
                rows[parent].subcommands.end = index + 1;
            }
        }
        let mut table = Self { rows: rows.leak(), slots: Box::new([Slot::default(); _]) };
        for row in table.rows.iter().filter(|row| row.is_top_level()) {
            let (name, len) =
                (Word::of(row.command.name.as_bytes()).bits(), row.command.name.len());
            let slot = probes(name)
                .find(|&slot| table.slots[slot].row.is_none())
                .expect("there are more slots than commands");
            table.slots[slot] = Slot { name, len: len as u8, row: Some(row) };
        }
        table
    }

    /// Every command and subcommand.
    pub fn rows(&self) -> &'static [Row] {
        self.rows
    }

    /// The command or subcommand that a request names.
    #[inline]
    pub fn find(&self, args: Args<'_>) -> Option<&'static Row> {
        let row = self.top_level(args.at(0))?;
        match args.get(1).filter(|_| !row.subcommands.is_empty()) {
            Some(name) => row
                .subcommands()
                .iter()
                .find(|it| name.eq_ignore_ascii_case(it.own_name().as_bytes())),
            None => Some(row),
        }
    }

    pub fn top_level(&self, name: &[u8]) -> Option<&'static Row> {
        let bits = Word::of(name).bits();
        let is_spelt = |row: &Row| name.eq_ignore_ascii_case(row.command.name.as_bytes());
        // A name that is too long for a word has no bits.
        let is_it = |slot: &Slot| {
            slot.name == bits
                && usize::from(slot.len) == name.len()
                && (bits != 0 || slot.row.is_some_and(is_spelt))
        };
        probes(bits).map(|at| &self.slots[at]).find(|slot| is_it(slot) || slot.row.is_none())?.row
    }

    /// The command of this full name, in any case.
    pub fn named(&self, name: &[u8]) -> Option<&'static Row> {
        self.rows.iter().find(|row| name.eq_ignore_ascii_case(row.command.name.as_bytes()))
    }
}

impl Row {
    pub fn subcommands(&self) -> &'static [Row] {
        &TABLE.rows[self.subcommands.clone()]
    }

    pub fn is_top_level(&self) -> bool {
        self.command.family() == self.command.name
    }

    /// Its name as it is typed, and its arguments.
    pub fn usage(&self) -> String {
        format!("{} {}", self.command.name.replace('|', " ").to_uppercase(), self.command.syntax)
            .trim_end()
            .into()
    }

    /// Its name without its parent's.
    fn own_name(&self) -> &'static str {
        self.command.name.rsplit('|').next().unwrap_or_default()
    }
}

impl<'a> Request<'a> {
    pub fn new(row: &'static Row, args: Args<'a>) -> Self {
        Self { row, args, hashed: None }
    }

    /// Whether its command has any of these flags.
    pub fn has(&self, flags: sealkv_commands::spec::Flags) -> bool {
        self.row.command.has(flags)
    }
}

impl sealkv_authority::Request for Request<'_> {
    fn command(&self) -> &Profile {
        &self.row.profile
    }

    fn first_argument(&self) -> Option<&[u8]> {
        self.args.get(1)
    }

    fn keys(&self) -> impl Iterator<Item = (&[u8], Access)> {
        self.row.command.keys(self.args)
    }

    fn channels(&self) -> impl Iterator<Item = (Scope, &[u8])> {
        let scope = if self.has(flag::PATTERNS) { Scope::Pattern } else { Scope::Channel };
        let count = if self.has(flag::PUSHES) { self.args.len() } else { 1 };
        self.args.from(1).take(count).map(move |name| (scope, name))
    }
}

fn flatten<H: Copy>(
    groups: Groups<H>,
    wrap: fn(H) -> Handler,
) -> impl Iterator<Item = (&'static str, Command<Handler>)> {
    groups.iter().flat_map(move |&(group, all)| all.iter().map(move |it| (group, it.map(wrap))))
}

fn profile(command: &Command<Handler>, index: usize) -> Profile {
    let categories = Category::ALL.iter().filter(|&&category| command.is_in(category));
    Profile {
        index,
        name: command.name,
        categories: categories.map(|&category| 1 << category as u32).sum(),
        needs_login: !command.has(flag::NO_AUTH),
        needs_lease: !command.has(flag::UNLEASED),
        needs_primary: command.has(flag::WRITE | flag::PUBLISHES),
        uses_database: command.uses_database(),
        names_channels: command.has(flag::CHANNELS),
        calls_function: command.has(flag::CALLS_FUNCTION),
        is_for_scripts: !command.has(flag::NO_SCRIPT),
    }
}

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
        for row in TABLE.rows() {
            let parent = TABLE
                .top_level(row.command.family().to_uppercase().as_bytes())
                .expect(row.command.name);
            assert!(
                parent.profile.index == row.profile.index
                    || parent.subcommands.contains(&row.profile.index),
                "{}",
                row.command.name
            );
        }
        for name in [&b""[..], b"get\0", b"ge", b"\x07et", &[b'a'; 17]] {
            assert!(TABLE.top_level(name).is_none());
        }
    }
}
