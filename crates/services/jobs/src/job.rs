use std::fmt;

use dsh_agent::CancellationToken;
use dsh_llm::{MessageId, string_id};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::{sync::watch, time::Instant};

use crate::{
    Backlog,
    patience::{LONGEST, Patience},
};

string_id! {
    /// Names a job among its owner's, such as `bash-2`.
    JobId
}

/// What a job is, apart from its work.
pub struct Spec {
    /// The start of its id.
    pub kind: &'static str,
    /// What it does, for people and for the model.
    pub label: String,
    pub lifespan: Lifespan,
    /// Where the work puts its output as it goes.
    pub output: Backlog,
    /// Cancelled to kill the job. The work must then finish soon.
    pub cancel: CancellationToken,
}

/// Whether a job will end by itself, and so is worth waiting for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lifespan {
    /// It will, as a subagent does.
    Finite,
    /// It may, as a command does. It counts as awaited at first, and while the agent does nothing
    /// but wait for it.
    Unknown,
    /// It runs until it is killed, as a server does.
    Endless,
}

/// How a job's work ended.
#[derive(Clone, Debug, Default)]
pub struct Finish {
    /// Whether the work could not be done. A command that exits with an error was still done.
    pub failed: bool,
    /// A few words for its status, such as `exit code: 1`.
    pub detail: Option<String>,
    /// Text that follows its output and is never cut, such as a subagent's answer.
    pub result: String,
}

/// Where a job stands.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Running,
    Stopping,
    Completed,
    Killed,
    Failed,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Running => "running",
            Self::Stopping => "stopping",
            Self::Completed => "completed",
            Self::Killed => "killed",
            Self::Failed => "failed",
        })
    }
}

/// One piece of background work.
pub struct Job {
    pub id: JobId,
    pub spec: Spec,
    pub started: Instant,
    /// `None` while it is live.
    pub(crate) end: watch::Sender<Option<(Status, Finish)>>,
    pub(crate) attention: Mutex<Attention>,
}

/// What the owner knows and wants of a job.
pub(crate) struct Attention {
    pub patience: Patience,
    /// The owner killed it, and needs no notice.
    pub dismissed: bool,
    /// The notice of its end.
    pub notice: Option<MessageId>,
}

impl Job {
    pub(crate) fn new(id: JobId, spec: Spec) -> Self {
        let started = Instant::now();
        let attention = Attention {
            patience: Patience::new(started),
            dismissed: false,
            notice: None,
        };
        Self {
            id,
            spec,
            started,
            end: watch::Sender::new(None),
            attention: attention.into(),
        }
    }

    /// Where it stands.
    pub fn status(&self) -> Status {
        match &*self.end.borrow() {
            Some((status, _)) => *status,
            None if self.spec.cancel.is_cancelled() => Status::Stopping,
            None => Status::Running,
        }
    }

    /// Whether it is running or stopping.
    pub fn is_live(&self) -> bool {
        self.end.borrow().is_none()
    }

    /// Its status with any detail, such as `completed, exit code: 1`.
    pub fn state(&self) -> String {
        let detail = self
            .end
            .borrow()
            .as_ref()
            .and_then(|(_, finish)| finish.detail.clone());
        detail.map_or_else(
            || self.status().to_string(),
            |detail| format!("{}, {detail}", self.status()),
        )
    }

    /// Waits until it ends. The caller must then tell the owner, who gets no notice.
    pub async fn finished(&self) {
        _ = self.end.subscribe().wait_for(Option::is_some).await;
    }

    /// Kills it at its owner's own wish, so that no notice follows.
    pub fn dismiss(&self) {
        self.attention.lock().dismissed = true;
        self.spec.cancel.cancel();
    }

    /// A time, still to come, until which its owner is surely waiting for it.
    pub(crate) fn awaited_until(&self) -> Option<Instant> {
        let (attention, now) = (self.attention.lock(), Instant::now());
        let until = match self.spec.lifespan {
            Lifespan::Finite => now + LONGEST,
            Lifespan::Unknown => attention.patience.end(),
            Lifespan::Endless => now,
        };
        (self.is_live() && !attention.dismissed && until > now).then_some(until)
    }
}
