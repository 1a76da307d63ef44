//! The `tool-mcp` row: gives agents the tools of their servers.

use std::{iter, sync::Arc};

use dsh_agent::{
    Agent, PerAgent,
    event::{PreStep, SessionStarted},
};
use dsh_interaction::Notice;
use dsh_runtime::{Ctx, Plugin, Result, Service};
use dsh_tools::{Tool, Tools};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    index::{CallByName, Search},
    server::Server,
    service::Mcp,
    tool::McpTool,
};

/// Offers the tools of MCP servers.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// With more tools than this, the model looks their schemas up when it needs them.
    max_listed_tools: usize,
    /// The same, for the size of all their schemas and descriptions.
    max_listed_bytes: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            max_listed_tools: 40,
            max_listed_bytes: 32 << 10,
        }
    }
}

pub struct ToolMcp {
    ctx: Ctx,
    config: Config,
    tools: Arc<Tools>,
    offered: PerAgent<tokio::sync::Mutex<Option<Offered>>>,
}

/// What an agent has now, and the context that holds it.
struct Offered {
    lists: Lists,
    ctx: Ctx,
}

type Lists = Vec<(Arc<Server>, Arc<[rmcp::model::Tool]>)>;

impl Plugin for ToolMcp {
    const NAME: &'static str = "tool-mcp";
    const INJECT: &'static [&'static str] = &[<Tools as Service>::NAME];
    type Config = Config;

    async fn apply(ctx: Ctx, config: Config) -> Result {
        let this = Arc::new(Self {
            ctx: ctx.clone(),
            config,
            tools: ctx.require()?,
            offered: PerAgent::default(),
        });
        // Servers start while the user is still typing.
        ctx.on(|event: &SessionStarted| {
            drop(
                event
                    .agent
                    .ctx
                    .get::<Mcp>()
                    .map(|mcp| mcp.fleet(&event.agent)),
            )
        })?;
        // Tools change only here, between steps, and never under a call.
        ctx.around(move |event: PreStep, next| {
            let this = this.clone();
            async move {
                if let Some(mcp) = this.ctx.get::<Mcp>() {
                    event
                        .cancel
                        .run_until_cancelled(mcp.fleet(&event.agent).settled())
                        .await;
                    this.update(&mcp, &event.agent).await?;
                }
                next.run(event).await
            }
        })?;
        Ok(())
    }
}

impl ToolMcp {
    async fn update(&self, mcp: &Arc<Mcp>, agent: &Arc<Agent>) -> Result {
        let with_tools = |server: Arc<Server>| {
            Some(server.standing().tools)
                .filter(|it| !it.is_empty())
                .map(|tools| (server, tools))
        };
        let lists = Lists::from_iter(
            mcp.fleet(agent)
                .servers()
                .into_iter()
                .filter_map(with_tools),
        );
        let offered = self.offered.get(agent);
        let mut offered = offered.lock().await;
        let before = offered.as_ref().map_or(&[][..], |it| &it.lists);
        if before.len() == lists.len()
            && iter::zip(before, &lists).all(|(old, new)| Arc::ptr_eq(&old.1, &new.1))
        {
            return Ok(());
        }
        if let Some(old) = offered.take() {
            old.ctx.dispose().await;
        }
        // It ends with this row or with the agent, whichever goes first.
        let ctx = self.ctx.scoped(agent.scope()).fork()?;
        let ending = ctx.clone();
        agent.ctx.effect(async move { ending.dispose().await })?;
        let tools = lists
            .iter()
            .flat_map(|(server, tools)| McpTool::all(mcp, server, tools));
        self.register(
            &ctx,
            tools
                .filter(|tool| self.tools.admits(agent, &tool.name))
                .collect(),
        )?;
        *offered = Some(Offered { lists, ctx });
        Ok(())
    }

    fn register(&self, ctx: &Ctx, mut tools: Vec<McpTool>) -> Result {
        let size = |tool: &McpTool| tool.description().len() + tool.parameters().to_string().len();
        let listed = tools.len() <= self.config.max_listed_tools
            && tools.iter().map(size).sum::<usize>() <= self.config.max_listed_bytes;
        tools.retain_mut(|tool| {
            tool.listed = listed;
            let clash = |_: &_| {
                Notice::warn(
                    ctx,
                    format!(
                        "the MCP tool {} is left out: another tool has that name",
                        tool.name
                    ),
                )
            };
            self.tools
                .register(ctx, tool.clone())
                .inspect_err(clash)
                .is_ok()
        });
        if !listed {
            self.tools.register(ctx, CallByName(self.tools.clone()))?;
            self.tools.register(ctx, Search(tools))?;
        }
        Ok(())
    }
}
