//! What access control knows of a command.

use sealkv_policy::Rule;

/// One row of the command table, as far as it bears on who may run the command.
#[derive(Clone, Copy)]
pub struct Profile {
    /// Its place in the table.
    pub index: usize,
    /// In lower case. A subcommand's is `parent|child`.
    pub name: &'static str,
    /// Bit `n` is set if it is in the category whose number is `n`.
    pub categories: u32,
    /// Whether the client must have logged in.
    pub needs_login: bool,
    /// Whether it needs a [`Fresh`](crate::Fresh). One that does not must show no data.
    pub needs_lease: bool,
    /// Whether only the primary may run it.
    pub needs_primary: bool,
    /// Whether it looks at the selected database.
    pub uses_database: bool,
    /// Whether its arguments include channels.
    pub names_channels: bool,
    /// Whether it calls the function that its first argument names.
    pub calls_function: bool,
    /// Whether a script may call it.
    pub is_for_scripts: bool,
}

/// The permission that a key needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Either: the command shows only that the key exists, or its size.
    Any,
    /// `%R~`
    Read,
    /// `%W~`
    Write,
    /// `%RW~`
    Both,
}

/// What a subscription is to. Each kind has names of its own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// As for `SUBSCRIBE`.
    Channel,
    /// As for `PSUBSCRIBE`.
    Pattern,
    /// As for `SSUBSCRIBE`.
    Shard,
}

impl Profile {
    /// Whether `rule` grants this command or withdraws it, if it does either.
    pub(crate) fn verdict_of(&self, rule: &Rule) -> Option<bool> {
        let (allow, applies) = match rule {
            Rule::All { allow } => (allow, true),
            Rule::Category { allow, category } => {
                (allow, self.categories >> *category as u32 & 1 == 1)
            }
            Rule::Command { allow, name } => {
                (allow, self.name == name || self.name.split('|').next() == Some(name))
            }
            Rule::Keys { .. } | Rule::Channels { .. } | Rule::Function { .. } => return None,
        };
        applies.then_some(*allow)
    }
}

impl Access {
    pub(crate) fn reads(self) -> bool {
        matches!(self, Self::Read | Self::Both)
    }

    pub(crate) fn writes(self) -> bool {
        matches!(self, Self::Write | Self::Both)
    }
}

impl Scope {
    /// In the order of their numbers.
    pub const ALL: [Self; 3] = [Self::Channel, Self::Pattern, Self::Shard];
}
