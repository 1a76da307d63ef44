//! Plain lines in and out, for `TERM=dumb`. The terminal keeps its own echo and line editing.

use ratatui::text::Line;

use super::{Input, Key};
use crate::text::wrap;
use crate::theme::Theme;

#[derive(Debug, Default)]
pub struct Plain {
    /// The last prompt, while the cursor still stands at its end.
    prompt: String,
}

impl Plain {
    /// A line is entered. A line of one character is that key, so that `y` can answer.
    pub fn read(&mut self, bytes: &[u8]) -> Vec<Input> {
        self.prompt.clear();
        let line = dsh_text::clean(String::from_utf8_lossy(bytes).trim_end());
        let mut chars = line.chars();
        let text = match (chars.next(), chars.next()) {
            (Some(c), None) => Input::Key(Key::Char(c)),
            _ => Input::Paste(line),
        };
        vec![text, Input::Key(Key::Enter)]
    }

    pub fn draw(&mut self, finished: &[Line<'_>], prompt: &[Line<'_>], theme: &Theme) -> String {
        let text = |row| wrap::text_of(&theme.adapt(row));
        let prompt = Vec::from_iter(prompt.iter().map(text)).join("\n");
        if finished.is_empty() && prompt == self.prompt {
            return String::new();
        }
        let mut out = String::from(if self.prompt.is_empty() { "" } else { "\n" });
        out.extend(finished.iter().map(|row| text(row) + "\n"));
        self.prompt = prompt;
        out + &self.prompt
    }
}
