//! Applies edits to the config layers while dsh runs.
//!
//! It waits until every agent is idle and holds them still meanwhile. A bad edit changes nothing,
//! and the user is told why. The model sees nothing of this plugin.

use std::sync::Arc;

use dsh_agent::{Agents, Maintenance, Presets};
use dsh_config::{Layers, Watch};
use dsh_frontend::Frontend;
use dsh_interaction::Notice;
use dsh_runtime::{Catalog, Ctx, Emit, Event, NoConfig, Plugin, Result, Service, describe};
use dsh_session::SessionStore;

/// Live sessions stand on these, and the last is this plugin, which cannot restart itself.
const PINNED: &[&str] = &[
    <Agents as Service>::NAME,
    <dyn Presets>::NAME,
    <dyn SessionStore>::NAME,
    <dyn Frontend>::NAME,
    <HotReload as Service>::NAME,
];

/// Lists this crate's plugin.
pub fn register(catalog: &mut Catalog) {
    catalog.add::<HotReload>();
}

/// An edit was refused, and the old rows run on.
pub struct ReloadFailed(pub String);

impl Event for ReloadFailed {
    const NAME: &'static str = "hmr/config-update-failed";
}

impl Emit for ReloadFailed {}

struct HotReload {
    ctx: Ctx,
    layers: Arc<Layers>,
    agents: Arc<Agents>,
}

impl Service for HotReload {
    const NAME: &'static str = "hotReload";
}

impl Plugin for HotReload {
    const NAME: &'static str = "hot-reload";
    const INJECT: &'static [&'static str] = &[Layers::NAME, <Agents as Service>::NAME];
    type Config = NoConfig;

    async fn apply(ctx: Ctx, _: NoConfig) -> Result {
        let this = Arc::new(Self {
            ctx: ctx.clone(),
            layers: ctx.require()?,
            agents: ctx.require()?,
        });
        ctx.provide(this.clone())?;
        ctx.spawn(async move {
            if let Err(error) = this.follow().await {
                Notice::warn(
                    &this.ctx,
                    format!("config files cannot be watched, so edits need a restart: {error}"),
                );
            }
        })?;
        Ok(())
    }
}

impl HotReload {
    async fn follow(&self) -> Result {
        loop {
            let watch = Watch::new(self.layers.source.files())?;
            if self.layers.is_stale() {
                let _held = self.hold_agents().await;
                self.reload().await;
            }
            watch.edited().await;
        }
    }

    async fn hold_agents(&self) -> Vec<Maintenance> {
        loop {
            let agents = self.agents.list();
            for agent in &agents {
                agent.idle().await;
            }
            if let Ok(held) = self
                .agents
                .list()
                .iter()
                .map(|agent| agent.maintain())
                .collect()
            {
                return held;
            }
            tokio::task::yield_now().await;
        }
    }

    async fn reload(&self) {
        match self.layers.reload(PINNED).await {
            Ok(()) => Notice::info(&self.ctx, "config reloaded"),
            Err(fault) => {
                let why = describe(&*fault);
                Notice::warn(&self.ctx, format!("config not reloaded: {why}"));
                self.ctx.emit(&ReloadFailed(why));
            }
        }
    }
}
