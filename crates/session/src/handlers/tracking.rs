//! The subcommands of `CLIENT` for client-side caching.

use sealkv_engine::Batch;

use super::prelude::*;
use crate::limits::MOST_PREFIXES;
use crate::tracking::Mode;

const NO_OVERLAP: &str = "'. Prefixes for a single client must not overlap.";

pub(super) fn tracking(cx: &mut Context<'_, '_>) -> Outcome {
    let (mut redirect, mut prefixes, mut args) = (None, Batch::new(cx.budget()), cx.args.from(3));
    let [mut broadcasts, mut opts_in, mut opts_out, mut skips_own] = [false; 4];
    while let Some(option) = args.next() {
        match (Word::of(option).get(), args.len()) {
            (b"bcast", _) => broadcasts = true,
            (b"optin", _) => opts_in = true,
            (b"optout", _) => opts_out = true,
            (b"noloop", _) => skips_own = true,
            (b"prefix", 1..) => prefixes.push(args.next().ok_or(SYNTAX)?)?,
            (b"redirect", 1..) if redirect.is_some() => {
                return Err(Failure::Fixed(
                    "ERR A client can only redirect to a single other client",
                ));
            }
            (b"redirect", 1..) => {
                let (id, user) =
                    (integer(args.next().ok_or(SYNTAX)?)? as u64, cx.state.user()?.id());
                // Or anyone could push into another user's connection.
                let inbox = cx
                    .shared
                    .registry
                    .inbox(id)
                    .filter(|it| it.reader().is_some_and(|it| it.id() == user));
                redirect = Some((
                    id,
                    inbox.ok_or(Failure::Fixed(
                        "ERR The client ID you want redirect to does not exist",
                    ))?,
                ));
            }
            _ => return Err(SYNTAX),
        }
    }
    match Word::of(cx.args.at(2)).get() {
        b"off" => (cx.state.tracking, cx.state.caller.author) = (None, None),
        b"on" => {
            let (old, exception) = (
                cx.state.tracking.as_ref().map(|it| &*it.mode),
                (opts_in || opts_out).then_some(opts_in),
            );
            let switch = |what| {
                Err(format!("ERR You can't switch {what} before disabling tracking for this client, and then re-enabling it with a different mode.").into())
            };
            refuse_if(
                !broadcasts && !prefixes.is_empty(),
                Failure::Fixed("ERR PREFIX option requires BCAST mode to be enabled"),
            )?;
            if old.is_some_and(|old| old.prefixes.is_empty() == broadcasts) {
                return switch("BCAST mode on/off");
            }
            refuse_if(
                broadcasts && exception.is_some(),
                Failure::Fixed("ERR OPTIN and OPTOUT are not compatible with BCAST"),
            )?;
            refuse_if(
                opts_in && opts_out,
                Failure::Fixed("ERR You can't specify both OPTIN mode and OPTOUT mode"),
            )?;
            if old.and_then(|old| old.exception).zip(exception).is_some_and(|(old, new)| old != new)
            {
                return switch("OPTIN/OPTOUT mode");
            } else if broadcasts {
                join_prefixes(&mut prefixes, old)?;
            }
            let (id, inbox) = (cx.state.registration.id, cx.state.registration.inbox.clone());
            cx.keyspace.set_observer(&(cx.shared.tracker.clone() as _));
            cx.shared.tracker.track(
                &mut cx.state.tracking,
                id,
                Mode { inbox, redirect, prefixes, exception },
            );
            cx.state.caller.author = skips_own.then_some(id);
        }
        _ => return Err(SYNTAX),
    }
    cx.out.ok();
    Ok(())
}

/// Adds the prefixes that the client had to those that it has given. With none given, the empty one is meant.
fn join_prefixes(given: &mut Batch, old: Option<&Mode>) -> Outcome {
    let old = || old.iter().flat_map(|it| it.prefixes.iter());
    refuse_if(
        given.len() + old().count() > MOST_PREFIXES,
        Failure::limit("ERR a client may track 1024 prefixes"),
    )?;
    refuse_if(given.iter().any(|it| it.len() > sealkv_engine::MAX_KEY_LEN), KEY_TOO_LONG)?;
    for (place, prefix) in given.iter().enumerate() {
        let others = old()
            .map(|it| (it, "an existing"))
            .chain(given.iter().skip(place + 1).map(|it| (it, "another provided")));
        if let Some((other, kind)) =
            { others }.find(|(other, _)| other.starts_with(prefix) || prefix.starts_with(other))
        {
            let start = format!(
                "ERR Prefix '{}' overlaps with {kind} prefix '",
                clip(prefix, QUOTED_LEN).escape_ascii()
            );
            return Err(quoting(&start, other, NO_OVERLAP));
        }
    }
    if given.is_empty() && old().all(|it| !it.is_empty()) {
        given.push(b"")?;
    }
    Ok(old().try_for_each(|prefix| given.push(prefix))?)
}

pub(super) fn caching(cx: &mut Context<'_, '_>) -> Outcome {
    const NOT_TRACKING: &str = "ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or OPTOUT mode enabled";
    // It counts this request, and in a transaction there is no next.
    let requests = if cx.state.is_atomic() { 1 } else { 2 };
    let tracking = cx.state.tracking.as_mut().ok_or(Failure::Fixed(NOT_TRACKING))?;
    tracking.excepted = match (Word::of(cx.args.at(2)).get(), tracking.mode.exception) {
        (b"yes", Some(true)) | (b"no", Some(false)) => requests,
        (b"yes", _) => {
            return Err(Failure::Fixed(
                "ERR CLIENT CACHING YES is only valid when tracking is enabled in OPTIN mode.",
            ));
        }
        (b"no", _) => {
            return Err(Failure::Fixed(
                "ERR CLIENT CACHING NO is only valid when tracking is enabled in OPTOUT mode.",
            ));
        }
        _ => return Err(SYNTAX),
    };
    cx.out.ok();
    Ok(())
}

pub(super) fn getredir(cx: &mut Context<'_, '_>) -> Outcome {
    cx.out.integer(cx.state.tracking.as_ref().map_or(-1, |it| it.redirect()));
    Ok(())
}

pub(super) fn trackinginfo(cx: &mut Context<'_, '_>) -> Outcome {
    let flags = cx.state.tracking.as_ref().map_or(vec![(true, "off")], |it| {
        let [opts_in, opts_out] = [true, false].map(|caches| it.mode.exception == Some(caches));
        vec![
            (true, "on"),
            (!it.mode.prefixes.is_empty(), "bcast"),
            (opts_in, "optin"),
            (opts_in && it.excepted > 0, "caching-yes"),
            (opts_out, "optout"),
            (opts_out && it.excepted > 0, "caching-no"),
            (cx.state.caller.author.is_some(), "noloop"),
            (it.is_broken(), "broken_redirect"),
        ]
    });
    let flags = flags.into_iter().filter_map(|(has, flag)| has.then_some(flag));
    cx.out.map(3);
    cx.out.bulk(b"flags");
    cx.out.set(flags.clone().count());
    cx.out.bulks(flags);
    cx.out.bulk(b"redirect");
    getredir(cx)?;
    let prefixes = cx.state.tracking.iter().flat_map(|it| it.mode.prefixes.iter());
    cx.out.bulk(b"prefixes");
    cx.out.array(prefixes.clone().count());
    cx.out.bulks(prefixes);
    Ok(())
}
