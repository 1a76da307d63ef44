//! Takes a snapshot before a turn's first change, and one after that turn. A step costs nothing.

use std::{
    iter, mem,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use dsh_agent::{Agent, Agents, CancellationToken, PerAgent, event::Created};
use dsh_interaction::Notice;
use dsh_runtime::{Ctx, Result, describe};
use dsh_session::{
    Appended, Durability,
    record::{TurnEnd, TurnStart},
};
use dsh_tools::event::{Permission, PreExecute};
use dsh_workspace::{SnapshotId, Workspace};
use parking_lot::Mutex;
use tokio::{sync::OnceCell, task::JoinHandle, time};

use crate::{
    snapshots::Snapshots,
    timeline::{Began, Ended},
};

/// How long a snapshot holds back, so that the request leaves first.
const HEAD_START: Duration = Duration::from_millis(25);
/// A call that waits longer than this for the snapshot is explained to the user.
const SLOW: Duration = Duration::from_secs(2);

pub struct Watcher {
    pub snapshots: Arc<Snapshots>,
    ctx: Ctx,
    agents: PerAgent<Mutex<Watch>>,
}

/// The state of one root agent. Its subagents work inside its turns.
#[derive(Default)]
struct Watch {
    open: Option<Arc<OpenTurn>>,
    /// The tasks that take the snapshots after turns.
    closing: Vec<JoinHandle<()>>,
    warned: bool,
}

struct OpenTurn {
    number: u32,
    before: OnceCell<Result<SnapshotId, String>>,
    /// Whether `before` is in the log, which it is only once a call needs it.
    logged: AtomicBool,
}

pub fn register(ctx: &Ctx, snapshots: Arc<Snapshots>) -> Result<Arc<Watcher>> {
    let watcher = Arc::new(Watcher {
        snapshots,
        ctx: ctx.clone(),
        agents: PerAgent::default(),
    });
    let this = watcher.clone();
    ctx.on_serial(move |created: Arc<Created>| {
        // Registered this early, it runs after the agent's last turn and before its last flush.
        let watch = this.agents.get(&created.agent);
        let effect = created
            .agent
            .ctx
            .effect(async move { settle(&watch).await });
        async move { Ok(effect.map(|_| None)?) }
    })?;
    let this = watcher.clone();
    ctx.on(move |Appended { session, entry }: &Appended| {
        let agent = || {
            this.ctx
                .get::<Agents>()?
                .get(session.id())
                .filter(|agent| agent.is_root())
        };
        if let Some(TurnStart { turn }) = entry.get()
            && let Some(agent) = agent()
        {
            this.begin(agent, *turn);
        } else if entry.is::<TurnEnd>()
            && let Some(agent) = agent()
        {
            this.end(agent);
        }
    })?;
    let this = watcher.clone();
    ctx.first().around(move |event: PreExecute, next| {
        let this = this.clone();
        async move {
            let call = event.call.clone();
            let permission = next.run(event).await?;
            if call.conduct.has_effects() && !matches!(permission, Permission::Deny(_)) {
                let root = iter::successors(Some(call.agent), |agent| agent.parent()).last();
                this.protect(&root.expect("the chain starts with an agent"), &call.cancel)
                    .await?;
            }
            Ok(permission)
        }
    })?;
    Ok(watcher)
}

impl Watcher {
    /// Waits until the log holds the end of every turn that has ended.
    pub async fn settle(&self, agent: &Agent) {
        settle(&self.agents.get(agent)).await;
    }

    fn begin(self: &Arc<Self>, agent: Arc<Agent>, number: u32) {
        let open = Arc::new(OpenTurn {
            number,
            before: OnceCell::new(),
            logged: false.into(),
        });
        let (this, wanted) = (self.clone(), Arc::downgrade(&open));
        self.agents.get(&agent).lock().open = Some(open);
        _ = agent.ctx.clone().spawn(async move {
            time::sleep(HEAD_START).await;
            if let Some(open) = wanted.upgrade() {
                _ = this.before(&agent, &open).await;
            }
        });
    }

    async fn before<'a>(
        &self,
        agent: &Agent,
        open: &'a OpenTurn,
    ) -> &'a Result<SnapshotId, String> {
        let take = || async {
            self.snapshots
                .snapshot(agent)
                .await
                .map_err(|fault| describe(&*fault))
        };
        open.before.get_or_init(take).await
    }

    /// Returns once the files are saved, or cannot be. Work goes on without undo, and says so once.
    async fn protect(&self, root: &Arc<Agent>, cancel: &CancellationToken) -> Result {
        let watch = self.agents.get(root);
        let Some(open) = watch
            .lock()
            .open
            .clone()
            .filter(|open| !open.logged.load(Relaxed))
        else {
            return Ok(());
        };
        let mut before = pin!(cancel.run_until_cancelled(self.before(root, &open)));
        let before = match time::timeout(SLOW, &mut before).await {
            Ok(before) => before,
            Err(_) => {
                Notice::info(
                    &self.ctx,
                    "saving the files first, so that changes can be undone",
                );
                before.await
            }
        };
        match before {
            Some(Ok(snapshot)) if !open.logged.swap(true, Relaxed) => {
                root.session.append(Began {
                    turn: open.number,
                    snapshot: snapshot.clone(),
                })?;
                root.session.flush(Durability::Written).await?;
            }
            Some(Err(reason)) if !mem::replace(&mut watch.lock().warned, true) => {
                Notice::warn(
                    &self.ctx,
                    format!("changes to files cannot be undone: {reason}"),
                );
            }
            _ => {}
        }
        Ok(())
    }

    fn end(&self, agent: Arc<Agent>) {
        let (watch, snapshots) = (self.agents.get(&agent), self.snapshots.clone());
        let mut watch = watch.lock();
        let Some(turn) = watch
            .open
            .take()
            .filter(|open| open.logged.load(Relaxed))
            .map(|open| open.number)
        else {
            return;
        };
        let record = async move {
            let snapshot = snapshots.snapshot(&agent).await?;
            agent.session.append(Ended { turn, snapshot })?;
            Result::<()>::Ok(())
        };
        watch.closing.retain(|task| !task.is_finished());
        // `settle` owns this task: it must outlast the agent's own, which are only cancelled.
        watch.closing.push(tokio::spawn(async move {
            if let Err(fault) = record.await {
                tracing::warn!("no snapshot after turn {turn}: {}", describe(&*fault));
            }
        }));
    }
}

async fn settle(watch: &Mutex<Watch>) {
    let tasks = mem::take(&mut watch.lock().closing);
    for task in tasks {
        _ = task.await;
    }
}
