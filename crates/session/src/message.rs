//! Published messages, and the channels and patterns that they go by.

use std::borrow::Borrow;
use std::ops::Range;
use std::sync::Arc;

use sealkv_authority::{Scope, User};
use sealkv_budget::{Budget, Buffer, Charge, OverBudget};
use sealkv_engine::{Database, Key, Ticket};
use sealkv_resp::Reply;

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

/// A message on its way to one subscriber.
pub(crate) struct Delivery {
    message: Arc<Message>,
    pattern: Option<Topic>,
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
        /// With the counts of its `Arc`, and the allocator's own for two blocks.
        const COST: usize = size_of::<Message>() + 64;
        let (parts, mut bytes) =
            ([channel, body, about.map_or(&[], |key| key.bytes)], Buffer::new(budget));
        bytes.reserve(parts.iter().map(|part| part.len()).sum())?;
        parts.iter().try_for_each(|part| bytes.extend(part))?;
        Ok(Arc::new(Self {
            scope,
            _charges: [budget.charge(COST)?, unread.charge(COST + bytes.len())?],
            bytes,
            body: channel.len()..channel.len() + body.len(),
            db: about.map(|key| key.db),
            ticket,
        }))
    }
}

impl Delivery {
    pub(crate) fn new(message: &Arc<Message>, pattern: Option<&Topic>) -> Self {
        Self { message: message.clone(), pattern: pattern.cloned() }
    }

    pub fn len(&self) -> usize {
        FRAMING_LEN + self.message.body.end + self.pattern.as_ref().map_or(0, |it| it.name().len())
    }

    /// What must be committed before it is sent.
    pub fn ticket(&self) -> Ticket {
        self.message.ticket
    }

    /// The subscription that it is for.
    pub(crate) fn subscription(&self) -> (Scope, &[u8]) {
        let Message { scope, bytes, body, .. } = &*self.message;
        self.pattern
            .as_ref()
            .map_or((*scope, &bytes[..body.start]), |it| (Scope::Pattern, it.name()))
    }

    /// The user's rights may have changed since it was posted.
    pub fn is_for(&self, user: &User) -> bool {
        let Message { bytes, body, db, .. } = &*self.message;
        db.is_none_or(|db| user.may_see(db, &bytes[body.end..]))
    }

    pub fn write(&self, out: &mut impl Reply) {
        let Message { scope, bytes, body, .. } = &*self.message;
        out.begin_push(3 + usize::from(self.pattern.is_some()));
        match &self.pattern {
            Some(pattern) => out.bulks([b"pmessage", pattern.name()]),
            None if *scope == Scope::Shard => out.bulk(b"smessage"),
            None => out.bulk(b"message"),
        }
        out.bulk(&bytes[..body.start]);
        out.bulk(&bytes[body.clone()]);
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
