//! One interactive shell on a pseudo-terminal, and how to tell that it waits for input.

use std::{fmt, sync::Arc, time::Duration};

use dsh_agent::Agent;
use dsh_jobs::Backlog;
use dsh_tools::ToolError;
use dsh_world::{Capture, Child, Control, Exit};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite},
    sync::watch,
    time::sleep,
};

pub const PROMPT: &str = "dsh> ";
const SCROLLBACK_LINES: usize = 10_000;
const SCROLLBACK_BYTES: usize = 4 << 20;
const CHUNK: usize = 32 << 10;

/// How long it must be quiet after our own prompt, after what looks like a program's, and after
/// anything else.
const AFTER_PROMPT: Duration = Duration::from_millis(50);
const AFTER_QUESTION: Duration = Duration::from_millis(500);
const IDLE: Duration = Duration::from_secs(3);
const TIMEOUT: Duration = Duration::from_secs(30);

pub type Input = Box<dyn AsyncWrite + Send + Sync + Unpin>;

/// It lasts until it is closed, or its agent ends.
pub struct Terminal {
    pub id: String,
    pub name: Option<String>,
    pub control: Arc<dyn Control>,
    /// Held for the whole of a send, so that there is one at a time.
    pub input: Arc<tokio::sync::Mutex<Input>>,
    screen: watch::Sender<Screen>,
    /// Replaced once a job has been given it.
    pub unread: Arc<Mutex<Backlog>>,
}

/// What it printed, without control sequences.
#[derive(Default)]
struct Screen {
    scrollback: String,
    /// Whether it printed anything since the last send.
    answered: bool,
    exit: Option<Exit>,
}

impl Screen {
    fn print(&mut self, text: &str) {
        self.answered = true;
        self.scrollback.push_str(text);
        if self.scrollback.len() > SCROLLBACK_BYTES {
            let half = self.scrollback.ceil_char_boundary(SCROLLBACK_BYTES / 2);
            self.scrollback.drain(..half);
        }
    }
}

/// Why a send stopped waiting.
#[derive(Clone, Copy, PartialEq)]
pub enum Wait {
    StdinRead,
    InferredIdle,
    Timeout,
    SessionExit,
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::StdinRead => "stdin_read",
            Self::InferredIdle => "inferred_idle",
            Self::Timeout => "timeout",
            Self::SessionExit => "session_exit",
        })
    }
}

impl Terminal {
    pub fn attach(
        agent: &Agent,
        id: String,
        name: Option<String>,
        child: Child,
    ) -> Result<Arc<Self>, ToolError> {
        let Child {
            stdin,
            stdout,
            control,
            ..
        } = child;
        let (screen, unread) = (watch::Sender::default(), Arc::<Mutex<Backlog>>::default());
        agent.ctx.spawn(record(
            stdout,
            control.clone(),
            screen.clone(),
            unread.clone(),
        ))?;
        Ok(Arc::new(Self {
            id,
            name,
            control,
            input: Arc::new(stdin.into()),
            screen,
            unread,
        }))
    }

    /// Its id, with its name if it has one.
    pub fn title(&self) -> String {
        self.name
            .as_ref()
            .map_or_else(|| self.id.clone(), |name| format!("{} ({name})", self.id))
    }

    pub fn has_exited(&self) -> bool {
        self.screen.borrow().exit.is_some()
    }

    pub fn status(&self) -> String {
        match &self.screen.borrow().exit {
            None => "running".into(),
            Some(Exit::Code(code)) => format!("exited code={code} signal=null"),
            Some(Exit::Signal(name)) => format!("exited code=null signal={name}"),
        }
    }

    /// The `count` lines before the newest `offset`, and which ones those are.
    pub fn scrollback(&self, offset: usize, count: usize) -> String {
        let screen = self.screen.borrow();
        let mut lines: Vec<_> = screen
            .scrollback
            .lines()
            .rev()
            .take(SCROLLBACK_LINES)
            .collect();
        lines.reverse();
        let end = lines.len().saturating_sub(offset);
        let start = end.saturating_sub(count);
        let (text, first) = (lines[start..end].join("\n"), end.min(start + 1));
        format!("{text}\n[lines: {first}-{end} of {}]", lines.len())
    }

    /// From now on, only new output can show that it is ready.
    pub fn expect_answer(&self) {
        self.screen.send_modify(|screen| screen.answered = false);
    }

    /// Waits until it seems to want input, or for a while at most.
    pub async fn settle(&self) -> Wait {
        let asks = |screen: &Screen| {
            let text = &screen.scrollback;
            let mark = text.strip_suffix(' ').unwrap_or(text);
            screen.answered
                && !text.ends_with(PROMPT)
                && mark.ends_with(['>', '$', '#', ':', '?', ']', ')'])
        };
        tokio::select! {
            wait = self.back_at_prompt() => wait,
            () = self.quiet(AFTER_QUESTION, asks) => Wait::StdinRead,
            () = self.quiet(IDLE, |_| true) => Wait::InferredIdle,
            () = sleep(TIMEOUT) => Wait::Timeout,
        }
    }

    /// Waits until the shell itself wants a command, or has exited.
    pub async fn back_at_prompt(&self) -> Wait {
        let ready = |screen: &Screen| {
            screen.exit.is_some() || screen.answered && screen.scrollback.ends_with(PROMPT)
        };
        loop {
            self.quiet(AFTER_PROMPT, ready).await;
            if self.has_exited() {
                return Wait::SessionExit;
            }
            // With several lines sent at once, a prompt may only mean that the next has begun.
            if self
                .control
                .foreground()
                .await
                .is_ok_and(|group| group == self.control.pid())
            {
                return Wait::StdinRead;
            }
        }
    }

    /// Waits until the screen has met `condition` and stayed as it is for `time`.
    async fn quiet(&self, time: Duration, condition: impl Fn(&Screen) -> bool) {
        let mut screen = self.screen.subscribe();
        loop {
            let met = condition(&screen.borrow_and_update());
            tokio::select! {
                () = sleep(time), if met => return,
                _ = screen.changed() => {}
            }
        }
    }
}

async fn record(
    mut output: impl AsyncRead + Unpin,
    control: Arc<dyn Control>,
    screen: watch::Sender<Screen>,
    unread: Arc<Mutex<Backlog>>,
) {
    let reading = async {
        let mut chunk = vec![0; CHUNK];
        // It holds back a character that a read has split.
        let mut characters = Capture::new(2 * CHUNK, 0);
        let mut filter = dsh_text::Filter::default();
        while let Ok(size @ 1..) = output.read(&mut chunk).await {
            characters.push(&chunk[..size]);
            let text = filter.clean(&characters.take_text());
            unread.lock().push(text.as_bytes());
            screen.send_modify(|screen| screen.print(&text));
        }
    };
    let exiting = async {
        let exit = control
            .wait()
            .await
            .unwrap_or_else(|_| Exit::Signal("unknown".into()));
        screen.send_modify(|screen| screen.exit = Some(exit));
    };
    tokio::join!(reading, exiting);
}
