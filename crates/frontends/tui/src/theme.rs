//! Fits what the widgets drew to what the terminal can show.
//!
//! Widgets use the terminal's own 16 colours and a few Unicode marks, and know nothing of themes.

use ratatui::style::{Color, Modifier, Style};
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
    pub true_colour: bool,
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
        let tint = style.bg.zip(shade).filter(|_| self.colour);
        style.bg = tint.and_then(|pair| {
            let (nearest, exact) = match pair {
                (Color::Green, Shade::Dark) => (22, 0x17_33_22),
                (Color::LightGreen, Shade::Dark) => (28, 0x22_5c_35),
                (Color::Red, Shade::Dark) => (52, 0x3f_1d_22),
                (Color::LightRed, Shade::Dark) => (88, 0x74_2a_31),
                (Color::Green, Shade::Light) => (194, 0xda_fb_e1),
                (Color::LightGreen, Shade::Light) => (157, 0xa6_ec_b8),
                (Color::Red, Shade::Light) => (224, 0xff_e9_e7),
                (Color::LightRed, Shade::Light) => (217, 0xff_bd_b9),
                _ => return None,
            };
            Some(if self.true_colour {
                Color::from_u32(exact)
            } else {
                Color::Indexed(nearest)
            })
        });
        // A tint takes the place of the colour and the reversal that stand in for it.
        style.fg = style.fg.filter(|_| self.colour && style.bg.is_none());
        if style.bg.is_some() {
            style.add_modifier.remove(Modifier::REVERSED);
        }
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
        '█' => '#',
        '›' | '→' => '>',
        '…' => '~',
        '⋮' => ':',
        other => other,
    }
}
