//! `FUNCTION`: loading, listing and removing libraries.
//!
//! A function runs with the rights of whoever calls it, and its source can hold secrets. So only a
//! user with every right may change libraries, or read their source.

use sealkv_authority::glob::Effort;
use sealkv_commands::Output;
use sealkv_commands::arguments::has_flush_mode;
use sealkv_rdb::{Error as RdbError, Payload, Writer};

use super::catalog::{self, Catalog, LoadedLibrary};
use crate::handlers::prelude::*;
use crate::limits::{LABEL_LEN, MOST_LIBRARIES};

pub(super) fn load(cx: &mut Context<'_, '_>) -> Outcome {
    let last = cx.args.len() - 1;
    if let Some(option) = cx.args.from(2).take(last - 2).find(|it| Word::of(it).get() != b"replace")
    {
        return Err(quoting("ERR Unknown option given: ", option, ""));
    }
    let (mut catalog, loaded) = (copy(cx)?, LoadedLibrary::new(cx, cx.args.at(last))?);
    cx.out.bulk(loaded.library.name.as_bytes());
    catalog.add(loaded, last > 2)?;
    cx.out.check()?;
    catalog.save(cx)
}

pub(super) fn delete(cx: &mut Context<'_, '_>) -> Outcome {
    let (mut catalog, name) = (copy(cx)?, cx.args.at(2));
    match str::from_utf8(name).ok().and_then(|name| catalog.loaded.remove(name)) {
        Some(_) => catalog.save(cx).map(|()| cx.out.ok()),
        None if catalog.is_pinned(name) => Err(catalog::pinned(name)),
        None => Err(Failure::Fixed("ERR Library not found")),
    }
}

pub(super) fn flush(cx: &mut Context<'_, '_>) -> Outcome {
    if cx.args.len() > 3 {
        return Err(bad_subcommand(cx.args));
    } else if !has_flush_mode(cx.args, 2) {
        return Err(Failure::Fixed("ERR FUNCTION FLUSH only supports SYNC|ASYNC option"));
    }
    require_every_right(cx)?;
    catalog::clear(cx).map(|()| cx.out.ok())
}

pub(super) fn list(cx: &mut Context<'_, '_>) -> Outcome {
    let (mut with_code, mut pattern, mut args) = (false, None, cx.args.from(2));
    while let Some(option) = args.next() {
        match Word::of(option).get() {
            b"withcode" if !with_code => with_code = true,
            b"libraryname" if pattern.is_none() => {
                let missing = Failure::Fixed("ERR library name argument was not given");
                let given = args.next().ok_or(missing)?;
                pattern = Some(given[..given.len().min(4 * LABEL_LEN)].to_ascii_lowercase());
            }
            _ => return Err(quoting("ERR Unknown argument ", option, "")),
        }
    }
    let (catalog, mut effort, mut count) = (catalog::open(cx)?, Effort::default(), 0);
    cx.out.leave_gap();
    for loaded in catalog.libraries() {
        let name = loaded.library.name.to_ascii_lowercase();
        if effort.matches(pattern.as_deref().unwrap_or(b"*"), name.as_bytes())? {
            if with_code {
                require_every_right(cx)?;
            }
            describe(cx.out, loaded, with_code);
            count += 1;
        }
    }
    cx.out.fill_gap(sealkv_resp::Header::array(count));
    Ok(())
}

fn describe(
    out: &mut Output,
    LoadedLibrary { library, code, .. }: &LoadedLibrary,
    with_code: bool,
) {
    out.map(3 + usize::from(with_code));
    out.bulks(["library_name", &library.name, "engine", "LUA", "functions"]);
    out.array(library.functions.len());
    for function in &library.functions {
        out.map(3);
        out.bulks(["name", &function.name, "description"]);
        out.optional_bulk(function.description.as_deref());
        out.bulk(b"flags");
        out.set(function.flags.names().count());
        function.flags.names().for_each(|name| out.status(name));
    }
    if with_code {
        out.bulk(b"library_code");
        out.bulk(&code.text);
    }
}

pub(super) fn stats(cx: &mut Context<'_, '_>) -> Outcome {
    let (catalog, out) = (catalog::open(cx)?, &mut *cx.out);
    out.map(2);
    out.bulk(b"running_script");
    out.null();
    out.bulk(b"engines");
    out.map(1);
    out.bulk(b"LUA");
    out.map(2);
    out.bulk(b"libraries_count");
    out.count(catalog.libraries().count());
    out.bulk(b"functions_count");
    out.count(catalog.libraries().map(|loaded| loaded.library.functions.len()).sum());
    Ok(())
}

/// Pinned libraries are left out, since they could not be restored.
pub(super) fn dump(cx: &mut Context<'_, '_>) -> Outcome {
    require_every_right(cx)?;
    let mut writer = Writer::new(cx.budget(), None);
    catalog::open(cx)?.loaded.values().for_each(|loaded| writer.library(&loaded.code.text));
    cx.out.bulk(&writer.finish()?);
    Ok(())
}

pub(super) fn restore(cx: &mut Context<'_, '_>) -> Outcome {
    let (flushes, replaces) = match cx.args.get(3).map(Word::of).as_ref().map(Word::get) {
        _ if cx.args.len() > 4 => return Err(bad_subcommand(cx.args)),
        None | Some(b"append") => (false, false),
        Some(b"replace") => (false, true),
        Some(b"flush") => (true, false),
        Some(_) => {
            return Err(Failure::Fixed(
                "ERR Wrong restore policy given, value should be either FLUSH, APPEND or REPLACE.",
            ));
        }
    };
    let mut rest = Payload::open(cx.args.at(2), cx.budget()).ok_or(BAD_CHECKSUM)?;
    let mut catalog = copy(cx)?;
    if flushes {
        catalog.forget_loaded();
    }
    for _ in 0..MOST_LIBRARIES {
        if rest.is_empty() {
            break;
        }
        let text = rest.read_library().map_err(|error| match error {
            RdbError::Unknown(_) => Failure::Fixed("ERR given type is not a function"),
            RdbError::Damaged | RdbError::Short => Failure::Fixed("ERR can not read data type"),
            other => other.into(),
        })?;
        refuse_if(text.len() > sealkv_resp::MAX_VALUE_LEN, VALUE_TOO_LONG)?;
        let loaded = LoadedLibrary::new(cx, &text)?;
        if !replaces && catalog.loaded.contains_key(&loaded.library.name) {
            return Err(quoting("ERR Library ", loaded.library.name.as_bytes(), " already exists"));
        }
        catalog.add(loaded, true)?;
    }
    if !rest.is_empty() {
        return Err(catalog::too_many());
    }
    catalog.save(cx).map(|()| cx.out.ok())
}

/// Changes are made to a copy, so that a command that fails leaves none.
fn copy(cx: &mut Context<'_, '_>) -> Outcome<Catalog> {
    require_every_right(cx)?;
    Ok(Catalog::clone(&*catalog::open(cx)?))
}

fn require_every_right(cx: &Context<'_, '_>) -> Outcome {
    cx.state.user()?.has_every_right().then_some(()).ok_or(Failure::Fixed(
        "NOPERM libraries are shared by all users, so changing them or reading their source needs ~* &* +@all in every database",
    ))
}
