//! Messages between the partitions of a cluster, which the keeper carries.

use std::sync::Arc;

use sealkv_authority::Scope;
use sealkv_commands::failure::{Failure, Outcome, refuse_if};
use sealkv_commit::Committer;
use sealkv_engine::{Audience, Ticket};
use sealkv_sync::lock;

use super::Broker;
use crate::limits::FORWARDED_LEN;
use crate::message::{Message, Publication};

const TOO_LONG: Failure = Failure::limit(
    "ERR a message to every partition may have 256 KiB; use SPUBLISH for a longer one",
);

impl Broker {
    /// A copy of a message for the other partitions.
    pub(crate) fn wrap(
        &self,
        publication: Publication<'_>,
        ticket: Ticket,
    ) -> Outcome<Arc<Message>> {
        refuse_if(publication.channel.len() + publication.body.len() > FORWARDED_LEN.0, TOO_LONG)?;
        Ok(Message::new(publication, ticket, &self.budget, &self.unforwarded)?)
    }

    /// Leaves it for the keeper's link.
    pub(crate) fn forward(&self, message: Arc<Message>) {
        lock(&self.outgoing).push_back(message);
    }

    /// The oldest of those, as far as they may leave, and about as many as fit the longest.
    pub fn take_outgoing(&self, committer: &Committer) -> Vec<[Vec<u8>; 2]> {
        let (mut outgoing, mut len) = (lock(&self.outgoing), 0);
        let mut may_leave = |message: &mut Arc<Message>| {
            let (is_first, [channel, body]) = (len == 0, message.parts());
            len += 8 + channel.len() + body.len();
            (is_first || len <= FORWARDED_LEN.0)
                && committer.ticket_to_await(message.ticket) <= committer.committed().ticket()
        };
        let messages = std::iter::from_fn(|| outgoing.pop_front_if(&mut may_leave));
        messages.map(|message| message.parts().map(<[u8]>::to_vec)).collect()
    }

    /// Publishes a message from another partition.
    pub fn hear_from_afar(&self, channel: &[u8], body: &[u8]) {
        self.hear_message(Scope::Channel, channel, body);
    }

    /// Ends the connections that listen on these shard channels. Their clients then look for them anew.
    pub(crate) fn drop_shard_subscribers(&self, has_moved: impl Fn(&[u8]) -> bool) {
        let topics = lock(&self.topics);
        let moved =
            topics[Scope::Shard as usize].iter().filter(|(topic, _)| has_moved(topic.name()));
        moved.flat_map(|(_, all)| all.values()).for_each(|inbox| inbox.kill());
    }
}
