//! The process seam: commands run to their end, and children that are talked to.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use dsh_runtime::Service;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;

use crate::{Captured, DenialSigns, Policy};

/// Starts processes in the execution world. None of them outlives dsh.
///
/// A process gets the world's environment without its secrets, then [`Command::env`]. If its
/// policy cannot be enforced, it does not start.
#[async_trait]
pub trait Processes: Send + Sync {
    /// Runs a command until it exits, times out or is cancelled.
    ///
    /// What it leaves in the background after exiting lives on and does not hold the call. A
    /// timeout, `cancel` or dropping the future ends its whole tree. dsh's keys are masked in its
    /// output.
    async fn run(
        &self,
        command: Command,
        limits: Limits,
        live: Option<LiveOutput>,
        cancel: CancellationToken,
    ) -> Result<Outcome, ProcessError>;

    /// Starts a long-lived child, such as a server or a terminal.
    async fn spawn(&self, command: Command, io: Io) -> Result<Child, ProcessError>;

    /// Really tries each sandbox backend, in the order in which they would be chosen.
    async fn probe(&self) -> Result<Vec<Confinement>, ProcessError>;

    /// Fails if no command could be confined. It is cheap enough to ask at every start.
    async fn check(&self) -> Result<(), ProcessError>;

    /// Takes the protected files that confined processes changed since the last call.
    async fn breaches(&self) -> Vec<Breach>;
}

impl Service for dyn Processes {
    const NAME: &'static str = "subprocess";
}

/// Processes on the machine that runs dsh, even while the world is elsewhere. It is for the user's
/// own servers, whose secrets must not travel.
pub struct HostProcesses(pub Arc<dyn Processes>);

impl Service for HostProcesses {
    const NAME: &'static str = "hostProcesses";
}

/// A program to start.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Command {
    /// The program, looked up on the world's `PATH`, and its arguments.
    pub argv: Vec<String>,
    /// Its working folder. A relative one starts at the workspace.
    pub cwd: PathBuf,
    /// Variables to set, or with `None` to remove.
    pub env: Vec<(String, Option<String>)>,
    /// What [`Processes::run`] feeds it. If this is empty, it reads `/dev/null`.
    pub stdin: Vec<u8>,
    /// What it may touch; [`Policy::trusted`] leaves it unconfined.
    pub policy: Policy,
}

impl Command {
    /// A program that starts in the workspace.
    pub fn new(argv: impl IntoIterator<Item = impl Into<String>>, policy: Policy) -> Self {
        Self {
            argv: argv.into_iter().map(Into::into).collect(),
            cwd: PathBuf::new(),
            env: Vec::new(),
            stdin: Vec::new(),
            policy,
        }
    }

    /// A script for a fresh `bash`, which is told that nobody watches its output.
    pub fn shell(script: &str, policy: Policy) -> Self {
        // Under sshd, bash would read `.bashrc` even for `-c`.
        Self::new(["bash", "--norc", "-c", script], policy)
            .env("NO_COLOR", "1")
            .env("TERM", "dumb")
            .env("PAGER", "cat")
            .env("GIT_PAGER", "cat")
    }

    /// Sets a variable.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.push((name.into(), Some(value.into())));
        self
    }
}

/// Bounds on one [`Processes::run`].
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Limits {
    /// When to end the tree.
    pub timeout: Option<Duration>,
    /// Bytes kept from the start of each stream.
    pub head: usize,
    /// Bytes kept from the end of each stream.
    pub tail: usize,
    /// Whether a stream that does not fit is also saved to a file, up to [`Limits::SPILL_BYTES`].
    pub spill: bool,
}

impl Limits {
    /// The most that a spill file holds.
    pub const SPILL_BYTES: u64 = 64 << 20;
}

/// One of a process's two output streams.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

/// Sees output as it arrives. It must be quick, and must bound whatever it keeps.
pub type LiveOutput = Arc<dyn Fn(Stream, &[u8]) + Send + Sync>;

/// How a run went.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Outcome {
    /// How the process exited. One that traps a signal can time out and still exit 0.
    pub exit: Exit,
    /// Why it ended.
    pub ending: Ending,
    /// Its standard output.
    pub stdout: Captured,
    /// Its standard error.
    pub stderr: Captured,
    /// How well it was confined; `None` if its policy asked for no confinement.
    pub enforcement: Option<Enforcement>,
    /// Whether it failed and its output looks as if the sandbox blocked something.
    pub denied: bool,
}

impl Outcome {
    /// Whether it finished by itself with status 0.
    pub fn success(&self) -> bool {
        self.ending == Ending::Finished && self.exit == Exit::Code(0)
    }
}

