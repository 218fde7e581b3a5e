//! The enclave's side of the conversation in [`sealkv_policy::message`].

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use sealkv_budget::Buffer;
use sealkv_engine::lock;
use sealkv_policy::Digest;
use sealkv_policy::message::{self, Nonce, ToEnclave, ToKeeper};

use crate::Server;
use crate::lease::Moment;
use crate::tls::Broken;

/// Tells which of the keeper's connections is the newest. Only that one is heard.
///
/// The host can hold back the end of a handshake, with the policy that follows it, and deliver both
/// after the owner has changed that policy. So connections rank by when the server answered their
/// hello: the keeper sends nothing before that, and dials again only after it has given up.
#[derive(Default)]
pub(crate) struct KeeperLinks {
    answered: AtomicU64,
    /// Held while a link acts, or the host could suspend an old link's thread past its check.
    newest: Mutex<Rank>,
}

/// A handshake's place among those that the server has answered.
pub(crate) type Rank = u64;

impl KeeperLinks {
    pub fn next_rank(&self) -> Rank {
        self.answered.fetch_add(1, Ordering::Relaxed) + 1
    }
}

/// A connection whose peer has proved the pinned key. Nothing else can provision the server.
pub(crate) struct KeeperLink {
    rank: Rank,
    state: State,
}

#[derive(Clone, Copy)]
enum State {
    AwaitingProvision,
    AwaitingHeartbeat(Nonce, Moment),
    /// The heartbeat asked for at this moment has come.
    Leased(Moment),
}

impl KeeperLink {
    /// A link, if `peer_key` is the keeper's. Once run, it replaces any of a lower rank.
    pub fn accept(server: &Server, peer_key: Option<Digest>, rank: Rank) -> Option<Self> {
        (peer_key == Some(server.launch.keeper))
            .then_some(Self { rank, state: State::AwaitingProvision })
    }

    /// Acts on the messages in `input`, asks for a heartbeat if one is due, and calls `send` with
    /// each message for the keeper.
    pub fn run(
        &mut self,
        server: &Server,
        input: &mut Buffer,
        mut send: impl FnMut(&[u8]) -> Result<(), Broken>,
    ) -> Result<(), Broken> {
        let mut newest = lock(&server.keeper_links.newest);
        if *newest > self.rank {
            return Err(Broken);
        }
        *newest = self.rank;
        let mut send = |message: ToKeeper| send(&message::encode(&message).map_err(|_| Broken)?);
        while let Some(decoded) = message::decode(input).transpose() {
            let (message, len) = match decoded {
                Ok(decoded) => decoded,
                Err(error) => {
                    return send(ToKeeper::Refused { reason: error.to_string() }).and(Err(Broken));
                }
            };
            // The buffer is reused, and the message may hold keys.
            input[..len].fill(0);
            input.consume(len);
            self.handle(server, message, &mut send)?;
        }
        match (self.state, server.provisioned.settings()) {
            (State::Leased(asked), Some(settings))
                if server.lease.is_due(asked, settings.lease) =>
            {
                send(self.challenge(server))
            }
            _ => Ok(()),
        }
    }

    fn handle(
        &mut self,
        server: &Server,
        message: ToEnclave,
        send: &mut impl FnMut(ToKeeper) -> Result<(), Broken>,
    ) -> Result<(), Broken> {
        let refused = |reason| ToKeeper::Refused { reason };
        match (self.state, message) {
            (State::AwaitingProvision, ToEnclave::Provision { data_keys, policy, certificate }) => {
                match server.provision(data_keys, &policy, certificate) {
                    Ok(started_empty) => send(ToKeeper::Provisioned { started_empty })
                        .and_then(|()| send(self.challenge(server))),
                    Err(reason) => send(refused(reason)),
                }
            }
            (State::AwaitingProvision, _) => Err(Broken),
            (_, ToEnclave::Policy(policy)) => send(
                server.change_policy(&policy).map_or_else(refused, |()| ToKeeper::PolicyApplied),
            ),
            (_, ToEnclave::Certificate(chain)) => {
                server.credentials.install(chain).or_else(|reason| send(refused(reason)))
            }
            (
                State::AwaitingHeartbeat(sent, asked),
                ToEnclave::Heartbeat { nonce, unix_millis },
            ) if nonce == sent => {
                let (store, settings) =
                    server.provisioned.store().zip(server.provisioned.settings()).ok_or(Broken)?;
                // The time first, so that no request is served without it.
                server.lease.set_time(unix_millis, settings.lease);
                store.advance(server.lease.time());
                server.lease.renew(asked, settings.lease);
                self.state = State::Leased(asked);
                Ok(())
            }
            (_, ToEnclave::Heartbeat { .. } | ToEnclave::Provision { .. }) => Err(Broken),
        }
    }

    fn challenge(&mut self, server: &Server) -> ToKeeper {
        let nonce = server.draw();
        self.state = State::AwaitingHeartbeat(nonce, server.lease.moment());
        ToKeeper::Challenge(nonce)
    }
}
