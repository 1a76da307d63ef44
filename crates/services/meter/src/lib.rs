//! What a session has spent, and how full its context is. Both are folds of its log.
//!
//! The `meter` row watches `llm/stream` and logs one [`Spent`] for each request, whatever its
//! purpose and however it ended, in its session and in that session's live ancestors.

mod context;
mod spend;
mod tap;

use dsh_agent::Agents;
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
            let (llm, agent) = (
                llm.clone(),
                event.request.session.as_ref().and_then(|id| agents.get(id)),
            );
            async move {
                let Some(agent) = agent else {
                    return next.run(event).await;
                };
                let price = llm
                    .model(event.scope.as_ref(), &event.request.header.config)
                    .await
                    .price;
                let request = event.request.clone();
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
