//! A text field with readline keys. It moves and deletes by grapheme.

use std::ops::Range;

use ratatui::layout::Position;
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use crate::terminal::{Frame, Input, Key};
use crate::text::wrap;

/// A paste past either size becomes a chip.
const CHIP_LINES: usize = 10;
const CHIP_CHARS: usize = 1_000;
/// Recalled text is there to be edited, so it becomes a chip only when it is this long.
const RECALL_BYTES: usize = 10_000;
/// In the text a chip is one private-use character, so every edit treats it as a whole.
const FIRST_CHIP: u32 = 0x10_f000;
const UNDO_STEPS: usize = 200;

#[derive(Debug, Default)]
pub struct Editor {
    text: String,
    caret: usize,
    chips: Vec<Chip>,
    killed: String,
    undo: Vec<(String, usize)>,
    /// The last edit typed a letter, so the next letter joins its undo step.
    in_word: bool,
}

#[derive(Debug)]
struct Chip {
    label: String,
    text: String,
}

/// A row on the screen: each grapheme's place in the text, and how it is shown.
struct Row {
    cells: Vec<(usize, Span<'static>)>,
    /// The last place on this row that the caret can take.
    end: usize,
}

impl Editor {
    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    /// The text with every chip written out.
    pub fn text(&self) -> String {
        let mut text = String::with_capacity(self.text.len());
        for c in self.text.chars() {
            match self.chip(c) {
                Some(chip) => text += &chip.text,
                None => text.push(c),
            }
        }
        text
    }

    /// What stands before the caret, with chips not written out.
    pub fn before_caret(&self) -> &str {
        &self.text[..self.caret]
    }

    /// Replaces everything, as one undo step.
    pub fn set(&mut self, text: &str) {
        let text = if text.len() > RECALL_BYTES {
            self.make_chip(text)
        } else {
            text.to_owned()
        };
        self.replace(0..self.text.len(), &text);
    }

    pub fn take(&mut self) -> String {
        let text = self.text();
        self.set("");
        text
    }

    pub fn input(&mut self, input: &Input) {
        match input {
            Input::Key(key) => self.key(*key),
            Input::Paste(text) => self.paste(text),
            Input::HugePaste | Input::Focus(_) | Input::Background(_) => {}
        }
    }

    fn paste(&mut self, text: &str) {
        let is_long =
            text.lines().nth(CHIP_LINES).is_some() || text.chars().nth(CHIP_CHARS).is_some();
        let text = if is_long {
            self.make_chip(text)
        } else {
            text.to_owned()
        };
        self.complete(0, &text);
    }

    /// Replaces the `length` bytes before the caret.
    pub fn complete(&mut self, length: usize, text: &str) {
        self.replace(self.caret - length..self.caret, text);
    }

    /// Applies an editing key, and ignores any other.
    fn key(&mut self, key: Key) {
        let (before, after) = self.text.split_at(self.caret);
        let caret = self.caret;
        let left = caret - before.graphemes(true).next_back().map_or(0, str::len);
        let right = caret + after.graphemes(true).next().map_or(0, str::len);
        let home = before.rfind('\n').map_or(0, |at| at + 1);
        let end = caret + after.find('\n').unwrap_or(after.len());
        let word_left = || {
            before
                .unicode_word_indices()
                .next_back()
                .map_or(0, |(at, _)| at)
        };
        let word_right = || {
            caret
                + after
                    .unicode_word_indices()
                    .next()
                    .map_or(after.len(), |(at, word)| at + word.len())
        };
        let in_word = std::mem::take(&mut self.in_word);
        match key {
            Key::Char(c) => {
                self.complete(0, c.encode_utf8(&mut [0; 4]));
                if in_word {
                    self.undo.pop();
                }
                self.in_word = c != ' ';
            }
            Key::Ctrl('j') => self.complete(0, "\n"),
            Key::Left | Key::Ctrl('b') => self.caret = left,
            Key::Right | Key::Ctrl('f') => self.caret = right,
            Key::Home | Key::Ctrl('a') => self.caret = home,
            Key::End | Key::Ctrl('e') => self.caret = end,
            Key::Alt('b') => self.caret = word_left(),
            Key::Alt('f') => self.caret = word_right(),
            Key::Backspace | Key::Ctrl('h') => self.replace(left..caret, ""),
            Key::Delete | Key::Ctrl('d') => self.replace(caret..right, ""),
            Key::Ctrl('w') => self.kill(
                before
                    .trim_end()
                    .trim_end_matches(|c: char| !c.is_whitespace())
                    .len()..caret,
            ),
            Key::Alt('d') => self.kill(caret..word_right()),
            Key::Ctrl('u') => self.kill(home.min(left)..caret),
            Key::Ctrl('k') => self.kill(caret..end.max(right)),
            Key::Ctrl('y') => self.complete(0, &self.killed.clone()),
            Key::Ctrl('_') => {
                if let Some(earlier) = self.undo.pop() {
                    (self.text, self.caret) = earlier;
                }
            }
            _ => {}
        }
    }

