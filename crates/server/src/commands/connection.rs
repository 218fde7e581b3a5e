//! Logging in, and a connection's own settings.

use sealkv_engine::lock;
use sealkv_resp::{Protocol, parse_integer};

use super::client::{check_name, set_name};
use super::prelude::*;
use crate::acl::DEFAULT_USER;
use crate::session::Replies;

const LEAVING: Flags = FAST | NO_AUTH | NO_SCRIPT | NOT_QUEUED | UNLEASED | WHILE_SUBSCRIBED;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &Command::all_in(Category::Connection, [
    Command::new("hello", -1, FAST | NO_SCRIPT | NO_AUTH, &[], hello, "[2|3 [AUTH user password] [SETNAME name]]"),
    Command::new("auth", -2, FAST | NO_SCRIPT | NO_AUTH, &[], auth, "[user] password"),
    Command::new("ping", -1, FAST | WHILE_SUBSCRIBED, &[], ping, "[message]"),
    Command::new("echo", 2, FAST, &[], echo, "message"),
    Command::new("select", 2, FAST | UNLEASED, &[], select, "db"),
    Command::new("readonly", 1, FAST, &[], acknowledge, ""),
    Command::new("readwrite", 1, FAST, &[], acknowledge, ""),
    Command::new("reset", 1, LEAVING, &[], reset, ""),
    Command::new("quit", -1, LEAVING, &[], quit, ""),
]);

fn hello(call: &mut Call<'_, '_>) -> Outcome {
    let protocol = match call.args.get(1).map(parse_integer) {
        None => call.out.protocol,
        Some(Some(2)) => Protocol::Resp2,
        Some(Some(3)) => Protocol::Resp3,
        Some(Some(_)) => return Err(Failure::Fixed("NOPROTO unsupported protocol version")),
        Some(None) => {
            return Err(Failure::Fixed("ERR Protocol version is not an integer or out of range"));
        }
    };
    let (mut credentials, mut name, mut args) = (None, None, call.args.from(2));
    while let Some(option) = args.next() {
        match Word::of(option).get() {
            b"auth" if args.len() >= 2 => credentials = args.next().zip(args.next()),
            b"setname" if args.len() >= 1 => name = args.next().map(check_name).transpose()?,
            _ => return Err(quoting("ERR Syntax error in HELLO option '", option, "'")),
        }
    }
    if let Some((user, password)) = credentials {
        log_in(call, user, password)?;
    }
    if call.state.login.is_none() {
        return Err(Failure::Fixed(
            "NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO <proto> AUTH <user> <pass> option can be used to authenticate the client and select the RESP protocol version at the same time",
        ));
    }
    if let Some(name) = name {
        set_name(call, name)?;
    }

    let out = &mut *call.out;
    out.protocol = protocol;
    out.map(7);
    ["server", "redis", "version", super::REDIS_VERSION, "proto"]
        .iter()
        .for_each(|text| out.bulk(text.as_bytes()));
    out.integer(protocol as i64);
    out.bulk(b"id");
    out.integer(call.state.registration.id as i64);
    ["mode", "standalone", "role", "master", "modules"]
        .iter()
        .for_each(|text| out.bulk(text.as_bytes()));
    out.array(0);
    Ok(())
}

fn auth(call: &mut Call<'_, '_>) -> Outcome {
    let is_open = || {
        call.server
            .provisioned
            .settings()
            .is_some_and(|settings| settings.users.greet(None).is_some())
    };
    match call.args.len() {
        2 if is_open() => {
            return Err(Failure::Fixed(
                "ERR AUTH <password> called without any password configured for the default user. Are you sure your configuration is correct?",
            ));
        }
        2 => log_in(call, DEFAULT_USER, call.args.at(1))?,
        3 => log_in(call, call.args.at(1), call.args.at(2))?,
        _ => return Err(SYNTAX),
    }
    acknowledge(call)
}

fn log_in(call: &mut Call<'_, '_>, user: &[u8], password: &[u8]) -> Outcome {
    // Otherwise one transaction could try any number of passwords for the price of one wait.
    let admitted =
        call.state.delayed_until.is_none() && call.state.log_in(call.server, user, password);
    admitted
        .then_some(())
        .ok_or(Failure::Fixed("WRONGPASS invalid username-password pair or user is disabled."))
}

fn ping(call: &mut Call<'_, '_>) -> Outcome {
    match call.args.len() {
        1 | 2 if call.state.subscriptions.is_some() && call.out.protocol == Protocol::Resp2 => {
            call.out.array(2);
            call.out.bulk(b"pong");
            call.out.bulk(call.args.get(1).unwrap_or_default());
        }
        1 => call.out.raw(b"+PONG\r\n"),
        2 => call.out.bulk(call.args.at(1)),
        _ => return Err(wrong_arity("ping")),
    }
    Ok(())
}

fn echo(call: &mut Call<'_, '_>) -> Outcome {
    call.out.bulk(call.args.at(1));
    Ok(())
}

fn select(call: &mut Call<'_, '_>) -> Outcome {
    call.state.db = call.database(call.args.at(1))?;
    acknowledge(call)
}

fn acknowledge(call: &mut Call<'_, '_>) -> Outcome {
    call.out.ok();
    Ok(())
}

fn reset(call: &mut Call<'_, '_>) -> Outcome {
    let state = &mut *call.state;
    if state.login.is_some() {
        state.stranger_since = state.active;
    }
    (state.subscriptions, state.replies) = (None, Replies::On);
    state.take_letters(call.server, call.out, usize::MAX);
    (state.transaction, state.db, call.out.protocol) = (None, 0, Protocol::Resp2);
    state.unwatch(call.keyspace);
    state.greet(call.server);
    lock(&state.registration.card).name.reset(0);
    call.out.status("RESET");
    Ok(())
}

fn quit(call: &mut Call<'_, '_>) -> Outcome {
    call.state.closing = true;
    acknowledge(call)
}
