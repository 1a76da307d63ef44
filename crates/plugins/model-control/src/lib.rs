//! Choosing a model: the default, `/model` and `/effort`, `dsh models` and `dsh login`. It also
//! keeps the keys out of tool results.
//!
//! A request's model is the configured default, then what the session chose in an earlier run,
//! then this run's flags, then what it chose in this run. A subagent follows its parent.

mod commands;
mod list;
mod login;
mod mask;
mod selection;

use std::sync::Arc;

use dsh_agent::event::Routing;
use dsh_llm::{CallConfig, DefaultModel, full_name};
use dsh_runtime::{Catalog, Ctx, Plugin, Result};
use dsh_session::Vocabulary;
use schemars::JsonSchema;
use serde::Deserialize;

pub use crate::list::list_models;
pub use crate::login::Login;
pub use crate::selection::Choice;
use crate::selection::{Selected, Selection};

/// The model that sessions start with.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// A provider that `dsh models` lists.
    provider: String,
    /// The provider's id for the model.
    model: String,
    /// How hard it thinks; if left out, the provider's default.
    reasoning_effort: Option<String>,
    /// Sent only if set.
    temperature: Option<f64>,
    /// A cap on each reply, below the model's own.
    max_tokens: Option<u64>,
    /// Set by flags. It also wins over what a resumed session had chosen.
    #[serde(default)]
    this_run: Choice,
}

struct ModelControl;

impl Plugin for ModelControl {
    const NAME: &'static str = "agent-default-model";
    const INJECT: &'static [&'static str] = &["llm"];
    type Config = Config;

    async fn apply(ctx: Ctx, config: Config) -> Result {
        let Config {
            provider,
            model,
            reasoning_effort,
            temperature,
            max_tokens,
            this_run,
        } = config;
        let provider = full_name(&provider).into();
        let mut default = CallConfig {
            provider,
            model,
            reasoning_effort,
            temperature,
            max_tokens,
            stop: Vec::new(),
        };
        this_run.apply(&mut default);
        ctx.provide(Arc::new(DefaultModel(default)))?;

        let selection = Arc::new(Selection::new(ctx.require()?, this_run));
        ctx.first().around(move |mut event: Routing, next| {
            let selection = selection.clone();
            async move {
                if let Some(parent) = event.agent.parent() {
                    event.config = parent.route().await?;
                } else {
                    selection.apply(&event.agent, &mut event.config);
                }
                next.run(event).await
            }
        })?;
        Ok(())
    }
}

struct ModelCommands;

impl Plugin for ModelCommands {
    const NAME: &'static str = "model-commands";
    const INJECT: &'static [&'static str] = &["llm", "commands"];
    type Config = dsh_runtime::NoConfig;

    async fn apply(ctx: Ctx, _: Self::Config) -> Result {
        commands::register(&ctx)
    }
}

/// Lists this crate's plugins.
pub fn register(catalog: &mut Catalog) {
    catalog
        .add::<ModelControl>()
        .add::<ModelCommands>()
        .add::<mask::KeyMask>();
}

/// Lists this crate's record and fold.
pub fn vocabulary(vocabulary: &mut Vocabulary) {
    vocabulary.record::<Selected>().fold::<selection::Latest>();
}
