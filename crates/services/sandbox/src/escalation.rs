//! How the model asks for more access, for one call.

use dsh_interaction::{ApprovalRequest, approve};
use dsh_runtime::describe;
use dsh_tools::{Call, ToolError};
use dsh_world::{Mode, Policy};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::Sandbox;

// The two arguments, to flatten into a tool's own. Doc comments here would be sent to the model.
#[derive(Debug, Default, Deserialize, JsonSchema)]
pub struct Escalation {
    /// Only after a sandbox denial; asks the user
    #[schemars(extend("enum" = ["workspace-write", "danger-full-access"]))]
    sandbox_permissions: Option<String>,
    /// Why, for the user
    justification: Option<String>,
}

impl Sandbox {
    /// The policy for one call: the session's, or a wider one that a person has just approved.
    /// Asking for no more than the session has is not an error, and prompts nobody.
    pub async fn escalate(
        &self,
        call: &Call,
        escalation: &Escalation,
    ) -> Result<Policy, ToolError> {
        let policy = self.policy(&call.agent);
        let given = |argument: &Option<String>| {
            Some(argument.as_ref()?.trim().to_owned()).filter(|it| !it.is_empty())
        };
        let mode = match given(&escalation.sandbox_permissions) {
            Some(name) => name.parse().map_err(ToolError::invalid)?,
            None => policy.mode,
        };
        if mode <= policy.mode {
            return Ok(policy);
        }
        let justification = given(&escalation.justification)
            .ok_or_else(|| ToolError::invalid("sandbox_permissions needs a justification"))?;
        let request = ApprovalRequest {
            agent: call.agent.clone(),
            tool_name: call.name.clone(),
            call_id: Some(call.id.clone()),
            reason: format!("escalate sandbox to {mode}: {justification}"),
            parts: vec![
                ("Access", format!("{} -> {mode}", policy.mode)),
                ("Model's reason", justification),
            ],
            cancel: call.cancel.clone(),
        };
        let refusal = match approve(request).await {
            Ok(approval) => approval.refusal().map(str::to_owned),
            Err(error) => Some(describe(&error)),
        };
        match refusal {
            None => Ok(Policy { mode, ..policy }),
            Some(refusal) => Err(ToolError::new("APPROVAL_DENIED", refusal)),
        }
    }
}

/// The lines to add to the result of a call that the sandbox blocked under `mode`.
pub fn denial_note(mode: Mode) -> String {
    note(
        mode,
        "escalation available. If the task needs this, repeat the call once with a justification \
         and the narrowest sandbox_permissions that will do; a refusal is final. The user can also",
    )
}

/// Like [`denial_note`], for a tool that takes no [`Escalation`].
pub fn final_denial_note(mode: Mode) -> String {
    note(mode, "if the task needs this, say so. The user can")
}

fn note(mode: Mode, way_on: &str) -> String {
    format!(
        "[sandbox: file access denied under {mode} mode]\n\
         [sandbox: {way_on} grant one path or socket with /allow PATH or --add-dir]"
    )
}
