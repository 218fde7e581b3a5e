//! The connections that have sent `MONITOR`, and the lines that they get.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use sealkv_budget::{Budget, Buffer, OverBudget};
use sealkv_sync::lock;

use crate::inbox::Inbox;
use crate::limits::TRACKING_SHARE;
use crate::message::{Delivery, Message};
use crate::registry::Registration;

pub(crate) struct Monitors {
    inboxes: Mutex<BTreeMap<u64, Arc<Inbox>>>,
    any: AtomicBool,
    budget: Budget,
    unread: Budget,
}

/// One connection's place among them, until this is dropped.
pub(crate) struct Monitoring(Arc<Monitors>, u64);

impl Monitors {
    pub fn new(budget: &Budget) -> Self {
        let unread = Budget::new(budget.limit() / TRACKING_SHARE);
        Self { inboxes: Mutex::default(), any: false.into(), budget: budget.clone(), unread }
    }

    pub fn any(&self) -> bool {
        self.any.load(Relaxed)
    }

    pub fn join(self: &Arc<Self>, client: &Registration) -> Monitoring {
        let mut inboxes = lock(&self.inboxes);
        inboxes.insert(client.id, client.inbox.clone());
        self.any.store(true, Relaxed);
        Monitoring(self.clone(), client.id)
    }

    /// Tells them of a command. One that cannot be told is disconnected.
    pub fn show<'a>(&self, start: &str, args: impl Iterator<Item = &'a [u8]>) {
        let line = self
            .line(start, args)
            .and_then(|line| Message::notice(&line, None, [&self.budget, &self.unread]));
        for inbox in lock(&self.inboxes).values() {
            if !line.clone().is_ok_and(|line| inbox.post(Delivery::Command(line))) {
                inbox.kill();
            }
        }
    }

    fn line<'a>(
        &self,
        start: &str,
        args: impl Iterator<Item = &'a [u8]>,
    ) -> Result<Buffer, OverBudget> {
        let mut line = Buffer::new(&self.budget);
        line.extend(start.as_bytes())?;
        for arg in args {
            line.extend(b" \"")?;
            arg.iter().try_for_each(|&byte| match byte {
                b'\'' => line.push(byte),
                _ => byte.escape_ascii().try_for_each(|byte| line.push(byte)),
            })?;
            line.push(b'"')?;
        }
        line.extend(b"\r\n").map(|()| line)
    }
}

impl Drop for Monitoring {
    fn drop(&mut self) {
        let mut inboxes = lock(&self.0.inboxes);
        inboxes.remove(&self.1);
        self.0.any.store(!inboxes.is_empty(), Relaxed);
    }
}
