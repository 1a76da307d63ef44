//! What a session has spent, and how full its context is. Both are folds of its log.
//!
//! The `meter` row watches `llm/stream` and logs one [`Spent`] for each request, whatever its
//! purpose and however it ended, in its session and in that session's live ancestors.

mod context;
mod spend;
mod tap;

use std::{iter, sync::Arc};

use dsh_agent::{Agent, Agents};
use dsh_llm::{Llm, Streaming};
use dsh_runtime::{Catalog, Ctx, NoConfig, Plugin, Result};
use dsh_session::{Session, Vocabulary};
use futures::StreamExt;

pub use crate::context::ContextSize;
pub use crate::spend::{Spend, Spent, dollars, token_count};

/// Reads a session's meters. That needs no mounted row, and costs the same at any length.
pub struct Meter;

impl Meter {
    /// What the session and its subagents have spent.
    pub fn spend(session: &Session) -> Spend {
        session.read(|spend: &Spend| *spend)
    }

    /// Logs what an agent has spent, in its session and in those of its live ancestors.
    pub fn charge(payer: &Arc<Agent>, mut spent: Spent) {
        for agent in iter::successors(Some(payer.clone()), |agent| agent.parent()) {
            if let Err(error) = agent.session.append(spent.clone()) {
                tracing::error!("could not log what a request cost: {error}");
            }
            spent.subagent = Some(payer.id().clone());
        }
    }

    /// The size of the request that the session would send now.
    pub fn context(session: &Session) -> ContextSize {
        session.history(ContextSize::of)
    }
}

impl Plugin for Meter {
    const NAME: &'static str = "meter";
    const INJECT: &'static [&'static str] = &["llm", "agents"];
    type Config = NoConfig;

    async fn apply(ctx: Ctx, _: NoConfig) -> Result {
        let (llm, agents) = (ctx.require::<Llm>()?, ctx.require::<Agents>()?);
        ctx.around(move |event: Streaming, next| {
            let agent = event.request.session.as_ref().and_then(|id| agents.get(id));
            let llm = llm.clone();
            async move {
                let Some(agent) = agent else {
                    return next.run(event).await;
                };
                let request = event.request.clone();
                let model = llm.model(event.scope.as_ref(), &request.header.config);
                let price = model.await.price;
                let chunks = next.run(event).await?;
                let mut tap = tap::Tap::new(agent, &request, price);
                Ok(chunks.inspect(move |chunk| tap.see(chunk)).boxed())
            }
        })?;
        Ok(())
    }
}

/// Lists this crate's plugin.
pub fn register(catalog: &mut Catalog) {
    catalog.add::<Meter>();
}

/// Lists this crate's record and folds.
pub fn vocabulary(vocabulary: &mut Vocabulary) {
    vocabulary
        .record::<Spent>()
        .fold::<Spend>()
        .fold::<context::Sizes>();
}
