//! `SLOWLOG`, `COMMANDLOG` and `LATENCY`.

use std::collections::VecDeque;

use sealkv_sync::lock;

use super::prelude::*;
use crate::slow_log::{EVENTS, LOGS, Spikes};
use crate::stats::{Count, POWERS};
use crate::table::Row;
use crate::tunables::Effective;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    Command::parent("slowlog"),
    Command::new("slowlog|get", -2, ADMIN | ALL_SHARDS, &[], |cx| get(cx, if cx.args.len() > 3 { Err(bad_subcommand(cx.args)) } else { Ok(0) }), "[count]"),
    Command::new("slowlog|len", 2, ADMIN, &[], len, ""),
    Command::new("slowlog|reset", 2, ADMIN, &[], reset, ""),
    Command::help("slowlog|help"),
    Command::parent("commandlog"),
    Command::new("commandlog|get", 4, ADMIN | ALL_SHARDS, &[], |cx| get(cx, log_at(cx, 3)), "count SLOW|LARGE-REQUEST|LARGE-REPLY"),
    Command::new("commandlog|len", 3, ADMIN, &[], len, "SLOW|LARGE-REQUEST|LARGE-REPLY"),
    Command::new("commandlog|reset", 3, ADMIN, &[], reset, "SLOW|LARGE-REQUEST|LARGE-REPLY"),
    Command::help("commandlog|help"),
    Command::parent("latency"),
    Command::new("latency|latest", 2, ADMIN | NO_SCRIPT, &[], latest, ""),
    Command::new("latency|history", 3, ADMIN | NO_SCRIPT, &[], history, "event"),
    Command::new("latency|histogram", -2, ADMIN | NO_SCRIPT, &[], histogram, "[command...]"),
    Command::new("latency|reset", -2, ADMIN | NO_SCRIPT, &[], reset_events, "[event...]"),
    Command::new("latency|doctor", 2, ADMIN | NO_SCRIPT, &[], doctor, ""),
    Command::help("latency|help"),
];

/// The log that the argument at `position` names. `SLOWLOG` has none there.
fn log_at(cx: &Context<'_, '_>, position: usize) -> Outcome<usize> {
    let name = cx.args.get(position).unwrap_or(b"slow");
    let place = LOGS.iter().position(|log| name.eq_ignore_ascii_case(log.0.as_bytes()));
    place.ok_or(Failure::Fixed(
        "ERR type should be one of the following: slow, large-request, large-reply",
    ))
}

/// Entries hold keys and values, so a user who may not read them all sees only its own.
fn get(cx: &mut Context<'_, '_>, place: Outcome<usize>) -> Outcome {
    let place = place?;
    let count = cx.args.get(2).map_or(Ok(10), integer).ok().filter(|&count| count >= -1);
    let count = count.ok_or(Failure::Fixed("ERR count should be greater than or equal to -1"))?;
    // An entry may show a write that could still be lost.
    cx.keyspace.see_all();
    let (log, user) = (lock(&cx.shared.slow_log), cx.state.user()?);
    let shown =
        log.entries[place].iter().filter(|it| user.sees_all() || it.user == user.policy().name);
    let shown = shown.take(count as usize);
    cx.out.array(shown.clone().count());
    shown.for_each(|entry| cx.out.raw(&entry.reply));
    Ok(())
}

fn len(cx: &mut Context<'_, '_>) -> Outcome {
    cx.out.count(lock(&cx.shared.slow_log).entries[log_at(cx, 2)?].len());
    Ok(())
}

fn reset(cx: &mut Context<'_, '_>) -> Outcome {
    lock(&cx.shared.slow_log).entries[log_at(cx, 2)?] = VecDeque::new();
    cx.out.ok();
    Ok(())
}

/// Each event that has spikes, with the time and the length of its last, and its longest.
fn summary(cx: &Context<'_, '_>) -> Vec<(&'static str, [i64; 3])> {
    let log = lock(&cx.shared.slow_log);
    let last = |(name, spikes): (_, &Spikes)| {
        spikes.samples.back().map(|&[time, millis]| (name, [time, millis, spikes.longest]))
    };
    EVENTS.into_iter().zip(&log.spikes).filter_map(last).collect()
}

fn latest(cx: &mut Context<'_, '_>) -> Outcome {
    let events = summary(cx);
    cx.out.array(events.len());
    for (name, numbers) in events {
        cx.out.array(4);
        cx.out.bulk(name.as_bytes());
        numbers.into_iter().for_each(|number| cx.out.integer(number));
    }
    Ok(())
}

fn history(cx: &mut Context<'_, '_>) -> Outcome {
    let log = lock(&cx.shared.slow_log);
    let named = EVENTS.iter().zip(&log.spikes).filter(|(name, _)| name.as_bytes() == cx.args.at(2));
    let samples = named.flat_map(|(_, spikes)| &spikes.samples);
    cx.out.array(samples.clone().count());
    for sample in samples {
        cx.out.array(2);
        sample.iter().for_each(|&number| cx.out.integer(number));
    }
    Ok(())
}

fn histogram(cx: &mut Context<'_, '_>) -> Outcome {
    let sums = cx.shared.statistics.sums();
    let is_named = |row: &Row| {
        cx.args.len() == 2
            || cx.args.from(2).any(|it| {
                [row.command.name, row.command.family()]
                    .iter()
                    .any(|name| it.eq_ignore_ascii_case(name.as_bytes()))
            })
    };
    let rows = Vec::from_iter(
        crate::TABLE.rows().iter().filter(|row| sums.of(row, Count::Calls) > 0 && is_named(row)),
    );
    cx.out.map(rows.len());
    for row in rows {
        let (calls, mut before) = (sums.of(row, Count::Calls), 0);
        let within =
            sums.slower(row).iter().map(|&slower| calls.saturating_sub(slower)).chain([calls]);
        let steps = Vec::from_iter(
            (POWERS.start..)
                .zip(within)
                .filter(|&(_, count)| std::mem::replace(&mut before, count) < count),
        );
        cx.out.bulk(row.command.name.as_bytes());
        cx.out.map(2);
        cx.out.bulk(b"calls");
        cx.out.integer(calls as i64);
        cx.out.bulk(b"histogram_usec");
        cx.out.map(steps.len());
        steps
            .into_iter()
            .flat_map(|(power, count)| [1 << power, count as i64])
            .for_each(|it| cx.out.integer(it));
    }
    Ok(())
}

fn reset_events(cx: &mut Context<'_, '_>) -> Outcome {
    let mut count = 0;
    for (name, spikes) in EVENTS.iter().zip(&mut lock(&cx.shared.slow_log).spikes) {
        if cx.args.len() == 2
            || cx.args.from(2).any(|arg| arg.eq_ignore_ascii_case(name.as_bytes()))
        {
            count += usize::from(!std::mem::take(spikes).samples.is_empty());
        }
    }
    cx.out.count(count);
    Ok(())
}

fn doctor(cx: &mut Context<'_, '_>) -> Outcome {
    let line = |(name, [_, last, longest]): (_, [i64; 3])| {
        format!(
            "{name}: the last spike took {last} ms, and the longest {longest} ms. See SLOWLOG GET.\n"
        )
    };
    let report: String = summary(cx).into_iter().map(line).collect();
    cx.out.verbatim(match cx.shared.tuning.of(Effective::LatencyMillis) {
        _ if !report.is_empty() => report.as_bytes(),
        0 => b"Spikes are not recorded. Use CONFIG SET latency-monitor-threshold <milliseconds>.\n",
        _ => b"No spike has been recorded.\n",
    });
    Ok(())
}
