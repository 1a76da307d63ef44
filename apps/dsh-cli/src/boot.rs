//! Starts the plugin tree, runs one piece of work on it, and shuts it down.

use std::{sync::Arc, time::Duration};

use dsh_agent::Agents;
use dsh_config::Layers;
use dsh_frontend::{CancellationToken, Exit, Frontend, Usage};
use dsh_runtime::{Ctx, Result, Root};

use crate::{
    catalog,
    process::{self, LogTo, Signals},
    setup::Setup,
};

/// How long the work gets to return after a signal, and then how long plugins get to clean up.
const GRACE: Duration = Duration::from_secs(5);

impl Setup {
    /// Runs the front end of the profile that `--profile` names, else of `usual`.
    pub fn run_front_end(self, usual: &str) -> Result<Exit> {
        process::pad_heaps();
        let profile = self.front_end(usual);
        self.run(&profile, async |ctx, stop| {
            let missing = || {
                Usage(format!(
                    "no row of the `{profile}` profile is a front end; see --dump-config"
                ))
            };
            ctx.get::<dyn Frontend>()
                .ok_or_else(missing)?
                .run(stop)
                .await
        })
    }

    /// Mounts `profile` and does `work`, whose token is cancelled by a signal. A subcommand that
    /// needs services runs on `base`.
    pub fn run(
        self,
        profile: &str,
        work: impl AsyncFnOnce(&Ctx, CancellationToken) -> Result<Exit>,
    ) -> Result<Exit> {
        process::start_log(
            &self.host,
            if profile == "tui" {
                LogTo::File
            } else {
                LogTo::Stderr
            },
        )?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        // The first file operation then finds a thread waiting.
        runtime.spawn_blocking(|| ());
        let exit = runtime.block_on(async {
            let mut signals = Signals::listen()?;
            let (root, stop) = (Root::default(), CancellationToken::new());
            let mut signalled = None;
            let outcome = tokio::select! {
                outcome = async {
                    self.start(root.ctx(), profile).await?;
                    work(root.ctx(), stop.clone()).await
                } => outcome,
                exit = async {
                    let exit = *signalled.insert(signals.next().await);
                    stop.cancel();
                    if tokio::time::timeout(GRACE, signals.next()).await.is_ok() {
                        std::process::exit(exit.0.into());
                    }
                    exit
                } => Ok(exit),
            };
            tokio::select! {
                clean = tokio::time::timeout(GRACE, shut_down(root)) => tracing::debug!(?clean, "shut down"),
                exit = signals.next() => signalled = signalled.or(Some(exit)),
            }
            signalled.map_or(outcome, Ok)
        });
        // A thread may be blocked on a read of stdin for ever.
        runtime.shutdown_background();
        exit
    }

    async fn start(self, ctx: &Ctx, profile: &str) -> Result {
        ctx.provide(Arc::new(self.host.clone()))?;
        ctx.provide(Arc::new(self.catalog.clone()))?;
        ctx.provide(Arc::new(self.launch.clone()))?;
        ctx.provide(Arc::new(catalog::vocabulary()))?;
        let (presets, profile) = (self.presets(), self.profile(profile));
        ctx.provide(profile.trust.clone())?;
        Layers::start(ctx, Box::new(profile), presets).await?;
        tracing::debug!("mounted");
        Ok(())
    }
}

/// Agents go first, while all that they use to finish their logs is still there.
async fn shut_down(root: Root) -> bool {
    for agent in root
        .ctx()
        .get::<Agents>()
        .iter()
        .flat_map(|agents| agents.list())
    {
        agent.dispose().await;
    }
    root.shutdown(GRACE).await
}
