//! The records that every session has.

use std::{borrow::Cow, sync::Arc};

use dsh_llm::{Block, CallId, Chunk, Failure, Header, Message, Role, SessionId, Source, Usage};
use serde::{Deserialize, Serialize};

use crate::{Digest, Entry, Seq, View};

crate::records! {
    TurnStart = "turn/start",
    TurnEnd = "turn/end",
    StepStart = "step/start",
    StepEnd = "step/end",
    UserMessage = "user/message",
    AssistantChunk = "assistant/chunk",
    AssistantMessage = "assistant/message",
    ToolCalled = "tool/call",
    ToolResult = "tool/result",
    RequestHeader = "request/header",
    RequestContext = "request/context",
    RequestSent = "request/sent",
    Retry = "llm/retry",
    RetryStarted = "llm/retry-started",
    EndSeed = "session/end-seed",
    Forked = "session/forked",
    Rewound = "session/rewind",
    Titled = "session/title",
}

/// A step: one model request and its tools. Both numbers count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub turn: u32,
    pub step: u32,
}

/// The agent took up an input.
#[derive(Debug, Serialize, Deserialize)]
pub struct TurnStart {
    pub turn: u32,
}

/// The agent stopped working on an input.
#[derive(Debug, Serialize, Deserialize)]
pub struct TurnEnd {
    pub turn: u32,
    pub reason: Ending,
}

/// Why a turn ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Ending {
    Completed,
    /// A plugin rejected the step.
    Blocked(Rejection),
    MaxTokens,
    /// The process died; this was written at the next load.
    Interrupted,
    Error {
        error: Failure,
    },
    Aborted {
        reason: Cause,
    },
}

/// Who kept a step from running, and why.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rejection {
    /// The plugin's name.
    pub by: String,
    /// For the user: the cause and the way on.
    pub message: String,
    /// Set when a limit was hit, such as `budget-limit`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<String>,
}

/// Who cancelled a turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Cause {
    User,
    Parent,
    /// A plugin or a user's hook.
    Hook {
        reason: String,
    },
    Disposed,
}

/// A step began.
#[derive(Debug, Serialize, Deserialize)]
pub struct StepStart(pub Step);

/// A step ended, however that came about.
#[derive(Debug, Serialize, Deserialize)]
pub struct StepEnd(pub Step);

/// Input that entered a step, from a human or a plugin.
#[derive(Debug, Serialize, Deserialize)]
pub struct UserMessage(pub Arc<Message>);

/// A piece of a reply, as it arrived.
#[derive(Debug, Serialize, Deserialize)]
pub struct AssistantChunk {
    #[serde(flatten)]
    pub at: Step,
    pub chunk: Chunk,
}

/// A whole reply.
#[derive(Debug, Serialize, Deserialize)]
pub struct AssistantMessage {
    #[serde(flatten)]
    pub at: Step,
    pub message: Arc<Message>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub interrupted: bool,
}

/// A call is about to run.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolCalled {
    #[serde(flatten)]
    pub at: Step,
    pub call_id: CallId,
    pub name: String,
    pub arguments: String,
}

/// What a call gave.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolResult {
    #[serde(flatten)]
    pub at: Step,
    /// Holds one `tool-result` block.
    pub message: Arc<Message>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<ErrorInfo>,
    /// How front ends draw it. The model never sees this.
    #[serde(default, rename = "meta", skip_serializing_if = "Option::is_none")]
    pub view: Option<View>,
}

/// Marks a result as a failure.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ErrorInfo {
    pub code: Cow<'static, str>,
}

impl ToolResult {
    /// A result with no view.
    pub fn new(at: Step, call_id: CallId, content: Vec<Block>, error: Option<ErrorInfo>) -> Self {
        let block = Block::ToolResult {
            tool_call_id: call_id.clone(),
            content,
            is_error: error.is_some(),
        };
        Self {
            at,
            message: Message::new(Role::User, vec![block], Source::Tool { call_id }),
            error,
            view: None,
        }
    }

    /// The call that it answers and what the model is told. A log holds no result without them.
    pub fn parts(&self) -> Option<(&CallId, &[Block])> {
        match &self.message.content[..] {
            [
                Block::ToolResult {
                    tool_call_id,
                    content,
                    ..
                },
            ] => Some((tool_call_id, content)),
            _ => None,
        }
    }
}

/// The model settings, system prompt and tools of the requests that follow.
#[derive(Debug, Serialize, Deserialize)]
pub struct RequestHeader {
    pub header: Arc<Header>,
    pub reason: HeaderReason,
}

/// Why a header was written.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HeaderReason {
    Initial,
    Resume,
    Change,
}

/// The route of the requests that follow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RequestContext {
    pub provider: String,
    pub model: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context_window: Option<u64>,
}

/// A request left; see [`History::request_digest`](crate::History::request_digest).
#[derive(Debug, Serialize, Deserialize)]
pub struct RequestSent {
    #[serde(flatten)]
    pub at: Step,
    pub digest: Digest,
}

/// A request failed, and is sent again after a wait.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Retry {
    #[serde(flatten)]
    pub at: Step,
    pub provider: String,
    /// Counts from 1 in each step.
    pub retry: u32,
    pub max_retries: u32,
    pub delay_ms: u64,
    pub failure: Failure,
}

impl std::fmt::Display for Retry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self {
            retry,
            max_retries,
            delay_ms,
            failure,
            ..
        } = self;
        write!(
            f,
            "{failure}; retry {retry} of {max_retries} in {:.1} s",
            *delay_ms as f64 / 1e3
        )
    }
}

/// The wait before a retry is over.
#[derive(Debug, Serialize, Deserialize)]
pub struct RetryStarted {
    #[serde(flatten)]
    pub at: Step,
    pub retry: u32,
}

/// What comes before this was written by another process, or copied by a fork.
#[derive(Debug, Serialize, Deserialize)]
pub struct EndSeed {}

/// What comes before this is a copy of another session, which has already paid for it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Forked {
    pub from: SessionId,
}

/// The conversation went back to an earlier state, or returned from one. Turn numbers go on.
#[derive(Debug, Serialize, Deserialize)]
pub struct Rewound {
    /// The turns that the model no longer sees.
    pub hidden: Vec<u32>,
    /// The turns that it sees again.
    pub shown: Vec<u32>,
    /// How many nodes stay at the start of the surface.
    pub keep: usize,
    /// The messages that follow them, each with the entry that first held it.
    pub restored: Vec<(Seq, Arc<Message>)>,
}

/// The session got a title. The last one wins.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Titled {
    pub title: String,
    pub source: TitleSource,
}

/// Who chose a title.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum TitleSource {
    /// The first words of the first message.
    Fallback,
    Provider,
    User,
}

impl Entry {
    /// The message that this entry puts on the surface.
    pub fn message(&self) -> Option<&Arc<Message>> {
        let said = self.get::<UserMessage>().map(|it| &it.0);
        let replied = || self.get::<AssistantMessage>().map(|it| &it.message);
        said.or_else(replied)
            .or_else(|| self.get::<ToolResult>().map(|it| &it.message))
    }
}
