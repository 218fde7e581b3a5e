//! A replica: it applies what the keeper has recorded, and verifies what the keeper may record next.
//!
//! Its host copies the primary's files, and neither host is trusted. So a replica reads them as a start
//! does, against a head from the keeper. Where they fall short or fail a check, it has them copied again.

mod check;
mod fetch;

use std::sync::atomic::Ordering::SeqCst;

use sealkv_authority::Uptime;
use sealkv_boundary::disk::{Copied, File, Request};
use sealkv_boundary::exchange::Notice;
use sealkv_journal::{Reader, Receipt, Refusal, file_of};
use sealkv_protocol::CoreOnly;
use sealkv_protocol::message::{Source, Standing};
use sealkv_protocol::record::{Head, Record};
use sealkv_sync::lock;

use crate::data::Data;
use crate::recovery::{LOG_MILLIS, percent};
use crate::replay::{Failed, Replay};
use crate::status::LOADED;
use crate::{Background, Committer};
use check::Checker;
use fetch::Fetcher;

pub(crate) struct Follower {
    /// The newest that any keeper has sent.
    record: Record,
    /// There is none until the files have all the headers of some head.
    replay: Option<Replay>,
    stage: Stage,
    /// The last head that it has reached, and the revision of the policy at that time.
    reached: Option<(Option<Head>, u64)>,
    /// The first segment that its host was told to keep.
    kept_from: u64,
    fetcher: Fetcher,
    checker: Checker,
    applied: Option<u64>,
    trouble: Option<String>,
    logged: Uptime,
}

#[derive(Clone, Copy)]
enum Stage {
    Idle,
    /// It waits for its host to copy all of this head. The record may move on meanwhile.
    Awaiting(Option<Head>),
    Applying(Option<Head>),
    /// It goes on to a head that its folder's receipt names, which may be far behind.
    Resuming(Head),
    /// The files do not reach the head.
    Stuck,
}

impl Committer {
    /// Makes it a replica if it is not one yet, and has it catch up with `record`. Returns none if it
    /// has a term.
    pub fn follow(&self, record: &Record, source: Option<Source>, core: CoreOnly) -> Option<()> {
        let (data, mut background) = (self.data()?, lock(&self.background));
        self.term().is_none().then_some(())?;
        if let Background::None = *background {
            self.authority.role.become_replica(core);
            data.follow(0);
            let checked = Receipt::check_folder(&*self.disk, &self.store, record);
            checked.unwrap_or_else(|refusal| self.refuse(refusal.into()));
            *background = Background::Following(Box::new(Follower::new(*record)));
        }
        let Background::Following(follower) = &mut *background else { return None };
        follower.follow(self, record, source);
        Some(())
    }

    /// How far it has come, if it is a replica.
    pub fn standing(&self, _: CoreOnly) -> Option<Standing> {
        let Background::Following(follower) = &*lock(&self.background) else { return None };
        Some(Standing {
            applied: follower.applied.filter(|_| !self.has_ended() && !self.is_stopping()),
            held: follower.checker.held(),
            percent: self.loading().unwrap_or(100),
            trouble: follower.trouble.clone(),
        })
    }

    /// Takes the host's word on its copying. It only says when and how far to look.
    pub fn note_copied(&self, copied: Copied<'_>) {
        if let Background::Following(follower) = &mut *lock(&self.background) {
            follower.fetcher.note(copied, follower.record.term, self.authority.lease.uptime());
        }
    }
}

impl Follower {
    fn new(record: Record) -> Self {
        Self {
            record,
            replay: None,
            stage: Stage::Idle,
            reached: None,
            kept_from: 0,
            fetcher: Fetcher::default(),
            checker: Checker::default(),
            applied: None,
            trouble: None,
            logged: 0,
        }
    }

    /// For a promotion: its replay, if that has changed the data.
    pub fn into_replay(self) -> Option<Replay> {
        self.replay.filter(|replay| replay.read > 0)
    }

    fn follow(&mut self, committer: &Committer, record: &Record, source: Option<Source>) {
        // With a standby there are two keepers, and the host picks the order of their connections.
        let age = |it: &Record| (it.term, it.sequence(), it.head.map(|head| head.manifest.first));
        if record.term.lineage != self.record.term.lineage {
            // A restore has taken the store back, and what is applied cannot be.
            return committer.halt(Notice::Fenced, "");
        } else if age(record) < age(&self.record) {
            return;
        } else if record.term != self.record.term {
            // What the last primary wrote past the head will never be recorded.
            self.checker = Checker::default();
        }
        let is_new_term = std::mem::replace(&mut self.record, *record).term != record.term;
        self.fetcher.set_source(source, is_new_term);
    }

