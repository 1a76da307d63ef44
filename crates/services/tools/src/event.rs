//! The `tools/*` events, in the order that a call meets them.

use std::{path::PathBuf, sync::Arc};

use dsh_agent::{Agent, agent_events};
use dsh_llm::CallId;
use dsh_runtime::{Emit, Event, Scope, Waterfall};
use serde_json::Value;

use crate::{Call, Output, ToolError};

macro_rules! call_events {
    ($($event:ty = $name:literal),+) => {
        $(impl Event for $event {
            const NAME: &'static str = $name;

            fn scope(&self) -> Option<&Scope> {
                Some(self.call.agent.scope())
            }
        })+
    };
}

call_events!(
    PreExecute = "tools/pre-execute",
    Execute = "tools/execute",
    PostExecute = "tools/post-execute",
    Finished = "tools/result",
    FileUsed = "fs/observed"
);
agent_events!(Progress = "tools/progress");

/// Decides whether a call runs.
pub struct PreExecute {
    pub call: Call,
}

impl Waterfall for PreExecute {
    type Output = Permission;
}

/// The answer to [`PreExecute`].
#[derive(Debug)]
pub enum Permission {
    Allow,
    Deny(ToolError),
    /// Runs only if a person approves.
    Ask {
        reason: String,
    },
    /// Does not run. A nested call with these arguments takes its place and meets every stage
    /// afresh, so the log, an approval and the sandbox all see what really runs.
    Replace(Arc<Value>),
}

/// Wraps the lookup, the validation and the body. This is the only stage where calls overlap.
pub struct Execute {
    pub call: Call,
}

impl Waterfall for Execute {
    type Output = Output;
}

/// More of a running call's output.
pub struct Progress {
    pub agent: Arc<Agent>,
    pub call_id: CallId,
    pub text: String,
}

impl Emit for Progress {}

/// May change, replace or add to a result, also a denial or an error, before it is logged.
pub struct PostExecute {
    pub call: Call,
    pub output: Output,
}

impl Waterfall for PostExecute {
    type Output = Output;
}

/// A result is final.
pub struct Finished {
    pub call: Call,
    pub output: Output,
}

impl Emit for Finished {}

/// A tool read or changed a file, and has this result. Listeners may add to it.
pub struct FileUsed {
    pub call: Call,
    /// The file's real path.
    pub path: PathBuf,
    pub usage: Usage,
    /// The text that a change replaced, unless the file is very large.
    pub before: Option<String>,
    pub output: Output,
}

impl Waterfall for FileUsed {
    type Output = Output;
}

/// What a tool did with a file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Usage {
    Read,
    Changed,
}
