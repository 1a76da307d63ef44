//! What goes to a subagent, and what comes back.

use std::{fmt, sync::Arc};

use dsh_agent::{Agent, CancellationToken};
use dsh_llm::{CallId, SessionId, string_id};
use dsh_runtime::Filter;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

const MAX_DIAGNOSTIC_BYTES: usize = 4096;

string_id! {
    /// Names one run of a subagent.
    SubagentId
}

/// Work for one subagent. Start from [`Task::new`].
pub struct Task {
    pub id: SubagentId,
    pub parent: Arc<Agent>,
    /// A few words for people.
    pub label: String,
    pub prompt: String,
    pub cancel: CancellationToken,
    /// The tool call that asked for it.
    pub call_id: Option<CallId>,
    /// The JSON schema of an object, which the subagent must return as [`Outcome::structured`].
    pub schema: Option<Value>,
    /// How its model differs from the parent's.
    pub route: Route,
    /// Takes the place of its preset's persona.
    pub persona: Option<String>,
    /// Which of its preset's tools it keeps.
    pub tool_filter: Option<Filter>,
}

impl Task {
    /// A task for a subagent with its parent's model and tools.
    pub fn new(
        parent: &Arc<Agent>,
        label: impl Into<String>,
        prompt: impl Into<String>,
        cancel: &CancellationToken,
    ) -> Self {
        Self {
            id: SubagentId::from(&*SessionId::fresh()),
            parent: parent.clone(),
            label: label.into(),
            prompt: prompt.into(),
            cancel: cancel.clone(),
            call_id: None,
            schema: None,
            route: Route::default(),
            persona: None,
            tool_filter: None,
        }
    }
}

/// A subagent's model. What is left out is inherited.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Route {
    /// The model's provider.
    pub provider: Option<String>,
    /// The model's id.
    pub model: Option<String>,
    /// The most tokens in one reply.
    pub max_tokens: Option<u64>,
}

/// How a subagent's work ended.
#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    pub stop: Stop,
    /// The last thing that it said, even if it did not finish.
    pub text: String,
    /// Present exactly when it completed a task that had a schema, and valid against it.
    pub structured: Option<Value>,
    /// Why it did not complete.
    pub diagnostic: Option<String>,
}

impl Outcome {
    /// It finished with this answer.
    pub fn completed(text: impl Into<String>) -> Self {
        Self {
            stop: Stop::Completed,
            text: text.into(),
            structured: None,
            diagnostic: None,
        }
    }

    /// It stopped early, and said nothing.
    pub fn stopped(stop: Stop, why: &str) -> Self {
        let why = why.trim();
        let diagnostic = &why[..why.floor_char_boundary(MAX_DIAGNOSTIC_BYTES)];
        Self {
            stop,
            diagnostic: (!why.is_empty()).then(|| diagnostic.into()),
            ..Self::completed("")
        }
    }

    /// What to tell the model of a subagent that did not complete.
    pub fn failure(&self) -> Option<String> {
        if self.stop == Stop::Completed {
            return None;
        }
        let mut text = format!("the subagent did not finish ({})", self.stop);
        if let Some(diagnostic) = &self.diagnostic {
            text += &format!("\nDiagnostic: {diagnostic}");
        }
        if !self.text.is_empty() {
            text += &format!("\nIts last words:\n{}", self.text);
        }
        Some(text)
    }
}

/// Why a subagent stopped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    Completed,
    Aborted,
    Error,
    MaxTokens,
    /// A plugin or a limit kept it from going on.
    Refusal,
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Completed => "completed",
            Self::Aborted => "aborted",
            Self::Error => "error",
            Self::MaxTokens => "max-tokens",
            Self::Refusal => "refusal",
        })
    }
}

/// In a subagent's own log: who made it, and what for.
#[derive(Debug, Serialize, Deserialize)]
pub struct Descriptor {
    pub provider: String,
    pub label: String,
}

dsh_session::records!(Descriptor = "subagent/descriptor");
