//! Streaming markdown. Rows come out as soon as no later text can change them.
//!
//! Blocks are recognised a line at a time, so the cost of a chunk does not depend on how much came
//! before it, and line breaks stay where the model put them. Only a table is held until it ends,
//! and a line whose emphasis may end on one of the next.

use std::mem;

use ratatui::style::Stylize;
use ratatui::text::Line;

use super::highlight::Highlighter;
use super::prose::{MARGIN, Prose};
use super::{inline, table, wrap};

/// How much of an unfinished line or table the preview looks at.
const PREVIEW_BYTES: usize = 4_000;
const PREVIEW_TABLE_ROWS: usize = 50;
/// A longer table is printed in parts, each under its header.
const MAX_TABLE_ROWS: usize = 500;

/// Emphasis may span this many lines.
const MAX_HELD_LINES: usize = 8;

/// Renders a whole document.
pub fn render(text: &str, width: usize) -> Vec<Line<'static>> {
    let mut markdown = Markdown::default();
    let mut rows = markdown.push(text, width);
    rows.extend(markdown.finish(width));
    rows
}

/// One document on its way in. The text must already be filtered.
#[derive(Debug, Default)]
pub struct Markdown {
    /// The line that has no line feed yet.
    partial: String,
    /// How many bytes of its rendered text are already out.
    given: usize,
    fence: Option<Fence>,
    /// The lines of a table, or one line that may turn out to be its header.
    table: Vec<String>,
    /// Lines of one paragraph, the first of which left a mark open.
    held: Vec<String>,
    in_list: bool,
    started: bool,
    /// A blank row is due before the next one.
    gap: bool,
    out: Vec<Line<'static>>,
}

#[derive(Debug)]
struct Fence {
    marks: String,
    /// What stood before the opening marks: indentation, or a quotation's `>`.
    margin: usize,
    highlighter: Highlighter,
}

