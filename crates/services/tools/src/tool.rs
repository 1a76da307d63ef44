use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use dsh_json::JsonError;
use dsh_llm::ToolSpec;
use dsh_session::FileDiff;
use futures::{FutureExt, future::BoxFuture};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Call, Output, ToolError, parameters};

/// Something that the model can call.
pub trait Tool: Send + Sync + 'static {
    /// Its fields' doc comments are sent to the model. Unknown fields are ignored.
    type Args: DeserializeOwned + JsonSchema + Send;

    fn name(&self) -> &str;

    fn description(&self) -> String;

    /// The arguments' schema, for tools that learn it at run time.
    fn parameters(&self) -> Value {
        parameters::<Self::Args>()
    }

    /// A section of the system prompt and its order, sent only while the tool is offered.
    fn guidance(&self) -> Option<(i32, String)> {
        None
    }

    /// Whether requests describe it. One that they do not can still be called by name.
    fn is_listed(&self) -> bool {
        true
    }

    /// The type of [`Output::value`] in TypeScript, for the model that writes scripts.
    fn returns(&self) -> &str {
        "string"
    }

    fn conduct(&self) -> Conduct {
        Conduct::Changes
    }

    /// After this long the call is cancelled and fails with `TOOL_TIMEOUT`.
    fn timeout(&self) -> Option<Duration> {
        None
    }

    /// How front ends show a call before it has a result.
    fn preview(&self, _args: &Self::Args) -> Preview {
        Preview::default()
    }

    /// The body. Unless its conduct is [`Conduct::Reads`], it must return soon after `call.cancel`.
    fn run(
        &self,
        args: Self::Args,
        call: &Call,
    ) -> impl Future<Output = Result<Output, ToolError>> + Send;
}

/// How a tool's calls get on with others.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Conduct {
    /// Changes nothing, overlaps with its neighbours, and is simply dropped on a cancel.
    Reads,
    /// Runs alone, and changes only the session.
    Notes,
    /// Overlaps with its neighbours, although it may change the workspace.
    Delegates,
    /// Runs alone, and may change anything.
    Changes,
}

impl Conduct {
    /// Whether it may run beside other such calls.
    pub fn overlaps(self) -> bool {
        matches!(self, Self::Reads | Self::Delegates)
    }

    /// Whether the log must be synced, and the workspace saved, before it runs.
    pub fn has_effects(self) -> bool {
        matches!(self, Self::Delegates | Self::Changes)
    }
}

/// A call, for people.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Preview {
    pub action: Action,
    /// The whole command, or the path, pattern or label.
    pub subject: String,
    /// The change that is proposed, for an approval.
    pub diff: Option<FileDiff>,
    /// The program that the call runs, if the subject only describes it.
    pub source: Option<String>,
}

impl Preview {
    /// A preview with no diff.
    pub fn new(action: Action, subject: impl Into<String>) -> Self {
        Self {
            action,
            subject: subject.into(),
            ..Self::default()
        }
    }

    /// Adds the program that the call runs.
    pub fn with_source(mut self, source: &str) -> Self {
        self.source = Some(source.into());
        self
    }
}

/// What kind of thing a call does.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Action {
    Read,
    Search,
    Edit,
    Execute,
    Fetch,
    Delegate,
    #[default]
    Other,
}

/// A [`Tool`] with its argument type erased; the methods mean the same.
pub trait AnyTool: Send + Sync {
    fn spec(&self) -> &Arc<ToolSpec>;
    fn guidance(&self) -> Option<(i32, String)>;
    fn is_listed(&self) -> bool;
    fn returns(&self) -> &str;
    fn conduct(&self) -> Conduct;
    fn timeout(&self) -> Option<Duration>;
    /// `None` if the arguments are invalid.
    fn preview(&self, arguments: &Value) -> Option<Preview>;
    fn run<'a>(&'a self, call: &'a Call) -> BoxFuture<'a, Result<Output, ToolError>>;
}

pub(crate) struct Erased<T> {
    pub tool: T,
    /// Schemas are built at the first request, not at start-up.
    pub spec: OnceLock<Arc<ToolSpec>>,
}

impl<T: Tool> AnyTool for Erased<T> {
    fn spec(&self) -> &Arc<ToolSpec> {
        let tool = &self.tool;
        self.spec.get_or_init(|| {
            Arc::new(ToolSpec {
                name: tool.name().into(),
                description: tool.description(),
                parameters: tool.parameters(),
            })
        })
    }

    fn guidance(&self) -> Option<(i32, String)> {
        self.tool.guidance()
    }

    fn is_listed(&self) -> bool {
        self.tool.is_listed()
    }

    fn returns(&self) -> &str {
        self.tool.returns()
    }

    fn conduct(&self) -> Conduct {
        self.tool.conduct()
    }

    fn timeout(&self) -> Option<Duration> {
        self.tool.timeout()
    }

    fn preview(&self, arguments: &Value) -> Option<Preview> {
        Some(self.tool.preview(&parse(arguments).ok()?))
    }

    fn run<'a>(&'a self, call: &'a Call) -> BoxFuture<'a, Result<Output, ToolError>> {
        async { self.tool.run(parse(&call.arguments)?, call).await }.boxed()
    }
}

fn parse<A: DeserializeOwned>(arguments: &Value) -> Result<A, ToolError> {
    require_object(arguments)?;
    serde_path_to_error::deserialize(arguments).map_err(ToolError::invalid)
}

fn require_object(arguments: &Value) -> Result<(), ToolError> {
    if arguments.is_object() {
        return Ok(());
    }
    const CUT: &str = "the JSON stops short, probably at the output limit. \
        Nothing ran; send it in smaller pieces";
    let why = match arguments.as_str().map(dsh_json::parse::<Value>) {
        Some(Err(JsonError::Invalid(error))) if error.is_eof() => CUT.into(),
        Some(Err(JsonError::Invalid(error))) => format!("not JSON: {error}"),
        Some(Err(error)) => format!("{error}; send it in smaller pieces"),
        _ => "expected a JSON object".into(),
    };
    Err(ToolError::invalid(why))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_that_are_no_object_say_why() {
        let why = |text: &str| require_object(&text.into()).unwrap_err().message;
        assert!(why("{'a': 1}").contains("not JSON: key must be a string"));
        assert!(why("[1]").ends_with("expected a JSON object"));
        assert!(why(&"[0,".repeat(200_000)).ends_with("JSON values; send it in smaller pieces"));
    }
}
