use std::path::{Path, PathBuf};

use async_trait::async_trait;
use dsh_llm::SessionId;
use dsh_runtime::{Result, Service};
use serde::{Deserialize, Serialize};

use crate::{Entry, History, SessionHeader};

/// Keeps logs. Without a store, sessions live only in memory.
#[async_trait]
pub trait SessionStore: Send + Sync {
    /// Begins a log. Nothing reaches the disk before the journal's first flush.
    fn create(&self, header: &SessionHeader) -> Box<dyn Journal>;

    /// Loads a log and becomes its only writer. One that lacks events opens read-only.
    async fn open(&self, id: &SessionId) -> Result<Opened>;

    /// Walks a log up to any damage, without changing it. Flush a live session first.
    async fn read(
        &self,
        id: &SessionId,
        visit: &mut (dyn FnMut(Entry) + Send),
    ) -> Result<SessionHeader>;

    /// [`read`](Self::read) for a log that may lie anywhere.
    async fn read_file(
        &self,
        path: &Path,
        visit: &mut (dyn FnMut(Entry) + Send),
    ) -> Result<SessionHeader>;

    /// The session that a person means by an id, or by the end of one.
    async fn find(&self, id: &str) -> Result<SessionId>;

    /// Root sessions, the last used first; those of one folder, or all.
    async fn list(&self, cwd: Option<&Path>) -> Result<Vec<Summary>>;

    /// The first of [`list`](Self::list), without the cost of the others.
    async fn latest(&self, cwd: &Path) -> Result<Option<SessionId>>;
}

impl Service for dyn SessionStore {
    const NAME: &'static str = "sessionStore";
}

/// A log and its folds, ready to go on.
pub struct Opened {
    pub header: SessionHeader,
    pub history: History,
    pub journal: Option<Box<dyn Journal>>,
}

/// What a list of sessions shows of one.
#[derive(Clone, Debug)]
pub struct Summary {
    pub id: SessionId,
    pub cwd: PathBuf,
    /// Milliseconds since the epoch.
    pub updated_at: i64,
    pub gist: Gist,
}

/// A session in a few words, put together by its folds. Clean its texts before printing them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Gist {
    pub title: Option<String>,
    pub turns: u32,
    /// The start of the last reply.
    pub reply: Option<String>,
    /// In dollars, if prices are known.
    pub cost: Option<f64>,
    /// Where its work stands, such as "goal complete".
    pub status: Option<String>,
}

impl Gist {
    pub(crate) const REPLY_CHARS: usize = 120;
}

/// The writing end of one log. Dropping it lets another writer in.
#[async_trait]
pub trait Journal: Send + Sync {
    /// Queues an entry.
    fn write(&self, entry: &Entry);

    /// Stores all that is queued. After a failure it stays queued.
    async fn flush(&self, durability: Durability) -> Result;

    /// Says what lists should show, from the next flush on.
    fn describe(&self, gist: Gist);

    /// Whether the log is damaged, so that every flush fails.
    fn is_read_only(&self) -> bool;

    /// The log's file.
    fn path(&self) -> &Path;
}

/// How far a flush goes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Durability {
    /// Survives the death of this process.
    Written,
    /// Survives a power cut.
    Synced,
}
