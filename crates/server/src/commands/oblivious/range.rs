//! `RANGE`.

use sealkv_engine::Direction;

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
    let (budget, now, mut count) = (visit.call.budget(), visit.call.keyspace.now(), 0);
    let mut rows = visit.gather(|table| {
        table.range(bounds, direction == Direction::Backward, (padding, budget), |entry| {
            count = most.min(count + usize::from(entry.is_live(now)));
            count == most
        })
    })?;
    visit.pad_for(padding.fit(count))?;
    visit.reply.array(if values { 2 * count } else { count });
    for entry in rows.entries().filter(|entry| entry.is_live(now)).take(count) {
        visit.reply.bulk(entry.key());
        if values {
            visit.reply.string(text(&entry));
        }
    }
    Ok(())
}
