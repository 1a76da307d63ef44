//! A tool call: a header with its state, subject and duration, and the part of its result that matters.

use dsh_llm::CallId;
use dsh_tools::{Action, Preview, View};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

use super::{Detail, diff, spinner};
use crate::text::output::Output;
use crate::text::{units, wrap};

/// Lines of output shown while a call runs, after it succeeded and after it failed.
const RUNNING_LINES: usize = 5;
const SUCCESS_LINES: usize = 3;
const FAILURE_LINES: usize = 10;
/// A command that the user typed was run for its output.
const TYPED_LINES: usize = 40;
const HEADER_ROWS: usize = 3;
/// The rows that one long line of a failure's output may take.
const ROWS_PER_LINE: usize = 6;

#[derive(Debug, Clone)]
pub struct Card {
    pub id: CallId,
    /// The tool's name. A command that the user typed has none.
    pub tool: Option<String>,
    pub preview: Preview,
    pub started: i64,
    pub live: Output,
    pub result: Option<Finish>,
}

#[derive(Debug, Clone)]
pub struct Finish {
    pub at: i64,
    pub text: String,
    pub view: Option<View>,
    pub is_error: bool,
}

impl Card {
    pub fn new(id: CallId, tool: Option<String>, preview: Preview, started: i64) -> Self {
        Self {
            id,
            tool,
            preview,
            started,
            live: Output::new(RUNNING_LINES),
            result: None,
        }
    }

    /// Whether it only looked at something, and may share a line with others that did.
    pub fn is_glance(&self) -> bool {
        matches!(self.preview.action, Action::Read | Action::Search)
            && self.result.as_ref().is_some_and(|result| !result.failed())
    }

    /// The tool and what it works on.
    pub fn title(tool: Option<&str>, preview: &Preview) -> Line<'static> {
        let verb = tool
            .filter(|_| preview.action != Action::Execute)
            .unwrap_or("$");
        let subject =
            dsh_text::one_line(&preview.subject[..preview.subject.floor_char_boundary(2000)]);
        Line::from(vec![
            dsh_text::one_line(verb).bold(),
            " ".into(),
            subject.into(),
        ])
    }

    pub fn draw_running(&self, now: i64, width: usize) -> Vec<Line<'static>> {
        let time = format!("  {}", units::clock(now - self.started)).dim();
        let lead = lead(spinner(now).cyan(), width);
        let title = wrap::clip(
            Self::title(self.tool.as_deref(), &self.preview),
            width.saturating_sub(lead.width() + time.width()),
        );
        let mut rows = vec![wrap::join(lead, wrap::join(title, time))];
        rows.extend(
            self.live
                .lines()
                .map(|line| wrap::join(margin(width), line.clone().dim())),
        );
        rows
    }

    pub fn draw(&self, detail: Detail, width: usize) -> Vec<Line<'static>> {
        let Some(result) = &self.result else {
            return self.draw_running(self.started, width);
        };
        let failed = result.failed();
        let room = width.saturating_sub(margin(width).len()).max(2);
        let mut facts = Line::default();
        let mut fact =
            |fact: Line<'static>| facts = wrap::join(wrap::join(facts.clone(), "  "), fact);
        match &result.view {
            Some(View::Command { exit_code, trouble }) => {
                exit_code
                    .iter()
                    .filter(|code| **code != 0)
                    .for_each(|code| fact(format!("exit {code}").red().into()));
                trouble
                    .iter()
                    .for_each(|trouble| fact(dsh_text::one_line(trouble).red().into()));
            }
            Some(View::Diff(change)) => fact(diff::counts(change.added, change.removed)),
            Some(View::Search { matches }) => fact(units::count(*matches, "match").dim().into()),
            None => {}
        }
        if self.preview.action == Action::Execute || result.at - self.started >= 1000 {
            fact(units::duration(result.at - self.started).dim().into());
        }

        let title = Self::title(self.tool.as_deref(), &self.preview);
        let is_long = title.width() > room * (HEADER_ROWS - 1);
        let title = wrap::join(wrap::clip(title, room * (HEADER_ROWS - 1)), facts);
        let mut rows = wrap::hanging(
            lead(
                if failed {
                    "FAIL".red().bold()
                } else {
                    "ok".green()
                },
                width,
            ),
            title,
            width,
        );

        let mut body = Vec::new();
        if detail == Detail::Full && (is_long || self.preview.subject.contains('\n')) {
            body = verbatim(&self.preview.subject, room);
        }
        let text = result.output();
        body.extend(match &result.view {
            Some(View::Diff(change)) if !failed => diff::changes(change, detail, room),
            _ if self.tool.is_none() => tail(text, TYPED_LINES, ROWS_PER_LINE, detail, room),
            // A tool's own error begins with its cause.
            None if failed => {
                let (cause, rest) = text.split_once('\n').unwrap_or((text, ""));
                [cause, rest]
                    .into_iter()
                    .flat_map(|part| tail(part, FAILURE_LINES, ROWS_PER_LINE, detail, room))
                    .collect()
            }
            _ if failed => tail(text, FAILURE_LINES, ROWS_PER_LINE, detail, room),
            view if detail == Detail::Full
                || matches!(view, Some(View::Command { .. }))
                || self.preview.action == Action::Execute =>
            {
                tail(text, SUCCESS_LINES, 1, detail, room)
                    .into_iter()
                    .map(Stylize::dim)
                    .collect()
            }
            _ => Vec::new(),
        });
        rows.extend(body.into_iter().map(|row| wrap::join(margin(width), row)));
        rows
    }
}

