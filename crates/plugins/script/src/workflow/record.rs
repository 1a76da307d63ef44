//! What a workflow leaves in the log. Every start has exactly one end.

use dsh_agent::CancellationToken;
use dsh_delegation::SubagentId;
use dsh_llm::string_id;
use serde::{Deserialize, Serialize};

use super::Meta;

string_id! {
    /// Names one run of a workflow.
    RunId
}

dsh_session::records! {
    RunStart = "tool-workflow/run-start",
    AgentStart = "tool-workflow/agent-start",
    AgentEnd = "tool-workflow/agent-end",
    RunEnd = "tool-workflow/run-end",
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunStart {
    pub run_id: RunId,
    pub meta: Meta,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentStart {
    pub run_id: RunId,
    pub seq: usize,
    pub label: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phase: Option<String>,
    pub child_id: SubagentId,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentEnd {
    pub run_id: RunId,
    pub seq: usize,
    pub outcome: End,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunEnd {
    pub run_id: RunId,
    pub stop_reason: End,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum End {
    Completed,
    Failed,
    Cancelled,
}

impl End {
    pub fn of(succeeded: bool, cancel: &CancellationToken) -> Self {
        match (succeeded, cancel.is_cancelled()) {
            (true, _) => Self::Completed,
            (false, true) => Self::Cancelled,
            (false, false) => Self::Failed,
        }
    }
}
