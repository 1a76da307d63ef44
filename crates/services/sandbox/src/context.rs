//! What the model is told of its sandbox and of approvals.

use std::sync::Arc;

use dsh_agent::{Prompt, Section};
use dsh_interaction::{ApprovalPolicy, Approvals};
use dsh_runtime::{Ctx, Result};
use dsh_world::{Mode, Policy};

use crate::Sandbox;

pub fn register(ctx: &Ctx, sandbox: &Arc<Sandbox>) -> Result {
    let (prompt, sandbox) = (ctx.require::<Prompt>()?, sandbox.clone());
    let policy = Section::new(110, move |agent, _| describe(&sandbox.policy(agent)));
    prompt.contexts.insert(ctx, "sandbox:policy", policy)?;
    let approval = Section::new(115, |agent, _| {
        match agent.session.read(|approvals: &Approvals| approvals.policy) {
            ApprovalPolicy::Ask => {
                "Approval: a call that needs more access can ask the user; if nobody answers, \
                 it is refused."
            }
            ApprovalPolicy::Never => "Approval: never asked for, so leave out sandbox_permissions.",
        }
        .to_owned()
    });
    prompt.contexts.insert(ctx, "approval:policy", approval)?;
    Ok(())
}

fn describe(policy: &Policy) -> String {
    let mut text = format!("Sandbox: {}. ", policy.mode);
    text += match policy.mode {
        Mode::DangerFullAccess => return text + "Nothing is confined.",
        Mode::ReadOnly => "You cannot change files.",
        Mode::WorkspaceWrite => {
            "You can write in the workspace and /tmp, except to git hooks, git config and agent \
             config. Commits and package downloads work."
        }
    };
    text +=
        " Secrets such as ~/.ssh are hidden, and outside sockets and processes are out of reach.";
    if !policy.network {
        text += " The network is off.";
    }
    if !policy.grants.is_empty() {
        text += &format!(" The user also granted {:?}.", policy.grants);
    }
    text
}
