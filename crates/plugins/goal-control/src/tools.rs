//! The model's three goal tools, and the authority that each action needs.

use std::{num::NonZeroU64, sync::Arc};

use dsh_agent::Status;
use dsh_goal::{
    BlockReason, Check, GoalError, GoalRef, GoalState, GoalView, Goals, Limits, Phase, code,
};
use dsh_llm::Message;
use dsh_runtime::{Ctx, Plugin, Result, Service, describe};
use dsh_session::Turns;
use dsh_tools::{Action as Shown, Call, Conduct, Output, Preview, Tool, ToolError, Tools};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::verify::Claimed;

const RETURNS: &str = "{goal: null} | {goal: {id: string, revision: number, objective: string, \
    phase: string, roundsStarted: number, maxGoalRounds: number, \
    blockedReason?: {code: string, message: string}}, activation: string}";

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// The first round in which the model may report a goal as blocked.
    blocked_after_consecutive_rounds: NonZeroU64,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            blocked_after_consecutive_rounds: const { NonZeroU64::new(3).unwrap() },
        }
    }
}

pub struct GoalTools;

impl Plugin for GoalTools {
    const NAME: &'static str = "tool-goal";
    const INJECT: &'static [&'static str] = &[<Goals as Service>::NAME, <Tools as Service>::NAME];
    type Config = Config;

    async fn apply(ctx: Ctx, config: Config) -> Result {
        let (goals, tools) = (ctx.require::<Goals>()?, ctx.require::<Tools>()?);
        let threshold = config.blocked_after_consecutive_rounds.get();
        tools.register(&ctx, GetGoal(goals.clone()))?;
        tools.register(&ctx, CreateGoal(goals.clone()))?;
        tools.register(&ctx, UpdateGoal { goals, threshold })?;
        Ok(())
    }
}

/// On whose behalf a turn acts.
#[derive(Clone, Copy, PartialEq)]
enum Authority {
    /// A human spoke in it.
    Human,
    /// It is the latest round of the goal's present revision.
    Round,
    Neither,
}

impl Authority {
    fn of(goals: &Goals, Call { agent, .. }: &Call) -> Result<Self, ToolError> {
        let (is_open, heard_human) = agent
            .session
            .read(|turns: &Turns| (turns.open, turns.heard_human));
        if !is_open || agent.status() != Status::Running || goals.get(agent).is_err() {
            return Err(ToolError::new(
                "GOAL_TOOL_DRIVER_REQUIRED",
                "goal tools work only inside the agent's own turn",
            ));
        }
        Ok(if heard_human && agent.is_root() {
            Self::Human
        } else if agent.session.read(GoalState::in_current_round) {
            Self::Round
        } else {
            Self::Neither
        })
    }

    fn require_human(self) -> Result<(), ToolError> {
        match self {
            Self::Human => Ok(()),
            Self::Round | Self::Neither => Err(unauthorized(
                "this needs a human's request in this turn; subagents and goal rounds cannot do it",
            )),
        }
    }
}

fn unauthorized(why: &str) -> ToolError {
    ToolError::new("GOAL_TOOL_AUTHORITY_REQUIRED", why)
}

fn invalid(why: &str) -> ToolError {
    ToolError::new("GOAL_TOOL_INVALID_UPDATE", why)
}

fn refused(error: GoalError) -> ToolError {
    ToolError::new(error.code(), describe(&error))
}

fn output(view: Option<&GoalView>) -> Output {
    let Some(view) = view else {
        return Output::json(json!({ "goal": null }));
    };
    let mut goal = json!({
        "id": view.goal.id,
        "revision": view.goal.revision,
        "objective": view.goal.objective,
        "phase": view.goal.phase,
        "roundsStarted": view.rounds_started,
        "maxGoalRounds": view.goal.max_goal_rounds,
    });
    if let Some(reason) = &view.goal.blocked_reason {
        goal["blockedReason"] = json!(reason);
    }
    Output::json(json!({ "goal": goal, "activation": view.activation }))
}

fn whole(number: f64) -> Option<u64> {
    (number >= 1.0 && number.fract() == 0.0).then_some(number as u64)
}

