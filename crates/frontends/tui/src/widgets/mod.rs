//! The parts of the interface. Each keeps its own state, takes keys and draws rows; none does I/O.

pub mod approval;
pub mod card;
pub mod composer;
mod diff;
mod editor;
pub mod goal;
pub mod help;
pub mod item;
pub mod list;
pub mod picker;
pub mod question;
pub mod secret;
pub mod status;
pub mod viewer;

use ratatui::style::Stylize;
use ratatui::text::Line;

use crate::text::wrap;
use crate::theme::SPINNER;

/// How long the spinner shows each of its frames. One turn takes a second.
pub const SPINNER_MILLIS: i64 = 125;

/// What a prompt says while it takes no keys.
const NOT_LISTENING: &str = "keys go to your draft until you pause";

/// How much of something to draw.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Detail {
    /// What belongs in the scrollback.
    Brief,
    /// Everything, for the viewer and for approvals.
    Full,
}

impl Detail {
    fn limit(self, brief: usize) -> usize {
        match self {
            Self::Brief => brief,
            Self::Full => usize::MAX,
        }
    }
}

pub fn spinner(now: i64) -> &'static str {
    SPINNER[(now / SPINNER_MILLIS) as usize % SPINNER.len()]
}

/// The top of a dialog: the first line in a rule if it fits there, and the rest as prose.
fn heading(text: &str, width: usize) -> Vec<Line<'static>> {
    let (first, rest) = text.split_once('\n').unwrap_or((text, ""));
    let (title, rest) = if Line::from(first).width() + 6 <= width {
        (first, rest)
    } else {
        ("", text)
    };
    let mut rows = vec![wrap::rule(title.to_owned().bold(), width)];
    if !rest.is_empty() {
        rows.extend(wrap::paragraph("", rest.into(), width));
    }
    rows
}
