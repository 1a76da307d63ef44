//! The real terminal: the only part of the interface that reads it or writes to it.

mod guard;
mod input;
mod keys;
mod plain;
mod screen;

use std::io::{self, Stdin};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use crossterm::Command;
use crossterm::clipboard::CopyToClipboard;
use dsh_frontend::Locale;
use dsh_runtime::Host;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{
    SaFlags, SigAction, SigHandler, SigSet, Signal::SIGTSTP, killpg, sigaction,
};
use ratatui::backend::{Backend, CrosstermBackend};
use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect, Size};
use ratatui::text::Line;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::signal::unix::{Signal, SignalKind, signal};

use self::guard::{Guard, send};
use self::input::Decoder;
pub use self::input::Input;
pub use self::keys::Key;
use self::plain::Plain;
pub use self::screen::Frame;
use self::screen::Screen;
use crate::theme::{Choice, Theme};

/// After a resize nothing is drawn for this long. tmux reports sizes up to 250 ms late while a
/// window is dragged, and a frame drawn for the wrong size leaves rows behind.
const RESIZE_SETTLES: Duration = Duration::from_millis(280);

pub struct Terminal {
    pub theme: Theme,
    guard: Option<Guard>,
    /// Present on a terminal that cannot move its cursor.
    plain: Option<Plain>,
    stdin: AsyncFd<Stdin>,
    resized: Signal,
    /// A request to suspend that did not come as a key.
    suspended: Signal,
    decoder: Decoder,
    screen: Screen,
    /// What the alternate screen shows.
    page: Buffer,
    size: Size,
    settles: Option<Instant>,
    title: String,
    /// Known only once the terminal has reported a change of focus.
    focused: bool,
    has_notifications: bool,
}

impl Terminal {
    pub fn open(host: &Host, choice: Choice) -> io::Result<Self> {
        let var = |name| host.var(name).unwrap_or_default();
        let is_dumb = var("TERM") == "dumb";
        let in_tmux = !var("TMUX").is_empty();
        let truncates = !var("XTERM_VERSION").is_empty()
            || ["linux", "vt", "st-"]
                .iter()
                .any(|name| var("TERM").starts_with(name));
        let has_notifications = ["iTerm.app", "WezTerm", "ghostty"].contains(&var("TERM_PROGRAM"))
            || var("TERM") == "xterm-kitty";
        // SAFETY: nothing in dsh closes or replaces standard input.
        let stdin = unsafe { AsyncFd::register_with_interest(io::stdin(), Interest::READABLE) }?;
        let terminal = Self {
            theme: Theme {
                colour: var("NO_COLOR").is_empty() && !is_dumb,
                true_colour: ["truecolor", "24bit"].contains(&var("COLORTERM")),
                unicode: Locale::of(host).is_utf8(),
                choice,
                reported: None,
            },
            guard: (!is_dumb).then(Guard::enter).transpose()?,
            plain: is_dumb.then(Plain::default),
            stdin,
            resized: signal(SignalKind::window_change())?,
            suspended: signal(SignalKind::from_raw(SIGTSTP as i32))?,
            decoder: Decoder::default(),
            screen: Screen::new(in_tmux || !truncates),
            page: Buffer::default(),
            size: window_size(),
            settles: None,
            title: String::new(),
            focused: false,
            has_notifications: has_notifications && !in_tmux,
        };
        // The answer, if there is one, arrives among the keys. The Linux console would print this.
        if terminal.theme.colour && var("TERM") != "linux" {
            send("\x1b]11;?\x1b\\")?;
        }
        Ok(terminal)
    }

    /// Waits for input, or returns none when the screen should be drawn again. An error means that
    /// the terminal is gone. Nothing is lost if the future is dropped.
    pub async fn read(&mut self) -> io::Result<Vec<Input>> {
        let mut inputs = tokio::select! {
            biased;
            bytes = read_some(&self.stdin) => match &mut self.plain {
                Some(plain) => plain.read(&bytes?),
                None => self.decoder.feed(&bytes?, Instant::now()),
            },
            () = until(self.decoder.deadline()) => self.decoder.flush(),
            _ = self.suspended.recv() => vec![Input::Key(Key::Ctrl('z'))],
            _ = self.resized.recv() => {
                self.note_resize();
                Vec::new()
            }
            () = until(self.settles) => {
                self.settles = None;
                Vec::new()
            }
        };
        inputs.retain(|input| {
            match *input {
                Input::Focus(focused) => self.focused = focused,
                Input::Background(shade) => self.theme.reported = Some(shade),
                Input::Key(_) | Input::Paste(_) | Input::HugePaste => return true,
            }
            false
        });
        Ok(inputs)
    }

    /// Whether it takes only plain lines. It then prints a frame whenever the frame changes.
    pub fn is_dumb(&self) -> bool {
        self.plain.is_some()
    }

    pub fn size(&self) -> Size {
        self.size
    }

    /// False while the window is being resized; [`Self::read`] returns when that is over.
    pub fn is_steady(&mut self) -> bool {
        if self.size != window_size() {
            self.note_resize();
        }
        self.settles.is_none()
    }

