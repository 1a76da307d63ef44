//! What the command line asks of a front end.

use std::path::PathBuf;

use dsh_runtime::Service;

/// The arguments that configure no row.
#[derive(Clone, Debug, Default)]
pub struct Launch {
    /// The first message or slash command. `-` stands for standard input.
    pub task: Option<String>,
    /// Pictures to send with the task, as absolute paths.
    pub images: Vec<PathBuf>,
    /// Whether to print events as JSON lines.
    pub json: bool,
    /// The session to work in.
    pub opening: Opening,
    /// The agent preset, if the user named one.
    pub preset: Option<String>,
}

impl Service for Launch {
    const NAME: &'static str = "launch";
}

/// Which session to open.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Opening {
    /// A fresh one.
    #[default]
    New,
    /// The latest one of this folder.
    Latest,
    /// The one that the user picks from a list.
    Pick,
    /// The one with this id.
    Resume(String),
    /// A copy of the one with this id, up to its last finished turn.
    Fork(String),
}
