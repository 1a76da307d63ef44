//! The world's snapshot operations, for an agent.

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use dsh_agent::Agent;
use dsh_runtime::Result;
use dsh_session::FileDiff;
use dsh_workspace::{ChangeKind, FileChange, SnapshotId, Workspace};
use dsh_world::{
    Fs, Policy,
    snapshot::{Difference, Quota, Revert, Reverted, Span},
};
use parking_lot::Mutex;

/// A time that is not worth a look for changed files, and a look that nobody notices.
const BRIEF: Duration = Duration::from_millis(250);
/// A slower look is taken only after a time this many times as long.
const THRIFT: u32 = 5;

/// Snapshots act for the user, not for the model, so they are not bound by the session's policy.
pub struct Snapshots {
    fs: Arc<dyn Fs>,
    quota: Quota,
    /// One walk of the files at a time, so that each finds the last one's work done.
    walking: tokio::sync::Mutex<()>,
    /// How long the last look for changed files took.
    last_look: Mutex<Duration>,
}

impl Snapshots {
    pub fn new(fs: Arc<dyn Fs>, quota: Quota) -> Self {
        Self {
            fs,
            quota,
            walking: tokio::sync::Mutex::default(),
            last_look: Mutex::default(),
        }
    }

    /// Whether a look at what changed since then is quick enough, beside the time that has passed.
    fn is_worth_a_look(&self, since: Instant) -> bool {
        let (time, cost) = (since.elapsed(), *self.last_look.lock());
        time >= BRIEF && cost <= BRIEF.max(time / THRIFT)
    }

    /// A new snapshot, unless it would slow the work down.
    pub async fn retake(&self, agent: &Agent, since: Instant) -> Result<Option<SnapshotId>> {
        if !self.is_worth_a_look(since) {
            return Ok(None);
        }
        let began = Instant::now();
        let snapshot = self.snapshot(agent).await;
        *self.last_look.lock() = began.elapsed();
        snapshot.map(Some)
    }

    /// The paths that changed since then. It gives none where a look would slow the work down.
    pub async fn changed_since(&self, agent: &Agent, since: Instant) -> Result<Vec<String>> {
        if !self.is_worth_a_look(since) {
            return Ok(Vec::new());
        }
        let _alone = self.walking.lock().await;
        let began = Instant::now();
        let paths = self.fs.recent(&policy(agent), here(), began - since).await;
        *self.last_look.lock() = began.elapsed();
        Ok(paths?)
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
        let differences = self.fs.compare(&policy(agent), here(), span).await?;
        let diffs = differences
            .into_iter()
            .map(move |Difference { path, kind, texts }| {
                let (before, after) = texts.unwrap_or_default();
                (kind, FileDiff::between(path, &before, &after, hunk_bytes))
            });
        Ok(tokio::task::spawn_blocking(|| diffs.collect()).await?)
    }

    pub async fn revert(&self, agent: &Agent, revert: Revert) -> Result<Reverted> {
        Ok(self.fs.revert(&policy(agent), here(), revert).await?)
    }
}

#[async_trait]
impl Workspace for Snapshots {
    async fn snapshot(&self, agent: &Agent) -> Result<SnapshotId> {
        let _alone = self.walking.lock().await;
        let (policy, owner) = (policy(agent), agent.id().to_string());
        Ok(self.fs.snapshot(&policy, here(), owner, self.quota).await?)
    }

    async fn changes(
        &self,
        agent: &Agent,
        from: &SnapshotId,
        to: &SnapshotId,
    ) -> Result<Vec<FileChange>> {
        let span = Span {
            before: from.clone(),
            after: to.clone(),
        };
        let diffs = self.diff(agent, span, 0).await?.into_iter();
        let changes = diffs.map(|(kind, diff)| FileChange {
            path: diff.path,
            kind,
            added: diff.added,
            removed: diff.removed,
        });
        Ok(changes.collect())
    }
}

fn policy(agent: &Agent) -> Policy {
    Policy::trusted(agent.cwd())
}

fn here() -> &'static Path {
    Path::new(".")
}
