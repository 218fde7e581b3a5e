//! The network between keeper and host. It keeps its port while hosts come and go.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::{io, thread};

pub struct Relay {
    port: u16,
    state: Arc<Mutex<State>>,
}

struct State {
    target: Option<u16>,
    open: Vec<TcpStream>,
}

impl Relay {
    pub fn to(target: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Arc::new(Mutex::new(State { target: Some(target), open: Vec::new() }));
        let relay = Self { port: listener.local_addr().unwrap().port(), state: state.clone() };
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let mut state = state.lock().unwrap();
                let far =
                    state.target.and_then(|port| TcpStream::connect(("127.0.0.1", port)).ok());
                if let Some(far) = far {
                    pump(&near, &far);
                    pump(&far, &near);
                    state.open.extend([near, far]);
                }
            }
        });
        relay
    }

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

fn pump(from: &TcpStream, to: &TcpStream) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    to.set_nodelay(true).unwrap();
    thread::spawn(move || {
        let _ends_either_way = io::copy(&mut from, &mut to);
        to.shutdown(Shutdown::Both)
    });
}