    /// Moves the caret by screen rows of `width` cells. Returns false if there is no such row.
    pub fn move_rows(&mut self, by: isize, width: usize) -> bool {
        let rows = self.layout(width);
        let (y, x) = self.locate(&rows);
        let Some(row) = y.checked_add_signed(by).and_then(|y| rows.get(y)) else {
            return false;
        };
        let mut used = 0;
        let under = row.cells.iter().find(|(_, shown)| {
            used += shown.width();
            used > x
        });
        self.caret = under.map_or(row.end, |(at, _)| *at);
        true
    }

    /// At most `height` rows around the caret, the first of them after `prompt`.
    pub fn draw(&self, prompt: Span<'static>, width: usize, height: usize) -> Frame {
        let indent = prompt.width();
        let rows = self.layout(width.saturating_sub(indent));
        let (y, x) = self.locate(&rows);
        let first = (y + 1).saturating_sub(height.max(1));
        let shown = rows
            .into_iter()
            .enumerate()
            .skip(first)
            .take(height.max(1))
            .map(|(n, row)| {
                let mut line = Line::from(if n == 0 {
                    prompt.clone()
                } else {
                    " ".repeat(indent).into()
                });
                for (_, cell) in row.cells {
                    match line.spans.last_mut() {
                        Some(last) if last.style == cell.style => {
                            last.content.to_mut().push_str(&cell.content)
                        }
                        _ => line.push_span(cell),
                    }
                }
                // Spaces may overhang the row.
                wrap::fold(&line, width).remove(0)
            });
        let caret = Position::new((indent + x).min(width) as u16, (y - first) as u16);
        Frame {
            rows: shown.collect(),
            caret: Some(caret),
        }
    }

    fn layout(&self, width: usize) -> Vec<Row> {
        let (mut rows, mut start) = (Vec::new(), 0);
        for line in self.text.split('\n') {
            let cells: Vec<_> = line
                .grapheme_indices(true)
                .map(|(at, grapheme)| (start + at, self.show(grapheme)))
                .collect();
            let shown: String = cells.iter().map(|(_, cell)| &*cell.content).collect();
            let (mut cells, mut offset) = (cells.into_iter().peekable(), 0);
            start += line.len();
            for range in wrap::breaks(&shown, width.max(2)) {
                let mut row = Vec::new();
                while let Some(cell) = cells.next_if(|_| offset < range.end) {
                    offset += cell.1.content.len();
                    row.push(cell);
                }
                match (row.last(), cells.peek()) {
                    (Some((last, _)), Some(_)) => rows.push(Row {
                        end: *last,
                        cells: row,
                    }),
                    (None, _) if !line.is_empty() => {}
                    _ => rows.push(Row {
                        end: start,
                        cells: row,
                    }),
                }
            }
            start += 1;
        }
        rows
    }

    /// The caret's row and column.
    fn locate(&self, rows: &[Row]) -> (usize, usize) {
        let y = rows
            .iter()
            .position(|row| self.caret <= row.end)
            .unwrap_or(rows.len() - 1);
        let before = rows[y].cells.iter().take_while(|(at, _)| *at < self.caret);
        (y, before.map(|(_, cell)| cell.content.width()).sum())
    }

