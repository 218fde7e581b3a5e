//! A primary's part in moving slots, as [`sealkv_protocol::moves`] describes it.

mod export;
mod import;

use std::sync::atomic::Ordering::SeqCst;

use sealkv_boundary::exchange::Notice;
use sealkv_journal::Refusal;
use sealkv_policy::slots::Assignment;
use sealkv_protocol::CoreOnly;
use sealkv_protocol::moves::{MoveNews, MoveOrder};
use sealkv_sync::lock;

use crate::{Committer, ReplayError};
use export::Export;
use import::Import;

pub(crate) enum Transfer {
    Export(Box<Export>),
    Import(Box<Import>),
}

/// Why a move cannot go on. The store itself can.
#[derive(Debug, thiserror::Error)]
enum Stuck {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Replay(#[from] ReplayError),
    #[error("its disk has no room")]
    DiskFull,
    #[error("it has durability none until its next start")]
    NoJournal,
    #[error("it is written to faster than the slots can be sent")]
    Outpaced,
    #[error("a parcel fails its check")]
    Forged,
}

impl Committer {
    /// Takes the keeper's word on the slots. Returns whether that has changed anything.
    pub fn assign(&self, assignment: Assignment, core: CoreOnly) -> bool {
        let holdings = &self.authority.holdings;
        let (Some(true), Some(data)) = (holdings.is_news(&assignment), self.data()) else {
            if holdings.is_news(&assignment).is_none() {
                self.halt(Notice::Fenced, "");
            }
            return false;
        };
        *lock(&self.transfer) = None;
        data.exclusively(&mut || holdings.install(assignment.clone(), core));
        if let (true, Some(head)) = (self.keeps_files.swap(false, SeqCst), self.recorded_head()) {
            self.drop_before(head.manifest);
        }
        true
    }

    /// Takes the keeper's order. One that is not for the move under way is ignored.
    pub fn order_move(&self, version: u64, order: MoveOrder, _: CoreOnly) {
        let (assignment, mut transfer) =
            (self.authority.holdings.assignment(), lock(&self.transfer));
        let Some(moving) = assignment.moving.as_ref().filter(|_| assignment.version == version)
        else {
            return;
        };
        let Some(data) = self.data().filter(|_| self.term().is_some()) else { return };
        match (order, &mut *transfer) {
            (MoveOrder::Send, None) if moving.from == assignment.partition => {
                let export = Export::new(self, data.sieve(moving.slots.clone()));
                *transfer = Some((version, Transfer::Export(Box::new(export))));
            }
            (MoveOrder::Prepare, None) if moving.to == assignment.partition => {
                *transfer = Some((version, Transfer::Import(Box::new(Import::new()))));
            }
            (MoveOrder::Send, Some((_, Transfer::Export(export)))) => export.want(),
            (MoveOrder::Take(parcel), Some((_, Transfer::Import(import)))) => import.offer(parcel),
            _ => {}
        }
    }

    /// Does what it can of the last order, and returns any news of that. No script may be paused.
    pub fn move_slots(&self, _: CoreOnly) -> Option<(u64, MoveNews)> {
        let mut held = lock(&self.transfer);
        let ((version, transfer), data) = held.as_mut().zip(self.data())?;
        let version = *version;
        let news = match transfer {
            _ if self.has_ended() || self.is_stopping() => return None,
            _ if data.journal().is_none() => Err(Stuck::NoJournal),
            _ if self.is_disk_full() => Err(Stuck::DiskFull),
            Transfer::Export(export) => export.step(self, data, version),
            Transfer::Import(import) => import.step(self, data, version),
        };
        held.take_if(|_| news.is_err());
        Some((version, news.unwrap_or_else(|why| Some(MoveNews::Stuck(why.to_string())))?))
    }
}
