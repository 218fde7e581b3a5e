//! A TLS client in memory, and what a host knows of its socket.

use std::io::{Read, Write};
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, ClientConnection, Error};
use sealkv_boundary::exchange::{Action, ConnectionId, Event, Frames};

use crate::Value;

/// The most that a host reads from one socket in a turn.
const READ_LEN: usize = 64 << 10;
/// With this much unread, a host tells the server to stall.
const STALL_LEN: usize = 256 << 10;

/// A client of a host that runs in the test's own thread.
pub struct Peer {
    /// Its side of the connection.
    pub tls: ClientConnection,
    /// Ciphertext on its way to the server.
    pub outbound: Vec<u8>,
    /// Ciphertext that the client has not read.
    pub inbound: Vec<u8>,
    /// Plaintext that the test has not taken.
    pub plaintext: Vec<u8>,
    /// The host keeps the client's bytes from the server.
    pub withheld: bool,
    /// The client does not read.
    pub deaf: bool,
    /// The client will shut its side once all is sent.
    pub ending: bool,
    /// The server has told the host to stop reading.
    pub paused: bool,
    /// The server has closed the connection.
    pub closed: bool,
    /// Why the client gave up on TLS, if it has.
    pub error: Option<Error>,
    stalled: bool,
}

impl Peer {
    /// A client that has written its hello to the server `name`.
    pub fn new(config: Arc<ClientConfig>, name: &str) -> Self {
        let mut tls = ClientConnection::new(config, name.to_owned().try_into().unwrap()).unwrap();
        tls.set_buffer_limit(None);
        let mut peer = Self {
            tls,
            outbound: Vec::new(),
            inbound: Vec::new(),
            plaintext: Vec::new(),
            withheld: false,
            deaf: false,
            ending: false,
            paused: false,
            closed: false,
            error: None,
            stalled: false,
        };
        peer.flush();
        peer
    }

    /// Adds plaintext to what is on its way.
    pub fn write(&mut self, bytes: &[u8]) {
        if self.error.is_none() {
            self.tls.writer().write_all(bytes).unwrap();
        }
        self.flush();
    }

    /// Takes the whole replies that have come.
    pub fn replies(&mut self) -> Vec<Value> {
        let (mut replies, mut rest, mut left) =
            (Vec::new(), &self.plaintext[..], self.plaintext.len());
        while let Ok(reply) = Value::read(&mut rest) {
            replies.push(reply);
            left = rest.len();
        }
        self.plaintext.drain(..self.plaintext.len() - left);
        replies
    }

    /// The certificate that the server showed.
    pub fn certificate(&self) -> &CertificateDer<'static> {
        &self.tls.peer_certificates().expect("the server has answered")[0]
    }

    /// Adds this socket's news to a turn.
    pub fn report(&mut self, id: ConnectionId, events: &mut Frames) {
        self.read();
        if self.closed || events.room() < 2 * READ_LEN {
            return;
        }
        if self.stalled != (self.inbound.len() >= STALL_LEN) {
            self.stalled = !self.stalled;
            events.event(if self.stalled { Event::Stall(id) } else { Event::Flow(id) });
        }
        if self.paused || self.withheld {
            return;
        }
        let len = self.outbound.len().min(READ_LEN);
        if len > 0 {
            events.event(Event::Data(id, &mut self.outbound[..len]));
            self.outbound.drain(..len);
        } else if std::mem::take(&mut self.ending) {
            events.event(Event::End(id));
        }
    }

    /// Carries out an action on this connection.
    pub fn take(&mut self, action: Action<'_>) {
        match action {
            Action::Send(_, bytes) => self.inbound.extend(bytes),
            Action::Close(_) => self.closed = true,
            other => self.paused = matches!(other, Action::Pause(_)),
        }
        self.read();
    }

    fn read(&mut self) {
        if self.deaf || self.inbound.is_empty() {
            return;
        }
        let inbound = std::mem::take(&mut self.inbound);
        let mut rest = &inbound[..];
        while self.error.is_none() && !rest.is_empty() && self.tls.read_tls(&mut rest).unwrap() > 0
        {
            self.error = self.tls.process_new_packets().err();
            // It ends with `WouldBlock` unless the server has closed.
            _ = self.tls.reader().read_to_end(&mut self.plaintext);
        }
        self.flush();
    }

    /// Moves what TLS has to send to [`Self::outbound`].
    pub fn flush(&mut self) {
        while self.tls.wants_write() {
            self.tls.write_tls(&mut self.outbound).unwrap();
        }
    }
}
