//! The terminal interface, in a pseudo-terminal with an emulator behind it.

mod commands;
mod composer;
mod prompts;
mod restore;
mod screen;
mod sessions;

use dsh_support::{Desk, Window};

const WIDE: (u16, u16) = (80, 40);
/// The Esc key, in the form that cannot begin a sequence.
const ESC: &str = "\x1b[27u";
/// The composer of an idle session with no draft.
const IDLE: &str = "? keys";

/// Starts dsh, and waits for its composer.
fn open(desk: &Desk, size: (u16, u16)) -> Window {
    let window = desk.window(size, &[]);
    window.shows(IDLE);
    window
}

/// What the window has shown below its heading, without the figures that change from run to run.
fn steady(desk: &Desk, window: &Window) -> String {
    let text = window
        .text()
        .replace(&*desk.work.to_string_lossy(), "[work]");
    let figures = regex::Regex::new(r"\b\d+(\.\d)?s\b|\$0\.\d+").unwrap();
    figures
        .replace_all(
            text.split_once("\n\n› ").map_or(&text, |(_, rest)| rest),
            "#",
        )
        .into_owned()
}
