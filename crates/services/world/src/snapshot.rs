//! What the snapshot operations of [`Fs`](crate::Fs) take and give. Paths start at the workspace.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// Names a snapshot by its content: two are equal exactly when no file differs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SnapshotId(pub String);

/// How much disk snapshots may take.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Quota {
    /// A larger file is not saved.
    pub file_bytes: u64,
    /// For the snapshots of all workspaces together. The oldest make way.
    pub store_bytes: u64,
}

/// A state of the workspace, and a later one.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Span {
    pub before: SnapshotId,
    pub after: SnapshotId,
}

/// What happened to a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ChangeKind {
    Added,
    Modified,
    Deleted,
}

/// A file or link that differs between two snapshots.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Difference {
    pub path: String,
    pub kind: ChangeKind,
    /// Its text before and after, unless it is binary or large.
    pub texts: Option<(String, String)>,
}

/// One turn's changes.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Work {
    pub span: Span,
    /// Set if the span runs on past the work, in seconds since the epoch. A file that was changed
    /// later than this counts as edited by somebody else.
    pub until: Option<i64>,
    /// The paths that somebody else changed during the span. A folder stands for all that it holds.
    pub edited: BTreeSet<String>,
}

impl From<Span> for Work {
    fn from(span: Span) -> Self {
        Self {
            span,
            until: None,
            edited: BTreeSet::new(),
        }
    }
}

/// Changes to take back. No other path is touched.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Revert {
    /// Oldest first.
    pub works: Vec<Work>,
    /// A snapshot that was just taken. Nothing is replaced that it does not hold.
    pub present: SnapshotId,
    /// What to do about paths that somebody else has changed too.
    pub edited: OnEdited,
}

/// See [`Revert::edited`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnEdited {
    /// Change nothing at all.
    Stop,
    /// Leave those paths as they are.
    Keep,
    /// Replace those that are listed, and keep any others.
    Replace(BTreeSet<String>),
}

/// What a [`Revert`] did.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reverted {
    /// The files and links that were put back.
    pub restored: Vec<String>,
    /// Those that were removed, because the work had made them.
    pub removed: Vec<String>,
    /// The paths that were left because somebody else had changed them.
    pub edited: Vec<String>,
    /// The paths that changed, but that snapshots do not cover.
    pub uncovered: Vec<String>,
    /// The paths that could not be restored, each with the reason.
    pub failed: Vec<String>,
}

impl Reverted {
    /// The files and links that were put back or removed.
    pub fn changed(&self) -> Vec<String> {
        [&self.restored[..], &self.removed].concat()
    }
}
