//! Accepts connections, and deals them to the workers in turn.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::mpsc::Sender;

use mio::net::{TcpListener, TcpStream};
use socket2::{Domain, Socket, TcpKeepalive, Type};

use crate::bell::{Bell, Cause};

/// The most connections accepted in one turn, so that a flood of them cannot starve the rest.
const ACCEPTS_PER_TURN: usize = 64;
/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = 16_384;
/// After this long in silence the kernel probes a peer, so that one that vanished frees its place.
const KEEPALIVE: std::time::Duration = std::time::Duration::from_secs(300);

pub type Accepted = (TcpStream, SocketAddr);

pub struct Listener {
    socket: TcpListener,
    /// How to hand a connection to each worker, and to wake it.
    seats: Vec<Sender<Accepted>>,
    bells: Arc<[Bell]>,
    next: usize,
    state: State,
}

#[derive(PartialEq, Eq)]
enum State {
    Empty,
    Ready,
    /// Out of descriptors or memory. Peers wait in the kernel's queue until the next retry.
    Starved,
}

impl Listener {
    pub fn new(socket: TcpListener, seats: Vec<Sender<Accepted>>, bells: Arc<[Bell]>) -> Self {
        Self { socket, seats, bells, next: 0, state: State::Empty }
    }

    pub fn is_ready(&self) -> bool {
        self.state == State::Ready
    }

    pub fn wake(&mut self) {
        self.state = State::Ready;
    }

    pub fn retry(&mut self) {
        if self.state == State::Starved {
            self.wake();
        }
    }

    pub fn deal(&mut self) {
        for _ in 0..ACCEPTS_PER_TURN {
            if !self.is_ready() {
                return;
            }
            match self.socket.accept().map_err(|error| error.kind()) {
                Ok(accepted) => self.hand_over(accepted),
                Err(ErrorKind::WouldBlock) => self.state = State::Empty,
                Err(ErrorKind::Interrupted | ErrorKind::ConnectionAborted) => {}
                Err(_) => self.state = State::Starved,
            }
        }
    }

    fn hand_over(&mut self, accepted: Accepted) {
        // The first seat is this thread's own.
        if self.seats[self.next].send(accepted).is_ok() && self.next != 0 {
            self.bells[self.next].ring(Cause::Turn);
        }
        self.next = (self.next + 1) % self.seats.len();
    }
}

/// Accepted sockets inherit these options, which saves calls for each.
pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    socket.set_reuse_address(true)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(TcpListener::from_std(socket.into()))
}

/// Lets this process open as many files as it may. The usual default is 1,024.
pub fn raise_file_limit() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls get a valid pointer to `limit`.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &raw mut limit) == 0 {
            limit.rlim_cur = limit.rlim_max;
            libc::setrlimit(libc::RLIMIT_NOFILE, &raw const limit);
        }
    }
}
