//! A table as groups of horizontal bars, each labelled with its figure.

use crate::summary::round;
use crate::{Row, Table};

/// Colours that stay apart for colour-blind readers.
const COLOURS: [&str; 6] = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"];
const WIDTH: usize = 900;
const MARGIN: usize = 10;
/// Where the bars start, and the length of the longest.
const AXIS: usize = 290;
const LONGEST: f64 = 530.0;
const LINE: usize = 16;
/// How many characters of a title fit on a line.
const TITLE_LEN: usize = 125;

pub(crate) fn svg(table: &Table) -> String {
    let bars = |row: &Row| -> Vec<(f64, Option<f64>)> {
        if table.plots_ratios {
            let targets = row.targets.iter().map(|target| Some(target.bound()));
            table.ratios_of(row).zip(targets.chain(std::iter::repeat(None))).collect()
        } else {
            row.values.iter().map(|value| (value.median, None)).collect()
        }
    };
    let ends = table.rows.iter().flat_map(bars).map(|(bar, target)| bar.max(target.unwrap_or(0.0)));
    let scale = LONGEST / ends.fold(f64::MIN_POSITIVE, f64::max);
    let place = |value: f64| AXIS + (value * scale) as usize;

    let (mut body, mut top) = (String::new(), MARGIN);
    for line in wrap(&table.title) {
        body += &text(MARGIN, top, "start", &line);
        top += LINE;
    }
    top += MARGIN;
    for (name, colour) in legend(table).iter().zip(COLOURS.iter().cycle()) {
        body += &rectangle("key", AXIS, top, LINE, colour);
        body += &text(AXIS + LINE + MARGIN / 2, top, "start", name);
        top += LINE;
    }
    for row in &table.rows {
        let bars = bars(row);
        top += MARGIN;
        body +=
            &text(AXIS - MARGIN, top + bars.len().saturating_sub(1) * LINE / 2, "end", &row.work);
        for (&(value, target), colour) in bars.iter().zip(COLOURS.iter().cycle()) {
            body += &rectangle("bar", AXIS, top, place(value) - AXIS, colour);
            body.extend(target.map(|it| rectangle("target", place(it) - 1, top, 2, "black")));
            // Beside a mark, the figure would read as the target.
            let end = if table.plots_ratios { WIDTH - 5 * MARGIN } else { place(value) };
            body += &text(end + MARGIN / 2, top, "start", &round(value));
            top += LINE;
        }
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{}' \
         font-family='sans-serif' font-size='12'>\n\
         <rect width='100%' height='100%' fill='white'/>\n{body}</svg>\n",
        top + MARGIN
    )
}

fn legend(table: &Table) -> Vec<String> {
    if !table.plots_ratios {
        return table.subjects.iter().map(|name| format!("{name}, {}", table.unit)).collect();
    }
    let has_targets = table.rows.iter().any(|row| !row.targets.is_empty());
    let note = if has_targets { ", with its target in black" } else { "" };
    table.ratio_names().into_iter().map(|name| name + note).collect()
}

fn wrap(title: &str) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in title.split_inclusive(' ') {
        match lines.last_mut().filter(|line| line.len() + word.len() <= TITLE_LEN) {
            Some(line) => *line += word,
            None => lines.push(word.into()),
        }
    }
    lines
}

fn rectangle(class: &str, left: usize, top: usize, width: usize, colour: &str) -> String {
    let size = format!("width='{width}' height='{}'", LINE - 2);
    format!("<rect class='{class}' x='{left}' y='{top}' {size} fill='{colour}'/>\n")
}

fn text(x: usize, top: usize, anchor: &str, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;");
    format!("<text x='{x}' y='{}' text-anchor='{anchor}'>{words}</text>\n", top + LINE - 5)
}
