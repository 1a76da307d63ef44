use dsh_agent::{Agent, Prompt, Section};
use dsh_llm::CallConfig;
use dsh_runtime::{Ctx, Plugin, Result, Service};
use dsh_sandbox::Sandbox;
use schemars::JsonSchema;
use serde::Deserialize;

/// Who the model is, at the head of the system prompt.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Persona {
    /// Text in place of the built-in persona. It may use `{{provider}}`, `{{model}}` and `{{cwd}}`.
    text: Option<String>,
    /// Text to add after it, with the same variables.
    #[serde(default)]
    append: String,
    /// Makes this the whole system prompt, whatever other plugins add.
    #[serde(default)]
    complete: bool,
}

impl Plugin for Persona {
    const NAME: &'static str = "persona";
    const INJECT: &'static [&'static str] = &[Prompt::NAME, <Sandbox as Service>::NAME];
    type Config = Self;

    async fn apply(
        ctx: Ctx,
        Self {
            text,
            append,
            complete,
        }: Self,
    ) -> Result {
        let text = text.as_deref().unwrap_or(include_str!("persona.md"));
        let parts = parse(format!("{}\n\n{append}", text.trim()).trim())?;
        let sandbox = ctx.require::<Sandbox>()?;
        let render = move |agent: &Agent, config: &CallConfig| {
            let workspace = sandbox.policy(agent).workspace;
            let pieces = parts.iter().map(|part| match part {
                Part::Text(text) => text.into(),
                Part::Provider => (&config.provider).into(),
                Part::Model => (&config.model).into(),
                Part::Cwd => workspace.to_string_lossy(),
            });
            pieces.collect()
        };
        let section = if complete {
            Section::complete(render)
        } else {
            Section::new(0, render)
        };
        ctx.require::<Prompt>()?
            .sections
            .insert(&ctx, "deployment:persona", section)?;
        Ok(())
    }
}

enum Part {
    Text(String),
    Provider,
    Model,
    Cwd,
}

fn parse(template: &str) -> Result<Vec<Part>> {
    let mut pieces = template.split("{{");
    let mut parts = Vec::from_iter(pieces.next().map(|text| Part::Text(text.into())));
    for piece in pieces {
        let (name, text) = piece
            .split_once("}}")
            .ok_or("the persona has a `{{` with no `}}`")?;
        let variable = match name.trim() {
            "provider" => Part::Provider,
            "model" => Part::Model,
            "cwd" => Part::Cwd,
            other => {
                return Err(format!(
                    "the persona has no variable `{other}`; use provider, model or cwd"
                )
                .into());
            }
        };
        parts.extend([variable, Part::Text(text.into())]);
    }
    Ok(parts)
}
