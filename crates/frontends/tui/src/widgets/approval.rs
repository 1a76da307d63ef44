//! The approval prompt. Only a lone `y` grants; see [`crate::state`] for when it is listened to.

use dsh_tools::{Action, Preview};
use ratatui::style::Stylize;
use ratatui::text::Line;

use super::editor::Editor;
use super::{Detail, card, diff};
use crate::terminal::{Frame, Input, Key};
use crate::text::{units, wrap};

/// What is to be allowed.
#[derive(Debug, Clone)]
pub struct Proposal {
    pub tool: String,
    pub preview: Preview,
    /// Where, with what access and why, each under a label.
    pub parts: Vec<(&'static str, String)>,
}

#[derive(Debug)]
pub struct ApprovalPrompt {
    pub proposal: Proposal,
    /// The reason for a refusal, while it is being typed.
    why: Option<Editor>,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Allow,
    Refuse(Option<String>),
    /// The prompt used the input, and stays.
    Undecided,
    /// The input is no answer.
    Unrelated,
}

impl Proposal {
    /// All of it, with nothing dropped or hidden.
    pub fn draw(&self, width: usize) -> Vec<Line<'static>> {
        let room = width.saturating_sub(2);
        let verb = if self.preview.action == Action::Execute {
            "$"
        } else {
            &self.tool
        };
        let mut rows: Vec<_> = card::verbatim(&format!("{verb} {}", self.preview.subject), room)
            .into_iter()
            .map(Stylize::bold)
            .collect();
        if let Some(source) = &self.preview.source {
            rows.extend(card::verbatim(source, room));
        }
        rows.extend(
            self.preview
                .diff
                .iter()
                .flat_map(|change| diff::changes(change, Detail::Full, room)),
        );
        for (label, text) in &self.parts {
            rows.extend(wrap::paragraph(
                format!("{label}: ").dim(),
                dsh_text::reveal(text).into(),
                room,
            ));
        }
        rows.into_iter().map(|row| wrap::join("  ", row)).collect()
    }
}

impl ApprovalPrompt {
    /// The most rows that the prompt needs beside its proposal.
    pub const CHROME: usize = 6;

    pub fn new(proposal: Proposal) -> Self {
        Self {
            proposal,
            why: None,
        }
    }

    pub fn input(&mut self, input: &Input) -> Verdict {
        match (&mut self.why, input) {
            (None, Input::Key(Key::Char('y' | 'Y'))) => return Verdict::Allow,
            (None, Input::Key(Key::Char('n' | 'N'))) => return Verdict::Refuse(None),
            (None, Input::Key(Key::Char('t' | 'T'))) => self.why = Some(Editor::default()),
            (None, _) => return Verdict::Unrelated,
            (Some(why), Input::Key(Key::Enter)) => {
                return Verdict::Refuse(Some(why.take()).filter(|why| !why.trim().is_empty()));
            }
            (Some(_), Input::Key(Key::Esc | Key::Ctrl('c'))) => self.why = None,
            (Some(why), _) => why.input(input),
        }
        Verdict::Undecided
    }

    pub fn draw(&self, listening: bool, width: usize, height: usize) -> Frame {
        let mut rows = self.proposal.draw(width);
        let room = height.saturating_sub(Self::CHROME).max(1);
        if rows.len() > room {
            let cut = rows.drain(room / 2..rows.len() - (room - 1) / 2).count();
            rows.insert(
                room / 2,
                format!("  … {} (ctrl+t)", units::count(cut, "more line"))
                    .yellow()
                    .into(),
            );
        }
        rows.insert(0, wrap::rule("Allow this once?".yellow().bold(), width));
        let mut frame = Frame::from(rows);
        if let Some(why) = &self.why {
            frame.append(why.draw("  Why not: ".yellow(), width, 2));
            frame
                .rows
                .push("  enter refuses · esc goes back".dim().into());
            return frame;
        }
        let labels = if width < 60 {
            [" allow  ", " refuse  ", " say why"]
        } else {
            [" allow once   ", " refuse   ", " refuse and say why"]
        };
        let keys = ["[y]", "[n]", "[t]"].into_iter().zip(labels);
        let keys = keys.flat_map(|(key, label)| {
            if listening {
                [key.yellow().bold(), label.into()]
            } else {
                [key.dim(), label.dim()]
            }
        });
        let hint = if listening {
            "esc stops the turn · ctrl+t full text"
        } else {
            super::NOT_LISTENING
        };
        frame.rows.extend([
            Line::default(),
            wrap::join("  ", keys.collect::<Line>()),
            wrap::join("  ", hint.dim()),
        ]);
        frame
    }
}
