//! Access rules, in the syntax of Redis's `ACL SETUSER`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// One word of a user's rules.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Rule {
    /// `+@all` or `-@all`.
    All {
        /// Whether it grants or withdraws.
        allow: bool,
    },
    /// `+@read`, `-@dangerous` and the like.
    Category {
        /// Whether it grants or withdraws.
        allow: bool,
        /// Which commands.
        category: Category,
    },
    /// `+get`, or for a subcommand, `-client|list`.
    Command {
        /// Whether it grants or withdraws.
        allow: bool,
        /// The name, in lower case.
        name: String,
    },
    /// `~pattern`, `%R~pattern` or `%W~pattern`.
    Keys {
        /// Whether matching keys may be read.
        read: bool,
        /// Whether they may be written.
        write: bool,
        /// A glob pattern, as for `KEYS`.
        pattern: String,
    },
    /// `&pattern`.
    Channels {
        /// A glob pattern, as for `PSUBSCRIBE`.
        pattern: String,
    },
    /// `+fcall|name`: the right to call one pinned function, with its library's rights.
    Function {
        /// The name, in lower case.
        name: String,
    },
}

macro_rules! categories {
    ($($variant:ident $name:literal,)*) => {
        /// A group of commands, as `ACL CAT` lists them.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum Category {
            $(#[doc = concat!("`@", $name, "`")] $variant,)*
        }

        impl Category {
            /// Every category, in Redis's order.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The name, without its `@`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

categories! {
    Keyspace "keyspace",
    Read "read",
    Write "write",
    Set "set",
    SortedSet "sortedset",
    List "list",
    Hash "hash",
    String "string",
    Bitmap "bitmap",
    HyperLogLog "hyperloglog",
    Geo "geo",
    Stream "stream",
    PubSub "pubsub",
    Admin "admin",
    Fast "fast",
    Slow "slow",
    Blocking "blocking",
    Dangerous "dangerous",
    Connection "connection",
    Transaction "transaction",
    Scripting "scripting",
}

impl Category {
    /// The category of this name, in any case.
    pub fn named(name: &[u8]) -> Option<Self> {
        Self::ALL
            .iter()
            .copied()
            .find(|category| name.eq_ignore_ascii_case(category.name().as_bytes()))
    }
}

/// A word that is not a rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadRule {
    /// It names no category.
    #[error("no such category; ACL CAT lists them")]
    Category,
    /// It has no known form.
    #[error(
        "expected +command, -command, +@category, -@category, ~pattern, %R~pattern, %W~pattern or &pattern"
    )]
    Syntax,
}

impl FromStr for Rule {
    type Err = BadRule;

    fn from_str(word: &str) -> Result<Self, BadRule> {
        if word.contains(|c: char| c.is_whitespace() || c.is_control()) {
            return Err(BadRule::Syntax);
        }
        if let Some(pattern) = word.strip_prefix('&') {
            return Ok(Self::Channels { pattern: pattern.into() });
        }
        if let Some((access, pattern)) = word.split_once('~') {
            let (read, write) = match access.to_ascii_uppercase().as_str() {
                "" | "%RW" | "%WR" => (true, true),
                "%R" => (true, false),
                "%W" => (false, true),
                _ => return Err(BadRule::Syntax),
            };
            return Ok(Self::Keys { read, write, pattern: pattern.into() });
        }
        let word = word.to_ascii_lowercase();
        if let Some(name) = word.strip_prefix("+fcall|") {
            return Ok(Self::Function { name: name.into() });
        }
        let (allow, name) = match (word.as_str(), word.split_at_checked(1)) {
            ("allkeys", _) => return "~*".parse(),
            ("allchannels", _) => return "&*".parse(),
            ("allcommands", _) => (true, "@all"),
            ("nocommands", _) => (false, "@all"),
            (_, Some((sign @ ("+" | "-"), name))) if !name.is_empty() => (sign == "+", name),
            _ => return Err(BadRule::Syntax),
        };
        Ok(match name.strip_prefix('@') {
            Some("all") => Self::All { allow },
            Some(name) => Self::Category {
                allow,
                category: Category::named(name.as_bytes()).ok_or(BadRule::Category)?,
            },
            None => Self::Command { allow, name: name.into() },
        })
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = |allow: &bool| if *allow { '+' } else { '-' };
        match self {
            Self::All { allow } => write!(out, "{}@all", sign(allow)),
            Self::Category { allow, category } => {
                write!(out, "{}@{}", sign(allow), category.name())
            }
            Self::Command { allow, name } => write!(out, "{}{name}", sign(allow)),
            Self::Keys { read: true, write: true, pattern } => write!(out, "~{pattern}"),
            Self::Keys { read, pattern, .. } => {
                write!(out, "%{}~{pattern}", if *read { 'R' } else { 'W' })
            }
            Self::Channels { pattern } => write!(out, "&{pattern}"),
            Self::Function { name } => write!(out, "+fcall|{name}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_print_in_their_plain_form() {
        let forms = [
            ("+GET", "+get"),
            ("-client|list", "-client|list"),
            ("+@Read", "+@read"),
            ("allcommands", "+@all"),
            ("allkeys", "~*"),
            ("%rw~Session:*", "~Session:*"),
            ("%R~a~b", "%R~a~b"),
            ("%W~*", "%W~*"),
            ("allchannels", "&*"),
            ("+FCALL|Check", "+fcall|check"),
            ("&News~*", "&News~*"),
        ];
        for (written, plain) in forms {
            assert_eq!(written.parse::<Rule>().unwrap().to_string(), plain);
        }
    }

    #[test]
    fn other_words_are_refused() {
        for word in ["", "get", "+", "%X~a", "%~a", "~a b", "~a\r\n", "é", ">password"] {
            assert_eq!(word.parse::<Rule>(), Err(BadRule::Syntax), "{word:?}");
        }
        assert_eq!("+@reads".parse::<Rule>(), Err(BadRule::Category));
    }
}
