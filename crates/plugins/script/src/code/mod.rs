//! Code mode: the model writes a program that calls its tools.

mod run;

use std::{num::NonZeroU32, sync::Arc};

use dsh_agent::{Agent, SectionText, event::Assembling};
use dsh_llm::ToolSpec;
use dsh_runtime::{Ctx, Plugin, Result, Service};
use dsh_tools::{
    RUN_CODE, ToolError, Tools,
    event::{Permission, PreExecute},
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::typescript::{member, type_of};

/// Decides whether the model calls tools directly, from a program, or both.
pub struct ToolPresentation;

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    mode: Mode,
    /// How long a program may compute.
    max_busy_ms: NonZeroU32,
    /// How long a program may take in all, its tool calls included.
    max_wall_ms: NonZeroU32,
    /// The size of a program's heap.
    max_memory_mb: NonZeroU32,
}

impl Default for Config {
    fn default() -> Self {
        let [max_busy_ms, max_wall_ms, max_memory_mb] =
            [60_000, 600_000, 512].map(|it| NonZeroU32::new(it).expect("it is not zero"));
        Self {
            mode: Mode::Native,
            max_busy_ms,
            max_wall_ms,
            max_memory_mb,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Mode {
    /// Each tool is offered as itself.
    Native,
    /// Only `run_code` is offered.
    Code,
    /// Both are.
    Both,
}

impl Plugin for ToolPresentation {
    const NAME: &'static str = "tool-presentation";
    const INJECT: &'static [&'static str] = &[<Tools as Service>::NAME];
    type Config = Config;

    async fn apply(ctx: Ctx, config: Config) -> Result {
        if config.mode == Mode::Native {
            return Ok(());
        }
        let tools = ctx.require::<Tools>()?;
        tools.register(
            &ctx,
            run::RunCode {
                tools: tools.clone(),
                config,
            },
        )?;
        if config.mode == Mode::Code {
            refuse_direct_calls(&ctx, tools.clone())?;
        }
        // Outermost, so that the declarations cover exactly what the other listeners left.
        ctx.first().around(move |event: Assembling, next| {
            let (tools, agent) = (tools.clone(), event.agent.clone());
            async move {
                let mut assembly = next.run(event).await?;
                let text = declarations(&tools, &agent, &assembly.tools);
                assembly.sections.push(SectionText {
                    name: "tools:sdk".into(),
                    order: 150,
                    text,
                });
                assembly
                    .tools
                    .retain(|tool| config.mode == Mode::Both || tool.name == RUN_CODE);
                Ok(assembly)
            }
        })?;
        Ok(())
    }
}

fn refuse_direct_calls(ctx: &Ctx, tools: Arc<Tools>) -> Result {
    ctx.first().around(move |event: PreExecute, next| {
        let call = &event.call;
        let direct = call.parent.is_none()
            && call.name != RUN_CODE
            && tools.get(&call.agent, &call.name).is_some();
        async move {
            if !direct {
                return next.run(event).await;
            }
            let mut error = ToolError::unknown(&event.call.name);
            error.message += &format!(
                "; call it from `{RUN_CODE}`, as `await tools[{:?}](args)`",
                event.call.name
            );
            Ok(Permission::Deny(error))
        }
    })?;
    Ok(())
}

/// The prompt section that declares the tools. The same tools always give the same bytes.
fn declarations(tools: &Tools, agent: &Agent, offered: &[Arc<ToolSpec>]) -> String {
    let mut specs = Vec::from_iter(offered.iter().filter(|spec| spec.name != RUN_CODE));
    specs.sort_by_key(|spec| &spec.name);
    let (mut arguments, mut outputs) = (String::new(), String::new());
    for spec in specs {
        let Some(tool) = tools.get(agent, &spec.name) else {
            continue;
        };
        arguments += &(member(
            Some(&spec.description),
            &spec.name,
            false,
            &type_of(&spec.parameters),
        ) + "\n");
        outputs += &(member(None, &spec.name, false, tool.returns()) + "\n");
    }
    format!(
        "Programs for `{RUN_CODE}` can use these declarations. Write them in JavaScript, without types.
```ts
interface ToolArgsMap {{
{arguments}}}
interface ToolOutputMap {{
{outputs}}}
type ToolName = keyof ToolArgsMap
/** Thrown by a call that fails. */
declare class ToolCallError extends Error {{toolName: ToolName; code: string}}
declare const tools: {{[N in ToolName]: (args: ToolArgsMap[N]) => Promise<ToolOutputMap[N]>}}
```"
    )
}
