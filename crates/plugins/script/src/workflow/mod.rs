//! The `workflow` tool: a script that directs many subagents.

pub mod record;
mod run;

use std::{num::NonZeroU8, sync::Arc};

use dsh_delegation::Subagents;
use dsh_runtime::{Ctx, Plugin, Result, Service};
use dsh_tools::{Action, Call, Output, Preview, Tool, ToolError, Tools};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::engine::value_of;
use record::{End, RunEnd, RunStart};
use run::Run;

const MAX_RESULT_CHARS: usize = 50_000;

/// Offers the `workflow` tool.
pub struct Workflow {
    subagents: Arc<Subagents>,
    config: Config,
}

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// How many of a run's agents work at once.
    max_parallel_agents: NonZeroU8,
    /// How many agents a run may start.
    max_agents: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            max_parallel_agents: const { NonZeroU8::new(16).unwrap() },
            max_agents: 1000,
        }
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct Args {
    script: String,
    #[schemars(with = "Meta")]
    meta: Value,
    args: Option<Map<String, Value>>,
}

// The optional fields are only logged, so the model is not told of them.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Meta {
    name: String,
    description: String,
    #[schemars(skip)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    when_to_use: Option<String>,
    #[schemars(skip)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    phases: Vec<Map<String, Value>>,
}

impl Plugin for Workflow {
    const NAME: &'static str = "tool-workflow";
    const INJECT: &'static [&'static str] =
        &[<Tools as Service>::NAME, <Subagents as Service>::NAME];
    type Config = Config;

    async fn apply(ctx: Ctx, config: Config) -> Result {
        ctx.require::<Tools>()?.register(
            &ctx,
            Self {
                subagents: ctx.require()?,
                config,
            },
        )?;
        Ok(())
    }
}

impl Tool for Workflow {
    type Args = Args;

    fn name(&self) -> &str {
        "workflow"
    }

    fn description(&self) -> String {
        "Direct many subagents from JavaScript; only when the user asks for large orchestration. \
         `script` is an async function body that returns JSON, with only these globals: \
         agent(prompt, {label?, schema?, model?}) gives text, an object if a JSON schema is given, or null on failure; \
         parallel(functions); pipeline(items, ...stages), each stage (prev, item, index); phase(title); log(text); args."
            .into()
    }

    fn returns(&self) -> &str {
        "{runId: string; agentsStarted: number; result: unknown}"
    }

    fn preview(&self, args: &Args) -> Preview {
        Preview::new(
            Action::Delegate,
            args.meta["name"].as_str().unwrap_or_default(),
        )
        .with_source(&args.script)
    }

    async fn run(&self, args: Args, call: &Call) -> Result<Output, ToolError> {
        let invalid = |why| ToolError::new("META_INVALID", format!("invalid meta: {why}"));
        let meta: Meta = serde_path_to_error::deserialize(args.meta).map_err(invalid)?;
        let (name, run, session) = (meta.name.clone(), Run::new(self, call), &call.agent.session);
        session.append(RunStart {
            run_id: run.id.clone(),
            meta,
        })?;
        let outcome = run
            .execute(json!({ "script": args.script, "args": args.args }))
            .await;
        session.append(RunEnd {
            run_id: run.id.clone(),
            stop_reason: End::of(outcome.is_ok(), &call.cancel),
        })?;

        let tally = run.tally.lock();
        let agents = format!(
            "{} agent{}",
            tally.started,
            if tally.started == 1 { "" } else { "s" }
        );
        let failures = tally.failures();
        let json = outcome.map_err(|ToolError { code, message }| {
            let message =
                format!("workflow {name:?} failed ({code}) after {agents}: {message}{failures}");
            ToolError { code, message }
        })?;
        let shown = match json.char_indices().nth(MAX_RESULT_CHARS) {
            Some((end, _)) => format!("{}\n… [truncated]", &json[..end]),
            None => json.clone(),
        };
        let result = value_of(&json).map_err(|why| {
            let why = format!("the workflow's return value cannot be used: {why}");
            ToolError::new("RESULT_UNSERIALIZABLE", why)
        })?;
        let text =
            format!("workflow {name:?} completed ({agents}).\nReturn value:\n{shown}{failures}");
        Ok(Output::text(text).with_value(
            json!({ "runId": run.id, "agentsStarted": tally.started, "result": result }),
        ))
    }
}
