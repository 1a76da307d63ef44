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

/// What the live region must know of the rows above it.
#[derive(Debug, Default)]
pub struct Tail {
    /// The end of the streaming reply, which is not final yet.
    pub preview: Vec<Line<'static>>,
    pub after_step: bool,
}

impl Printer {
    /// Leaves out everything before this item.
    pub fn starting_at(next: usize) -> Self {
        Self {
            next,
            ..Self::default()
        }
    }

    pub fn next_item(&self) -> usize {
        self.next
    }

    /// Whether the next advance may highlight code.
    pub fn meets_code(&self, transcript: &Transcript) -> bool {
        let (mut stream, fresh) = (Some(&self.stream), Stream::default());
        // Only the first reply can be the one that is partly printed.
        let mut in_reply = |text: &str| {
            let Stream { markdown, read, .. } = stream.take().unwrap_or(&fresh);
            markdown.meets_code(&text[*read..])
        };
        let in_items = transcript
            .items_from(self.next)
            .iter()
            .any(|item| match item {
                Item::Reply(text) => in_reply(text),
                Item::Document(text) => fresh.markdown.meets_code(text),
                _ => false,
            });
        in_items || in_reply(&transcript.reply)
    }

    /// The rows that have become final.
    pub fn advance(&mut self, transcript: &Transcript, width: usize) -> Vec<Line<'static>> {
        let mut rows = Vec::new();
        for item in transcript.items_from(self.next) {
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

    pub fn tail(&self, width: usize) -> Tail {
        let mut preview = self.stream.markdown.preview(width);
        if !preview.is_empty() && !self.stream.markdown.has_started() {
            preview.insert(0, Line::default());
        }
        Tail {
            preview,
            after_step: self.after_step,
        }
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
