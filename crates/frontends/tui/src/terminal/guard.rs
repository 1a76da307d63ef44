//! Puts the terminal into the modes that we need, and takes it out of them on every way out.

use std::io::{self, Write};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};

use crossterm::terminal;

/// Saves the title, then turns on bracketed paste, focus reports and unambiguous keys.
const ENTER: &str = "\x1b[22;2t\x1b[?2004h\x1b[?1004h\x1b[>1u";
/// Undoes [`ENTER`], and whatever a half-sent frame may have left on.
const LEAVE: &str =
    "\x1b[<u\x1b[?1004l\x1b[?2004l\x1b]2;\x07\x1b[23;2t\x1b[m\x1b[?7h\x1b[?25h\x1b[?2026l";

// These are global because the terminal is, and the panic hook must reach them.
static ENTERED: AtomicBool = AtomicBool::new(false);
static ALTERNATE: AtomicBool = AtomicBool::new(false);

/// While it lives, the terminal is ours.
#[derive(Debug)]
pub struct Guard(());

impl Guard {
    pub fn enter() -> io::Result<Self> {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let report = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                if restore() {
                    let _ = send("\n\n");
                }
                report(panic);
            }));
        });
        terminal::enable_raw_mode()?;
        ENTERED.store(true, Ordering::Relaxed);
        let guard = Self(());
        send(ENTER)?;
        Ok(guard)
    }

    /// True once a panic, perhaps in a task that the process survives, has restored the terminal.
    pub fn is_broken(&self) -> bool {
        !ENTERED.load(Ordering::Relaxed)
    }

    pub fn is_alternate(&self) -> bool {
        ALTERNATE.load(Ordering::Relaxed)
    }

    /// Switches to or from the alternate screen.
    pub fn alternate(&self, on: bool) -> io::Result<()> {
        if ALTERNATE.swap(on, Ordering::Relaxed) != on {
            send(if on {
                "\x1b[?1049h\x1b[?25l"
            } else {
                "\x1b[?1049l\x1b[?25h"
            })?;
        }
        Ok(())
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        restore();
    }
}

/// Returns whether there was anything to undo. Errors mean that the terminal is gone.
fn restore() -> bool {
    let entered = ENTERED.swap(false, Ordering::Relaxed);
    if entered {
        let _ = terminal::disable_raw_mode();
        if ALTERNATE.swap(false, Ordering::Relaxed) {
            let _ = send("\x1b[?1049l");
        }
        let _ = send(LEAVE);
    }
    entered
}

/// Writes to the terminal at once.
pub fn send(text: impl AsRef<[u8]>) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_ref())?;
    out.flush()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs itself again, in a window, to panic there.
    #[test]
    fn a_panic_restores_the_terminal_before_its_message() {
        if std::env::var_os("IN_WINDOW").is_some() {
            let guard = Guard::enter().unwrap();
            guard.alternate(true).unwrap();
            std::mem::forget(guard);
            panic!("on purpose");
        }
        let mut desk = dsh_support::Desk::new(std::env::current_exe().unwrap());
        desk.set_env("IN_WINDOW", "1");
        let window = desk.window((80, 40), &["a_panic_restores", "--nocapture"]);
        let screen = window.shows("on purpose").screen();
        assert!(!screen.hide_cursor() && !screen.alternate_screen() && !screen.bracketed_paste());
        assert!(window.is_cooked());
    }
}
