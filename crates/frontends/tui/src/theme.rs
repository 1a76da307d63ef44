//! Fits what the widgets drew to what the terminal can show.
//!
//! Widgets use the terminal's own 16 colours and a few Unicode marks, and know nothing of themes.

use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};
use schemars::JsonSchema;
use serde::Deserialize;

/// Whether the terminal's background is dark or light.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shade {
    Dark,
    Light,
}

/// Which background to tint diffs for.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Choice {
    /// Ask the terminal, and tint nothing until it answers.
    #[default]
    Auto,
    Dark,
    Light,
}

#[derive(Debug, Clone, Copy)]
pub struct Theme {
    pub colour: bool,
    pub unicode: bool,
    pub choice: Choice,
    /// What the terminal said of its background.
    pub reported: Option<Shade>,
}

/// The frames of the spinner.
pub const SPINNER: [&str; 8] = ["⠋", "⠙", "⠸", "⢰", "⣠", "⣄", "⡆", "⠇"];

impl Theme {
    /// The line as it should be sent. It never holds a control character but the tab, whatever a
    /// widget let through.
    pub fn adapt(&self, line: &Line<'_>) -> Line<'static> {
        let adapt = |span: &Span<'_>| {
            let text = span
                .content
                .chars()
                .filter(|c| *c == '\t' || !c.is_control());
            let text: String = text
                .map(|c| if self.unicode { c } else { ascii(c) })
                .collect();
            Span::styled(text, self.style(line.style.patch(span.style)))
        };
        line.spans.iter().map(adapt).collect()
    }

    /// A background colour only names a tint: the dark one a line's, the light one a word's.
    fn style(&self, mut style: Style) -> Style {
        let shade = match self.choice {
            Choice::Auto => self.reported,
            Choice::Dark => Some(Shade::Dark),
            Choice::Light => Some(Shade::Light),
        };
        let tint = style.bg.zip(shade).and_then(|pair| match pair {
            (Color::Green, Shade::Dark) => Some(22),
            (Color::LightGreen, Shade::Dark) => Some(28),
            (Color::Red, Shade::Dark) => Some(52),
            (Color::LightRed, Shade::Dark) => Some(88),
            (Color::Green, Shade::Light) => Some(194),
            (Color::LightGreen, Shade::Light) => Some(157),
            (Color::Red, Shade::Light) => Some(224),
            (Color::LightRed, Shade::Light) => Some(217),
            _ => None,
        });
        style.bg = tint.filter(|_| self.colour).map(Color::Indexed);
        style.fg = style.fg.filter(|_| self.colour && tint.is_none());
        style
    }
}

/// A stand-in of the same width for each mark that the widgets use.
fn ascii(c: char) -> char {
    match c {
        '─' => '-',
        '│' | '·' | '⠋' | '⣠' => '|',
        '⠙' | '⣄' => '/',
        '⠸' | '⡆' => '-',
        '⢰' | '⠇' => '\\',
        '•' => '*',
        '›' | '→' => '>',
        '…' => '~',
        '⋮' => ':',
        other => other,
    }
}
