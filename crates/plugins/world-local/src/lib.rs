//! The execution world on this machine: files in process, commands under a confined supervisor.
//!
//! It enforces whatever policy an operation carries, and knows nothing of sessions or of where a
//! policy comes from. The model sees nothing of it but its errors.

mod confine;
mod fs;
mod process;
mod supervisor;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use async_trait::async_trait;
use dsh_runtime::{Catalog, Ctx, Host, NoConfig, Plugin, Result, Service};
use dsh_world::fs::{FsReply, FsRequest};
use dsh_world::{Fs, FsError, HostProcesses, Machine, Processes};
use schemars::JsonSchema;
use serde::Deserialize;

use confine::Backend;
use fs::LocalFs;
use process::LocalProcesses;

/// The first arguments with which dsh runs itself as a helper.
const LAUNCHER_ARG: &str = "landlock-run";
const SUPERVISOR_ARG: &str = "--supervise";

/// Lists this crate's plugins.
pub fn register(catalog: &mut Catalog) {
    catalog.add::<LocalWorld>().add::<OnHost>();
}

/// Runs this process as the launcher or as a supervisor, if its arguments ask for that. The binary
/// must call it first, while it has one thread.
pub fn run_helper(mut args: impl Iterator<Item = OsString>) -> Option<ExitCode> {
    match args.next()?.to_str()? {
        LAUNCHER_ARG => Some(landlock_run::main(args)),
        SUPERVISOR_ARG => Some(supervisor::main()),
        _ => None,
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Config {
    /// The sandbox backends to try, in order. The first that works is used.
    backends: Vec<Backend>,
    /// Variables that commands get although they look like secrets.
    pass_env: Vec<String>,
    /// A program, with any arguments of its own, to use in place of `bwrap`.
    runner_command: Vec<String>,
    /// Use no newer Landlock ABI, to see how an older kernel would behave. 0 means no Landlock.
    max_landlock_abi: Option<u8>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            backends: Backend::native(),
            pass_env: Vec::new(),
            runner_command: Vec::new(),
            max_landlock_abi: None,
        }
    }
}

impl Config {
    fn landlock_abi(&self) -> u8 {
        landlock_run::abi().min(self.max_landlock_abi.unwrap_or(u8::MAX))
    }
}

struct LocalWorld {
    fs: LocalFs,
    processes: Arc<LocalProcesses>,
}

impl Plugin for LocalWorld {
    const NAME: &'static str = "world-local";
    const INJECT: &'static [&'static str] = &[Host::NAME];
    type Config = Config;

    async fn apply(ctx: Ctx, config: Config) -> Result {
        let (machine, processes) = start(&ctx, config)?;
        ctx.provide::<dyn Processes>(processes.clone())?;
        ctx.provide::<dyn Fs>(Arc::new(Self {
            fs: LocalFs::new(machine),
            processes,
        }))?;
        Ok(())
    }
}

#[async_trait]
impl Fs for LocalWorld {
    async fn call(&self, request: FsRequest) -> Result<FsReply, FsError> {
        self.processes
            .excusing(&request.policy.clone(), self.fs.call(request))
            .await
    }
}

/// Provides [`HostProcesses`]. As a row of its own, it stays when the world is swapped.
struct OnHost;

impl Plugin for OnHost {
    const NAME: &'static str = "host-processes";
    const INJECT: &'static [&'static str] = &[Host::NAME];
    type Config = NoConfig;

    async fn apply(ctx: Ctx, _: NoConfig) -> Result {
        let (_, processes) = start(&ctx, Config::default())?;
        ctx.provide(Arc::new(HostProcesses(processes)))?;
        Ok(())
    }
}

/// This machine, and its processes, which end with `ctx`.
fn start(ctx: &Ctx, config: Config) -> Result<(Arc<Machine>, Arc<LocalProcesses>)> {
    let host = ctx.require::<Host>()?;
    let machine = Arc::new(Machine::new(&host.user_home, &host.home, |name| {
        host.var(name).map(PathBuf::from)
    }));
    let processes = Arc::new(LocalProcesses::new(
        ctx.clone(),
        host,
        machine.clone(),
        config,
    ));
    let ending = processes.clone();
    ctx.effect(async move { ending.shut_down().await })?;
    Ok((machine, processes))
}
