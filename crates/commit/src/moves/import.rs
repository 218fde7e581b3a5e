//! The target's side of a move. What it applies goes into its own journal, as any write does.

use sealkv_journal::{Parcels, Refusal};
use sealkv_protocol::moves::{MoveEnd, MoveNews, Parcel};

use super::Stuck;
use crate::{Committer, Data, Ticket};

pub(crate) struct Import {
    stage: Stage,
    parcels: Option<Parcels>,
}

enum Stage {
    Preparing,
    Idle,
    Offered(Parcel),
    /// It has applied the last parcel, which is safe once this is committed.
    Committing(Ticket),
    Over,
}

impl Import {
    pub fn new() -> Self {
        Self { stage: Stage::Preparing, parcels: None }
    }

    pub fn offer(&mut self, parcel: Parcel) {
        if let Stage::Idle = self.stage {
            self.stage = Stage::Offered(parcel);
        }
    }

    pub(super) fn step(
        &mut self,
        committer: &Committer,
        data: &dyn Data,
        version: u64,
    ) -> Result<Option<MoveNews>, Stuck> {
        let (stage, news) = match std::mem::replace(&mut self.stage, Stage::Over) {
            Stage::Preparing if data.begin_import() => (Stage::Idle, Some(None)),
            Stage::Offered(parcel) => match self.apply(committer, data, version, parcel)? {
                Some(ticket) => (Stage::Committing(ticket), None),
                None => (Stage::Idle, Some(None)),
            },
            Stage::Committing(ticket) if committer.committed().ticket() >= ticket => {
                let digest = self.parcels.as_ref().ok_or(Stuck::Forged)?.digest();
                (Stage::Over, Some(Some(MoveEnd { digest, sequence: committer.recorded() })))
            }
            waiting => (waiting, None),
        };
        self.stage = stage;
        Ok(news.map(MoveNews::Taken))
    }

    /// After the last parcel, returns a ticket that covers them all.
    fn apply(
        &mut self,
        committer: &Committer,
        data: &dyn Data,
        version: u64,
        mut parcel: Parcel,
    ) -> Result<Option<Ticket>, Stuck> {
        let parcels = match &mut self.parcels {
            Some(parcels) => parcels,
            none => {
                let key =
                    committer.keys().into_iter().find(|key| key.generation == parcel.generation);
                let key = key.ok_or(Refusal::NoKey(parcel.generation))?;
                none.insert(Parcels::new(&key, &committer.store, parcel.salt, version))
            }
        };
        let (effects, last) = parcels.open(&mut parcel).ok_or(Stuck::Forged)?;
        data.import(effects)?;
        Ok(last.zip(data.journal()).map(|(now, journal)| {
            // A key that the source has called expired must stay so.
            data.advance(now);
            committer.expedite(journal.issue())
        }))
    }
}
