use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use dsh_agent::{Agent, CancellationToken, SectionText, event::Assembling};
use dsh_llm::ToolCall;
use dsh_runtime::{
    Ctx, Effect, Filter, NoConfig, Plugin, Registry, Result, RuntimeError, Scope, Service,
};
use serde_json::{Value, json};

use crate::{Action, AnyTool, Call, Conduct, Preview, Tool, ToolError, tool::Erased};

/// The tool through which the model reaches the others in code mode. No filter may name it.
pub const RUN_CODE: &str = "run_code";

/// The tools of every scope.
#[derive(Default)]
pub struct Tools {
    tools: Registry<dyn AnyTool>,
    /// These run after a call was allowed, and can only deny it.
    pub guards: Registry<Guard>,
}

type Guard = dyn Fn(&Call) -> Result<(), ToolError> + Send + Sync;

impl Tools {
    /// Offers a tool in the scope of `ctx`, until that context ends.
    pub fn register(&self, ctx: &Ctx, tool: impl Tool) -> Result<Effect, RuntimeError> {
        let name = tool.name().to_owned();
        self.tools.insert(
            ctx,
            &name,
            Arc::new(Erased {
                tool,
                spec: OnceLock::new(),
            }),
        )
    }

    /// Hides inherited tools from the scope of `ctx`.
    pub fn restrict(&self, ctx: &Ctx, mut filter: Filter) -> Result<Effect> {
        if filter.names().any(|name| name == RUN_CODE) {
            return Err(format!(
                "`{RUN_CODE}` cannot be restricted; restrict the tools that it calls"
            )
            .into());
        }
        if let (Some(allowed), Some(_)) = (&mut filter.allow, self.tools.get(ctx.scope(), RUN_CODE))
        {
            allowed.push(RUN_CODE.into());
        }
        Ok(self.tools.restrict(ctx, filter)?)
    }

    /// Whether an agent's filters would let it inherit a tool of this name.
    pub fn admits(&self, agent: &Agent, name: &str) -> bool {
        self.tools.admits(Some(agent.scope()), name)
    }

    /// The tool that an agent has under this name.
    pub fn get(&self, agent: &Agent, name: &str) -> Option<Arc<dyn AnyTool>> {
        self.tools.get(Some(agent.scope()), name)
    }

    /// All tools that an agent has, by name.
    pub fn list(&self, agent: &Agent) -> BTreeMap<Arc<str>, Arc<dyn AnyTool>> {
        self.list_in(Some(agent.scope()))
    }

    /// All tools that a scope sees, by name.
    pub fn list_in(&self, scope: Option<&Scope>) -> BTreeMap<Arc<str>, Arc<dyn AnyTool>> {
        self.tools.list(scope)
    }

    /// Readies what a model asked for. Nothing runs yet.
    pub fn call(&self, agent: &Arc<Agent>, asked: &ToolCall, cancel: &CancellationToken) -> Call {
        Call {
            agent: agent.clone(),
            id: asked.id.clone(),
            name: asked.name.clone(),
            arguments: Arc::new(parse(&asked.arguments)),
            conduct: self
                .get(agent, &asked.name)
                .map_or(Conduct::Notes, |tool| tool.conduct()),
            parent: None,
            cancel: cancel.clone(),
        }
    }

    /// How to show a call, from its name and its arguments as the model sent them.
    pub fn preview(&self, agent: &Agent, name: &str, arguments: &str) -> Preview {
        let preview = self
            .get(agent, name)
            .and_then(|tool| tool.preview(&parse(arguments)));
        preview
            .filter(|it| *it != Preview::default())
            .unwrap_or_else(|| Preview::new(Action::Other, arguments))
    }
}

fn parse(arguments: &str) -> Value {
    match arguments.trim() {
        "" => json!({}),
        text => dsh_json::parse(text).map_or_else(|_| text.into(), whole_numbers),
    }
}

/// To JSON Schema `2.0` is an integer, and some models write every number that way.
fn whole_numbers(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(whole_numbers).collect(),
        Value::Object(fields) => fields
            .into_iter()
            .map(|(key, value)| (key, whole_numbers(value)))
            .collect(),
        Value::Number(number) => match number.as_f64() {
            Some(float) if float == f64::from(float as i32) => (float as i32).into(),
            _ => number.into(),
        },
        other => other,
    }
}

impl Service for Tools {
    const NAME: &'static str = "tools";
}

impl Plugin for Tools {
    const NAME: &'static str = "tools";
    type Config = NoConfig;

    async fn apply(ctx: Ctx, _: NoConfig) -> Result {
        let tools = Arc::new(Self::default());
        ctx.provide(tools.clone())?;
        ctx.first().around(move |mut event: Assembling, next| {
            for (name, tool) in tools
                .list(&event.agent)
                .iter()
                .filter(|(_, tool)| tool.is_listed())
            {
                event.assembly.tools.push(tool.spec().clone());
                let guidance = tool.guidance().map(|(order, text)| SectionText {
                    name: format!("tool:{name}").into(),
                    order,
                    text,
                });
                event.assembly.sections.extend(guidance);
            }
            next.run(event)
        })?;
        Ok(())
    }
}
