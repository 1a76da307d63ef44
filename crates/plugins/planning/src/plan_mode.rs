use std::sync::Arc;

use dsh_agent::{
    Agent, PerAgent, Prompt, Section, Status,
    event::{PreStep, StatusChanged},
};
use dsh_interaction::{Answer, AskError, Command, Commands, Invocation, Question, ask};
use dsh_llm::Message;
use dsh_plan::{Plan, PlanMode};
use dsh_runtime::{Ctx, Plugin, Result, Service};
use dsh_session::LogError;
use dsh_tools::{Action, Call, Conduct, Output, Preview, Tool, ToolError, Tools};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

/// Plan mode: `/plan`, the rules that the model is given, and `exit_plan_mode`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Config {
    /// Rules to use in place of the built-in ones.
    section: Option<String>,
}

/// Holds a switch made during a step until the next one, so that undoing it leaves no trace.
#[derive(Clone, Default)]
pub(crate) struct PlanModePlugin(PerAgent<Mutex<Option<bool>>>);

impl Plugin for PlanModePlugin {
    const NAME: &'static str = "plan-mode";
    const INJECT: &'static [&'static str] = &[
        <Tools as Service>::NAME,
        <Commands as Service>::NAME,
        Prompt::NAME,
    ];
    type Config = Config;

    async fn apply(ctx: Ctx, config: Config) -> Result {
        let rules = config
            .section
            .unwrap_or_else(|| include_str!("plan_mode.md").into());
        // As context, not as a prompt section, so that a switch keeps the provider's cache.
        let policy = Section::new(50, move |agent, _| {
            if is_on(agent) {
                rules.clone()
            } else {
                String::new()
            }
        });
        ctx.require::<Prompt>()?
            .contexts
            .insert(&ctx, "plan:policy", policy)?;
        ctx.require::<Tools>()?.register(&ctx, ExitPlanMode)?;

        let switches = Self::default();
        let (at_step, at_idle) = (switches.clone(), switches.clone());
        let command = Command::new("[TASK|off]", "Plan before changing anything", move |call| {
            std::future::ready(switches.command(&call))
        });
        ctx.require::<Commands>()?
            .register(&ctx, "plan", command.during_turn())?;
        ctx.around(move |event: PreStep, next| {
            let committed = at_step.commit(&event.agent);
            async move {
                committed?;
                next.run(event).await
            }
        })?;
        ctx.on(move |event: &StatusChanged| {
            if let Err(error) = at_idle.commit(&event.agent) {
                tracing::error!("{error}");
            }
        })?;
        Ok(())
    }
}

impl PlanModePlugin {
    fn command(&self, Invocation { agent, args, .. }: &Invocation) -> Result<Answer> {
        let on = !args.eq_ignore_ascii_case("off");
        *self.0.get(agent).lock() = Some(on);
        if agent.status() == Status::Idle {
            self.commit(agent)?;
        }
        if !on {
            return Ok("Plan mode is off.".into());
        }
        if !args.is_empty() {
            agent.steer(Message::human(args))?;
        }
        Ok(
            "Plan mode is on. It is guidance for the model; `/permission read-only` enforces it."
                .into(),
        )
    }

    fn commit(&self, agent: &Arc<Agent>) -> Result<(), LogError> {
        match self.0.get(agent).lock().take() {
            Some(active) if active != is_on(agent) => {
                agent.session.append(PlanMode { active }).map(drop)
            }
            _ => Ok(()),
        }
    }
}

fn is_on(agent: &Agent) -> bool {
    agent.session.read(|plan: &Plan| plan.active)
}

struct ExitPlanMode;

#[derive(Deserialize, JsonSchema)]
struct Args {
    /// Markdown that starts with a "# " heading
    plan: String,
}

impl Tool for ExitPlanMode {
    type Args = Args;

    fn name(&self) -> &str {
        "exit_plan_mode"
    }

    fn description(&self) -> String {
        "In plan mode only: submit the plan for approval.".into()
    }

    fn returns(&self) -> &str {
        "{approved: true}"
    }

    fn conduct(&self) -> Conduct {
        Conduct::Notes
    }

    fn preview(&self, args: &Args) -> Preview {
        let plan = args.plan.trim_start_matches(['#', ' ', '\n']);
        Preview::new(Action::Other, plan.lines().next().unwrap_or_default())
    }

    async fn run(&self, Args { plan }: Args, call: &Call) -> Result<Output, ToolError> {
        const APPROVE: &str = "Approve";
        if !is_on(&call.agent) {
            return Err(ToolError::new(
                "PLAN_MODE_OFF",
                "plan mode is off; go on with the work",
            ));
        }
        if !plan.trim_start().starts_with("# ") {
            return Err(ToolError::invalid(
                "the plan must start with a \"# \" heading",
            ));
        }
        let options = vec![APPROVE.into(), "Keep planning".into()];
        let question = Question {
            id: "plan".into(),
            question: "Go ahead with this plan?".into(),
            options,
            detail: Some(plan),
            ..Question::default()
        };
        let answers = ask(&call.agent, vec![question], &call.cancel)
            .await
            .map_err(|error| match error {
                AskError::NoProvider => ToolError::new(
                    error.code(),
                    "nobody is here to review the plan; give it as your answer, and change nothing",
                ),
                other => other.into(),
            })?;
        let answer = answers.into_iter().next().unwrap_or_default();
        if answer.selected != [APPROVE] || answer.custom.is_some() {
            let feedback = answer
                .custom
                .map(|text| format!(" The user says: {text}"))
                .unwrap_or_default();
            return Err(ToolError::new(
                "PLAN_REJECTED",
                format!("the plan was not approved; keep planning.{feedback}"),
            ));
        }
        call.agent.session.append(PlanMode { active: false })?;
        Ok(Output::json(serde_json::json!({ "approved": true })))
    }
}
