//! Logs a summary after each round, and a report whenever a goal stops running.
//!
//! Both are written while the agent is held in maintenance, so whoever waits for it to be idle
//! also waits for them.

use std::{mem, sync::Arc};

use dsh_agent::{Agent, PerAgent, Status, event::StatusChanged};
use dsh_goal::{
    Account, Changes, Check, GoalChanged, GoalId, GoalRef, GoalState, GoalView, Goals, Operation,
    Report, RoundEnded, Tally,
};
use dsh_runtime::{Ctx, NoConfig, Plugin, Result, Service, describe};
use dsh_session::{Durability, Entry, Fold};
use dsh_tools::event::PreExecute;
use dsh_workspace::{ChangeKind, FileChange, SnapshotId, Workspace};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{sensitive, snapshot};

/// The workspace before a goal first changed it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BaselineTaken {
    goal_id: GoalId,
    snapshot: SnapshotId,
}

dsh_session::records!(BaselineTaken = "goal/baseline");

#[derive(Default)]
pub struct Baseline(Option<BaselineTaken>);

impl Baseline {
    fn of(agent: &Agent, goal: &GoalId) -> Option<SnapshotId> {
        let taken = agent.session.read(|baseline: &Self| baseline.0.clone());
        taken.filter(|it| it.goal_id == *goal).map(|it| it.snapshot)
    }

    /// Makes this the goal's baseline, unless it has one.
    fn offer(agent: &Agent, goal: &GoalId, snapshot: &SnapshotId) -> Result {
        if Self::of(agent, goal).is_none() {
            agent.session.append(BaselineTaken {
                goal_id: goal.clone(),
                snapshot: snapshot.clone(),
            })?;
        }
        Ok(())
    }
}

impl Fold for Baseline {
    fn apply(&mut self, entry: &Entry) {
        if let Some(taken) = entry.get::<BaselineTaken>() {
            self.0 = Some(taken.clone());
        }
    }
}

pub struct Reporter {
    ctx: Ctx,
    goals: Arc<Goals>,
    runs: PerAgent<Mutex<Option<Run>>>,
    /// The revision for which a mark was last tried. A huge workspace is slow to refuse.
    tried: PerAgent<Mutex<Option<GoalRef>>>,
}

/// A goal from the time that it is armed until it is reported.
struct Run {
    goal_id: GoalId,
    /// The last round that has its summary.
    summarized: u64,
    /// The workspace at the start of the present round.
    mark: Option<SnapshotId>,
}

impl Plugin for Reporter {
    const NAME: &'static str = "goal-report";
    const INJECT: &'static [&'static str] = &[<Goals as Service>::NAME];
    type Config = NoConfig;

    async fn apply(ctx: Ctx, _: NoConfig) -> Result {
        let reporter = Arc::new(Self {
            ctx: ctx.clone(),
            goals: ctx.require()?,
            runs: PerAgent::default(),
            tried: PerAgent::default(),
        });
        let (changed, rested) = (reporter.clone(), reporter.clone());
        ctx.on(move |event: &GoalChanged| changed.follow(event))?;
        ctx.on(move |event: &StatusChanged| {
            if event.status == Status::Idle {
                rested.catch_up(&event.agent);
            }
        })?;
        ctx.around(move |event: PreExecute, next| {
            let reporter = reporter.clone();
            async move {
                if event.call.conduct.has_effects() {
                    reporter.mark(&event.call.agent).await?;
                }
                next.run(event).await
            }
        })?;
        Ok(())
    }
}

impl Reporter {
    fn follow(self: &Arc<Self>, event: &GoalChanged) {
        let run = self.runs.get(&event.agent);
        let Some(view) = &event.goal else {
            *run.lock() = None;
            return;
        };
        // A goal that is not running can still be completed, in a human's turn.
        if matches!(
            event.operation,
            Operation::Create | Operation::Resume | Operation::Complete
        ) {
            let mut run = run.lock();
            run.take_if(|run| run.goal_id != view.goal.id);
            run.get_or_insert(Run {
                goal_id: view.goal.id.clone(),
                summarized: view.rounds_started,
                mark: None,
            });
        }
        self.catch_up(&event.agent);
    }