    /// Prints `finished` into the scrollback and shows `frame` below it.
    pub fn draw(&mut self, finished: &[Line<'_>], frame: Frame) -> io::Result<()> {
        if let Some(plain) = &mut self.plain {
            return send(plain.draw(finished, &frame.rows, &self.theme));
        }
        self.guard()?.alternate(false)?;
        self.page = Buffer::default();
        self.size = window_size();
        send(self.screen.draw(finished, frame, self.size, &self.theme))
    }

    /// Empties the screen by scrolling it away, since some terminals lose what is erased.
    pub fn clear(&mut self) -> io::Result<()> {
        self.draw(&[], Frame::default())?;
        self.screen.forget();
        send("\n".repeat(usize::from(self.size.height) - 1) + "\x1b[H")
    }

    /// Fills the alternate screen.
    pub fn draw_page(&mut self, rows: &[Line<'_>]) -> io::Result<()> {
        let mut page = Buffer::empty(Rect::from((Position::ORIGIN, self.size)));
        let mut backend = CrosstermBackend::new(io::stdout().lock());
        if !self.guard()?.is_alternate() {
            // A live region left on the hidden screen could not be followed through a resize.
            self.draw(&[], Frame::default())?;
            self.guard()?.alternate(true)?;
        }
        if self.page.area != page.area {
            backend.clear()?;
            self.page = page.clone();
        }
        for (y, row) in (0..self.size.height).zip(rows) {
            page.set_line(0, y, &self.theme.adapt(row), self.size.width);
        }
        backend.draw(self.page.diff(&page).into_iter())?;
        self.page = page;
        Backend::flush(&mut backend)
    }

    pub fn set_title(&mut self, title: &str) -> io::Result<()> {
        let title = dsh_text::one_line(title);
        if title != self.title && !self.is_dumb() {
            send(format!("\x1b]2;{title}\x07"))?;
            self.title = title;
        }
        Ok(())
    }

    /// Gets the attention of a user who is not known to be looking.
    pub fn notify(&self, text: &str) -> io::Result<()> {
        match (self.focused, self.has_notifications) {
            (true, _) => Ok(()),
            (false, true) => send(format!("\x1b]9;dsh: {}\x07", dsh_text::one_line(text))),
            (false, false) => send("\x07"),
        }
    }

    pub fn copy(&self, text: &str) -> io::Result<()> {
        let mut sequence = String::new();
        CopyToClipboard::to_clipboard_from(text)
            .write_ansi(&mut sequence)
            .map_err(io::Error::other)?;
        send(sequence)
    }

    /// Hands the terminal over, as we found it, until `work` is done.
    pub async fn lend<T>(&mut self, work: impl Future<Output = T>) -> io::Result<T> {
        self.draw(&[], Frame::default())?;
        self.guard = None;
        // Meanwhile there is nothing to restore, and an editor's Ctrl+Z must stop us along with it.
        let stop = SigAction::new(SigHandler::SigDfl, SaFlags::empty(), SigSet::empty());
        // SAFETY: the default action runs no code of ours.
        let listen = unsafe { sigaction(SIGTSTP, &stop) }?;
        let result = work.await;
        // SAFETY: this only puts back the handler that tokio installed.
        unsafe { sigaction(SIGTSTP, &listen) }?;
        self.guard = (!self.is_dumb()).then(Guard::enter).transpose()?;
        self.size = window_size();
        self.title.clear();
        self.screen.disturb();
        Ok(result)
    }

    /// Stops dsh, and returns once the shell has continued it.
    pub async fn suspend(&mut self) -> io::Result<()> {
        let stop = async { killpg(nix::unistd::getpgrp(), SIGTSTP) };
        Ok(self.lend(stop).await??)
    }

    fn note_resize(&mut self) {
        self.settles = Some(Instant::now() + RESIZE_SETTLES);
        (self.size, self.page) = (window_size(), Buffer::default());
        self.screen.disturb();
    }

    /// Takes the terminal back after a panic elsewhere restored it, leaving the message in place.
    fn guard(&mut self) -> io::Result<&Guard> {
        let guard = match self.guard.take().filter(|guard| !guard.is_broken()) {
            Some(guard) => guard,
            None => {
                self.screen.forget();
                Guard::enter()?
            }
        };
        Ok(self.guard.insert(guard))
    }
}

/// Sleeps until `deadline`, or for ever without one.
pub async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
        None => std::future::pending().await,
    }
}

/// Reads without blocking, yet without making the descriptor non-blocking: the shell shares it.
async fn read_some(stdin: &AsyncFd<Stdin>) -> io::Result<Vec<u8>> {
    let read = |stdin: &Stdin| {
        let mut watched = [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)];
        if poll(&mut watched, PollTimeout::ZERO).unwrap_or(0) == 0 {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let mut bytes = [0; 4096];
        match nix::unistd::read(stdin, &mut bytes)? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            length => Ok(bytes[..length].to_vec()),
        }
    };
    stdin.async_io(Interest::READABLE, read).await
}

/// A pseudo-terminal that was never given a size reports zero.
fn window_size() -> Size {
    match crossterm::terminal::window_size() {
        Ok(window) if window.columns > 0 && window.rows > 0 => {
            Size::new(window.columns, window.rows)
        }
        _ => Size::new(80, 24),
    }
}
