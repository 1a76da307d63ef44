//! A command's output as inert lines: colour and bold survive, and `\r` overwrites.

use std::collections::VecDeque;

use dsh_text::{Filter, Piece};
use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};

/// The most that is kept of one line.
const MAX_LINE_BYTES: usize = 10_000;

/// The last lines of a stream of output.
#[derive(Debug, Clone)]
pub struct Output {
    filter: Filter,
    style: Style,
    lines: VecDeque<Line<'static>>,
    keep: usize,
    dropped: usize,
    /// The size of the last line, or `None` if the next character starts a new one.
    open: Option<usize>,
    overwrite: bool,
}

impl Output {
    /// Keeps the last `keep` lines.
    pub fn new(keep: usize) -> Self {
        let (filter, style, lines) = Default::default();
        Self {
            filter,
            style,
            lines,
            keep,
            dropped: 0,
            open: None,
            overwrite: false,
        }
    }

    pub fn of(text: &str, keep: usize) -> Self {
        // Only a style outlasts its line, so plain lines that will be dropped are merely counted.
        // One more is read, since the last may hold nothing but controls.
        let text = text.trim_end();
        let last = text
            .rmatch_indices('\n')
            .nth(keep)
            .map_or(0, |(at, _)| at + 1);
        let styled = ['\x1b', '\u{9b}'].map(|mark| text[..last].find(mark).unwrap_or(last));
        let plain = &text[..styled[0].min(styled[1])];
        let skipped = plain.rfind('\n').map_or(0, |at| at + 1);
        let mut output = Self {
            dropped: plain.matches('\n').count(),
            ..Self::new(keep)
        };
        output.push(&text[skipped..]);
        output
    }

    pub fn push(&mut self, chunk: &str) {
        let mut filter = std::mem::take(&mut self.filter);
        filter.feed(chunk, |piece| match piece {
            Piece::Char(c) => self.put(c),
            Piece::Return => self.overwrite = true,
            Piece::Style(parameters) => self.style = restyle(self.style, parameters),
        });
        self.filter = filter;
    }

    pub fn lines(&self) -> impl Iterator<Item = &Line<'static>> {
        self.lines.iter()
    }

    /// How many lines came before those that are kept.
    pub fn dropped(&self) -> usize {
        self.dropped
    }

    fn put(&mut self, c: char) {
        if self.open.is_none() {
            self.lines.push_back(Line::default());
            if self.lines.len() > self.keep {
                self.lines.pop_front();
                self.dropped += 1;
            }
        }
        let (mut size, overwrite) = (
            self.open.take().unwrap_or(0),
            std::mem::take(&mut self.overwrite),
        );
        if c == '\n' {
            return;
        }
        if let Some(line) = self.lines.back_mut() {
            if overwrite {
                (size, *line) = (0, Line::default());
            }
            match line.spans.last_mut() {
                Some(last) if size >= MAX_LINE_BYTES && last.content == "…" => {}
                _ if size >= MAX_LINE_BYTES => line.push_span("…"),
                Some(last) if last.style == self.style => last.content.to_mut().push(c),
                _ => line.push_span(Span::styled(String::from(c), self.style)),
            }
        }
        self.open = Some(size + c.len_utf8());
    }
}

/// Applies the parameters of a style sequence. Backgrounds, blinking and concealment are dropped,
/// and so are black, white and exact colours, which may be the colour of the user's background.
fn restyle(mut style: Style, parameters: &str) -> Style {
    const COLOURS: [Color; 6] = [
        Color::Red,
        Color::Green,
        Color::Yellow,
        Color::Blue,
        Color::Magenta,
        Color::Cyan,
    ];
    let mut codes = parameters.split(';').map(|code| {
        if code.is_empty() {
            0
        } else {
            code.parse().unwrap_or(usize::MAX)
        }
    });
    while let Some(code) = codes.next() {
        match code {
            0 => style = Style::new(),
            1 => style = style.bold(),
            22 => {
                style = Style {
                    fg: style.fg,
                    ..Style::new()
                }
            }
            31..=36 | 91..=96 => style.fg = Some(COLOURS[code % 10 - 1]),
            30 | 37 | 39 | 90 | 97 => style.fg = None,
            38 | 48 | 58 => {
                let indexed = codes.next() == Some(5);
                let index = codes
                    .nth(if indexed { 0 } else { 2 })
                    .filter(|n| indexed && *n < 16);
                if code == 38 {
                    style.fg = index.and_then(|n| COLOURS.get((n % 8).checked_sub(1)?).copied());
                }
            }
            _ => {}
        }
    }
    style
}

#[cfg(test)]
mod tests {
    use ratatui::style::Stylize;

    use super::*;

    #[test]
    fn f15_progress_overwrites_and_only_colour_survives() {
        let output = Output::of(
            "gone\n10%\r99%\r\n\x1b[?1049h\0\x1b[1;31;48;5;1mred\x1b[m plain\n",
            2,
        );
        let expected = [
            Line::from("99%"),
            Line::from(vec!["red".red().bold(), " plain".into()]),
        ];
        assert_eq!(output.lines().cloned().collect::<Vec<_>>(), expected);
        assert_eq!(output.dropped(), 1);
    }

    #[test]
    fn skipping_the_start_changes_nothing() {
        let pieces = [
            "a", "é", "\n", "\n", "\r", "\0", "\x1b[31m", "\u{9b}1m", "\x1b]",
        ];
        let mut rng = fastrand::Rng::with_seed(1);
        for keep in (0..2000).map(|n| n % 4) {
            let text = String::from_iter((0..16).map(|_| pieces[rng.usize(..pieces.len())]));
            let (quick, mut slow) = (Output::of(&text, keep), Output::new(keep));
            slow.push(text.trim_end());
            assert_eq!(
                (quick.lines, quick.dropped),
                (slow.lines, slow.dropped),
                "{text:?}"
            );
        }
    }

    #[test]
    fn an_endless_line_is_capped() {
        let output = Output::of(&"x".repeat(100_000), 1);
        assert_eq!(
            output.lines().map(Line::width).sum::<usize>(),
            MAX_LINE_BYTES + 1
        );
    }
}
