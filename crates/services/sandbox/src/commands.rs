//! `/permission` and `/allow`.

use std::path::Path;
use std::sync::Arc;

use dsh_interaction::{Answer, Choice, Command, Commands, Invocation};
use dsh_runtime::{Ctx, Result};
use dsh_world::Mode;

use crate::{ModeChanging, Sandbox, record};

pub fn register(ctx: &Ctx, sandbox: &Arc<Sandbox>) -> Result {
    let (commands, sandbox) = (ctx.require::<Commands>()?, sandbox.clone());
    let permission = Command::new(
        "[PRESET]",
        "Show or change what the agent may touch",
        permission,
    );
    commands.register(ctx, "permission", permission.during_turn())?;
    let allow = Command::new(
        "[PATH]",
        "Open a folder, file or socket for this session",
        move |call| allow(sandbox.clone(), call),
    );
    commands.register(ctx, "allow", allow.during_turn())?;
    Ok(())
}

async fn permission(Invocation { agent, args, .. }: Invocation) -> Result<Answer> {
    let current = record::preset(&agent.session);
    if args.is_empty() {
        let choice = |mode: Mode| Choice {
            label: mode.to_string(),
            detail: summary(mode).into(),
            line: format!("/permission {mode}"),
            current: mode.name() == current,
        };
        return Ok(Answer::Choose {
            title: format!("Permission: {current}"),
            choices: Mode::ALL.map(choice).into(),
        });
    }
    let mode: Mode = args.to_lowercase().parse()?;
    if mode.name() != current
        && let Some(reason) = agent
            .ctx
            .serial(ModeChanging {
                agent: agent.clone(),
            })
            .await?
    {
        return Err(reason.into());
    }
    record::choose(&agent.session, mode)?;
    Ok(format!("Permission: {mode} ({})", summary(mode)).into())
}

fn summary(mode: Mode) -> &'static str {
    match mode {
        Mode::ReadOnly => "changes nothing without asking",
        Mode::WorkspaceWrite => "writes in the workspace, and asks for more",
        Mode::DangerFullAccess => "no sandbox, and never asks",
    }
}

async fn allow(
    sandbox: Arc<Sandbox>,
    Invocation { agent, args, .. }: Invocation,
) -> Result<Answer> {
    let policy = sandbox.policy(&agent);
    if args.is_empty() {
        let granted: String = policy
            .grants
            .iter()
            .map(|path| format!("\n  {}", path.display()))
            .collect();
        let none = "Nothing is granted. /allow PATH opens a folder, file or socket.";
        return Ok(if granted.is_empty() {
            none.into()
        } else {
            format!("Granted:{granted}").into()
        });
    }
    // Terminals put quotes around a path that is dragged in.
    let unquoted = ['\'', '"']
        .iter()
        .find_map(|&quote| args.strip_prefix(quote)?.strip_suffix(quote));
    let path = sandbox
        .locate(&policy.workspace, Path::new(unquoted.unwrap_or(&args)))
        .await?;
    let answer = format!(
        "The agent can read and write {} for the rest of this session.",
        path.display()
    );
    record::grant(&agent.session, vec![path])?;
    Ok(answer.into())
}
