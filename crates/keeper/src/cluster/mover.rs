//! The keeper's side of a move, as [`sealkv_protocol::moves`] describes it. One runs at a time.

use std::time::Duration;

use sealkv_policy::slots::{Move, PartitionId};
use sealkv_protocol::moves::{MoveEnd, MoveNews, MoveOrder};

use crate::group::{Group, Groups};
use crate::member::Member;
use crate::shared::Shared;

/// The longest that slots stay frozen for a move that does not end.
const FROZEN_TIMEOUT: Duration = Duration::from_secs(3);
/// How long an order may go unanswered. The first ones wait for a purge or a checkpoint. Later the
/// source keeps its journal, so a silent target must not hold it for long.
const FIRST_TIMEOUT: Duration = Duration::from_secs(3600);
const LATER_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Mover {
    /// The owner's, until the next step.
    pub request: Option<(u64, Move)>,
    /// Why the last move ended with no change of owner, and the version that it was asked at.
    pub failure: Option<(u64, String)>,
    run: Option<Run>,
}

struct Run {
    version: u64,
    moving: Move,
    percent: u8,
    /// How much longer it waits for the next parcel, or once the slots are frozen, for the end.
    patience: Duration,
    is_frozen: bool,
    source_end: Option<MoveEnd>,
}

impl Mover {
    /// How far the move under way has come.
    pub fn percent(&self) -> u8 {
        self.run.as_ref().map_or(0, |run| run.percent)
    }

    /// The keeper has listened for `passed` since the last call.
    pub fn tend(
        &mut self,
        groups: &mut Groups,
        keeper: &mut Shared,
        passed: Duration,
        is_leaving: bool,
    ) {
        // Only a keeper that leads has sessions.
        let leads = groups.values().any(|group| group.sessions().next().is_some());
        let Some(layout) = keeper.record.last_layout().filter(|_| leads) else { return };
        let (version, request) = (layout.version, self.request.take());
        self.run.take_if(|run| run.version != version);
        let outcome = match (&mut self.run, layout.moving.is_some(), request) {
            (_, true, _) if is_leaving => Err("the keeper has stopped".into()),
            (Some(run), _, _) => run.step(groups, keeper, passed),
            (None, true, _) => Err("another run of the keeper began it".into()),
            (None, false, Some((asked, moving))) => {
                let begun = Run::begin(asked, moving, groups, keeper);
                self.run = begun.map_err(|why| self.failure = Some((asked, why))).ok();
                return;
            }
            (None, false, None) => return,
        };
        let (sequences, why) = match outcome {
            Ok(None) => return,
            Ok(sequences) => (sequences, "a primary was replaced".into()),
            Err(why) => (None, why),
        };
        let run = self.run.take();
        match (keeper.record.end_move(version, sequences).map_err(|error| error.to_string()), run) {
            (Ok(true), Some(Run { moving: Move { from, to, slots }, .. })) => {
                tracing::info!(event = "move", from, to, %slots, "the slots have moved");
            }
            (ended, _) => {
                let why = ended.err().unwrap_or(why);
                tracing::warn!(event = "move", "the move was given up: {why}");
                self.failure = Some((version - 1, why));
            }
        }
    }
}

impl Run {
    fn begin(
        asked: u64,
        moving: Move,
        groups: &mut Groups,
        keeper: &mut Shared,
    ) -> Result<Self, String> {
        let term = |partition| {
            let primary = groups.get(&partition).and_then(Group::primary);
            let serving = primary.filter(|it| it.figures.is_some_and(|it| it.is_serving));
            serving.and_then(|it| it.term()).ok_or(format!("partition {partition} is not serving"))
        };
        let begun =
            keeper.record.begin_move(asked, &moving, [term(moving.from)?, term(moving.to)?]);
        let version =
            begun.map_err(|error| error.to_string())?.ok_or("the slots have changed meanwhile")?;
        let Move { from, to, slots } = &moving;
        tracing::info!(event = "move", from, to, %slots, "moving slots");
        for partition in [from, to] {
            let session = groups
                .get_mut(partition)
                .and_then(Group::primary_mut)
                .and_then(Member::session_mut);
            session.into_iter().for_each(|session| session.cluster.moving = Some(version));
        }
        let run = Self {
            version,
            moving,
            percent: 0,
            patience: FIRST_TIMEOUT,
            is_frozen: false,
            source_end: None,
        };
        run.order(run.moving.to, MoveOrder::Prepare, groups, keeper);
        Ok(run)
    }

    /// Passes on what either side has said. At the end, returns the sequence numbers that their heads must have.
    fn step(
        &mut self,
        groups: &mut Groups,
        keeper: &mut Shared,
        passed: Duration,
    ) -> Result<Option<[u64; 2]>, String> {
        let Move { from, to, .. } = self.moving;
        self.patience = self.patience.checked_sub(passed).ok_or("a step of it took too long")?;
        match self.news(to, groups)? {
            Some(MoveNews::Taken(None)) => self.order(from, MoveOrder::Send, groups, keeper),
            Some(MoveNews::Taken(Some(target))) => {
                let source = self.source_end.filter(|source| source.digest == target.digest);
                return Ok(Some([source.ok_or("the digests differ")?.sequence, target.sequence]));
            }
            _ => {}
        }
        match self.news(from, groups)? {
            Some(MoveNews::Frozen) => {
                (self.patience, self.is_frozen) = (FROZEN_TIMEOUT, true);
                self.order(from, MoveOrder::Send, groups, keeper);
            }
            Some(MoveNews::Sent { parcel, percent, end }) => {
                if !self.is_frozen {
                    self.patience = LATER_TIMEOUT;
                }
                (self.percent, self.source_end) = (percent.max(self.percent), end);
                self.order(to, MoveOrder::Take(parcel), groups, keeper);
            }
            _ => {}
        }
        Ok(None)
    }

    /// An order or its answer may have been lost with a connection, so the move needs the same ones throughout.
    fn news(
        &self,
        partition: PartitionId,
        groups: &mut Groups,
    ) -> Result<Option<MoveNews>, String> {
        let session =
            groups.get_mut(&partition).and_then(Group::primary_mut).and_then(Member::session_mut);
        let cluster = session
            .map(|session| &mut session.cluster)
            .filter(|it| it.moving == Some(self.version));
        let cluster =
            cluster.ok_or_else(|| format!("the connection to partition {partition} was lost"))?;
        match cluster.news.take().filter(|(version, _)| *version == self.version) {
            Some((_, MoveNews::Stuck(why))) => {
                Err(format!("partition {partition} cannot go on: {}", why.escape_debug()))
            }
            news => Ok(news.map(|(_, news)| news)),
        }
    }

    fn order(
        &self,
        partition: PartitionId,
        order: MoveOrder,
        groups: &mut Groups,
        keeper: &mut Shared,
    ) {
        let primary = groups.get_mut(&partition).and_then(Group::primary_mut);
        primary.and_then(|it| {
            it.in_session(keeper, |it, keeper, _| it.order(keeper, self.version, order))
        });
    }
}
