//! A terminal window: a pseudo-terminal with an emulator behind it.

use std::{
    io::{Read, Write},
    num::NonZeroU16,
    os::fd::AsFd,
    process::Child,
    sync::{Arc, Weak},
    thread,
    time::Instant,
};

use nix::{
    poll::{PollFd, PollFlags, poll},
    sys::{signal::kill, termios},
    unistd::Pid,
};
use parking_lot::{Condvar, Mutex};
use pty_process::{
    Size,
    blocking::{Command, Pty},
};

use crate::{Desk, PATIENCE, Signal, until};

/// A program in a terminal of its own. It is killed on drop.
pub struct Window {
    pty: Option<Arc<Pty>>,
    child: Child,
    display: Arc<(Mutex<Display>, Condvar)>,
    /// When the program was started.
    pub started: Instant,
}

struct Display {
    emulator: vt100::Parser,
    received: Vec<u8>,
}

impl Desk {
    /// Starts dsh in a window of `(columns, rows)`.
    pub fn window(&self, size: (u16, u16), args: &[&str]) -> Window {
        self.launch(size, Command::new(&self.program).args(args))
    }

    /// Starts a bash script in a window of `(columns, rows)`. `$0` is dsh.
    pub fn shell_window(&self, size: (u16, u16), script: &str) -> Window {
        self.launch(
            size,
            Command::new("bash").args(["-c", script]).arg(&self.program),
        )
    }

    fn launch(&self, (columns, rows): (u16, u16), command: Command) -> Window {
        let (pty, pts) = pty_process::blocking::open().expect("the system has a free terminal");
        pty.resize(Size::new(rows, columns))
            .expect("the terminal is open");
        let command = command
            .current_dir(&self.work)
            .env_clear()
            .env("TERM", "xterm-256color");
        // Like xterm, the emulator cuts rows when it narrows instead of rewrapping them.
        let command = command.env("XTERM_VERSION", "vt100").envs(&self.env);
        let emulator = vt100::Parser::new(cells(rows), cells(columns), 2000);
        let display = Arc::new((
            Mutex::new(Display {
                emulator,
                received: Vec::new(),
            }),
            Condvar::new(),
        ));
        let (pty, started) = (Arc::new(pty), Instant::now());
        let child = command.spawn(pts).expect("the program starts");
        let (source, sink) = (Arc::downgrade(&pty), display.clone());
        thread::spawn(move || while pump(&source, &sink).is_some() {});
        Window {
            pty: Some(pty),
            child,
            display,
            started,
        }
    }
}

impl Window {
    /// Sends bytes as the keyboard would, all at once.
    pub fn press(&self, keys: &str) {
        self.pty()
            .write_all(keys.as_bytes())
            .expect("the terminal is open");
    }

    /// Sends a bracketed paste.
    pub fn paste(&self, text: &str) {
        self.press(&format!("\x1b[200~{text}\x1b[201~"));
    }

    /// Enters a line. It is pasted, because an Enter in a burst of keys is only a line break.
    pub fn submit(&self, line: &str) {
        self.paste(line);
        self.press("\r");
    }

    /// Waits until `text` is on the screen.
    #[track_caller]
    pub fn shows(&self, text: &str) -> &Self {
        self.until(text, |screen| screen.contents().contains(text))
    }

    /// Waits until `text` is off the screen.
    #[track_caller]
    pub fn hides(&self, text: &str) -> &Self {
        self.until(&format!("the end of {text}"), |screen| {
            !screen.contents().contains(text)
        })
    }

    /// Waits until a whole frame meets `condition`.
    #[track_caller]
    pub fn until(&self, what: &str, condition: impl Fn(&vt100::Screen) -> bool) -> &Self {
        let (deadline, mut display) = (Instant::now() + PATIENCE, self.display.0.lock());
        while display.is_mid_frame() || !condition(display.emulator.screen()) {
            let timed_out = self
                .display
                .1
                .wait_until(&mut display, deadline)
                .timed_out();
            assert!(
                !timed_out,
                "never saw {what:?} in:\n{}",
                display.emulator.screen().contents()
            );
        }
        self
    }

    /// The emulator's state between two frames.
    pub fn screen(&self) -> vt100::Screen {
        let seen = Mutex::new(None);
        self.until("a whole frame", |screen| {
            seen.lock().insert(screen.clone()).size().0.get() > 0
        });
        seen.into_inner().expect("the condition ran")
    }

    /// The scrollback and the screen, one row a line.
    pub fn text(&self) -> String {
        let (mut screen, mut rows) = (self.screen(), Vec::new());
        for back in (1..=screen.scrollback_len()).rev() {
            screen.set_scrollback(back);
            rows.extend(screen.rows(0, u16::MAX).next());
        }
        screen.set_scrollback(0);
        rows.extend(screen.rows(0, u16::MAX));
        rows.iter()
            .map(|row| row.trim_end())
            .collect::<Vec<_>>()
            .join("\n")
            .trim_end()
            .to_owned()
    }

    /// Everything that the program has written.
    pub fn received(&self) -> String {
        String::from_utf8_lossy(&self.display.0.lock().received).into_owned()
    }

    /// Changes the size to `(columns, rows)`.
    pub fn resize(&self, (columns, rows): (u16, u16)) {
        let mut display = self.display.0.lock();
        display.emulator.set_size(cells(rows), cells(columns));
        self.pty()
            .resize(Size::new(rows, columns))
            .expect("the terminal is open");
    }

    /// Whether the terminal echoes and edits lines, as a shell expects to find it.
    pub fn is_cooked(&self) -> bool {
        let modes = termios::tcgetattr(self.pty())
            .expect("the terminal is open")
            .local_flags;
        modes.contains(termios::LocalFlags::ECHO | termios::LocalFlags::ICANON)
    }

    /// The program's process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Signals the program.
    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid().cast_signed()), signal).expect("the program is running");
    }

    /// Closes the window under the program.
    pub fn hang_up(&mut self) {
        self.pty = None;
    }

    /// Waits for the program to end. Returns its exit code, or `None` if a signal ended it.
    #[track_caller]
    pub fn wait(&mut self) -> Option<i32> {
        until("the program's end", || {
            matches!(self.child.try_wait(), Ok(Some(_)))
        });
        self.child.wait().expect("it has ended").code()
    }

    fn pty(&self) -> &Pty {
        self.pty.as_ref().expect("the window is open")
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

impl Display {
    /// Whether synchronized output has begun and not ended.
    fn is_mid_frame(&self) -> bool {
        let mut marks = self
            .received
            .windows(8)
            .rev()
            .filter(|mark| mark.starts_with(b"\x1b[?2026"));
        marks.next().is_some_and(|mark| mark[7] == b'h')
    }
}

/// Moves output to the display. It lets go of the terminal often, so that a hang-up can close it.
fn pump(pty: &Weak<Pty>, display: &(Mutex<Display>, Condvar)) -> Option<()> {
    let pty = pty.upgrade()?;
    if poll(&mut [PollFd::new(pty.as_fd(), PollFlags::POLLIN)], 20_u8) == Ok(1) {
        let mut bytes = [0; 1 << 14];
        let length = (&*pty).read(&mut bytes).ok().filter(|length| *length > 0)?;
        let mut shown = display.0.lock();
        shown.emulator.process(&bytes[..length]);
        shown.received.extend(&bytes[..length]);
        display.1.notify_all();
    }
    Some(())
}

fn cells(count: u16) -> NonZeroU16 {
    NonZeroU16::new(count).expect("a window has a size")
}
