//! The checks between a request and its handler, in the order that Redis makes them.

use sealkv_engine::{Database, Error, Hasher, Key, Keyspace, MAX_KEY_LEN, Shards, Store};
use sealkv_resp::{Args, Protocol, Reply};

use super::State;
use crate::Server;
use crate::acl::User;
use crate::commands::{self, Call, Failure, Listed, Lua, flag, is_oblivious};
use crate::output::Output;
use crate::stats::{Count, Tally, Total};

const NOT_PROVISIONED: Failure =
    Failure::Fixed("LOCKED the keeper has not provisioned this store yet");
const NOT_IN_TRANSACTION: Failure = Failure::Fixed("ERR Command not allowed inside a transaction");

#[derive(Clone, Copy)]
pub(super) struct Request<'a> {
    pub args: Args<'a>,
    pub listed: Option<&'static Listed>,
    pub hash: Option<u64>,
}

pub(super) struct Context<'a, 's> {
    pub server: &'a Server,
    /// Missing until the server is provisioned.
    pub engine: Option<(&'a mut Keyspace<'s>, &'a mut Hasher)>,
    pub tally: &'a mut Tally,
    pub lua: &'a mut Lua,
    /// Whether the lease covers this request.
    pub leased: bool,
}

/// Answers one request.
#[inline]
pub(super) fn dispatch(
    request: Request<'_>,
    state: &mut State,
    out: &mut Output,
    context: Context<'_, '_>,
) {
    let Context { server, engine, tally, lua, leased } = context;
    let Some((keyspace, hasher)) = engine else {
        // Provisioning could come in the middle of a pipeline that relies on this request.
        state.closing = request.listed.is_some_and(|listed| listed.command.has(flag::UNLEASED));
        return out.error(NOT_PROVISIONED.text());
    };
    let mut call = Call {
        args: request.args,
        first_hash: request.hash,
        state,
        out,
        keyspace,
        hasher,
        server,
        tally,
        lua,
    };
    let listed = match admit(&mut call, request.listed, leased) {
        Ok(listed) => listed,
        Err(why) => return reject(&mut call, request.listed, &why),
    };
    if call.state.transaction.is_some() && !listed.command.has(flag::NOT_QUEUED) {
        return queue(&mut call, listed)
            .unwrap_or_else(|why| reject(&mut call, Some(listed), &why));
    }
    if is_oblivious(call.keyspace.store(), call.state.db, listed) {
        call.keyspace.hold(call.keyspace.store().all_shards());
        call.serve_waiters();
        return perform(&mut call, listed);
    }
    if let Err(why) = call.make_room(listed.command.flags) {
        return reject(&mut call, Some(listed), &why);
    }
    let shards = shards_for(
        listed,
        call.args,
        call.state.db,
        call.keyspace.store(),
        call.hasher,
        &mut call.first_hash,
    );
    if shards != Shards::default() {
        call.keyspace.hold(shards);
    }
    call.serve_waiters();
    perform(&mut call, listed);
    call.serve_waiters();
}

fn queue(call: &mut Call<'_, '_>, listed: &'static Listed) -> Result<(), Failure> {
    if listed.command.has(flag::NO_MULTI) {
        return Err(NOT_IN_TRANSACTION);
    }
    let is_oblivious = is_oblivious(call.keyspace.store(), call.state.coming_db(), listed);
    let selected = (listed.command.name == "select").then(|| call.database(call.args.at(1)));
    if let Some(transaction) = &mut call.state.transaction {
        transaction.queue(listed, call.args, is_oblivious)?;
        transaction.db = selected.and_then(Result::ok).unwrap_or(transaction.db);
    }
    call.out.raw(b"+QUEUED\r\n");
    Ok(())
}

/// Runs a waiter's command again, with its shards held. Its rights may have changed meanwhile.
pub(super) fn resume(mut call: Call<'_, '_>, listed: &'static Listed) {
    let leased = call.server.lease.admit(1) > 0;
    match admit(&mut call, Some(listed), leased) {
        Ok(listed) => perform(&mut call, listed),
        Err(why) => reject(&mut call, Some(listed), &why),
    }
}

#[inline]
fn admit(
    call: &mut Call<'_, '_>,
    listed: Option<&'static Listed>,
    leased: bool,
) -> Result<&'static Listed, Failure> {
    if let Some(fault) = call.keyspace.store().fault() {
        return Err(Error::Stopped(fault).into());
    }
    let Some(listed) = listed else {
        call.state.closing = looks_like_http(call.args.at(0));
        return Err(commands::unknown(call.args));
    };
    let command = listed.command;
    call.state.last_command = command.name;
    if !command.accepts(call.args.len()) {
        return Err(commands::wrong_arity(command.name));
    }
    if !leased && !command.has(flag::UNLEASED) {
        return Err(call.server.why_locked());
    }
    if !command.has(flag::NO_AUTH) {
        authorize(call.state.user()?, listed, call.args, call.state.db)?;
    }
    if call.args.parts().0.len() > MAX_KEY_LEN
        && command.keys(call.args).any(|(key, _)| key.len() > MAX_KEY_LEN)
    {
        return Err(commands::KEY_TOO_LONG);
    }
    // An oblivious database journals its reads, and must not refuse only its writes.
    if call.server.vault.is_full()
        && (command.has(flag::WRITE)
            || is_oblivious(call.keyspace.store(), call.state.coming_db(), listed))
    {
        return Err(commands::DISK_FULL);
    }
    if call.state.subscriptions.is_some()
        && call.out.protocol == Protocol::Resp2
        && !command.has(flag::WHILE_SUBSCRIBED)
    {
        return Err(format!(
            "ERR Can't execute '{}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context",
            command.name
        )
        .into());
    }
    Ok(listed)
}

