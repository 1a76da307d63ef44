//! The inline screen: finished rows go once into the terminal's own scrollback, and a live region
//! below them is redrawn.
//!
//! All movement is relative to the cursor, so nothing is ever asked of the terminal, and nothing
//! above the live region is touched. This file only produces text; it does no I/O.

use std::fmt::Write;

use crossterm::style::ContentStyle;
use ratatui::backend::IntoCrossterm;
use ratatui::layout::{Position, Size};
use ratatui::text::Line;

use crate::text::wrap;
use crate::theme::Theme;

/// What the live region should show.
#[derive(Debug, Default)]
pub struct Frame {
    pub rows: Vec<Line<'static>>,
    /// Where the real cursor is shown. Without one it hides on the last row.
    pub caret: Option<Position>,
}

impl Frame {
    /// Adds `other` below. Its caret, if it has one, becomes the caret.
    pub fn append(&mut self, other: Frame) {
        let above = self.rows.len() as u16;
        self.caret = other
            .caret
            .map(|at| Position::new(at.x, at.y + above))
            .or(self.caret);
        self.rows.extend(other.rows);
    }

    /// Drops rows from the top until it fits, but never the caret's.
    pub fn crop(&mut self, height: usize) {
        let excess = self.rows.len().saturating_sub(height);
        let cut = excess.min(self.caret.map_or(excess, |at| at.y.into()));
        self.rows.drain(..cut);
        self.rows.truncate(height);
        self.caret = self.caret.map(|at| Position::new(at.x, at.y - cut as u16));
    }
}

impl From<Vec<Line<'static>>> for Frame {
    fn from(rows: Vec<Line<'static>>) -> Self {
        Self { rows, caret: None }
    }
}

#[derive(Debug)]
pub struct Screen {
    /// Whether the terminal rewraps long rows when it narrows. Nearly all do.
    rewraps: bool,
    shown: Vec<Line<'static>>,
    size: Size,
    cursor: Position,
    cursor_shown: bool,
    /// The rows in `shown` may no longer be where they were put.
    disturbed: bool,
}

/// Erases from the cursor's row down. It starts one column in, because tmux copies the screen into
/// its history when it is erased from the top left corner.
const ERASE_DOWN: &str = "\r\x1b[C\x1b[J\r\x1b[K";

impl Screen {
    pub fn new(rewraps: bool) -> Self {
        let (shown, size, cursor) = Default::default();
        Self {
            rewraps,
            shown,
            size,
            cursor,
            cursor_shown: true,
            disturbed: true,
        }
    }

    /// Makes the next frame repaint the whole live region.
    pub fn disturb(&mut self) {
        self.disturbed = true;
    }

    /// Starts a new live region at the cursor, because something else has printed.
    pub fn forget(&mut self) {
        *self = Self::new(self.rewraps);
    }

    /// What to send to print `finished` and then show `frame` below it.
    pub fn draw(
        &mut self,
        finished: &[Line<'_>],
        mut frame: Frame,
        size: Size,
        theme: &Theme,
    ) -> String {
        frame.crop(size.height.into());
        if frame.rows.is_empty() {
            frame.rows.push(Line::default());
        }
        let rows = frame
            .rows
            .iter()
            .map(|row| wrap::clip(theme.adapt(row), size.width.into()));
        let rows: Vec<_> = rows.collect();
        let cursor = frame
            .caret
            .unwrap_or(Position::new(0, rows.len() as u16 - 1));
        let repaint = self.disturbed || size != self.size || !finished.is_empty();
        let same_cursor = (cursor, frame.caret.is_some()) == (self.cursor, self.cursor_shown);
        if !repaint && same_cursor && rows == self.shown {
            return String::new();
        }

        let mut out = String::from("\x1b[?2026h\x1b[?25l");
        up(&mut out, self.rows_above_cursor(size.width));
        if repaint {
            self.shown.clear();
            out += ERASE_DOWN;
        }
        for row in finished {
            paint(&mut out, &theme.adapt(row));
            out += "\r\n";
        }
        for (y, row) in rows.iter().enumerate() {
            out += if y == 0 { "\r" } else { "\r\n" };
            if y == usize::from(cursor.y) {
                // Should the window have just narrowed, the way back up to here stays the same.
                out += "\x1b[?7l";
            }
            if y + 1 == rows.len() && rows.len() < self.shown.len() {
                out += ERASE_DOWN;
                paint(&mut out, row);
            } else if self.shown.get(y) != Some(row) {
                out += "\x1b[K";
                paint(&mut out, row);
            }
        }
        up(&mut out, rows.len() - 1 - usize::from(cursor.y));
        let _ = write!(out, "\x1b[?7h\x1b[{}G", cursor.x + 1);
        if frame.caret.is_some() {
            out += "\x1b[?25h";
        }
        out += "\x1b[?2026l";
        (self.shown, self.size, self.disturbed) = (rows, size, false);
        (self.cursor, self.cursor_shown) = (cursor, frame.caret.is_some());
        out
    }

    /// How far the top of the live region is above the cursor, now that the window is `width` wide.
    fn rows_above_cursor(&self, width: u16) -> usize {
        if !self.rewraps || width >= self.size.width {
            return self.cursor.y.into();
        }
        let above = self.shown.iter().take(self.cursor.y.into());
        let above: usize = above.map(|row| wrap::fold(row, width.into()).len()).sum();
        above + usize::from(self.cursor.x / width)
    }
}

fn up(out: &mut String, rows: usize) {
    if rows > 0 {
        let _ = write!(out, "\x1b[{rows}A");
    }
}

fn paint(out: &mut String, row: &Line<'_>) {
    for span in &row.spans {
        let style: ContentStyle = span.style.into_crossterm();
        let _ = write!(out, "{}", style.apply(&span.content));
    }
}
