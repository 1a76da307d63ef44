use std::path::{Path, PathBuf};

use async_trait::async_trait;
use dsh_llm::SessionId;
use dsh_runtime::{Result, Service};

use crate::{Entry, History, SessionHeader};

/// Keeps logs. Without a store, sessions live only in memory.
#[async_trait]
pub trait SessionStore: Send + Sync {
    /// Begins a log. Nothing reaches the disk before the journal's first flush.
    fn create(&self, header: &SessionHeader) -> Box<dyn Journal>;

    /// Loads a log and becomes its only writer.
    async fn open(&self, id: &SessionId) -> Result<Opened>;

    /// Walks a log without changing it. Flush a live session first.
    async fn read(
        &self,
        id: &SessionId,
        visit: &mut (dyn FnMut(Entry) + Send),
    ) -> Result<SessionHeader>;

    /// Root sessions, the last used first; those of one folder, or all.
    async fn list(&self, cwd: Option<&Path>) -> Result<Vec<Summary>>;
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
    pub title: Option<String>,
}

/// The writing end of one log. Dropping it lets another writer in.
#[async_trait]
pub trait Journal: Send + Sync {
    /// Queues an entry.
    fn write(&self, entry: &Entry);

    /// Stores all that is queued. After a failure it stays queued.
    async fn flush(&self, durability: Durability) -> Result;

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