/// Why a run ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// By itself.
    Finished,
    /// Its timeout passed.
    TimedOut,
    /// The caller cancelled it.
    Cancelled,
}

/// How a process exited.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    /// With this status.
    Code(i32),
    /// By the signal of this name, such as `SIGKILL`.
    Signal(String),
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exit code: {code}"),
            Self::Signal(name) => write!(f, "killed by signal: {name}"),
        }
    }
}

/// How a long-lived child is attached.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Io {
    /// Three pipes.
    Pipes,
    /// A pseudo-terminal of this size. All output arrives on [`Child::stdout`].
    Terminal {
        /// Its height.
        rows: u16,
        /// Its width.
        cols: u16,
    },
}

/// A long-lived child. Read or drop both outputs, or it blocks when one is full.
pub struct Child {
    /// Its input. Dropping a pipe closes it.
    pub stdin: Box<dyn AsyncWrite + Send + Sync + Unpin>,
    /// Its output. It ends when nothing holds it any more, which may be after the child exits.
    pub stdout: Box<dyn AsyncRead + Send + Sync + Unpin>,
    /// Its errors.
    pub stderr: Box<dyn AsyncRead + Send + Sync + Unpin>,
    /// Dropping the last handle ends its whole tree.
    pub control: Arc<dyn Control>,
    /// For a shell, how to tell that one of its commands was blocked.
    pub denial_signs: DenialSigns,
}

/// Waits for, signals and stops a [`Child`].
#[async_trait]
pub trait Control: Send + Sync {
    /// Its process id, as other commands under the same policy see it.
    fn pid(&self) -> u32;

    /// Waits until it exits. Any number of callers may wait, and may give up.
    async fn wait(&self) -> Result<Exit, ProcessError>;

    /// The process group in its terminal's foreground, or its own if it has no terminal.
    async fn foreground(&self) -> Result<u32, ProcessError>;

    /// Signals the [`Control::foreground`] group, and returns its id.
    async fn signal(&self, signal: Signal) -> Result<u32, ProcessError>;

    /// Asks its whole tree to end, kills what is left after a grace, and returns once it is gone.
    async fn stop(&self);
}

/// The signals that a tool may send.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub enum Signal {
    #[serde(rename = "SIGINT")]
    Interrupt,
    #[serde(rename = "SIGTERM")]
    Terminate,
    #[serde(rename = "SIGKILL")]
    Kill,
    #[serde(rename = "SIGTSTP")]
    Suspend,
    #[serde(rename = "SIGHUP")]
    Hangup,
}

/// How much of a policy a backend enforces.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Enforcement {
    /// All of it.
    Full,
    /// Not all; [`Confinement::gaps`] names the rest.
    Partial,
}

/// What probing one sandbox backend found.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Confinement {
    /// The backend's name in config.
    pub backend: String,
    /// How much it enforces here, or why it does not work and what would fix that.
    pub enforcement: Result<Enforcement, String>,
    /// What it cannot enforce here.
    pub gaps: Vec<String>,
}

/// A protected path that a confined process changed. It has been put back as it was.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Breach {
    /// The protected path.
    pub path: PathBuf,
    /// Where the changed version is kept (`None` if it was deleted), or why putting back failed.
    pub kept: Result<Option<PathBuf>, String>,
}

impl fmt::Display for Breach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.path.display())?;
        match &self.kept {
            Ok(Some(kept)) => write!(
                f,
                " was changed; that is undone, and the changed version is kept as {}",
                kept.display()
            ),
            Ok(None) => write!(f, " was deleted, and has been put back"),
            Err(error) => write!(
                f,
                " was changed, and could not be put back ({error}); check it now"
            ),
        }
    }
}

/// A process did not start, or its fate is unknown.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum ProcessError {
    /// Its policy could not be enforced, so it did not start.
    #[error("commands cannot run, because the sandbox is unavailable: {0}")]
    SandboxUnavailable(String),
    /// There is no such program.
    #[error("{0} was not found; install it or put it on PATH")]
    NotFound(String),
    /// It did not start, for another reason.
    #[error("the command did not start: {0}")]
    NotStarted(String),
    /// It may have done any part of its work.
    #[error("the command's outcome is unknown: {0}")]
    OutcomeUnknown(String),
    /// It was asked for something after it had exited.
    #[error("the process has exited")]
    Gone,
}

impl ProcessError {
    /// The stable code for logs and tool results.
    pub fn code(&self) -> &'static str {
        match self {
            Self::SandboxUnavailable(_) => "SANDBOX_UNAVAILABLE",
            Self::NotFound(_) | Self::NotStarted(_) => "NOT_STARTED",
            Self::OutcomeUnknown(_) => "OUTCOME_UNKNOWN",
            Self::Gone => "PROCESS_GONE",
        }
    }
}
