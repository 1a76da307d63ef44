//! The default agent loop. A turn is a run of steps, and a step is one request and its tools.
//!
//! It adds no text of its own to what the model sees, and knows nothing of goals, retries,
//! compaction or terminals: those listen to the events that it dispatches.

mod calls;
mod invariant;
mod request;
#[cfg(test)]
mod tests;
mod turn;

use std::{num::NonZeroUsize, sync::Arc};

use async_trait::async_trait;
use dsh_agent::{Agent, AgentLoop, Agents, CancellationToken, Prompt};
use dsh_llm::{Failure, Llm};
use dsh_runtime::{Catalog, Ctx, Plugin, Result, Service};
use dsh_session::record::Ending;
use dsh_tools::Tools;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::turn::Turn;

/// Lists this crate's plugin.
pub fn register(catalog: &mut Catalog) {
    catalog.add::<Loop>();
}

/// Runs turns: a model request, its tools, and again until the model stops.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Config {
    /// How many reads and subagents of one reply may run at once.
    max_parallel_tool_calls: NonZeroUsize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            max_parallel_tool_calls: NonZeroUsize::new(10).expect("ten is not zero"),
        }
    }
}

struct Loop {
    llm: Arc<Llm>,
    prompt: Arc<Prompt>,
    tools: Arc<Tools>,
    config: Config,
}

impl Plugin for Loop {
    const NAME: &'static str = "agent-loop";
    const INJECT: &'static [&'static str] = &[
        <Agents as Service>::NAME,
        <Llm as Service>::NAME,
        Prompt::NAME,
        <Tools as Service>::NAME,
    ];
    type Config = Config;

    async fn apply(ctx: Ctx, config: Config) -> Result {
        let (agents, llm) = (ctx.require::<Agents>()?, ctx.require::<Llm>()?);
        llm.guards.insert(
            &ctx,
            Self::NAME,
            Arc::new(move |request| invariant::check(&agents, request)),
        )?;
        ctx.provide::<dyn AgentLoop>(Arc::new(Self {
            llm,
            prompt: ctx.require()?,
            tools: ctx.require()?,
            config,
        }))?;
        Ok(())
    }
}

#[async_trait]
impl AgentLoop for Loop {
    async fn turn(
        &self,
        agent: &Arc<Agent>,
        number: u32,
        cancel: &CancellationToken,
    ) -> Result<Ending, Failure> {
        Turn {
            engine: self,
            agent,
            cancel,
        }
        .run(number)
        .await
    }
}
