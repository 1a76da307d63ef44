use std::{
    mem,
    path::Path,
    sync::{Arc, Weak},
};

use async_trait::async_trait;
use dsh_llm::{CallConfig, DefaultModel, Failure, Message, SessionId, code};
use dsh_runtime::{Ctx, Result, Scope, Service, contain};
use dsh_session::{
    Durability, Session, Surface, Turns,
    record::{Cause, Ending, Rejection, TurnStart},
};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{
    CancellationToken, Composition, Queue,
    event::{Cancelled, Failed, Routing, StatusChanged},
};

/// Runs the steps of a turn.
#[async_trait]
pub trait AgentLoop: Send + Sync {
    /// Works on the input that waits, and says why it stopped. The agent logs the turn's two ends.
    async fn turn(
        &self,
        agent: &Arc<Agent>,
        turn: u32,
        cancel: &CancellationToken,
    ) -> Result<Ending, Failure>;
}

impl Service for dyn AgentLoop {
    const NAME: &'static str = "agentLoop";
}

/// A live session that can work. Agents compare by identity.
pub struct Agent {
    pub session: Arc<Session>,
    /// What is registered here is this agent's alone, and ends with it.
    pub ctx: Ctx,
    /// Outlives `ctx`, so that the last events still go out.
    pub(crate) host: Ctx,
    pub(crate) parent: Weak<Agent>,
    pub(crate) composition: Mutex<Option<Arc<Composition>>>,
    activity: Mutex<Activity>,
    /// Whether neither a turn nor maintenance is going on.
    quiet: watch::Sender<bool>,
}

/// Whether an agent is in a turn. Maintenance counts as idle.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Status {
    Idle,
    Running,
}

#[derive(Default)]
struct Activity {
    work: Option<(Status, CancellationToken)>,
    /// How the turn ends, once it has been told to stop.
    stopping: Option<Ending>,
    /// A wake came that the present work will not serve.
    woken: bool,
    closed: bool,
}

/// The agent is in a turn or in maintenance.
#[derive(Debug, thiserror::Error)]
#[error("the agent is busy; wait for it, or stop it first")]
pub struct Busy;

/// Holds an idle agent still. Input that comes meanwhile runs once this is dropped.
pub struct Maintenance {
    agent: Arc<Agent>,
    pub cancel: CancellationToken,
}

impl Drop for Maintenance {
    fn drop(&mut self) {
        self.agent.rest();
    }
}

impl Agent {
    pub(crate) fn new(
        host: &Ctx,
        ctx: &Ctx,
        session: Arc<Session>,
        parent: Weak<Agent>,
    ) -> Arc<Self> {
        Arc::new(Self {
            ctx: ctx.scoped(&session.scope),
            session,
            host: host.clone(),
            parent,
            composition: Mutex::default(),
            activity: Mutex::default(),
            quiet: watch::Sender::new(true),
        })
    }

    /// Its session's id.
    pub fn id(&self) -> &SessionId {
        self.session.id()
    }

    /// Its scope.
    pub fn scope(&self) -> &Scope {
        &self.session.scope
    }

    /// The folder that it works in.
    pub fn cwd(&self) -> &Path {
        &self.session.header.cwd
    }

    /// The agent that delegated to it.
    pub fn parent(&self) -> Option<Arc<Agent>> {
        self.parent.upgrade()
    }

    /// The agent at the top of its chain of delegations, which may be itself.
    pub fn root(self: &Arc<Self>) -> Arc<Agent> {
        self.parent()
            .map_or_else(|| self.clone(), |parent| parent.root())
    }

    /// Whether it works for a human, not for another agent.
    pub fn is_root(&self) -> bool {
        self.session.header.delegation_depth == 0
    }

    /// The newest message from this plugin that the model can still see.
    pub fn last_heard(&self, plugin: &str) -> Option<Arc<Message>> {
        self.session
            .read(|surface: &Surface| surface.messages().rfind(|it| it.is_from(plugin)).cloned())
    }

    /// `text` as context from a plugin, unless that is what the model last heard from it.
    pub fn news(&self, plugin: &str, text: String) -> Option<Arc<Message>> {
        let is_known = self
            .last_heard(plugin)
            .is_some_and(|last| last.text() == text);
        (!is_known).then(|| Message::context(plugin, text))
    }

    /// Whether it is in a turn.
    pub fn status(&self) -> Status {
        self.activity
            .lock()
            .work
            .as_ref()
            .map_or(Status::Idle, |(status, _)| *status)
    }

    /// Waits until no turn or maintenance is going on, nor was started by the end of the last.
    pub async fn idle(&self) {
        _ = self.quiet.subscribe().wait_for(|quiet| *quiet).await;
    }

