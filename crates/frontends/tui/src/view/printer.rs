//! Decides which rows go into the scrollback, so that each goes exactly once.

use dsh_text::Filter;
use ratatui::text::Line;

use crate::state::Transcript;
use crate::text::markdown::Markdown;
use crate::widgets::Detail;
use crate::widgets::item::Item;

/// How far a transcript has been printed. A call costs only what is new.
#[derive(Debug, Default)]
pub struct Printer {
    /// The first item that is not printed.
    next: usize,
    /// The reply that is partly printed.
    stream: Stream,
    /// The last rows were steps of work, which another step may follow closely.
    after_step: bool,
}

#[derive(Debug, Default)]
struct Stream {
    filter: Filter,
    markdown: Markdown,
    /// How many bytes of the reply it has seen.
    read: usize,
}

impl Printer {
    /// Leaves out everything before this item.
    pub fn starting_at(next: usize) -> Self {
        Self {
            next,
            ..Self::default()
        }
    }

    /// The rows that have become final.
    pub fn advance(&mut self, transcript: &Transcript, width: usize) -> Vec<Line<'static>> {
        let mut rows = Vec::new();
        for item in &transcript.items[self.next.saturating_sub(transcript.forgotten)..] {
            if let Item::Reply(text) = item {
                rows.extend(self.read(text, width));
                let markdown = std::mem::take(&mut self.stream).markdown;
                rows.extend(self.spaced(markdown.has_started(), false, markdown.finish(width)));
            } else {
                rows.extend(self.spaced(
                    self.after_step && item.is_step(),
                    item.is_step(),
                    item.draw(Detail::Brief, width),
                ));
            }
        }
        self.next = transcript.forgotten + transcript.items.len();
        rows.extend(self.read(&transcript.reply, width));
        rows
    }

    /// The end of the streaming reply, which is not final yet.
    pub fn preview(&self, width: usize) -> Vec<Line<'static>> {
        let mut rows = self.stream.markdown.preview(width);
        if !rows.is_empty() && !self.stream.markdown.has_started() {
            rows.insert(0, Line::default());
        }
        rows
    }

    pub fn is_after_step(&self) -> bool {
        self.after_step
    }

    fn read(&mut self, reply: &str, width: usize) -> Vec<Line<'static>> {
        let Stream {
            filter,
            markdown,
            read,
        } = &mut self.stream;
        let new = &reply[std::mem::replace(read, reply.len())..];
        if new.is_empty() {
            return Vec::new();
        }
        let (follows, rows) = (
            markdown.has_started(),
            markdown.push(&filter.clean(new), width),
        );
        self.spaced(follows, false, rows)
    }

    /// Puts a blank row before `rows`, unless they closely follow what came before.
    fn spaced(
        &mut self,
        follows: bool,
        is_step: bool,
        mut rows: Vec<Line<'static>>,
    ) -> Vec<Line<'static>> {
        if !rows.is_empty() {
            self.after_step = is_step;
            if !follows {
                rows.insert(0, Line::default());
            }
        }
        rows
    }
}
