//! What dsh and a supervisor say to each other. Each message travels with the id of its request.

use std::path::PathBuf;

use dsh_world::{Exit, ProcessError, Signal};
use serde::{Deserialize, Serialize};

/// Names a request. That of a [`Request::Start`] also names its process.
pub type Id = u64;

/// The id of the [`Reply::Done`] with which a supervisor says that it is up.
pub const READY: Id = 0;

/// Marks a command's descendants with its id, so that one that left its group is still found.
pub const MARK: &str = "DSH_COMMAND";

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Answered with `Started` or `Refused`. The `Exited` follows under the id given here.
    Start(Start, Id),
    /// Finds the foreground group of a process, and perhaps signals it. Answered with `Group`.
    Foreground(Id, Option<Signal>),
    /// Ends the tree of a process. Answered with `Done` once it is gone.
    Stop(Id),
    /// No more requests will come: exit once nothing runs.
    Retire,
}

#[derive(Serialize, Deserialize)]
pub struct Start {
    pub argv: Vec<String>,
    pub cwd: PathBuf,
    pub env: Vec<(String, Option<String>)>,
    pub attach: Attach,
}

/// Which descriptors come back with [`Reply::Started`].
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Attach {
    /// Output and errors; input is `/dev/null`.
    Outputs,
    /// Output, errors and input.
    Pipes,
    /// The master side of a terminal.
    Terminal { rows: u16, cols: u16 },
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Started { pid: u32, descriptors: usize },
    Refused(ProcessError),
    Exited(Exit),
    Group(Option<u32>),
    Done,
}
