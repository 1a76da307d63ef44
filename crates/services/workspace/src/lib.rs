//! Change detection: what happened to the files of an agent's folder, whoever changed them.
//!
//! It may be absent, and a snapshot may fail (in a home folder, for one), so callers need an answer
//! for "unknown".

use async_trait::async_trait;
use dsh_agent::Agent;
use dsh_runtime::{Result, Service};
pub use dsh_world::snapshot::{ChangeKind, SnapshotId};
use serde::{Deserialize, Serialize};

/// Takes and compares snapshots.
#[async_trait]
pub trait Workspace: Send + Sync {
    /// Saves the files as they are now. After the first, one costs about a `git status`.
    async fn snapshot(&self, agent: &Agent) -> Result<SnapshotId>;

    /// The files that differ between two snapshots, sorted by path.
    async fn changes(
        &self,
        agent: &Agent,
        from: &SnapshotId,
        to: &SnapshotId,
    ) -> Result<Vec<FileChange>>;
}

impl Service for dyn Workspace {
    const NAME: &'static str = "workspace";
}

/// One file that differs between two snapshots.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileChange {
    /// From the agent's folder.
    pub path: String,
    pub kind: ChangeKind,
    /// Lines. Both counts are 0 for a file that is binary or large.
    pub added: u64,
    pub removed: u64,
}
