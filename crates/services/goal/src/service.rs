//! The nine operations.

use std::{num::NonZeroU32, ops::Deref, sync::Arc};

use dsh_agent::{Agent, Agents, PerAgent, agent_events};
use dsh_runtime::{Ctx, Emit, Plugin, Result, Serial, Service};
use dsh_session::{Appended, now, record::Rewound};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::watch;

use crate::{
    Activation, BlockReason, GoalChange, GoalError, GoalRef, GoalState, Operation, Phase,
    Projection, Snapshot,
};

/// Holds each agent's goal. It never schedules anything.
pub struct Goals {
    ctx: Ctx,
    agents: Arc<Agents>,
    default_cap: u64,
    /// The revision that is armed, so a change that this service did not write disarms.
    armed: PerAgent<watch::Sender<Option<GoalRef>>>,
}

/// A goal as it stands in this process.
#[derive(Clone, Debug, PartialEq)]
pub struct GoalView {
    pub projection: Projection,
    pub activation: Activation,
}

impl GoalView {
    /// Whether rounds go on by themselves. Only an active goal is ever armed.
    pub fn is_armed(&self) -> bool {
        self.activation == Activation::Armed
    }
}

impl Deref for GoalView {
    type Target = Projection;

    fn deref(&self) -> &Projection {
        &self.projection
    }
}

/// A change was committed.
pub struct GoalChanged {
    pub agent: Arc<Agent>,
    pub operation: Operation,
    pub reference: GoalRef,
    /// `None` after a clear.
    pub goal: Option<GoalView>,
}

/// The driver is about to queue a round. A listener may stop the goal, or hold the round back by
/// waiting; it is dropped, and asked again later, if anything happens meanwhile.
pub struct RoundDue {
    pub agent: Arc<Agent>,
}

agent_events!(GoalChanged = "goal/changed", RoundDue = "goal/round-due");

impl Emit for GoalChanged {}

impl Serial for RoundDue {
    type Output = std::convert::Infallible;
}

/// Present while some plugin starts the rounds of armed goals.
pub struct Driving;

impl Service for Driving {
    const NAME: &'static str = "goalDriver";
}

type Changed = Result<GoalView, GoalError>;

impl Goals {
    /// The current goal, which may be complete.
    pub fn get(&self, agent: &Arc<Agent>) -> Result<Option<GoalView>, GoalError> {
        if !self.agents.is_live(agent) {
            return Err(GoalError::AgentNotLive);
        }
        let projection = agent
            .session
            .read(|state: &GoalState| state.current().cloned());
        Ok(projection.map(|projection| self.view(agent, projection)))
    }

    /// The current goal, if it is armed.
    pub fn armed(&self, agent: &Arc<Agent>) -> Option<GoalView> {
        self.get(agent).ok()?.filter(GoalView::is_armed)
    }

    /// Stops further rounds in this process. It logs nothing and emits nothing.
    pub fn disarm(&self, agent: &Arc<Agent>) -> Result<Option<GoalView>, GoalError> {
        self.get(agent)?;
        self.armed.get(agent).send_replace(None);
        self.get(agent)
    }

    /// Sets and arms a goal, in place of none or a complete one.
    pub fn create(&self, agent: &Arc<Agent>, objective: &str, cap: Option<u64>) -> Changed {
        let goal = Snapshot {
            id: format!("goal-{}", uuid::Uuid::new_v4()).into(),
            revision: 1,
            objective: objective.trim().into(),
            phase: Phase::Active,
            max_goal_rounds: cap.unwrap_or(self.default_cap),
            blocked_reason: None,
        };
        goal.validate()?;
        if let Some(old) = self
            .get(agent)?
            .filter(|old| old.goal.phase != Phase::Complete)
        {
            return Err(GoalError::AlreadyExists(old.goal.phase));
        }
        let now = now();
        let new = Projection {
            goal,
            rounds_started: 0,
            created_at: now,
            updated_at: now,
        };
        self.commit(agent, Operation::Create, new, Activation::Armed)
    }

    /// Changes the objective, the cap or both. The phase and the activation stay.
    pub fn edit(
        &self,
        agent: &Arc<Agent>,
        seen: &GoalRef,
        objective: Option<&str>,
        cap: Option<u64>,
    ) -> Changed {
        self.change(agent, seen, Operation::Edit, |goal| {
            if objective.is_none() && cap.is_none() {
                return Err(GoalError::InvalidEdit);
            }
            goal.objective = objective.unwrap_or(&goal.objective).trim().into();
            goal.max_goal_rounds = cap.unwrap_or(goal.max_goal_rounds);
            Ok(())
        })
    }

    /// Stops an active goal until it is resumed.
    pub fn pause(&self, agent: &Arc<Agent>, seen: &GoalRef) -> Changed {
        self.change(agent, seen, Operation::Pause, |_| Ok(()))
    }

    /// Arms an unfinished goal that has rounds left.
    pub fn resume(&self, agent: &Arc<Agent>, seen: &GoalRef) -> Changed {
        self.change(agent, seen, Operation::Resume, |_| Ok(()))
    }

    /// Finishes a goal.
    pub fn complete(&self, agent: &Arc<Agent>, seen: &GoalRef) -> Changed {
        self.change(agent, seen, Operation::Complete, |_| Ok(()))
    }

