//! Markdown tables: columns if they fit, `header: value` records if they do not.

use ratatui::style::Stylize;
use ratatui::text::Line;

use super::{inline, wrap};

const GAP: usize = 2;

/// Whether this is the `|---|:-:|` line that makes the line above it a header.
pub fn is_divider(line: &str) -> bool {
    line.contains('|') && line.contains('-') && line.chars().all(|c| "|-: \t".contains(c))
}

/// `lines` are the header, the divider and the body.
pub fn render(lines: &[String], width: usize) -> Vec<Line<'static>> {
    let [header, divider, body @ ..] = lines else {
        return Vec::new();
    };
    let parse = |line: &String| {
        cells(line)
            .iter()
            .map(|cell| inline::render(cell))
            .collect::<Vec<_>>()
    };
    let header: Vec<_> = parse(header).into_iter().map(Stylize::bold).collect();
    let body: Vec<_> = body.iter().map(parse).collect();

    let mut widths = Vec::new();
    for row in body.iter().chain([&header]) {
        widths.resize(widths.len().max(row.len()), 0);
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.width().max(*width);
        }
    }
    if widths.iter().map(|width| width + GAP).sum::<usize>() > width + GAP && !body.is_empty() {
        return records(&header, body, width);
    }

    let to_right: Vec<_> = cells(divider)
        .iter()
        .map(|cell| cell.ends_with(':') && !cell.starts_with(':'))
        .collect();
    let columns = |cells: Vec<Line<'static>>| {
        let (mut row, mut owed) = (Line::default(), 0);
        for (column, cell) in cells.into_iter().enumerate() {
            let spare = widths[column] - cell.width();
            let before = if to_right.get(column) == Some(&true) {
                spare
            } else {
                0
            };
            row = wrap::join(row, wrap::join(" ".repeat(owed + before), cell));
            owed = spare - before + GAP;
        }
        row
    };
    let rules = widths
        .iter()
        .map(|width| "─".repeat(*width).dim().into())
        .collect();
    [header, rules]
        .into_iter()
        .chain(body)
        .map(columns)
        .collect()
}

fn records(
    header: &[Line<'static>],
    body: Vec<Vec<Line<'static>>>,
    width: usize,
) -> Vec<Line<'static>> {
    let mut rows = Vec::new();
    for record in body {
        if !rows.is_empty() {
            rows.push(Line::default());
        }
        for (column, value) in record.into_iter().enumerate() {
            let name = header.get(column).filter(|name| name.width() > 0);
            let name = name
                .map(|name| wrap::join(name.clone(), ": "))
                .unwrap_or_default();
            rows.extend(if name.width() <= width / 2 {
                wrap::hanging(name, value, width)
            } else {
                wrap::hanging("", wrap::join(name, value), width)
            });
        }
    }
    rows
}

fn cells(line: &str) -> Vec<String> {
    // Filtered text has no NUL, so it can stand for an escaped bar.
    let line = line.trim().replace("\\|", "\0");
    let line = line.strip_prefix('|').unwrap_or(&line);
    let line = line.strip_suffix('|').unwrap_or(line);
    line.split('|')
        .map(|cell| cell.trim().replace('\0', "|"))
        .collect()
}