    /// Notes how the workspace stands, unless that is known. It waits for the first call that can
    /// change anything, so that no request waits for it.
    async fn mark(&self, agent: &Arc<Agent>) -> Result {
        let unfinished = |state: &GoalState| Some(state.unfinished()?.goal.reference());
        let Some(goal) = agent.session.read(unfinished).filter(|_| agent.is_root()) else {
            return Ok(());
        };
        let run = self.runs.get(agent);
        let is_new = self.tried.get(agent).lock().replace(goal.clone()).as_ref() != Some(&goal);
        let is_unmarked = run.lock().as_ref().is_some_and(|run| run.mark.is_none());
        if is_new
            && (is_unmarked || Baseline::of(agent, &goal.id).is_none())
            && let Some(snapshot) = snapshot(agent).await
        {
            Baseline::offer(agent, &goal.id, &snapshot)?;
            if let Some(run) = &mut *run.lock() {
                run.mark = Some(snapshot);
            }
        }
        Ok(())
    }

    /// Writes what is owed, now if the agent is idle. At the end of a turn it is asked again.
    fn catch_up(self: &Arc<Self>, agent: &Arc<Agent>) {
        if agent.status() == Status::Running || self.owed(agent).is_none() {
            return;
        }
        let (reporter, agent, hold) = (self.clone(), agent.clone(), agent.maintain());
        _ = self.ctx.spawn(async move {
            if hold.is_err() {
                agent.idle().await;
            }
            let Ok(_hold) = hold.or_else(|_| agent.maintain()) else {
                return;
            };
            while let Some(view) = reporter.owed(&agent) {
                if let Err(fault) = reporter.write(&agent, view).await {
                    tracing::error!("could not report on the goal: {}", describe(&*fault));
                    break;
                }
            }
        });
    }

    /// The goal, if it has a round with no summary or has stopped with no report.
    fn owed(&self, agent: &Arc<Agent>) -> Option<GoalView> {
        let summarized = self.runs.get(agent).lock().as_ref()?.summarized;
        self.goals
            .get(agent)
            .ok()?
            .filter(|view| view.rounds_started > summarized || !view.is_armed())
    }

    async fn write(&self, agent: &Arc<Agent>, view: GoalView) -> Result {
        let (session, run, round) = (&agent.session, self.runs.get(agent), view.rounds_started);
        let now = snapshot(agent).await;
        let (summarized, mark) = match &mut *run.lock() {
            Some(run) if run.goal_id == view.goal.id => (
                mem::replace(&mut run.summarized, round),
                mem::replace(&mut run.mark, now.clone()),
            ),
            _ => return Ok(()),
        };
        if let Some(now) = &now {
            Baseline::offer(agent, &view.goal.id, now)?;
        }
        if round > summarized {
            let changes = compare(agent, mark.or(now.clone()), now.as_ref())
                .await
                .map(Changes::from);
            session.append(RoundEnded {
                round,
                used: session.read(|tally: &Tally| tally.used(Account::Round)),
                changes,
            })?;
        }
        if !view.is_armed() {
            let changes = compare(agent, Baseline::of(agent, &view.goal.id), now.as_ref()).await;
            // A human may have resumed or replaced the goal meanwhile.
            if self.goals.get(agent)?.as_ref() == Some(&view) {
                *run.lock() = None;
                session.append(report(agent, view, changes))?;
                session.flush(Durability::Synced).await?;
            }
        }
        Ok(())
    }
}

async fn compare(
    agent: &Agent,
    from: Option<SnapshotId>,
    to: Option<&SnapshotId>,
) -> Option<Vec<FileChange>> {
    let (from, to) = from.zip(to)?;
    if from == *to {
        return Some(Vec::new());
    }
    let workspace = agent.ctx.get::<dyn Workspace>()?;
    workspace.changes(agent, &from, to).await.ok()
}

fn report(agent: &Agent, view: GoalView, changes: Option<Vec<FileChange>>) -> Report {
    agent.session.history(|history| {
        let check = history.fold::<Check>();
        let could_weaken =
            |file: &&FileChange| sensitive::shapes_checks(&file.path, check.command.as_deref());
        let mut suspects = Vec::from_iter(changes.iter().flatten().filter(could_weaken).cloned());
        // If the list is cut, new files matter least.
        suspects.sort_by_key(|file| file.kind == ChangeKind::Added);
        Report {
            rounds_started: view.rounds_started,
            used: history.fold::<Tally>().used(Account::Goal),
            verified_by: check.that_verified(&view.goal).map(String::from),
            changes: changes.map(Changes::from),
            test_and_build_changes: suspects.into(),
            goal: view.projection.goal,
        }
    })
}