/// The cap that the model asked for, if it did, held to the human's limit.
fn round_cap(asked: Option<f64>, call: &Call) -> Result<Option<u64>, ToolError> {
    let Some(asked) = asked else { return Ok(None) };
    let asked = whole(asked).ok_or_else(|| refused(GoalError::InvalidMaxRounds))?;
    let limit = call.agent.session.read(Limits::rounds);
    Ok(Some(limit.map_or(asked, |limit| limit.min(asked))))
}

struct GetGoal(Arc<Goals>);

#[derive(Deserialize, JsonSchema)]
struct NoArgs {}

impl Tool for GetGoal {
    type Args = NoArgs;

    fn name(&self) -> &str {
        "get_goal"
    }

    fn description(&self) -> String {
        "Read the session's goal.".into()
    }

    fn returns(&self) -> &str {
        RETURNS
    }

    fn conduct(&self) -> Conduct {
        Conduct::Notes
    }

    fn preview(&self, _: &NoArgs) -> Preview {
        Preview::new(Shown::Read, "the goal")
    }

    async fn run(&self, _: NoArgs, call: &Call) -> Result<Output, ToolError> {
        Authority::of(&self.0, call)?;
        Ok(output(self.0.get(&call.agent).map_err(refused)?.as_ref()))
    }
}

struct CreateGoal(Arc<Goals>);

#[derive(Deserialize, JsonSchema)]
struct CreateArgs {
    objective: String,
    max_goal_rounds: Option<f64>,
}

impl Tool for CreateGoal {
    type Args = CreateArgs;

    fn name(&self) -> &str {
        "create_goal"
    }

    fn description(&self) -> String {
        "Set one long-running objective, continued in automatic rounds. Infer it from a human's \
         request in any language; not for routine work. Refused for subagents and without \
         a human in this turn."
            .into()
    }

    fn returns(&self) -> &str {
        RETURNS
    }

    fn conduct(&self) -> Conduct {
        Conduct::Notes
    }

    fn preview(&self, args: &CreateArgs) -> Preview {
        Preview::new(Shown::Other, &args.objective)
    }

    async fn run(&self, args: CreateArgs, call: &Call) -> Result<Output, ToolError> {
        Authority::of(&self.0, call)?.require_human()?;
        let cap = round_cap(args.max_goal_rounds, call)?;
        let cap = cap.or_else(|| call.agent.session.read(Limits::rounds));
        let created = self.0.create(&call.agent, &args.objective, cap);
        Ok(output(Some(&created.map_err(refused)?)))
    }
}

struct UpdateGoal {
    goals: Arc<Goals>,
    threshold: u64,
}

#[derive(Deserialize, JsonSchema)]
struct UpdateArgs {
    goal_id: String,
    revision: f64,
    action: Action,
    /// edit only
    objective: Option<String>,
    /// edit only
    max_goal_rounds: Option<f64>,
    /// blocked only; required
    blocked_reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Action {
    Edit,
    Pause,
    Resume,
    Complete,
    Blocked,
}

impl UpdateArgs {
    /// Drops the fillers that some models send for unused arguments, and checks what is left.
    fn tidy(&mut self) -> Result<GoalRef, ToolError> {
        self.objective.take_if(|text| text.is_empty());
        self.blocked_reason.take_if(|text| text.is_empty());
        self.max_goal_rounds.take_if(|cap| *cap == 0.0);
        if self.action != Action::Edit
            && (self.objective.is_some() || self.max_goal_rounds.is_some())
        {
            return Err(invalid(
                "objective and max_goal_rounds go only with \"edit\"",
            ));
        }
        let has_text = self
            .blocked_reason
            .as_ref()
            .map(|reason| !reason.trim().is_empty());
        if has_text != (self.action == Action::Blocked).then_some(true) {
            return Err(invalid(
                "blocked_reason is required with \"blocked\", and goes with nothing else",
            ));
        }
        let revision = whole(self.revision).filter(|_| !self.goal_id.trim().is_empty());
        let revision =
            revision.ok_or_else(|| invalid("copy goal_id and revision from get_goal"))?;
        Ok(GoalRef {
            id: self.goal_id.as_str().into(),
            revision,
        })
    }
}

impl Tool for UpdateGoal {
    type Args = UpdateArgs;

