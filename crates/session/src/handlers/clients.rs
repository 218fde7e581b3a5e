//! Listing connections, and ending them or their waits.
//!
//! The commands that end something hold every shard, so no waiter is being served meanwhile.

use std::convert::Infallible;

use std::collections::BTreeMap;

use sealkv_authority::Uptime;
use sealkv_budget::Buffer;
use sealkv_commands::arguments::at_least;
use sealkv_engine::DATABASES;
use sealkv_resp::parse_integer;
use sealkv_sync::lock;

use super::prelude::*;
use crate::inbox::WaitStatus;
use crate::registry::{ClientInfo, show_address};

/// All that Valkey knows.
const FLAGS: &[u8] = b"OSMPxbtRBdcuAUreTIiEN";

/// Says of a connection, by its id, whether it passes.
type Test<'a> = Box<dyn Fn(u64, &ClientInfo) -> bool + 'a>;

/// Which connections a command is about. Of each option, the last counts.
#[derive(Default)]
struct Filter<'a>(BTreeMap<u128, Test<'a>>);

impl<'a> Filter<'a> {
    fn parse(cx: &Context<'a, '_>, skips_own: bool) -> Outcome<Self> {
        let (mut filter, mut args, own) =
            (Self::default(), cx.args.from(2).peekable(), cx.state.registration.id);
        filter.set(b"skipme", Box::new(move |id, _| !skips_own || id != own));
        while let Some(option) = args.next() {
            let word = Word::of(option);
            let negated = word
                .get()
                .strip_prefix(b"not-")
                .filter(|it| !matches!(*it, b"skipme" | b"maxage" | b"idle"));
            let test = match negated.unwrap_or(word.get()) {
                b"id" if args.peek().is_some() => {
                    let mut ids = Buffer::new(cx.budget());
                    while let Some(id) = args.next_if(|it| parse_integer(it).is_some()) {
                        ids.push(at_least(id, 1, "ERR client-id should be greater than 0")? as u64)?;
                    }
                    ids.sort_unstable();
                    Box::new(move |id, _: &ClientInfo| ids.binary_search(&id).is_ok())
                }
                name => test(cx, name, args.next().ok_or(SYNTAX)?)?,
            };
            let is_negated = negated.is_some();
            filter.set(option, Box::new(move |id, info| test(id, info) != is_negated));
        }
        Ok(filter)
    }

    fn set(&mut self, option: &[u8], test: Test<'a>) {
        self.0.insert(Word::of(option).bits(), test);
    }

    fn matches(&self, id: u64, info: &ClientInfo) -> bool {
        self.0.values().all(|test| test(id, info))
    }
}