impl Finish {
    /// The text, without a last line that only repeats the header.
    fn output(&self) -> &str {
        let text = self.text.trim_end();
        match &self.view {
            Some(View::Command {
                exit_code: Some(code),
                ..
            }) => text
                .strip_suffix(&format!("[exit code: {code}]"))
                .unwrap_or(text),
            _ => text,
        }
    }

    fn failed(&self) -> bool {
        self.is_error
            || matches!(&self.view, Some(View::Command { exit_code, trouble }) if exit_code.unwrap_or(0) != 0 || trouble.is_some())
    }
}

/// Reads and searches that followed one another, as one line.
pub fn glances(cards: &[Card], width: usize) -> Vec<Line<'static>> {
    let mut line = Line::default();
    for run in cards.chunk_by(|one, next| one.tool == next.tool) {
        let subject = |card: &Card| {
            let subject =
                wrap::text_of(&wrap::clip(dsh_text::one_line(&card.preview.subject), 200));
            match card.result.as_ref().and_then(|result| result.view.as_ref()) {
                Some(View::Search { matches }) => format!("{subject} ({matches})"),
                _ => subject,
            }
        };
        let mut subjects: Vec<_> = run.iter().map(subject).collect();
        subjects.dedup();
        if !line.spans.is_empty() {
            line.push_span(" · ".dim());
        }
        line.push_span(dsh_text::one_line(run[0].tool.as_deref().unwrap_or_default()).bold());
        line.push_span(format!(" {}", subjects.join(", ")));
    }
    wrap::hanging(lead("ok".green(), width), line, width)
}

/// Text with nothing dropped and nothing hidden.
pub fn verbatim(text: &str, width: usize) -> Vec<Line<'static>> {
    dsh_text::reveal(text)
        .lines()
        .flat_map(|line| wrap::fold(&line.to_owned().into(), width))
        .collect()
}

/// The end of some output, with a count of what was cut.
fn tail(
    text: &str,
    lines: usize,
    rows_per_line: usize,
    detail: Detail,
    width: usize,
) -> Vec<Line<'static>> {
    let output = Output::of(text, detail.limit(lines));
    let cut = (output.dropped() > 0).then(|| {
        format!(
            "… {} (ctrl+t)",
            units::count(output.dropped(), "earlier line")
        )
        .dim()
        .into()
    });
    let room = detail.limit(rows_per_line).saturating_mul(width);
    cut.into_iter()
        .chain(
            output
                .lines()
                .flat_map(|line| wrap::hanging("", wrap::clip(line.clone(), room), width)),
        )
        .collect()
}

/// What stands before a card's body. A narrow window gets less.
pub fn margin(width: usize) -> &'static str {
    if width < 60 { "     " } else { "        " }
}

/// A state, filling the margin.
pub fn lead(state: Span<'static>, width: usize) -> Line<'static> {
    let before = if width < 60 { "" } else { "  " };
    let after = margin(width)
        .len()
        .saturating_sub(before.len() + state.width());
    Line::from(vec![before.into(), state, " ".repeat(after).into()])
}
