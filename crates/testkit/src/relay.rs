//! The network between keeper and host. It keeps its port while hosts come and go.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

/// Passes connections from its own port on loopback to another.
pub struct Relay {
    port: u16,
    state: Arc<Mutex<State>>,
}

struct State {
    target: Option<u16>,
    open: Vec<TcpStream>,
}

impl Relay {
    /// Starts one that adds no delay.
    pub fn to(target: u16) -> Self {
        Self::delayed(target, Duration::ZERO)
    }

    /// Starts one that holds all bytes for `delay`, each way.
    pub fn delayed(target: u16, delay: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Arc::new(Mutex::new(State { target: Some(target), open: Vec::new() }));
        let relay = Self { port: listener.local_addr().unwrap().port(), state: state.clone() };
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let mut state = state.lock().unwrap();
                let far =
                    state.target.and_then(|port| TcpStream::connect(("127.0.0.1", port)).ok());
                if let Some(far) = far {
                    pump(&near, &far, delay);
                    pump(&far, &near, delay);
                    state.open.extend([near, far]);
                }
            }
        });
        relay
    }

    /// Its own port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Breaks every connection, and lets no new one through.
    pub fn cut(&self) {
        let mut state = self.state.lock().unwrap();
        state.target = None;
        for stream in state.open.drain(..) {
            let _already_closed = stream.shutdown(Shutdown::Both);
        }
    }

    /// Sends new connections to this port.
    pub fn connect(&self, target: u16) {
        self.state.lock().unwrap().target = Some(target);
    }
}

fn pump(from: &TcpStream, to: &TcpStream, delay: Duration) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    to.set_nodelay(true).unwrap();
    let (sender, in_flight) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(len @ 1..) = from.read(&mut buffer)
            && sender.send((Instant::now() + delay, buffer[..len].to_vec())).is_ok()
        {}
    });
    thread::spawn(move || {
        let _ends_either_way = in_flight.iter().try_for_each(|(due, bytes)| {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&bytes)
        });
        to.shutdown(Shutdown::Both)
    });
}
