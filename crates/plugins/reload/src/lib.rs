//! Applies edits to the config layers while dsh runs.
//!
//! It waits until every agent is idle and holds them still meanwhile. A bad edit changes nothing,
//! and the user is told why. The model sees nothing of this plugin.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use dsh_agent::{Agents, Maintenance, Presets};
use dsh_config::Layers;
use dsh_frontend::Frontend;
use dsh_interaction::Notice;
use dsh_runtime::{Catalog, Ctx, Emit, Event, NoConfig, Plugin, Result, Service, describe};
use dsh_session::SessionStore;
use notify::{EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;

/// An editor saves in several steps; the file is read once it has been left alone this long.
const QUIET: Duration = Duration::from_millis(100);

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
    async fn follow(&self) -> notify::Result<()> {
        let touched = Arc::new(Notify::new());
        loop {
            // Watching anew each time finds folders that have appeared, and links that have moved.
            let _watcher = watch(self.layers.source.files(), touched.clone())?;
            if self.layers.is_stale() {
                let _held = self.hold_agents().await;
                self.reload().await;
            }
            touched.notified().await;
            while tokio::time::timeout(QUIET, touched.notified())
                .await
                .is_ok()
            {}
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

/// Watches the nearest existing folder of each file, since editors replace files and may create them.
fn watch(mut files: Vec<PathBuf>, touched: Arc<Notify>) -> notify::Result<RecommendedWatcher> {
    files.extend(Vec::from_iter(
        files.iter().filter_map(|file| file.canonicalize().ok()),
    ));
    let folders = files
        .iter()
        .filter_map(|file| file.ancestors().skip(1).find(|folder| folder.is_dir()));
    let folders = std::collections::BTreeSet::from_iter(folders.map(Path::to_owned));
    let mut watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
        let Ok(event) = event else { return };
        let concerns = |path: &PathBuf| files.iter().any(|file| file.starts_with(path));
        if !matches!(event.kind, EventKind::Access(_)) && event.paths.iter().any(concerns) {
            touched.notify_one();
        }
    })?;
    folders
        .iter()
        .try_for_each(|folder| watcher.watch(folder, RecursiveMode::NonRecursive))?;
    Ok(watcher)
}