    fn name(&self) -> &str {
        "update_goal"
    }

    fn description(&self) -> String {
        "Change the goal; copy its id and revision from get_goal first. edit, pause and resume \
         need a human's request in this turn."
            .into()
    }

    fn guidance(&self) -> Option<(i32, String)> {
        let text = format!(
            "Goal policy: mark a goal complete only when all of it is achieved, and blocked only \
             after the same obstacle has lasted {} rounds in a row; difficulty or doubt is no \
             obstacle. A resumed or forked session leaves its goal disarmed: any human request to \
             go on means update_goal \"resume\".",
            self.threshold
        );
        Some((114, text))
    }

    fn returns(&self) -> &str {
        RETURNS
    }

    fn preview(&self, args: &UpdateArgs) -> Preview {
        Preview::new(Shown::Other, format!("{:?}", args.action).to_lowercase())
    }

    async fn run(&self, mut args: UpdateArgs, call: &Call) -> Result<Output, ToolError> {
        let (goals, agent) = (&self.goals, &call.agent);
        let authority = Authority::of(goals, call)?;
        let seen = args.tidy()?;
        match (args.action, authority) {
            (Action::Edit | Action::Pause | Action::Resume, _) => authority.require_human()?,
            (_, Authority::Neither) => {
                return Err(unauthorized(
                    "this turn is neither a human's nor a round of the goal as it now stands; \
                     finish your reply",
                ));
            }
            (Action::Complete | Action::Blocked, _) => {}
        }
        let before = goals.expect(agent, &seen).map_err(refused)?;
        let after = match args.action {
            Action::Edit => {
                let cap = round_cap(args.max_goal_rounds, call)?;
                goals.edit(agent, &seen, args.objective.as_deref(), cap)
            }
            Action::Pause => goals.pause(agent, &seen),
            Action::Resume => goals.resume(agent, &seen),
            Action::Complete => {
                if before.goal.phase != Phase::Complete {
                    let claim = Claimed {
                        agent: agent.clone(),
                        goal: seen.clone(),
                        call: call.clone(),
                    };
                    agent.ctx.serial(claim).await?;
                }
                goals.complete(agent, &seen)
            }
            Action::Blocked
                if authority == Authority::Round && before.rounds_started < self.threshold =>
            {
                let why = format!(
                    "a goal can be blocked only from round {}, and this is round {}; \
                     try another way",
                    self.threshold, before.rounds_started
                );
                return Err(ToolError::new("GOAL_TOOL_BLOCK_THRESHOLD", why));
            }
            Action::Blocked => {
                let why = args.blocked_reason.unwrap_or_default();
                goals.block(agent, &seen, BlockReason::new(code::MODEL_REPORTED, why))
            }
        };
        let after = after.map_err(refused)?;
        let mut output = output(Some(&after));
        if authority == Authority::Round {
            let notice = agent
                .session
                .read(|check: &Check| closing_notice(&after, check));
            output
                .contexts
                .push(Message::context(GoalTools::NAME, notice));
        }
        Ok(output)
    }
}

/// Nobody was watching the round, so the model is asked to tell the user how it ended.
fn closing_notice(view: &GoalView, check: &Check) -> String {
    let objective = Value::from(&*view.goal.objective);
    let (tag, fact, topics) = match &view.goal.blocked_reason {
        Some(reason) => (
            "goal_blocked",
            format!("Blocked: {}", Value::from(&*reason.message)),
            "the progress, the blocker, what you tried and what you need",
        ),
        None => (
            "goal_complete",
            check
                .that_verified(&view.goal)
                .map_or("No check was run.".into(), |command| {
                    format!("Check passed: {command}")
                }),
            "the outcome, how it was verified, what you produced and what to review",
        ),
    };
    format!(
        "<{tag}>\nObjective: {objective}\n{fact}\nWrite a closing message to the user: {topics}. \
         State only what this session shows, and call no more tools.\n</{tag}>"
    )
}
