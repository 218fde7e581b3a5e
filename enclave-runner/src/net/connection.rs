//! One connection, from its acceptance to its lingering close.

use std::io::{self, ErrorKind, IoSlice, Read};
use std::net::{Shutdown, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use mio::net::TcpStream;
use sealkv_boundary::exchange::{ConnectionId, Event, Frames};

use super::READ_LEN;
use super::outbox::{Backlog, Outbox};
use crate::disk::Greeting;

/// How long a closed connection may go without its peer taking any output.
///
/// To drop a socket with input unread makes the kernel reset it, which can destroy a last error
/// reply on its way. So a closed connection reads and discards until its peer closes too.
const LINGER: Duration = Duration::from_secs(if cfg!(test) { 2 } else { 10 });

pub struct Connection {
    /// Gone once it has broken. The id stays taken until the enclave closes it.
    stream: Option<TcpStream>,
    outbox: Outbox,
    input: Input,
    /// The peer has closed its side, so reading goes on after a short read, until the end of file.
    end_pending: bool,
    paused: bool,
    /// Whether the network has this in its queue for reading.
    pub queued: bool,
    phase: Phase,
    /// Whether any byte has come, and whether the first were a replica's greeting.
    has_spoken: bool,
    greeting: Option<Greeting>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Input {
    Empty,
    Ready,
    Ended,
}

/// What the enclave knows of the connection.
enum Phase {
    Unannounced { addresses: String },
    Open { stalled: bool },
    Reset,
    Closed { deadline: Instant },
}

impl Connection {
    pub fn new(stream: TcpStream, peer: SocketAddr, backlog: Arc<Backlog>) -> io::Result<Self> {
        let addresses = format!("{peer} {}", stream.local_addr()?);
        Ok(Self {
            stream: Some(stream),
            outbox: Outbox::new(backlog),
            input: Input::Empty,
            end_pending: false,
            paused: false,
            queued: false,
            phase: Phase::Unannounced { addresses },
            has_spoken: false,
            greeting: None,
        })
    }

    /// Handles a readiness event.
    pub fn wake(&mut self, event: &mio::event::Event) {
        // A socket that is not being read would not show its error in any other way.
        if event.is_error() && (self.paused || self.input == Input::Ended) {
            return self.abort();
        }
        self.end_pending |= event.is_read_closed() || event.is_error();
        if self.input == Input::Empty && (event.is_readable() || self.end_pending) {
            self.input = Input::Ready;
        }
        if event.is_writable() && !self.outbox.is_empty() {
            self.flush();
        }
    }

    pub fn wants_read(&self) -> bool {
        self.input == Input::Ready && !self.paused
    }

    /// Reads once into `events`, and returns the number of bytes.
    pub fn read(&mut self, id: ConnectionId, events: &mut Frames) -> usize {
        let (true, Some(stream)) = (self.wants_read(), &mut self.stream) else { return 0 };
        let open = matches!(self.phase, Phase::Open { .. });
        let mut len = 0;
        let outcome = events.data_with(id, READ_LEN, |space| {
            len = stream.read(space)?;
            if !std::mem::replace(&mut self.has_spoken, true) {
                self.greeting = Greeting::decode(&space[..len]);
            }
            io::Result::Ok(if open && self.greeting.is_none() { len } else { 0 })
        });
        match outcome.map_err(|error| error.kind()) {
            Ok(_) if len == 0 => {
                self.input = Input::Ended;
                if open {
                    events.event(Event::End(id));
                }
            }
            // A short read has emptied the socket, and whatever comes next raises a new edge.
            Ok(_) if len < READ_LEN && !self.end_pending => self.input = Input::Empty,
            Ok(_) | Err(ErrorKind::Interrupted) => {}
            Err(ErrorKind::WouldBlock) => self.input = Input::Empty,
            Err(_) => self.abort(),
        }
        len
    }

    /// Gives the socket up if it is a replica's host's. To the enclave it has then broken.
    pub fn take_replica(&mut self) -> Option<(TcpStream, Greeting)> {
        let taken = self.greeting.take().and_then(|it| Some((self.stream.take()?, it)));
        taken.inspect(|_| self.abort())
    }

    pub fn has_event(&self) -> bool {
        match self.phase {
            Phase::Unannounced { .. } => true,
            Phase::Open { stalled } => {
                self.stream.is_none() || stalled != self.outbox.should_stall(stalled)
            }
            Phase::Reset | Phase::Closed { .. } => false,
        }
    }

    /// Tells the enclave whatever it does not know yet.
    pub fn report(&mut self, id: ConnectionId, events: &mut Frames) {
        if let Phase::Unannounced { addresses } = &self.phase {
            events.event(Event::Open(id, addresses.as_bytes()));
            self.phase = Phase::Open { stalled: false };
        }
        let Phase::Open { stalled } = &mut self.phase else { return };
        if self.stream.is_none() {
            events.event(Event::Reset(id));
            self.phase = Phase::Reset;
        } else if *stalled != self.outbox.should_stall(*stalled) {
            *stalled = !*stalled;
            events.event(if *stalled { Event::Stall(id) } else { Event::Flow(id) });
        }
    }

    pub fn send(&mut self, parts: &[IoSlice<'_>]) {
        if let (Phase::Open { .. }, Some(stream)) = (&self.phase, &mut self.stream)
            && self.outbox.send(stream, parts).is_err()
        {
            self.abort();
        }
    }

    pub fn set_paused(&mut self, paused: bool) {
        self.paused = paused && matches!(self.phase, Phase::Open { .. });
    }

    /// The enclave is done with the connection.
    pub fn close(&mut self) {
        self.phase = Phase::Closed { deadline: Instant::now() + LINGER };
        self.paused = false;
        self.flush();
    }

    /// Drops the socket and all that waits for it.
    pub fn abort(&mut self) {
        self.stream = None;
        self.input = Input::Ended;
        self.outbox.clear();
    }

    pub fn is_overdue(&self, now: Instant) -> bool {
        matches!(self.phase, Phase::Closed { deadline } if deadline <= now)
    }

    /// Whether the socket and the id can be given up.
    pub fn is_finished(&self) -> bool {
        matches!(self.phase, Phase::Closed { .. })
            && self.input == Input::Ended
            && self.outbox.is_empty()
    }

    fn flush(&mut self) {
        let Some(stream) = &mut self.stream else { return };
        let Ok(written) = self.outbox.flush(stream) else { return self.abort() };
        if let Phase::Closed { deadline } = &mut self.phase {
            if written > 0 {
                *deadline = Instant::now() + LINGER;
            }
            if self.outbox.is_empty() && stream.shutdown(Shutdown::Write).is_err() {
                self.abort();
            }
        }
    }
}