fn test<'a>(cx: &Context<'a, '_>, option: &[u8], value: &'a [u8]) -> Outcome<Test<'a>> {
    let (now, own) = (cx.state.active, cx.state.registration.id);
    let number = |name| {
        parse_integer(value).ok_or_else(|| format!("ERR {name} is not an integer or out of range"))
    };
    let older = |name, since: fn(&ClientInfo) -> Uptime| -> Outcome<Test<'a>> {
        let seconds = u64::try_from(number(name)?).ok().filter(|&it| it > 0);
        let seconds = seconds.ok_or_else(|| format!("ERR {name} should be greater than 0"))?;
        Ok(Box::new(move |_, info| now.saturating_sub(since(info)) / 1000 >= seconds))
    };
    Ok(match (option, Word::of(value).get()) {
        (b"skipme", b"yes") => Box::new(move |id, _| id != own),
        (b"skipme", b"no") => Box::new(|_, _| true),
        (b"type", b"normal") => Box::new(|_, info| !info.is_subscriber()),
        (b"type", b"pubsub") => Box::new(|_, info| info.is_subscriber()),
        // Replicas are no clients, and no capability that a client announces is kept.
        (b"type", b"master" | b"primary" | b"replica" | b"slave") | (b"capa", _) => {
            Box::new(|_, _| false)
        }
        (b"type", _) => return Err(quoting("ERR Unknown client type '", value, "'")),
        (b"addr", _) => {
            Box::new(move |_, info| value == show_address(info.addresses.peer).as_bytes())
        }
        (b"laddr", _) => {
            Box::new(move |_, info| value == show_address(info.addresses.local).as_bytes())
        }
        (b"ip", _) => Box::new(move |_, info| {
            info.addresses.peer.is_some_and(|it| value == it.ip().to_string().as_bytes())
        }),
        (b"user", _) if cx.shared.authority.settings().is_some_and(|it| it.users.has(value)) => {
            Box::new(move |_, info| value == info.user.as_bytes())
        }
        (b"user", _) => return Err(quoting("ERR No such user '", value, "'")),
        (b"name", _) => Box::new(move |_, info| *value == *info.name),
        (b"lib-name", _) => Box::new(move |_, info| *value == *info.library_name),
        (b"lib-ver", _) => Box::new(move |_, info| *value == *info.library_version),
        (b"maxage", _) => older("maxage", |info| info.opened)?,
        (b"idle", _) => older("idle", |info| info.active)?,
        (b"flags", _)
            if value.len() <= FLAGS.len() && value.iter().all(|it| FLAGS.contains(it)) =>
        {
            Box::new(move |_, info| value.iter().all(|&it| info.flags().contains(char::from(it))))
        }
        (b"flags", _) => {
            return Err(quoting("ERR Unknown flags found in the provided filter: ", value, ""));
        }
        (b"db", _) => {
            let db = usize::try_from(number("DB")?).ok().filter(|&db| db < DATABASES);
            let db = db.ok_or(Failure::Fixed("ERR DB number should be between 0 and 15"))?;
            Box::new(move |_, info| info.db == db)
        }
        _ => return Err(SYNTAX),
    })
}

pub(super) fn kill(cx: &mut Context<'_, '_>) -> Outcome {
    let is_short = cx.args.len() == 3;
    let filter = match is_short {
        true => Filter([(0, test(cx, b"addr", cx.args.at(2))?)].into()),
        false => Filter::parse(cx, true)?,
    };
    let mut killed = 0;
    let Ok(()) = cx.shared.registry.each::<Infallible>(|id, info| {
        if filter.matches(id, info) {
            info.inbox.kill();
            killed += 1;
        }
        Ok(())
    });
    // A transaction runs to its end, and the disconnection ends the connection after that.
    cx.state.closing |= !cx.state.is_atomic() && cx.state.registration.inbox.is_killed();
    match killed {
        _ if !is_short => cx.out.count(killed),
        0 => return Err(Failure::Fixed("ERR No such client")),
        _ => cx.out.ok(),
    }
    Ok(())
}

pub(super) fn unblock(cx: &mut Context<'_, '_>) -> Outcome {
    let end = match cx.args.get(3).map(Word::of).as_ref().map(Word::get) {
        _ if cx.args.len() > 4 => return Err(bad_subcommand(cx.args)),
        None | Some(b"timeout") => WaitStatus::TimedOut,
        Some(b"error") => WaitStatus::Failed,
        _ => return Err(Failure::Fixed("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR")),
    };
    let inbox = cx.shared.registry.inbox(integer(cx.args.at(2))? as u64);
    cx.out.integer(inbox.is_some_and(|inbox| inbox.end_wait(end)).into());
    Ok(())
}

pub(super) fn info(cx: &mut Context<'_, '_>) -> Outcome {
    cx.state.publish(cx.out.protocol);
    let registration = &cx.state.registration;
    let line = lock(&registration.info).describe(registration.id, cx.state.active);
    cx.out.verbatim(line.as_bytes());
    Ok(())
}

pub(super) fn list(cx: &mut Context<'_, '_>) -> Outcome {
    let (filter, mut text) = (Filter::parse(cx, false)?, Buffer::new(cx.budget()));
    cx.state.publish(cx.out.protocol);
    cx.shared.registry.each(|id, info| {
        if filter.matches(id, info) {
            text.extend(info.describe(id, cx.state.active).as_bytes())
        } else {
            Ok(())
        }
    })?;
    cx.out.verbatim(&text);
    Ok(())
}
