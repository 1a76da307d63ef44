//! What the snapshot operations of [`Fs`](crate::Fs) take and give.

use serde::{Deserialize, Serialize};

/// Names a snapshot by its content: two are equal exactly when no file differs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SnapshotId(pub String);

/// One file that differs between two snapshots.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileChange {
    /// From the workspace.
    pub path: String,
    pub kind: ChangeKind,
    /// Lines. Both counts are 0 for a file that is binary, or too large to be saved.
    pub added: u64,
    pub removed: u64,
}

/// What happened to a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ChangeKind {
    Added,
    Modified,
    Deleted,
}
