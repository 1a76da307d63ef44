//! The world's snapshot operations, for an agent.

use std::{path::Path, sync::Arc};

use async_trait::async_trait;
use dsh_agent::Agent;
use dsh_runtime::Result;
use dsh_session::FileDiff;
use dsh_workspace::{ChangeKind, FileChange, SnapshotId, Workspace};
use dsh_world::{
    Fs, Policy,
    snapshot::{Difference, Quota, Revert, Reverted, Span},
};

/// Snapshots act for the user, not for the model, so they are not bound by the session's policy.
pub struct Snapshots {
    fs: Arc<dyn Fs>,
    quota: Quota,
    /// One at a time, so that each finds the last one's work done.
    taking: tokio::sync::Mutex<()>,
}

impl Snapshots {
    pub fn new(fs: Arc<dyn Fs>, quota: Quota) -> Self {
        Self {
            fs,
            quota,
            taking: tokio::sync::Mutex::default(),
        }
    }

    /// The files that differ, each with up to `hunk_bytes` of its change.
    pub async fn diff(
        &self,
        agent: &Agent,
        span: Span,
        hunk_bytes: usize,
    ) -> Result<Vec<(ChangeKind, FileDiff)>> {
        if span.before == span.after {
            return Ok(Vec::new());
        }
        let differences = self
            .fs
            .compare(&Policy::trusted(agent.cwd()), Path::new("."), span)
            .await?;
        let diff = move |Difference { path, kind, texts }| {
            let (before, after) = texts.unwrap_or_default();
            (kind, FileDiff::between(path, &before, &after, hunk_bytes))
        };
        Ok(
            tokio::task::spawn_blocking(move || differences.into_iter().map(diff).collect())
                .await?,
        )
    }

    pub async fn revert(&self, agent: &Agent, revert: Revert) -> Result<Reverted> {
        Ok(self
            .fs
            .revert(&Policy::trusted(agent.cwd()), Path::new("."), revert)
            .await?)
    }
}

#[async_trait]
impl Workspace for Snapshots {
    async fn snapshot(&self, agent: &Agent) -> Result<SnapshotId> {
        let _alone = self.taking.lock().await;
        Ok(self
            .fs
            .snapshot(
                &Policy::trusted(agent.cwd()),
                Path::new("."),
                agent.id().to_string(),
                self.quota,
            )
            .await?)
    }

    async fn changes(
        &self,
        agent: &Agent,
        from: &SnapshotId,
        to: &SnapshotId,
    ) -> Result<Vec<FileChange>> {
        let files = self
            .diff(
                agent,
                Span {
                    before: from.clone(),
                    after: to.clone(),
                },
                0,
            )
            .await?;
        let change = |(
            kind,
            FileDiff {
                path,
                added,
                removed,
                ..
            },
        )| FileChange {
            path,
            kind,
            added,
            removed,
        };
        Ok(files.into_iter().map(change).collect())
    }
}
