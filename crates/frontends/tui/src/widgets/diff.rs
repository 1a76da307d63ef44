//! Diffs with line numbers, signs and the changed words picked out.

use std::time::{Duration, Instant};

use dsh_session::{FileDiff, Hunk};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use similar::{ChangeTag, TextDiff};

use super::Detail;
use crate::text::{units, wrap};

/// The rows of a diff that the scrollback gets.
const BRIEF_ROWS: usize = 40;
/// After this long, lines are matched up more coarsely.
const PATIENCE: Duration = Duration::from_millis(50);

/// The size of a diff's text.
pub fn bytes(diff: &FileDiff) -> usize {
    diff.hunks
        .iter()
        .map(|hunk| hunk.old.len() + hunk.new.len())
        .sum()
}

/// `+41 -9`
pub fn counts(added: u64, removed: u64) -> Line<'static> {
    Line::from(vec![
        format!("+{added}").green(),
        " ".into(),
        format!("-{removed}").red(),
    ])
}

/// A file's path and counts, then its changes.
pub fn file(diff: &FileDiff, detail: Detail, width: usize) -> Vec<Line<'static>> {
    let path = format!(
        "{}  ",
        dsh_text::reveal(&diff.path).replace('\n', "<U+000A>")
    )
    .bold();
    let mut rows = wrap::hanging(
        "",
        wrap::join(path, counts(diff.added, diff.removed)),
        width,
    );
    rows.extend(changes(diff, detail, width));
    rows
}

pub fn changes(diff: &FileDiff, detail: Detail, width: usize) -> Vec<Line<'static>> {
    let last_number = |hunk: &Hunk| {
        (hunk.old_start + hunk.old.lines().count() as u64)
            .max(hunk.new_start + hunk.new.lines().count() as u64)
    };
    let digits = diff
        .hunks
        .last()
        .map_or(0, last_number)
        .saturating_sub(1)
        .to_string()
        .len();
    let deadline = Instant::now() + PATIENCE;
    let (mut rows, mut shown) = (Vec::new(), 0);
    let limit = detail.limit(BRIEF_ROWS);
    'hunks: for hunk in &diff.hunks {
        if !rows.is_empty() {
            rows.push(format!("{:>digits$}", "⋮").dim().into());
        }
        // A file whose every line ends in CRLF is ordinary; a change of ending is shown.
        let crlf = [&hunk.old, &hunk.new]
            .iter()
            .all(|text| text.matches('\n').count() == text.matches("\r\n").count());
        let lines = TextDiff::configure()
            .deadline(deadline)
            .diff_lines(&hunk.old, &hunk.new);
        for change in lines.iter_all_inline_changes_deadline(Some(deadline)) {
            let plain = Style::new();
            let (sign, style, word) = match change.tag() {
                ChangeTag::Equal => (' ', plain.dim(), plain.dim()),
                ChangeTag::Delete => ('-', plain.red().on_red(), plain.red().on_light_red()),
                ChangeTag::Insert => (
                    '+',
                    plain.green().on_green(),
                    plain.green().on_light_green(),
                ),
            };
            let number = match change.new_index() {
                Some(index) => hunk.new_start + index as u64,
                None => hunk.old_start + change.old_index().unwrap_or(0) as u64,
            };
            let span = |(changed, text): &(bool, &str)| {
                let text = text.trim_end_matches('\n');
                let text = if crlf {
                    text.strip_suffix('\r').unwrap_or(text)
                } else {
                    text
                };
                Span::styled(
                    dsh_text::reveal(text),
                    if *changed { word.reversed() } else { style },
                )
            };
            let lead = vec![
                format!("{number:>digits$} ").dim(),
                Span::styled(format!("{sign} "), style),
            ];
            rows.extend(wrap::fold_under(
                lead,
                &change.values().iter().map(span).collect(),
                width,
            ));
            if rows.len() > limit {
                rows.truncate(limit);
                rows.push(
                    format!(
                        "… {} (ctrl+t)",
                        units::count(
                            (diff.added + diff.removed).saturating_sub(shown),
                            "more changed line"
                        )
                    )
                    .dim()
                    .into(),
                );
                shown = u64::MAX;
                break 'hunks;
            }
            shown += u64::from(change.tag() != ChangeTag::Equal);
        }
    }
    if let missing @ 1.. = (diff.added + diff.removed).saturating_sub(shown) {
        rows.push(
            format!(
                "… {} not recorded",
                units::count(missing, "more changed line")
            )
            .dim()
            .into(),
        );
    }
    rows
}
