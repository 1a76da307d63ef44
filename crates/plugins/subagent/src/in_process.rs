//! Subagents that are agents of this process, on their parent's running preset.

use std::sync::Arc;

use dsh_agent::{
    Agent, Agents, Blueprint, CancellationToken, Prompt, Section, Seed, event::Routing,
};
use dsh_delegation::{Child, Descriptor, Kind, Outcome, Provider, Route, Stop, Subagents, Task};
use dsh_jobs::Jobs;
use dsh_llm::{CallConfig, Message};
use dsh_runtime::{Ctx, Filter, NoConfig, Plugin, Result, Service, describe};
use dsh_session::{
    Turns,
    record::{Cause, Ending},
};
use dsh_tools::Tools;
use futures::{FutureExt, future::BoxFuture};

use crate::structured::{self, Slot};

const ROLE: &str = "You are a subagent. Do only the delegated task; you cannot ask the user or \
    widen your access. Your last message is all that the agent who delegated will see, \
    so make it complete.";

pub struct InProcess {
    name: &'static str,
    kind: Kind,
    agents: Arc<Agents>,
    prompt: Arc<Prompt>,
    tools: Arc<Tools>,
}

impl Plugin for InProcess {
    const NAME: &'static str = "subagent-in-process";
    const INJECT: &'static [&'static str] = &[
        <Subagents as Service>::NAME,
        <Agents as Service>::NAME,
        Prompt::NAME,
        <Tools as Service>::NAME,
    ];
    type Config = NoConfig;

    async fn apply(ctx: Ctx, _: NoConfig) -> Result {
        for (name, kind) in [("spawn", Kind::Fresh), ("fork", Kind::Forked)] {
            let provider = Self {
                name,
                kind,
                agents: ctx.require()?,
                prompt: ctx.require()?,
                tools: ctx.require()?,
            };
            ctx.require::<Subagents>()?
                .providers
                .insert(&ctx, name, Arc::new(provider))?;
        }
        Ok(())
    }
}

impl Provider for InProcess {
    fn kind(&self) -> Kind {
        self.kind
    }

    fn start<'a>(&'a self, task: &'a Task) -> BoxFuture<'a, Result<Child>> {
        async move {
            let seed = match self.kind {
                Kind::Forked => Seed::Fork {
                    of: task.parent.id().clone(),
                    turn: None,
                },
                Kind::Fresh | Kind::External => Seed::New(task.parent.cwd().into()),
            };
            let slot = task.schema.is_some().then(Slot::default);
            let blueprint = Blueprint {
                parent: Some(task.parent.clone()),
                ..seed.into()
            };
            let child = self
                .agents
                .create_with(blueprint, |child| {
                    std::future::ready(self.tailor(&child, task, slot.as_ref()))
                })
                .await?;
            // Not a human's message: it must carry no human's authority.
            let order = Message::notice(Self::NAME, &task.label, &task.prompt);
            Ok(Child {
                agent: Some(child.clone()),
                work: work(child, order, slot, task.cancel.clone()).boxed(),
            })
        }
        .boxed()
    }
}

impl InProcess {
    fn tailor(&self, child: &Arc<Agent>, task: &Task, slot: Option<&Slot>) -> Result {
        let ctx = &child.ctx;
        child.session.append(Descriptor {
            provider: self.name.into(),
            label: task.label.clone(),
        })?;
        self.prompt
            .contexts
            .insert(ctx, "subagent:delegation", Section::fixed(120, ROLE))?;
        if let Some(persona) = &task.persona {
            self.prompt
                .sections
                .insert(ctx, "deployment:persona", Section::fixed(0, persona))?;
        }
        // Delegating must not bring back a tool that the parent was denied.
        let parents = self.tools.list(&task.parent);
        let extra = self
            .tools
            .list(child)
            .into_keys()
            .filter(|name| !parents.contains_key(name));
        let denied = Vec::from_iter(extra.map(|name| name.to_string()));
        let inherited = (!denied.is_empty()).then_some(Filter {
            allow: None,
            deny: Some(denied),
        });
        for filter in inherited.into_iter().chain(task.tool_filter.clone()) {
            self.tools.restrict(ctx, filter)?;
        }
        if let Some((schema, slot)) = task.schema.as_ref().zip(slot) {
            structured::offer(&self.tools, ctx, schema, slot)?;
        }
        if task.route != Route::default() {
            let route = task.route.clone();
            ctx.first().around(move |event: Routing, next| {
                let route = route.clone();
                next.run(event)
                    .map(|inherited| Ok(reroute(inherited?, route)))
            })?;
        }
        Ok(())
    }
}

fn reroute(mut config: CallConfig, route: Route) -> CallConfig {
    if let Some(provider) = route
        .provider
        .filter(|provider| *provider != config.provider)
    {
        // One provider's effort levels mean nothing to another.
        config = CallConfig {
            provider,
            model: config.model,
            ..CallConfig::default()
        };
    }
    CallConfig {
        model: route.model.unwrap_or(config.model),
        max_tokens: route.max_tokens.or(config.max_tokens),
        ..config
    }
}

async fn work(
    child: Arc<Agent>,
    order: Arc<Message>,
    slot: Option<Slot>,
    cancel: CancellationToken,
) -> Outcome {
    let turns = async {
        child.followup(order)?;
        match child.ctx.get::<Jobs>() {
            Some(jobs) => jobs.drained(&child).await,
            None => child.idle().await,
        }
        Result::<()>::Ok(())
    };
    let outcome = match cancel.run_until_cancelled(turns).await {
        Some(Ok(())) => child.session.read(|turns| outcome_of(turns, slot.as_ref())),
        Some(Err(fault)) => Outcome::stopped(Stop::Error, &describe(&*fault)),
        None => {
            child.cancel(Cause::Parent);
            Outcome::stopped(Stop::Aborted, "")
        }
    };
    child.dispose().await;
    outcome
}

fn outcome_of(turns: &Turns, slot: Option<&Slot>) -> Outcome {
    let outcome = match (&turns.ending, slot.map(|slot| slot.get())) {
        (_, Some(Some(value))) => Outcome {
            structured: Some(value.clone()),
            ..Outcome::completed("")
        },
        (Some(Ending::Completed), None) => Outcome::completed(""),
        (Some(Ending::Completed), Some(None)) => {
            Outcome::stopped(Stop::Error, "it ended without calling structured_output")
        }
        (Some(Ending::MaxTokens), _) => {
            Outcome::stopped(Stop::MaxTokens, "a reply was cut at the output limit")
        }
        (Some(Ending::Blocked(rejection)), _) => {
            Outcome::stopped(Stop::Refusal, &rejection.message)
        }
        (Some(Ending::Error { error }), _) => Outcome::stopped(Stop::Error, &error.to_string()),
        (Some(Ending::Aborted { .. } | Ending::Interrupted) | None, _) => {
            Outcome::stopped(Stop::Aborted, "")
        }
    };
    let text = turns.reply.as_ref().map(|reply| reply.text());
    Outcome {
        text: text.unwrap_or_default(),
        ..outcome
    }
}
