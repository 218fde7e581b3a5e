//! Published messages, and the channels and patterns that they go by.

use std::borrow::Borrow;
use std::ops::Range;
use std::sync::Arc;

use sealkv_authority::{Scope, User};
use sealkv_budget::{Budget, Buffer, Charge, OverBudget};
use sealkv_engine::{Database, Key, Ticket};
use sealkv_resp::{Protocol, Reply};

/// The headers around a message on the wire, about.
const FRAMING_LEN: usize = 32;

/// The name of a channel, or a pattern.
#[derive(Clone)]
pub(crate) struct Topic(pub Arc<Buffer>);

/// What is published.
#[derive(Clone, Copy)]
pub(crate) struct Publication<'a> {
    /// A channel or a shard.
    pub scope: Scope,
    pub channel: &'a [u8],
    pub body: &'a [u8],
    /// For a keyspace event, the key.
    pub about: Option<Key<'a>>,
}

/// Something on its way to one connection.
pub(crate) enum Delivery {
    /// With the pattern that it matched, if any.
    Message(Arc<Message>, Option<Topic>),
    /// The key that this is about may have changed, or with none, any key.
    Invalidation(Option<Arc<Message>>),
    /// The connection of this number, which took its invalidations, has gone.
    BrokenRedirect(u64),
    /// The body is a line for `MONITOR`.
    Command(Arc<Message>),
}

pub(crate) struct Message {
    scope: Scope,
    /// The channel, the body, and for a keyspace event, the key.
    bytes: Buffer,
    body: Range<usize>,
    db: Option<Database>,
    pub ticket: Ticket,
    _charges: [Charge; 2],
}

impl Message {
    /// Its channel and its body.
    pub fn parts(&self) -> [&[u8]; 2] {
        [&self.bytes[..self.body.start], &self.bytes[self.body.clone()]]
    }

    pub fn new(
        Publication { scope, channel, body, about }: Publication<'_>,
        ticket: Ticket,
        budget: &Budget,
        unread: &Budget,
    ) -> Result<Arc<Self>, OverBudget> {
        let (db, key) = about.map(|key| (key.db, key.bytes)).unzip();
        Self::of(scope, [channel, body, key.unwrap_or_default()], (db, ticket), [budget, unread])
    }

    /// One that is on no channel, and waits for no commit.
    pub fn notice(
        body: &[u8],
        about: Option<(Database, &[u8])>,
        budgets: [&Budget; 2],
    ) -> Result<Arc<Self>, OverBudget> {
        let (db, key) = about.unzip();
        Self::of(Scope::Channel, [&[], body, key.unwrap_or_default()], (db, 0), budgets)
    }

    fn key(&self) -> &[u8] {
        &self.bytes[self.body.end..]
    }

    fn is_for(&self, user: &User) -> bool {
        self.db.is_none_or(|db| user.may_see(db, self.key()))
    }

    fn of(
        scope: Scope,
        parts @ [channel, body, _]: [&[u8]; 3],
        (db, ticket): (Option<Database>, Ticket),
        [budget, unread]: [&Budget; 2],
    ) -> Result<Arc<Self>, OverBudget> {
        /// With the counts of its `Arc`, and the allocator's own for two blocks.
        const COST: usize = size_of::<Message>() + 64;
        let mut bytes = Buffer::new(budget);
        bytes.reserve(parts.iter().map(|part| part.len()).sum())?;
        parts.iter().try_for_each(|part| bytes.extend(part))?;
        Ok(Arc::new(Self {
            scope,
            _charges: [budget.charge(COST)?, unread.charge(COST + bytes.len())?],
            bytes,
            body: channel.len()..channel.len() + body.len(),
            db,
            ticket,
        }))
    }
}

impl Delivery {
    pub fn len(&self) -> usize {
        FRAMING_LEN
            + match self {
                Self::Message(message, pattern) => {
                    message.body.end + pattern.as_ref().map_or(0, |it| it.name().len())
                }
                Self::Invalidation(Some(notice)) | Self::Command(notice) => notice.bytes.len(),
                _ => 0,
            }
    }

    /// The subscription that it is for.
    pub fn subscription(&self) -> Option<(Scope, &[u8])> {
        let Self::Message(message, pattern) = self else { return None };
        Some(
            pattern
                .as_ref()
                .map_or((message.scope, message.parts()[0]), |it| (Scope::Pattern, it.name())),
        )
    }

    /// Whether it adds nothing to `last`, which has yet to be sent.
    pub fn is_covered_by(&self, last: &Self) -> bool {
        match (self, last) {
            (Self::Invalidation(Some(new)), Self::Invalidation(Some(old))) => {
                (new.db, new.key()) == (old.db, old.key())
            }
            (Self::Invalidation(_), Self::Invalidation(None))
            | (Self::BrokenRedirect(_), Self::BrokenRedirect(_)) => true,
            _ => false,
        }
    }

    /// Writes it, unless the user may not have it, since rights may have changed. Returns what must be
    /// committed before it is sent.
    pub fn write(&self, out: &mut impl Reply, user: &User, is_subscriber: bool) -> Option<Ticket> {
        let has_pushes = out.protocol() == Protocol::Resp3;
        match self {
            Self::Message(message, pattern) if message.is_for(user) => {
                out.begin_push(3 + usize::from(pattern.is_some()));
                match pattern {
                    Some(pattern) => out.bulks([b"pmessage", pattern.name()]),
                    None if message.scope == Scope::Shard => out.bulk(b"smessage"),
                    None => out.bulk(b"message"),
                }
                out.bulks(message.parts());
                return Some(message.ticket);
            }
            Self::Invalidation(notice) if has_pushes || is_subscriber => {
                let words: &[&str] =
                    if has_pushes { &["invalidate"] } else { &["message", "__redis__:invalidate"] };
                out.begin_push(words.len() + 1);
                out.bulks(words);
                // A key that may not be named still must not stay in a cache.
                match notice.as_ref().filter(|notice| notice.is_for(user)) {
                    Some(notice) => {
                        out.array(1);
                        out.bulk(notice.key());
                    }
                    None => out.null(),
                }
            }
            &Self::BrokenRedirect(id) if has_pushes => {
                out.begin_push(2);
                out.bulk(b"tracking-redir-broken");
                out.integer(id as i64);
            }
            Self::Command(line) if user.sees_all() => out.raw(line.parts()[1]),
            _ => {}
        }
        None
    }
}

impl Topic {
    pub fn name(&self) -> &[u8] {
        &self.0
    }
}

impl Borrow<[u8]> for Topic {
    fn borrow(&self) -> &[u8] {
        self.name()
    }
}

impl Ord for Topic {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.name().cmp(other.name())
    }
}

impl PartialOrd for Topic {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Topic {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Topic {}
