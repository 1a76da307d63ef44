//! The execution world on another machine, at the far end of a pipe.
//!
//! The plugin provides the file and process seams by forwarding each operation, with its policy,
//! to a dsh over there, which [`serve`]s them from its own providers and so confines its own
//! commands. The loop, the log and the keys stay here, and no tool knows the difference.

mod child;
mod client;
mod link;
mod protocol;
mod server;
mod target;

use std::path::PathBuf;
use std::sync::Arc;

use dsh_runtime::{Catalog, Ctx, Host, Plugin, Result, Service};
use dsh_world::{Fs, Processes};
use schemars::JsonSchema;
use serde::Deserialize;

use client::RemoteWorld;
pub use server::serve;
use target::Target;

/// Lists this crate's plugin.
pub fn register(catalog: &mut Catalog) {
    catalog.add::<RemoteWorld>();
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Config {
    /// `ssh://[USER@]HOST[:PORT][/PATH]`, or a command that gives a pipe, such as `docker exec -i box`.
    target: String,
    /// The working folder over there, unless the target names one. By default, where dsh starts.
    workspace: PathBuf,
    /// The path of dsh over there.
    program: String,
    /// The SSH client, with any options of your own.
    ssh: Vec<String>,
    /// Variables that the connecting command gets although they look like secrets.
    pass_env: Vec<String>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            target: String::new(),
            workspace: PathBuf::new(),
            program: "dsh".into(),
            ssh: vec!["ssh".into()],
            pass_env: Vec::new(),
        }
    }
}

impl Plugin for RemoteWorld {
    const NAME: &'static str = "world-remote";
    const INJECT: &'static [&'static str] = &[Host::NAME];
    type Config = Config;

    /// Connects at once: a session cannot begin without knowing its folder.
    async fn apply(ctx: Ctx, config: Config) -> Result {
        let target = Target::parse(&config, &*ctx.require::<Host>()?)?;
        let (world, remote) = Self::connect(ctx.clone(), target).await?;
        let world = Arc::new(world);
        ctx.provide(Arc::new(remote))?;
        ctx.provide::<dyn Fs>(world.clone())?;
        ctx.provide::<dyn Processes>(world)?;
        Ok(())
    }
}
