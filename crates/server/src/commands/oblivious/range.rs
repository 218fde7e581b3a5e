//! `RANGE`.

use sealkv_engine::Direction;
use sealkv_engine::oram::Entry;

use super::{Visit, text};
use crate::commands::listing::range_options;
use crate::commands::prelude::*;
use crate::commands::sorted_sets::lex_bounds;

pub(super) fn range(visit: &mut Visit<'_, '_, '_>) -> Outcome {
    let (args, padding, db) = (visit.args, visit.padding, visit.call.state.db);
    let (direction, most, values) = range_options(args)?;
    let Some(bounds) = lex_bounds(args.at(1), args.at(2))? else {
        visit.reply.array(0);
        return Ok(());
    };
    if !visit.shape.ranges {
        return Err(
            format!("ERR RANGE needs ranges = true under [databases.{db}] in the policy").into()
        );
    }
    let (budget, now, user) =
        (visit.call.budget(), visit.call.keyspace.now(), visit.call.state.login.clone());
    let access = if values { Read } else { Any };
    let is_shown = |entry: &Entry<'_>| {
        entry.is_live(now)
            && user.as_ref().is_some_and(|it| it.user.may_access(entry.key(), access))
    };
    let mut count = 0;
    visit.call.keyspace.open_oblivious(db)?;
    let rows = visit.call.keyspace.read_oblivious(db, |table| {
        table.range(bounds, direction == Direction::Backward, (padding, budget), |entry| {
            count = most.min(count + usize::from(is_shown(entry)));
            count == most
        })
    });
    visit.note_accesses(padding.fit(count));
    let mut rows = rows?;
    visit.pad_for(padding.fit(count))?;
    visit.reply.array(if values { 2 * count } else { count });
    for entry in rows.iter_mut().flat_map(|rows| rows.entries()).filter(is_shown).take(count) {
        visit.reply.bulk(entry.key());
        if values {
            visit.reply.string(text(&entry));
        }
    }
    Ok(())
}
