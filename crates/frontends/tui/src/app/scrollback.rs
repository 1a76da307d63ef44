//! Runs the printer: in place for most text, and on another thread for code.
//!
//! A grammar compiles its patterns as it meets them, and keys and the agent must not wait for that.

use std::{mem, panic};

use ratatui::text::Line;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::state::Transcript;
use crate::view::{Printer, Tail};

#[derive(Default)]
pub struct Scrollback {
    /// What follows the rows that have been handed out.
    pub tail: Tail,
    /// A blank one while the real one is away.
    printer: Printer,
    away: Option<JoinHandle<(Printer, Vec<Line<'static>>)>>,
    /// Rows that came back with it.
    ready: Vec<Line<'static>>,
}

impl Scrollback {
    /// Leaves out everything before this item.
    pub fn starting_at(item: usize) -> Self {
        Self {
            printer: Printer::starting_at(item),
            ..Self::default()
        }
    }

    /// The rows that have become final. Those with code come in a call after [`Self::returned`].
    pub fn advance(&mut self, transcript: &Transcript, width: usize) -> Vec<Line<'static>> {
        let mut rows = mem::take(&mut self.ready);
        if self.away.is_some() {
            return rows;
        }
        let meets_code = self.printer.meets_code(transcript);
        if !meets_code {
            rows.extend(self.printer.advance(transcript, width));
        }
        self.tail = self.printer.tail(width);
        if meets_code {
            let mut printer = mem::take(&mut self.printer);
            let rest = transcript.copy_from(printer.next_item());
            self.away = Some(spawn_blocking(move || {
                let rows = printer.advance(&rest, width);
                (printer, rows)
            }));
        }
        rows
    }

    /// Waits for the printer to come back, or for ever if it is here. It may be dropped.
    pub async fn returned(&mut self) {
        let Some(away) = &mut self.away else {
            return std::future::pending().await;
        };
        let back = away.await;
        (self.printer, self.ready) =
            back.unwrap_or_else(|error| panic::resume_unwind(error.into_panic()));
        self.away = None;
    }

    /// Every row that is still to be printed.
    pub async fn drain(&mut self, transcript: &Transcript, width: usize) -> Vec<Line<'static>> {
        if self.away.is_some() {
            self.returned().await;
        }
        let rest = self.printer.advance(transcript, width);
        [mem::take(&mut self.ready), rest].concat()
    }
}

#[tokio::test]
async fn code_is_drawn_elsewhere_and_every_row_comes_once_and_in_order() {
    use crate::widgets::item::{Item, Tone};

    let text = |rows: Vec<Line>| Vec::from_iter(rows.iter().map(Line::to_string)).join("|");
    let (mut scrollback, mut transcript) = (Scrollback::default(), Transcript::default());
    transcript.reply = "See:\n``".into();
    assert_eq!(text(scrollback.advance(&transcript, 40)), "|See:");
    transcript.reply += "`rust\nlet a;\nlet";
    assert_eq!(text(scrollback.advance(&transcript, 40)), "");
    scrollback.returned().await;
    assert_eq!(text(scrollback.advance(&transcript, 40)), "```rust|let a;");
    assert!(scrollback.away.is_none());

    transcript.reply += " b;\n";
    assert_eq!(text(scrollback.advance(&transcript, 40)), "");
    let reply = mem::take(&mut transcript.reply) + "```";
    transcript.push(Item::Reply(reply));
    transcript.push(Item::note(Tone::Plain, "after"));
    assert_eq!(text(scrollback.advance(&transcript, 40)), "");
    let rest = scrollback.drain(&transcript, 40).await;
    assert_eq!(text(rest), "let b;|```||after");
}
