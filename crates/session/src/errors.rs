//! Errors for a request that does not get to run, or to end.

use sealkv_authority::{Denial, Login};
use sealkv_commands::failure::{
    DISK_FULL, Failure, NO_DATABASE, NO_KEY, QUOTED_LEN, clip, quoting,
};
use sealkv_commit::{Committer, Outage, WriteRefusal};
use sealkv_engine::Error;
use sealkv_resp::Args;

use crate::gate::Program;
use crate::limits::{LEAST_SCRIPT_MILLIS, SLOWEST_STEPS_PER_MILLI};
use crate::{Shared, TABLE};

pub(crate) const NO_LOGIN: Failure = Failure::Fixed("NOAUTH Authentication required.");

pub(crate) const READ_ONLY: Failure =
    Failure::Fixed("READONLY You can't write against a read only replica.");
/// A replica's host would know each access to be a read.
pub(crate) const OBLIVIOUS_ON_REPLICA: Failure =
    Failure::Fixed("READONLY only the primary serves an oblivious database, even for reads");

/// A slot would tell the hosts of the key, so such a database is not divided.
pub(crate) const OBLIVIOUS_ELSEWHERE: Failure = Failure::Fixed(
    "ERR an oblivious database is whole in partition 0; connect to its primary without cluster mode",
);

/// An invalidation would tell the host that a write was to a key which had been read.
pub(crate) const OBLIVIOUS_IN_CACHE: Failure = Failure::limit(
    "ERR what is read from an oblivious database cannot be tracked; use CLIENT TRACKING OFF",
);

pub(crate) fn write_refused(refusal: WriteRefusal) -> Failure {
    match refusal {
        WriteRefusal::DiskFull => DISK_FULL,
        WriteRefusal::TooFewReplicas => {
            Failure::Fixed("NOREPLICAS Not enough good replicas to write.")
        }
    }
}

/// For a request that the authority has not admitted.
#[cold]
pub(crate) fn denied(
    denial: Denial,
    name: &str,
    login: Option<&Login>,
    committer: &Committer,
) -> Failure {
    match denial {
        Denial::NotFresh => unavailable(committer.why_refused()),
        Denial::NoLogin => NO_LOGIN,
        Denial::Command => {
            let user = login.map_or("", |login| &login.user().policy().name);
            format!("NOPERM User {user} has no permissions to run the '{name}' command").into()
        }
        Denial::Replica => READ_ONLY,
        Denial::Database => NO_DATABASE,
        Denial::Key => NO_KEY,
        Denial::Channel => Failure::Fixed("NOPERM No permissions to access a channel"),
    }
}

/// Stock clients take `LOADING` as a reason to try again, so it is only for a request that has not run.
pub(crate) fn unavailable(outage: Outage) -> Failure {
    Failure::Fixed(match outage {
        Outage::Loading(percent) => {
            return format!("LOADING sealkv is loading the dataset in memory: {percent}%").into();
        }
        Outage::AwaitingKeeper => "LOADING sealkv is waiting for its keeper",
        Outage::Stopping => "LOADING sealkv is stopping",
        Outage::Stopped => "LOCKED the store is shutting down",
        Outage::Fenced => "FENCED a newer enclave has taken this store over",
        Outage::FilesUnusable => "LOCKED the store could not load its files, and has stopped",
        Outage::FilesRefused => "TAMPERED the host's files were refused, so the store has stopped",
        Outage::Fault(fault) => return Error::Stopped(fault).into(),
    })
}

/// For a request that comes while a script has the store to itself.
pub(crate) fn busy(program: Program) -> Failure {
    let family = if program == Program::Script { "SCRIPT" } else { "FUNCTION" };
    format!(
        "BUSY Redis is busy running a script. You can only call {family} KILL or SHUTDOWN NOSAVE."
    )
    .into()
}

/// For a request that names no command.
pub(crate) fn unknown(args: Args<'_>) -> Failure {
    if let Some((parent, child)) = TABLE.top_level(args.at(0)).zip(args.get(1)) {
        return quoting(
            "ERR unknown subcommand '",
            child,
            &format!("'. Try {} HELP.", parent.command.name.to_uppercase()),
        );
    }
    let mut quoted = Vec::new();
    for arg in args.from(1) {
        let Some(room @ 1..) = QUOTED_LEN.checked_sub(quoted.len()) else { break };
        quoted.extend([b"'", clip(arg, room), b"' "].concat());
    }
    let (name, then) = (clip(args.at(0), QUOTED_LEN), b"', with args beginning with: ");
    Failure::Made([b"ERR unknown command '", name, then, &quoted].concat().into())
}

impl Shared {
    /// Why the script that holds the gate must stop now, if it must.
    pub(crate) fn why_interrupted(&self) -> Option<Failure> {
        let steps = self.authority.settings().map_or(0, |it| it.scripts.instructions);
        let allowed = (steps / SLOWEST_STEPS_PER_MILLI).max(LEAST_SCRIPT_MILLIS);
        if self.gate.is_killed() {
            Some(Failure::limit("ERR Script killed by user with SCRIPT KILL..."))
        } else if self.gate.held_for(allowed, self.authority.lease.uptime()).is_some() {
            Some(Failure::limit("ERR the script has run out of time; see scripts.instructions"))
        } else if self.authority.lease.is_surrendered()
            || self.authority.challenges.is_keeper_away()
        {
            Some(unavailable(self.committer.why_refused()).into_limit())
        } else {
            None
        }
    }
}
