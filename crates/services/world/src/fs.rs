//! The file seam: every file operation is one request and one reply.
//!
//! Callers use the typed methods on `dyn Fs`; a provider implements only [`Fs::call`]. Relative
//! paths start at the workspace, and `~` is the home. The provider resolves links and applies the
//! [`Policy`] where the files are.

use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::snapshot::{Difference, Quota, Revert, Reverted, SnapshotId, Span};
use crate::{Denied, Policy, Utf16};

/// The files of the machine where the agent works.
#[async_trait]
pub trait Fs: Send + Sync {
    /// Runs one operation. Dropping the future stops a read or a search; a write that has begun
    /// still finishes.
    async fn call(&self, request: FsRequest) -> Result<FsReply, FsError>;
}

impl dsh_runtime::Service for dyn Fs {
    const NAME: &'static str = "fs";
}

/// An operation and the policy that it must obey.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FsRequest {
    pub policy: Policy,
    /// The file or folder that the operation is about.
    pub path: PathBuf,
    pub op: FsOp,
}

/// Declares each operation once: its request, its reply, and the typed method that pairs them.
macro_rules! operations {
    ($($(#[$doc:meta])* $op:ident => fn $method:ident($($arg:ident: $ty:ty),*) -> $reply:ty;)*) => {
        /// What to do with a path. Each variant is documented on its method of `dyn Fs`.
        #[derive(Debug, Clone, Serialize, Deserialize)]
        pub enum FsOp {
            $($op { $($arg: $ty),* }),*
        }

        /// The answer to the [`FsOp`] of the same name.
        #[derive(Debug, Clone, Serialize, Deserialize)]
        pub enum FsReply {
            $($op($reply)),*
        }

        impl dyn Fs {
            $($(#[$doc])*
            pub async fn $method(
                &self,
                policy: &Policy,
                path: &Path,
                $($arg: $ty),*
            ) -> Result<$reply, FsError> {
                let (policy, path, op) = (policy.clone(), path.into(), FsOp::$op { $($arg),* });
                match self.call(FsRequest { policy, path, op }).await? {
                    FsReply::$op(reply) => Ok(reply),
                    _ => Err(FsError::Unavailable("the reply did not match the request".into())),
                }
            })*
        }
    };
}

operations! {
    /// Describes what `path` leads to, following links.
    Stat => fn stat() -> Stat;
    /// Keeps those of `paths` that exist and may be read. Relative ones start at `path`.
    Existing => fn existing(paths: Vec<PathBuf>) -> Vec<PathBuf>;
    /// Lists a folder, sorted by name.
    List => fn list() -> Vec<DirEntry>;
    /// Reads a regular file from its start, up to `max_bytes`.
    Read => fn read(max_bytes: u64) -> Contents;
    /// Reads several files in that way, in one trip. Relative ones start at `path`.
    ReadEach => fn read_each(paths: Vec<PathBuf>, max_bytes: u64) -> Vec<Result<Contents, FsError>>;
    /// Reads some lines of a text file of any size.
    ReadLines => fn read_lines(window: Window) -> Lines;
    /// Creates or replaces a file, and any missing folders above it.
    Write => fn write(bytes: Bytes, expect: Expect) -> Changed;
    /// Replaces text in a file, and changes no other byte.
    Edit => fn edit(edit: Edit, expect: Expect) -> Changed;
    /// Finds the newest `limit` files under `path` that match a glob and are not ignored.
    Glob => fn glob(pattern: String, limit: usize) -> Found<String>;
    /// Finds lines in `path`, or in the files under it that are neither hidden nor ignored.
    Grep => fn grep(query: Grep) -> Found<LineMatch>;
    /// Saves text that is too long to show in a new private file, which tools can read, and says
    /// where. Here `path` is only a label for the file's name.
    Spill => fn spill(bytes: Bytes) -> PathBuf;
    /// Saves the state of the folder `path` in a private store, for the session `owner`.
    Snapshot => fn snapshot(owner: String, quota: Quota) -> SnapshotId;
    /// Keeps, also for the session `owner`, those of these snapshots that another session has.
    Keep => fn keep(owner: String, snapshots: Vec<SnapshotId>) -> ();
    /// Lists the files that a snapshot of `path` would cover and that changed this recently.
    Recent => fn recent(within: Duration) -> Vec<String>;
    /// Lists the files that differ between two snapshots, sorted by path.
    Compare => fn compare(span: Span) -> Vec<Difference>;
    /// Takes back changes in the folder `path`.
    Revert => fn revert(revert: Revert) -> Reverted;
    /// Removes what was kept for sessions that are gone: the snapshots that only these `owners`
    /// had, and spill files, each named by the last two parts of its path.
    Forget => fn forget(owners: Vec<String>, spills: Vec<String>) -> ();
}

/// What a path leads to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileKind {
    File,
    Dir,
    /// A pipe, socket, device or dangling link.
    Other,
}

/// A file or folder, seen from outside.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stat {
    /// The path with every link resolved, which is the file's identity.
    pub real: PathBuf,
    pub kind: FileKind,
}

/// One name in a folder.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DirEntry {
    pub name: String,
    /// For a link, the kind of its target.
    pub kind: FileKind,
}

/// Stands for the state of a file: equal versions mean that it has not changed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileVersion(pub u64);

