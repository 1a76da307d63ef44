use std::{
    io,
    path::{Path, PathBuf},
};

use dsh_llm::SessionId;
use dsh_session::FORMAT_VERSION;

/// Why a log could not be found, read or written.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("SESSION_NOT_FOUND: there is no session {0:?}; `dsh sessions list --all` shows them")]
    NotFound(String),
    #[error("several sessions' ids end in {0:?}; give more of the id")]
    Ambiguous(String),
    #[error(
        "SESSION_LOCKED: session {0} is open in another dsh; close that one, or go on in a copy with `dsh --fork {0}`"
    )]
    Locked(SessionId),
    #[error("{} is not a session log: its first line is no header", .0.display())]
    NoHeader(PathBuf),
    #[error("{} has log format version {version}, and this dsh reads only version {FORMAT_VERSION}; open it with the release that wrote it", path.display())]
    Version { path: PathBuf, version: u64 },
    #[error("{}:{line}: the event type {kind:?} is unknown and not marked ignorable; a newer dsh may open this session", path.display())]
    UnknownEvent {
        path: PathBuf,
        line: u64,
        kind: String,
    },
    #[error("{}", path.display())]
    Io { path: PathBuf, source: io::Error },
}

/// Names the file in an I/O error.
pub fn at(path: &Path) -> impl FnOnce(io::Error) -> StoreError {
    |source| StoreError::Io {
        path: path.into(),
        source,
    }
}
