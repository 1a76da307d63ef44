//! Takes a snapshot before a turn's first change and one after that turn, and notes what somebody
//! else edits in between.

use std::{
    mem,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use dsh_agent::{Agent, Agents, CancellationToken, PerAgent, event::Created};
use dsh_interaction::{ApprovalRequest, Notice};
use dsh_llm::CallId;
use dsh_runtime::{Ctx, Result, describe};
use dsh_session::{
    Appended, Durability,
    record::{TurnEnd, TurnStart},
};
use dsh_tools::{
    Call,
    event::{Execute, Permission, PostExecute, PreExecute},
};
use dsh_workspace::{SnapshotId, Workspace};
use parking_lot::Mutex;
use tokio::{sync::OnceCell, task::JoinHandle, time};

use crate::{
    lulls::{Lull, Lulls},
    snapshots::Snapshots,
    timeline::{Began, Edited, Ended, Timeline},
};

/// How long a snapshot holds back, so that the request leaves first.
const HEAD_START: Duration = Duration::from_millis(25);
/// A call that waits longer than this for the snapshot is explained to the user.
const SLOW: Duration = Duration::from_secs(2);
/// If somebody else changes more paths than this at once, all count as theirs too.
const MAX_EDITED: usize = 1000;

pub struct Watcher {
    pub snapshots: Arc<Snapshots>,
    ctx: Ctx,
    agents: PerAgent<Mutex<Watch>>,
    /// Calls that begin together all wait for the look at the lull that the first one ends.
    door: tokio::sync::Mutex<()>,
}

/// The state of one root agent. Its subagents work inside its turns.
#[derive(Default)]
struct Watch {
    open: Option<Arc<OpenTurn>>,
    lulls: Lulls,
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

/// Counts a call as running until it is dropped.
struct Running(Arc<Mutex<Watch>>, CallId);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.lock().lulls.call_stopped(&self.1);
    }
}

impl Watch {
    /// The number of the open turn, if its changes can be undone.
    fn covered_turn(&self) -> Option<u32> {
        let open = self.open.as_ref()?;
        open.logged.load(Relaxed).then_some(open.number)
    }
}

