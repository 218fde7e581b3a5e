//! Load that `valkey-benchmark` cannot make: mixed, skewed, and with every reply checked.

use std::time::Instant;

use anyhow::{Result, ensure};
use sealkv_testkit::{Client, Value, encode};

use super::client::Load;
use super::measure::Sample;
use super::subject::Subject;

/// The connections to one database.
pub struct Driver<'a> {
    server: &'a Subject,
    clients: Vec<Client>,
    pipeline: usize,
}

impl<'a> Driver<'a> {
    pub fn new(server: &'a Subject, db: usize, load: Load) -> Result<Self> {
        let mut clients = (0..load.clients).map(|_| server.client()).collect::<Result<Vec<_>>>()?;
        for client in &mut clients {
            ensure!(client.run(&format!("SELECT {db}")) == Value::ok(), "cannot select {db}");
        }
        Ok(Self { server, clients, pipeline: load.pipeline as usize })
    }

    /// Sends all of `commands`, which are encoded before the clock starts. None may fail or miss.
    pub fn run(&mut self, commands: impl Iterator<Item = Vec<String>>) -> Result<Sample> {
        let commands: Vec<_> = commands.map(|command| encode(&command)).collect();
        let batches: Vec<_> =
            commands.chunks(self.pipeline).map(|batch| (batch.concat(), batch.len())).collect();
        let (start, cpu) = (Instant::now(), self.server.cpu_time()?);
        let count = self.clients.len();
        for number in 0..batches.len() + count {
            let client = &mut self.clients[number % count];
            for _ in 0..number.checked_sub(count).map_or(0, |earlier| batches[earlier].1) {
                let reply = client.receive();
                ensure!(reply.error_word().is_none() && reply != Value::NullBulk, "got {reply:?}");
            }
            if let Some((bytes, _)) = batches.get(number) {
                client.send_raw(bytes);
            }
        }
        let (cpu, sent) = (self.server.cpu_time()? - cpu, commands.len() as f64);
        Ok(Sample {
            per_second: sent / start.elapsed().as_secs_f64(),
            cpu_nanos: cpu.as_nanos() as f64 / sent,
        })
    }
}
