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
/// The lines of a script's source that the scrollback gets.
const SOURCE_LINES: usize = 8;
const TITLE_ROWS: usize = 2;
/// The rows that one long line of a failure's output may take.
const ROWS_PER_LINE: usize = 6;

#[derive(Debug, Clone)]
pub struct Card {
    pub id: CallId,
    /// The tool's name. A command that the user typed has none.
    pub tool: Option<String>,
    pub preview: Preview,
    /// Whether another call made it, as a script does.
    pub is_nested: bool,
    /// Whether it has made a call of its own.
    pub is_parent: bool,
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
            is_nested: false,
            is_parent: false,
            started,
            live: Output::new(RUNNING_LINES),
            result: None,
        }
    }

    /// Roughly how much memory it holds.
    pub fn bytes(&self) -> usize {
        let result = self.result.as_ref();
        let shown = result.and_then(|result| match &result.view {
            Some(View::Diff(diff)) => Some(diff),
            _ => None,
        });
        let diffs: usize = shown
            .into_iter()
            .chain(&self.preview.diff)
            .map(diff::bytes)
            .sum();
        size_of::<Self>()
            + self.preview.subject.len()
            + self.preview.source.as_ref().map_or(0, String::len)
            + result.map_or(0, |result| result.text.len())
            + diffs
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
        let subject = &preview.subject[..preview.subject.floor_char_boundary(2000)];
        // The path of a diff hides nothing, like the diff itself.
        let subject = match preview.action {
            Action::Edit => &dsh_text::reveal(subject),
            _ => subject,
        };
        let mut title = Line::from(dsh_text::one_line(verb).bold());
        // A tool with no preview of its own gives its arguments.
        if !matches!(subject.trim(), "" | "{}") {
            title.push_span(format!(" {}", dsh_text::one_line(subject)));
        }
        title
    }

    fn own_title(&self) -> Line<'static> {
        Self::title(self.tool.as_deref(), &self.preview)
    }

    pub fn draw_running(&self, now: i64, width: usize) -> Vec<Line<'static>> {
        let time = format!("  {}", units::clock(now - self.started)).dim();
        let lead = self.lead(spinner(now).cyan(), width);
        let room = width.saturating_sub(lead.width() + time.width());
        let header = wrap::join(lead, wrap::join(wrap::clip(self.own_title(), room), time));
        let margin = self.lead("".into(), width);
        let output = self
            .live
            .lines()
            .map(|line| wrap::join(margin.clone(), line.clone().dim()));
        [header].into_iter().chain(output).collect()
    }

    /// The title and the source, above the calls that it makes.
    pub fn draw_opening(&self, detail: Detail, width: usize) -> Vec<Line<'static>> {
        let margin = self.lead("".into(), width);
        let source = self.source(detail, width.saturating_sub(margin.width()).max(2));
        let mut rows = wrap::hanging(self.lead("•".dim(), width), self.own_title(), width);
        rows.extend(
            source
                .into_iter()
                .map(|row| wrap::join(margin.clone(), row)),
        );
        rows
    }

    pub fn draw(&self, detail: Detail, width: usize) -> Vec<Line<'static>> {
        let Some(result) = &self.result else {
            return self.draw_running(self.started, width);
        };
        let margin = self.lead("".into(), width);
        let room = width.saturating_sub(margin.width()).max(2);
        let state = if result.failed() {
            "FAIL".red().bold()
        } else {
            "ok".green()
        };
        let title = self.own_title();
        let is_cut = title.width() > room * TITLE_ROWS || self.preview.subject.contains('\n');
        let header = self
            .facts(result)
            .into_iter()
            .fold(wrap::clip(title, room * TITLE_ROWS), |header, fact| {
                wrap::join(wrap::join(header, "  "), fact)
            });

        let mut body = Vec::new();
        if detail == Detail::Full && is_cut {
            body = verbatim(&self.preview.subject, room);
        }
        body.extend(self.source(detail, room));
        body.extend(self.body(result, detail, room));
        let mut rows = wrap::hanging(self.lead(state, width), header, width);
        rows.extend(body.into_iter().map(|row| wrap::join(margin.clone(), row)));
        rows
    }

    fn lead(&self, state: Span<'static>, width: usize) -> Line<'static> {
        let bar = if self.is_nested { "│ " } else { "" };
        wrap::join(lead(state, width), bar.dim())
    }

    /// In brief, each of the first lines gets one row, without the indentation that they share.
    fn source(&self, detail: Detail, width: usize) -> Vec<Line<'static>> {
        let source = self.preview.source.as_deref().unwrap_or_default();
        if detail == Detail::Full {
            return verbatim(source.trim_matches('\n'), width);
        }
        let mut lines = source.lines().filter(|line| !line.trim().is_empty());
        let shown = Vec::from_iter(lines.by_ref().take(SOURCE_LINES));
        let indent = |line: &&str| line.len() - line.trim_start_matches([' ', '\t']).len();
        let shared = shown.iter().map(indent).min().unwrap_or(0);
        let rows = shown.iter().map(|line| {
            let line = &line[shared..];
            let start = &line[..line.floor_char_boundary(width * 8)];
            wrap::clip(dsh_text::reveal(start), width)
        });
        let cut = match lines.count() {
            0 => None,
            more => Some(format!("… {} (ctrl+t)", units::count(more, "more line")).into()),
        };
        rows.chain(cut).map(Stylize::dim).collect()
    }

    /// What the header says after the title.
    fn facts(&self, result: &Finish) -> Vec<Line<'static>> {
        let mut facts = match &result.view {
            Some(View::Command {
                exit_code, trouble, ..
            }) => {
                let exit = exit_code
                    .filter(|code| *code != 0)
                    .map(|code| format!("exit {code}"));
                let causes = exit
                    .into_iter()
                    .chain(trouble.as_deref().map(dsh_text::one_line));
                causes.map(|cause| cause.red().into()).collect()
            }
            Some(View::Diff(change)) => vec![diff::counts(change.added, change.removed)],
            Some(View::Search { matches }) => vec![units::count(*matches, "match").dim().into()],
            None => Vec::new(),
        };
        let millis = result.at - self.started;
        if self.preview.action == Action::Execute || millis >= 1000 {
            facts.push(units::duration(millis).dim().into());
        }
        facts
    }

    fn body(&self, result: &Finish, detail: Detail, width: usize) -> Vec<Line<'static>> {
        let (text, failed) = (result.output(detail), result.failed());
        let whole_lines = |text, lines| tail(text, lines, ROWS_PER_LINE, detail, width);
        let is_command = self.preview.action == Action::Execute
            || matches!(result.view, Some(View::Command { .. }));
        match &result.view {
            Some(View::Diff(change)) if !failed => diff::changes(change, detail, width),
            _ if self.tool.is_none() => whole_lines(text, TYPED_LINES),
            // A tool's own error begins with its cause.
            None if failed => {
                let (cause, rest) = text.split_once('\n').unwrap_or((text, ""));
                [cause, rest]
                    .map(|part| whole_lines(part, FAILURE_LINES))
                    .concat()
            }
            _ if failed => whole_lines(text, FAILURE_LINES),
            _ if is_command || detail == Detail::Full => {
                let rows = tail(text, SUCCESS_LINES, 1, detail, width);
                rows.into_iter().map(Stylize::dim).collect()
            }
            _ => Vec::new(),
        }
    }
}

impl Finish {
    /// The text. In brief, a command's is left without the notes that were added for the model.
    fn output(&self, detail: Detail) -> &str {
        let mut text = self.text.trim_end();
        if let Some(View::Command { notes, .. }) = &self.view
            && detail != Detail::Full
        {
            for note in notes.iter().rev() {
                let rest = text.strip_suffix(note).or(text.strip_prefix(note));
                text = rest.map_or(text, |rest| rest.trim_matches('\n'));
            }
        }
        text
    }

    fn failed(&self) -> bool {
        let Some(View::Command {
            exit_code, trouble, ..
        }) = &self.view
        else {
            return self.is_error;
        };
        self.is_error || exit_code.is_some_and(|code| code != 0) || trouble.is_some()
    }
}

/// Reads and searches that followed one another, as one line.
pub fn glances(cards: &[Card], width: usize) -> Vec<Line<'static>> {
    let Some(first) = cards.first() else {
        return Vec::new();
    };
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
    wrap::hanging(first.lead("ok".green(), width), line, width)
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
