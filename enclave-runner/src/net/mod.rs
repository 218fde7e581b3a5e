//! A worker's sockets: turns their readiness into events, and carries out actions on them.
//!
//! A busy turn costs one `epoll_wait`, and one read and one write for each active connection.

mod connection;
mod listener;
mod outbox;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token, Waker};
use sealkv_boundary::exchange::{self, Action, ConnectionId, Event, Frames};
use slab::Slab;

use crate::disk::DataDir;
use crate::stats::WorkerStats;
use crate::ticker::TickerDriver;
use crate::waker::{WakeReason, Wakers, WorkerWaker};
use crate::{StartError, Status, StatusSender};
use connection::Connection;
use listener::{Accepted, Listener};
use outbox::Backlog;

/// The longest time between two turns. The enclave keeps its time, and expires keys, by them.
const TICK: Duration = Duration::from_millis(50);
/// The most that is read from one connection in a turn, so that each gets its share.
const READ_LEN: usize = 64 << 10;
/// A turn takes no more connections once it has this many bytes, or this many reads. That is enough
/// to hide the cost of a crossing, and lets clients work on their replies while others are served.
const TURN_LEN: usize = 128 << 10;
const TURN_READS: usize = 16;

const LISTENER: Token = Token(usize::MAX);
const WAKER: Token = Token(usize::MAX - 1);

/// Listens on `address`, and returns the address bound, and a network and a waker for each worker.
pub fn listen(
    address: SocketAddr,
    workers: usize,
    files: &Arc<DataDir>,
    ticker: &Arc<TickerDriver>,
    status: &StatusSender,
) -> Result<(SocketAddr, Vec<Network>, Wakers), StartError> {
    listener::raise_file_limit();
    let failed = |cause| StartError::Listen { address, cause };
    let mut socket = listener::bind(address).map_err(failed)?;
    let address = socket.local_addr().map_err(failed)?;

    let failed = StartError::system("watch sockets");
    let polls =
        (0..workers).map(|_| Poll::new()).collect::<io::Result<Vec<_>>>().map_err(&failed)?;
    let wakers = polls.iter().map(|poll| Waker::new(poll.registry(), WAKER).map(WorkerWaker::new));
    let wakers: Wakers = wakers.collect::<io::Result<_>>().map_err(&failed)?;
    polls[0].registry().register(&mut socket, LISTENER, Interest::READABLE).map_err(failed)?;

    let (epoch, backlog) = (Instant::now(), Arc::default());
    let network = |(number, poll)| {
        let (sender, incoming) = mpsc::channel();
        let network = Network {
            number,
            poll,
            readiness: Events::with_capacity(1024),
            listener: None,
            incoming,
            connections: Slab::new(),
            changed: VecDeque::new(),
            readable: VecDeque::new(),
            events: Frames::default(),
            backlog: Arc::clone(&backlog),
            wakers: Arc::clone(&wakers),
            files: Arc::clone(files),
            ticker: Arc::clone(ticker),
            stats: Arc::new(WorkerStats::new(epoch)),
            is_turning: false,
            status: status.clone(),
            epoch,
            last_turn: epoch,
            last_sweep: epoch,
        };
        (network, sender)
    };
    let (mut networks, senders): (Vec<_>, _) = polls.into_iter().enumerate().map(network).unzip();
    networks[0].listener = Some(Listener::new(socket, senders, Arc::clone(&wakers)));
    Ok((address, networks, wakers))
}

/// The connections of one worker.
pub struct Network {
    number: usize,
    poll: Poll,
    readiness: Events,
    listener: Option<Listener>,
    incoming: Receiver<Accepted>,
    connections: Slab<Connection>,
    /// Connections that may have opened, broken, stalled or resumed since the enclave was last told.
    changed: VecDeque<usize>,
    /// Connections that wait for their turn to be read.
    readable: VecDeque<usize>,
    events: Frames,
    backlog: Arc<Backlog>,
    wakers: Wakers,
    files: Arc<DataDir>,
    ticker: Arc<TickerDriver>,
    pub stats: Arc<WorkerStats>,
    /// Whether the current turn has work, and so keeps the ticker running.
    is_turning: bool,
    status: StatusSender,
    epoch: Instant,
    last_turn: Instant,
    last_sweep: Instant,
}

impl Network {
    /// Carries out one turn's actions, and waits for the next turn's events.
    pub fn exchange(&mut self, actions: &[u8]) -> io::Result<&mut [u8]> {
        if self.is_turning {
            self.ticker.end_turn();
        }
        let again = self.act(actions)?;
        let due = if again { self.last_turn } else { self.last_turn + TICK };
        loop {
            let now = self.wait(due)?;
            self.events.clear();
            let millis = (now - self.epoch).as_millis() as u64;
            self.events.event(Event::Clock(millis));
            let quiet = self.events.bytes().len();
            let is_requested = self.take_wakeups();
            self.gather();
            self.is_turning = again || is_requested || self.events.bytes().len() > quiet;
            if self.is_turning {
                self.ticker.begin_turn();
            }
            if self.is_turning || now >= due {
                self.last_turn = now;
                self.stats.last_turn.set(millis);
                self.stats.turns.add(1);
                self.stats.connections.set(self.connections.len() as u64);
                return Ok(self.events.bytes_mut());
            }
        }
    }