/// Whether `user` may run this command on these keys.
#[inline]
pub(crate) fn authorize(
    user: &User,
    listed: &Listed,
    args: Args<'_>,
    db: Database,
) -> Result<(), Failure> {
    let command = listed.command;
    // Such a function chooses its own keys, under its library's rules.
    if command.has(flag::RUNS_SCRIPT)
        && command.name.starts_with("fcall")
        && args.get(1).is_some_and(|name| user.is_granted(name))
    {
        return user.may_use(db).then_some(()).ok_or(commands::NO_DATABASE);
    }
    if !user.may_run(listed) && !command.has(flag::NO_AUTH) {
        return Err(format!(
            "NOPERM User {} has no permissions to run the '{}' command",
            user.policy.name, command.name
        )
        .into());
    }
    if !user.is_unrestricted() {
        if command.uses_database() && !user.may_use(db) {
            return Err(commands::NO_DATABASE);
        }
        if !command.keys(args).all(|(key, access)| user.may_access(key, access)) {
            return Err(commands::NO_KEY);
        }
    }
    if command.has(flag::CHANNELS)
        && !commands::topics(&command, args).all(|(scope, name)| user.may_join(scope, name))
    {
        return Err(Failure::Fixed("NOPERM No permissions to access a channel"));
    }
    Ok(())
}

/// The shards that a command needs. `first_hash` is that of its first argument, if already known.
#[inline]
pub(crate) fn shards_for(
    listed: &Listed,
    args: Args<'_>,
    db: Database,
    store: &Store,
    hasher: &mut Hasher,
    first_hash: &mut Option<u64>,
) -> Shards {
    let command = listed.command;
    if store.shard_count() == 1 || command.has(flag::ALL_SHARDS) {
        return store.all_shards();
    }
    command.key_positions(args).fold(Shards::default(), |shards, (position, _)| {
        let bytes = args.at(position);
        let hash = if position == 1 {
            *first_hash.get_or_insert_with(|| hasher.hash(bytes))
        } else {
            hasher.hash(bytes)
        };
        shards | store.shard_of(Key { db, bytes, hash })
    })
}

/// Runs an admitted command whose shards are held, and writes exactly one reply, unless it blocks.
#[inline]
pub(crate) fn perform(call: &mut Call<'_, '_>, listed: &Listed) {
    let (start, began) = (call.out.len(), call.tally.ticker.untrusted_micros());
    if is_oblivious(call.keyspace.store(), call.state.db, listed) {
        commands::perform_obliviously(call, listed);
    } else {
        match (listed.command.handler)(call) {
            Ok(()) if call.out.check().is_ok() => {}
            result => recover(call, listed, start, result),
        }
    }
    call.keyspace.end_command();
    if call.state.blocked.is_none() {
        call.tally.count(listed, Count::Calls, 1);
        let micros = call.tally.ticker.untrusted_micros().wrapping_sub(began);
        if micros >= call.tally.notable_micros {
            call.note_duration(listed, micros);
        }
    }
}

#[cold]
fn recover(
    call: &mut Call<'_, '_>,
    listed: &Listed,
    start: usize,
    mut result: Result<(), Failure>,
) {
    // The command changed nothing, so it can run again once removed data has been freed. What
    // it left half built does not count, or it would build and free that for ever.
    while matches!(result, Err(Failure::Engine(Error::OutOfMemory))) {
        result = match call.keyspace.reclaim_for_retry() {
            Ok(false) => break,
            Ok(true) => {
                call.out.roll_back(start);
                (listed.command.handler)(call)
            }
            Err(error) => Err(error.into()),
        };
    }
    let why = match (result, call.out.check()) {
        (Ok(()), Ok(())) => return,
        (Err(why), _) => why,
        // The change is made, and an error would deny that. Only the reply is lost.
        (Ok(()), Err(Error::OverBudget))
            if listed
                .command
                .has(flag::WRITE | flag::NOT_QUEUED | flag::PUSHES | flag::RUNS_SCRIPT) =>
        {
            call.state.closing = true;
            return call.out.roll_back(start);
        }
        (Ok(()), Err(error)) => error.into(),
    };
    if let Failure::Engine(Error::Stopped(fault)) = why {
        call.keyspace.store().stop(fault);
    }
    call.out.roll_back(start);
    call.out.error(why.text());
    call.tally.count(listed, Count::Failed, 1);
    call.tally.note(Total::ErrorReplies);
    call.state.closing |= call.out.check().is_err();
}

#[cold]
fn reject(call: &mut Call<'_, '_>, listed: Option<&Listed>, why: &Failure) {
    call.state.doom_transaction();
    call.state.stop_polling();
    listed.inspect(|listed| call.tally.count(listed, Count::Rejected, 1));
    call.tally.note(Total::ErrorReplies);
    if listed.is_some_and(|listed| listed.command.name == "exec")
        && !matches!(why, Failure::Engine(_))
    {
        call.state.transaction = None;
        call.state.unwatch(call.keyspace);
        let text = why.text();
        call.out.error(
            &[
                b"EXECABORT Transaction discarded because of: ",
                text.strip_prefix(b"ERR ").unwrap_or(text),
            ]
            .concat(),
        );
    } else {
        call.out.error(why.text());
    }
}

/// A web page can make a browser post to this port, and the lines of its body would be commands.
fn looks_like_http(name: &[u8]) -> bool {
    name.eq_ignore_ascii_case(b"post") || name.eq_ignore_ascii_case(b"host:")
}
