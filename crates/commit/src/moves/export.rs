//! The source's side of a move. It sends only what the keeper has recorded.

use std::sync::atomic::Ordering::SeqCst;

use sealkv_authority::UnixMillis;
use sealkv_journal::{Parcels, Reader, Refusal};
use sealkv_protocol::CoreOnly;
use sealkv_protocol::moves::{MoveEnd, MoveNews};
use sealkv_protocol::record::Head;

use super::Stuck;
use crate::recovery::percent;
use crate::replay::STEP_BYTES;
use crate::{Committer, Data, Sieve, Ticket};

/// The slots freeze once no more than this is left to read. So their pause does not grow with them.
const FREEZE_BYTES: u64 = 256 << 10;
/// While writes keep what is left from shrinking, each second allows that much more, up to this many.
const MOST_SECONDS_BEHIND: u64 = 30;
/// A parcel is sent once it has this much. One more batch may have added several times that.
const PARCEL_LEN: usize = 64 << 10;

pub(crate) struct Export {
    is_wanted: bool,
    /// The checkpoint that it starts from. Nothing after its start empties a database or crosses slots.
    save: Option<u64>,
    sieve: Sieve,
    reading: Option<(Reader, Parcels)>,
    /// Where the reader began.
    first: u64,
    /// The least that was ever left to read, and when.
    least: (u64, UnixMillis),
    /// Once this is committed, so is every change to the frozen slots.
    frozen: Option<Ticket>,
    /// A head that has them all.
    last: Option<Head>,
}

impl Export {
    pub fn new(committer: &Committer, sieve: Sieve) -> Self {
        let save = committer.has_room_to_save().then(|| committer.request_save());
        let least = (u64::MAX, 0);
        Self {
            is_wanted: true,
            save,
            sieve,
            reading: None,
            first: 0,
            least,
            frozen: None,
            last: None,
        }
    }

    pub fn want(&mut self) {
        self.is_wanted = true;
    }

    pub(super) fn step(
        &mut self,
        committer: &Committer,
        data: &dyn Data,
        version: u64,
    ) -> Result<Option<MoveNews>, Stuck> {
        let is_committed = |ticket| committer.committed().ticket() >= ticket;
        let is_ready = self.save.is_none_or(|save| committer.saves().done >= save)
            && self.frozen.is_none_or(is_committed);
        if !is_ready || !std::mem::take(&mut self.is_wanted) {
            return Ok(None);
        }
        let head = self.save.and(self.last.or(committer.recorded_head())).ok_or(Stuck::DiskFull)?;
        let (reader, parcels) = match &mut self.reading {
            Some(reading) => reading,
            none => {
                self.first = head.manifest.first;
                none.insert(open(committer, &head, version)?)
            }
        };
        if self.frozen.is_some() {
            self.last = Some(head);
        } else {
            let written = data.journal().ok_or(Stuck::NoJournal)?.writer().sequence();
            let (left, now) = (written - reader.sequence(), committer.authority.lease.uptime());
            self.least = self.least.min((left, now));
            let behind = now.saturating_sub(self.least.1) / 1000;
            if behind > MOST_SECONDS_BEHIND {
                return Err(Stuck::Outpaced);
            } else if left <= FREEZE_BYTES * (1 + behind) {
                data.exclusively(&mut || committer.authority.holdings.freeze(CoreOnly));
                self.frozen = Some(committer.expedite(committer.issued()));
                return Ok(Some(MoveNews::Frozen));
            }
            committer.expedite(committer.issued());
        }

        reader.aim(head.end, committer.keys(), usize::MAX)?;
        let (mut effects, limit) = (Vec::new(), reader.sequence() + STEP_BYTES);
        while effects.len() < PARCEL_LEN
            && reader.sequence() < limit
            && let Some(bytes) = reader.next_batch()?
        {
            (self.sieve)(bytes, &mut effects)?;
        }
        let is_last = self.last.is_some() && reader.sequence() == head.end.sequence;
        let parcel = parcels.seal(&effects, is_last.then(|| data.now()));
        let end = MoveEnd { digest: parcels.digest(), sequence: head.end.sequence };
        let percent = percent(reader.sequence() - self.first, head.end.sequence - self.first);
        Ok(Some(MoveNews::Sent { parcel, percent, end: is_last.then_some(end) }))
    }
}

fn open(committer: &Committer, head: &Head, version: u64) -> Result<(Reader, Parcels), Refusal> {
    committer.keeps_files.store(true, SeqCst);
    let (keys, mut salt) = (committer.keys(), [0; 32]);
    (committer.random)(&mut salt);
    let parcels =
        Parcels::new(keys.last().ok_or(Refusal::NoKey(1))?, &committer.store, salt, version);
    Ok((Reader::new(committer.disk.clone(), keys, head)?, parcels))
}