    /// Stops an active goal because of a problem.
    pub fn block(&self, agent: &Arc<Agent>, seen: &GoalRef, reason: BlockReason) -> Changed {
        self.change(agent, seen, Operation::Block, |goal| {
            goal.blocked_reason = Some(reason);
            Ok(())
        })
    }

    /// Removes the goal, and returns its tombstone. Its history stays in the log.
    pub fn clear(&self, agent: &Arc<Agent>, seen: &GoalRef) -> Result<GoalRef, GoalError> {
        let old = self.expect(agent, seen)?;
        let cleared = GoalRef {
            id: seen.id.clone(),
            revision: seen.revision + 1,
        };
        agent.session.append(GoalChange::Cleared {
            cleared: cleared.clone(),
            at: now().max(old.updated_at),
        })?;
        self.armed.get(agent).send_replace(None);
        self.ctx.emit(&GoalChanged {
            agent: agent.clone(),
            operation: Operation::Clear,
            reference: cleared.clone(),
            goal: None,
        });
        Ok(cleared)
    }

    /// The current goal, if `seen` is its present revision.
    pub fn expect(&self, agent: &Arc<Agent>, seen: &GoalRef) -> Changed {
        let view = self.get(agent)?.ok_or(GoalError::NotFound)?;
        match view.goal.reference() {
            present if present == *seen => Ok(view),
            present => Err(GoalError::StaleRevision(present)),
        }
    }

    /// Waits until the agent is idle and no round will follow.
    pub async fn settled(&self, agent: &Arc<Agent>) {
        let mut armed = self.armed.get(agent).subscribe();
        loop {
            agent.idle().await;
            if self.armed(agent).is_none()
                || self.ctx.get::<Driving>().is_none()
                || armed.changed().await.is_err()
            {
                return;
            }
        }
    }

    fn view(&self, agent: &Agent, projection: Projection) -> GoalView {
        let is_armed = *self.armed.get(agent).borrow() == Some(projection.goal.reference());
        let activation = match is_armed {
            true => Activation::Armed,
            false => Activation::Disarmed,
        };
        GoalView {
            projection,
            activation,
        }
    }

    fn change(
        &self,
        agent: &Arc<Agent>,
        seen: &GoalRef,
        operation: Operation,
        fill: impl FnOnce(&mut Snapshot) -> Result<(), GoalError>,
    ) -> Changed {
        let old = self.expect(agent, seen)?;
        let phase = old.goal.phase;
        let mut new = Projection {
            updated_at: now().max(old.updated_at),
            ..old.projection.clone()
        };
        new.goal.phase = operation
            .leads_from(phase)
            .ok_or(GoalError::InvalidTransition { operation, phase })?;
        new.goal.revision += 1;
        new.goal
            .blocked_reason
            .take_if(|_| operation != Operation::Edit);
        let activation = match operation {
            Operation::Resume if old.is_armed() => return Err(GoalError::AlreadyArmed),
            Operation::Resume if !old.has_rounds_left() => {
                return Err(GoalError::OutOfRounds(old.goal.max_goal_rounds));
            }
            Operation::Resume => Activation::Armed,
            Operation::Edit => old.activation,
            _ => Activation::Disarmed,
        };
        fill(&mut new.goal)?;
        new.goal.validate()?;
        self.commit(agent, operation, new, activation)
    }

    fn commit(
        &self,
        agent: &Arc<Agent>,
        operation: Operation,
        new: Projection,
        activation: Activation,
    ) -> Changed {
        let (armed, reference) = (self.armed.get(agent), new.goal.reference());
        // Before the append, whose listeners may look at the goal.
        let before =
            armed.send_replace((activation == Activation::Armed).then(|| reference.clone()));
        agent
            .session
            .append(GoalChange::Set(operation, new.clone()))
            .inspect_err(|_| _ = armed.send_replace(before))?;
        let view = self.view(agent, new);
        self.ctx.emit(&GoalChanged {
            agent: agent.clone(),
            operation,
            reference,
            goal: Some(view.clone()),
        });
        Ok(view)
    }
}

impl Service for Goals {
    const NAME: &'static str = "goals";
}

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// Rounds that a goal may use unless it is given a cap.
    default_max_goal_rounds: NonZeroU32,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            default_max_goal_rounds: const { NonZeroU32::new(256).unwrap() },
        }
    }
}

impl Plugin for Goals {
    const NAME: &'static str = "goal";
    const INJECT: &'static [&'static str] = &[<Agents as Service>::NAME];
    type Config = Config;

    async fn apply(ctx: Ctx, config: Config) -> Result {
        let goals = Arc::new(Self {
            ctx: ctx.clone(),
            agents: ctx.require()?,
            default_cap: config.default_max_goal_rounds.get().into(),
            armed: PerAgent::default(),
        });
        ctx.provide(goals.clone())?;
        // Whoever takes the conversation back has taken over from the goal.
        ctx.on(move |Appended { session, entry }: &Appended| {
            if entry.is::<Rewound>()
                && let Some(agent) = goals.agents.get(session.id())
            {
                _ = goals.disarm(&agent);
            }
        })?;
        Ok(())
    }
}
