//! One finished thing in the transcript.

use dsh_plan::{Progress, Todo};
use dsh_session::FileDiff;
use ratatui::style::Stylize;
use ratatui::text::Line;

use super::approval::Proposal;
use super::card::{self, Card};
use super::{Detail, diff};
use crate::text::{markdown, units, wrap};

/// The rows of a long message that the scrollback gets.
const SAID_ROWS: usize = 20;
/// A table's second column is wrapped only if it is this wide.
const TABLE_CELLS: usize = 30;

/// Text is kept as it came, and filtered when it is drawn.
#[derive(Debug, Clone)]
pub enum Item {
    /// What the user sent.
    Said(String),
    /// The model's streamed markdown.
    Reply(String),
    /// Markdown from elsewhere, such as a plan.
    Document(String),
    Thought {
        text: String,
        millis: i64,
    },
    Card(Box<Card>),
    /// Reads and searches that followed one another.
    Glances(Vec<Card>),
    /// A running call, above the calls that it makes.
    Opening(Box<Card>),
    Todos {
        todos: Vec<Todo>,
        /// Whether it has other items than the list before. If not, only the viewer shows it.
        is_new: bool,
    },
    Note(Tone, String),
    Diffs(Vec<FileDiff>),
    /// The end of a goal's round, or the start of a session.
    Rule(Line<'static>),
    /// Names and what they mean, in two columns.
    Table(Vec<(String, String)>),
    Proposal(Box<Proposal>),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Tone {
    Plain,
    Quiet,
    Good,
    Warning,
    Error,
}

impl Item {
    /// Roughly how much memory it holds.
    pub fn bytes(&self) -> usize {
        let held = match self {
            Self::Said(text)
            | Self::Reply(text)
            | Self::Document(text)
            | Self::Note(_, text)
            | Self::Thought { text, .. } => text.len(),
            Self::Card(card) | Self::Opening(card) => card.bytes(),
            Self::Glances(cards) => cards.iter().map(Card::bytes).sum(),
            Self::Diffs(diffs) => diffs.iter().map(diff::bytes).sum(),
            Self::Todos { .. } | Self::Rule(_) | Self::Table(_) | Self::Proposal(_) => 1 << 10,
        };
        size_of::<Self>() + held
    }

    pub fn note(tone: Tone, text: impl Into<String>) -> Self {
        Self::Note(tone, text.into())
    }

    /// Whether it is a step of the work. Those follow one another with no blank row.
    pub fn is_step(&self) -> bool {
        matches!(
            self,
            Self::Thought { .. }
                | Self::Card(_)
                | Self::Glances(_)
                | Self::Opening(_)
                | Self::Todos { .. }
                | Self::Note(Tone::Quiet, _)
        )
    }

    pub fn draw(&self, detail: Detail, width: usize) -> Vec<Line<'static>> {
        match self {
            Self::Said(text) => said(text, detail, width),
            Self::Reply(text) | Self::Document(text) => {
                markdown::render(&dsh_text::clean(text), width)
            }
            Self::Thought { text, millis } => {
                let mut rows = vec![wrap::join(
                    card::lead("".into(), width),
                    format!("thought for {}", units::clock(*millis.max(&1000)))
                        .dim()
                        .italic(),
                )];
                if detail == Detail::Full {
                    rows.extend(wrap::paragraph(
                        card::margin(width),
                        dsh_text::clean(text.trim()).dim(),
                        width,
                    ));
                }
                rows
            }
            Self::Card(card) => card.draw(detail, width),
            Self::Glances(cards) if detail == Detail::Brief => card::glances(cards, width),
            Self::Glances(cards) => cards
                .iter()
                .flat_map(|card| card.draw(detail, width))
                .collect(),
            Self::Note(tone, text) => note(*tone, dsh_text::clean(text.trim_end()), width),
            Self::Diffs(diffs) => diffs
                .iter()
                .map(|file| diff::file(file, detail, width))
                .collect::<Vec<_>>()
                .join(&Line::default()),
            // Its end, which has a round's cost, must not be cut off.
            Self::Rule(label) if label.width() + 4 > width => {
                wrap::hanging("── ".dim(), label.clone(), width)
            }
            Self::Rule(label) => vec![wrap::rule(label.clone(), width)],
            Self::Table(rows) => table(rows, width),
            Self::Todos { is_new: false, .. } if detail == Detail::Brief => Vec::new(),
            Self::Todos { todos, .. } => todos.iter().flat_map(|it| todo(it, width)).collect(),
            Self::Opening(card) => card.draw_opening(detail, width),
            Self::Proposal(proposal) => proposal.draw(width),
        }
    }
}

fn note(tone: Tone, text: String, width: usize) -> Vec<Line<'static>> {
    match tone {
        Tone::Plain => wrap::paragraph("", text.into(), width),
        Tone::Quiet => wrap::paragraph(card::lead("•".dim(), width), text.dim(), width),
        Tone::Good => {
            let (news, rest) = text.split_once('\n').unwrap_or((&text, ""));
            let parts = [news.green().bold(), rest.into()];
            parts.map(|part| wrap::paragraph("", part, width)).concat()
        }
        Tone::Warning => wrap::paragraph("! ".yellow().bold(), text.yellow(), width),
        Tone::Error => wrap::paragraph("error: ".red().bold(), text.into(), width),
    }
}

/// A meaning stands beside its name, or below it if there is too little room beside it.
fn table(rows: &[(String, String)], width: usize) -> Vec<Line<'static>> {
    let names = rows.iter().map(|(name, _)| name.chars().count());
    let column = names
        .filter(|length| *length <= width * 2 / 5)
        .max()
        .unwrap_or(0);
    let room = width.saturating_sub(column + 2);
    let row = |(name, meaning): &(String, String)| {
        let (name, meaning) = (dsh_text::one_line(name), dsh_text::one_line(meaning));
        let is_cramped = room < TABLE_CELLS;
        if name.chars().count() <= column && !(is_cramped && meaning.chars().count() > room) {
            return wrap::hanging(format!("{name:column$}  ").cyan(), meaning, width);
        }
        let indent = " ".repeat(if is_cramped { 2 } else { column + 2 });
        [
            wrap::hanging("", name.cyan(), width),
            wrap::hanging(indent, meaning, width),
        ]
        .concat()
    };
    rows.iter().flat_map(row).collect()
}

fn todo(todo: &Todo, width: usize) -> Vec<Line<'static>> {
    let content = dsh_text::one_line(&todo.content);
    let (mark, content) = match todo.status {
        Progress::Pending => ("[ ] ".dim(), content.into()),
        Progress::InProgress => ("[>] ".cyan(), content.bold()),
        Progress::Completed => ("[x] ".dim(), content.dim()),
    };
    wrap::hanging(wrap::join(card::margin(width), mark), content, width)
}

fn said(text: &str, detail: Detail, width: usize) -> Vec<Line<'static>> {
    let end = text.floor_char_boundary(detail.limit(SAID_ROWS * width * 4));
    let mut rows = wrap::paragraph(
        "› ".cyan().bold(),
        dsh_text::clean(&text[..end]).bold(),
        width,
    );
    if rows.len() > detail.limit(SAID_ROWS) {
        rows.truncate(SAID_ROWS / 2);
        let size = format!(
            "{}, {}",
            units::count(text.lines().count(), "line"),
            units::count(text.chars().count(), "character")
        );
        rows.extend(wrap::hanging(
            "  ",
            format!("… {size} in all (ctrl+t)").dim(),
            width,
        ));
    }
    rows
}