pub fn register(ctx: &Ctx, snapshots: Arc<Snapshots>) -> Result<Arc<Watcher>> {
    let watcher = Arc::new(Watcher {
        snapshots,
        ctx: ctx.clone(),
        agents: PerAgent::default(),
        door: tokio::sync::Mutex::default(),
    });
    let this = watcher.clone();
    ctx.on_serial(move |created: Arc<Created>| {
        // Registered this early, it runs after the agent's last turn and before its last flush.
        let (agent, watch) = (&created.agent, this.agents.get(&created.agent));
        let effect = agent.ctx.effect(async move { settle(&watch).await });
        async move { Ok(effect.map(|_| None)?) }
    })?;
    let this = watcher.clone();
    ctx.on(move |Appended { session, entry }: &Appended| {
        let agent = || {
            let agent = this.ctx.get::<Agents>()?.get(session.id());
            agent.filter(|agent| agent.is_root())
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
        let (this, call) = (this.clone(), event.call.clone());
        async move {
            let permission = next.run(event).await?;
            if call.conduct.has_effects() && !matches!(permission, Permission::Deny(_)) {
                this.protect(&call.agent.root(), &call.cancel).await?;
            }
            Ok(permission)
        }
    })?;
    let this = watcher.clone();
    ctx.first().around(move |event: Execute, next| {
        let this = this.clone();
        async move {
            let _running = this.enter(&event.call).await;
            next.run(event).await
        }
    })?;
    // What a hook does to a result's files, as a formatter does, is a part of the call.
    let this = watcher.clone();
    ctx.first().around(move |event: PostExecute, next| {
        let this = this.clone();
        async move {
            let _running = this.enter(&event.call).await;
            next.run(event).await
        }
    })?;
    // A call that wants more access asks once it has begun, and does nothing while it waits.
    let this = watcher.clone();
    ctx.first().around(move |request: ApprovalRequest, next| {
        let (this, root, cancel) = (this.clone(), request.agent.root(), request.cancel.clone());
        let stop = |id: &CallId| this.agents.get(&root).lock().lulls.call_stopped(id);
        let waiting = request.call_id.clone().filter(stop);
        async move {
            let approval = next.run(request).await;
            if let Some(id) = waiting {
                this.admit(&root, &id, &cancel).await;
            }
            approval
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
        let (this, wanted, watch) = (self.clone(), Arc::downgrade(&open), self.agents.get(&agent));
        watch.lock().open = Some(open);
        watch.lock().lulls.turn_began();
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
            let snapshot = self.snapshots.snapshot(agent).await;
            snapshot.map_err(|fault| describe(&*fault))
        };
        open.before.get_or_init(take).await
    }

    /// Returns once the files are saved, or cannot be. Work goes on without undo, and says so once.
    async fn protect(&self, root: &Arc<Agent>, cancel: &CancellationToken) -> Result {
        let watch = self.agents.get(root);
        let open = watch.lock().open.clone();
        let Some(open) = open.filter(|open| !open.logged.load(Relaxed)) else {
            return Ok(());
        };
        let mut before = pin!(cancel.run_until_cancelled(self.before(root, &open)));
        let before = match time::timeout(SLOW, &mut before).await {
            Ok(before) => before,
            Err(_) => {
                let why = "saving the files first, so that changes can be undone";
                Notice::info(&self.ctx, why);
                before.await
            }
        };
        match before {
            Some(Ok(snapshot)) if !open.logged.swap(true, Relaxed) => {
                log_start(root, open.number, snapshot.clone()).await?;
            }
            Some(Err(reason)) if !mem::replace(&mut watch.lock().warned, true) => {
                let warning = format!("changes to files cannot be undone: {reason}");
                Notice::warn(&self.ctx, warning);
            }
            _ => {}
        }
        Ok(())
    }

    async fn enter(&self, call: &Call) -> Option<Running> {
        if !call.conduct.has_effects() {
            return None;
        }
        let root = call.agent.root();
        let running = Running(self.agents.get(&root), call.id.clone());
        self.admit(&root, &call.id, &call.cancel).await;
        Some(running)
    }

    /// Lets a call act, once it is known what others did since the last one.
    async fn admit(&self, root: &Agent, id: &CallId, cancel: &CancellationToken) {
        let _door = self.door.lock().await;
        let watch = self.agents.get(root);
        let (lull, turn) = {
            let mut watch = watch.lock();
            (watch.lulls.call_began(id), watch.covered_turn())
        };
        if let Some((lull, turn)) = lull.zip(turn) {
            let look = self.look_back(root, turn, lull);
            if let Some(Err(fault)) = cancel.run_until_cancelled(look).await {
                tracing::warn!("edits in turn {turn} went unnoted: {}", describe(&*fault));
            }
        }
    }

    async fn look_back(&self, root: &Agent, turn: u32, lull: Lull) -> Result {
        if !lull.opens_turn {
            let paths = self.snapshots.changed_since(root, lull.since).await?;
            return log_edits(root, turn, paths);
        }
        // The turn has done nothing yet, so any edits are a part of what it starts from.
        let logged = |timeline: &Timeline| timeline.turn(turn)?.before.clone();
        match self.snapshots.retake(root, lull.since).await? {
            Some(now) if root.session.read(logged).as_ref() != Some(&now) => {
                log_start(root, turn, now).await
            }
            _ => Ok(()),
        }
    }

    fn end(&self, agent: Arc<Agent>) {
        let (watch, snapshots) = (self.agents.get(&agent), self.snapshots.clone());
        let mut watch = watch.lock();
        let (turn, lull) = (watch.covered_turn(), watch.lulls.turn_ended());
        watch.open = None;
        let Some(turn) = turn else { return };
        let record = async move {
            let edited = async {
                match lull {
                    Some(lull) => snapshots.changed_since(&agent, lull.since).await,
                    None => Ok(Vec::new()),
                }
            };
            // Together, so that both are ahead of the next turn's snapshot, and so of its calls.
            let (snapshot, edited) = tokio::join!(snapshots.snapshot(&agent), edited);
            agent.session.append(Ended {
                turn,
                snapshot: snapshot?,
            })?;
            log_edits(&agent, turn, edited?)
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

async fn log_start(root: &Agent, turn: u32, snapshot: SnapshotId) -> Result {
    root.session.append(Began { turn, snapshot })?;
    Ok(root.session.flush(Durability::Written).await?)
}

/// Logs the paths that are news. A server's log file, for one, changes in every lull.
fn log_edits(root: &Agent, turn: u32, mut paths: Vec<String>) -> Result {
    if paths.len() > MAX_EDITED {
        paths = vec![String::new()];
    }
    root.session.read(|timeline: &Timeline| {
        if let Some(turn) = timeline.turn(turn) {
            paths.retain(|path| !turn.edited.contains(path));
        }
    });
    if !paths.is_empty() {
        root.session.append(Edited { turn, paths })?;
    }
    Ok(())
}

async fn settle(watch: &Mutex<Watch>) {
    let tasks = mem::take(&mut watch.lock().closing);
    for task in tasks {
        _ = task.await;
    }
}
