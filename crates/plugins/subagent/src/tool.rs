//! A delegation tool. Config binds it to a provider; the model picks only the task.

use std::sync::Arc;

use dsh_agent::CancellationToken;
use dsh_delegation::{Kind, Outcome, Route, Subagents, Task};
use dsh_jobs::{Backlog, Finish, Jobs, Lifespan, Spec};
use dsh_runtime::{Ctx, Filter, Plugin, Result, Service, describe};
use dsh_tools::{Action, Call, Conduct, Output, Preview, Tool, ToolError, Tools};
use schemars::JsonSchema;
use serde::Deserialize;

const FRESH: &str = "Delegate a self-contained task to a fresh agent and get its final answer. \
    It sees only `prompt`, so give it all the context. Calls in one reply run in parallel.";
const FORKED: &str = "Like subagent, but the agent also sees this conversation up to the start \
    of the present turn.";

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// Who does the work: `spawn`, `fork` or another registered provider.
    pub provider: String,
    /// What the model calls it by.
    pub tool_name: String,
    /// What the model is told of the tool, in place of the usual text.
    pub description: Option<String>,
    /// The subagent's model, where it differs from its parent's.
    pub agent_options: Route,
    /// Takes the place of the preset's persona.
    pub persona: Option<String>,
    /// Which of the preset's tools the subagent keeps.
    pub tool_filter: Option<Filter>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            provider: "spawn".into(),
            tool_name: "subagent".into(),
            description: None,
            agent_options: Route::default(),
            persona: None,
            tool_filter: None,
        }
    }
}

pub struct Delegate {
    ctx: Ctx,
    subagents: Arc<Subagents>,
    config: Config,
}

impl Plugin for Delegate {
    const NAME: &'static str = "tool-subagent";
    const INJECT: &'static [&'static str] =
        &[<Subagents as Service>::NAME, <Tools as Service>::NAME];
    type Config = Config;

    async fn apply(ctx: Ctx, config: Config) -> Result {
        let tool = Self {
            ctx: ctx.clone(),
            subagents: ctx.require()?,
            config,
        };
        ctx.require::<Tools>()?.register(&ctx, tool)?;
        Ok(())
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct Args {
    /// A short label
    description: String,
    prompt: String,
    /// Run it as a job
    run_in_background: Option<bool>,
}

impl Tool for Delegate {
    type Args = Args;

    fn name(&self) -> &str {
        &self.config.tool_name
    }

    fn description(&self) -> String {
        if let Some(description) = &self.config.description {
            return description.clone();
        }
        let name = &self.config.provider;
        let provider = self.subagents.providers.get(self.ctx.scope(), name);
        match provider.map(|it| it.kind()) {
            Some(Kind::Fresh) | None => FRESH.into(),
            Some(Kind::Forked) => FORKED.into(),
            Some(Kind::External) => format!(
                "Delegate a self-contained task to {name}, another coding agent, in this \
                 workspace. It sees only `prompt`."
            ),
        }
    }

    fn conduct(&self) -> Conduct {
        Conduct::Delegates
    }

    fn preview(&self, args: &Args) -> Preview {
        Preview::new(Action::Delegate, &args.description)
    }

    async fn run(&self, args: Args, call: &Call) -> Result<Output, ToolError> {
        let task = Task {
            call_id: Some(call.id.clone()),
            route: self.config.agent_options.clone(),
            persona: self.config.persona.clone(),
            tool_filter: self.config.tool_filter.clone(),
            ..Task::new(&call.agent, args.description, args.prompt, &call.cancel)
        };
        if args.run_in_background == Some(true) {
            return self.start_job(Task {
                cancel: CancellationToken::new(),
                ..task
            });
        }
        let outcome = self.subagents.run(&self.config.provider, task).await?;
        answer(outcome)
            .map(Output::text)
            .map_err(|why| ToolError::new("SUBAGENT_FAILED", why))
    }
}

impl Delegate {
    fn start_job(&self, task: Task) -> Result<Output, ToolError> {
        let (subagents, provider) = (self.subagents.clone(), self.config.provider.clone());
        let owner = task.parent.clone();
        let jobs = self
            .ctx
            .get::<Jobs>()
            .ok_or_else(|| ToolError::invalid("jobs are turned off; run it in the foreground"))?;
        subagents.admit(&provider, &task)?;
        let spec = Spec {
            kind: "subagent",
            label: task.label.clone(),
            lifespan: Lifespan::Finite,
            output: Backlog::default(),
            cancel: task.cancel.clone(),
        };
        let job = jobs.start(&owner, spec, async move {
            let answer = subagents
                .run(&provider, task)
                .await
                .map_err(|fault| describe(&*fault))
                .and_then(answer);
            Finish {
                failed: answer.is_err(),
                detail: None,
                result: answer.unwrap_or_else(|why| why),
            }
        })?;
        Ok(Output::text(format!(
            "started background subagent job {}",
            job.id
        )))
    }
}

fn answer(outcome: Outcome) -> Result<String, String> {
    match outcome.failure() {
        Some(why) => Err(why),
        None if outcome.text.trim().is_empty() => {
            Ok("(the subagent finished and said nothing)".into())
        }
        None => Ok(outcome.text),
    }
}
