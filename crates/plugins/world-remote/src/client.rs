//! The two seams, forwarded.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use async_trait::async_trait;
use dsh_credentials::{Credentials, KeyFilter};
use dsh_runtime::{Ctx, Result};
use dsh_world::fs::{FsReply, FsRequest};
use dsh_world::{
    Breach, Child, Command, Confinement, Fs, FsError, Io, Limits, LiveOutput, Outcome,
    ProcessError, Processes, Remote,
};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::child;
use crate::link::{Link, mismatch};
use crate::protocol::{Folders, Reply, Request};
use crate::target::Target;

pub(crate) struct RemoteWorld {
    ctx: Ctx,
    target: Target,
    /// It takes the place of every policy's workspace, which may name a folder of this machine.
    workspace: PathBuf,
    link: tokio::sync::Mutex<Arc<Link>>,
    breaches: Arc<Mutex<Vec<Breach>>>,
    /// Held by every run in progress.
    running: Arc<()>,
    /// Whether a child has had input since breaches were last asked for.
    stirred: Arc<AtomicBool>,
}

impl RemoteWorld {
    pub async fn connect(ctx: Ctx, target: Target) -> Result<(Self, Remote)> {
        let (name, breaches) = (target.name.clone(), Arc::default());
        let link = Link::open(&ctx, &target, Arc::clone(&breaches)).await?;
        let Reply::Opened(folders) = link
            .ask(Request::Open {
                workspace: target.workspace.clone(),
            })
            .await?
        else {
            return Err(mismatch().into());
        };
        let Folders { workspace, home } =
            folders.map_err(|error| format!("cannot work on {name}: {error}"))?;
        let world = Self {
            ctx,
            target,
            workspace: workspace.clone(),
            link: link.into(),
            breaches,
            running: Arc::default(),
            stirred: Arc::default(),
        };
        Ok((
            world,
            Remote {
                name,
                workspace,
                home,
            },
        ))
    }

    /// The link, made anew if it has dropped. Nothing that was sent on the old one is repeated.
    async fn link(&self) -> Result<Arc<Link>, ProcessError> {
        let mut link = self.link.lock().await;
        if !link.is_up() {
            *link = Link::open(&self.ctx, &self.target, self.breaches.clone())
                .await
                .map_err(ProcessError::NotStarted)?;
        }
        Ok(link.clone())
    }

    async fn ask(&self, request: Request) -> Result<Reply, ProcessError> {
        self.link().await?.ask(request).await
    }
}

#[async_trait]
impl Fs for RemoteWorld {
    async fn call(&self, mut request: FsRequest) -> Result<FsReply, FsError> {
        request.policy.workspace.clone_from(&self.workspace);
        let error = match self.ask(Request::Fs(request)).await {
            Ok(Reply::Fs(reply)) => return reply,
            Ok(_) => mismatch(),
            Err(error) => error,
        };
        Err(FsError::Unavailable(match error {
            ProcessError::NotStarted(cause) => format!("the operation did not start: {cause}"),
            ProcessError::OutcomeUnknown(cause) => {
                format!("the operation's outcome is unknown: {cause}")
            }
            other => other.to_string(),
        }))
    }
}

#[async_trait]
impl Processes for RemoteWorld {
    async fn run(
        &self,
        mut command: Command,
        limits: Limits,
        live: Option<LiveOutput>,
        cancel: CancellationToken,
    ) -> Result<Outcome, ProcessError> {
        command.policy.workspace.clone_from(&self.workspace);
        let cancelled = || ProcessError::NotStarted("it was cancelled".into());
        let link = cancel
            .run_until_cancelled(self.link())
            .await
            .ok_or_else(cancelled)??;
        let _running = self.running.clone();
        // The far end is never told our keys, so it cannot mask them.
        let credentials = self.ctx.get::<Credentials>();
        let filter = || {
            credentials
                .as_ref()
                .map(|it| it.filter())
                .unwrap_or_default()
        };
        let live = live.map(|show| masked(show, [filter(), filter()]));
        let mut pending = link.start(
            Request::Run {
                command,
                limits,
                live: live.is_some(),
            },
            live,
        )?;
        let reply = match cancel.run_until_cancelled(pending.reply()).await {
            Some(reply) => reply,
            None => {
                link.cancel(pending.id);
                pending.reply().await
            }
        };
        let Reply::Ran(mut outcome) = reply? else {
            return Err(mismatch());
        };
        let streams = [&mut outcome.stdout, &mut outcome.stderr].into_iter();
        for part in streams.flat_map(|it| [&mut it.head, &mut it.tail]) {
            let mut keys = filter();
            keys.mask(part);
            part.extend(keys.finish());
        }
        Ok(outcome)
    }

    async fn spawn(&self, mut command: Command, io: Io) -> Result<Child, ProcessError> {
        command.policy.workspace.clone_from(&self.workspace);
        let link = self.link().await?;
        let mut pending = link.start(Request::Spawn { command, io }, None)?;
        let Reply::Spawned(pid, signs) = pending.reply().await? else {
            return Err(mismatch());
        };
        self.stirred.store(true, Relaxed);
        Ok(child::attach(
            link,
            pending.id,
            pid,
            signs,
            self.stirred.clone(),
        ))
    }

    async fn probe(&self) -> Result<Vec<Confinement>, ProcessError> {
        if let Reply::Probed(found) = self.ask(Request::Probe).await? {
            Ok(found)
        } else {
            Err(mismatch())
        }
    }

    async fn check(&self) -> Result<(), ProcessError> {
        self.ask(Request::Check).await.map(drop)
    }

    async fn breaches(&self) -> Vec<Breach> {
        if self.stirred.swap(false, Relaxed) || Arc::strong_count(&self.running) > 1 {
            let link = self.link.lock().await.clone();
            let _ = link.ask(Request::Breaches).await;
        }
        std::mem::take(&mut self.breaches.lock())
    }
}

/// Shows each of the two streams through a filter of its own.
fn masked(show: LiveOutput, filters: [KeyFilter; 2]) -> LiveOutput {
    let filters = parking_lot::Mutex::new(filters);
    Arc::new(move |stream, bytes| {
        let mut chunk = bytes.to_vec();
        filters.lock()[stream as usize].mask(&mut chunk);
        show(stream, &chunk);
    })
}
