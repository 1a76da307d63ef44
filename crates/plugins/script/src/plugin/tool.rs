//! A tool whose body is a plugin's function.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use dsh_runtime::{Ctx, Effect, Result};
use dsh_tools::{Call, Conduct, Output, RUN_CODE, Shape, Tool, ToolError, Tools};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Callback, HUMAN_ANSWERS, bridge::MAX_PROMPT_BYTES};
use crate::{
    engine::{Reply, ScriptError},
    subcalls::{self, Queue, SubCall},
    typescript::type_of,
};

const TIMEOUT: Duration = Duration::from_secs(600);

/// A tool as a plugin describes it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Declaration {
    name: String,
    description: String,
    #[serde(default = "no_parameters")]
    parameters: Value,
    output_schema: Option<Value>,
}

fn no_parameters() -> Value {
    json!({ "type": "object" })
}

impl Declaration {
    /// The shapes of its arguments and of its value.
    pub fn check(&self) -> Result<(Shape, Option<Shape>)> {
        let name = &self.name;
        if !(1..=64).contains(&name.len())
            || !name
                .bytes()
                .all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b))
        {
            return Err("a tool's name is 1 to 64 letters, digits, `_` or `-`".into());
        } else if self.description.trim().is_empty() {
            return Err(format!("tool `{name}` needs a description").into());
        } else if json!(self).to_string().len() > MAX_PROMPT_BYTES {
            return Err(format!(
                "tool `{name}` takes more than {} KiB to describe",
                MAX_PROMPT_BYTES >> 10
            )
            .into());
        }
        let bad = |part: &str, why| format!("tool `{name}` has a bad schema in {part}: {why}");
        let arguments =
            Shape::parse_object(&self.parameters).map_err(|why| bad("`parameters`", why))?;
        let value = self.output_schema.as_ref().map(Shape::parse).transpose();
        Ok((arguments, value.map_err(|why| bad("`output`", why))?))
    }
}

pub struct ScriptTool {
    declaration: Declaration,
    arguments: Shape,
    value: Option<Shape>,
    returns: String,
    tools: Arc<Tools>,
    body: Callback,
}

#[derive(Deserialize)]
struct Executed {
    value: Value,
    text: Option<String>,
}

impl ScriptTool {
    /// A name in use is refused: what the user approves as `bash` must be `bash`.
    pub fn register(
        ctx: &Ctx,
        tools: Arc<Tools>,
        mut declaration: Declaration,
        body: Callback,
    ) -> Result<Effect> {
        let (arguments, value) = declaration.check()?;
        let name = &declaration.name;
        let is_reserved = name == RUN_CODE || HUMAN_ANSWERS.contains(&name.as_str());
        if is_reserved || tools.list_in(ctx.scope()).contains_key(name.as_str()) {
            return Err(
                format!("there is already a tool named `{name}`; choose another name").into(),
            );
        }
        // Some providers refuse an object schema that lacks this.
        if declaration.parameters["properties"].is_null() {
            declaration.parameters["properties"] = json!({});
        }
        let returns = type_of(declaration.output_schema.as_ref().unwrap_or(&Value::Null));
        Ok(tools.register(
            ctx,
            Self {
                declaration,
                arguments,
                value,
                returns,
                tools: tools.clone(),
                body,
            },
        )?)
    }

    fn present(&self, Executed { value, text }: Executed) -> Result<Output, ToolError> {
        if let Some(Err(why)) = self.value.as_ref().map(|shape| shape.check(&value)) {
            return Err(ToolError::new(
                "INVALID_TOOL_OUTPUT",
                format!("the tool's value does not fit its schema: {why}"),
            ));
        }
        let text = text.unwrap_or_else(|| match &value {
            Value::Null => "(no output)".into(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        });
        Ok(Output::text(text).with_value(value))
    }
}

impl Tool for ScriptTool {
    type Args = Value;

    fn name(&self) -> &str {
        &self.declaration.name
    }

    fn description(&self) -> String {
        self.declaration.description.clone()
    }

    fn parameters(&self) -> Value {
        self.declaration.parameters.clone()
    }

    fn returns(&self) -> &str {
        &self.returns
    }

    /// Its sub-calls answer for their own effects.
    fn conduct(&self) -> Conduct {
        Conduct::Notes
    }

    fn timeout(&self) -> Option<Duration> {
        Some(TIMEOUT)
    }

    async fn run(&self, args: Value, call: &Call) -> Result<Output, ToolError> {
        self.arguments.check(&args).map_err(ToolError::invalid)?;
        let execute = |queue| async move {
            let open = self.body.bridge.calls.open(queue);
            let payload = json!({
                "args": args,
                "call": open.id,
                "names": subcalls::names(&self.tools, call),
                "sessionId": call.agent.id(),
                "cwd": call.agent.cwd().to_string_lossy(),
            });
            self.body.invoke(payload).await
        };
        let (answer, leftovers) = subcalls::serve(&self.tools, call, execute).await;
        Ok(leftovers.attach(
            answer
                .map_err(failure)
                .and_then(|it| self.present(it))
                .unwrap_or_else(Output::from),
        ))
    }
}

fn failure(error: ScriptError) -> ToolError {
    match &*error.code {
        ScriptError::ABORT => ToolError::aborted(),
        ScriptError::TIMEOUT => {
            ToolError::new("TOOL_TIMEOUT", format!("the plugin was stopped: {error}"))
        }
        ScriptError::INVALID_OUTPUT | ScriptError::OUTPUT_LIMIT => {
            ToolError::new("INVALID_TOOL_OUTPUT", error.message)
        }
        _ => ToolError::new("TOOL_FAILED", error.message),
    }
}

/// The calls of a plugin's tools that are running. Only inside one can it call other tools.
#[derive(Default)]
pub struct OpenCalls {
    queues: Mutex<HashMap<u64, Queue>>,
    last_id: AtomicU64,
}

struct OpenCall<'a> {
    calls: &'a OpenCalls,
    id: u64,
}

impl OpenCalls {
    pub fn forward(&self, call: u64, asked: SubCall, reply: Reply) {
        match self.queues.lock().get(&call) {
            Some(queue) => _ = queue.send((asked, reply)),
            None => reply.send(Err(ScriptError::exception(
                "`tools` works only until its execute() has returned",
            ))),
        }
    }

    fn open(&self, queue: Queue) -> OpenCall<'_> {
        let id = self.last_id.fetch_add(1, Relaxed);
        self.queues.lock().insert(id, queue);
        OpenCall { calls: self, id }
    }
}

impl Drop for OpenCall<'_> {
    fn drop(&mut self) {
        self.calls.queues.lock().remove(&self.id);
    }
}
