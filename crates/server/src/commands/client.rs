//! `CLIENT`: naming and listing connections.

use sealkv_budget::Buffer;
use sealkv_engine::lock;
use sealkv_resp::parse_integer;

use super::introspection::help;
use super::prelude::*;
use crate::lease::Uptime;
use crate::limits::LABEL_LEN;
use crate::registry::Card;

/// Unlike its subcommands, it is in no category of its own.
pub(super) const PARENT: &[Command] = &[Command::new("client", -2, 0, &[], help, "")];

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &Command::all_in(Category::Connection, [
    Command::new("client|id", 2, 0, &[], id, ""),
    Command::new("client|setname", 3, 0, &[], setname, "name"),
    Command::new("client|getname", 2, 0, &[], getname, ""),
    Command::new("client|setinfo", 4, 0, &[], setinfo, "LIB-NAME|LIB-VER value"),
    Command::new("client|info", 2, 0, &[], info, ""),
    Command::new("client|list", -2, ADMIN, &[], list, "[TYPE type|ID id...]"),
    Command::new("client|help", 2, 0, &[], help, ""),
]);

fn id(call: &mut Call<'_, '_>) -> Outcome {
    call.out.integer(call.state.registration.id as i64);
    Ok(())
}

/// A label is one printable word, so it cannot break a line of `CLIENT LIST`.
fn check_label<'a>(label: &'a [u8], what: &str) -> Outcome<&'a [u8]> {
    if label.len() > LABEL_LEN {
        Err(format!("ERR {what} cannot be longer than {LABEL_LEN} bytes.").into())
    } else if !label.iter().all(u8::is_ascii_graphic) {
        Err(format!("ERR {what} cannot contain spaces, newlines or special characters.").into())
    } else {
        Ok(label)
    }
}

pub(super) fn check_name(name: &[u8]) -> Outcome<&[u8]> {
    check_label(name, "Client names")
}

pub(super) fn set_name(call: &Call<'_, '_>, name: &[u8]) -> Outcome {
    set_label(call, name, |card| &mut card.name)
}

fn set_label(call: &Call<'_, '_>, label: &[u8], field: fn(&mut Card) -> &mut Buffer) -> Outcome {
    let mut new = Buffer::new(call.budget());
    new.extend(label)?;
    *field(&mut lock(&call.state.registration.card)) = new;
    Ok(())
}

fn setname(call: &mut Call<'_, '_>) -> Outcome {
    set_name(call, check_name(call.args.at(2))?)?;
    call.out.ok();
    Ok(())
}

fn getname(call: &mut Call<'_, '_>) -> Outcome {
    match &lock(&call.state.registration.card).name[..] {
        [] => call.out.null(),
        name => call.out.bulk(name),
    }
    Ok(())
}

fn setinfo(call: &mut Call<'_, '_>) -> Outcome {
    let attribute = call.args.at(2);
    let field: fn(&mut Card) -> &mut Buffer = match Word::of(attribute).get() {
        b"lib-name" => |card| &mut card.library_name,
        b"lib-ver" => |card| &mut card.library_version,
        _ => return Err(quoting("ERR Unrecognized option '", attribute, "'")),
    };
    set_label(call, check_label(call.args.at(3), &String::from_utf8_lossy(attribute))?, field)?;
    call.out.ok();
    Ok(())
}

fn info(call: &mut Call<'_, '_>) -> Outcome {
    call.state.publish(call.out.protocol);
    let registration = &call.state.registration;
    let line = describe(registration.id, &lock(&registration.card), call.state.active);
    call.out.verbatim(line.as_bytes());
    Ok(())
}

fn list(call: &mut Call<'_, '_>) -> Outcome {
    let (mut ids, mut all) = (Buffer::new(call.budget()), false);
    match (call.args.get(2).map(Word::of).as_ref().map(Word::get), call.args.len()) {
        (None, _) => all = true,
        (Some(b"type"), 4) => match Word::of(call.args.at(3)).get() {
            b"normal" => all = true,
            b"master" | b"replica" | b"slave" | b"pubsub" => {}
            _ => return Err(quoting("ERR Unknown client type '", call.args.at(3), "'")),
        },
        (Some(b"id"), 4..) => {
            for id in call.args.from(3) {
                ids.push(parse_integer(id).ok_or(Failure::Fixed("ERR Invalid client ID"))? as u64)?;
            }
            ids.sort_unstable();
        }
        _ => return Err(SYNTAX),
    }
    call.state.publish(call.out.protocol);
    let mut text = Buffer::new(call.budget());
    call.server.registry.each(|id, card| {
        if all || ids.binary_search(&id).is_ok() {
            text.extend(describe(id, card, call.state.active).as_bytes())
        } else {
            Ok(())
        }
    })?;
    call.out.verbatim(&text);
    Ok(())
}

/// Client libraries parse all of Redis's fields, so those with no meaning here are zero.
fn describe(id: u64, card: &Card, now: Uptime) -> String {
    let address = |address: Option<std::net::SocketAddr>| {
        address.map_or("?:0".into(), |address| address.to_string())
    };
    let [name, library_name, library_version] =
        [&card.name, &card.library_name, &card.library_version]
            .map(|label| String::from_utf8_lossy(label));
    format!(
        "id={id} addr={} laddr={} fd=0 name={name} age={} idle={} flags={} db={} sub=0 psub=0 ssub=0 multi={} qbuf=0 qbuf-free=0 \
         argv-mem=0 multi-mem=0 rbs=0 rbp=0 obl=0 oll=0 omem=0 tot-mem=0 events=r cmd={} user={} redir=-1 resp={} \
         lib-name={library_name} lib-ver={library_version}\n",
        address(card.addresses.peer),
        address(card.addresses.local),
        now.saturating_sub(card.opened) / 1000,
        now.saturating_sub(card.active) / 1000,
        if card.queued.is_some() { 'x' } else { 'N' },
        card.db,
        card.queued.map_or(-1, |queued| queued as i64),
        card.last_command,
        card.user,
        card.protocol as u8,
    )
}