    fn show(&self, grapheme: &str) -> Span<'static> {
        match grapheme.chars().next().and_then(|c| self.chip(c)) {
            Some(chip) => chip.label.clone().cyan(),
            None => grapheme.replace('\t', "    ").into(),
        }
    }

    fn chip(&self, c: char) -> Option<&Chip> {
        self.chips
            .get(u32::from(c).checked_sub(FIRST_CHIP)? as usize)
    }

    fn make_chip(&mut self, text: &str) -> String {
        // Each pass through the history recalls the same long texts.
        let known = self.chips.iter().position(|chip| chip.text == text);
        let index = known.unwrap_or(self.chips.len());
        let Some(marker) = char::from_u32(FIRST_CHIP + index as u32) else {
            return text.to_owned();
        };
        if known.is_some() {
            return marker.into();
        }
        let label = match text.lines().count() {
            1 => format!("[paste: {} characters]", text.chars().count()),
            lines => format!("[paste: {lines} lines]"),
        };
        self.chips.push(Chip {
            label,
            text: text.to_owned(),
        });
        marker.into()
    }

    fn kill(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            self.killed = self.text[range.clone()].to_owned();
            self.replace(range, "");
        }
    }

    fn replace(&mut self, range: Range<usize>, text: &str) {
        if range.is_empty() && text.is_empty() {
            return;
        }
        if self.undo.len() == UNDO_STEPS {
            self.undo.remove(0);
        }
        self.undo.push((self.text.clone(), self.caret));
        self.in_word = false;
        self.caret = range.start + text.len();
        self.text.replace_range(range, text);
    }
}

#[cfg(test)]
mod tests {
    use super::Key::*;
    use super::*;

    /// Types `text`, presses `keys`, and compares the result, with `|` at the caret.
    fn check(text: &str, keys: &[Key], expected: &str) {
        let mut editor = Editor::default();
        text.chars()
            .map(Char)
            .chain(keys.iter().copied())
            .for_each(|key| editor.key(key));
        editor.key(Char('|'));
        assert_eq!(editor.text(), expected);
    }

    #[test]
    fn readline_keys() {
        check("one a/b", &[Ctrl('w')], "one |");
        check(
            "one two",
            &[Alt('b'), Ctrl('u'), Ctrl('e'), Ctrl('y')],
            "twoone |",
        );
        check("one two", &[Ctrl('a'), Alt('d')], "| two");
        check("abc", &[Home, Right, Delete, Ctrl('j')], "a\n|c");
        check("one two", &[Home, Alt('f'), Ctrl('k')], "one|");
        check("one two", &[Ctrl('u'), Ctrl('_'), Ctrl('_')], "one |");
    }

    #[test]
    fn f35_whole_graphemes_are_deleted() {
        check("你👩‍💻e\u{301}好", &[Left, Backspace, Backspace], "你|好");
    }

    #[test]
    fn f35_the_caret_follows_wide_text_over_a_wrap() {
        let mut editor = Editor::default();
        editor.set("你好世界再见");
        assert_eq!(
            editor.draw("> ".into(), 10, 5).caret,
            Some(Position::new(6, 1))
        );
        assert!(editor.move_rows(-1, 8) && !editor.move_rows(-1, 8));
        assert_eq!(editor.before_caret(), "你好");
    }

    #[test]
    fn a_long_paste_is_one_chip_and_is_sent_whole() {
        let (mut editor, paste) = (Editor::default(), "line\n".repeat(60));
        editor.paste(&paste);
        assert_eq!(
            wrap::text_of(&editor.draw("> ".into(), 40, 5).rows[0]),
            "> [paste: 60 lines]"
        );
        assert_eq!(editor.text(), paste);
        editor.key(Backspace);
        assert!(editor.is_empty());
        editor.paste(&paste);
        assert_eq!((editor.text(), editor.chips.len()), (paste, 1));
    }
}
