//! The `mcp` row: each session's servers, and `/mcp`.

use std::sync::{Arc, OnceLock};

use dsh_agent::{Agent, Agents, CancellationToken, PerAgent};
use dsh_interaction::{Answer, Command, Commands, Invocation};
use dsh_runtime::{Ctx, Host, Plugin, Result, Service};
use dsh_sandbox::Sandbox;
use dsh_tools::McpServers;
use dsh_trust::{Trust, TrustChanged};
use dsh_world::HostProcesses;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::fleet::Fleet;

/// Runs MCP servers.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// How long after a server's start a model request still waits for its tools.
    pub startup_wait_ms: u32,
    /// How long a call may take.
    pub tool_call_timeout_ms: u32,
    /// What happens when a connection is lost.
    pub reconnect: Reconnect,
}

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Reconnect {
    /// The first delay. Each is twice the last.
    pub initial_delay_ms: u64,
    /// The longest delay. A connection that lasts this long starts the count again.
    pub max_delay_ms: u64,
    /// After this many tries in a row the server's tools are removed.
    pub max_attempts: u32,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            startup_wait_ms: 10_000,
            tool_call_timeout_ms: 60_000,
            reconnect: Reconnect::default(),
        }
    }
}

impl Default for Reconnect {
    fn default() -> Self {
        Self {
            initial_delay_ms: 500,
            max_delay_ms: 30_000,
            max_attempts: 10,
        }
    }
}

/// What all servers share.
pub struct Mcp {
    pub ctx: Ctx,
    pub config: Config,
    pub host: Arc<Host>,
    pub trust: Arc<Trust>,
    pub sandbox: Arc<Sandbox>,
    pub processes: Arc<HostProcesses>,
    /// Cancelled when the row unloads.
    pub stop: CancellationToken,
    fleets: PerAgent<OnceLock<Arc<Fleet>>>,
}

impl Service for Mcp {
    const NAME: &'static str = "mcp";
}

impl Plugin for Mcp {
    const NAME: &'static str = "mcp";
    const INJECT: &'static [&'static str] = &[
        Host::NAME,
        Trust::NAME,
        HostProcesses::NAME,
        <Agents as Service>::NAME,
        <Commands as Service>::NAME,
        <Sandbox as Service>::NAME,
    ];
    type Config = Config;

    async fn apply(ctx: Ctx, config: Config) -> Result {
        let stop = CancellationToken::new();
        let mcp = Arc::new(Self {
            ctx: ctx.clone(),
            config,
            host: ctx.require()?,
            trust: ctx.require()?,
            sandbox: ctx.require()?,
            processes: ctx.require()?,
            stop: stop.clone(),
            fleets: PerAgent::default(),
        });
        ctx.effect(async move { stop.cancel() })?;
        ctx.provide(mcp.clone())?;
        ctx.provide::<dyn McpServers>(Arc::new(ForEditors(mcp.clone())))?;

        let (agents, trusting) = (ctx.require::<Agents>()?, mcp.clone());
        ctx.on(move |_: &TrustChanged| {
            let fleets = agents
                .list()
                .into_iter()
                .filter_map(|agent| trusting.fleets.get(&agent).get().cloned());
            fleets.for_each(|fleet| fleet.reload());
        })?;
        let command = Command::new(
            "[reload]",
            "List the MCP servers, or read their files again and reconnect",
            move |call| mcp.clone().command(call),
        );
        ctx.require::<Commands>()?
            .register(&ctx, "mcp", command.during_turn())?;
        Ok(())
    }
}

impl Mcp {
    /// An agent's servers, started on first use. Subagents share those of the agent at the top.
    pub fn fleet(self: &Arc<Self>, agent: &Arc<Agent>) -> Arc<Fleet> {
        let top = agent.root();
        self.fleets
            .get(&top)
            .get_or_init(|| Arc::new(Fleet::start(&top.ctx, self, top.cwd())))
            .clone()
    }

    async fn command(
        self: Arc<Self>,
        Invocation {
            agent,
            args,
            cancel,
        }: Invocation,
    ) -> Result<Answer> {
        let fleet = self.fleet(&agent);
        match args.as_str() {
            "" => {}
            "reload" => fleet.reload(),
            _ => return Err("use /mcp or /mcp reload; `dsh mcp add` adds a server".into()),
        }
        cancel.run_until_cancelled(fleet.settled()).await;
        Ok(fleet.report().into())
    }
}

struct ForEditors(Arc<Mcp>);

impl McpServers for ForEditors {
    fn attach(&self, agent: &Arc<Agent>, name: &str, entry: Value) -> Result {
        self.0
            .fleet(agent)
            .attach(name, serde_json::from_value(entry)?)
    }
}
