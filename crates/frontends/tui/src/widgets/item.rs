//! One finished thing in the transcript.

use dsh_session::FileDiff;
use ratatui::style::Stylize;
use ratatui::text::Line;

use super::approval::Proposal;
use super::card::{self, Card};
use super::{Detail, diff};
use crate::text::{markdown, units, wrap};

/// The rows of a long message that the scrollback gets.
const SAID_ROWS: usize = 20;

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
    pub fn note(tone: Tone, text: impl Into<String>) -> Self {
        Self::Note(tone, text.into())
    }

    /// Whether it is a step of the work. Those follow one another with no blank row.
    pub fn is_step(&self) -> bool {
        matches!(
            self,
            Self::Thought { .. } | Self::Card(_) | Self::Glances(_) | Self::Note(Tone::Quiet, _)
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
            Self::Note(tone, text) => {
                let text = dsh_text::clean(text.trim_end());
                match tone {
                    Tone::Plain => wrap::paragraph("", text.into(), width),
                    Tone::Quiet => wrap::paragraph(card::lead("•".dim(), width), text.dim(), width),
                    Tone::Good => {
                        let (news, rest) = text.split_once('\n').unwrap_or((&text, ""));
                        [news.green().bold(), rest.into()]
                            .into_iter()
                            .flat_map(|part| wrap::paragraph("", part, width))
                            .collect()
                    }
                    Tone::Warning => wrap::paragraph("! ".yellow().bold(), text.yellow(), width),
                    Tone::Error => wrap::paragraph("error: ".red().bold(), text.into(), width),
                }
            }
            Self::Diffs(diffs) => diffs
                .iter()
                .map(|file| diff::file(file, detail, width))
                .collect::<Vec<_>>()
                .join(&Line::default()),
            Self::Rule(label) => vec![wrap::rule(label.clone(), width)],
            Self::Table(rows) => {
                let column = rows
                    .iter()
                    .map(|(name, _)| name.chars().count())
                    .filter(|length| *length <= width * 2 / 5)
                    .max()
                    .unwrap_or(0);
                let row = |(name, meaning): &(String, String)| {
                    let (name, meaning) = (
                        format!("{:column$}  ", dsh_text::one_line(name)),
                        dsh_text::one_line(meaning),
                    );
                    if name.chars().count() > column + 2 {
                        return [
                            wrap::hanging("", name.cyan(), width),
                            wrap::hanging(" ".repeat(column + 2), meaning, width),
                        ]
                        .concat();
                    }
                    wrap::hanging(name.cyan(), meaning, width)
                };
                rows.iter().flat_map(row).collect()
            }
            Self::Proposal(proposal) => proposal.draw(width),
        }
    }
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