impl Markdown {
    /// Takes more text and returns the rows that became final. Code is not wrapped.
    pub fn push(&mut self, text: &str, width: usize) -> Vec<Line<'static>> {
        for piece in text.split_inclusive('\n') {
            self.partial += piece;
            if piece.ends_with('\n') {
                let line = mem::take(&mut self.partial);
                self.line(line.trim_end_matches('\n'), width);
            }
        }
        self.settle_partial(width);
        mem::take(&mut self.out)
    }

    /// Ends the document and returns the rest of it.
    pub fn finish(mut self, width: usize) -> Vec<Line<'static>> {
        let line = mem::take(&mut self.partial);
        if !line.is_empty() {
            self.line(&line, width);
        }
        self.end_held(width);
        self.end_table(width);
        self.out
    }

    /// The text that is not final yet, as it looks so far.
    pub fn preview(&self, width: usize) -> Vec<Line<'static>> {
        let skip = self
            .partial
            .ceil_char_boundary(self.partial.len().saturating_sub(PREVIEW_BYTES));
        if self.fence.is_some() || (skip > 0 && self.given == 0) {
            let tail = Line::from(self.partial[skip..].to_owned());
            return if self.partial.is_empty() {
                Vec::new()
            } else {
                wrap::fold(&tail, width)
            };
        }
        let hidden = self.table.len().saturating_sub(PREVIEW_TABLE_ROWS).max(2);
        let table = self
            .table
            .iter()
            .take(2)
            .chain(self.table.iter().skip(hidden))
            .cloned()
            .collect();
        // Half a fence would load a grammar for half a name.
        let partial = if fence_marks(&self.partial).is_some() {
            String::new()
        } else {
            self.partial.clone()
        };
        Self {
            partial,
            table,
            held: self.held.clone(),
            fence: None,
            out: Vec::new(),
            ..*self
        }
        .finish(width)
    }

    /// Whether pushing `text` may highlight code.
    pub fn meets_code(&self, text: &str) -> bool {
        let lines = self.partial.clone() + text;
        let is_fence = |line| fence_marks(line).is_some();
        !text.is_empty() && (self.fence.is_some() || lines.lines().any(is_fence))
    }

    /// Whether any row has come out.
    pub fn has_started(&self) -> bool {
        self.started
    }

    fn line(&mut self, line: &str, width: usize) {
        if let Some(fence) = &mut self.fence {
            let margin = line
                .bytes()
                .take(fence.margin)
                .take_while(|b| b" \t>".contains(b))
                .count();
            let code = &line[margin..];
            let closes = code.trim().starts_with(&fence.marks)
                && code.trim().chars().all(|c| fence.marks.starts_with(c));
            if closes {
                self.out.push(code.trim().to_owned().dim().into());
                self.fence = None;
            } else {
                self.out.push(fence.highlighter.line(code));
            }
            return;
        }
        if !self.held.is_empty() && self.continue_held(line, width) {
            return;
        }
        let continues_table = match self.table.len() {
            0 => false,
            1 => table::is_divider(line),
            _ => line.contains('|'),
        };
        if !continues_table {
            self.end_table(width);
        } else if self.table.len() == MAX_TABLE_ROWS + 2 {
            let header = self.table[..2].to_vec();
            self.end_table(width);
            self.table = header;
        }

        if continues_table {
            self.table.push(line.to_owned());
        } else if let Some((margin, marks)) = fence_marks(line) {
            let language = line[margin + marks.len()..]
                .trim()
                .split([' ', ',', ':'])
                .next();
            let highlighter = Highlighter::new(language.unwrap_or_default());
            self.fence = Some(Fence {
                marks: marks.to_owned(),
                margin,
                highlighter,
            });
            self.emit([line[margin..].to_owned().dim().into()]);
        } else if line.contains('|') && self.given == 0 {
            self.table.push(line.to_owned());
        } else {
            self.hold_or_emit(line.to_owned(), width);
        }
    }

    fn hold_or_emit(&mut self, line: String, width: usize) {
        let may_hold = line.len() <= PREVIEW_BYTES && !self.is_indented_code(&line);
        if may_hold && Prose::parse(&line, width).is_left_open() {
            self.held.push(line);
        } else {
            self.prose(&line, width);
        }
    }

    /// Returns whether `line` went on with the held paragraph. If it closes a mark, the lines
    /// become one.
    fn continue_held(&mut self, line: &str, width: usize) -> bool {
        let goes_on = self.held.len() < MAX_HELD_LINES
            && line.len() <= PREVIEW_BYTES
            && !line.contains('|')
            && fence_marks(line).is_none()
            && !is_rule(line)
            && Prose::parse(line, width).follows(&Prose::parse(&self.held[0], width));
        if !goes_on {
            self.end_held(width);
            return false;
        }
        self.held.push(line.to_owned());
        let rest = self.held[1..]
            .iter()
            .map(|line| line.trim_start_matches(MARGIN));
        let joined = rest.fold(self.held[0].clone(), |all, line| {
            all.trim_end().to_owned() + " " + line
        });
        let unpaired = |line: &String| inline::unpaired(&Prose::parse(line, width).body);
        if unpaired(&joined) < self.held.iter().map(unpaired).sum() {
            self.held.clear();
            self.hold_or_emit(joined, width);
        }
        true
    }

    fn end_held(&mut self, width: usize) {
        for line in mem::take(&mut self.held) {
            self.prose(&line, width);
        }
    }

    fn is_indented_code(&self, line: &str) -> bool {
        !self.in_list && (line.starts_with("    ") || line.starts_with('\t'))
    }

    fn end_table(&mut self, width: usize) {
        match &mem::take(&mut self.table)[..] {
            [] => {}
            [line] => self.prose(line, width),
            lines => self.emit(table::render(lines, width)),
        }
    }

    fn prose(&mut self, line: &str, width: usize) {
        if line.trim().is_empty() {
            self.gap = self.started;
        } else if is_rule(line) {
            self.emit([wrap::rule("", width.min(40))]);
        } else if self.is_indented_code(line) {
            self.emit([line.to_owned().into()]);
        } else {
            let prose = Prose::parse(line, width);
            self.in_list =
                !prose.marker.is_empty() || (self.in_list && line.starts_with([' ', '\t']));
            let rows = prose.rows(mem::take(&mut self.given)..usize::MAX, width);
            self.emit(rows);
        }
    }

    /// Lets out all but the last rows of a long line. That keeps the live region short, and what
    /// is short survives a resize.
    fn settle_partial(&mut self, width: usize) {
        let is_prose = self.fence.is_none()
            && self.table.is_empty()
            && self.held.is_empty()
            && !self.partial.starts_with(['\t', '`', '~'])
            && !self.partial.starts_with("    ")
            && !self.partial.contains('|');
        if !is_prose || self.partial.len() < width {
            return;
        }
        let prose = Prose::parse(&self.partial, width);
        let (text, settled) = (wrap::text_of(&prose.body), inline::settled(&prose.body));
        let from = text.floor_char_boundary(self.given);
        let rows = wrap::breaks(&text[from..], prose.room(width));
        let ends = rows.iter().rev().map(|row| from + row.end);
        if let Some(end) = ends.filter(|end| *end <= settled).nth(2) {
            self.emit(prose.rows(from..end, width));
            self.given = end;
        }
    }

    fn emit(&mut self, rows: impl IntoIterator<Item = Line<'static>>) {
        if mem::take(&mut self.gap) {
            self.out.push(Line::default());
        }
        self.started = true;
        self.out.extend(rows);
    }
}

