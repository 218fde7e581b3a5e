//! `SLOWLOG` and `LATENCY`. Durations are the host's word, in steps of about a millisecond.

use std::collections::VecDeque;

use sealkv_budget::{Buffer, Charge, OverBudget};
use sealkv_engine::lock;
use sealkv_resp::Protocol;

use super::Listed;
use super::introspection::help;
use super::prelude::*;
use crate::limits::{LATENCY_SAMPLES, SLOW_ARG_LEN, SLOW_ARGS, SLOW_LOG_LEN};
use crate::registry::show_address;
use crate::stats::Count;
use crate::tunables::Effective;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    Command::new("slowlog", -2, 0, &[], help, ""),
    Command::new("slowlog|get", -2, ADMIN | ALL_SHARDS, &[], get, "[count]"),
    Command::new("slowlog|len", 2, ADMIN, &[], len, ""),
    Command::new("slowlog|reset", 2, ADMIN, &[], reset, ""),
    Command::new("slowlog|help", 2, 0, &[], help, ""),
    Command::new("latency", -2, 0, &[], help, ""),
    Command::new("latency|latest", 2, ADMIN | NO_SCRIPT, &[], latest, ""),
    Command::new("latency|history", 3, ADMIN | NO_SCRIPT, &[], history, "event"),
    Command::new("latency|reset", -2, ADMIN | NO_SCRIPT, &[], reset_events, "[event...]"),
    Command::new("latency|doctor", 2, ADMIN | NO_SCRIPT, &[], doctor, ""),
    Command::new("latency|help", 2, 0, &[], help, ""),
];

/// By whether the command is `@fast`.
const EVENTS: [&str; 2] = ["command", "fast-command"];

/// The slow commands, and the spikes of each event.
#[derive(Default)]
pub(crate) struct SlowLog {
    /// Newest first.
    entries: VecDeque<Slow>,
    next_id: i64,
    spikes: [Spikes; EVENTS.len()],
}

struct Slow {
    /// Its item in a reply.
    reply: Recording,
    user: String,
    _charge: Charge,
}

/// Types that RESP2 and RESP3 write alike.
struct Recording(Buffer, Result<(), OverBudget>);

#[derive(Default)]
struct Spikes {
    /// A time in seconds, and the most milliseconds in that second. Oldest first.
    samples: VecDeque<[i64; 2]>,
    longest: i64,
}

impl Call<'_, '_> {
    /// Takes in how long the command took.
    #[cold]
    pub fn note_duration(&mut self, listed: &Listed, micros: u64) {
        let (tuning, seconds) = (&self.server.tuning, self.now() / 1000);
        // A ticker that has run back.
        let micros = i64::try_from(micros).unwrap_or(0);
        self.tally.count(listed, Count::Micros, micros as u64);
        if (1..=micros / 1000).contains(&tuning.of(Effective::LatencyMillis)) {
            let event = usize::from(listed.command.has(FAST));
            lock(&self.server.slow_log).spikes[event].add(seconds, micros / 1000);
        }
        if (0..=micros).contains(&tuning.of(Effective::SlowMicros)) && listed.command.name != "exec"
        {
            let mut log = lock(&self.server.slow_log);
            let entry = self.record(listed, [log.next_id, seconds, micros]);
            log.next_id += 1;
            entry.into_iter().for_each(|entry| log.entries.push_front(entry));
            log.entries.truncate((tuning.of(Effective::SlowLogLen) as usize).min(SLOW_LOG_LEN));
        }
    }

