//! Ralph: one objective, worked on by a fresh subagent in each round. Only the workspace and a
//! short report carry over.

use std::{num::NonZeroU32, sync::Arc};

use dsh_delegation::{Kind, Stop, Subagents, Task};
use dsh_runtime::{Ctx, Plugin, Result, Service, describe};
use dsh_tools::{Action, Call, Output, Preview, Tool, ToolError, Tools, parameters};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const CUT: &str = "\n… [truncated]";

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// It must start fresh agents in this process.
    subagent_provider: String,
    /// The most rounds that a call may ask for, and the default.
    max_rounds: NonZeroU32,
    /// The longest report, as compact JSON.
    max_handoff_chars: usize,
    /// The longest result that the caller sees.
    max_result_chars: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            subagent_provider: "spawn".into(),
            max_rounds: const { NonZeroU32::new(256).unwrap() },
            max_handoff_chars: 16384,
            max_result_chars: 16384,
        }
    }
}

pub struct Ralph {
    subagents: Arc<Subagents>,
    config: Config,
}

impl Plugin for Ralph {
    const NAME: &'static str = "tool-ralph";
    const INJECT: &'static [&'static str] =
        &[<Subagents as Service>::NAME, <Tools as Service>::NAME];
    type Config = Config;

    async fn apply(ctx: Ctx, config: Config) -> Result {
        let subagents = ctx.require()?;
        ctx.require::<Tools>()?
            .register(&ctx, Self { subagents, config })?;
        Ok(())
    }
}

/// What one round hands to the next.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Handoff {
    status: Status,
    summary: String,
    evidence: Vec<String>,
    next_steps: Vec<String>,
    blocker: String,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Status {
    Continue,
    Complete,
    Blocked,
}

impl Handoff {
    fn read(value: Value, max_chars: usize) -> Result<Self, String> {
        let size = value.to_string().chars().count();
        if size > max_chars {
            return Err(format!(
                "it has {size} characters, and the limit is {max_chars}"
            ));
        }
        let it: Self = serde_json::from_value(value).map_err(|error| error.to_string())?;
        let mut texts = std::iter::once(&it.summary)
            .chain(&it.evidence)
            .chain(&it.next_steps);
        let is_tidy = texts.all(|text| !text.is_empty() && text.trim() == text)
            && it.blocker.trim() == it.blocker;
        let fault = match it.status {
            _ if !is_tidy => "its texts must be trimmed, and only `blocker` may be empty",
            Status::Continue if it.next_steps.is_empty() || !it.blocker.is_empty() => {
                "`continue` needs a next step and no blocker"
            }
            Status::Complete
                if it.evidence.is_empty()
                    || !it.next_steps.is_empty()
                    || !it.blocker.is_empty() =>
            {
                "`complete` needs evidence, and no next step or blocker"
            }
            Status::Blocked if it.blocker.is_empty() => "`blocked` needs a blocker",
            Status::Continue | Status::Complete | Status::Blocked => return Ok(it),
        };
        Err(fault.into())
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Args {
    objective: String,
    max_rounds: Option<u32>,
}

impl Tool for Ralph {
    type Args = Args;

    fn name(&self) -> &str {
        "ralph"
    }

    fn description(&self) -> String {
        "Run a Ralph loop: a fresh agent each round until one reports the objective done; the \
         outcome is its own claim. Use only when the human asks for Ralph; \
         otherwise prefer a goal for long work and subagents for fan-out."
            .into()
    }

    fn returns(&self) -> &str {
        "{runId: string, agentsStarted: number, \
         result: {status: string, roundsStarted: number, report: object}}"
    }

    fn preview(&self, args: &Args) -> Preview {
        Preview::new(Action::Delegate, &args.objective)
    }

    async fn run(&self, args: Args, call: &Call) -> Result<Output, ToolError> {
        let (provider, ceiling) = (&self.config.subagent_provider, self.config.max_rounds);
        let objective = args.objective.trim();
        let rounds = args.max_rounds.unwrap_or(ceiling.get());
        if objective.is_empty() {
            return Err(ToolError::invalid("the objective is blank"));
        }
        if !(1..=ceiling.get()).contains(&rounds) {
            return Err(ToolError::invalid(format!(
                "maxRounds must be from 1 to {ceiling}"
            )));
        }
        if self.subagents.provider(&call.agent, provider)?.kind() != Kind::Fresh {
            return Err(ToolError::new(
                "RALPH_PROVIDER",
                format!(
                    "ralph needs fresh agents with structured output, and `{provider}` has none"
                ),
            ));
        }
        let (mut round, mut last) = (0, None);
        loop {
            round += 1;
            let handoff = self
                .round(call, objective, (round, rounds), last.as_ref())
                .await?;
            let (status, claim) = match handoff.status {
                Status::Complete => (
                    "complete",
                    "The worker reports the objective complete; nothing has verified that.",
                ),
                Status::Blocked => ("blocked", "The worker reports that it is blocked."),
                Status::Continue if round == rounds => (
                    "budget-limited",
                    "The rounds ran out with work still to do.",
                ),
                Status::Continue => {
                    last = Some(handoff);
                    continue;
                }
            };
            let report = json!(handoff);
            let text = self.fit(format!(
                "{claim}\nRounds: {round}/{rounds}\nReport:\n{report:#}"
            ));
            let result = json!({ "status": status, "roundsStarted": round, "report": report });
            return Ok(Output::text(text).with_value(
                json!({ "runId": call.id, "agentsStarted": round, "result": result }),
            ));
        }
    }
}

impl Ralph {
    async fn round(
        &self,
        call: &Call,
        objective: &str,
        (round, rounds): (u32, u32),
        last: Option<&Handoff>,
    ) -> Result<Handoff, ToolError> {
        let max_chars = self.config.max_handoff_chars;
        let previous = last.map_or("none".into(), |last| json!(last).to_string());
        let prompt = format!(
            include_str!("ralph.md"),
            objective = objective,
            round = round,
            rounds = rounds,
            previous = previous,
            max_chars = max_chars
        );
        let label = format!("ralph round {round}/{rounds}");
        let task = Task {
            call_id: Some(call.id.clone()),
            schema: Some(parameters::<Handoff>()),
            ..Task::new(&call.agent, label, prompt, &call.cancel)
        };
        let failed = |code: &'static str, why: String| {
            let text =
                format!("ralph stopped in round {round}: {why}\nLast good report: {previous}");
            ToolError::new(code, self.fit(text))
        };
        let outcome = self
            .subagents
            .run(&self.config.subagent_provider, task)
            .await;
        let outcome = outcome.map_err(|fault| failed("round-failed", describe(&*fault)))?;
        if outcome.stop == Stop::Aborted && call.cancel.is_cancelled() {
            return Err(ToolError::aborted());
        }
        if let Some(why) = outcome.failure() {
            return Err(failed("round-failed", why));
        }
        Handoff::read(outcome.structured.unwrap_or_default(), max_chars)
            .map_err(|why| failed("invalid-report", format!("the report is invalid: {why}")))
    }

    fn fit(&self, text: String) -> String {
        let max = self.config.max_result_chars;
        if text.chars().count() <= max {
            return text;
        }
        text.chars()
            .take(max.saturating_sub(CUT.chars().count()))
            .chain(CUT.chars())
            .collect()
    }
}
