//! The registry of providers, and the one way to run a task.

use std::{num::NonZeroU32, sync::Arc};

use dsh_agent::{Agent, CancellationToken, agent_events};
use dsh_llm::CallId;
use dsh_runtime::{Ctx, Emit, Fault, Plugin, Registry, Result, Service, contain, describe};
use futures::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Outcome, Route, Stop, SubagentId, Task};

/// One way to get a task done.
pub trait Provider: Send + Sync {
    /// What its subagents are.
    fn kind(&self) -> Kind;

    /// Readies a subagent. It does no work until [`Child::work`] is awaited.
    fn start<'a>(&'a self, task: &'a Task) -> BoxFuture<'a, Result<Child>>;
}

/// What a provider's subagents are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// An agent in this process that knows only its prompt.
    Fresh,
    /// An agent in this process that has its parent's finished turns.
    Forked,
    /// Another product. It takes a prompt and returns text, and nothing more.
    External,
}

/// A subagent that is ready.
pub struct Child {
    /// `None` for another product.
    pub agent: Option<Arc<Agent>>,
    /// Does the work and cleans up. It ends soon after [`Task::cancel`].
    pub work: BoxFuture<'static, Outcome>,
}

/// A subagent is about to work. Exactly one [`SubagentEnded`] follows.
pub struct SubagentStarted {
    /// The parent.
    pub agent: Arc<Agent>,
    pub id: SubagentId,
    pub provider: String,
    pub label: String,
    pub call_id: Option<CallId>,
    /// `None` for another product. What is injected here joins its first step.
    pub child: Option<Arc<Agent>>,
    /// Stops it. Whoever delegated to it is told so, as of any failure.
    pub cancel: CancellationToken,
}

/// A subagent has stopped, and is gone.
pub struct SubagentEnded {
    /// The parent.
    pub agent: Arc<Agent>,
    pub id: SubagentId,
    pub stop: Stop,
}

agent_events!(
    SubagentStarted = "subagent/start",
    SubagentEnded = "subagent/end"
);
impl Emit for SubagentStarted {}
impl Emit for SubagentEnded {}

/// Runs tasks on providers.
pub struct Subagents {
    ctx: Ctx,
    max_depth: u32,
    /// By name, such as `spawn` and `fork`.
    pub providers: Registry<dyn Provider>,
}

impl Subagents {
    /// The provider that an agent has under this name.
    pub fn provider(&self, agent: &Agent, name: &str) -> Result<Arc<dyn Provider>> {
        let provider = self.providers.get(Some(agent.scope()), name);
        Ok(provider
            .ok_or_else(|| format!("no subagent provider is named `{name}`; enable its row"))?)
    }

    /// Runs a task to its end. An error means that no subagent started.
    ///
    /// Dropping the future cancels the subagent, which then cleans up in the background.
    pub async fn run(&self, provider: &str, mut task: Task) -> Result<Outcome> {
        let source = self.admit(provider, &task)?;
        task.cancel = task.cancel.child_token();
        let child = source.start(&task).await?;
        let Task {
            id,
            parent: agent,
            label,
            call_id,
            cancel,
            ..
        } = task;
        let _cancel_on_drop = cancel.clone().drop_guard();
        self.ctx.emit(&SubagentStarted {
            agent: agent.clone(),
            id: id.clone(),
            provider: provider.into(),
            label,
            call_id,
            child: child.agent,
            cancel,
        });
        let ctx = self.ctx.clone();
        // On a task of its own, so that the end is announced even if the caller gives up.
        let work = tokio::spawn(async move {
            let crashed = |fault: Fault| Outcome::stopped(Stop::Error, &describe(&*fault));
            let outcome = contain(child.work).await.unwrap_or_else(crashed);
            ctx.emit(&SubagentEnded {
                agent,
                id,
                stop: outcome.stop,
            });
            outcome
        });
        Ok(work.await?)
    }

    /// The provider, if it may be given this task.
    pub fn admit(&self, name: &str, task: &Task) -> Result<Arc<dyn Provider>> {
        let (provider, max) = (self.provider(&task.parent, name)?, self.max_depth);
        let is_tailored = task.schema.is_some()
            || task.persona.is_some()
            || task.tool_filter.is_some()
            || task.route != Route::default();
        if task.prompt.trim().is_empty() {
            Err("the subagent's prompt is blank".into())
        } else if task.parent.session.header.delegation_depth >= max {
            Err(format!("subagents nest at most {max} deep; do this work yourself").into())
        } else if provider.kind() == Kind::External && is_tailored {
            Err(
                format!("`{name}` takes only a prompt: no schema, model, persona or tool filter")
                    .into(),
            )
        } else {
            Ok(provider)
        }
    }
}

impl Service for Subagents {
    const NAME: &'static str = "subagents";
}

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// How deep subagents may nest.
    max_depth: NonZeroU32,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            max_depth: const { NonZeroU32::new(3).unwrap() },
        }
    }
}

impl Plugin for Subagents {
    const NAME: &'static str = "subagents";
    type Config = Config;

    async fn apply(ctx: Ctx, config: Config) -> Result {
        let max_depth = config.max_depth.get();
        ctx.provide(Arc::new(Self {
            ctx: ctx.clone(),
            max_depth,
            providers: Registry::default(),
        }))?;
        Ok(())
    }
}
