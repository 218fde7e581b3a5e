//! Publishing and subscribing.

use sealkv_authority::Scope::{self, Channel, Pattern, Shard};
use sealkv_authority::glob::Effort;
use sealkv_engine::Keyspace;
use sealkv_policy::roster::SENTINEL_CHANNELS;
use sealkv_resp::Header;

use super::prelude::*;
use crate::limits::{DELIVERIES_PER_EFFORT, STEPS_PER_EFFORT};
use crate::message::Publication;
use crate::pubsub::Subscriptions;

const LISTENING: Flags = PUSHES | WHILE_SUBSCRIBED | NO_SCRIPT;

/// Unlike its subcommands, it is in no category of its own.
pub(super) const PARENT: &[Command] = &[Command::parent("pubsub")];

#[rustfmt::skip]
pub(super) const SUBCOMMANDS: &[Command] = &[
    Command::new("pubsub|channels", -2, 0, &[], |cx| channels(cx, Channel), "[pattern]").within(&[Category::PubSub]),
    Command::new("pubsub|shardchannels", -2, 0, &[], |cx| channels(cx, Shard), "[pattern]").within(&[Category::PubSub]),
    Command::new("pubsub|numsub", -2, 0, &[], |cx| numsub(cx, Channel), "[channel...]").within(&[Category::PubSub]),
    Command::new("pubsub|shardnumsub", -2, 0, &[], |cx| numsub(cx, Shard), "[channel...]").within(&[Category::PubSub]),
    Command::new("pubsub|numpat", 2, 0, &[], numpat, "").within(&[Category::PubSub]),
    Command::help("pubsub|help"),
];

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &Command::all_in(Category::PubSub, [
    Command::new("publish", 3, FAST | PUBLISHES | CHANNELS, &[], |cx| publish(cx, Channel), "channel message"),
    Command::new("spublish", 3, FAST | PUBLISHES | CHANNELS | SHARD_CHANNELS, &[], |cx| publish(cx, Shard), "channel message"),
    Command::new("subscribe", -2, LISTENING | CHANNELS, &[], |cx| subscribe(cx, Channel), "channel..."),
    Command::new("psubscribe", -2, LISTENING | CHANNELS | PATTERNS, &[], |cx| subscribe(cx, Pattern), "pattern..."),
    Command::new("ssubscribe", -2, LISTENING | CHANNELS | SHARD_CHANNELS, &[], |cx| subscribe(cx, Shard), "channel..."),
    Command::new("unsubscribe", -1, LISTENING, &[], |cx| unsubscribe(cx, Channel), "[channel...]"),
    Command::new("punsubscribe", -1, LISTENING, &[], |cx| unsubscribe(cx, Pattern), "[pattern...]"),
    Command::new("sunsubscribe", -1, LISTENING | SHARD_CHANNELS, &[], |cx| unsubscribe(cx, Shard), "[channel...]"),
]);

fn publish(cx: &mut Context<'_, '_>, scope: Scope) -> Outcome {
    let Context { args, state, keyspace, shared, .. } = cx;
    let publication = Publication { scope, channel: args.at(1), body: args.at(2), about: None };
    let is_reserved = scope == Channel && SENTINEL_CHANNELS.contains(&args.at(1));
    refuse_if(is_reserved, Failure::Fixed("ERR only the store publishes on this channel"))?;
    // The message must not outlive a lost write that came before it, or its own transaction.
    let ticket = |keyspace: &mut Keyspace<'_>| {
        let own = if state.is_atomic() { keyspace.fence() } else { keyspace.seen().unwrap_or(0) };
        state.seen.max(own)
    };
    let is_for_all =
        scope == Channel && shared.is_cluster() && shared.authority.role.nodes().len() > 1;
    let outgoing =
        is_for_all.then(|| shared.broker.wrap(publication, ticket(keyspace))).transpose()?;
    keyspace.relay(scope, publication.channel, publication.body);
    let deliveries =
        shared.broker.publish(publication, &mut || ticket(keyspace), state.outbox.as_deref())?;
    if let Some(message) = outgoing {
        match &state.outbox {
            Some(outbox) => outbox.forward(message),
            None => shared.broker.forward(message),
        }
        shared.wakeups.wake(shared.committer.link_worker());
    }
    cx.counters.effort += deliveries.div_ceil(DELIVERIES_PER_EFFORT);
    cx.keyspace.note_work(STEPS_PER_EFFORT * deliveries.saturating_sub(1));
    let is_shown = cx.state.user()?.may_know_of(cx.args.at(1));
    cx.out.count(if is_shown { deliveries } else { 0 });
    Ok(())
}

