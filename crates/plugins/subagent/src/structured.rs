//! `structured_output`: how a subagent returns a value that fits its task's schema.

use std::sync::{Arc, OnceLock};

use dsh_runtime::{Ctx, Result};
use dsh_tools::{Call, Conduct, Output, Shape, Tool, ToolError, Tools};
use serde_json::Value;

const NAME: &str = "structured_output";

/// Where the value goes.
pub type Slot = Arc<OnceLock<Value>>;

/// Gives the agent of `ctx` the tool. Once a call of it is valid, no other tool runs.
pub fn offer(tools: &Tools, ctx: &Ctx, schema: &Value, slot: &Slot) -> Result {
    let shape = Shape::parse_object(schema)?;
    tools.register(
        ctx,
        StructuredOutput {
            schema: schema.clone(),
            shape,
            slot: slot.clone(),
        },
    )?;
    let slot = slot.clone();
    let guard = move |_: &Call| match slot.get() {
        Some(_) => Err(ToolError::new(
            "TOOL_DENIED",
            "the result was already returned; stop now",
        )),
        None => Ok(()),
    };
    tools.guards.insert(ctx, NAME, Arc::new(guard))?;
    Ok(())
}

struct StructuredOutput {
    schema: Value,
    shape: Shape,
    slot: Slot,
}

impl Tool for StructuredOutput {
    type Args = Value;

    fn name(&self) -> &str {
        NAME
    }

    fn description(&self) -> String {
        "Return your result. Call it once, last; it ends your work.".into()
    }

    fn parameters(&self) -> Value {
        self.schema.clone()
    }

    fn guidance(&self) -> Option<(i32, String)> {
        Some((
            190,
            format!("Finish by calling {NAME}. An answer in plain text counts as a failure."),
        ))
    }

    fn conduct(&self) -> Conduct {
        Conduct::Notes
    }

    async fn run(&self, value: Value, _: &Call) -> Result<Output, ToolError> {
        self.shape.check(&value).map_err(ToolError::invalid)?;
        self.slot.get_or_init(|| value);
        Ok(Output {
            concludes_turn: true,
            ..Output::text("Result returned.")
        })
    }
}
