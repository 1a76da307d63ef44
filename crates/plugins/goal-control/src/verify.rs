//! The check: a command, chosen by a human, that must pass before a goal is complete.

use std::{convert::Infallible, num::NonZeroU64, sync::Arc, time::Duration};

use dsh_agent::{Agent, agent_events, event::Created};
use dsh_frontend::Usage;
use dsh_goal::{Check, CheckRan, CheckSet, GoalRef, Measure};
use dsh_interaction::{Answer, Command, Commands, Invocation};
use dsh_runtime::{Ctx, Plugin, Result, Serial, Service};
use dsh_sandbox::Sandbox;
use dsh_tools::{Call, ToolError};
use dsh_world::{Ending, Limits, LiveOutput, Outcome, Processes};
use schemars::JsonSchema;
use serde::Deserialize;

/// The model says that a goal is complete. If a listener fails, the goal stays as it is.
pub struct Claimed {
    pub agent: Arc<Agent>,
    pub goal: GoalRef,
    pub call: Call,
}

agent_events!(Claimed = "goal/claimed");

impl Serial for Claimed {
    type Output = Infallible;
}

/// Runs a human's check when the model marks a goal complete.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Verifier {
    /// The check of every session that this process opens; `off` removes theirs.
    command: Option<String>,
    /// A check that takes longer has failed.
    timeout_ms: NonZeroU64,
}

impl Default for Verifier {
    fn default() -> Self {
        Self {
            command: None,
            timeout_ms: const { NonZeroU64::new(600_000).unwrap() },
        }
    }
}

impl Plugin for Verifier {
    const NAME: &'static str = "goal-verify";
    const INJECT: &'static [&'static str] = &[<Commands as Service>::NAME];
    type Config = Self;

    async fn apply(ctx: Ctx, config: Self) -> Result {
        let (command, timeout) = (
            config.command,
            Duration::from_millis(config.timeout_ms.get()),
        );
        ctx.on_serial(move |event: Arc<Created>| {
            let command = command.clone().filter(|_| event.agent.parent().is_none());
            async move {
                command.map_or(Ok(()), |command| set(&event.agent, &command))?;
                Ok(None)
            }
        })?;
        ctx.on_serial(move |claim: Arc<Claimed>| async move {
            judge(&claim, timeout).await.map(|()| None)
        })?;
        let verify = Command::new(
            "[<command>|off]",
            "Set the command that must pass before a goal is complete",
            run,
        );
        ctx.require::<Commands>()?
            .register(&ctx, "verify", verify.during_turn())?;
        Ok(())
    }
}

async fn run(Invocation { agent, args, .. }: Invocation) -> Result<Answer> {
    if !args.is_empty() {
        set(&agent, &args)?;
    }
    let Some(command) = current(&agent) else {
        let none = "No check is set, so a goal ends unverified. Set one with /verify <command>.";
        return Ok(none.into());
    };
    let meaning = "A goal is complete only when this passes. Remove it with /verify off.";
    Ok(format!("Check: {command}\n{meaning}").into())
}

fn current(agent: &Agent) -> Option<String> {
    agent.session.read(|check: &Check| check.command.clone())
}

fn set(agent: &Agent, text: &str) -> Result {
    let command = match text.trim() {
        // It would always pass, and an unset shell variable is the likely cause.
        "" => {
            let why = "the check is blank; give a command, as in --verify \"cargo test\"";
            return Err(Usage(why.into()).into());
        }
        off if off.eq_ignore_ascii_case("off") => None,
        command => Some(command.to_owned()),
    };
    if command != current(agent) {
        agent.session.append(CheckSet { command })?;
    }
    Ok(())
}

async fn judge(Claimed { agent, goal, call }: &Claimed, timeout: Duration) -> Result {
    // A human may set another check while one runs.
    let mut passed = None;
    while let Some(command) = current(agent).filter(|command| Some(command) != passed.as_ref()) {
        let refuse = |why: String| {
            ToolError::new(
                "GOAL_CHECK_FAILED",
                format!("the goal is not complete: the check `{command}` {why}"),
            )
        };
        let outcome = execute(&command, call, timeout)
            .await
            .map_err(|fault| refuse(format!("could not run: {fault}")))?;
        let verdict = match outcome.ending {
            Ending::Cancelled => return Err(ToolError::aborted().into()),
            Ending::TimedOut => format!(
                "timed out after {}",
                Measure::Time.show(timeout.as_secs_f64())
            ),
            Ending::Finished if outcome.denied => format!(
                "failed ({}), perhaps because the sandbox denied it something",
                outcome.exit
            ),
            Ending::Finished => format!("failed ({})", outcome.exit),
        };
        agent.session.append(CheckRan {
            goal: goal.clone(),
            command: command.clone(),
            passed: outcome.success(),
        })?;
        if !outcome.success() {
            let output = outcome.stdout.text() + &outcome.stderr.text();
            let output = match output.trim_end() {
                "" => "(none)",
                text => text,
            };
            let advice = "Fix the cause, then mark it complete again.";
            return Err(refuse(format!("{verdict}. {advice}\nOutput:\n{output}")).into());
        }
        passed = Some(command);
    }
    Ok(())
}

async fn execute(script: &str, call: &Call, timeout: Duration) -> Result<Outcome> {
    let ctx = &call.agent.ctx;
    let (sandbox, processes) = ctx
        .get::<Sandbox>()
        .zip(ctx.get::<dyn Processes>())
        .ok_or("no sandbox is mounted")?;
    let command = dsh_world::Command::shell(script, sandbox.policy(&call.agent));
    let limits = Limits {
        timeout: Some(timeout),
        head: 1000,
        tail: 6000,
        spill: false,
    };
    let watched = call.clone();
    let live: LiveOutput =
        Arc::new(move |_, bytes| watched.progress(String::from_utf8_lossy(bytes).into_owned()));
    Ok(processes
        .run(command, limits, Some(live), call.cancel.clone())
        .await?)
}
