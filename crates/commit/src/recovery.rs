//! From the keeper's record to a primary that holds all it covers, or a refusal.
//!
//! No file is changed until every byte up to the head has been verified and applied. A replica that is
//! promoted goes on from what it has applied.

use std::sync::atomic::Ordering::SeqCst;

use sealkv_authority::{UnixMillis, Uptime};
use sealkv_boundary::disk::Request;
use sealkv_boundary::exchange::Notice;
use sealkv_journal::{Reader, Receipt, Refusal, Writer};
use sealkv_policy::Durability;
use sealkv_protocol::CoreOnly;
use sealkv_protocol::record::{Head, Record};
use sealkv_sync::lock;

use crate::checkpoint::Checkpointer;
use crate::data::{Data, ReplayError};
use crate::pipeline::Pipeline;
use crate::replay::{Failed, Replay};
use crate::status::{LOADED, notice_of};
use crate::tickets::Journal;
use crate::{Background, Committer};

pub(crate) const LOG_MILLIS: u64 = 1_000;

pub(crate) struct Recovery {
    head: Head,
    replay: Replay,
    segments: usize,
    began: Uptime,
    logged: Uptime,
}

impl Committer {
    /// Takes up the term in `record`, and begins recovery. Returns none if it has a term already.
    pub fn start(&self, record: &Record, not_before: UnixMillis, _: CoreOnly) -> Option<()> {
        let data = self.data()?;
        self.start.set((record.term, not_before)).ok()?;
        let mut background = lock(&self.background);
        let replay = match std::mem::replace(&mut *background, Background::None) {
            Background::Following(follower) => {
                self.disk.submit(Request::StopFetching);
                follower.into_replay()
            }
            _ => None,
        };
        if self.authority.durability() == Durability::None {
            self.loaded_percent.store(LOADED, SeqCst);
            return Some(());
        }
        self.loaded_percent.fetch_min(99, SeqCst);
        match self.begin_recovery(data, record, replay) {
            Ok(begun) => *background = begun,
            Err(failed) => self.refuse(failed),
        }
        Some(())
    }

    fn begin_recovery(
        &self,
        data: &dyn Data,
        record: &Record,
        replay: Option<Replay>,
    ) -> Result<Background, Failed> {
        let (disk, keys) = (&self.disk, self.keys());
        Receipt::check_folder(&**disk, &self.store, record)?;
        let (head, replay) = match (record.head, replay) {
            (None, None) => return self.open_journal(data, None, 0),
            (None, Some(_)) => return Err(Refusal::RecordBehind.into()),
            (Some(head), None) => (head, Replay::new(Reader::new(disk.clone(), keys, &head)?)),
            (Some(head), Some(mut replay)) => {
                replay.reader.aim(head.end, keys, usize::MAX)?;
                (head, replay)
            }
        };
        let (segments, began) = (replay.reader.segments_left(), self.authority.lease.uptime());
        let recovery = Recovery { head, replay, segments, began, logged: began };
        Ok(Background::Recovery(Box::new(recovery)))
    }

    /// Does a step of the recovery in `background`. Returns whether there is more to do.
    pub(crate) fn recover(
        &self,
        data: &dyn Data,
        background: &mut Background,
        log: impl FnMut(&str),
    ) -> bool {
        let Background::Recovery(recovery) = std::mem::replace(background, Background::None) else {
            return false;
        };
        let next = self.replay_step(data, recovery, log);
        next.map(|next| *background = next).map_err(|failed| self.refuse(failed)).is_ok()
    }

    fn replay_step(
        &self,
        data: &dyn Data,
        mut recovery: Box<Recovery>,
        mut log: impl FnMut(&str),
    ) -> Result<Background, Failed> {
        let now = self.authority.lease.uptime();
        if self.view.begin_change(now) && recovery.replay.step(data)? {
            let Recovery { head, segments, replay: Replay { read, .. }, began, .. } = *recovery;
            log(&format!("recovered {read} bytes of journal in {} ms", now - began));
            return self.open_journal(data, Some(head), segments);
        }
        let percent = percent(recovery.replay.read, recovery.head.bytes());
        self.loaded_percent.store(percent, SeqCst);
        if now - recovery.logged >= LOG_MILLIS {
            recovery.logged = now;
            log(&format!("recovering: {percent}%"));
        }
        Ok(Background::Recovery(recovery))
    }

    fn open_journal(
        &self,
        data: &dyn Data,
        head: Option<Head>,
        segments: usize,
    ) -> Result<Background, Failed> {
        let key = lock(&self.keys).last().cloned();
        let (key, term) = key.zip(self.term()).ok_or(Refusal::NoKey(1))?;
        *lock(&self.pipeline) = Pipeline::new(head);
        let disk = self.disk.clone();
        let writer = Writer::new(disk, self.store, term, key, head, self.random);
        data.attach_journal(Journal::new(writer));
        if let Some(head) = head {
            data.advance(head.unix_millis);
            self.note_recorded(term, head);
        }
        self.disk.submit(Request::Prune(head.map_or(0, |head| head.manifest.first)));
        self.view.end_change(self.authority.lease.uptime());
        self.loaded_percent.store(LOADED, SeqCst);
        Ok(Background::Checkpoints(Checkpointer::new(head, segments)))
    }

    pub(crate) fn refuse(&self, failed: Failed) {
        let notice = match failed {
            Failed::Refused(Refusal::Missing(_) | Refusal::Short(_)) => Notice::RolledBack,
            Failed::Refused(Refusal::Damaged(..)) => Notice::Damaged,
            Failed::Refused(Refusal::Unreadable(_)) => Notice::Unreadable,
            Failed::Replay(ReplayError::Stopped(fault)) => notice_of(fault),
            _ => Notice::Unsuited,
        };
        self.halt(notice, failed);
    }
}

/// Of work that is not yet done.
pub(crate) fn percent(done: u64, all: u64) -> u8 {
    (done / all.div_ceil(100).max(1)).min(99) as u8
}