    fn record(&self, listed: &Listed, numbers: [i64; 3]) -> Result<Slow, OverBudget> {
        let (mut reply, len) = (Recording(Buffer::new(self.budget()), Ok(())), self.args.len());
        reply.array(6);
        numbers.into_iter().for_each(|number| reply.integer(number));
        reply.array(len.min(SLOW_ARGS));
        for (position, arg) in self.args.from(0).enumerate().take(SLOW_ARGS) {
            if position + 1 == SLOW_ARGS && len > SLOW_ARGS {
                reply.bulk(format!("... ({} more arguments)", len - position).as_bytes());
            } else if position > 0 && ["auth", "hello"].contains(&listed.command.name) {
                reply.bulk(b"(redacted)");
            } else if let Some((shown, rest @ [_, ..])) = arg.split_at_checked(SLOW_ARG_LEN) {
                reply
                    .bulk(&[shown, format!("... ({} more bytes)", rest.len()).as_bytes()].concat());
            } else {
                reply.bulk(arg);
            }
        }
        let card = lock(&self.state.registration.card);
        reply.bulk(show_address(card.addresses.peer).as_bytes());
        reply.bulk(&card.name);
        reply.1?;
        reply.0.trim(0);
        // In a stored procedure that is its library, so its caller does not see the entry.
        let user = self.state.user().map(|user| user.policy.name.clone()).unwrap_or_default();
        let charge = self.budget().charge(2 * size_of::<Slow>() + user.len())?;
        Ok(Slow { reply, user, _charge: charge })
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

/// Entries hold keys and values, so a user who may not read them all sees only its own.
fn get(call: &mut Call<'_, '_>) -> Outcome {
    if call.args.len() > 3 {
        return Err(bad_subcommand(call.args));
    }
    let count = call.args.get(2).map_or(Ok(10), integer).ok().filter(|&count| count >= -1);
    let count = count.ok_or(Failure::Fixed("ERR count should be greater than or equal to -1"))?;
    // An entry may show a write that could still be lost.
    call.keyspace.see_all();
    let (log, user) = (lock(&call.server.slow_log), call.state.user()?);
    let shown = log.entries.iter().filter(|it| user.sees_all() || it.user == user.policy.name);
    let shown = shown.take(count as usize);
    call.out.array(shown.clone().count());
    shown.for_each(|entry| call.out.raw(&entry.reply.0));
    Ok(())
}

fn len(call: &mut Call<'_, '_>) -> Outcome {
    call.out.count(lock(&call.server.slow_log).entries.len());
    Ok(())
}

fn reset(call: &mut Call<'_, '_>) -> Outcome {
    lock(&call.server.slow_log).entries = VecDeque::new();
    call.out.ok();
    Ok(())
}

/// Each event that has spikes, with the time and the length of its last, and its longest.
fn summary(call: &Call<'_, '_>) -> Vec<(&'static str, [i64; 3])> {
    let log = lock(&call.server.slow_log);
    let last = |(name, spikes): (_, &Spikes)| {
        spikes.samples.back().map(|&[time, millis]| (name, [time, millis, spikes.longest]))
    };
    EVENTS.into_iter().zip(&log.spikes).filter_map(last).collect()
}

fn latest(call: &mut Call<'_, '_>) -> Outcome {
    let events = summary(call);
    call.out.array(events.len());
    for (name, numbers) in events {
        call.out.array(4);
        call.out.bulk(name.as_bytes());
        numbers.into_iter().for_each(|number| call.out.integer(number));
    }
    Ok(())
}

fn history(call: &mut Call<'_, '_>) -> Outcome {
    let log = lock(&call.server.slow_log);
    let named = EVENTS.iter().zip(&log.spikes).filter(|(name, _)| name.as_bytes() == &call.args[2]);
    let samples = named.flat_map(|(_, spikes)| &spikes.samples);
    call.out.array(samples.clone().count());
    for sample in samples {
        call.out.array(2);
        sample.iter().for_each(|&number| call.out.integer(number));
    }
    Ok(())
}

fn reset_events(call: &mut Call<'_, '_>) -> Outcome {
    let mut count = 0;
    for (name, spikes) in EVENTS.iter().zip(&mut lock(&call.server.slow_log).spikes) {
        if call.args.len() == 2
            || call.args.from(2).any(|arg| arg.eq_ignore_ascii_case(name.as_bytes()))
        {
            count += usize::from(!std::mem::take(spikes).samples.is_empty());
        }
    }
    call.out.count(count);
    Ok(())
}

fn doctor(call: &mut Call<'_, '_>) -> Outcome {
    let line = |(name, [_, last, longest]): (_, [i64; 3])| {
        format!(
            "{name}: the last spike took {last} ms, and the longest {longest} ms. See SLOWLOG GET.\n"
        )
    };
    let report: String = summary(call).into_iter().map(line).collect();
    call.out.verbatim(match call.server.tuning.of(Effective::LatencyMillis) {
        _ if !report.is_empty() => report.as_bytes(),
        0 => b"Spikes are not recorded. Use CONFIG SET latency-monitor-threshold <milliseconds>.\n",
        _ => b"No spike has been recorded.\n",
    });
    Ok(())
}