    /// Returns whether the next step should follow at once.
    pub fn step(
        &mut self,
        committer: &Committer,
        data: &dyn Data,
        mut log: impl FnMut(&str),
    ) -> bool {
        let now = committer.authority.lease.uptime();
        let is_checking = self.check(committer).unwrap_or_else(|refusal| {
            self.fetcher.give_up(now);
            self.note_trouble(refusal, &mut log);
            false
        });
        let is_applying = match self.apply(committer, data, &mut log) {
            Ok(is_busy) => is_busy,
            Err(Failed::Refused(refusal)) => self.set_back(committer, refusal, &mut log),
            Err(misfit @ Failed::Misfit(_)) => {
                (self.stage, self.applied) = (Stage::Idle, None);
                self.note_trouble(misfit, &mut log);
                true
            }
            Err(failed) => {
                committer.refuse(failed);
                return false;
            }
        };
        // Only once it has read all that it can, so that nothing which is good is written over.
        let is_caught_up = self.reached.is_some_and(|(head, _)| head == self.record.head);
        let has_read_all =
            matches!((self.stage, is_caught_up), (Stage::Idle, true) | (Stage::Stuck, _));
        if has_read_all && self.fetcher.is_due(now) {
            self.fetcher.begin(committer, self.place(), now);
            self.stage = Stage::Idle;
        }
        self.show_progress(committer, now, log);
        is_checking || is_applying
    }

    fn check(&mut self, committer: &Committer) -> Result<bool, Refusal> {
        match self.replay.as_ref().filter(|_| self.applied.is_some()) {
            Some(replay) => self.checker.step(committer, &replay.reader, self.fetcher.mark()),
            None => Ok(false),
        }
    }

    fn apply(
        &mut self,
        committer: &Committer,
        data: &dyn Data,
        log: &mut impl FnMut(&str),
    ) -> Result<bool, Failed> {
        let (now, revision) = (committer.authority.lease.uptime(), committer.authority.revision());
        loop {
            let head = match self.stage {
                Stage::Stuck => return Ok(false),
                Stage::Idle if self.reached == Some((self.record.head, revision)) => {
                    return Ok(false);
                }
                Stage::Idle => {
                    self.stage = Stage::Awaiting(self.record.head);
                    continue;
                }
                Stage::Awaiting(head) if self.lacks(head) => return Ok(false),
                Stage::Awaiting(head) => {
                    self.stage = self.aim(committer, head)?;
                    continue;
                }
                Stage::Applying(head) => head,
                Stage::Resuming(head) => Some(head),
            };
            let Some(replay) = &mut self.replay else { return Ok(false) };
            if !committer.view.begin_change(now) {
                return Ok(true);
            }
            let outcome = replay.step(data);
            if matches!(outcome, Ok(true) | Err(Failed::Misfit(_))) {
                self.reached = Some((head, revision));
            }
            if outcome? {
                self.arrive(committer, data, head, log);
                return Ok(head != self.record.head || self.checker.held().is_none());
            }
            return Ok(true);
        }
    }

    /// Whether its host is still copying what `head` needs. The primary's host cannot take back a mark.
    fn lacks(&self, head: Option<Head>) -> bool {
        let sequence = head.map_or(0, |head| head.end.sequence);
        self.replay.as_ref().is_none_or(|it| it.reader.sequence() < sequence)
            && self.checker.held().is_none_or(|held| held.sequence < sequence)
            && self.fetcher.is_short_of(sequence)
    }

    /// Points the replay at `head`, or at first, at as much of it as the folder has.
    fn aim(&mut self, committer: &Committer, head: Option<Head>) -> Result<Stage, Refusal> {
        let (disk, keys) = (committer.disk.clone(), committer.keys());
        let (reader, stage) = match (&mut self.replay, head) {
            (Some(replay), _) => {
                head.map_or(Ok(()), |head| replay.reader.aim(head.end, keys, usize::MAX))?;
                return Ok(Stage::Applying(head));
            }
            (None, None) => (Reader::empty(disk), Stage::Applying(None)),
            (None, Some(head)) => match Reader::new(disk.clone(), keys.clone(), &head) {
                Ok(reader) => (reader, Stage::Applying(Some(head))),
                Err(refusal) => {
                    // An enclave made the receipt once the keeper had recorded its head.
                    let old =
                        Receipt::read(&*disk, &committer.store, &keys).map_err(|_| refusal)?;
                    let is_on_the_way = old.term.lineage == self.record.term.lineage
                        && old.head.manifest == head.manifest
                        && old.head.end.sequence < head.end.sequence;
                    is_on_the_way.then_some(()).ok_or(refusal)?;
                    (Reader::new(disk, keys, &old.head)?, Stage::Resuming(old.head))
                }
            },
        };
        self.replay = Some(Replay::new(reader));
        Ok(stage)
    }

