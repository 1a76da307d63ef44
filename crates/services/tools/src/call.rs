use std::{borrow::Cow, sync::Arc};

use dsh_agent::{Agent, CancellationToken};
use dsh_interaction::{ApprovalRequest, AskError, approve};
use dsh_llm::{Block, CallId, Message, text_of};
use dsh_runtime::{Fault, RuntimeError, describe};
use dsh_session::{LogError, View};
use serde::Serialize;
use serde_json::Value;

use crate::{Conduct, event::Progress};

/// One call of a tool. No stage of the pipeline rewrites it.
#[derive(Clone)]
pub struct Call {
    pub agent: Arc<Agent>,
    pub id: CallId,
    pub name: String,
    /// Arguments that are not JSON stay a string, and fail validation.
    pub arguments: Arc<Value>,
    pub conduct: Conduct,
    /// The call whose script made this one, or in whose place it runs.
    pub parent: Option<CallId>,
    pub cancel: CancellationToken,
}

impl Call {
    /// Asks a person to allow this call. Any other answer is an error for the model.
    pub async fn approve(&self, reason: impl Into<String>) -> Result<(), ToolError> {
        let request = ApprovalRequest {
            agent: self.agent.clone(),
            tool_name: self.name.clone(),
            call_id: Some(self.id.clone()),
            reason: reason.into(),
            parts: Vec::new(),
            cancel: self.cancel.clone(),
        };
        let refusal = approve(request).await?.refusal();
        refusal.map_or(Ok(()), |why| Err(ToolError::new("TOOL_DENIED", why)))
    }

    /// Shows more live output on the call's card. It is not logged.
    pub fn progress(&self, text: String) {
        self.agent.ctx.emit(&Progress {
            agent: self.agent.clone(),
            call_id: self.id.clone(),
            text,
        });
    }
}

/// What a call gave.
#[derive(Clone, Debug, Default)]
pub struct Output {
    /// What the model sees.
    pub content: Vec<Block>,
    /// What a script gets, in place of the text.
    pub value: Option<Value>,
    pub view: Option<View>,
    pub error: Option<ToolError>,
    /// Messages that follow the step's results.
    pub contexts: Vec<Arc<Message>>,
    /// Ends the turn without another request.
    pub concludes_turn: bool,
    /// It is the result of the call's substitute, so listeners have seen it once already.
    pub is_relayed: bool,
}

impl Output {
    /// A successful result.
    pub fn text(text: impl Into<String>) -> Self {
        Self {
            content: vec![Block::text(text)],
            ..Self::default()
        }
    }

    /// A result whose text is its value, as compact JSON.
    pub fn json(value: impl Serialize) -> Self {
        let value = to_value(value);
        Self {
            value: Some(value.clone()),
            ..Self::text(value.to_string())
        }
    }

    /// Adds the value that scripts get; see [`Tool::returns`](crate::Tool::returns).
    pub fn with_value(self, value: impl Serialize) -> Self {
        Self {
            value: Some(to_value(value)),
            ..self
        }
    }

    /// Says how to draw it.
    pub fn with_view(self, view: View) -> Self {
        Self {
            view: Some(view),
            ..self
        }
    }

    /// Its text blocks, joined.
    pub fn to_text(&self) -> String {
        text_of(&self.content)
    }
}

fn to_value(value: impl Serialize) -> Value {
    // Only a path that is not UTF-8 can fail here; the text still reaches the model.
    serde_json::to_value(value).unwrap_or_default()
}

impl From<ToolError> for Output {
    fn from(error: ToolError) -> Self {
        Self {
            error: Some(error.clone()),
            ..Self::text(format!("Error: {error}"))
        }
    }
}

/// A failed call. The message tells the model what went wrong and what to do next.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct ToolError {
    pub code: Cow<'static, str>,
    pub message: String,
}

impl ToolError {
    /// An error with a stable code.
    pub fn new(code: impl Into<Cow<'static, str>>, message: impl Into<String>) -> Self {
        Self {
            code: code.into(),
            message: message.into(),
        }
    }

    /// Arguments that fit the schema but make no sense, or do not fit it.
    pub fn invalid(why: impl std::fmt::Display) -> Self {
        Self::new("INVALID_ARGS", format!("invalid arguments: {why}"))
    }

    /// A tool that is absent or filtered out; the two look alike.
    pub fn unknown(name: &str) -> Self {
        Self::new("UNKNOWN_TOOL", format!("unknown tool \"{name}\""))
    }

    /// A call that was cancelled after it began.
    pub fn aborted() -> Self {
        Self::new("ABORTED", "interrupted before the call finished")
    }
}

impl From<Fault> for ToolError {
    fn from(fault: Fault) -> Self {
        fault.downcast().map_or_else(
            |other| Self::new("TOOL_FAILED", describe(&*other)),
            |error| *error,
        )
    }
}

impl From<LogError> for ToolError {
    fn from(error: LogError) -> Self {
        Fault::from(error).into()
    }
}

impl From<RuntimeError> for ToolError {
    fn from(error: RuntimeError) -> Self {
        Fault::from(error).into()
    }
}

impl From<AskError> for ToolError {
    fn from(error: AskError) -> Self {
        Self::new(error.code(), error.to_string())
    }
}
