//! The slow log and the latency monitor. Durations are the host's word, in steps of about a millisecond.

use std::collections::VecDeque;

use sealkv_budget::{Budget, Buffer, Charge, OverBudget};
use sealkv_commands::spec::flag;
use sealkv_resp::{Protocol, Reply};
use sealkv_sync::lock;

use crate::Shared;
use crate::limits::{LATENCY_SAMPLES, SLOW_ARG_LEN, SLOW_ARGS, SLOW_LOG_LEN};
use crate::registry::show_address;
use crate::state::State;
use crate::table::Request;
use crate::tunables::Effective;

/// By whether the command is `@fast`.
pub(crate) const EVENTS: [&str; 2] = ["command", "fast-command"];

/// Each log's name, the figure from which a command is in it, and its length.
pub(crate) const LOGS: [(&str, Effective, Effective); 3] = [
    ("slow", Effective::SlowMicros, Effective::SlowLogLen),
    ("large-request", Effective::LargeRequest, Effective::LargeRequestsLen),
    ("large-reply", Effective::LargeReply, Effective::LargeRepliesLen),
];

/// The slow commands, and the spikes of each event.
#[derive(Default)]
pub(crate) struct SlowLog {
    /// By [`LOGS`], newest first.
    pub entries: [VecDeque<Slow>; LOGS.len()],
    next_ids: [i64; LOGS.len()],
    pub spikes: [Spikes; EVENTS.len()],
}

pub(crate) struct Slow {
    /// Its item in a reply.
    pub reply: Buffer,
    pub user: String,
    _charge: Charge,
}

/// Builds that item, of types that RESP2 and RESP3 write alike.
struct Recording(Buffer, Result<(), OverBudget>);

#[derive(Default)]
pub(crate) struct Spikes {
    /// A time in seconds, and the most milliseconds in that second. Oldest first.
    pub samples: VecDeque<[i64; 2]>,
    pub longest: i64,
}

/// Takes in the figures of a request for each log. It ended at `seconds` since the epoch.
pub(crate) fn note(
    shared: &Shared,
    state: &State,
    request: &Request<'_>,
    seconds: i64,
    figures @ [micros, ..]: [i64; LOGS.len()],
) {
    let tuning = &shared.tuning;
    if (1..=micros / 1000).contains(&tuning.of(Effective::LatencyMillis)) {
        let event = usize::from(request.has(flag::FAST));
        lock(&shared.slow_log).spikes[event].add(seconds, micros / 1000);
    }
    for (place, ((_, least, len), figure)) in LOGS.into_iter().zip(figures).enumerate() {
        if (0..=figure).contains(&tuning.of(least)) && !request.has(flag::RUNS_QUEUE) {
            let SlowLog { entries, next_ids, .. } = &mut *lock(&shared.slow_log);
            let entry = Slow::new(
                request,
                [next_ids[place], seconds, figure],
                state,
                &shared.budgets.clients,
            );
            next_ids[place] += 1;
            entry.into_iter().for_each(|entry| entries[place].push_front(entry));
            entries[place].truncate((tuning.of(len) as usize).min(SLOW_LOG_LEN));
        }
    }
}

impl Slow {
    fn new(
        request: &Request<'_>,
        numbers: [i64; 3],
        state: &State,
        budget: &Budget,
    ) -> Result<Self, OverBudget> {
        let (mut reply, len) = (Recording(Buffer::new(budget), Ok(())), request.args.len());
        reply.array(6);
        numbers.into_iter().for_each(|number| reply.integer(number));
        reply.array(len.min(SLOW_ARGS));
        for (position, arg) in request.args.from(0).enumerate().take(SLOW_ARGS) {
            if position + 1 == SLOW_ARGS && len > SLOW_ARGS {
                reply.bulk(format!("... ({} more arguments)", len - position).as_bytes());
            } else if position > 0 && request.has(flag::SECRET_ARGS) {
                reply.bulk(b"(redacted)");
            } else if let Some((shown, rest @ [_, ..])) = arg.split_at_checked(SLOW_ARG_LEN) {
                reply
                    .bulk(&[shown, format!("... ({} more bytes)", rest.len()).as_bytes()].concat());
            } else {
                reply.bulk(arg);
            }
        }
        let info = lock(&state.registration.info);
        reply.bulk(show_address(info.addresses.peer).as_bytes());
        reply.bulk(&info.name);
        reply.1?;
        reply.0.trim(0);
        // In a stored procedure that is its library, so its caller does not see the entry.
        let user = state.user().map(|user| user.policy().name.clone()).unwrap_or_default();
        let charge = budget.charge(2 * size_of::<Slow>() + user.len())?;
        Ok(Self { reply: reply.0, user, _charge: charge })
    }
}

impl Reply for Recording {
    fn raw(&mut self, bytes: &[u8]) {
        self.1 = self.1.and_then(|()| self.0.extend(bytes));
    }

    fn protocol(&self) -> Protocol {
        Protocol::Resp2
    }
}

impl Spikes {
    fn add(&mut self, seconds: i64, millis: i64) {
        self.longest = self.longest.max(millis);
        match self.samples.back_mut() {
            Some([time, longest]) if *time == seconds => *longest = millis.max(*longest),
            _ => self.samples.push_back([seconds, millis]),
        }
        if self.samples.len() > LATENCY_SAMPLES {
            self.samples.pop_front();
        }
    }
}