    /// The model and settings of its next request.
    pub async fn route(self: &Arc<Self>) -> Result<CallConfig> {
        let default = self.host.get::<DefaultModel>();
        let routing = Routing {
            agent: self.clone(),
            config: default.map(|model| model.0.clone()).unwrap_or_default(),
        };
        let unchanged = |routing: Routing| async { Ok(routing.config) };
        self.host.waterfall(routing, unchanged).await
    }

    /// Stops the present turn or maintenance. Waiting input stays; see [`Agent::discard`].
    pub fn cancel(self: &Arc<Self>, cause: Cause) {
        self.stop(Ending::Aborted {
            reason: cause.clone(),
        });
        self.host.emit(&Cancelled {
            agent: self.clone(),
            cause,
        });
    }

    /// Ends the present turn as blocked, at any point in it. This is for limits; nobody cancelled.
    pub fn halt(&self, rejection: Rejection) {
        if self.status() == Status::Running {
            self.stop(Ending::Blocked(rejection));
        }
    }

    /// Takes an idle agent for work outside any turn.
    pub fn maintain(self: &Arc<Self>) -> Result<Maintenance, Busy> {
        Ok(Maintenance {
            cancel: self.begin(Status::Idle).ok_or(Busy)?,
            agent: self.clone(),
        })
    }

    /// Starts a turn if input waits, as soon as the agent is free.
    pub fn wake(self: &Arc<Self>) {
        if [Queue::NextTurn, Queue::NextStep]
            .iter()
            .all(|&queue| self.waiting(queue).is_empty())
        {
            return;
        }
        if let Some(cancel) = self.begin(Status::Running) {
            self.host.emit(&StatusChanged {
                agent: self.clone(),
                status: Status::Running,
            });
            // `close` is this task's owner: it cancels it and waits.
            tokio::spawn(self.clone().work(cancel));
        } else if self.is_cancelling() || !self.session.read(|turns: &Turns| turns.open) {
            self.activity.lock().woken = true;
        }
    }

    pub(crate) fn is_cancelling(&self) -> bool {
        self.activity.lock().stopping.is_some()
    }

    /// Ends its work for good.
    pub(crate) async fn close(self: &Arc<Self>) {
        if !mem::replace(&mut self.activity.lock().closed, true) && !*self.quiet.borrow() {
            self.cancel(Cause::Disposed);
        }
        self.idle().await;
    }

    fn stop(&self, ending: Ending) {
        let mut activity = self.activity.lock();
        if let Some((_, token)) = &activity.work {
            token.cancel();
            activity.stopping.get_or_insert(ending);
        }
        activity.woken = false;
    }

    fn begin(&self, status: Status) -> Option<CancellationToken> {
        let mut activity = self.activity.lock();
        if activity.closed || activity.work.is_some() {
            return None;
        }
        self.quiet.send_replace(false);
        let cancel = CancellationToken::new();
        activity.work = Some((status, cancel.clone()));
        Some(cancel)
    }

    async fn work(self: Arc<Self>, cancel: CancellationToken) {
        loop {
            self.activity.lock().woken = false;
            let finished = self.turn(&cancel).await.unwrap_or_else(|failure| {
                self.host.emit(&Failed {
                    agent: self.clone(),
                    failure,
                });
                false
            });
            if !finished || cancel.is_cancelled() || self.waiting(Queue::NextTurn).is_empty() {
                return self.rest();
            }
        }
    }

    /// Runs one turn, and says whether the next may follow unasked.
    async fn turn(self: &Arc<Self>, cancel: &CancellationToken) -> Result<bool, Failure> {
        let turn = self.session.read(|turns: &Turns| turns.count) + 1;
        self.session.append(TurnStart { turn })?;
        let outcome = match self.host.get::<dyn AgentLoop>() {
            Some(engine) => contain(engine.turn(self, turn, cancel))
                .await
                .unwrap_or_else(|panic| Err(panic.into())),
            None => Err(Failure::new(
                code::UNKNOWN,
                "no agent loop is mounted; enable the `agent-loop` row",
            )),
        };
        let stopping = self.activity.lock().stopping.clone();
        let ending = stopping
            .map_or(outcome, Ok)
            .unwrap_or_else(|error| Ending::Error { error });
        self.session.end_turn(ending.clone())?;
        let flushed = self.session.flush(Durability::Synced).await;
        if let Ending::Error { error } = ending {
            return Err(error);
        }
        flushed?;
        Ok(matches!(ending, Ending::Completed | Ending::MaxTokens))
    }

    fn rest(self: &Arc<Self>) {
        let (was, woken) = {
            let mut activity = self.activity.lock();
            activity.stopping = None;
            (activity.work.take(), mem::take(&mut activity.woken))
        };
        if matches!(was, Some((Status::Running, _))) {
            self.host.emit(&StatusChanged {
                agent: self.clone(),
                status: Status::Idle,
            });
        }
        if woken {
            self.wake();
        }
        self.quiet.send_replace(self.activity.lock().work.is_none());
    }
}
