//! Mounts agent presets, and offers `/preset`.
//!
//! A preset mounts once, on first use, in a scope that all its agents share. When its file changes,
//! the next agent gets a new generation and running ones keep theirs. The user's layers patch every
//! generation in place. The model sees nothing of this plugin.

use std::sync::Arc;

use async_trait::async_trait;
use dsh_agent::{Composition, Presets};
use dsh_config::{Bundle, ConfigError, Layers, Mounted, Origin, Plan, Restacked, Stack, Tree};
use dsh_interaction::{Answer, Choice, Command, Commands, Invocation};
use dsh_runtime::{Catalog, Ctx, Host, Plugin, Result, Scope, Service};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::Mutex;

/// Lists this crate's plugin.
pub fn register(catalog: &mut Catalog) {
    catalog.add::<AgentPresets>();
}

/// Mounts the agent presets.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Config {
    /// The preset of a new session when `--preset` names none.
    default: String,
}

struct AgentPresets {
    ctx: Ctx,
    default: String,
    layers: Arc<Layers>,
    catalog: Arc<Catalog>,
    host: Arc<Host>,
    generations: Mutex<Vec<Generation>>,
}

struct Generation {
    composition: Arc<Composition>,
    /// The rows as the preset's file had them, before the user's layers.
    tree: Tree,
    mounted: Mounted,
}

impl Plugin for AgentPresets {
    const NAME: &'static str = "agent-presets";
    const INJECT: &'static [&'static str] = &[
        Layers::NAME,
        Catalog::NAME,
        Host::NAME,
        <Commands as Service>::NAME,
    ];
    type Config = Config;

    async fn apply(ctx: Ctx, config: Config) -> Result {
        let presets = Arc::new(Self {
            ctx: ctx.clone(),
            default: config.default,
            layers: ctx.require()?,
            catalog: ctx.require()?,
            host: ctx.require()?,
            generations: Mutex::default(),
        });
        ctx.provide::<dyn Presets>(presets.clone())?;

        let this = presets.clone();
        let command = Command::new(
            "[ID]",
            "Choose the agent preset, before the first turn",
            move |call| this.clone().command(call),
        );
        ctx.require::<Commands>()?
            .register(&ctx, "preset", command)?;
        ctx.on_serial(move |event: Arc<Restacked>| {
            let presets = presets.clone();
            async move { presets.restack(&event.0).await.map(|()| None) }
        })?;
        Ok(())
    }
}

#[async_trait]
impl Presets for AgentPresets {
    async fn compose(&self, id: Option<&str>) -> Result<Arc<Composition>> {
        let id = &id.unwrap_or(&self.default).to_ascii_lowercase();
        let tree = self.load(id)?.tree;
        let mut generations = self.generations.lock().await;
        if let Some(standing) = generations
            .iter()
            .find(|it| it.composition.id == *id && it.tree == tree)
        {
            return Ok(standing.composition.clone());
        }
        let unused = |it: &mut Generation| Arc::strong_count(&it.composition) == 1;
        for generation in Vec::from_iter(generations.extract_if(.., unused)) {
            generation.mounted.dispose().await;
        }

        let composition = Arc::new(Composition {
            id: id.to_owned(),
            scope: Scope::default(),
        });
        // The runtime refuses a scoped row that provides into the root realm, which fails the mount.
        let mounted = self
            .plan(&tree, &self.layers.stack())?
            .mount(&self.ctx.scoped(&composition.scope))
            .await?;
        generations.push(Generation {
            composition: composition.clone(),
            tree,
            mounted,
        });
        Ok(composition)
    }
}

impl AgentPresets {
    fn load(&self, id: &str) -> Result<Bundle, ConfigError> {
        self.layers.shelf.load(id, &Origin::of("--preset"))
    }

    fn plan(&self, tree: &Tree, stack: &Stack) -> Result<Plan, ConfigError> {
        stack.overlay(tree.clone())?.plan(&self.catalog, &self.host)
    }

    async fn restack(&self, stack: &Stack) -> Result {
        for generation in self.generations.lock().await.iter_mut() {
            generation
                .mounted
                .update(self.plan(&generation.tree, stack)?)
                .await?;
        }
        Ok(())
    }

    async fn command(
        self: Arc<Self>,
        Invocation { agent, args, .. }: Invocation,
    ) -> Result<Answer> {
        if !args.is_empty() {
            let composition = self.compose(Some(&args)).await?;
            // Even another generation of the same preset would change the tools under a history.
            let id = composition.id.clone();
            if agent.composition().is_none_or(|current| current.id != id) {
                agent.compose_from(composition)?;
            }
            return Ok(format!("Preset: {id}").into());
        }
        let mut listed = Vec::from_iter(
            self.layers
                .shelf
                .ids()
                .into_iter()
                .map(|id| (self.load(&id), id)),
        );
        listed.sort_by_key(|(bundle, _)| {
            bundle
                .as_ref()
                .ok()
                .and_then(|it| it.order)
                .unwrap_or(u32::MAX)
        });
        let choices = listed.into_iter().map(|(bundle, id)| Choice {
            detail: bundle.map_or_else(|error| format!("broken: {error}"), |it| it.description),
            line: format!("/preset {id}"),
            current: agent.composition().is_some_and(|current| current.id == id),
            label: id,
        });
        Ok(Answer::Choose {
            title: "Agent preset".into(),
            choices: choices.collect(),
        })
    }
}
