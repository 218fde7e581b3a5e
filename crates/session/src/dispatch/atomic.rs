//! Running a transaction or a script whole, or not at all.
//!
//! As in Redis, a command's or a script's own error undoes nothing. But a program that was written for
//! Redis does not expect sealkv's limits, so whatever meets one is taken back: its changes, and its
//! messages. Its settings, such as a client's name, stay.

use std::sync::Arc;

use sealkv_commands::failure::{Failure, Outcome};
use sealkv_engine::{Error, Keyspace};

use crate::pubsub::Outbox;
use crate::state::State;
use crate::{Context, Shared};

impl Context<'_, '_> {
    /// Has `run` perform commands on the held shards. Within another transaction, it is part of that.
    ///
    /// If a script pauses, the command is left blocked. With the store to itself, the next call goes
    /// on from there. Otherwise all is taken back, so that it can start again.
    pub fn atomically(&mut self, run: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        let (shared, mut start) = (self.shared, self.out.len());
        let db = match self.state.running_alone().and_then(|it| it.transaction.take()) {
            Some((paused, db)) => {
                self.keyspace.resume(paused);
                start = 0;
                db
            }
            None if self.state.is_atomic() => return run(self).map_err(for_good),
            None => {
                let outbox = self.state.outbox.insert(Arc::new(Outbox::new(shared.broker.clone())));
                shared.broker.listen(self.keyspace, Some(outbox));
                self.keyspace.begin();
                self.state.db
            }
        };

        self.state.script_steps = 0;
        let outcome = run(self).and_then(|()| Ok(self.out.check()?));
        let has_paused = self.state.blocked.take_if(|_| outcome.is_err()).is_none()
            && self.state.blocked.is_some();
        if let Some(long_run) = self.state.running_alone().filter(|_| has_paused) {
            long_run.transaction = Some((self.keyspace.pause(), db));
            shared.gate.set_half_changed(true);
            return Ok(());
        }
        let keeps = !has_paused && !outcome.as_ref().is_err_and(Failure::is_limit);
        if !keeps {
            self.state.db = db;
            self.out.roll_back(start);
        }
        self.state.end_transaction(shared, self.keyspace, keeps)?;
        self.keyspace.partition().check()?;
        outcome.map_err(for_good)
    }
}

/// Keeps a lack of memory from having the whole run again, as a single command would be.
fn for_good(why: Failure) -> Failure {
    if matches!(why, Failure::Engine(Error::OutOfMemory)) { why.into_limit() } else { why }
}

impl State {
    /// Takes a paused transaction back, since its connection is ending. No shard may be held.
    pub fn abandon_transaction(&mut self, shared: &Shared) {
        let paused = self.running_alone().and_then(|it| it.transaction.take());
        let Some(((paused, _), partition)) = paused.zip(shared.partition.get()) else { return };
        let keyspace = &mut partition.keyspace();
        keyspace.hold(partition.all_shards());
        keyspace.resume(paused);
        // A failure has stopped the store.
        _ = self.end_transaction(shared, keyspace, false);
        shared.scripts.forget_libraries();
    }

    fn end_transaction(
        &mut self,
        shared: &Shared,
        keyspace: &mut Keyspace<'_>,
        keeps: bool,
    ) -> Outcome {
        let ended = if keeps { keyspace.commit() } else { keyspace.roll_back() };
        shared.broker.listen(keyspace, None);
        if let Some(outbox) = self.outbox.take().filter(|_| keeps && ended.is_ok()) {
            outbox.deliver(&self.registration.inbox);
        }
        if self.running_alone().is_some() {
            shared.gate.set_half_changed(false);
        }
        Ok(ended?)
    }
}
