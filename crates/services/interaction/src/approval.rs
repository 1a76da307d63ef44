use std::sync::Arc;

use dsh_agent::{Agent, CancellationToken, agent_events};
use dsh_llm::CallId;
use dsh_runtime::Waterfall;
use dsh_session::{
    Entry, Fold, History, LogError, Seq,
    record::{TurnEnd, TurnStart},
    records,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Asks a person to allow one action. A front end answers it.
pub struct ApprovalRequest {
    pub agent: Arc<Agent>,
    pub tool_name: String,
    /// The call that waits, whose preview shows the whole action.
    pub call_id: Option<CallId>,
    pub reason: String,
    /// The reason in labelled parts, if it has any. A prompt with room shows these in its place.
    pub parts: Vec<(&'static str, String)>,
    pub cancel: CancellationToken,
}

agent_events!(ApprovalRequest = "approval/request");

impl Waterfall for ApprovalRequest {
    type Output = Approval;
}

/// How a request ended. Nothing is remembered for the next one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Approval {
    AllowedOnce,
    Rejected,
    Cancelled,
    Unavailable,
}

impl Approval {
    /// What the model is told, unless the action was allowed.
    pub fn refusal(self) -> Option<&'static str> {
        match self {
            Self::AllowedOnce => None,
            Self::Rejected => {
                Some("approval was refused, so nothing ran; do not ask again for the same thing")
            }
            Self::Cancelled => Some("the request for approval was cancelled, so nothing ran"),
            Self::Unavailable => Some(
                "nobody is here to approve this, so nothing ran; go on without it, or report what you need",
            ),
        }
    }
}

/// Asks for approval and logs both the question and the answer. Every failure is a refusal.
///
/// Outside a turn it is an error, and nothing is logged.
pub async fn approve(request: ApprovalRequest) -> Result<Approval, LogError> {
    let (agent, cancel) = (request.agent.clone(), request.cancel.clone());
    let id = agent.session.history(History::next_seq);
    let ApprovalRequest {
        tool_name,
        call_id,
        reason,
        ..
    } = &request;
    agent.session.append(ApprovalAsked {
        id,
        tool_name: tool_name.clone(),
        call_id: call_id.clone(),
        reason: reason.clone(),
    })?;
    let answer = async {
        match agent.session.read(|approvals: &Approvals| approvals.policy) {
            ApprovalPolicy::Never => Approval::Rejected,
            ApprovalPolicy::Ask => {
                let answer = agent
                    .ctx
                    .waterfall(request, |_| async { Ok(Approval::Unavailable) });
                answer.await.unwrap_or(Approval::Unavailable)
            }
        }
    };
    let answer = cancel.run_until_cancelled(answer).await;
    let outcome = answer
        .filter(|_| !cancel.is_cancelled())
        .unwrap_or(Approval::Cancelled);
    agent.session.append(ApprovalDecided { id, outcome })?;
    Ok(outcome)
}

/// Whether a person is asked at all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ApprovalPolicy {
    #[default]
    Ask,
    Never,
}

/// The session's approval policy from here on.
#[derive(Debug, Serialize, Deserialize)]
pub struct PolicyChanged {
    pub policy: ApprovalPolicy,
}

/// Approval was requested.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ApprovalAsked {
    pub id: Seq,
    pub tool_name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call_id: Option<CallId>,
    pub reason: String,
}

/// A request for approval ended.
#[derive(Debug, Serialize, Deserialize)]
pub struct ApprovalDecided {
    pub id: Seq,
    pub outcome: Approval,
}

records!(
    PolicyChanged = "approval/policy",
    ApprovalAsked = "approval/asked",
    ApprovalDecided = "approval/decided"
);

/// A session's approval policy; it also pairs decisions with their requests.
#[derive(Default)]
pub struct Approvals {
    pub policy: ApprovalPolicy,
    /// The open requests, while a turn is open.
    open: Option<Vec<Seq>>,
}

impl Fold for Approvals {
    fn check(&self, entry: &Entry) -> Result<(), String> {
        match (&self.open, entry.get::<ApprovalDecided>()) {
            (None, _) if entry.is::<ApprovalAsked>() => {
                Err("approval can be asked only inside a turn".into())
            }
            (open, Some(decided)) if !open.iter().flatten().any(|id| *id == decided.id) => {
                Err("no request is open under that id".into())
            }
            _ => Ok(()),
        }
    }

    fn apply(&mut self, entry: &Entry) {
        if let Some(PolicyChanged { policy }) = entry.get() {
            self.policy = *policy;
        } else if entry.is::<TurnStart>() || entry.is::<TurnEnd>() {
            self.open = entry.is::<TurnStart>().then(Vec::new);
        } else if let (Some(open), Some(ApprovalAsked { id, .. })) = (&mut self.open, entry.get()) {
            open.push(*id);
        } else if let (Some(open), Some(ApprovalDecided { id, .. })) = (&mut self.open, entry.get())
        {
            open.retain(|each| each != id);
        }
    }
}
