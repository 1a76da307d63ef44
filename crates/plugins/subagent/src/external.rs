//! Other coding agents as providers: one run of their command line for each task.
//!
//! They need their own credentials and network, so dsh's sandbox does not hold them. Each is told
//! to keep to the session's mode instead.

use std::{collections::BTreeMap, sync::Arc};

use dsh_agent::Agent;
use dsh_delegation::{Child, Kind, Outcome, Provider, Stop, Subagents, Task};
use dsh_llm::Purpose;
use dsh_meter::{Meter, Spent};
use dsh_runtime::{Ctx, Plugin, Result, Service};
use dsh_sandbox::Sandbox;
use dsh_tools::Tools;
use dsh_world::{Command, Ending, Limits, Mode, Policy, Processes};
use futures::{FutureExt, future::BoxFuture};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    tool::{self, Delegate},
    transcript::Transcript,
};

/// The answer comes last, so only the end of a long transcript is kept.
const LIMITS: Limits = Limits {
    timeout: None,
    head: 0,
    tail: 1 << 20,
    spill: false,
};
const STDERR_BYTES: usize = 2000;

/// Offers another coding agent as a subagent.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// Which agent. Its tool is `subagent_claude_code` or `subagent_codex`.
    product: Product,
    /// Its program, if that is not on `PATH` under the usual name.
    command: Option<String>,
    /// More arguments, such as a model.
    #[serde(default)]
    args: Vec<String>,
    /// Variables to set. It inherits no secret, so name its key here if it has no login.
    #[serde(default)]
    env: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Product {
    ClaudeCode,
    Codex,
}

impl Product {
    /// The provider's name, and the usual name of its program.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::ClaudeCode => ("claude-code", "claude"),
            Self::Codex => ("codex", "codex"),
        }
    }

    /// Reads the prompt from stdin, prints JSON lines, never asks, and saves no session.
    fn args(self, mode: Mode) -> Vec<&'static str> {
        match self {
            Self::ClaudeCode => {
                let permissions = match mode {
                    Mode::ReadOnly => "plan",
                    Mode::WorkspaceWrite => "acceptEdits",
                    Mode::DangerFullAccess => "bypassPermissions",
                };
                // Only the user's settings: a project's could run hooks that nobody has trusted.
                let fixed = "--print --verbose --output-format stream-json \
                    --no-session-persistence --setting-sources user \
                    --disallowedTools AskUserQuestion --permission-mode";
                fixed.split(' ').chain([permissions]).collect()
            }
            Self::Codex => vec![
                "exec",
                "--json",
                "--ephemeral",
                "--skip-git-repo-check",
                "--sandbox",
                mode.name(),
            ],
        }
    }
}

pub struct External {
    config: Arc<Config>,
    sandbox: Arc<Sandbox>,
    processes: Arc<dyn Processes>,
}

impl Plugin for External {
    const NAME: &'static str = "subagent-external";
    const INJECT: &'static [&'static str] = &[
        <Subagents as Service>::NAME,
        <Tools as Service>::NAME,
        <Sandbox as Service>::NAME,
        <dyn Processes>::NAME,
    ];
    type Config = Config;

    async fn apply(ctx: Ctx, config: Config) -> Result {
        let (name, _) = config.product.names();
        let provider = Self {
            config: Arc::new(config),
            sandbox: ctx.require()?,
            processes: ctx.require()?,
        };
        ctx.require::<Subagents>()?
            .providers
            .insert(&ctx, name, Arc::new(provider))?;
        let tool = tool::Config {
            provider: name.into(),
            tool_name: format!("subagent_{}", name.replace('-', "_")),
            ..Default::default()
        };
        Delegate::apply(ctx, tool).await
    }
}

impl Provider for External {
    fn kind(&self) -> Kind {
        Kind::External
    }

    fn start<'a>(&'a self, task: &'a Task) -> BoxFuture<'a, Result<Child>> {
        let (config, processes) = (self.config.clone(), self.processes.clone());
        let (parent, cancel) = (task.parent.clone(), task.cancel.clone());
        let command = Command {
            stdin: task.prompt.clone().into(),
            ..config.command(self.sandbox.policy(&task.parent))
        };
        let work = async move {
            match processes.run(command, LIMITS, None, cancel).await {
                Ok(run) => {
                    let transcript = Transcript::read(&run.stdout.text());
                    config.charge(&parent, &transcript);
                    config.outcome(&run, transcript)
                }
                Err(error) => Outcome::stopped(Stop::Error, &error.to_string()),
            }
        };
        let child = Child {
            agent: None,
            work: work.boxed(),
        };
        std::future::ready(Ok(child)).boxed()
    }
}

impl Config {
    fn command(&self, policy: Policy) -> Command {
        let program = self.command.as_deref().unwrap_or(self.product.names().1);
        let argv = [program]
            .into_iter()
            .chain(self.product.args(policy.mode))
            .chain(self.args.iter().map(String::as_str));
        let command = Command::new(argv, Policy::trusted(policy.workspace));
        self.env
            .iter()
            .fold(command, |command, (name, value)| command.env(name, value))
    }

    /// Counts what the product says that it spent against its parent's budget.
    fn charge(&self, parent: &Arc<Agent>, &Transcript { usage, cost, .. }: &Transcript) {
        let (name, _) = self.product.names();
        let spent = Spent {
            provider: name.into(),
            model: name.into(),
            purpose: Purpose::Delegation,
            usage,
            cost,
            estimated: false,
            prompt_estimate: 0,
            subagent: None,
        };
        if usage.total_tokens() > 0 || cost.is_some() {
            Meter::charge(parent, spent);
        }
    }

    fn outcome(&self, run: &dsh_world::Outcome, transcript: Transcript) -> Outcome {
        let Transcript { text, verdict, .. } = transcript;
        let outcome = match verdict {
            _ if run.ending == Ending::Cancelled => Outcome::stopped(Stop::Aborted, ""),
            Some(Ok(())) if !text.trim().is_empty() => Outcome::completed(""),
            Some(Err(why)) => Outcome::stopped(Stop::Error, &self.redact(why)),
            Some(Ok(())) | None => {
                let errors = self.redact(run.stderr.text());
                let start = errors.ceil_char_boundary(errors.len().saturating_sub(STDERR_BYTES));
                let why = format!("it gave no answer ({})\n{}", run.exit, &errors[start..]);
                Outcome::stopped(Stop::Error, &why)
            }
        };
        Outcome { text, ..outcome }
    }

    /// A product may quote a key that it was given when that is refused.
    fn redact(&self, text: String) -> String {
        let secrets = self.env.values().filter(|value| value.len() >= 8);
        secrets.fold(text, |text, secret| text.replace(secret, "[redacted]"))
    }
}
