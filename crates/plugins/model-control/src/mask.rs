//! Keeps the keys that dsh uses out of tool results, and their mask out of files.

use dsh_credentials::{Credentials, KEY_MASK};
use dsh_llm::Block;
use dsh_runtime::{Ctx, NoConfig, Plugin, Result, Service};
use dsh_tools::{
    Conduct, Output, ToolError, View,
    event::{Permission, PostExecute, PreExecute},
};
use serde_json::Value;

/// The arguments that hold text to look for, which is never written.
const SOUGHT: [&str; 2] = ["old_string", "old_str"];

pub struct KeyMask;

impl Plugin for KeyMask {
    const NAME: &'static str = "key-mask";
    const INJECT: &'static [&'static str] = &[<Credentials as Service>::NAME];
    type Config = NoConfig;

    async fn apply(ctx: Ctx, _: NoConfig) -> Result {
        let credentials = ctx.require::<Credentials>()?;
        // On the way in, so that neither a hook nor a spill file gets the key.
        ctx.first().around(move |mut event: PostExecute, next| {
            mask_output(&credentials, &mut event.output);
            next.run(event)
        })?;
        ctx.first().around(|event: PreExecute, next| async move {
            if event.call.conduct == Conduct::Changes && holds_mask(&event.call.arguments) {
                let why = format!(
                    "nothing was done: {KEY_MASK} stands for a real key, which writing it would destroy. Leave that line as it is, and edit only the text around it"
                );
                return Ok(Permission::Deny(ToolError::new("KEY_MASKED", why)));
            }
            next.run(event).await
        })?;
        Ok(())
    }
}

fn mask_output(credentials: &Credentials, output: &mut Output) {
    for block in &mut output.content {
        if let Block::Text { text } = block {
            credentials.mask(text);
        }
    }
    if let Some(View::Diff(diff)) = &mut output.view {
        for hunk in &mut diff.hunks {
            credentials.mask(&mut hunk.old);
            credentials.mask(&mut hunk.new);
        }
    }
    if let Some(error) = &mut output.error {
        credentials.mask(&mut error.message);
    }
    if let Some(value) = &mut output.value {
        mask_value(credentials, value);
    }
}

fn mask_value(credentials: &Credentials, value: &mut Value) {
    let mask = |inner| mask_value(credentials, inner);
    match value {
        Value::String(text) => credentials.mask(text),
        Value::Array(items) => items.iter_mut().for_each(mask),
        Value::Object(fields) => fields.values_mut().for_each(mask),
        _ => {}
    }
}

fn holds_mask(arguments: &Value) -> bool {
    match arguments {
        Value::String(text) => text.contains(KEY_MASK),
        Value::Array(items) => items.iter().any(holds_mask),
        Value::Object(fields) => fields
            .iter()
            .any(|(name, value)| !SOUGHT.contains(&name.as_str()) && holds_mask(value)),
        _ => false,
    }
}
