//! Standard output and standard error. All text but JSON passes the filter for untrusted text.

use std::{
    io::{self, IsTerminal, Write},
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use dsh_frontend::CancellationToken;
use dsh_interaction::{Level, Notice};

use crate::json::Event;

pub struct Console {
    /// Whether a person is watching standard error.
    pub shows_progress: bool,
    /// Why standard output stopped taking text.
    pub failure: OnceLock<io::Error>,
    /// Cancelled when it does.
    pub closed: CancellationToken,
    /// Whether the `final` event is out. Work that is stopped after it goes unreported.
    is_final: AtomicBool,
}

impl Console {
    pub fn new() -> Self {
        Self {
            shows_progress: io::stderr().is_terminal(),
            failure: OnceLock::new(),
            closed: CancellationToken::new(),
            is_final: false.into(),
        }
    }

    pub fn answer(&self, text: &str) {
        self.out(dsh_text::clean(text).trim_end_matches('\n'));
    }

    pub fn json(&self, event: &Event) {
        if !self
            .is_final
            .fetch_or(matches!(event, Event::Final { .. }), Relaxed)
        {
            self.out(&serde_json::to_string(event).expect("an event has only string keys"));
        }
    }

    pub fn warn(&self, text: &str) {
        // With standard error gone there is nowhere left to complain.
        _ = writeln!(io::stderr(), "dsh: {}", dsh_text::clean(text));
    }

    /// Lines that close a run, whoever reads them.
    pub fn report(&self, text: &str) {
        _ = writeln!(io::stderr(), "{}", dsh_text::clean(text));
    }

    /// One short line, for a person only.
    pub fn progress(&self, text: &str) {
        const WIDTH: usize = 120;
        if self.shows_progress {
            let mut line = dsh_text::one_line(text);
            if let Some((cut, _)) = line.char_indices().nth(WIDTH) {
                line.replace_range(cut.., "…");
            }
            _ = writeln!(io::stderr(), "{line}");
        }
    }

    pub fn notice(&self, notice: &Notice) {
        if notice.level == Level::Warning || self.shows_progress {
            self.warn(&notice.text);
        }
    }

    fn out(&self, line: &str) {
        if let Err(error) = writeln!(io::stdout(), "{line}") {
            self.failure.get_or_init(|| error);
            self.closed.cancel();
        }
    }
}
