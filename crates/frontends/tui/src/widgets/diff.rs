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
    let digits = diff.hunks.last().map_or(0, last_number).to_string().len();
    let (deadline, limit) = (Instant::now() + PATIENCE, detail.limit(BRIEF_ROWS));
    let (mut rows, mut unshown) = (Vec::new(), diff.added + diff.removed);
    let rest = |count, why| {
        let lines = units::count(count, "more changed line");
        Line::from(format!("… {lines} {why}").dim())
    };
    for hunk in &diff.hunks {
        if !rows.is_empty() {
            rows.push(format!("{:>digits$}", "⋮").dim().into());
        }
        // A file whose every line ends in CRLF is ordinary; a change of ending is shown.
        let is_crlf = |text: &str| text.matches('\n').count() == text.matches("\r\n").count();
        let hides_returns = is_crlf(&hunk.old) && is_crlf(&hunk.new);
        let lines = TextDiff::configure()
            .deadline(deadline)
            .diff_lines(&hunk.old, &hunk.new);
        for change in lines.iter_all_inline_changes_deadline(Some(deadline)) {
            let number = match change.new_index() {
                Some(index) => hunk.new_start + index as u64,
                None => hunk.old_start + change.old_index().unwrap_or(0) as u64,
            };
            let (sign, text) = styled(change.tag(), change.values(), hides_returns);
            let lead = vec![format!("{number:>digits$} ").dim(), sign];
            rows.extend(wrap::fold_under(lead, &text, width));
            if rows.len() > limit {
                rows.truncate(limit);
                rows.push(rest(unshown, "(ctrl+t)"));
                return rows;
            }
            unshown = unshown.saturating_sub((change.tag() != ChangeTag::Equal).into());
        }
    }
    rows.extend((unshown > 0).then(|| rest(unshown, "not recorded")));
    rows
}

fn last_number(hunk: &Hunk) -> u64 {
    let end = |start: u64, text: &str| (start + text.lines().count() as u64).saturating_sub(1);
    end(hunk.old_start, &hunk.old).max(end(hunk.new_start, &hunk.new))
}

/// A line's sign and text. Each piece says whether it is one of the words that changed.
fn styled(
    tag: ChangeTag,
    pieces: &[(bool, &str)],
    hides_returns: bool,
) -> (Span<'static>, Line<'static>) {
    let (plain, red, green) = (Style::new(), Style::new().red(), Style::new().green());
    let (sign, style, word) = match tag {
        ChangeTag::Equal => ("  ", plain.dim(), plain.dim()),
        ChangeTag::Delete => ("- ", red.on_red(), red.on_light_red()),
        ChangeTag::Insert => ("+ ", green.on_green(), green.on_light_green()),
    };
    let span = |&(changed, text): &(bool, &str)| {
        let text = text.trim_end_matches('\n');
        let text = text
            .strip_suffix('\r')
            .filter(|_| hides_returns)
            .unwrap_or(text);
        let style = if changed { word.reversed() } else { style };
        Span::styled(dsh_text::reveal(text), style)
    };
    (Span::styled(sign, style), pieces.iter().map(span).collect())
}

#[test]
fn what_is_cut_is_counted_and_only_a_changed_line_ending_shows() {
    let hunk = |start, old: &str, new: &str| Hunk {
        old_start: start,
        new_start: start,
        old: old.into(),
        new: new.into(),
    };
    let draw = |added, hunks, detail| {
        let diff = FileDiff {
            path: "a".into(),
            added,
            removed: 2,
            hunks,
        };
        Vec::from_iter(file(&diff, detail, 40).iter().map(wrap::text_of))
    };
    let hunks = vec![hunk(1, "a\r\n", "b\r\n"), hunk(10, "c\n", "c\r\n")];
    let expected =
        "a  +5 -2| 1 - a| 1 + b| ⋮|10 - c|10 + c<U+000D>|… 3 more changed lines not recorded";
    assert_eq!(draw(5, hunks, Detail::Brief).join("|"), expected);
    let long = || vec![hunk(1, "a\nb\n", &"x\n".repeat(50))];
    assert_eq!(
        draw(50, long(), Detail::Brief)[41..],
        ["… 12 more changed lines (ctrl+t)"]
    );
    assert_eq!(draw(50, long(), Detail::Full).len(), 53);
}