fn subscribe(cx: &mut Context<'_, '_>, scope: Scope) -> Outcome {
    if scope == Shard && cx.state.is_atomic() {
        return Err(Failure::Fixed("ERR SSUBSCRIBE isn't allowed for a DENY BLOCKING client"));
    }
    let (broker, owner) = (cx.shared.broker.clone(), cx.state.registration.clone());
    cx.state.subscriptions.get_or_insert_with(|| Box::new(Subscriptions::new(broker, owner)));
    for name in cx.args.from(1) {
        match cx.state.subscriptions.as_mut().map_or(Ok(()), |own| own.add(scope, name)) {
            Ok(()) => confirm(cx, scope, "subscribe", Some(name)),
            // A client counts on one reply for each name.
            Err(_) => cx.out.error(ENCLAVE_FULL.text()),
        }
    }
    finish(cx)
}

fn unsubscribe(cx: &mut Context<'_, '_>, scope: Scope) -> Outcome {
    let first = |cx: &Context<'_, '_>| cx.state.subscriptions.as_ref()?.first(scope);
    if cx.args.len() > 1 {
        cx.args.from(1).for_each(|name| leave(cx, scope, name));
    } else if first(cx).is_none() {
        confirm(cx, scope, "unsubscribe", None);
    } else {
        while let Some(topic) = first(cx) {
            leave(cx, scope, topic.name());
        }
    }
    finish(cx)
}

fn leave(cx: &mut Context<'_, '_>, scope: Scope, name: &[u8]) {
    cx.state.subscriptions.iter_mut().for_each(|own| own.remove(scope, name));
    // What was published before must come before the confirmation.
    if !cx.state.is_atomic() {
        cx.state.take_messages(cx.shared, cx.out, usize::MAX);
    }
    confirm(cx, scope, "unsubscribe", Some(name));
}

fn confirm(cx: &mut Context<'_, '_>, scope: Scope, verb: &str, name: Option<&[u8]>) {
    let (prefix, counted): (_, &[_]) = match scope {
        Channel => ("", &[Channel, Pattern]),
        Pattern => ("p", &[Channel, Pattern]),
        Shard => ("s", &[Shard]),
    };
    cx.out.begin_push(3);
    cx.out.bulk([prefix, verb].concat().as_bytes());
    cx.out.optional_bulk(name);
    cx.out.count(counted.iter().map(|&scope| cx.state.subscribed_to(scope)).sum());
}

fn finish(cx: &mut Context<'_, '_>) -> Outcome {
    cx.state.subscriptions.take_if(|own| own.is_empty());
    Ok(())
}

fn is_shown(cx: &Context<'_, '_>, name: &[u8]) -> bool {
    cx.state.user().is_ok_and(|user| user.may_join(Channel, name) && user.may_know_of(name))
}

fn channels(cx: &mut Context<'_, '_>, scope: Scope) -> Outcome {
    if cx.args.len() > 3 {
        return Err(bad_subcommand(cx.args));
    }
    let (pattern, mut effort, mut count) = (cx.args.get(2), Effort::default(), 0);
    cx.out.leave_gap();
    cx.shared.broker.each_topic(scope, |name| {
        if is_shown(cx, name) && effort.matches(pattern.unwrap_or(b"*"), name)? {
            cx.out.bulk(name);
            count += 1;
        }
        Ok::<_, Failure>(())
    })?;
    cx.out.fill_gap(Header::array(count));
    Ok(())
}

fn numsub(cx: &mut Context<'_, '_>, scope: Scope) -> Outcome {
    cx.out.array(2 * (cx.args.len() - 2));
    for name in cx.args.from(2) {
        let count = cx.shared.broker.count_subscribers(scope, name);
        cx.out.bulk(name);
        cx.out.count(if is_shown(cx, name) { count } else { 0 });
    }
    Ok(())
}

fn numpat(cx: &mut Context<'_, '_>) -> Outcome {
    cx.out.count(cx.shared.broker.count(Pattern));
    Ok(())
}
