//! The masked field for an API key. What is typed here is never drawn, remembered or logged.

use dsh_credentials::{KeyName, SecretString};
use ratatui::layout::Position;
use ratatui::style::Stylize;

use super::picker::Outcome;
use crate::terminal::{Frame, Input, Key};
use crate::text::wrap;

const MAX_KEY_BYTES: usize = 16 << 10;

/// Whose key is wanted.
#[derive(Debug, Clone)]
pub struct KeyTarget {
    pub provider: String,
    pub name: KeyName,
    pub endpoint: String,
    pub key_url: Option<String>,
}

pub struct KeyPrompt {
    pub target: KeyTarget,
    typed: String,
    stage: Stage,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Stage {
    Typing,
    Checking,
    /// The key is no good, for this reason.
    Refused(String),
    /// The key may be good, and can be stored in spite of this.
    Doubtful(String),
}

/// What the user asked for.
pub enum Request {
    Check(SecretString),
    Store(SecretString),
    OtherWays,
}

impl KeyPrompt {
    pub fn new(target: KeyTarget) -> Self {
        Self {
            target,
            typed: String::new(),
            stage: Stage::Typing,
        }
    }

    pub fn set_stage(&mut self, stage: Stage) {
        if matches!(stage, Stage::Refused(_)) {
            self.typed.clear();
        }
        self.stage = stage;
    }

    pub fn input(&mut self, input: &Input) -> Outcome<Request> {
        match input {
            Input::Key(Key::Esc | Key::Ctrl('c' | 'd')) => return Outcome::Dismissed,
            _ if self.stage == Stage::Checking => return Outcome::Open,
            Input::Key(Key::Tab) => return Outcome::Done(Request::OtherWays),
            Input::Key(Key::Enter) if !self.typed.trim().is_empty() => return self.submit(),
            Input::Key(Key::Backspace) => _ = self.typed.pop(),
            Input::Key(Key::Ctrl('u' | 'w')) => self.typed.clear(),
            Input::Key(Key::Char(c)) => self.typed.push(*c),
            Input::Paste(text) => self.typed += text,
            _ => return Outcome::Open,
        }
        self.set_stage(if self.typed.len() > MAX_KEY_BYTES {
            Stage::Refused("That is too long to be a key.".into())
        } else {
            Stage::Typing
        });
        Outcome::Open
    }

    fn submit(&mut self) -> Outcome<Request> {
        match (
            self.target.name.admit(&self.typed),
            std::mem::replace(&mut self.stage, Stage::Checking),
        ) {
            (Ok(key), Stage::Doubtful(_)) => Outcome::Done(Request::Store(key)),
            (Ok(key), _) => Outcome::Done(Request::Check(key)),
            (Err(error), _) => {
                self.set_stage(Stage::Refused(error.to_string()));
                Outcome::Open
            }
        }
    }

    pub fn draw(&self, width: usize) -> Frame {
        let KeyTarget {
            name,
            endpoint,
            key_url,
            ..
        } = &self.target;
        let place = key_url
            .as_ref()
            .map(|url| format!("Get one at {url}\n"))
            .unwrap_or_default();
        let text = format!(
            "Enter your API key\n{place}It is sent only to {endpoint}. Setting {name} skips this step."
        );
        let mut rows = super::heading(&dsh_text::clean(&text), width);
        let field = wrap::join(
            "key: ".cyan().bold(),
            "•".repeat(
                self.typed
                    .trim()
                    .chars()
                    .count()
                    .min(width.saturating_sub(6)),
            ),
        );
        let caret = Some(Position::new(field.width() as u16, rows.len() as u16));
        rows.push(field);
        let (remark, hint) = match &self.stage {
            Stage::Typing => (
                "".into(),
                "enter checks and stores it · tab: the demo, or a local model · esc skips",
            ),
            Stage::Checking => ("".into(), "checking…"),
            Stage::Refused(why) => (
                dsh_text::one_line(why).red(),
                "try another · tab: the demo, or a local model · esc skips",
            ),
            Stage::Doubtful(why) => (
                dsh_text::one_line(why).yellow(),
                "enter stores it anyway · ctrl+u clears · esc skips",
            ),
        };
        rows.extend(wrap::paragraph("", remark, width));
        rows.extend(wrap::hanging("", hint.dim(), width));
        Frame { rows, caret }
    }
}
