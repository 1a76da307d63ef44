//! The lines of `--json`.

use std::borrow::Cow;

use dsh_delegation::{SubagentEnded, SubagentId, SubagentStarted};
use dsh_frontend::Activity;
use dsh_llm::{Block, CallId, Failure, SessionId, Usage, code, text_of};
use dsh_runtime::{Fault, describe};
use dsh_session::{
    Entry, SurfaceOp, View,
    record::{AssistantMessage, Ending, Step, StepEnd, StepStart, TurnEnd, TurnStart},
};
use serde::Serialize;
use serde_json::Value;

#[derive(Serialize)]
#[serde(
    tag = "type",
    rename_all = "snake_case",
    rename_all_fields = "camelCase"
)]
pub enum Event<'a> {
    Session {
        session_id: &'a SessionId,
        cwd: Cow<'a, str>,
    },
    Status(Status<'a>),
    Thinking {
        text: &'a str,
    },
    Text {
        text: &'a str,
    },
    ToolCall {
        call_id: &'a CallId,
        #[serde(skip_serializing_if = "Option::is_none")]
        parent_call_id: Option<&'a CallId>,
        tool: &'a str,
        input: Value,
    },
    ToolResult {
        call_id: &'a CallId,
        status: &'static str,
        result: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        meta: Option<&'a View>,
    },
    Goal(crate::goal::Event<'a>),
    Subagent(Subagent<'a>),
    Error {
        code: String,
        message: String,
    },
    Final {
        text: &'a str,
        /// Dollars for the whole session; null if its model has no known price.
        cost: Option<f64>,
        usage: Usage,
    },
}

#[derive(Serialize)]
#[serde(tag = "phase", rename_all = "snake_case")]
pub enum Status<'a> {
    TurnStart {
        turn: u32,
    },
    StepStart(Step),
    StepEnd {
        #[serde(flatten)]
        at: Step,
        usage: Usage,
    },
    TurnEnd {
        turn: u32,
        reason: &'a Ending,
    },
}

#[derive(Serialize)]
#[serde(
    tag = "event",
    rename_all = "snake_case",
    rename_all_fields = "camelCase"
)]
pub enum Subagent<'a> {
    Start {
        id: &'a SubagentId,
        label: &'a str,
        provider: &'a str,
        call_id: Option<&'a CallId>,
        /// Null for another product.
        session_id: Option<&'a SessionId>,
        parent_session_id: &'a SessionId,
    },
    End {
        id: &'a SubagentId,
        reason: String,
    },
}

impl<'a> From<&'a SubagentStarted> for Event<'a> {
    fn from(started: &'a SubagentStarted) -> Self {
        Self::Subagent(Subagent::Start {
            id: &started.id,
            label: &started.label,
            provider: &started.provider,
            call_id: started.call_id.as_ref(),
            session_id: started.child.as_ref().map(|child| child.id()),
            parent_session_id: started.agent.id(),
        })
    }
}

impl<'a> From<&'a SubagentEnded> for Event<'a> {
    fn from(SubagentEnded { id, stop, .. }: &'a SubagentEnded) -> Self {
        let reason = stop.to_string();
        Self::Subagent(Subagent::End { id, reason })
    }
}

impl Event<'_> {
    /// A failure outside any turn.
    pub fn error(fault: &Fault) -> Self {
        match fault.downcast_ref::<Failure>() {
            Some(failure) => Self::Error {
                code: failure.code.to_string(),
                message: failure.message.clone(),
            },
            None => Self::Error {
                code: code::UNKNOWN.into(),
                message: describe(&**fault),
            },
        }
    }
}

/// Turns a session's entries into events. Text comes from whole replies, so a retry never repeats it.
#[derive(Default)]
pub struct Translator {
    /// The open step's usage, which is printed at its end.
    usage: Usage,
}

impl Translator {
    pub fn events<'a>(&mut self, entry: &'a Entry) -> Vec<Event<'a>> {
        // Compaction and undo rewrite what the model sees; nothing new has happened.
        if matches!(entry.surface_op, Some(SurfaceOp::Replace { .. })) {
            return Vec::new();
        }
        if let Some(reply) = entry.get::<AssistantMessage>() {
            self.usage = reply.usage.unwrap_or_default();
            return reply.message.content.iter().filter_map(said).collect();
        }
        self.status(entry)
            .map(Event::Status)
            .or_else(|| Activity::of(entry).map(tool))
            .or_else(|| crate::goal::Event::of(entry).map(Event::Goal))
            .into_iter()
            .collect()
    }

    fn status<'a>(&mut self, entry: &'a Entry) -> Option<Status<'a>> {
        if let Some(&TurnStart { turn }) = entry.get() {
            Some(Status::TurnStart { turn })
        } else if let Some(&StepStart(at)) = entry.get() {
            Some(Status::StepStart(at))
        } else if let Some(&StepEnd(at)) = entry.get() {
            Some(Status::StepEnd {
                at,
                usage: std::mem::take(&mut self.usage),
            })
        } else {
            entry.get().map(|TurnEnd { turn, reason }| Status::TurnEnd {
                turn: *turn,
                reason,
            })
        }
    }
}

fn said(block: &Block) -> Option<Event<'_>> {
    match block {
        Block::Reasoning { text } => Some(Event::Thinking { text }),
        Block::Text { text } => Some(Event::Text { text }),
        Block::Image { .. } | Block::ToolCall(_) | Block::ToolResult { .. } => None,
    }
}

fn tool(activity: Activity<'_>) -> Event<'_> {
    match activity {
        Activity::Called {
            id,
            parent,
            name,
            arguments,
        } => {
            let input = dsh_json::parse(&arguments).unwrap_or_else(|_| arguments.into());
            Event::ToolCall {
                call_id: id,
                parent_call_id: parent,
                tool: name,
                input,
            }
        }
        Activity::Finished {
            id,
            failed,
            content,
            view,
        } => {
            let status = if failed { "error" } else { "completed" };
            Event::ToolResult {
                call_id: id,
                status,
                result: text_of(content),
                meta: view,
            }
        }
    }
}
