//! `CLIENT`: its table, and what a connection sets for itself.

use sealkv_budget::Buffer;
use sealkv_sync::lock;

use super::clients::{info, kill, list, unblock};
use super::prelude::*;
use super::tracking::{caching, getredir, tracking, trackinginfo};
use crate::limits::LABEL_LEN;
use crate::registry::ClientInfo;
use crate::state::{Replies, State};

/// Unlike its subcommands, it is in no category of its own.
pub(super) const PARENT: &[Command] = &[Command::parent("client")];

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &Command::all_in(Category::Connection, [
    Command::new("client|id", 2, NO_SCRIPT, &[], id, ""),
    Command::new("client|setname", 3, NO_SCRIPT, &[], setname, "name"),
    Command::new("client|getname", 2, NO_SCRIPT, &[], getname, ""),
    Command::new("client|setinfo", 4, NO_SCRIPT, &[], setinfo, "LIB-NAME|LIB-VER value"),
    Command::new("client|reply", 3, NO_SCRIPT | UNLEASED, &[], reply, "ON|OFF|SKIP"),
    Command::new("client|info", 2, NO_SCRIPT, &[], info, ""),
    Command::new("client|list", -2, ADMIN | NO_SCRIPT, &[], list, "[filter value]..."),
    Command::new("client|kill", -3, ADMIN | NO_SCRIPT | ALL_SHARDS, &[], kill, "address | filter value [filter value]..."),
    Command::new("client|unblock", -3, ADMIN | NO_SCRIPT | ALL_SHARDS, &[], unblock, "id [TIMEOUT|ERROR]"),
    Command::new("client|capa", -3, NO_SCRIPT, &[], acknowledge, "capability..."),
    Command::new("client|no-evict", 3, ADMIN | NO_SCRIPT, &[], |cx| switch(cx, |state| &mut state.no_evict), "ON|OFF"),
    Command::new("client|no-touch", 3, NO_SCRIPT, &[], |cx| switch(cx, |state| &mut state.caller.leaves_no_trace), "ON|OFF"),
    Command::new("client|pause", -3, ADMIN | NO_SCRIPT, &[], pause, "milliseconds [WRITE|ALL]"),
    Command::new("client|unpause", 2, ADMIN | NO_SCRIPT, &[], unpause, ""),
    Command::new("client|tracking", -3, NO_SCRIPT | ALL_SHARDS, &[], tracking, "ON|OFF [REDIRECT id] [BCAST] [PREFIX prefix]... [OPTIN|OPTOUT] [NOLOOP]"),
    Command::new("client|caching", 3, NO_SCRIPT | UNLEASED, &[], caching, "YES|NO"),
    Command::new("client|getredir", 2, NO_SCRIPT, &[], getredir, ""),
    Command::new("client|trackinginfo", 2, NO_SCRIPT, &[], trackinginfo, ""),
    Command::help("client|help"),
]);

fn id(cx: &mut Context<'_, '_>) -> Outcome {
    cx.out.integer(cx.state.registration.id as i64);
    Ok(())
}

/// A label is one printable word, so it cannot break a line of `CLIENT LIST`.
fn check_label<'a>(label: &'a [u8], what: &str) -> Outcome<&'a [u8]> {
    if label.len() > LABEL_LEN {
        Err(Failure::made_limit(format!("ERR {what} cannot be longer than {LABEL_LEN} bytes.")))
    } else if !label.iter().all(u8::is_ascii_graphic) {
        Err(format!("ERR {what} cannot contain spaces, newlines or special characters.").into())
    } else {
        Ok(label)
    }
}

pub(super) fn check_name(name: &[u8]) -> Outcome<&[u8]> {
    check_label(name, "Client names")
}

pub(super) fn set_name(cx: &Context<'_, '_>, name: &[u8]) -> Outcome {
    set_label(cx, name, |info| &mut info.name)
}

fn set_label(
    cx: &Context<'_, '_>,
    label: &[u8],
    field: fn(&mut ClientInfo) -> &mut Buffer,
) -> Outcome {
    let mut new = Buffer::new(cx.budget());
    new.extend(label)?;
    *field(&mut lock(&cx.state.registration.info)) = new;
    Ok(())
}

fn setname(cx: &mut Context<'_, '_>) -> Outcome {
    set_name(cx, check_name(cx.args.at(2))?)?;
    cx.out.ok();
    Ok(())
}

fn getname(cx: &mut Context<'_, '_>) -> Outcome {
    match &lock(&cx.state.registration.info).name[..] {
        [] => cx.out.null(),
        name => cx.out.bulk(name),
    }
    Ok(())
}

fn setinfo(cx: &mut Context<'_, '_>) -> Outcome {
    let attribute = cx.args.at(2);
    let field: fn(&mut ClientInfo) -> &mut Buffer = match Word::of(attribute).get() {
        b"lib-name" => |info| &mut info.library_name,
        b"lib-ver" => |info| &mut info.library_version,
        _ => return Err(quoting("ERR Unrecognized option '", attribute, "'")),
    };
    set_label(cx, check_label(cx.args.at(3), &String::from_utf8_lossy(attribute))?, field)?;
    cx.out.ok();
    Ok(())
}

fn reply(cx: &mut Context<'_, '_>) -> Outcome {
    cx.state.replies = match Word::of(cx.args.at(2)).get() {
        b"on" => Replies::On,
        b"skip" if cx.state.replies != Replies::Off => Replies::SkipTwo,
        b"skip" | b"off" => Replies::Off,
        _ => return Err(SYNTAX),
    };
    cx.out.ok();
    Ok(())
}

pub(super) fn acknowledge(cx: &mut Context<'_, '_>) -> Outcome {
    cx.out.ok();
    Ok(())
}

fn switch(cx: &mut Context<'_, '_>, setting: fn(&mut State) -> &mut bool) -> Outcome {
    *setting(cx.state) = match Word::of(cx.args.at(2)).get() {
        word @ (b"on" | b"off") => word == b"on",
        _ => return Err(SYNTAX),
    };
    acknowledge(cx)
}

fn pause(cx: &mut Context<'_, '_>) -> Outcome {
    let is_for_all = match Word::of(cx.args.get(3).unwrap_or(b"all")).get() {
        word @ (b"all" | b"write") => word == b"all",
        _ => return Err(Failure::Fixed("ERR CLIENT PAUSE mode must be WRITE or ALL")),
    };
    let millis = sealkv_commands::arguments::timeout_millis(cx.args.at(2), cx.now())?;
    cx.shared.pause.extend(cx.state.active.saturating_add(millis), is_for_all);
    acknowledge(cx)
}

fn unpause(cx: &mut Context<'_, '_>) -> Outcome {
    cx.shared.pause.end();
    acknowledge(cx)
}