fn is_rule(line: &str) -> bool {
    let marks = line.replace(' ', "");
    let is_all = |mark| marks.chars().all(|c| c == mark);
    marks.len() >= 3 && ['-', '*', '_', '='].into_iter().any(is_all)
}

/// The marks that open a code block, and where they start.
fn fence_marks(line: &str) -> Option<(usize, &str)> {
    let rest = line.trim_start_matches(MARGIN);
    let mark = rest.chars().next().filter(|c| matches!(c, '`' | '~'))?;
    let info = rest.trim_start_matches(mark);
    let marks = &rest[..rest.len() - info.len()];
    (marks.len() >= 3 && !info.contains('`')).then_some((line.len() - rest.len(), marks))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const DOCUMENT: &str = "\n# Plan\n\n\nSee **the [guide](https://example.com/g)** and `Vec<T>`, which explain a \
        great deal more than fits on one row, or on two, or *even on three of these narrow rows* here.\n\n\
        1. first item, long enough to wrap\n   - nested &#27;[2Jitem\n\n> quoted words that also need to wrap\n\n\
        ```rust\nfn main() { println!(\"a line of code is never broken\"); }\n\n\t# kept\n```\n\
        | Name | Size |\n|---|--:|\n| a\\|b | 1 |\n| 界 | 200 |\n\n\
        | Option | Meaning |\n|-|-|\n| verbose | says much more than fits |\n\na | b\n";

    fn text(rows: &[Line<'_>]) -> String {
        rows.iter().map(|row| wrap::text_of(row) + "\n").collect()
    }

    #[test]
    fn a_document() {
        insta::assert_snapshot!(text(&render(DOCUMENT, 30)));
    }

    #[test]
    fn emphasis_may_end_on_a_later_line_of_its_paragraph() {
        for (source, expected) in [
            ("a **b\nc\nd** e\nf", "a b c d e\nf\n"),
            (
                "- run `cargo\n  test` now\n- *x",
                "• run cargo test now\n• *x\n",
            ),
            ("> _one\n> two_", "│ one two\n"),
            ("rm *.a\nrm *.b\n\nend", "rm *.a\nrm *.b\n\nend\n"),
            ("*a\n\nb*\n# c*\n```\n*d", "*a\n\nb*\nc*\n```\n*d\n"),
        ] {
            assert_eq!(text(&render(source, 40)), expected);
        }
    }

    #[test]
    fn code_is_coloured_and_comes_out_line_by_line() {
        let mut markdown = Markdown::default();
        let rows = markdown.push("```rust\nlet a = 1;\nlet b", 40);
        assert_eq!(text(&rows), "```rust\nlet a = 1;\n");
        assert_eq!(rows[1].spans[0], "let".magenta());
        assert_eq!(text(&markdown.preview(40)), "let b\n");
    }

    #[test]
    fn a_table_past_the_limit_is_printed_in_parts() {
        let source = "|n|\n|-|\n".to_owned() + &"|x|\n".repeat(MAX_TABLE_ROWS + 1);
        let expected = format!("n\n─\n{}n\n─\nx\n", "x\n".repeat(MAX_TABLE_ROWS));
        assert_eq!(text(&render(&source, 40)), expected);
    }

    #[test]
    fn a_long_line_leaves_little_in_the_preview() {
        let mut markdown = Markdown::default();
        assert_eq!(markdown.push(&"x".repeat(100_000), 100).len(), 998);
        assert_eq!(markdown.preview(100).len(), 2);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64,
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            ..Default::default()
        })]

        #[test]
        fn streaming_neither_loses_nor_doubles_a_word(
            chunks in prop::collection::vec("(word |界|\n|\\*\\*|[ *_`>#|-]){0,12}", 0..30),
            width in 6..30usize,
        ) {
            let (mut markdown, mut rows) = (Markdown::default(), Vec::new());
            for chunk in &chunks {
                rows.extend(markdown.push(chunk, width));
                markdown.preview(width);
            }
            rows.extend(markdown.finish(width));
            let letters = |text: String| text.replace(|c: char| !c.is_alphabetic(), "");
            prop_assert_eq!(letters(text(&rows)), letters(text(&render(&chunks.concat(), width))));
        }

        #[test]
        fn chunks_do_not_change_the_result(size in 1..40usize, width in 4..50usize) {
            let (mut markdown, mut rows) = (Markdown::default(), Vec::new());
            for chunk in DOCUMENT.chars().collect::<Vec<_>>().chunks(size) {
                rows.extend(markdown.push(&String::from_iter(chunk), width));
                markdown.preview(width);
            }
            rows.extend(markdown.finish(width));
            prop_assert_eq!(text(&rows), text(&render(DOCUMENT, width)));
        }
    }
}
