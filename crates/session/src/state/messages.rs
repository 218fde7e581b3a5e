//! Writing the messages in a connection's inbox to its output.

use sealkv_commands::Output;
use sealkv_resp::Protocol;

use super::State;
use crate::Shared;

impl State {
    /// Deals with what a transaction has left behind by unsubscribing. In RESP2 the client would
    /// take a message for the reply to its next command.
    pub fn settle_messages(&mut self, shared: &Shared, out: &mut Output) {
        match out.protocol {
            _ if self.subscriptions.is_some() || !self.registration.inbox.has_messages() => {}
            Protocol::Resp2 => self.registration.inbox.discard_messages(),
            // They follow the reply, which may yet be withdrawn.
            Protocol::Resp3 if self.listens() => {}
            Protocol::Resp3 => self.take_messages(shared, out, usize::MAX),
        }
    }

    /// Writes the messages that are there, until the output has `most` bytes.
    pub fn take_messages(&mut self, shared: &Shared, out: &mut Output, most: usize) {
        let (inbox, mut needs) = (&self.registration.inbox, None);
        // Those that come meanwhile could otherwise keep this going for ever.
        let deliveries = std::iter::from_fn(|| inbox.take_delivery()).take(inbox.len());
        for delivery in deliveries {
            if let Some(login) = &self.login {
                let start = out.len();
                needs = needs.max(delivery.write(out, login.user(), self.subscriptions.is_some()));
                if out.check().is_err() {
                    out.roll_back(start);
                    inbox.kill();
                }
            }
            if out.len() >= most {
                break;
            }
        }
        self.closing |= inbox.is_killed();
        needs.inspect(|&needs| self.await_changes(shared, needs, out));
    }
}