/// The start of a file, or all of it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Contents {
    pub real: PathBuf,
    pub version: FileVersion,
    pub bytes: Bytes,
    /// Whether the file goes on after `bytes`.
    pub truncated: bool,
}

/// Which lines to read.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Window {
    /// The first line, counting from 1.
    pub first: NonZeroU64,
    pub max_lines: usize,
    /// No line is added that would take the text past this size, except the first.
    pub max_bytes: usize,
    /// Longer lines are cut.
    pub max_line_chars: usize,
}

/// Some lines of a file. None, if the window starts past its end.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lines {
    pub real: PathBuf,
    pub version: FileVersion,
    pub lines: Vec<Line>,
    /// How many lines the file has, unless too much of it lies after the window to count them.
    pub total: Option<u64>,
    pub quirks: Quirks,
}

/// A line without its ending.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Line {
    pub number: u64,
    pub text: String,
    /// Whether the line goes on after `text`.
    pub cut: bool,
}

/// What the lines that were read hold on disk, yet do not show.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quirks {
    /// The file starts with a byte order mark.
    pub bom: bool,
    /// Every line ending was CRLF.
    pub crlf: bool,
    /// Some bytes were not UTF-8, and became U+FFFD.
    pub lossy: bool,
    /// The file is in this encoding, and not in UTF-8.
    pub utf16: Option<Utf16>,
}

/// What must be at a path for a change to go ahead.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Expect {
    /// Nothing; otherwise the change fails with [`FsError::Exists`].
    Absent,
    /// This state of the file; otherwise the change fails with [`FsError::Stale`].
    Version(FileVersion),
}

/// A change inside a file. A bare LF in the given text stands for either line ending, and is
/// written as the ending of the lines around it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Edit {
    /// Replaces the only occurrence of `old`, which is not empty, or all of them.
    Replace { old: String, new: String, all: bool },
    /// Adds whole lines after line `after`; 0 is the top.
    Insert { after: u64, text: String },
}

/// A file after a write or an edit.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Changed {
    pub real: PathBuf,
    pub version: FileVersion,
    pub created: bool,
    /// How many places an edit changed; 1 for a write.
    pub places: u64,
    /// The whole file before and after, if it is small enough to show as a diff.
    pub texts: Option<(String, String)>,
}

/// A search of file contents.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Grep {
    /// A regular expression in ripgrep's syntax.
    pub pattern: String,
    /// A glob that the files must match.
    pub include: Option<String>,
    /// Matches past this many are only counted.
    pub limit: usize,
    /// Longer lines are cut.
    pub max_line_bytes: usize,
}

/// A line that a search found.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LineMatch {
    pub path: String,
    pub line: Line,
}

/// The results of a search. Their paths start as the searched path does.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Found<T> {
    pub items: Vec<T>,
    /// How many there were, with those past the limit.
    pub total: u64,
    /// How many files and folders could not be searched.
    pub unreadable: u64,
}

/// Why a file operation failed. A failed change leaves the file as it was.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum FsError {
    #[error("{0:?} does not exist")]
    NotFound(PathBuf),
    #[error("{0:?} is a folder, not a file")]
    IsFolder(PathBuf),
    #[error("{0:?} is a pipe, socket or device, not a regular file")]
    NotRegular(PathBuf),
    #[error("{0:?} holds NUL bytes: it is binary, or UTF-16 with no byte order mark")]
    NotText(PathBuf),
    #[error("{0:?} starts like UTF-16 text, but is damaged or over 16 MiB")]
    BadUtf16(PathBuf),
    #[error(transparent)]
    Denied(#[from] Denied),
    #[error("{0:?} already exists")]
    Exists(PathBuf),
    #[error("{0:?} has changed since it was read")]
    Stale(PathBuf),
    #[error("the text to replace is not in {path:?}")]
    NoMatch {
        path: PathBuf,
        /// The lines most like it, if any are.
        closest: Vec<Line>,
    },
    #[error("the text to replace occurs {count} times in {path:?}")]
    Ambiguous {
        path: PathBuf,
        count: u64,
        /// The lines where the first few occurrences start.
        lines: Vec<u64>,
    },
    #[error("{path:?} has only {total} lines")]
    PastEnd { path: PathBuf, total: u64 },
    #[error("invalid pattern: {0}")]
    Pattern(String),
    #[error("{path:?}: {message}")]
    Io { path: PathBuf, message: String },
    /// The provider could not be reached, or its answer was lost.
    #[error("{0}")]
    Unavailable(String),
}

impl FsError {
    /// The stable code that the log keeps beside the message.
    pub fn code(&self) -> &'static str {
        match self {
            Self::NotFound(_) | Self::PastEnd { .. } => "FS_NOT_FOUND",
            Self::IsFolder(_) | Self::NotRegular(_) => "FS_NOT_REGULAR_FILE",
            Self::NotText(_) | Self::BadUtf16(_) => "FS_NOT_TEXT",
            Self::Denied(_) => "FS_SANDBOX_DENIED",
            Self::Exists(_) => "FS_NOT_OBSERVED",
            Self::Stale(_) => "FS_STALE_VERSION",
            Self::NoMatch { .. } => "FS_EDIT_NOT_FOUND",
            Self::Ambiguous { .. } => "FS_AMBIGUOUS_EDIT",
            Self::Pattern(_) => "SEARCH_INVALID_PATTERN",
            Self::Io { .. } => "FS_IO",
            Self::Unavailable(_) => "FS_UNAVAILABLE",
        }
    }
}