    /// The data is now at `head`.
    fn arrive(
        &mut self,
        committer: &Committer,
        data: &dyn Data,
        head: Option<Head>,
        log: &mut impl FnMut(&str),
    ) {
        if let Stage::Resuming(_) = std::mem::replace(&mut self.stage, Stage::Idle) {
            return;
        }
        if let Some(head) = head {
            data.advance(head.unix_millis);
            data.follow(head.unix_millis);
            committer.note_recorded(self.record.term, head);
            // By now its host has copied every file that the head will come to need.
            if self.checker.held().is_some() && self.kept_from < head.manifest.first {
                self.kept_from = head.manifest.first;
                committer.drop_before(head.manifest);
            }
        }
        (self.applied, self.trouble) = (Some(head.map_or(0, |head| head.end.sequence)), None);
        self.fetcher.note_progress();
        committer.view.end_change(committer.authority.lease.uptime());
        if committer.loaded_percent.swap(LOADED, SeqCst) != LOADED {
            log("this replica has loaded the data");
        }
    }

    /// Deals with files that do not reach the head. Returns whether there is more to do at once.
    fn set_back(
        &mut self,
        committer: &Committer,
        refusal: Refusal,
        log: &mut impl FnMut(&str),
    ) -> bool {
        // Until a fetch has been tried, it is no news that they fall short.
        if self.fetcher.has_tried() || !matches!(refusal, Refusal::Missing(_) | Refusal::Short(_)) {
            self.note_trouble(refusal, log);
        }
        (self.stage, self.checker) = (Stage::Stuck, Checker::default());
        self.fetcher.give_up(committer.authority.lease.uptime());
        let oldest = self.record.head.map_or(0, |head| head.manifest.first);
        let has_no_room = committer.is_disk_full() && self.fetcher.has_tried();
        if has_no_room && self.replay.is_none() && matches!(refusal, Refusal::Missing(_)) {
            committer.disk.submit(Request::Prune(oldest));
        }
        let outrun = self.replay.take_if(|replay| replay.reader.sequence() < oldest);
        if outrun.is_some_and(|replay| replay.read > 0) {
            log("this replica is behind the primary's oldest file, and must be seeded anew");
            committer.halt(Notice::Fenced, "");
        }
        false
    }

    /// Where the files stop being known to be good.
    fn place(&self) -> (File, u64) {
        let readers = self.replay.iter().map(|it| &it.reader).chain(self.checker.reader());
        match (readers.max_by_key(|reader| reader.sequence()), self.record.head) {
            (Some(reader), _) => reader.place(),
            (None, head) => (head.map_or(File::Segment(0, 0), |it| file_of(it.manifest)), 0),
        }
    }

    fn note_trouble(&mut self, cause: impl ToString, log: &mut impl FnMut(&str)) {
        let cause = cause.to_string();
        if self.trouble.as_ref() != Some(&cause) {
            log(&format!("this replica cannot go on yet: {cause}"));
        }
        self.trouble = Some(cause);
    }

    /// While it loads, copying counts as half of the work.
    fn show_progress(&mut self, committer: &Committer, now: Uptime, mut log: impl FnMut(&str)) {
        let Some(all) =
            self.record.head.map(|it| it.bytes()).filter(|_| committer.loading().is_some())
        else {
            return;
        };
        let (copied, read) = match &self.replay {
            Some(replay) => (all, replay.read),
            None => (self.fetcher.bytes().min(all), 0),
        };
        let percent = percent(copied + read, 2 * all);
        let is_news = committer.loaded_percent.swap(percent, SeqCst) != percent;
        if is_news && now - self.logged >= LOG_MILLIS {
            self.logged = now;
            log(&format!("seeding this replica: {percent}%"));
        }
    }
}