    /// Returns whether the enclave has more to do.
    fn act(&mut self, actions: &[u8]) -> io::Result<bool> {
        let mut again = false;
        let mut parts = Vec::new();
        let mut actions = exchange::actions(actions).peekable();
        while let Some(action) = actions.next() {
            match action.map_err(io::Error::other)? {
                Action::Send(id, bytes) => {
                    self.stats.sent_bytes.add(bytes.len() as u64);
                    parts.push(IoSlice::new(bytes));
                    if !matches!(actions.peek(), Some(&Ok(Action::Send(next, _))) if next == id) {
                        self.update(id as usize, |connection| connection.send(&parts));
                        parts.clear();
                    }
                }
                Action::Close(id) => self.update(id as usize, Connection::close),
                Action::Pause(id) => self.update(id as usize, |it| it.set_paused(true)),
                Action::Resume(id) => self.update(id as usize, |it| it.set_paused(false)),
                Action::Again => again = true,
                Action::Wake(worker) => {
                    self.wakers[worker as usize % self.wakers.len()].wake(WakeReason::Turn)
                }
                Action::Log(line) => drop(self.status.send(Status::Log(line.into()))),
                Action::Notice(it, text) => drop(self.status.send(Status::Notice(it, text.into()))),
            }
        }
        Ok(again)
    }

    /// Adds the events that other threads have signalled. Returns whether one of them asked for a turn.
    fn take_wakeups(&mut self) -> bool {
        let waker = &self.wakers[self.number];
        if waker.take(WakeReason::Disk) {
            self.events.event(Event::Disk(self.files.status()));
        }
        if waker.take(WakeReason::Copied) {
            self.files.report_copied(&mut self.events);
        }
        if waker.take(WakeReason::Shutdown) {
            self.events.event(Event::Shutdown);
        }
        waker.take(WakeReason::Turn)
    }

    /// Polls the sockets, waiting until `due` if there is nothing else to do.
    fn wait(&mut self, due: Instant) -> io::Result<Instant> {
        let busy = !self.changed.is_empty()
            || !self.readable.is_empty()
            || self.wakers[self.number].is_woken()
            || self.listener.as_ref().is_some_and(Listener::is_ready);
        let timeout = if busy { Duration::ZERO } else { due - Instant::now().min(due) };
        let mut readiness = std::mem::replace(&mut self.readiness, Events::with_capacity(0));
        match self.poll.poll(&mut readiness, Some(timeout)) {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
        for event in &readiness {
            match event.token() {
                LISTENER => self.listener.iter_mut().for_each(Listener::wake),
                WAKER => {}
                Token(key) => self.update(key, |connection| connection.wake(event)),
            }
        }
        self.readiness = readiness;

        let now = Instant::now();
        if now - self.last_sweep >= TICK {
            self.sweep(now);
        }
        self.listener.iter_mut().for_each(Listener::accept);
        while let Ok((stream, peer)) = self.incoming.try_recv() {
            // A connection that cannot be watched is dropped, which tells its peer.
            let _ = self.adopt(stream, peer);
        }
        Ok(now)
    }

    fn adopt(&mut self, mut stream: TcpStream, peer: SocketAddr) -> io::Result<()> {
        let slot = self.connections.vacant_entry();
        let interest = Interest::READABLE | Interest::WRITABLE;
        self.poll.registry().register(&mut stream, Token(slot.key()), interest)?;
        let connection = Connection::new(stream, peer, Arc::clone(&self.backlog))?;
        self.changed.push_back(slot.key());
        slot.insert(connection);
        self.stats.accepted.add(1);
        Ok(())
    }

    /// Retries a starved listener, and drops closed connections that have lingered too long.
    fn sweep(&mut self, now: Instant) {
        self.last_sweep = now;
        self.listener.iter_mut().for_each(Listener::retry);
        let overdue = self.connections.iter().filter(|(_, connection)| connection.is_overdue(now));
        for key in overdue.map(|(key, _)| key).collect::<Vec<_>>() {
            self.update(key, Connection::abort);
        }
    }

    fn gather(&mut self) {
        let has_room = |events: &Frames| events.bytes().len() < TURN_LEN;
        // Changes of state come first, since a connection's bytes must not overtake its `Open`.
        while has_room(&self.events)
            && let Some(key) = self.changed.pop_front()
        {
            if let Some(connection) = self.connections.get_mut(key) {
                connection.report(key as ConnectionId, &mut self.events);
            }
        }
        for _ in 0..self.readable.len().min(TURN_READS) {
            if has_room(&self.events)
                && let Some(key) = self.readable.pop_front()
            {
                let connection = &mut self.connections[key];
                connection.queued = false;
                let len = connection.read(key as ConnectionId, &mut self.events);
                self.stats.received_bytes.add(len as u64);
                if let Some((mut stream, greeting)) = connection.take_replica() {
                    let unwatched = self.poll.registry().deregister(&mut stream);
                    let _replica_asks_again =
                        unwatched.and_then(|()| self.files.feed(stream.into(), greeting));
                }
                self.update(key, |_| {});
            }
        }
    }

    /// Changes a connection, then queues it for whatever it now needs.
    fn update(&mut self, key: usize, change: impl FnOnce(&mut Connection)) {
        let Some(connection) = self.connections.get_mut(key) else { return };
        change(connection);
        if connection.is_finished() {
            if self.connections.remove(key).queued {
                self.readable.retain(|&other| other != key);
            }
            return;
        }
        if connection.has_event() {
            self.changed.push_back(key);
        }
        if connection.wants_read() && !connection.queued {
            connection.queued = true;
            self.readable.push_back(key);
        }
    }
}
