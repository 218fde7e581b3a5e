//! A client of a cluster on loopback, which goes wherever it is sent.

use std::collections::BTreeMap;

use crate::{Client, PATIENCE, Value};

/// It keeps a connection to each host that it has been to.
pub struct Router<Connect> {
    connect: Connect,
    clients: BTreeMap<u16, Client>,
    /// Where the last request was answered.
    pub port: u16,
}

impl<Connect: Fn(u16) -> Option<Client>> Router<Connect> {
    /// Begins at `port`. `connect` gives a client that has logged in.
    pub fn new(port: u16, connect: Connect) -> Self {
        Self { connect, clients: BTreeMap::new(), port }
    }

    /// As [`Client::run`], but it follows `MOVED`, and waits out `CLUSTERDOWN`.
    #[track_caller]
    pub fn run(&mut self, line: &str) -> Value {
        let (began, command) = (std::time::Instant::now(), Vec::from_iter(line.split(' ')));
        loop {
            let connect = || (self.connect)(self.port).expect("the host takes a client");
            let reply = self.clients.entry(self.port).or_insert_with(connect).call(&command);
            match &reply {
                Value::Error(text) if text.starts_with("MOVED ") && began.elapsed() < PATIENCE => {
                    self.port = text
                        .rsplit(':')
                        .next()
                        .and_then(|it| it.parse().ok())
                        .expect("it ends with a port");
                }
                Value::Error(text)
                    if text.starts_with("CLUSTERDOWN") && began.elapsed() < PATIENCE =>
                {
                    std::thread::sleep(std::time::Duration::from_millis(10));
                }
                _ => return reply,
            }
        }
    }
}
